"""Separators and a web archive's headers set documents apart, and are never text."""

import gzip
import io
import json
import re
from pathlib import Path

import pytest
from warcio.warcwriter import WARCWriter

from study.config.corpus import CorpusSettings
from study.corpus.prepare import find_prepared
from study.corpus.readers import Reader
from study.corpus.sentences import clean
from study.corpus.sources import source_of
from study.errors import StudyError
from tests.corpus.builders import as_released, json_lines, prepared, sentences_of, token_store, write
from tests.synthetic import documents

TEXTS = [f"Żółw {number} opens it. {text}" for number, text in enumerate(documents(12))]
FLAT = [text.replace("\n\n", "\n") for text in TEXTS]


def read(source, **given):
    settings = CorpusSettings(source=source, **given)
    return [text.split() for _, text in Reader(source_of(settings), settings).documents()]


def archive(kind="conversion", name="a.warc.wet.gz"):
    with Path(name).open("wb") as file:
        writer = WARCWriter(file, gzip=True)
        writer.write_record(writer.create_warcinfo_record(name, {"software": "a test"}))
        for text in TEXTS:
            payload = io.BytesIO(text.encode())
            writer.write_record(writer.create_warc_record("urn:page", kind, payload, len(text.encode())))
    return name


def shards(parts):
    for number, part in enumerate(parts):
        write(f"f/part_0{number}.txt", part)
    return "f"


def cut_anywhere():
    lines = "\n<|endoftext|>\n".join(TEXTS).splitlines(True)
    return shards("".join(lines[start : start + 7]) for start in range(0, len(lines), 7))


WAYS = {
    "on a line": lambda: write("a.txt", "\n<|endoftext|>\n".join(TEXTS)),
    "windows": lambda: write("a.txt", "\n\n</s> \n\n".join(TEXTS).replace("\n", "\r\n"), "utf-16"),
    "within a line": lambda: write("a.txt", "<|endoftext|>".join(TEXTS)),
    "at both ends": lambda: write("a.txt", "".join(f"<|startoftext|>{t} <|endoftext|>\n" for t in TEXTS)),
    "once, at the end": lambda: write("a.txt", "\n\n".join(FLAT) + "\n<EOD>\n"),
    "headings": lambda: write("a.train", "".join(f"= = = PG{n} = = =\n{t}\n" for n, t in enumerate(TEXTS))),
    "rules": lambda: write("a.txt", "\n-----\n".join(FLAT)),
    "elements": lambda: write("a.txt", "".join(f"<DOC>\n{text}\n</DOC>\n" for text in FLAT)),
    "CoNLL's": lambda: write("a.txt", "".join(f"-DOCSTART-\n{text}\n" for text in FLAT)),
    "around each line": lambda: write("a.txt", "".join(f"<s>{' '.join(t.split())}</s>\n" for t in TEXTS)),
    "whole shards": lambda: shards("\n<|endoftext|>\n".join(TEXTS[at : at + 4]) for at in (0, 4, 8)),
    "cut anywhere": cut_anywhere,
    "after each row": lambda: json_lines(f"{text}<|endoftext|>" for text in TEXTS),
    "rows as lines": lambda: json_lines("\n<|endoftext|>\n".join(TEXTS).split("\n")),
    "web archive": archive,
}


@pytest.mark.parametrize("way", WAYS)
def test_the_documents_come_back_without_their_marks(way):
    assert read(WAYS[way]()) == [text.split() for text in TEXTS]


def article(text):
    first, *others = text.split("\n\n")
    section = f"\n_START_SECTION_\nHistory\n_START_PARAGRAPH_\n{'_NEWLINE_'.join(others)}"
    return f"\n_START_ARTICLE_\nA title\n_START_PARAGRAPH_\n{first}{section}"


def treebank(text):
    lines = ["# newdoc id = a", "# a remark" * (text != TEXTS[0])]
    for paragraph in text.split("\n\n"):
        lines.append("# newpar")
        for each in sentences_of(paragraph):
            words = [f"{n}\t{word}" + "\t_" * 8 for n, word in enumerate(each.split(), 1)]
            lines += ["# sent_id = 1", f"# text = {each}", "# text_en = Other words.", *words, ""]
    return "\n".join(lines) + "\n"


ANNOTATED = {
    "Wiki-40B": lambda: write("a.txt", "".join(map(article, TEXTS)).replace("\n", "\r\n")),
    "its rows": lambda: json_lines(map(article, TEXTS)),
    "its lines as rows": lambda: json_lines("".join(map(article, TEXTS)).split("\n")),
    "its bytes": lambda: json_lines(str(article(text).encode()) for text in TEXTS),
    "on one line": lambda: write("a.txt", "\n".join(article(text).replace("\n", " ") for text in TEXTS)),
    "only _NEWLINE_": lambda: json_lines(text.replace("\n\n", "_NEWLINE_") for text in TEXTS),
    "newdoc": lambda: write("a.txt", "".join(f"# newdoc id = a\n# url = b\n{text}\n" for text in TEXTS)),
    "newdoc between": lambda: write("a.txt", "\n# newdoc\n".join(TEXTS)),
    "treebank": lambda: write("a.conllu", "".join(map(treebank, TEXTS))),
    "treebank's rows": lambda: json_lines(map(treebank, TEXTS)),
}


