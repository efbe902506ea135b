"""`study sweep --until-settled`, through the commands. Only the launcher is replaced, by one that writes
the losses that a test chooses."""

import json
from pathlib import Path

import pytest

from analysis.records import Measure
from study.cli import sweep as command
from study.cli.main import main
from study.launch import slurm
from study.records import StepResult
from tests.tiny import refusal, run_json

STAGED = ("sweep", "rate", "--until-settled")
CLEAR = [0.4, 0.5, 0.6, 0.4, 0.6, 0.5, 0.5, 0.4, 0.6, 0.5, 0.5]
SECOND_STAGE = [0.4, 0.5, 0.6, 0.4, 0.6, 0.5, -0.3, 0.4, 0.6, 0.5]
FIRST = list(range(7))


class Launcher:
    def __init__(self):
        self.gaps, self.failing, self.rounds = CLEAR, (), []

    def __call__(self, jobs, *options):
        if jobs:
            self.rounds.append(sorted({job.config.seed for job in jobs}))
        for job in jobs:
            config, step = job.config, job.runs[0].pretrain
            loss = 5 + self.gaps[config.seed] * (config.masking.rate == 0.4) if config.train.tokens else 9
            step.path.parent.mkdir(parents=True, exist_ok=True)
            if config.seed in self.failing:
                step.record_failure("NaN")
            else:
                step.record(StepResult({"token_loss": Measure([loss] * 4, range(4), unit="nats")}), 1.0)
        return [job.name for job in jobs if job.missing()]


def write_rate(seeds=10, metric="test/token_loss", **fixed):
    parameters = {"masking.rate": {"values": [0.15, 0.4]}, "seed": {"values": list(range(seeds))}}
    parameters |= {key: {"value": value} for key, value in {"probe.boundaries": 0, **fixed}.items()}
    Path("sweeps").mkdir(exist_ok=True)
    Path("sweeps/rate.yaml").write_text(json.dumps({"parameters": parameters, "metric": {"name": metric}}))


def manifest():
    return json.loads(Path("manifests/rate.json").read_bytes())


def standing(output):
    return tuple(output["stages"]["rate"][key] for key in ("state", "stage"))


