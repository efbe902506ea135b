import gzip
from contextlib import chdir
from pathlib import Path

import pytest

from study.corpus.sources import group_shards, locate
from tests.corpus.builders import json_lines, prepared, sentences_of, token_store, write
from tests.synthetic import documents

TEXTS = ["\n".join([f"Żółw number {n} opens it.", *sentences_of(t)]) for n, t in enumerate(documents(36))]
WHOLE = "\n\n".join(TEXTS) + "\n"
TABLE = "id,text\n" + "".join(f'{n},"{text.replace(chr(10), " ")}"\n' for n, text in enumerate(TEXTS))


def cut(sequence, size):
    return [sequence[start : start + size] for start in range(0, len(sequence), size)]


def saved(parts, name="part_{:02}.txt"):
    Path("shards").mkdir()
    for number, part in enumerate(parts):
        Path("shards", name.format(number)).write_bytes(part if isinstance(part, bytes) else part.encode())
    return "shards"


WAYS = {
    "whole documents": lambda: saved("\n\n".join(part) + "\n" for part in cut(TEXTS, 5)),
    "no last line ending": lambda: saved(("\n\n".join(part) for part in cut(TEXTS, 5)), "part-{:05}"),
    "by lines": lambda: saved(map("".join, cut(WHOLE.splitlines(True), 37)), "text.txt_{:05}"),
    "unpadded": lambda: saved(map("".join, cut(WHOLE.splitlines(True), 17)), "shard_{}.txt"),
    "by bytes": lambda: saved(cut(WHOLE.encode(), WHOLE.encode().index("ó".encode(), 2000) + 1), "x{:02}"),
    "an archive by bytes": lambda: saved(cut(gzip.compress(WHOLE.encode()), 900), "a.txt.{:03}"),
    "one header": lambda: saved(map("".join, cut(TABLE.splitlines(True), 7)), "part_{:02}.csv"),
    "a document a line": lambda: saved("\n".join(t.replace("\n", " ") for t in p) for p in cut(TEXTS, 5)),
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("reference")):
        return token_store(prepared(json_lines(TEXTS)))


@pytest.mark.parametrize("way", WAYS)
def test_shards_give_the_store_of_the_whole(way, reference):
    corpus = prepared(WAYS[way]())
    assert token_store(corpus) == reference
    assert "are read as one" in corpus.summary["assumed"][0]


def test_shards_can_be_taken_as_documents():
    assert prepared(WAYS["whole documents"](), layout="files").summary["documents_read"] == 8


@pytest.mark.parametrize("name", ["{}.txt", "doc_{:03}.txt", "part{}.txt", "data_{:02}.txt", "rampart{:02}"])
def test_numbered_documents_are_not_shards(name):
    files = [Path(name.format(number)) for number in range(1, 13)]
    assert group_shards(files) == [(file,) for file in files]


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("f", ["a.txt", "a.txt_01"]),
        ("f/*", ["a.txt", "a.txt_01"]),
        ("f/a.*", ["a.dat", "a.md5", "a.txt", "a.txt_01"]),
        ("f/*.txt", ["a.txt"]),
        ("f/READ*", ["README.txt"]),
        ("f/odd/*", ["b.dat"]),
    ],
)
def test_a_file_that_a_glob_names_is_read(source, read):
    for name in ("a.txt", "a.txt_01", "a.dat", "a.md5", "README.txt", "odd/b.dat"):
        write(f"f/{name}", "Text.")
    assert [path.name for path in locate(source).files] == read
