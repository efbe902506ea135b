"""The rest of GLUE, metrics of a whole set, and what a record holds beside its scores."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from study.tasks.catalog import get_task, locate
from study.tasks.finetune import check_task, finetune
from study.tasks.scoring import trivial_scores
from study.tasks.splits import read_split
from study.tasks.training import Finetuner
from tests.tasks import builders
from tests.tasks.builders import config_for, sentiment_rows, tiny_model, write_json, write_table
from tests.tasks.test_reading import read, refused
from tests.tiny import make_config, refusal, run_json

PAIR = {"sentence1": '"a', "sentence2": "b"}
# GLUE's file, and the Hub's columns for its first row.
LAYOUTS = {
    "cola": ('src\t1\t\t"a\n', {"sentence": '"a', "label": 1}),
    "mrpc": ('\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t8\t9\t"a\tb\n', PAIR | {"label": 1}),
    "stsb": (
        'index\tgenre\tsentence1\tsentence2\tscore\n0\tx\t"a\tb\t2.500\n1\tx\tc\td\t0\n',
        PAIR | {"label": 2.5},
    ),
    "rte": ('index\tsentence1\tsentence2\tlabel\n0\t"a\tb\tentailment\n', PAIR | {"label": 0}),
    "wnli": ('index\tsentence1\tsentence2\tlabel\n0\t"a\tb\t1\n', PAIR | {"label": 1}),
    "qqp": (
        'id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n0\t8\t9\t"a\tb\t1\n',
        {"question1": '"a', "question2": "b", "label": 1},
    ),
    "qnli": (
        'index\tquestion\tsentence\tlabel\n0\t"a\tb\tnot_entailment\n',
        {"question": '"a', "sentence": "b", "label": 1},
    ),
    "mnli-mismatched": (
        'index\tsentence1\tsentence2\tgold_label\n0\t"a\tb\tneutral\n',
        {"premise": '"a', "hypothesis": "b", "label": 1},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_glues_file_reads_like_the_hubs_columns(name):
    import pyarrow.parquet

    official, row = LAYOUTS[name]
    table = pyarrow.Table.from_pylist([row | {"idx": 0}, row | {"idx": 1, "label": 0}])
    pyarrow.parquet.write_table(table, "hub.parquet")
    first = read(name, "dev.tsv", official)[0]
    assert first == read(name, "hub.parquet")[0]
    assert first[1] == (('"a',) if name == "cola" else ('"a', "b"))


@pytest.mark.parametrize(
    ("name", "train", "dev", "trivial"),
    [("cola", 8551, 1043, 0), ("mrpc", 3668, 408, 81.2), ("stsb", 5749, 1500, 0), ("rte", 2490, 277, 52.7)],
)
def test_the_official_files(shared_data, name, train, dev, trivial):
    config = make_config({"finetune.data": shared_data / "tasks"})
    task = get_task(config, name)
    splits = [read_split(task, locate(config, task, split), split) for split in ("train", "dev")]
    assert [(split.name, len(split.examples)) for split in splits] == [("train", train), ("dev", dev)]
    assert trivial_scores(task, splits[1].examples)[task.primary] == pytest.approx(trivial, abs=0.05)


def scoring(name, gold, given):
    write_table(
        "dev.csv", ("sentence", *PAIR, "label"), [(f"w{n}", f"w{n}", "b", x) for n, x in enumerate(gold)]
    )
    write_json("p.json", dict(enumerate(given)))
    return "score", name, "--gold", "dev.csv", "--predictions", "p.json"


def test_scores_are_the_libraries(capsys):
    gold, given = [1, 1, 0, 1, 0, 0, 1, 1], [1, 0, 0, 1, 1, 1, 1, 0]
    cola, mrpc = (run_json(capsys, *scoring(name, gold, given)) for name in ("cola", "mrpc"))
    assert cola["matthews"] == pytest.approx(100 * metrics.matthews_corrcoef(gold, given))
    assert (mrpc["f1"], mrpc["accuracy"]) == pytest.approx((100 * metrics.f1_score(gold, given), 50))
    gold, given = [0, 1.2, 1.2, 3.4, 5], [-1, 2, 0.5, 9, 2]
    stsb = run_json(capsys, *scoring("stsb", gold, given))
    assert stsb["pearson"] == pytest.approx(100 * stats.pearsonr(gold, given)[0])
    assert stsb["spearman"] == pytest.approx(100 * stats.spearmanr(gold, given)[0])
    assert run_json(capsys, *scoring("stsb", gold, [0.1] * 5))["pearson"] == 0


@pytest.mark.parametrize(
    ("gold", "given", "message"),
    [
        ([0, 1], [1, float("nan")], "p.json, id '1': nan is not a number"),
        ([0, 1], [None, 1], "p.json, id '0': None is not a number"),
        ([0, 7], [0, 1], "dev.csv, line 3: '7' is off the scale of stsb, 0 to 5"),
    ],
)
def test_a_score_that_is_no_number(capsys, gold, given, message):
    assert message in refusal(capsys, *scoring("stsb", gold, given))


def test_regression_is_learned_on_any_scale_and_its_predictions_are_recorded():
    rng = random.Random(0)
    rows = [
        (text, round(rng.gauss(9000 if word == "good" else 5000, 300), 1))
        for text, word in sentiment_rows(300)
    ]
    written = {}
    config = config_for("mine", write_table("a.csv", ("text", "score"), rows))
    result = finetune(tiny_model(), config, "mine", on_predictions=written.update)
    gold, given = [rows[int(id)][1] for id in result.details["example_ids"]], result.details["predictions"]
    assert (result.status, list(result.measures)) == ("complete", ["mine/pearson", "mine/spearman"])
    assert np.abs(np.subtract(gold, given)).mean() < 600 and given == list(written.values())
    stored = result.measures[result.details["primary"]].as_json()
    assert stored["value"] == pytest.approx(100 * stats.pearsonr(gold, given)[0])
    assert [stored[key] for key in ("unit", "margin", "trivial")] == ["correlation points", 1, 0]


def test_log_loss_and_class_numbers_stand_beside_accuracy(monkeypatch):
    rows, seen, guess = sentiment_rows(100), [], Finetuner._guess
    monkeypatch.setattr(Finetuner, "_guess", lambda *given: seen.append(guess(*given)) or seen[-1])
    config = config_for("mine", write_table("a.csv", ("text", "label"), rows), epochs=1)
    result = finetune(tiny_model(), config, "mine")
    gold = [int(rows[int(id)][1] == "good") for id in result.details["example_ids"]]
    odds = np.exp(np.array(seen[-1][1], float))
    loss = result.measures["mine/log-loss"]
    assert loss.value == pytest.approx(metrics.log_loss(gold, odds / odds.sum(1, keepdims=True)))
    assert (loss.unit, loss.trivial) == ("nats", pytest.approx(stats.entropy(np.bincount(gold)), abs=1e-4))
    assert result.details["predictions"] == odds.argmax(1).tolist()


def test_a_span_is_recorded_by_its_offsets_and_no_text_is():
    articles = builders.squad_articles(4, 1, True)
    files = write_json("t.json", builders.squad_articles(20, 0, True)), write_json("d.json", articles)
    written = {}
    result = finetune(tiny_model(), config_for("squad2", *files), "squad2", on_predictions=written.update)
    paragraphs = [each["context"] for article in articles["data"] for each in article["paragraphs"]]
    spans = result.details["predictions"]
    cut = [text[slice(*span)] if span else "" for text, span in zip(paragraphs, spans, strict=True)]
    assert cut == list(written.values()) and {"gold", ""} <= set(cut)
    assert "gold" not in json.dumps(result.details)


def test_the_manuals_whole_set_metric_runs_and_must_give_a_number():
    manual = (Path(__file__).parents[2] / "docs/tasks.md").read_text()
    Path("plugins/tasks").mkdir(parents=True)
    plugin, source = Path("plugins/tasks/balanced.py"), manual.split("```python\n")[2].split("```")[0]
    plugin.write_text(source)
    rows = sentiment_rows(100)
    config = config_for("balanced", write_table("a.csv", ("text", "label"), rows), epochs=1)
    result = finetune(tiny_model(), config, "balanced")
    gold = [int(rows[int(id)][1] == "good") for id in result.details["example_ids"]]
    expected = 100 * metrics.f1_score(gold, result.details["predictions"], average="macro")
    assert result.measures[result.details["primary"]].value == pytest.approx(expected)
    plugin.write_text(source.replace("100 *", "float('nan') *"))
    with refused("balanced: its metric 'macro-f1' gave nan, which is no score"):
        check_task(config, "balanced")


@pytest.mark.parametrize("name", ["squad1", "squad2"])
def test_a_script_without_spaces_is_scored_by_characters_or_refused(name, capsys):
    asked = {"id": "a", "question": "?", "answers": [{"text": "山の上の古い寺", "answer_start": 0}]}
    write_json("dev.json", {"data": [{"paragraphs": [{"context": "山の上の古い寺です。", "qas": [asked]}]}]})
    write_json("p.json", {"a": "「古い 寺」"})
    words = ["score", name, "--gold", "dev.json", "--predictions", "p.json"]
    assert run_json(capsys, *words, "--set", f"tasks.{name}.f1_by=characters")["f1"] == pytest.approx(60)
    with refused(f"Set tasks.{name}.f1_by=characters"):
        read(name, "dev.json")
