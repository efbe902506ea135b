"""A stop signal goes to a whole process group, as torchrun, Slurm and `timeout` send it."""

import multiprocessing
import os
import signal
import subprocess
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path

import pytest

from study.corpus.prepare import prepare
from study.launch import slurm
from study.launch.estimate import LaunchProgress
from study.launch.local import run_locally
from study.launch.workers import forking
from study.runs import Job, plan_run
from study.training import data, progress
from study.training.pretrain import pretrain
from tests.launch.processes import checkpoints, status_of


def reach_the_time_limit(config):
    def validate_and_be_warned(self):
        (loader,) = multiprocessing.active_children()
        subprocess.run(["sh", "-c", "trap '' USR2; kill -USR2 0"], check=True)
        loader.join(0.3)  # if it dies of that, torch raises here
        return 0.0

    os.setpgid(0, 0)
    os.environ["WANDB_MODE"] = "disabled"
    data.is_worth_a_worker = lambda *arguments: True  # as at the base scale on a GPU
    progress.Progress._validation_loss = validate_and_be_warned
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > asked.txt\n')
    Path("scontrol").chmod(0o755)
    os.environ.update(PATH=f"{Path.cwd()}:{os.environ['PATH']}", SUBMITIT_EXECUTOR="slurm", SLURM_JOB_ID="7")
    slurm.run_task(Job("run", [plan_run(config, prepare(config.corpus))]))


@pytest.mark.usefixtures("tiny_workspace")
def test_at_slurms_time_limit_a_run_with_a_loader_saves_and_requeues(tiny_config):
    config = tiny_config({"train.tokens": 12_000, "runtime.checkpoint_seconds": 9999})
    process = forking().Process(target=reach_the_time_limit, args=(config,))
    process.start()
    assert status_of(process) == 143
    assert [path.name for path in checkpoints()] == ["step-000000000010.ckpt"]
    assert Path("asked.txt").read_text() == "requeue 7\n"


def terminate_us_and_the_fork_server():
    """What a signal to the group reaches, without a group and a server of its own, which take seconds."""
    os.kill(forkserver._forkserver._forkserver_pid, signal.SIGTERM)
    # With the server dead they would seem so too, and be killed or given up on before the step was saved.
    assert not wait([child.sentinel for child in multiprocessing.active_children()], 0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def test_peers_do_not_seem_dead_while_rank_zero_saves(tiny_config, tiny_corpus):
    def stop_at_step_four(point):
        if point["step"] == 4:
            terminate_us_and_the_fork_server()

    config = tiny_config({"runtime.devices": 2, "train.pair_groups": 2, "runtime.checkpoint_seconds": 9999})
    with pytest.raises(SystemExit, match="143"):
        pretrain(config, tiny_corpus, Path("runs"), stop_at_step_four)
    assert [path.name for path in checkpoints()] == ["step-000000000004.ckpt"]


@pytest.mark.usefixtures("tiny_workspace")
def test_a_sweeps_workers_save_after_a_signal_to_their_launchers_group(tiny_config, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr(LaunchProgress, "trained", lambda *arguments: terminate_us_and_the_fork_server())
    config = tiny_config({"train.tokens": "1M", "runtime.checkpoint_seconds": 9999})
    with pytest.raises(SystemExit, match="143"):
        run_locally([Job("run", [plan_run(config, prepare(config.corpus))])])
    assert len(checkpoints()) == 1
