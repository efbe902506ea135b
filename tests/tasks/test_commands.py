import json
import random
from pathlib import Path

import pytest

from study.cli.main import main
from study.tasks.base import Example, Guess
from study.tasks.catalog import get_task
from study.tasks.scoring import answers_at, best_threshold, score_answers
from tests.tasks import builders
from tests.tasks.builders import sentiment_rows, squad_articles, write_json, write_table
from tests.tiny import make_config


def output(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_scoring_squad2_reports_its_parts(capsys):
    write_json("gold.json", squad_articles(1, unanswerable=True))
    write_json(
        "p.json", {f"0-0-{n}": answer for n, answer in enumerate(["Gold!", "", "gold w1", "w1", "", "the"])}
    )
    scores = output(capsys, "score", "squad2", "--gold", "gold.json", "--predictions", "p.json")
    assert scores["exact"] == pytest.approx(50)
    assert scores["f1"] == pytest.approx((300 + 200 / 3) / 6)
    assert (scores["exact-answerable"], scores["f1-unanswerable"]) == pytest.approx((100 / 3, 200 / 3))


@pytest.fixture
def score_sst2():
    write_table("dev.tsv", ("sentence", "label"), [("a", 1), ("b", 0), ("c", 1), ("d", 1)], "\t")
    return ["score", "SST-2", "--gold", "dev.tsv", "--predictions", "p.json"]


def test_labels_may_be_numbers_or_names(capsys, score_sst2):
    Path("p.json").write_text(json.dumps({"0": 1, "1": "Negative", "2": "0", "3": 1.0, "9": 1}), "utf-16")
    assert output(capsys, *score_sst2) == {"task": "sst2", "size": 4, "accuracy": 75}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"0": 1, "1": 1, "3": 1}', "p.json: has no prediction for the id '2' (dev.tsv, line 4); 1 of 4"),
        ('{"0": 1, "1": "neutral", "2": 1, "3": 1}', "p.json, id '1': 'neutral' is not a label"),
        ('{"0": 1, "0": 0}', "the key '0' is given twice"),
        ("[1, 0, 1, 1]", "must be one JSON object of id to answer"),
        ('{"0": 1,\n', "p.json, line 1: not valid JSON: it is cut off"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_bad_predictions(capsys, score_sst2, content, message):
    Path("p.json").write_text(content)
    assert main(score_sst2) == 2
    assert message in capsys.readouterr().err


def test_the_threshold_is_the_best_of_all():
    task, rng = get_task(make_config(), "squad2"), random.Random(0)
    for _ in range(50):
        examples = [Example("", "", (), rng.choice([(), ("x y",)]), "") for _ in range(12)]
        guesses = [Guess(rng.choice(["x", "x y", "z"]), rng.randint(-3, 3)) for _ in examples]
        chosen, *tried = [
            sum(score_answers(task, examples, answers_at(guesses, threshold))["f1"].values())
            for threshold in (best_threshold(task, examples, guesses), *range(-4, 4))
        ]
        assert chosen == pytest.approx(max(tried))


def test_a_transformers_folder_is_fine_tuned_and_its_predictions_score_the_same(capsys):
    import transformers

    vocabulary = {word: id for id, word in enumerate(builders.VOCABULARY)}
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    stock = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **shape)
    transformers.BertModel(stock).save_pretrained("bert")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained("bert")
    write_table("train.csv", ("text", "label"), sentiment_rows(100))
    write_table("dev.csv", ("text", "label"), sentiment_rows(30, 1))
    Path("params.yaml").write_text("tasks:\n  mine: {train: train.csv, dev: dev.csv}\n")
    tuned = output(capsys, "finetune", "bert", "--task", "mine", "--predictions", "p.json")
    record = json.loads(Path(tuned["record"]).read_text())
    assert record["measures"]["mine/accuracy"]["value"] == pytest.approx(tuned["accuracy"])
    assert record["settings"]["finetune.max_length"] == 32
    for gold in ([], ["--gold", "dev.csv"]):
        assert (
            output(capsys, "score", "mine", "--predictions", "p.json", *gold)["accuracy"] == tuned["accuracy"]
        )