@pytest.mark.parametrize("way", ANNOTATED)
def test_annotated_text_gives_the_documents_and_paragraphs_of_clean_text(way):
    found, expected = prepared(ANNOTATED[way]()), prepared(json_lines(TEXTS, "clean.jsonl"))
    assert token_store(found) == token_store(expected) and found.paragraph_digest == expected.paragraph_digest


@pytest.mark.parametrize("way", ["its rows", "only _NEWLINE_", "newdoc"])
@pytest.mark.parametrize("released", [True, False])
def test_a_store_that_took_annotations_for_text_is_not_used_again(way, released):
    source = ANNOTATED[way]()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("study.corpus.layouts.marked_layout", lambda head: "")
        patch.setattr("study.corpus.separators.find_separator", lambda head: None)
        patch.setattr("study.corpus.sentences.LINE_BREAK_TAG", re.compile("<br>"))
        patch.setattr("study.corpus.store.MARKS", True)
        old = prepared(source)
    if released:
        as_released(old, first=False)
    assert prepared(source).digest == prepared(json_lines(TEXTS, "clean.jsonl")).digest != old.digest


def test_a_separator_can_be_given_and_one_in_doubt_is_pointed_out():
    source = write("a.txt", "\n\n* * *\n\n".join(TEXTS))
    assert "'* * *' is text" in prepared(source).summary["assumed"][0]
    assert prepared(source, separator="* * *").digest == prepared(json_lines(TEXTS)).digest
    with pytest.raises(StudyError, match="corpus.separator: no line .* '###'"):
        prepared(source, separator="###")


@pytest.mark.parametrize(
    "prose",
    [
        "GPT ends with <|endoftext|> or <|endoftext|> again.",
        "<s> It is . </s>",
        "<unk>",
        "# newdoc is a comment, _START_ARTICLE_ a mark.",
    ],
)
def test_prose_about_a_token_stays(prose):
    texts = [f"{text}\n{prose}" for text in FLAT]
    assert read(write("a.txt", "\n\n".join(texts))) == [text.split() for text in texts]


def test_a_name_that_holds_wiki40bs_line_break_stays():
    assert clean("TOKEN_NEWLINE_ID is _NEWLINE_ here.") == "TOKEN_NEWLINE_ID is _NEWLINE_ here."


def test_a_rare_rule_among_documents_on_lines_is_no_separator():
    lines = [f"It is line {n}. It has two sentences." if n % 150 else "-----" for n in range(900)]
    assert len(read(write("a.txt", "\n".join(lines)))) == 900


def test_unmarked_files_beside_marked_ones_are_cut_into_stretches():
    texts = documents(60)
    for number in range(3):
        marked = (f"= = = {n} = = =\n{text}\n" for n, text in enumerate(texts[12 * number :][:12]))
        write(f"f/marked{number}.txt", "".join(marked))
        write(f"f/plain{number}.txt", "\n".join(sentences_of(" ".join(texts[36 + 8 * number :][:8]))))
    found = read("f")
    assert found[:36] == [text.split() for text in texts[:36]] and len(found) > 42
    assert sum(found[36:], []) == " ".join(texts[36:]).split()
    assert not prepared("f").cut_from_running_text and prepared("f/plain*").cut_from_running_text


def test_raw_pages_and_a_damaged_archive_are_refused_by_name():
    with pytest.raises(StudyError, match=r"a.warc.gz: raw pages \(WARC\)"):
        read(archive("response", "a.warc.gz"))
    whole = gzip.decompress(Path(archive()).read_bytes())
    for spoilt in (
        whole[:-50],
        whole.replace(b"opens", b"opens and shuts"),
        whole.replace("Ż".encode(), b"\xff."),
    ):
        Path("b.wet").write_bytes(spoilt)
        with pytest.raises(StudyError, match=r"b.wet, record \d+: .*cut off or damaged"):
            read("b.wet")


def with_splits():
    rows = ({"text": text, "split": "test" if n % 4 else "train"} for n, text in enumerate(documents(32)))
    return write("a.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("way", [WAYS["on a line"], WAYS["headings"], archive, with_splits])
def test_a_store_that_took_marks_for_text_is_not_used_again(way, caplog):
    source = way()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("study.corpus.separators.find_separator", lambda head: None)
        patch.setattr("study.corpus.table_reader.SPLIT_COLUMNS", ())
        if way is archive:
            patch.setattr("study.corpus.table_reader.table_format", lambda *_: "")
        old = prepared(source)
    as_released(old, first=False)
    assert find_prepared(CorpusSettings(source=source, vocab_size=200)) is None
    assert prepared(source).digest != old.digest and "is prepared again" in caplog.text


def test_a_store_without_marks_is_kept_and_its_source_is_searched_once(monkeypatch):
    source = write("a.txt", "\n\n".join(FLAT))
    folder = as_released(prepared(source), first=False)
    monkeypatch.setattr("study.corpus.writer.write_store", None)
    assert find_prepared(CorpusSettings(source=source, vocab_size=200)) and prepared(source).folder == folder
    monkeypatch.setattr(Reader, "finds_marks", None)
    assert prepared(source).folder == folder
