import bz2
import gzip
import lzma
from pathlib import Path

import pytest
import zstandard

from study.errors import StudyError
from study.files import text as module
from study.files.text import file_digest, read_lines, read_text

TEXT = "Café “naïve” costs 3 €.\nThe second line.\n" * 3
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


def saved(content, name="file.txt"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name)


@pytest.mark.parametrize("compress", [bytes, *COMPRESSORS])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_every_way_of_saving_reads_the_same(encoding, compress):
    for ending in ("\n", "\r\n", "\r"):
        assert read_text(saved(compress(TEXT.replace("\n", ending).encode(encoding)))) == TEXT


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_joined_archives_are_read_to_the_end_and_cut_ones_refused(compress):
    whole = compress(TEXT.encode())
    assert read_text(saved(whole + whole)) == TEXT * 2
    with pytest.raises(StudyError, match="file.txt.*cut off"):
        read_text(saved(whole[:-9]))


@pytest.mark.parametrize("text", ["plain\n" * 50_000 + "café", "“CAFÉ” and a café"])
def test_windows_text_is_recognised_late_or_when_part_of_it_is_valid_utf8(text):
    assert read_text(saved(text.encode("cp1252"))) == text


POLISH = "Ten ogród jest większy niż łąka, a źródło płynie wśród drzew.\n"
TURKISH = "Öğrenciler sabah erkenden ışıklı sınıfa girdi ve değişik bir şarkı söyledi.\n"
KOREAN = "나는 오늘 학교에 갔습니다. 날씨가 아주 좋았습니다.\n"
FILLER = "Nothing here but plain letters.\n" * 10_000


@pytest.mark.parametrize("above", ["", FILLER], ids=["at once", "after a long ASCII head"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [(POLISH, "cp1250"), (POLISH, "iso8859-2"), (TURKISH, "cp1254"), (KOREAN, "cp949"), (POLISH, "utf-8")],
)
def test_a_guess_is_right_and_is_logged_once_unless_it_is_utf8(text, encoding, above, caplog):
    path = saved((above + text * 5).encode(encoding))
    assert read_text(path) == "".join(read_lines(path)) == above + text * 5
    assert len(caplog.messages) == caplog.text.count(f"file.txt: read as {encoding}") == (encoding != "utf-8")


PROSE = (
    "The film opens in a small town, where nothing much has happened for years.\n"
    "Its hero works at the {} by the station and dreams of leaving.\n"
    "When a stranger arrives with a letter, he finally has a reason to go, and the story begins.\n"
    "What follows is slow, often funny, and better acted than it is written.\n"
)


@pytest.mark.parametrize("word", ["café", "naïve", "Müller", "São Paulo", "£20", "it’s", "señor", "façade"])
def test_windows_text_with_a_single_accent_is_not_taken_for_a_dos_page(word):
    assert read_text(saved(PROSE.format(word).encode("cp1252"))) == PROSE.format(word)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "cp850"])
def test_what_a_spreadsheet_saves_for_windows_mac_and_dos_is_told_apart(encoding):
    text = "Le garçon a déjà mangé à côté de la fenêtre.\n" * 5
    assert read_text(saved(text.encode(encoding))) == text


@pytest.mark.parametrize("tail", ["café\n", POLISH, '<meta charset="iso-8859-1"> café\n'])
def test_a_long_utf8_file_may_start_with_ascii(tail, caplog):
    text = FILLER * 10 + tail
    assert read_text(saved(text.encode())) == text and not caplog.messages


def test_windows_quotes_beyond_the_sample_are_not_read_as_latin1():
    text = "Le garçon a déjà mangé à côté de la fenêtre.\n" * 5000 + "“Voilà”, 3 €.\n"
    assert read_text(saved(text.encode("cp1252"))) == text


@pytest.mark.parametrize("text", ["Page\f one\n", "\x1b[1m a \x1b[0m\n", "+AGE- ~{<:Ky~}\n", ""])
def test_odd_ascii_is_read_as_it_is_without_a_word(text, caplog):
    assert read_text(saved(text.encode())) == text and not caplog.messages


def test_a_named_encoding_skips_the_guess_but_not_a_mark(caplog):
    assert read_text(saved("większy".encode("cp1250")), "cp1252") == "wiêkszy" and not caplog.messages
    assert read_text(saved(POLISH.encode("utf-8-sig")), "cp1250") == POLISH
    with pytest.raises(StudyError, match="file.txt, line 2: not valid utf-8.*corpus.encoding"):
        read_text(saved(f"plain\n{POLISH}".encode("cp1250")), "utf-8")
    with pytest.raises(StudyError, match="'klingon' is not a text encoding"):
        read_text("file.txt", "klingon")


def test_a_file_that_is_saved_again_is_guessed_again():
    for encoding in ("cp1250", "utf-8"):
        assert read_text(saved((FILLER + POLISH * 5).encode(encoding))).endswith(POLISH)


def test_compression_is_known_by_content_and_not_by_name():
    content, skippable = TEXT.encode(), b"\x50\x2a\x4d\x18\x04\0\0\0abcd"
    assert read_text(saved(content, "unpacked.txt.gz")) == TEXT
    assert read_text(saved(bz2.compress(content), "misnamed.txt.gz")) == TEXT
    assert read_text(saved(skippable + zstandard.compress(content))) == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bytes(range(256)) * 4, "binary"),
        (b"PK\x03\x04 sheet", "Office"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (TEXT.encode() * 1000 + b"bad \xff byte\n", "line 6001: not valid utf-8"),
        (TEXT.encode("utf-16")[:-1], "line 6: not valid utf-16"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_text_is_named(content, message):
    with pytest.raises(StudyError, match=message):
        read_text(saved(content))


def test_missing_files_and_folders_are_named():
    with pytest.raises(StudyError, match="absent.txt: no such file"):
        read_text("absent.txt")
    with pytest.raises(StudyError, match="folder"):
        read_text(".")


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(module, "MAX_RECORD_CHARACTERS", 100)
    with pytest.raises(StudyError, match="line 2: longer than the limit"):
        list(read_lines(saved(b"short\n" + b"x" * 200)))


def test_a_folder_digest_follows_content_and_not_place_or_litter():
    saved(b"one", "a/x.txt")
    saved(b"one", "b/x.txt")
    saved(b"litter", "b/.DS_Store")
    assert file_digest("a") == file_digest("b")
    saved(b"two", "b/x.txt")
    assert file_digest("a") != file_digest("b")
