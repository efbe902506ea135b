"""Text that its source sets aside for validation or test is never trained on."""

import json
from pathlib import Path

import datasets
import pytest

from study.config.corpus import CorpusSettings
from study.corpus.readers import Reader
from study.corpus.sources import source_of
from study.errors import StudyError
from tests.corpus.builders import json_lines, prepared, write
from tests.synthetic import documents

TEXTS = documents(24)
TITLES = "apple.txt bridge.txt cloud.txt delta.txt eagle.txt"
CARD = """---
configs:
- config_name: news
  data_files:
  - {split: train, path: "news/a*"}
  - {split: test, path: news/b.jsonl}
- config_name: web
  data_dir: web
---
"""


def files_read(names, source="f", **settings):
    for name in names.split():
        write(f"f/{name}", "Text.")
    files = source_of(CorpusSettings(source=source, **settings)).files
    return " ".join(file.relative_to("f").as_posix() for file in files)


@pytest.mark.parametrize(
    "names",
    [
        " ".join(f"data/{name}-00000-of-00001.parquet" for name in ("train", "validation", "test")),
        "wiki.train.txt wiki.valid.txt wiki.test.txt",
        "train_1.jsonl train_2.jsonl dev.jsonl eval.jsonl everything.jsonl",
        "train/a.txt train/test_pilot.txt val/a.txt testing/b/c.txt",
    ],
)
def test_a_folder_has_the_splits_that_datasets_finds(names):
    files_read(names)
    folder = str(Path("f").resolve())
    theirs = datasets.data_files.DataFilesDict.from_patterns(
        datasets.data_files.get_data_patterns(folder), folder
    )
    assert len(theirs) == 3
    for split, files in theirs.items():
        assert files_read(names, split=split).split() == sorted(f.removeprefix(f"{folder}/") for f in files)


@pytest.mark.parametrize(
    ("read", "left_out"),
    [
        ("a.train b.train", "a.dev b.test"),
        ("Train.csv", "TestSet.csv"),
        ("train/00.jsonl train/01.jsonl train/02.jsonl", "val.jsonl test.jsonl"),
        ("books.txt news.txt web.txt", "web_test.txt"),
        (TITLES, "test/a.txt dev.txt"),
        (f"{TITLES} test_cricket.txt train_robbery.txt", ""),
        ("extra.txt train.txt", ""),
        ("a.test b.test", ""),
        ("test.txt valid.txt", ""),
    ],
)
@pytest.mark.parametrize("source", ["f", "f/**/*.*"])
def test_only_files_that_are_named_as_held_out_are_left_out(read, left_out, source):
    assert files_read(f"{read} {left_out}", source) == read


def test_the_split_is_said_and_can_be_chosen():
    alone = prepared(json_lines(TEXTS[:12], "f/train.jsonl"))
    json_lines(TEXTS[12:], "f/dev.jsonl")
    corpus = prepared("f")
    assert corpus.digest == alone.digest and "other splits" in " ".join(corpus.summary["assumed"])
    assert prepared("f", split="validation").digest == prepared("f/dev.jsonl").digest
    assert prepared("f", split="all").summary["documents_read"] == 24
    with pytest.raises(StudyError, match="f has no split 'test'.*train"):
        prepared("f", split="test")
    assert "changes nothing" in " ".join(prepared("f/train.jsonl", split="test").summary["assumed"])


def test_a_copy_of_a_hub_data_set_goes_by_its_card():
    write("f/README.md", CARD)
    assert files_read("news/a1.jsonl news/b.jsonl") == "news/a1.jsonl"
    with pytest.raises(StudyError, match="corpus.subset to: news, web"):
        files_read("web/train.jsonl web/test.jsonl")
    assert files_read("", subset="news", split="test") == "news/b.jsonl"
    assert files_read("", subset="web") == "web/train.jsonl"


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(("split", "expected"), [("train", TEXTS[:12]), ("dev", TEXTS[12:]), ("all", TEXTS)])
def test_a_column_of_splits_chooses_the_rows(files, split, expected):
    rows = [json.dumps({"text": text, "Split": "train" if n < 12 else "val"}) for n, text in enumerate(TEXTS)]
    for number in range(files):
        write(f"f/{number}.jsonl", "\n".join(rows[12 * number : 24 // files * (number + 1)]))
    settings = CorpusSettings(source="f", split=split)
    assert [text for _, text in Reader(source_of(settings), settings).documents()] == expected


@pytest.mark.parametrize(
    ("name", "split", "expected"),
    [
        (None, "train", TEXTS[:12]),
        ("train", "train", TEXTS[:12]),
        ("train", "validation", TEXTS[12:]),
        ("train", "all", TEXTS),
        ("wiki", "wiki", TEXTS[:12]),
    ],
)
def test_a_data_sets_column_of_splits_chooses_the_rows(name, split, expected):
    table = datasets.Dataset.from_dict({"text": TEXTS, "Split": ["train"] * 12 + ["dev_matched"] * 12})
    (datasets.DatasetDict({name: table}) if name else table).save_to_disk("f")
    settings = CorpusSettings(source="f", split=split)
    assert [text for _, text in Reader(source_of(settings), settings).documents()] == expected
