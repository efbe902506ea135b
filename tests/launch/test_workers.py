import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from study.config.resolve import read_params, resolve
from study.corpus.prepare import prepare
from study.launch import workers
from study.launch.local import run_locally
from study.launch.workers import PRELOAD, Exit, worker_pool
from study.runs import Job, plan_run
from tests.launch.processes import has_ended, wait_until
from tests.tiny import run_json


def test_a_sigterm_that_arrives_in_a_finalizer_still_ends_the_launcher():
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"), workers.exiting_on_sigterm():
        Interrupted()
        threading.Event().wait(20)


def test_all_that_the_fork_server_imports_exists():
    """It passes over a name that does not, and every worker then pays for the import."""
    assert [name for name in PRELOAD if not importlib.util.find_spec(name)] == []


@pytest.fixture(params=["forkserver", "spawn"])
def either_start_method(request, monkeypatch):
    """Linux forks its workers, and macOS spawns them."""
    monkeypatch.setattr(workers, "START_METHOD", request.param)


def greet_and_end(send):
    send(os.environ["WAY"])
    os.kill(os.getpid(), signal.SIGKILL) if os.environ["WAY"] == "killed" else sys.exit(3)


def test_a_workers_messages_come_before_its_exit_however_it_ends(either_start_method):
    heard = {"killed": [], "exits": []}
    with worker_pool() as pool:
        for way in heard:
            pool.start(greet_and_end, {"WAY": way})
        while pool.running:
            for worker, event in pool.events():
                heard[worker.environment["WAY"]].append(event)
    assert heard == {"killed": ["killed", Exit(-9)], "exits": ["exits", Exit(3)]}


def start_a_child_and_wait(send):
    send(subprocess.Popen(["sleep", "600"]).pid)
    threading.Event().wait()


def test_an_error_in_the_launcher_stops_its_workers_and_their_children(either_start_method):
    with pytest.raises(ZeroDivisionError), worker_pool() as pool:
        worker = pool.start(start_a_child_and_wait, {})
        ((_, child),) = pool.events()
        child = psutil.Process(child)
        assert pool.events(0.01) == []
        raise ZeroDivisionError
    assert worker.process.exitcode == -signal.SIGTERM
    wait_until(lambda: has_ended(child), 30)


@pytest.mark.slow
def test_a_spawned_worker_trains_as_a_forked_one_does(tiny_workspace, monkeypatch, capsys):
    """macOS spawns them."""
    folder = Path(run_json(capsys, "train")["run_dir"])
    weights = (folder / "model" / "weights.safetensors").read_bytes()
    shutil.rmtree(folder)
    config = resolve(read_params())
    monkeypatch.setattr(workers, "START_METHOD", "spawn")
    assert workers.forking().get_start_method() == "spawn"
    assert run_locally([Job("run", [plan_run(config, prepare(config.corpus))])]) == []
    assert (folder / "model" / "weights.safetensors").read_bytes() == weights
