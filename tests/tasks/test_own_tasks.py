"""Tasks that settings alone define: their encodings, columns and kind, and what their identity keeps."""

import json
from pathlib import Path

import pytest

from study.config.identity import identity
from study.tasks.catalog import get_task, recipe_for, task_settings
from study.tasks.finetune import check_task
from tests.tasks.builders import race_passages, sentiment_rows, write_json, write_table
from tests.tasks.test_reading import read, refused
from tests.tiny import make_config, run_json

POLISH = "Żółty młyn stoi nad rzeką, a gęsi pływają wśród źdźbeł. Książka leży na półce"
SCORES = [round(0.2 * (7 * number % 26), 1) for number in range(40)]


def config(name="mine", **settings):
    return make_config({f"tasks.{name}.{key}": value for key, value in settings.items()})


def labelled(labels, path="a.csv"):
    return str(write_table(path, ("text", "label"), [(f"w{n}", label) for n, label in enumerate(labels)]))


def test_polish_is_guessed_and_a_named_encoding_beats_the_guess(caplog):
    content = f'text,label\n"{POLISH}",a\n"{POLISH}!",b\n'.encode("cp1250")
    assert read("mine", "a.csv", content)[0][1] == (POLISH,)
    assert "read as cp1250" in caplog.text
    assert read("mine", "b.csv", "text,label\nþór,a\n".encode("cp861"), encoding="cp861")[0][1] == ("þór",)
    with refused("'klingon' is not a text encoding"):
        read("mine", "a.csv", encoding="klingon")


def test_every_reader_takes_the_encoding(capsys):
    def saved(path, content):
        Path(path).write_text(json.dumps(content, ensure_ascii=False), "cp861")
        return path

    asked = {"id": "ð", "question": "?", "answers": [{"text": "þór", "answer_start": 0}]}
    nested = saved("a.json", {"data": [{"paragraphs": [{"context": "þór", "qas": [asked]}]}]})
    for gold in (nested, saved("a.jsonl", asked | {"context": "þór"})):
        assert read("squad1", gold, encoding="cp861")[0][2] == ("þór",)
    words = ["score", "squad1", "--gold", nested, "--predictions", saved("p.json", {"ð": "þór"})]
    assert run_json(capsys, *words, "--set", "tasks.squad1.encoding=cp861")["exact"] == 100
    for path in ("race.txt", "race.jsonl"):
        saved(path, race_passages(1)[0] | {"article": "þór"})
        assert read("race", path, encoding="cp861")[0][1][0] == "þór"


def says_nothing_unusual(settings):
    return identity(settings) == identity(
        settings | dict.fromkeys(("task.encoding", "task.kind", "task.built_in"))
    )


@pytest.mark.parametrize(
    ("text", "encoding", "kept"),
    [
        (POLISH, "utf-8", True),
        (POLISH, "utf-16", True),
        ("Nous étions déjà allés à la mer l'été dernier, près de chez mon frère.", "cp1252", True),
        (POLISH, "cp1250", False),
    ],
)
def test_only_an_unusual_encoding_changes_the_identity(text, encoding, kept):
    Path("a.csv").write_text(f'text,label\n"{text}",a\n"{text}!",b\n', encoding)
    guessed, named = (task_settings(config(train="a.csv", encoding=each), "mine") for each in ("", encoding))
    assert says_nothing_unusual(guessed) == kept
    assert guessed == named


NO_HEADER = 'x\t1\t\t"An opening mark.\nx\t0\t*\tNone at all.\nx\t1\t\tA closing one."\nx\t0\t*\tLast.\n'


@pytest.mark.parametrize(
    "content", [NO_HEADER, NO_HEADER + 'x\t1\t\t"Two," he said.\n'], ids=["eats", "breaks"]
)
@pytest.mark.parametrize(("name", "columns"), [("mine", {"text_column": 4, "label_column": 2}), ("cola", {})])
def test_columns_by_number_and_stray_quotes(name, columns, content):
    rows = read(name, "a.tsv", content, **columns)
    assert [(row[1][0], row[2][0]) for row in rows] == [
        (cells[3], cells[1]) for cells in (line.split("\t") for line in content.splitlines())
    ]


