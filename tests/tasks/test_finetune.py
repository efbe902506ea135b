import copy
import dataclasses
import json
from pathlib import Path

import pytest
import torch

from study.config.finetune import FinetuneSettings
from study.config.schema import RuntimeSettings
from study.errors import StudyError
from study.model.optimizer import schedule
from study.tasks.finetune import finetune
from study.tasks.training import Finetuner
from tests.tasks import builders
from tests.tasks.builders import (
    config_for,
    sentiment_rows,
    squad_articles,
    tiny_model,
    write_json,
    write_table,
)
from tests.tiny import make_config


@pytest.fixture
def reviews():
    return write_table("reviews.csv", ("text", "label"), sentiment_rows(300))


def test_a_task_from_a_csv_is_learned_and_recorded(reviews):
    result = finetune(tiny_model(), config_for("mine", reviews), "mine")
    measure = result.measures[result.details["primary"]]
    assert (result.status, list(result.measures), measure.split) == (
        "complete",
        ["mine/accuracy", "mine/log-loss"],
        "held-out",
    )
    assert measure.value > 95
    labels = [sentiment_rows(300)[int(id)][1] for id in result.details["example_ids"]]
    assert len(labels) == len(measure.scores) == 60
    assert measure.trivial == pytest.approx(100 * max(map(labels.count, labels)) / 60, abs=1e-3)


def test_a_seed_fixes_everything_and_nothing_outside_changes(reviews):
    model = tiny_model()
    weights, results = copy.deepcopy(model.encoder.state_dict()), []
    for outside, seed in enumerate((0, 0, 1)):
        state = torch.manual_seed(outside).get_state()
        results.append(finetune(model, config_for("mine", reviews, seed=seed, dropout=0.2, epochs=1), "mine"))
        assert torch.equal(state, torch.get_rng_state())
    assert results[0] == results[1]
    assert results[0].curves != results[2].curves
    assert all(torch.equal(weights[name], after) for name, after in model.encoder.state_dict().items())


def test_arms_of_one_seed_share_their_head_and_batches(reviews, monkeypatch):
    seen, make = [], Finetuner._module

    def noted(self, repeat):
        module = make(self, repeat)
        seen.append([weights.tolist() for weights in module.model.head.parameters()])
        return module

    monkeypatch.setattr(Finetuner, "_module", noted)
    config = config_for("mine", reviews, epochs=0.5, validations=7)
    arms = [finetune(model, config, "mine") for model in (tiny_model(0), tiny_model(1, classic=True))]
    assert seen[0] == seen[1]
    assert [point["tokens"] for point in arms[0].curves] == [point["tokens"] for point in arms[1].curves]


def test_accumulating_gives_the_same_steps(reviews):
    config = config_for("mine", reviews, epochs=1)
    in_parts = dataclasses.replace(config, runtime=RuntimeSettings(accumulate=3, tokens_per_pass=0))
    whole, parts = (finetune(tiny_model(), each, "mine").curves[-1] for each in (config, in_parts))
    assert parts == pytest.approx(whole, rel=1e-3)


def test_the_best_validated_weights_are_the_ones_scored(reviews, monkeypatch):
    """With the validation scores reversed, the barely trained weights of the first scoring must come back."""
    config = config_for("mine", reviews, validations=20)
    falling = iter(range(0, -99, -1))
    monkeypatch.setattr(Finetuner, "_validate_and_report", lambda self, model: next(falling))
    assert finetune(tiny_model(), config, "mine").measures["mine/accuracy"].value < 80


def test_the_reported_split_decides_nothing(reviews):
    flipped = [(text, "bad" if label == "good" else "good") for text, label in sentiment_rows(40, 1)]
    config = config_for("mine", reviews, write_table("dev.csv", ("text", "label"), flipped))
    scored, unscored = (finetune(tiny_model(), config, "mine", score_dev=flag) for flag in (True, False))
    assert scored.measures["mine/accuracy"].value < 5
    assert scored.details["validation_score"] == unscored.details["validation_score"] > 95
    assert (unscored.measures, unscored.details["example_ids"]) == ({}, [])


