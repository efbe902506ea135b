"""What a task's files could mean in silence: repeated rows, rival columns, missing labels and cut texts."""

import json
import random
from pathlib import Path

import pytest

from study.config.identity import identity
from study.runs import task_step
from study.tasks.base import Example
from study.tasks.catalog import task_settings
from study.tasks.finetune import finetune, task_facts
from study.tasks.repeats import repeats
from study.tasks.splits import load_data, task_identity
from tests.tasks.builders import FILLER, config_for, sentiment_rows, tiny_model, write_table
from tests.tasks.test_own_tasks import SCORES, labelled
from tests.tasks.test_reading import read, refused
from tests.tiny import make_config, run_json


def texts(count, seed, words=24):
    rng = random.Random(seed)
    return [" ".join(rng.choices(FILLER, k=words)) for _ in range(count)]


def repeated(train, dev):
    def examples(rows):
        return [Example("", "", (row,) if isinstance(row, str) else row, (), "") for row in rows]

    return repeats(examples(train), examples(dev))


EDITS = {
    "none": str,
    "case": str.upper,
    "punctuation": lambda text: f'"{text.replace(" ", ",  ")}!"',
    "footer": lambda text: f"{text} sent from my phone",
    "first word": lambda text: text.partition(" ")[2],
    "middle word": lambda text: " ".join([*text.split()[:11], "typo", *text.split()[12:]]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_a_repeat_and_a_fresh_text_is_not(edit):
    train = texts(200, 0)
    assert repeated(train, [*map(EDITS[edit], train[:50]), *texts(50, 1)]) == [True] * 50 + [False] * 50


def test_a_copy_is_found_in_a_script_without_spaces():
    text = "今天早上我们在河边的小店里买了三个苹果和一些面包"
    assert repeated([text], [f"{text}吧。", "明天下午他要去城里看望生病的老师"]) == [True, False]


def test_a_shared_template_or_passage_makes_no_repeat():
    (footer, passage), own = texts(2, 0, 80), texts(60, 1, 4)
    assert not any(repeated([f"{t} {footer}" for t in own[:40]], [f"{t} {footer}" for t in own[40:]]))
    assert repeated([(passage, own[0])], [(passage, own[1]), (passage.upper(), own[0])]) == [False, True]


def coin_flips(path, rows, header=("text", "label")):
    return write_table(path, header, [(text, number % 2) for number, text in enumerate(rows)])


def test_repeats_are_left_out_and_a_record_that_scored_them_is_not_the_one_asked_for():
    train, fresh = texts(60, 0), texts(10, 1)
    leaky = [*train[:5], *map(str.title, train[5:10]), *fresh]
    config = config_for("mine", coin_flips("t.csv", train), coin_flips("d.csv", leaky), epochs=0.1)
    result = finetune(tiny_model(), config, "mine")
    assert result.details["example_ids"] == [str(number) for number in range(10, 20)]
    assert result.details["repeated_examples"] == 10
    assert task_step(Path(), config, "mine").identity != identity(task_settings(config, "mine"))
    clean = config_for("mine", "t.csv", coin_flips("clean.csv", fresh))
    assert task_step(Path(), clean, "mine").identity == identity(task_settings(clean, "mine"))
    with refused("as does every reported one"):
        load_data(config_for("mine", "t.csv", "t.csv"), "mine")


def test_a_held_out_fifth_has_no_near_copy_in_training():
    originals = texts(100, 0)
    data = load_data(
        config_for("mine", coin_flips("t.csv", [*originals, *map(str.upper, originals)])), "mine"
    )
    trained = {each.texts[0].lower() for each in [*data.train.examples, *data.validation.examples]}
    assert data.repeated and not trained & {each.texts[0].lower() for each in data.dev.examples}


@pytest.mark.parametrize(("size", "kept"), [(872, 872), (871, 851)])
def test_only_a_benchmarks_official_split_stays_whole(size, kept):
    dev = texts(size, 0, 8)
    config = config_for("sst2", coin_flips("t.csv", dev[:20]), coin_flips("d.csv", dev))
    assert len(load_data(config, "sst2").dev.examples) == kept
    assert task_identity(config, "sst2").get("task.repeated_examples", 0) == size - kept


def table(header):
    cells = {
        "label": "yes",
        "sentiment": "glad",
        "category": "toys",
        "mood": "calm",
        "id": "",
        "day": "3 May ",
    }
    rows = [
        [
            f"{cells[name]}{n if name in ('id', 'day') else n % 2}" if name in cells else text
            for name in header
        ]
        for n, text in enumerate(texts(20, 0, 5))
    ]
    return write_table("a.csv", header, [[cell.replace("w", "word") for cell in row] for row in rows])


@pytest.mark.parametrize(
    ("header", "message", "settings"),
    [
        ("question,sentence,label", "'question', 'sentence' all hold text", {"text_column": "question"}),
        ("text,text_pair,label", "tasks.mine.pair_column", {"text_column": "text"}),
        ("text,reply,label", "'text', 'reply' all hold text", {"text_column": "reply"}),
        ("premise,hypothesis,why,label", "'premise', 'hypothesis', 'why'", {"text_column": "premise"}),
        ("review,sentiment,category", "any of 'category', 'sentiment'", {"label_column": "sentiment"}),
        ("review,mood,category", "any of 'category', 'mood'", {"label_column": "mood"}),
    ],
)
def test_a_column_with_a_rival_must_be_named(header, message, settings):
    with refused(message):
        read("mine", table(header.split(",")))
    assert len(read("mine", "a.csv", **settings)) == 20


def test_training_data_that_holds_other_splits_is_refused():
    rows = [(*row, "train" if n < 590 else "Test") for n, row in enumerate(sentiment_rows(600))]
    with refused("holds the splits 'train' and 'Test'"):
        load_data(config_for("mine", write_table("a.csv", ("text", "label", "Split"), rows)), "mine")
    Path("data").mkdir()
    for seed, name in enumerate(("train", "valid-0", "latest")):
        write_table(f"data/{name}.csv", ("text", "label"), sentiment_rows(20, seed))
    with refused("holds the splits 'train.csv' and 'valid-0.csv'"):
        load_data(config_for("mine", "data"), "mine")


def test_columns_that_are_no_rivals_are_named_as_unread(caplog):
    caplog.set_level("INFO", "study")
    assert read("mine", table(["id", "day", "text", "category", "label"]))[1][2] == ("yes1",)
    assert "'label' as the label, and not 'id', 'day', 'category'" in caplog.text


@pytest.mark.parametrize(
    ("labels", "settings", "kept"),
    [
        ([0, -1, 1, 2], {}, [0, 2, 3]),
        (["yes", "-", "no", "-1.0"], {}, [0, 2]),
        ([0, -1, 1], {"labels": "0,1"}, [0, 2]),
        ([0, -1, 1], {"labels": "-1,0,1"}, [0, 1, 2]),
        ([-1, 1], {}, [0, 1]),
        ([0, "NaN", 1, "\N{MINUS SIGN}1", 2], {}, [0, 2, 4]),
        (["none", "some"], {}, [0, 1]),
        (["-", "+"], {}, [0, 1]),
        ([-2, -1, 0, 1, 2], {}, [0, 1, 2, 3, 4]),
        ([-1, *SCORES], {}, [*range(1, 41)]),
        ([-1, -0.5, *SCORES], {}, [*range(42)]),
        (["yes", "", "no"], {}, [0, 2]),
        ([""] * 20 + [*SCORES], {}, [*range(20, 60)]),
    ],
    ids=range(13),
)
def test_rows_without_a_gold_label_are_left_out_and_the_others_keep_their_ids(labels, settings, kept):
    assert [int(row[0]) for row in read("mine", labelled(labels), **settings)] == kept


def test_rows_without_a_gold_label_are_counted_and_not_scored(capsys):
    labelled([0, 1, 2, -1] * 10, "t.csv")
    write_table("d.csv", ("text", "label"), [("a", 2), ("b", -1), ("c", 0)])
    Path("p.json").write_text(json.dumps({"0": 2, "1": 0, "2": 0}))
    given = ["--set", "tasks.mine.train=t.csv", "--set", "tasks.mine.dev=d.csv"]
    scored = run_json(capsys, "score", "mine", "--predictions", "p.json", *given)
    assert (scored["size"], scored["accuracy"]) == (2, 100)
    assert task_identity(config_for("mine", "t.csv", "d.csv"), "mine")["task.unlabelled_examples"] == 11


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([-1, 0, 1], "may be a class, or mark rows without a gold label"),
        ([-1, -1], "no row has a gold label"),
        (["tax", "law", "tax|law"], "line 4: 'tax|law' holds several labels"),
        (["3", "7", "3,7"] * 4, "line 4: '3,7' holds several labels"),
        (["a;b", "b;a"], "holds several labels"),
        (["[0, 1]", "[1, 0]"], "holds several labels"),
        (["O B", "B O O", "O O B", "O B O", "O O O O"], "holds several labels"),
        ([*range(28), *range(28), "3,17", "8,20"], "line 58: '3,17' holds several labels"),
    ],
    ids=range(8),
)
def test_labels_that_are_not_one_class_each_are_refused(labels, message):
    with refused(message):
        read("mine", labelled(labels))


