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


def test_another_encoding_is_asked_for_rather_than_guessed():
    korean = "나는 오늘 학교에 갔습니다. 날씨가 아주 좋았습니다.\n"
    path = saved(korean.encode("cp949"))
    with pytest.raises(StudyError, match="corpus.encoding"):
        read_text(path)
    assert read_text(path, "cp949") == korean
    with pytest.raises(StudyError, match="'klingon' is not a text encoding"):
        read_text(path, "klingon")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bytes(range(256)) * 4, "binary"),
        (b"PK\x03\x04 sheet", "Office"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (TEXT.encode() + b"bad \xff byte\n", "line 7: not valid utf-8"),
        (TEXT.encode("utf-16")[:-1], "line 6: not valid utf-16"),
    ],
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
