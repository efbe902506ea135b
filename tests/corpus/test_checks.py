import json
import os
import random
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from study.cli.main import main
from study.config.corpus import CorpusSettings
from study.corpus import checksums
from study.corpus.prepare import find_prepared, prepare, stores_at_hand
from study.errors import NewerFormat, StudyError
from study.records import StepResult
from study.runs import plan_run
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


@pytest.mark.parametrize("large", [False, True])
def test_any_changed_byte_of_a_store_is_noticed_before_it_is_used(large, monkeypatch):
    corpus = prepared(json_lines(documents(12)))
    monkeypatch.setattr("study.corpus.checksums.QUICK_BYTES", 0 if large else 10**9)
    settings, generator = CorpusSettings(source="corpus.jsonl", vocab_size=200), random.Random(0)
    for name in corpus.checksums:
        assert find_prepared(settings)
        whole = (corpus.folder / name).read_bytes()
        at = generator.randrange(len(whole))
        (corpus.folder / name).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        os.utime(corpus.folder / name, (1, 1))  # a write can fall within one tick of the clock
        assert find_prepared(settings) is None, name
        (corpus.folder / name).write_bytes(whole)


def test_a_large_store_is_not_read_again_until_it_changes(monkeypatch):
    monkeypatch.setattr("study.corpus.checksums.QUICK_BYTES", 0)
    prepared(json_lines(documents(12)))
    folder = prepared("corpus.jsonl").folder
    checksums._remembered.cache_clear()  # as in another process
    monkeypatch.setattr("study.corpus.checksums.file_digest", None)
    assert prepared("corpus.jsonl").folder == folder


@pytest.mark.parametrize("dated", [True, False])
def test_runs_that_were_scored_on_a_damaged_store_are_not_done(dated, tiny_workspace, tiny_config):
    corpus = prepare(tiny_config().corpus)

    def finished(seed, seconds_ago, corpus=corpus):
        step = plan_run(tiny_config({"seed": seed}), corpus).pretrain
        step.record(StepResult({}), 1)
        record = json.loads(step.path.read_bytes())
        record["provenance"]["finished"] = (datetime.now(UTC) - timedelta(seconds=seconds_ago)).isoformat()
        step.path.write_text(json.dumps(record))
        return step

    steps = finished(0, 200), finished(1, 50), finished(0, 50, prepared(json_lines(documents(12))))
    tokens = corpus.folder / "test" / "tokens.bin"
    tokens.write_bytes(zero_half(tokens.read_bytes()))
    os.utime(tokens, (0, time.time() - 100))
    os.utime(corpus.folder / "corpus.json", (0, time.time() - (300 if dated else 100)))
    assert corpus.digest not in stores_at_hand()
    assert [step.is_done() for step in steps] == [dated, False, True]
    assert not plan_run(tiny_config({"seed": 1}), prepare(tiny_config().corpus)).pretrain.is_done()


def garbled(patch):
    patch.setattr("chardet.detect", lambda *_, **__: {"encoding": "cp1252"})
    return write("a.txt", "\n\n".join(POLISH).replace("Ź", "Z"), "cp1250")


def lost_runs(patch):
    patch.setattr("study.corpus.vocabulary.LONG_RUN_SHARES", (1, 1))
    patch.setattr("study.corpus.writer.MOST_UNKNOWN", 1)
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


def test_a_read_only_store_is_used_only_if_its_source_gives_the_same_bytes(monkeypatch):
    folder = as_released(prepared(json_lines(documents(12))))
    before = files_of(Path("corpora"))
    monkeypatch.setattr("os.access", lambda path, mode: "corpora" not in str(path))  # root may write anywhere
    assert prepared("corpus.jsonl").folder == folder and files_of(Path("corpora")) == before
    (folder / "test/tokens.bin").write_bytes(zero_half((folder / "test/tokens.bin").read_bytes()))
    with pytest.raises(StudyError, match="cannot be written.*test/tokens.bin"):
        prepared("corpus.jsonl")


def test_a_store_of_a_newer_format_is_refused_and_left_alone():
    manifest = prepared(json_lines(documents(12))).folder / "corpus.json"
    manifest.write_text(newer := json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(NewerFormat):
        prepared("corpus.jsonl")
    assert manifest.read_text() == newer
