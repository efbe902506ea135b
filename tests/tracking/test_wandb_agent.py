"""The stock `wandb sweep` and `wandb agent`, and the launcher that runs both."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
import yaml

from study.cli.main import main
from study.launch import wandb_agent
from study.launch.execute import execute
from study.launch.sweep_files import find_sweep
from study.launch.sweeps import load_sweep
from study.tracking.wandb.account import client_environment
from study.tracking.wandb.upload import OUTAGE
from tests.tracking import wandb_support
from tests.tracking.wandb_support import job_of, read, train, write_sweep

finished, home, server = wandb_support.finished, wandb_support.home, wandb_support.server

SWEEP_FILES = sorted((Path(__file__).parents[2] / "sweeps").glob("*.yaml"))
# The top-level keys in W&B's schema of a sweep that a grid may use.
WANDB_KEYS = {
    "name",
    "description",
    "method",
    "parameters",
    "program",
    "command",
    "metric",
    "project",
    "entity",
}


def stock(*arguments):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = client_environment(Path("scratch")) | {"PATH": path}
    subprocess.run([sys.executable, "-m", "wandb", *arguments], env=environment, check=True, timeout=300)


@pytest.mark.parametrize("file", SWEEP_FILES, ids=lambda file: file.stem)
def test_a_sweep_file_is_wandbs_and_its_command_names_it(file):
    from wandb.sdk.launch.sweeps.utils import load_sweep_config

    config = load_sweep_config(str(file))
    assert config.keys() <= WANDB_KEYS and (config["method"], config["program"]) == ("grid", "study")
    assert all(entry.keys() in ({"value"}, {"values"}) for entry in config["parameters"].values())
    assert config["command"] == [
        "${env}",
        "${program}",
        "train",
        "--sweep",
        file.stem,
        "--parameters",
        "${args_json}",
    ]
    assert find_sweep(file.stem).read_text() == file.read_text()


@pytest.mark.slow
def test_the_stock_commands_show_a_point_that_was_finished_offline(finished, server):
    stock("sweep", "--project", "stock", str(find_sweep("pair-objective")))
    stock("agent", "--count", "1", "team/stock/sweep1")
    folder, run = job_of("pairs", "nsp").folder, server.runs["point1-9"]
    assert (run.fields["sweep"], run.fields["project"], run.fields["jobType"]) == (
        "sweep1",
        "stock",
        "pretrain",
    )
    assert run.summary["test/token_loss"] == read(folder / "pretrain.json")["measures"]["token_loss"]["value"]
    assert len(run.curve("pair-objective/token_loss")) == 10
    (control,) = server.of_type("untrained")
    assert control is not run and "sweep" not in control.fields


@pytest.mark.slow
def test_the_launcher_trains_through_agents_and_writes_the_same_records(finished, server):
    folder = job_of("pairs", "sop").folder
    before = read(folder / "pretrain.json")
    shutil.rmtree(folder)
    assert main(["sweep", "pairs", "--launcher", "wandb", "--workers", "1", "--set", "wandb.project=p"]) == 0
    after, run = read(folder / "pretrain.json"), server.runs["point1-1"]
    assert (after["measures"], after["curves"]) == (before["measures"], before["curves"])
    assert read(folder / "wandb.json")["id"] == "point1-1" and run.fields["sweep"] == "sweep1"
    assert run.curve("train/token_loss") == [point["token_loss"] for point in after["curves"]]
    assert sorted(run.fields["jobType"] for run in server.runs.values()) == [
        "pretrain",
        "pretrain",
        "sweep",
        "untrained",
    ]
    assert {run.fields["project"] for run in server.runs.values()} == {"p"}


@pytest.mark.slow
def test_an_agent_gets_a_copy_of_a_run_that_is_already_there(finished, server, monkeypatch):
    assert train("pairs", "nsp") == 0
    (original,) = server.of_type("pretrain")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    monkeypatch.setenv("WANDB_RUN_ID", "agents")
    assert train("pairs", "nsp") == 0
    assert server.of_type("pretrain") == [original] and server.of_type("copy") == [server.runs["agents"]]
    assert server.runs["agents"].curve("train/token_loss") == original.curve("train/token_loss") != []


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.slow
def test_a_point_whose_run_was_deleted_is_kept_outside_the_sweep(finished, server, monkeypatch, is_copy):
    if is_copy:
        assert train("pairs", "nsp") == 0
    server.deleted.add("agents")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    monkeypatch.setenv("WANDB_RUN_ID", "agents")
    assert train("pairs", "nsp") == 0 and not OUTAGE.exists()
    (run,) = server.of_type("pretrain")
    assert run is server.runs[read(job_of("pairs", "nsp").folder / "wandb.json")["id"]]
    assert len(run.curve("train/step")) == 10 and "sweep" not in run.fields


def test_the_launcher_trains_locally_in_an_outage(finished, server, monkeypatch):
    # The local launcher is tested elsewhere, and would import Lightning again.
    monkeypatch.setattr(
        wandb_agent, "run_locally", lambda jobs, workers: list(filter(None, map(execute, jobs)))
    )
    write_sweep("more", ["nsp", "none"])
    server.fault = "hang"
    assert main(["sweep", "more", "--launcher", "wandb", "--set", "wandb.timeout_seconds=2"]) == 0
    assert not job_of("more", "none").missing()


def test_a_users_factorial_becomes_a_file_that_wandb_takes():
    parameters = {
        "objective.pair": {"values": ["NSP", "sop"]},
        "train.learning_rate": {"values": ["1e-3", "1e-5"]},
    }
    Path("mine.yaml").write_text(yaml.safe_dump({"design": "factorial", "parameters": parameters}))
    config = wandb_agent.wandb_config(load_sweep("mine.yaml", {}, {}), ["scale=demo"])
    assert config.keys() <= WANDB_KEYS
    assert config["parameters"] == {
        "objective.pair": {"values": ["nsp", "sop"]},
        "train.learning_rate": {"values": [1e-3, 1e-5]},
        "seed": {"values": [0]},
    }
    assert config["command"][2:5] == ["train", "--sweep=mine.yaml", "--set=scale=demo"]


def watched_agent(server, idle_seconds):
    """Its one run waits, and leaves a file when it is asked to stop."""
    script = (
        "import pathlib, signal, sys, time;"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(pathlib.Path('stopped').touch()));"
        "pathlib.Path('started').touch(); time.sleep(300)"
    )
    server.sweeps.append({"program": "", "command": [sys.executable, "-c", script, "--parameters"]})
    server.points.append({})
    command = [sys.executable, "-m", "study.launch.wandb_agent", "team/p/sweep1", str(idle_seconds)]
    return subprocess.Popen(command, env=client_environment(Path("scratch")), stdin=subprocess.PIPE)


def test_an_agent_and_its_run_stop_with_the_launcher(server):
    with watched_agent(server, 300) as agent:
        while not Path("started").exists():
            assert agent.poll() is None
            time.sleep(0.1)
    assert Path("stopped").exists()


@pytest.mark.slow
def test_an_agent_gives_up_on_a_server_that_hangs(server):
    server.fault, server.fault_from = "hang", "agentHeartbeat"
    with watched_agent(server, 0) as agent:
        assert agent.wait(120) == 1
    assert not Path("started").exists()