@pytest.mark.parametrize(
    "labels",
    [["very good", "good", "bad", "very bad"], ["sci/tech", "world"], ["c", "c#", "c++"], ["1", "1,5", "5"]],
)
def test_a_class_may_have_several_words(labels):
    assert len(read("mine", labelled(labels))) == len(labels)


def test_a_list_in_json_is_refused():
    with refused("a.jsonl, line 1: 'label' holds a list, and several labels to a text are not supported"):
        read("mine", "a.jsonl", json.dumps({"text": "Ann ran", "label": [1, 0]}))


def test_the_record_has_the_share_that_is_cut():
    """One text of 40 words loses 10 of its 42 tokens to rows of 32, and three of 10 words take 12 each."""
    dev = [(text, "good") for text in [*texts(1, 0, 40), *texts(3, 1, 10)]]
    files = (
        write_table(f"{n}.csv", ("text", "label"), rows) for n, rows in enumerate([sentiment_rows(40), dev])
    )
    details = finetune(tiny_model(), config_for("mine", *files, epochs=0.1), "mine").details
    assert (details["cut_share"], details["cut_token_share"]) == (0.25, round(10 / 78, 4))


def test_the_share_that_is_cut_is_known_before_training(tiny_corpus):
    pairs = [(first, first[::-1], n % 2) for n, first in enumerate(texts(50, 0, 6))]
    settings = {"tasks.mine.train": write_table("a.csv", ("premise", "hypothesis", "label"), pairs)}
    configs = (make_config(settings | {"finetune.max_length": length}) for length in (12, 128))
    assert [task_facts(config, "mine", tiny_corpus)["cut_share"] for config in configs] == [1, 0]
