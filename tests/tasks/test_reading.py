import gzip
import json
import re
from collections import Counter
from pathlib import Path

import pytest

from study.errors import StudyError
from study.tasks.catalog import get_task, locate
from study.tasks.splits import read_split
from study.tasks.sst2 import containing_texts
from tests.tasks.builders import race_passages, squad_articles, write_json
from tests.tiny import make_config


def read(name, path, content=None, **settings):
    if content is not None:
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    config = make_config({f"tasks.{name}.{key}": value for key, value in {"train": path, **settings}.items()})
    examples = read_split(get_task(config, name), Path(path), "dev").examples
    return [(example.id, example.texts, example.answers, example.start) for example in examples]


def refused(message):
    return pytest.raises(StudyError, match=re.escape(message))


def test_a_glue_file_saved_again_with_every_cell_quoted():
    rows = read("sst2", "dev.tsv", '"sentence"\t"label"\n"a ""fine"" film"\t"1E+00"\n')
    assert rows == [("0", ('a "fine" film',), ("1",), 0)]


def test_glue_quotes_and_words_like_nan_stay_text():
    rows = read("sst2", "dev.tsv", 'sentence\tlabel\n" an opening quote \t1\nnan\t0\nNA\tPositive\n')
    assert rows == [
        ("0", ('" an opening quote',), ("1",), 0),
        ("1", ("nan",), ("0",), 0),
        ("2", ("NA",), ("1",), 0),
    ]


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("a.csv", '\ufeffText,LABEL\r\n"café, good",1\r\n\r\nbad,0\r\n'),
        ("a.csv", "My reviews\n\nReview;Sentiment\ncafé, good;1,0\n;\nbad;0,0\n".encode("cp1252")),
        ("a.tsv", "label\ttext\n1.0\tcafé, good\n0.0\tbad\n".encode("utf-16")),
        (
            "a.jsonl.gz",
            gzip.compress('{"text": "café, good", "label": 1}\n{"text": "bad", "label": 0}'.encode()),
        ),
    ],
)
def test_a_table_as_people_save_it(path, content):
    assert read("mine", path, content) == [("0", ("café, good",), ("1",), 0), ("1", ("bad",), ("0",), 0)]


def test_columns_named_by_settings():
    columns = {"text_column": "q", "pair_column": "a", "label_column": "ok", "id_column": "key"}
    assert read("mine", "a.csv", "key,a,q,ok\nk7,so,why,Yes\n", **columns) == [
        ("k7", ("why", "so"), ("yes",), 0)
    ]


def test_mnli_takes_the_gold_label_and_drops_pairs_without_one():
    content = (
        "index\tsentence1\tsentence2\tlabel1\tgold_label\n5\ta\tb\tneutral\tentailment\n6\tc\td\tneutral\t-\n"
    )
    assert read("mnli", "dev.tsv", content) == [("5", ("a", "b"), ("entailment",), 0)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sst2", "sentence\tlabel\na\t1\nb\t2\n", "a.tsv, line 3: '2' is not a label of sst2"),
        ("sst2", "sentence\tlabel\na\t1\nb\n", "a.tsv, line 3: 1 cell, where the header has 2"),
        ("sst2", "sentence\tlabel\na\tb\t1\n", "a.tsv, line 2: 3 cells"),
        ("sst2", "sentence\tlabel\na\t\n", "a.tsv: no row has a gold label"),
        ("sst2", "sentence\tlabel\n", "a.tsv: holds no examples"),
        ("sst2", "idx\tsentence\tlabel\n1\ta\t1\n1\tb\t0\n", "line 3: the id '1' is also at a.tsv, line 2"),
        ("mnli", "sentence1\tsentence2\tgold_label\na\tb\tentails\n", "Did you mean 'entailment'?"),
        ("mnli", "sentence1\tsentence2\tgold_label\na\tb\t0\n", "line 2: '0' is not a label of mnli"),
        ("mine", "text\tlabel\n\t1\n\t0\n", "line 2: the text is empty, as in every row"),
        ("mine", "words\tlabel\na\t1\n", "tasks.mine.text_column"),
    ],
)
def test_a_bad_table_names_its_row(name, content, message):
    with refused(message):
        read(name, "a.tsv", content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"answers": [{"text": "gold", "answer_start": 9999}]},
            "(id 0-1-2): the answer 'gold' is not at its",
        ),
        ({"answers": [{"text": "gold", "answer_start": -1}]}, "'answer_start' must be a whole number"),
        ({"answers": []}, "has no answer, which squad2 allows"),
        ({"is_impossible": True}, "is marked impossible, yet has an answer"),
        ({"question": None}, "'question' is missing"),
    ],
)
def test_a_bad_squad_question_names_its_place(change, message):
    content = squad_articles(2)
    content["data"][1]["paragraphs"][2]["qas"][0] |= change
    with refused(message) as error:
        read("squad1", write_json("a.json", content))
    assert str(error.value).startswith("a.json, article 2, paragraph 3, question 1")


