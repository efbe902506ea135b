"""A sweep's question is fixed once it has scores. The launcher here only writes losses."""

import json
import random
import shutil
from pathlib import Path

import pytest

from analysis.questions import ASKED_LATE
from analysis.records import Measure
from analysis.results import judge_study
from analysis.stats.verdicts import SETTLED
from analysis.sweeps import load_study
from study.cli import sweep as command
from study.cli.main import main
from study.records import StepResult
from tests.tiny import refusal, run_json

FIRST = {"masking.rate": [0.15, 0.2, 0.3], "seed": [0, 1, 2, 3], "metric": "test/token_loss"}
FIRST |= {"probe.negatives": "random-document,swapped", "report.loss_margin": 0.02}
GAPS = {0.2: [0.01, 0.04, 0.05, -0.03], 0.3: [-0.05, 0.04, 0.0, 0.03]}


def launch(jobs, *options):
    for job in jobs:
        for run, step in job.missing():
            gap = GAPS.get(run.config.masking.rate, [0] * 4)[run.config.seed % 4]
            loss = 5 + gap + run.config.masking.rate / 1000 if run.config.train.tokens else 9
            if step.kind == "pretrain":
                measures = {"token_loss": Measure([loss] * 4, range(4), unit="nats")}
            else:
                head, score = ("refit", 120 - 10 * loss) if step.kind == "probe" else ("majority", 50)
                kinds = run.config.probe.negatives
                measures = {f"{head}/{kind}": Measure([score] * 4, range(4)) for kind in kinds}
            step.record(StepResult(measures), 1.0)
    return []