@pytest.fixture(autouse=True)
def launcher(tiny_workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(command, "run_locally", launcher := Launcher())
    write_rate()
    return launcher


def test_it_stops_when_settled_and_a_plain_sweep_then_runs_the_rest_under_the_bound(launcher, capsys):
    assert standing(run_json(capsys, *STAGED)) == ("settled", 1)
    stopped = manifest()
    assert not run_json(capsys, "report")["cautions"]
    assert run_json(capsys, *STAGED)["skipped"] == 21 and manifest() == stopped
    assert launcher.rounds == [FIRST] and stopped["seeds"] == FIRST
    status = run_json(capsys, "status")
    assert standing(status) == ("settled", 1) and status["counts"]["done"] == len(status["runs"]) == 21
    assert run_json(capsys, "plan", "rate", "--until-settled")["seconds"] == 0
    assert run_json(capsys, "plan", "rate")["runs"] == 20

    assert standing(run_json(capsys, "sweep", "rate")) == ("settled", 2)
    assert standing(run_json(capsys, *STAGED)) == ("settled", 2)
    assert launcher.rounds[1:] == [[7, 8, 9]]
    assert not manifest()["late_seeds"] and not manifest()["dropped_seeds"]


def test_a_failed_run_holds_the_sweep_at_its_stage_until_it_succeeds(launcher, capsys):
    write_rate(until_settled=True)
    launcher.gaps, launcher.failing = [0.1, -0.1] * 5, [4]
    assert standing(run_json(capsys, "sweep", "rate", status=1)) == ("unfinished", 1)
    launcher.failing = ()
    assert standing(run_json(capsys, "sweep", "rate")) == ("exhausted", 2)
    assert launcher.rounds == [FIRST, [4], [7, 8, 9]] and not manifest()["late_seeds"]


def test_few_seeds_are_one_stage_that_cannot_be_changed_and_seeds_beyond_it_are_marked(launcher, capsys):
    write_rate(5)
    run_json(capsys, *STAGED)
    assert launcher.rounds == [[0, 1, 2, 3, 4]]
    write_rate(6)
    assert "were fixed for the seeds [0, 1, 2, 3, 4]" in refusal(capsys, *STAGED)
    assert run_json(capsys, "sweep", "rate")["stages"]["rate"]["level"] == pytest.approx(0.05)
    assert manifest()["late_seeds"] == [5]


def test_it_keeps_the_seeds_of_an_earlier_sweep_and_marks_those_listed_after_its_report(launcher, capsys):
    write_rate(4)
    run_json(capsys, "sweep", "rate")
    write_rate(10)
    assert standing(run_json(capsys, *STAGED)) == ("settled", 1)
    assert (manifest()["late_seeds"], manifest()["dropped_seeds"]) == ([4, 5, 6], [])


def test_what_cannot_run_in_stages_is_refused_before_any_run(launcher, capsys):
    assert "--set seed" in refusal(capsys, *STAGED, "--set", "seed=1")
    write_rate(4)
    assert "lists 4 of the 5 or more seeds" in refusal(capsys, *STAGED)
    write_rate(metric="")
    assert "no primary measure" in refusal(capsys, "sweep", "rate", "--set", "until_settled=true")
    assert not launcher.rounds and not Path("manifests").exists()


def test_jobs_left_in_slurms_queue_go_one_stage_a_launch(launcher, capsys, monkeypatch):
    queued, launcher.gaps = [], SECOND_STAGE
    monkeypatch.setattr(slurm, "run_on_slurm", lambda jobs, workers: queued.extend(jobs) or [])
    for stage, runs in ((1, 21), (2, 9)):
        assert len(run_json(capsys, *STAGED, "--launcher", "slurm", "--dry-run")["runs"]) == runs
        assert standing(run_json(capsys, *STAGED, "--launcher", "slurm")) == ("unfinished", stage)
        launcher(queued)
        queued.clear()
    assert standing(run_json(capsys, *STAGED, "--launcher", "slurm")) == ("settled", 2) and not queued


def test_agents_get_each_stages_seeds_and_their_runs_do_not_move_the_stage(launcher, capsys, monkeypatch):
    def agents(planned, workers, assignments):
        for each in planned:
            launcher(command.jobs_of([each]))
            point = json.dumps({"masking.rate": 0.4, "seed": each.seeds[0]})
            assert main(["train", "--sweep", "rate", "--parameters", point]) == 0
            assert manifest()["seeds"][-1] == each.seeds[-1]
        return []

    launcher.gaps = SECOND_STAGE
    monkeypatch.setattr(command, "run_with_wandb", agents)
    assert standing(run_json(capsys, *STAGED, "--launcher", "wandb")) == ("settled", 2)
    assert launcher.rounds == [FIRST, [7, 8, 9]]


@pytest.mark.parametrize("fixed", [{}, {"until_settled": True}])
def test_the_reports_command_adds_the_seeds_that_an_open_question_needs(fixed, launcher, capsys):
    launcher.gaps = [0.5, -0.1, 0.6, 0.1, 0.1, *[0.4] * 30]
    write_rate(seeds=5, **fixed)
    assert "none with these data and settings" in refusal(capsys, "sweep", "rate", "--seeds", "6")
    run_json(capsys, "sweep", "rate")
    (step,) = run_json(capsys, "report")["next"]
    assert step["seconds"] == 3 * step["further_seeds"] > 0  # two arms and a control, at a second each
    run_json(capsys, *step["command"].split()[1:])
    assert launcher.rounds[1] == manifest()["late_seeds"] == list(range(5, 5 + step["further_seeds"]))
    assert not run_json(capsys, "report")["next"]
    assert run_json(capsys, "sweep", "rate", "--seeds", "2")["skipped"] == 3 * len(manifest()["seeds"])
