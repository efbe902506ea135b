"""The launcher on the one-node Slurm that .ci/start-slurm starts. No other cluster is ever used."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch.processes import checkpoints, sets, start, status_of, wait_until
from tests.tiny import refusal, run_json, write_sweep
from tests.weights import SMOOTH, assert_same_run

pytestmark = pytest.mark.usefixtures("tiny_workspace")
CONFIGURATION = Path("/etc/slurm/slurm.conf")
ON_SLURM = ("--launcher", "slurm")
QUICK = {"probe.boundaries": 0}


@pytest.fixture
def slurm(monkeypatch):
    ours = CONFIGURATION.exists() and "ClusterName=study-tests" in CONFIGURATION.read_text()
    if not ours or "SLURM_CONF" in os.environ or "UP" not in ask("scontrol", "ping"):
        pytest.skip("needs the Slurm that .ci/start-slurm starts")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    yield
    for job in submitted().values():
        ask("scancel", "--quiet", job)


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def submitted():
    return {path.parent: json.loads(path.read_text())["id"] for path in Path("runs").glob("*/slurm.json")}


def queued():
    return set(ask("squeue", "--noheader", "--array", "--format=%i").split()) & set(submitted().values())


def directives(script):
    lines = [shlex.split(line)[1:] for line in script.splitlines() if line.startswith("#SBATCH")]
    assert all(len(words) == 1 for words in lines)
    return dict(words[0].removeprefix("--").partition("=")[::2] for words in lines)


def run_here_except(capsys, sweep, *settings, left):
    """Do what can succeed locally, so that Slurm has little to do. The rate `left` moves to reference/."""
    for arm in json.loads(Path(sweep).read_text())["parameters"]["train.learning_rate"]["values"]:
        if arm < 1:
            folder = Path(
                run_json(capsys, "train", *settings, "--set", f"train.learning_rate={arm}")["run_dir"]
            )
            if arm == left:
                folder.rename("reference")
                wanted = folder
    run_json(capsys, "train", *settings, "--set", "train.tokens=0")
    return wanted


def test_a_dry_run_prints_the_script_with_users_text_quoted(capsys):
    sweep = write_sweep(Path("a b;c.yaml"), objective__pair=["nsp", "sop"], seed=[0, 1])
    account = "o'brien lab; $(touch pwned)"
    settings = {
        "slurm.account": account,
        "slurm.gpu_type": "h100",
        "slurm.memory_gb": 64,
        "slurm.minutes": 30,
    }
    settings |= {
        "runtime.accelerator": "cuda",
        "runtime.devices": 2,
        "runtime.nodes": 3,
        "train.pair_groups": 6,
    }
    printed = run_json(capsys, "sweep", sweep, *ON_SLURM, "--dry-run", "--workers", "3", *sets(settings))
    trained, untrained = map(directives, printed["script"].split("#!/bin/bash")[1:])
    wanted = {"array": "0-3%3", "nodes": "3", "ntasks-per-node": "2", "gres": "gpu:h100:2", "mem": "64G"}
    assert trained.items() >= (wanted | {"account": account, "time": "30", "requeue": ""}).items()
    assert untrained.items() >= {"array": "0-1%2", "nodes": "1", "gres": "gpu:h100:1"}.items()
    assert len(printed["runs"]) == 6
    assert not Path("runs").exists() and not Path("manifests").exists()


def test_a_job_asks_for_the_memory_of_its_encoder_and_its_processes(capsys):
    def asked(**settings):
        sweep = write_sweep(Path("s.yaml"), objective__pair=["none", "nsp"], model__pair_head="cls")
        given = sets({key.replace("__", "."): value for key, value in settings.items()})
        script = run_json(capsys, "sweep", sweep, *ON_SLURM, "--dry-run", *given)["script"]
        return int(directives(script.split("#!/bin/bash")[1])["mem"].removesuffix("G"))

    wide = {"model__layers": 24, "model__hidden_size": 1024, "runtime__accelerator": "cuda"}
    checkpoint = 12 * (24 * 12 * 1024**2) / 2**30  # the weights, and Adam's two moments
    assert asked() == 2 and 3 * checkpoint < asked(**wide) < 32
    assert asked(**wide, runtime__devices=4) >= 4 * (asked(**wide) - 1)


def test_workers_limit_the_whole_of_a_sweep_whose_arms_differ_in_memory(capsys):
    sweep = write_sweep(Path("s.yaml"), model__hidden_size=[16, 2048], model__layers=4)

    def arrays(*words):
        script = run_json(capsys, "sweep", sweep, *ON_SLURM, "--dry-run", *words)["script"]
        return [directives(each) for each in script.split("#!/bin/bash")[1:]]

    (narrow, wide), (both,) = arrays(), arrays("--workers", "1")
    assert (narrow["mem"], both["mem"], both["array"]) == ("2G", wide["mem"], "0-3%1")


def test_what_cannot_be_submitted_is_refused(capsys, monkeypatch):
    words = ("sweep", "pair-objective", *ON_SLURM)
    assert "slurm.qos must be one line" in refusal(capsys, *words, "--dry-run", "--set", "slurm.qos=a\nls")
    assert "goes with --launcher slurm" in refusal(capsys, "sweep", "pair-objective", "--dry-run")
    monkeypatch.setenv("PATH", "")
    assert "finds no sbatch" in refusal(capsys, *words)


def test_slurms_refusal_is_passed_on(slurm, capsys):
    message = refusal(capsys, "sweep", "pair-objective", *ON_SLURM, "--set", "slurm.partition=no one's")
    assert "invalid partition specified: no one's" in message


def test_sbatchs_own_variables_are_heeded(slurm, capsys, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "nowhere")
    assert "invalid partition specified: nowhere" in refusal(capsys, "sweep", "pair-objective", *ON_SLURM)


@pytest.mark.slow
def test_a_requeued_run_resumes_exactly_and_a_failed_one_is_named(slurm, capsys):
    sweep = write_sweep(Path("rates.yaml"), train__learning_rate=[0.003, 1e30])
    # No checkpoint is due, so each one below was saved because of a signal.
    settings = sets(QUICK | {"train.tokens": "300k", "runtime.checkpoint_seconds": 9999})
    folder = run_here_except(capsys, sweep, *settings, left=0.003)
    launcher = start("sweep", sweep, *ON_SLURM, *settings)
    for starts, interruption in enumerate([("scontrol", "requeue"), ("scancel", "--signal=USR2")], 1):
        before = checkpoints(folder)
        wait_until(lambda starts=starts: launcher.exitcode or is_training(folder, starts))
        subprocess.run([*interruption, submitted()[folder]], check=True)
        wait_until(lambda before=before: checkpoints(folder) - before)
    assert status_of(launcher) == 1
    assert "Failed: rates: 1e+30, seed 0: Diverged" in Path("command.log").read_text()
    assert f"Slurm job {submitted()[folder]}, start 3." in (folder / "log.txt").read_text()
    weights = Path("model", "weights.safetensors")
    assert (folder / weights).read_bytes() == ("reference" / weights).read_bytes()


def is_training(folder, starts):
    log = folder / "log.txt"
    return log.exists() and "Trained" in log.read_text().partition(f"start {starts}.")[2]


@pytest.mark.slow
def test_one_run_spans_the_tasks_of_a_job_and_a_second_launch_only_follows_it(slurm, capsys):
    sweep = write_sweep(Path("rates.yaml"), train__learning_rate=[0.003, 0.001])
    settings = sets(QUICK | SMOOTH | {"train.pair_groups": 2})
    folder = run_here_except(capsys, sweep, *settings, left=0.003)
    words = ("sweep", sweep, *ON_SLURM, *settings, "--set", "runtime.devices=2")
    run_json(capsys, *words, "--set", "slurm.wait=false")
    first = submitted()
    assert queued() == {first[folder]}
    assert run_json(capsys, *words)["failed"] == []
    assert submitted() == first and "NumTasks=2" in ask("scontrol", "show", "job", first[folder])
    assert_same_run(folder, "reference")


@pytest.mark.slow
def test_srun_spreads_a_run_over_its_tasks(slurm, capsys):
    words = ("train", *sets(QUICK | SMOOTH | {"train.pair_groups": 2}))
    folder = Path(run_json(capsys, *words)["run_dir"])
    folder.rename("reference")
    command = [
        "srun",
        "--ntasks=2",
        sys.executable,
        "-m",
        "study",
        *words,
        "--set=runtime.devices=2",
        "--json",
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout
    assert json.loads(printed)["run_dir"] == str(folder)
    assert_same_run(folder, "reference")


def test_stopping_the_launcher_cancels_its_jobs(slurm):
    sweep = write_sweep(Path("two.yaml"), objective__pair=["nsp", "sop"])
    launcher = start("sweep", sweep, *ON_SLURM, "--workers", "1", *sets({"train.tokens": "50M"}))
    wait_until(
        lambda: launcher.exitcode or (submitted() and "Submitted 3" in Path("command.log").read_text())
    )
    assert len(queued()) == 3
    os.kill(launcher.pid, signal.SIGTERM)
    assert status_of(launcher) == 143
    wait_until(lambda: not queued(), 60)


@pytest.mark.slow
def test_a_branch_waits_in_the_queue_for_its_trunk(slurm, capsys):
    sweep = write_sweep(Path("rates.yaml"), masking__rate=[0.15, 0.3], train__branch_at=0.8)
    words = ("sweep", sweep, *ON_SLURM, *sets(QUICK))
    run_json(capsys, "train", *sets(QUICK), "--set", "train.tokens=0")
    run_json(capsys, *words, "--set", "slurm.wait=false")
    first, second = sorted(submitted().values(), key=int)
    assert f"Dependency=afterany:{first}" in ask("scontrol", "show", "job", second)
    assert run_json(capsys, *words)["failed"] == []
    assert (
        sum("steps that this seed's arms share" in log.read_text() for log in Path("runs").glob("*/log.txt"))
        == 1
    )
