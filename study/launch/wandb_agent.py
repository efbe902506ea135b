"""The W&B launcher: `wandb sweep`, then one `wandb agent` for each worker.

Run as `python -m study.launch.wandb_agent SWEEP IDLE_SECONDS`, this file is W&B's own agent, made to stop
when its launcher does or when the server stops giving it work. Whatever the agents leave undone, as in an
outage, is run by the local launcher.
"""

import contextlib
import json
import logging
import os
import re
import select
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil
import yaml

from study.errors import StudyError
from study.files.atomic import write_bytes
from study.launch.failures import recorded_cause
from study.launch.gpus import place_workers
from study.launch.launches import source_of
from study.launch.local import run_locally
from study.launch.sweeps import PlannedSweep, jobs_of
from study.launch.workers import SECONDS_TO_SAVE_A_CHECKPOINT
from study.tracking.wandb.account import (
    check_destination,
    client_environment,
    destination,
    mode,
    reason,
    require_login,
    scratch_folder,
)
from study.tracking.wandb.upload import NO_ANSWER, note_outage

SECONDS_BETWEEN_HEARTBEATS = 5  # the agent's own

log = logging.getLogger(__name__)


def run_with_wandb(
    sweeps: Sequence[PlannedSweep], workers: int | None, assignments: Sequence[str]
) -> list[str]:
    """Runs each sweep through agents, and what they leave locally. Returns a line for each failed job."""
    require_login("--launcher wandb")
    if mode() != "online":
        raise StudyError(f"--launcher wandb needs the server, but W&B is set to be {mode()}.")
    jobs = [job for job in jobs_of(sweeps) if job.missing()]
    waiting = [each for each in sweeps if any(job.missing() for job in jobs_of([each]))]
    for sweep in waiting:
        with scratch_folder() as scratch:
            if not (name := _create(sweep, assignments, Path(scratch))):
                break
            _run_agents(name, sweep, workers, Path(scratch))
    left = [job for job in jobs if job.missing() and not recorded_cause(job)]
    if left:
        log.warning("The agents left %d runs, which now run locally.", len(left))
    lines = [f"{job.name}: {cause}" for job in jobs if (cause := recorded_cause(job))]
    return lines + run_locally(left, workers)


def wandb_config(sweep: PlannedSweep, assignments: Sequence[str]) -> dict[str, Any]:
    """The sweep in W&B's own keys, whatever its file holds. Each run reads the fixed settings from that."""
    options = [f"--sweep={source_of(sweep.path)}", *(f"--set={assignment}" for assignment in assignments)]
    grid = {**sweep.factors, "seed": sweep.seeds}
    return {
        "name": sweep.name,
        "description": sweep.description,
        "method": "grid",
        "parameters": {name: {"values": list(values)} for name, values in grid.items()},
        "program": "study",
        "command": ["${env}", "${program}", "train", *options, "--parameters", "${args_json}"],
    }


def _create(sweep: PlannedSweep, assignments: Sequence[str], scratch: Path) -> str:
    """Creates the sweep on the server, and returns its name there, or nothing in an outage."""
    settings, file = sweep.control.wandb, scratch / "sweep.yaml"
    check_destination(settings)
    config = json.loads(json.dumps(wandb_config(sweep, assignments)))  # tuples become lists
    write_bytes(file, yaml.safe_dump(config, sort_keys=False).encode())  # W&B reads JSON's 1e-05 as text
    command = [sys.executable, "-P", "-m", "wandb", "sweep", str(file)]
    try:
        said = subprocess.run(
            command,
            env=_environment(sweep, scratch) | {"WANDB_SILENT": "false"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=settings.timeout_seconds,
            check=False,
        ).stderr
    except subprocess.TimeoutExpired:
        said = NO_ANSWER
    if not (found := re.search(r"wandb agent '?([^'\n\x1b]+)", said)):
        note_outage(reason(said.strip().rpartition("\n")[2] or "`wandb sweep` failed"))
        return ""
    log.info("%s is a W&B sweep; `wandb agent %s` adds a worker.", sweep.name, found[1])
    return found[1]


def _run_agents(name: str, sweep: PlannedSweep, workers: int | None, scratch: Path) -> None:
    """Runs an agent for each worker. However this ends, its closed input tells each to save and stop."""
    config = sweep.control
    places = place_workers(config, workers)[: len(sweep.arms) * len(sweep.seeds)]
    command = [sys.executable, "-P", "-m", __name__, name, str(config.wandb.timeout_seconds)]
    with contextlib.ExitStack() as stack:
        agents = [
            stack.enter_context(
                subprocess.Popen(
                    command,
                    env=_environment(sweep, scratch) | place,
                    stdin=subprocess.PIPE,
                    stdout=2,  # standard output is for the result alone
                    process_group=0,
                )
            )
            for place in places
        ]
        for agent in agents:
            agent.wait()


def _environment(sweep: PlannedSweep, scratch: Path) -> dict[str, str]:
    entity, project = destination(sweep.control.wandb)
    return client_environment(scratch) | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "WANDB_PROJECT": project,
        **({"WANDB_ENTITY": entity} if entity else {}),
        "WANDB_MODE": "online",
        # One failed run does not stop the others.
        "WANDB_AGENT_DISABLE_FLAPPING": "true",
        "WANDB_AGENT_MAX_INITIAL_FAILURES": str(sys.maxsize),
    }


def watch(idle_seconds: float) -> None:
    """Ends this agent and its trainings once its launcher is gone, or it has been idle for too long."""
    last_busy = time.monotonic()
    while time.monotonic() - last_busy < idle_seconds + 2 * SECONDS_BETWEEN_HEARTBEATS:
        if select.select([sys.stdin], [], [], 0.5)[0]:  # the launcher closed it, or died
            break
        if _trainings():
            last_busy = time.monotonic()
    trainings = _trainings()
    for training in trainings:
        with contextlib.suppress(psutil.Error):
            training.terminate()
    _, alive = psutil.wait_procs(trainings, SECONDS_TO_SAVE_A_CHECKPOINT)
    for training in (*alive, *_trainings()):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(training.pid, signal.SIGKILL)
    os._exit(1)


def _trainings() -> list[psutil.Process]:
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if "--parameters" in child.cmdline():
                found.append(child)
    return found


if __name__ == "__main__":
    from wandb.cli.cli import cli

    threading.Thread(target=watch, args=(float(sys.argv[2]),), daemon=True).start()
    cli(["agent", sys.argv[1]])