def test_a_cut_off_squad_file():
    with refused("a.json, line 1, column"):
        read("squad1", "a.json", json.dumps(squad_articles(1))[:-40])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answers": ["A", "E"]}, "line 2, question 2: 'E' is not an answer"),
        ({"answers": ["A"]}, "line 2: has 2 questions, 2 sets of options and 1 answers"),
        ({"options": [["a", "b", "c"]] * 2}, "line 2, question 1: needs a list of four options"),
    ],
)
def test_a_bad_race_passage_names_its_row(change, message):
    first, second = race_passages(2)
    with refused(f"a.jsonl, {message}"):
        read("race", "a.jsonl", f"{json.dumps(first)}\n{json.dumps(second | change)}\n")


def test_the_official_race_folders_read_like_json_lines():
    passages = race_passages(3)
    Path("dev/high").mkdir(parents=True)
    Path("dev/.DS_Store").write_bytes(b"\0\1")
    for number, passage in enumerate(passages):
        write_json(f"dev/high/{number}.txt", passage)
    assert read("race", "dev") == read("race", "a.jsonl", "\n".join(map(json.dumps, passages)))


def hub_rows_and_official_file(name):
    if name == "sst2":
        return [{"sentence": "fine ", "label": 1, "idx": 0}], "sentence\tlabel\nfine \t1\n"
    if name == "mnli":
        rows = [{"premise": "a", "hypothesis": "b", "label": 2, "idx": 0}]
        return rows, "index\tsentence1\tsentence2\tgold_label\n0\ta\tb\tcontradiction\n"
    if name == "race":
        (passage,) = race_passages(1)
        shared = {"example_id": passage["id"], "article": passage["article"]}
        asked = zip(passage["answers"], passage["questions"], passage["options"], strict=True)
        return [shared | {"answer": a, "question": q, "options": o} for a, q, o in asked], json.dumps(passage)
    content = squad_articles(1, unanswerable=name == "squad2")
    rows = [
        asked
        | {"title": "A", "context": paragraph["context"]}
        | {"answers": {key: [answer[key] for answer in asked["answers"]] for key in ("text", "answer_start")}}
        for paragraph in content["data"][0]["paragraphs"]
        for asked in paragraph["qas"]
    ]
    return rows, json.dumps(content)


@pytest.fixture
def datasets(monkeypatch, workspace):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", workspace / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return datasets


@pytest.mark.parametrize("name", ["sst2", "mnli", "squad1", "squad2", "race"])
def test_parquet_in_the_hubs_columns_reads_like_the_official_file(name, datasets):
    rows, official = hub_rows_and_official_file(name)
    datasets.Dataset.from_list(rows).to_parquet("hub[1].parquet")
    assert read(name, "hub[1].parquet") == read(
        name, "a.tsv" if name in ("sst2", "mnli") else "a.json", official
    )


def test_the_default_source_on_a_local_copy_of_the_hubs_layout(datasets):
    """`datasets` takes a folder that has a repository's name for that repository."""
    files = []
    for split, label in {"train": 0, "validation_matched": 1, "validation_mismatched": 2}.items():
        row = {"premise": "a", "hypothesis": "b", "label": label, "idx": 7}
        datasets.Dataset.from_list([row]).to_parquet(f"nyu-mll/glue/mnli/{split}.parquet")
        files.append({"split": split, "path": f"mnli/{split}.parquet"})
    configs = json.dumps([{"config_name": "mnli", "data_files": files}])
    Path("nyu-mll/glue/README.md").write_text(f"---\nconfigs: {configs}\n---\n")
    task = get_task(make_config(), "mnli")
    (example,) = task.read(locate(make_config(), task, "dev"), "dev")
    assert (example.id, example.answers) == ("7", ("neutral",))
    assert example.place == "nyu-mll/glue:mnli:validation_matched, row 1"


def test_a_damaged_parquet_file():
    with refused("a.parquet: cut off, damaged or not Parquet"):
        read("sst2", "a.parquet", b"PAR1 and no more")


def test_a_phrase_joins_the_sentence_that_holds_it():
    whole = containing_texts(["a fine film", "fine film", "fine", "fin", "dull film", ""])
    assert [whole[text] for text in ("fine film", "fine", "fin")] == ["a fine film", "a fine film", "fin"]


@pytest.mark.parametrize(
    ("name", "split_name", "size", "commonest"),
    [
        ("sst2", "dev", 872, (("1",), 444)),
        ("mnli", "dev-matched", 9815, (("entailment",), 3479)),
        ("squad2", "dev", 11_873, ((), 5945)),
        ("squad2-resplit", "unofficial-resplit-dev", 2930, ((), 1436)),
        ("race", "dev", 4887, (("C",), 1303)),
    ],
)
def test_the_official_dev_files(shared_data, name, split_name, size, commonest):
    config = make_config({"finetune.data": shared_data / "tasks"})
    task = get_task(config, name)
    split = read_split(task, locate(config, task, "dev"), "dev")
    assert (split.name, len(split.examples)) == (split_name, size)
    assert Counter(example.answers for example in split.examples).most_common(1) == [commonest]


def test_the_resplit_can_be_made_from_the_official_dev_file(shared_data):
    folder = shared_data / "tasks/squad2"
    made = read("squad2-resplit", folder / "dev-v2.0.json.gz")
    assert made == read("squad2-resplit", folder / "unofficial-resplit-dev.json.gz")