def test_a_spreadsheets_quotes_still_enclose_cells():
    assert read("mine", "a.tsv", 'text\tlabel\n"two\nlines, ""so"""\ta\n')[0][1] == ('two\nlines, "so"',)
    assert read("cola", "b.tsv", '"x"\t"1"\t""\t"It ""is""."\n')[0][1:3] == (('It "is".',), ("1",))


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (
            NO_HEADER,
            {},
            "tasks.mine.label_column. In a file without a header, give each of these as a number",
        ),
        (NO_HEADER, {"text_column": 5, "label_column": 2}, "no column '5'. Found: '1', '2', '3', '4'"),
        (
            NO_HEADER.replace('one."', "one.") + "x\t1\n",
            {"text_column": 4, "label_column": 2},
            "line 5: 2 cells",
        ),
        (
            "words\tclass\na\t1\nb\t1\n",
            {"text_column": 1, "label_column": 2},
            "line 1: the label 'class' occurs",
        ),
    ],
    ids=range(4),
)
def test_advice_on_columns(content, columns, message):
    with refused(message):
        read("mine", "a.tsv", content, **columns)


def test_a_pair_of_sentences_is_found_unaided():
    assert read("mine", "a.csv", "sentence1,sentence2,label\na,b,x\n")[0][1] == ("a", "b")


@pytest.mark.parametrize(
    ("labels", "settings", "primary", "said"),
    [
        (SCORES, {}, "pearson", "so it is regression"),
        (SCORES, {"kind": "classification"}, "accuracy", ""),
        ([1, 2, 3, 4, 5] * 8, {}, "accuracy", "its 5 labels, from 1 to 5, are taken for classes"),
        ([1, 2, 3, 4, 5] * 8, {"kind": "regression"}, "pearson", ""),
        ([1, 1.5, 2, 2.5] * 10, {}, "accuracy", "taken for classes"),
        ([*range(20)] * 2, {}, "accuracy", "taken for classes"),
        ([0.0, 1.0] * 20, {}, "accuracy", ""),
    ],
    ids=range(7),
)
def test_classes_or_scores(labels, settings, primary, said, caplog, request):
    caplog.set_level("INFO", "study")
    mine = config(train=labelled(labels), title=request.node.name, **settings)
    check_task(mine, "mine")
    assert get_task(mine, "mine").primary == primary
    assert said in caplog.text and ("tasks.mine.kind" in caplog.text) == bool(said)
    assert says_nothing_unusual(task_settings(mine, "mine")) == (primary == "accuracy")


@pytest.mark.parametrize(
    "written",
    [
        ["-2,5", "1234,5", "3,125"],
        ["−2.5", "1,234.5", "3.125"],
        ["-2,5", "1.234,5", "3,125"],
        ["-25e-1", "1 234.5", "3.125"],
    ],
)
def test_numbers_as_people_write_them(written):
    assert [row[2][0] for row in read("mine", labelled(written))] == ["-2.5", "1234.5", "3.125"]


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ([*SCORES, "n/a"], {}, "a.csv, line 42: 'n/a' is not a number"),
        ([*SCORES, "NaN"], {}, "a.csv, line 42: 'NaN' is not a number"),
        ([950, "1,234"], {"kind": "regression"}, "line 3: '1,234' may have decimals or thousands"),
        (["9,5", "1.234"], {}, "line 3: '1.234' may have decimals or thousands"),
        ([*SCORES, sum(SCORES)], {}, "line 42: this score is the sum of the others"),
        ([*range(18, 58)], {}, "from 18 to 57, may be classes or scores. Set tasks.mine.kind"),
        ([2, 2], {"kind": "regression"}, "every row has this score"),
        ([1, 2], {"kind": "regression", "labels": "1,2"}, "tasks.mine.labels lists classes"),
    ],
    ids=range(8),
)
def test_bad_scores(labels, settings, message):
    with refused(message):
        read("mine", labelled(labels), **settings)


def test_a_setting_that_a_built_in_task_cannot_use_is_named(caplog):
    with refused("tasks.sst2.kind: SST-2 is no regression task"):
        get_task(config("sst2", kind="regression"), "sst2")
    Path("a.json").write_text(json.dumps(race_passages(5)))
    dev = write_json("b.json", race_passages(2, seed=1))
    check_task(config("race", train="a.json", dev=str(dev), text_column="body"), "race")
    assert "tasks.race.text_column does not apply" in caplog.text


@pytest.mark.parametrize("name", ["mrpc", "sts-b"])
def test_an_own_task_may_take_the_name_of_a_built_in_one(name):
    settings = {"train": write_table("a.csv", ("body", "label"), sentiment_rows(20)), "text_column": "body"}
    namesake, other = (task_settings(config(each, **settings), each) for each in (name, "mine"))
    assert namesake == other | {"task.name": name}
    assert get_task(config(name, **settings), name).primary == "accuracy"
    assert recipe_for(make_config(), "mrpc").epochs != namesake["finetune.epochs"]
