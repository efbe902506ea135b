import random

import pytest

from study.cli.main import main
from study.config.corpus import CorpusSettings
from study.corpus import checks
from study.corpus.prepare import find_prepared
from tests.corpus.builders import as_first_release, files_of, json_lines, prepared, write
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
    folder = as_first_release(corpus) if old else corpus.folder
    whole = arrays(folder)
    capsys.readouterr()
    assert main(COMMAND) == 0 and "Preparing" not in capsys.readouterr().err
    (folder / name).write_bytes(spoil((folder / name).read_bytes()))
    assert main(COMMAND) == 0 and f"prepared again: {name}" in capsys.readouterr().err
    assert arrays(folder) == whole


def test_a_look_up_reads_no_file_whole_yet_notices_zeroed_tokens(monkeypatch):
    tokens = prepared(json_lines(documents(12))).folder / "train" / "tokens.bin"
    monkeypatch.setattr(checks, "file_digest", None)
    settings = CorpusSettings(source="corpus.jsonl", vocab_size=200)
    assert find_prepared(settings)
    tokens.write_bytes(zero_half(tokens.read_bytes()))
    assert find_prepared(settings) is None


def garbled(patch):
    patch.setattr("study.files.text._guess", lambda *_: "cp1252")
    return write("a.txt", "\n\n".join(POLISH).replace("Ź", "Z"), "cp1250")


def lost_runs(patch):
    patch.setattr("study.corpus.vocabulary.has_long_runs", lambda _: False)
    generator = random.Random(0)
    return json_lines("แมว " + "".join(generator.choices("กขคงจ", k=150)) for _ in range(12))


def separate_shards(patch):
    patch.setattr("study.corpus.readers.group_shards", lambda files: [(file,) for file in files])
    for number in range(6):
        write(f"shards/part_0{number}.txt", "\n\n".join(POLISH[2 * number : 2 * number + 2]))
    return "shards"


@pytest.mark.parametrize("misread", [garbled, lost_runs, separate_shards])
def test_a_store_that_the_first_release_misread_is_prepared_again_aloud(misread, caplog):
    with pytest.MonkeyPatch.context() as patch:
        source = misread(patch)
        old = prepared(source)
    as_first_release(old)
    assert find_prepared(CorpusSettings(source=source, vocab_size=200)) is None
    new = prepared(source)
    assert new.folder == old.folder and "is prepared again" in caplog.text
    assert (new.digest, new.tokenizer_digest) != (old.digest, old.tokenizer_digest)


def test_a_store_that_it_read_rightly_is_checked_once_and_kept(monkeypatch):
    write("a.txt", "\n\n".join(f"Le garçon {n} a déjà mangé à côté." for n in range(9)), "cp1252")
    folder = as_first_release(prepared("a.txt"))
    before = files_of(folder)
    prepared("a.txt")
    monkeypatch.setattr(checks, "_faults_of_revision_1", None)
    assert prepared("a.txt").folder == folder and before.items() <= files_of(folder).items()