@pytest.fixture(autouse=True)
def _workspace(tiny_workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(command, "run_locally", launch)


def write(name="rate", **edits):
    given = FIRST | {key.replace("__", "."): value for key, value in edits.items()}
    metric = given.pop("metric")
    parameters = {key: {"values" if isinstance(v, list) else "value": v} for key, v in given.items()}
    Path(f"{name}.yaml").write_text(json.dumps({"metric": metric, "parameters": parameters}))
    return f"{name}.yaml"


def sweep(name="rate", *options, **edits):
    assert main(["sweep", write(name, **edits), *options]) == 0


def results(name="rate"):
    return next(each for each in judge_study(load_study(Path())) if each.sweep.name == name)


def row(name="rate", measure="token_loss"):
    return next(r for r in results(name).differences if (r.metric.name, r.arm.name) == (measure, "0.2"))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"report__loss_margin": 0.5}, "margin in nats went from 0.02 to 0.5"),
        ({"metric": "probe/refit/swapped"}, "went from token_loss to refit/swapped"),
        ({"masking__rate": [0.15, 0.2]}, "arm 0.3 was dropped"),
        ({"masking__rate": [0.15, 0.2, 0.3, 0.4]}, "arm 0.4 was added"),
        ({"masking__rate": [0.3, 0.2, 0.15]}, "control went from 0.15 to 0.3"),
        ({"seed": [0, 1, 2, 3, 4]}, "seed 4 was added"),
        ({"probe__boundaries": 30}, "step probe was run again"),
        ({"train__warmup": 0.3}, "run anew on other data or settings"),
    ],
)
def test_an_edit_is_an_amendment_only_once_there_are_scores(edit, words, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(command, "run_locally", lambda *_: [])
        sweep(**edit)
    sweep()
    assert not row().amendments
    assert words in str(run_json(capsys, "plan", write(**edit))["notes"])
    sweep(**edit)
    assert words in capsys.readouterr().err and words in str(row().amendments)


def test_a_margin_from_the_command_line_is_marked_until_it_is_taken_back():
    sweep()
    assert row().outcome == "unresolved"
    sweep("rate", "--set", "report.loss_margin=0.5")
    assert row().outcome == "equivalent" and "0.02 to 0.5" in row().amendments[0]
    sweep()
    assert row().outcome == "unresolved" and not row().amendments


def test_a_seed_with_scores_stays_and_one_without_is_marked_when_it_is_left_out(capsys):
    for seed in "012":
        sweep("rate", "--set", f"seed={seed}")
    assert row().amendments == ["seed 3 was left out"]
    sweep("rate", "--set", "seed=3")
    first = row()
    assert not first.amendments
    sweep(seed=[1, 2])
    assert "does not list seed 0 and 3" in capsys.readouterr().err
    assert (row().estimate, row().amendments) == (first.estimate, [])


def test_a_dropped_arm_or_measure_still_counts_in_the_correction():
    sweep()
    sweep(masking__rate=[0.15, 0.2], probe__negatives="swapped")
    for measure, family in (("token_loss", 2), ("refit/swapped", 4)):
        found = row(measure=measure)
        assert found.verdict.p == pytest.approx(min(family * found.estimate.p_different, 1))
        assert found.verdict.p > found.estimate.p_different


def test_a_copy_leaves_the_first_verdict_standing_and_is_marked_once_it_stands_alone():
    sweep()
    sweep("again", report__loss_margin=0.5)
    assert [(row(name).outcome, row(name).amendments) for name in ("rate", "again")] == [
        ("unresolved", [])
    ] * 2
    Path("manifests/rate.json").unlink()
    assert row("again").outcome == "equivalent" and "0.02 to 0.5" in row("again").amendments[0]


def test_without_any_history_a_verdict_on_scores_that_existed_is_marked():
    sweep()
    shutil.rmtree("manifests")
    sweep(report__loss_margin=0.5)
    assert (row().outcome, row().amendments) == ("equivalent", [ASKED_LATE])


def test_a_sweep_with_a_new_arm_is_a_question_of_its_own():
    sweep()
    sweep("wider", masking__rate=[0.15, 0.2, 0.4])
    assert not any(each.amendments for name in ("rate", "wider") for each in results(name).contrasts)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_no_series_of_edits_settles_an_open_comparison_unmarked(seed):
    rng, name = random.Random(seed), "rate"
    sweep()
    assert row().outcome not in SETTLED
    for number in range(3):
        edits = {
            "report__loss_margin": rng.choice([0.02, 0.5]),
            "masking__rate": rng.choice([[0.15, 0.2], [0.15, 0.2, 0.3], [0.15, 0.2, 0.4]]),
            "seed": rng.choice([[1, 2], [0, 1, 2, 3], [1, 2, 5, 6]]),
            "metric": rng.choice(["test/token_loss", "probe/refit/swapped", ""]),
        }
        before, name = Path(f"manifests/{name}.json"), rng.choice([name, f"renamed-{number}"])
        if rng.random() < 0.5:
            before.unlink()
        sweep(name, **edits)
        if before.stem != name:
            before.unlink(missing_ok=True)
        assert row(name).outcome not in SETTLED or row(name).amendments


def test_two_authors_sweeps_go_by_the_time_of_their_launches(
    workspace, tmp_path_factory, monkeypatch, capsys
):
    theirs = shutil.copytree(workspace, tmp_path_factory.mktemp("theirs") / "study")
    sweep("unrelated", masking__rate=[0.5, 0.6])
    sweep("second-here")
    monkeypatch.chdir(theirs)
    sweep("first-there", report__loss_margin=0.5)
    run_json(capsys, "publish", str(workspace))
    monkeypatch.chdir(workspace)
    assert (row("first-there").owner, row("first-there").outcome) == ("second-here", "unresolved")


def test_a_co_authors_other_margin_does_not_replace_ours(workspace, tmp_path_factory, monkeypatch, capsys):
    theirs = shutil.copytree(workspace, tmp_path_factory.mktemp("theirs") / "study")
    sweep()
    monkeypatch.chdir(theirs)
    sweep(report__loss_margin=0.5)
    assert "other measures or margins" in refusal(capsys, "publish", str(workspace))
