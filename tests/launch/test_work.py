"""A factor is refused if it changes no step's work, and never over a setting that follows from it."""

import json
import random
from pathlib import Path

import pytest

from analysis.arms import Store
from analysis.guard import check_sweep
from study.errors import StudyError
from study.launch.checks import check_factor
from study.launch.manifest import manifest_of
from study.launch.sweeps import load_sweep
from study.records import StepResult
from tests.tiny import TINY, write_sweep

TASK = {"finetune.tasks": ["moods"], "tasks.moods.train": "moods.jsonl"}


def text_of(rng, words):
    return " ".join("".join(rng.choices("abcdefgh", k=3)) for _ in range(words)).capitalize() + "."


@pytest.fixture
def planned(workspace):
    rng = random.Random(0)
    for name in ("one", "two"):
        paragraphs = (
            "\n\n".join(" ".join(text_of(rng, 6) for _ in range(3)) for _ in range(3)) for _ in range(60)
        )
        Path(f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in paragraphs))
    rows = ({"text": text_of(rng, 9), "label": "ab"[number % 2]} for number in range(100))
    Path("moods.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def plan(fixed=TASK, **parameters):
        params = TINY | {"corpus.source": "one.jsonl", "probe.boundaries": 0} | fixed
        return load_sweep(write_sweep(workspace / "s.yaml", **parameters), params, {})

    return plan


@pytest.mark.parametrize(
    ("factor", "idle", "telling"),
    [
        ("finetune__stride", [8, 16], None),
        ("finetune__max_length", [40, 48], [8, 48]),
        ("tasks__moods__train_examples", [500, 900], [20, 900]),
        ("finetune__eval_examples", [0, 70], [0, 5]),
        ("finetune__validation_examples", [50, 60], [2, 60]),
    ],
)
def test_a_factor_that_leaves_a_tasks_rows_alone_is_refused(planned, factor, idle, telling):
    with pytest.raises(StudyError, match="changes nothing.*moods"):
        check_factor(planned(**{factor: idle}))
    check_factor(planned(**{factor: telling} if telling else {"finetune__epochs": [1, 2]}))


@pytest.mark.parametrize(
    ("fixed", "parameters", "follower"),
    [
        (TASK, {"input__max_length": [24, 48]}, "finetune.max_length"),
        (
            {"input.paragraphs": "between"},
            {"corpus__source": ["one.jsonl", "two.jsonl"]},
            "corpus.paragraph_digest",
        ),
    ],
)
def test_the_guard_accepts_the_records_that_the_plan_asked_for(planned, fixed, parameters, follower):
    sweep = planned(fixed, **parameters)
    for step in (step for run in sweep.all_runs() for step in run.steps()):
        step.record(StepResult({}), 1.0)
    manifest = manifest_of(sweep)
    assert not [problem for problem in check_sweep(manifest, True) if "differs" in problem]
    manifest.factors[0].follows.clear()
    with pytest.raises(StudyError, match=follower):
        check_sweep(manifest.opened(Store()), False)