def test_a_tuner_can_stop_a_run(reviews):
    seen = []

    def prune(index, score):
        seen.append(index)
        if index == 1:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        finetune(tiny_model(), config_for("mine", reviews, validations=4), "mine", on_validation=prune)
    assert seen == [0, 1]


@pytest.mark.parametrize("rate", [30, 1e30])
def test_a_diverged_run_is_counted_and_keeps_its_scores(reviews, rate):
    result = finetune(tiny_model(), config_for("mine", reviews, learning_rate=rate, repeats=2), "mine")
    assert (result.status, result.details["diverged_repeats"]) == ("diverged", 2)
    json.dumps([result.details, result.curves, result.measures["mine/accuracy"].as_json()], allow_nan=False)


def test_repeats_are_averaged_for_each_example(reviews):
    result = finetune(tiny_model(), config_for("mine", reviews, epochs=0.1, repeats=4), "mine")
    scores = set(result.measures["mine/accuracy"].scores)
    assert scores <= {0, 25, 50, 75, 100}
    assert scores - {0, 100}


def test_a_length_past_the_learned_positions_is_refused(reviews):
    with pytest.raises(StudyError, match="33 tokens run past the encoder's 32 learned positions"):
        finetune(tiny_model(classic=True), config_for("mine", reviews, max_length=33), "mine")


@pytest.mark.parametrize("name", ["squad1", "squad2"])
def test_spans_are_learned_across_windows(name):
    train = write_json("train.json", squad_articles(20, 0, name == "squad2"))
    dev = write_json("dev.json", squad_articles(4, 1, name == "squad2"))
    measures = finetune(tiny_model(), config_for(name, train, dev), name).measures
    assert all(measure.value > 90 for measure in measures.values())
    assert measures[f"{name}/f1"].trivial == (100 if name == "squad1" else 50)
    if name == "squad2":
        sizes = {key.removeprefix("squad2/"): len(measure.scores) for key, measure in measures.items()}
        whole, half = ("f1", "exact", "f1-at-zero"), ("f1-answerable", "exact-answerable", "f1-unanswerable")
        assert sizes == dict.fromkeys(whole, 24) | dict.fromkeys(half, 12)


def test_a_choice_of_four_is_learned_and_a_passage_is_one_cluster():
    train, dev = (
        write_json("t.json", builders.race_passages(80)),
        write_json("d.json", builders.race_passages(9, 1)),
    )
    measure = finetune(tiny_model(), config_for("race", train, dev), "race").measures["race/accuracy"]
    assert measure.value > 90
    assert measure.clusters.tolist() == [number // 2 for number in range(18)]


def test_the_plugin_in_the_manual_runs():
    manual = (Path(__file__).parents[2] / "docs/tasks.md").read_text()
    Path("plugins/tasks").mkdir(parents=True)
    Path("plugins/tasks/fasttext_lines.py").write_text(manual.split("```python\n")[1].split("```")[0])
    Path("a.txt").write_text("".join(f"__label__{label} {text}\n" for text, label in sentiment_rows(300)))
    result = finetune(tiny_model(), config_for("fasttext-lines", "a.txt"), "fasttext-lines")
    assert result.measures["fasttext-lines/accuracy"].value > 95


def test_a_plugin_must_be_a_task():
    Path("plugins/tasks").mkdir(parents=True)
    Path("plugins/tasks/odd.py").write_text("TASK = 3")
    with pytest.raises(StudyError, match="must be a subclass"):
        finetune(tiny_model(), make_config(), "odd")


def test_the_rate_rises_and_falls_in_straight_lines():
    assert [schedule(step, 6, FinetuneSettings(warmup=1 / 3)) for step in range(6)] == [
        0.5,
        1,
        1,
        0.75,
        0.5,
        0.25,
    ]
    assert [schedule(0, 1, FinetuneSettings(warmup=warmup)) for warmup in (0, 1)] == [1, 1]
