import json
import random
from pathlib import Path

import pytest

from study.cli.main import main
from study.config.corpus import CorpusSettings
from study.corpus.prepare import find_prepared
from study.errors import NewerFormat
from tests.corpus.builders import as_released, files_of, json_lines, prepared, write
from tests.synthetic import documents

COMMAND = ["prepare", "--set", "corpus.source=corpus.jsonl", "--set", "corpus.vocab_size=200"]
POLISH = [f"Ten ogród jest większy niż łąka {n}. Źródło płynie wśród drzew." for n in range(12)]


def zero_half(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


def arrays(folder):
    return {name: content for name, content in files_of(folder).items() if name.suffix == ".bin"}


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("train/tokens.bin", zero_half),
        ("train/tokens.bin", lambda content: content[:2] * 3 + content[6:]),
        ("test/tokens.bin", zero_half),
        ("train/sentence_starts.bin", zero_half),
        ("validation/texts.bin", zero_half),
    ],
)
def test_the_command_notices_damage_that_keeps_the_size_and_mends_it(name, spoil, old, capsys):
    corpus = prepared(json_lines(documents(12)))
    folder = as_released(corpus) if old else corpus.folder
    whole = arrays(folder)
    capsys.readouterr()
    assert main(COMMAND) == 0 and "Preparing" not in capsys.readouterr().err
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    assert main(COMMAND) == 0 and f"prepared again: {name}" in capsys.readouterr().err
    assert arrays(folder) == whole


def test_a_look_up_reads_no_file_whole_yet_notices_zeroed_tokens(monkeypatch):
    tokens = prepared(json_lines(documents(12))).folder / "train" / "tokens.bin"
    monkeypatch.setattr("study.corpus.store.file_digest", None)
    settings = CorpusSettings(source="corpus.jsonl", vocab_size=200)
    assert find_prepared(settings)
    tokens.write_bytes(zero_half(tokens.read_bytes()))
    assert find_prepared(settings) is None


def garbled(patch):
    patch.setattr("chardet.detect", lambda *_, **__: {"encoding": "cp1252"})
    return write("a.txt", "\n\n".join(POLISH).replace("Ź", "Z"), "cp1250")


def lost_runs(patch):
    patch.setattr("study.corpus.vocabulary.LONG_RUN_SHARES", (1, 1))
    generator = random.Random(0)
    return json_lines("แมว " + "".join(generator.choices("กขคงจ", k=150)) for _ in range(12))


def separate_shards(patch):
    patch.setattr("study.corpus.readers.group_shards", lambda files: [(file,) for file in files])
    for number in range(6):
        write(f"shards/part_0{number}.txt", "\n\n".join(POLISH[2 * number : 2 * number + 2]))
    return "shards"


def as_dos(patch):
    patch.setattr("chardet.detect", lambda *_, **__: {"encoding": "cp850"})
    return write("a.txt", "\n\n".join(f"Le garçon {n} a déjà mangé au café." for n in range(9)), "cp1252")


@pytest.mark.parametrize(
    ("misread", "first"), [(garbled, True), (lost_runs, True), (separate_shards, True), (as_dos, False)]
)
def test_a_store_that_was_misread_is_prepared_again_aloud_and_the_old_one_kept(misread, first, caplog):
    with pytest.MonkeyPatch.context() as patch:
        source = misread(patch)
        old = prepared(source)
    before = files_of(as_released(old, first))
    Path(source).touch()  # a guess is remembered for each version of a file
    assert not find_prepared(CorpusSettings(source=source, vocab_size=200)).confirmed
    new = prepared(source)
    assert new.folder == old.folder and new.confirmed and "is prepared again" in caplog.text
    assert (new.digest, new.tokenizer_digest) != (old.digest, old.tokenizer_digest)
    assert [files_of(aside) for aside in Path("corpora").glob("*.until-*")] == [before]


@pytest.mark.parametrize("first", [True, False])
def test_a_store_that_was_read_rightly_is_confirmed_once_and_kept(first, monkeypatch):
    write("a.txt", "\n\n".join(f"Le garçon {n} a déjà mangé à côté." for n in range(9)), "cp1252")
    folder = as_released(prepared("a.txt"), first)
    before = files_of(folder)
    assert prepared("a.txt").checksums
    monkeypatch.setattr("study.corpus.writer.write_store", None)
    assert prepared("a.txt").folder == folder and before.items() <= files_of(folder).items()


def test_a_store_of_utf8_with_checksums_is_not_read_again(monkeypatch):
    folder = as_released(prepared(json_lines(documents(12))), first=False)
    monkeypatch.setattr("study.corpus.writer.write_store", None)
    assert prepared("corpus.jsonl").folder == folder


def test_a_store_that_cannot_be_confirmed_opens_with_one_warning(monkeypatch, capsys):
    def read_only(*_):
        raise PermissionError("read-only")

    old = prepared(json_lines(documents(12)))
    as_released(old)
    monkeypatch.setattr("study.corpus.writer.write_store", read_only)
    assert main(COMMAND) == main(COMMAND) == 0
    assert capsys.readouterr().err.count("may hold misread text") == 1
    assert prepared("corpus.jsonl").digest == old.digest


def test_a_store_of_a_newer_format_is_refused_and_left_alone():
    manifest = prepared(json_lines(documents(12))).folder / "corpus.json"
    manifest.write_text(newer := json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(NewerFormat):
        prepared("corpus.jsonl")
    assert manifest.read_text() == newer
