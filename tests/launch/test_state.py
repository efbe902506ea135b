"""A real job is watched from inside its own steps, so that no test waits on a clock."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from study.cli.main import main
from study.config.resolve import read_params
from study.launch import execute as executing
from study.launch.estimate import Speed
from study.launch.execute import execute
from study.launch.manifest import write_manifest
from study.launch.state import LiveStates
from study.launch.sweeps import jobs_of, load_sweep
from study.training import progress
from study.training.trainer import Diverged
from tests.analysis.synthetic import edit
from tests.tiny import refusal, run_json, write_sweep

pytestmark = pytest.mark.usefixtures("tiny_workspace")


@pytest.fixture(autouse=True)
def every_step_is_told(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_HEARTBEATS", 0)
    monkeypatch.setenv("WANDB_MODE", "disabled")


def planned_jobs(name="pairs", **parameters):
    parameters = {"objective__pair": ["none", "nsp"], "seed": [0]} | parameters
    planned = load_sweep(write_sweep(Path(f"{name}.yaml"), **parameters), read_params(), {})
    write_manifest(planned)
    return jobs_of([planned])


def first():
    return LiveStates(Path()).now()[0]


def test_a_run_is_followed_from_waiting_through_a_stop_to_done(monkeypatch, tmp_path_factory, workspace):
    job, *_ = planned_jobs()
    listed = [
        (run.used_by, run.listings[0].untrained, run.state, run.progress.steps)
        for run in LiveStates(Path()).now()
    ]
    assert listed == [
        (["pairs: none, seed 0"], False, "waiting", None),
        (["pairs: nsp, seed 0"], False, "waiting", None),
        (["pairs: no pretraining, seed 0"], True, "waiting", None),
    ]
    seen = []

    def stop_at_the_fourth_step(tokens):
        seen.append(first())
        if len(seen) == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        execute(job, on_tokens=stop_at_the_fourth_step)
    assert [(run.state, run.doing, run.progress.step, run.progress.steps) for run in seen] == [
        ("running", "pretraining", step, 10) for step in range(4)
    ]
    heartbeat = json.loads((job.folder / "checkpoints/progress.json").read_text())
    stopped, left = first(), Speed().seconds_left
    assert left(seen[0]) is None and 0 < left(seen[3]) < heartbeat["seconds"] / 3 * 7
    assert (stopped.state, stopped.doing, stopped.progress.step) == ("interrupted", "pretraining", 4)
    assert left(stopped) is None

    load_run = executing.load_run
    monkeypatch.setattr(executing, "load_run", lambda folder: seen.append(first()) or load_run(folder))
    execute(job)
    assert (seen[-1].state, seen[-1].doing, seen[-1].progress.step) == ("running", "probes", 10)
    curve = json.loads((job.folder / "pretrain.json").read_text())["curves"]
    assert (stopped.progress.curve, stopped.progress.loss) == (
        curve[:4],
        ("token_loss", curve[3]["token_loss"]),
    )
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    done = LiveStates(workspace).now()[0]
    assert (done.state, done.doing, done.folder) == ("done", "", workspace / job.folder)
    assert (done.progress.curve, done.progress.loss) == (curve, ("token_loss", curve[-1]["token_loss"]))
    assert not list(done.folder.rglob("*progress*"))


def test_status_counts_a_probe_for_as_long_as_the_plan_does(capsys):
    finished, job, _ = planned_jobs()
    execute(finished)
    edit(next(finished.folder.glob("probe-*")), lambda record: record["provenance"].update(seconds=5000))
    planned = run_json(capsys, "plan", "pairs.yaml", "--workers", "1")["seconds"]
    assert planned == pytest.approx(2 * 5000, abs=100)  # the other arm's probe, and the control's
    seen = []

    def look(tokens):
        if LiveStates(Path()).now()[1].progress.step == 3:
            seen.extend(run_json(capsys, "status", "--only", "running")["runs"])

    execute(job, on_tokens=look)
    assert 5000 < seen[0]["seconds_left"] < 5100


def test_a_failed_run_gives_its_cause():
    job, *_ = planned_jobs(train__learning_rate=1e30)
    with pytest.raises(Diverged):
        execute(job)
    assert (first().state, first().doing) == ("failed", "pretraining")
    assert first().cause.startswith("Diverged: the loss became NaN")


def test_half_written_files_stop_nothing_and_nothing_is_written_or_heavy():
    job, *_ = planned_jobs()
    for name in (
        "pretrain.json",
        "checkpoints/progress.json",
        "wandb/points.jsonl",
        "../../manifests/x.json",
    ):
        (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (job.folder / name).write_text('{"format_version": 1, "st')
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert (first().state, first().progress.step, list(first().progress.curve)) == ("interrupted", 0, [])
    assert "pretrain.json is damaged" in first().cause
    code = (
        "import pathlib, sys; from study.launch.state import LiveStates;"
        "runs = LiveStates(pathlib.Path()).now();"
        "print(len(runs), {'torch', 'pytorch_lightning', 'wandb'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3 set()\n"
    assert before == {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_status_shows_step_and_loss_and_takes_a_sweeps_name_or_file(capsys):
    job, *_ = planned_jobs()
    planned_jobs("second", objective__pair=["nsp", "sop"], seed=[5])
    seen = []

    def look(tokens):
        if first().progress.step == 3:
            capsys.readouterr()
            assert main(["status", "pairs"]) == 0
            seen.append(capsys.readouterr().out)

    execute(job, on_tokens=look)
    curve = json.loads((job.folder / "pretrain.json").read_text())["curves"]
    assert re.search(
        rf"running +3/10 +{curve[2]['token_loss']:.3f} +pairs: none, seed 0 +pretraining, about", seen[0]
    )
    assert "second" not in seen[0] and "0 done, 1 running, 0 interrupted, 2 waiting" in seen[0]
    (done,) = run_json(capsys, "status", "pairs.yaml", "--only", "done")["runs"]
    assert (done["step"], done["steps"], done["loss"]) == (10, 10, curve[-1]["token_loss"])
    assert [len(run_json(capsys, "status", *names)["runs"]) for names in ([], ["second"])] == [6, 3]
    assert "Did you mean 'pairs'?" in refusal(capsys, "status", "piars")
    assert "has not been launched" in refusal(capsys, "status", "sharing")
