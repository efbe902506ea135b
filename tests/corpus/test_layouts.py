import bz2
import csv
import gzip
import html
import io
import json
import textwrap
from contextlib import chdir
from pathlib import Path

import datasets
import pytest
import zstandard

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.readers import Reader
from study.corpus.sources import locate
from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, sentences_of, stored_documents, token_store, write
from tests.synthetic import documents

OPENING = '"Yes," said Dr. Müller; it cost 3.5 € & more. '
TEXTS = [OPENING + text for text in documents(14)]
LINES = ["\n".join([OPENING.strip(), *sentences_of(text)]) for text in documents(14)]


def wrapped(text, between):
    return between.join(textwrap.fill(paragraph, 60) for paragraph in text.split("\n\n"))


def delimited(delimiter, header="text", above=""):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([["id", header], ["", ""], *enumerate(TEXTS)])
    return above + content.getvalue()


def compressed(name, compress, text):
    Path(name).write_bytes(compress(text.encode()))
    return name


def folder():
    for index, text in enumerate(TEXTS):
        write(f"folder/{index % 2}/{index}.txt", wrapped(text, "\n\n"))
    write("folder/README.md", "About these files.")
    write("folder/cover.png", "\0\0")
    return "folder"


def shards():
    json_lines(TEXTS[:5], "shards/a.jsonl")
    write("shards/b.txt", "\n\n".join(LINES[5:]))
    return "shards/*"


def wikitext_lines():
    for text in TEXTS:
        first, *rest = text.replace("3.5", "3 @.@ 5").split("\n\n")
        yield from ["", " = A title = \n", "", f" {first} \n", "", " = = Section = = \n", ""]
        yield from (f" {paragraph} \n" for paragraph in rest)


def wikiextractor():
    pages = (
        f'<doc id="1" url="u" title="A &amp; B">\nA &amp; B\n\n{html.escape(t, False)}\n\n</doc>\n'
        for t in TEXTS
    )
    return write("extracted/AA/wiki_00", "".join(pages)).partition("/")[0]


def wikiextractor_json():
    pages = ({"id": 1, "revid": 2, "title": "T", "text": f"T\n\n{html.escape(t, False)}"} for t in TEXTS)
    return write("wiki_00", "\n".join(map(json.dumps, pages)))


def parquet(texts):
    datasets.Dataset.from_dict({"Text": texts}).to_parquet("a.parquet")
    return "a.parquet"


def saved():
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": TEXTS})).save_to_disk("saved")
    return "saved"


WAYS = {
    "reversed": lambda: json_lines(TEXTS[::-1]),
    "another column": lambda: json_lines(TEXTS, column="Content"),
    "lists of paragraphs": lambda: json_lines([text.split("\n\n") for text in TEXTS]),
    "json array": lambda: write("a.json", json.dumps([{"text": text} for text in TEXTS], indent=2)),
    "json strings": lambda: write("a.json", json.dumps(TEXTS)),
    "sentence lines": lambda: write("a.txt", "\n\n".join(LINES)),
    "windows": lambda: write("a.txt", "\n\n".join(LINES).replace("\n", "\r\n"), "cp1252"),
    "wrapped": lambda: write("a.txt", "\n\n".join(wrapped(text, "\n") for text in TEXTS), "utf-8-sig"),
    "two blank lines": lambda: write("a.txt", "\n\n\n".join(wrapped(text, "\n\n") for text in TEXTS)),
    "document lines": lambda: write("a.txt", "\n".join(text.replace("\n\n", " ") for text in TEXTS)),
    "csv": lambda: compressed("a.csv.gz", gzip.compress, delimited(",")),
    "semicolons": lambda: write("a.CSV", delimited(";", " TEXT", "My corpus;\r\n;\r\n"), "cp1252"),
    "tsv": lambda: write("a.tsv", delimited("\t"), "utf-16"),
    "excel unicode text": lambda: write("a.txt", delimited("\t"), "utf-16"),
    "unquoted tsv": lambda: write(
        "a.tsv", "id\ttext\n" + "".join(f"1\t{' '.join(t.split())}\n" for t in TEXTS)
    ),
    "bz2": lambda: compressed("a.txt.bz2", bz2.compress, "\n\n".join(LINES)),
    "zst": lambda: compressed("a.json.zst", zstandard.compress, json.dumps(TEXTS)),
    "wikitext": lambda: write("wiki.train.tokens", "".join(line or " \n" for line in wikitext_lines())),
    "wikitext rows": lambda: parquet(list(wikitext_lines())),
    "parquet": lambda: parquet([*TEXTS, None]),
    **{way.__name__: way for way in (folder, shards, wikiextractor, wikiextractor_json, saved)},
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("reference")):
        return token_store(prepared(json_lines(TEXTS)))


@pytest.mark.parametrize("way", WAYS)
def test_the_same_documents_give_the_same_store(way, reference):
    assert token_store(prepared(WAYS[way]())) == reference


def test_an_assumption_is_stated_with_the_setting_that_changes_it():
    for index in range(7):
        write(f"shards/{index}.txt", "\n\n".join(LINES[2 * index : 2 * index + 2]))
    assumed = prepared("shards").summary
    assert assumed["documents_read"] == 7
    assert "Each file is a document" in assumed["assumed"][0] and "corpus.layout" in assumed["assumed"][0]
    told = prepared("shards", layout="blank-lines", language="en").summary
    assert (told["documents_read"], told["assumed"]) == (14, [])


def test_a_guessed_encoding_is_stated_and_gives_the_store_of_utf8():
    text = "\n\n".join(
        f"Öğrenciler {n} kez ışıklı sınıfa girdi. Değişik bir şarkı söyledi." for n in range(9)
    )
    corpus = prepared(write("a.txt", text, "cp1254"), near_duplicates="keep")
    assert corpus.summary["assumed"][0] == "The encoding is cp1254; corpus.encoding changes that."
    assert token_store(corpus) == token_store(prepared(write("b.txt", text), near_duplicates="keep"))


def test_lines_can_be_taken_as_the_sentences():
    texts = [f"no stop in {index}\ntwo. in one" for index in range(8)]
    corpus = prepared(write("a.txt", "\n\n".join(texts)), sentences="lines", near_duplicates="keep")
    assert [document[1:] for document in stored_documents(corpus, "test")] == [["two. in one"]] * 2


def test_a_document_past_the_limit_is_refused_with_its_place(monkeypatch):
    monkeypatch.setattr(layouts, "MAX_DOCUMENT_CHARACTERS", 100)
    with pytest.raises(StudyError, match="a.txt, line 3: .*limit.*corpus.layout"):
        prepared(write("a.txt", "Short.\n\n" + "A line.\n" * 50), layout="blank-lines")


@pytest.mark.parametrize("part", ["valid", "test"])
def test_real_wikitext_has_its_published_sixty_articles(shared_data, part):
    source = locate(str(shared_data / "wikitext" / f"wiki.{part}.tokens.gz"))
    assert len(list(Reader(source, CorpusSettings()).documents())) == 60
