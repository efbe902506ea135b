"""The processes that carry out jobs: how many this machine runs at once, on which GPU, and how they stop."""

import contextlib
import logging
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from study import registry
from study.config.schema import Config
from study.files.atomic import Busy
from study.runs import Job

BUSY = 75
LOG_FILE = "log.txt"
SECONDS_TO_SAVE_A_CHECKPOINT = 30
# Imported once, in the process that workers are forked from. It starts no threads and never touches CUDA.
PRELOAD = ["study.launch.worker", "study.launch.execute", "study.launch.preload"]
# A narrow encoder leaves most of a card idle, so several runs share one.
NARROW_WIDTH = 256
NARROW_RUNS_PER_GPU = 4


def work(job: Job, environment: dict[str, str], wait: bool, launcher: Connection) -> None:
    """Sends the launcher the tokens trained so far, and the reason in words if the job fails."""
    become_worker(environment)
    try:
        log_into(job)
        from study.launch.execute import execute

        execute(job, wait=wait, on_tokens=launcher.send)
    except Busy:
        sys.exit(BUSY)
    except Exception as error:
        launcher.send((registry.blame(error) or f"{type(error).__name__}: {error}")[:2000])
        traceback.print_exc()
        sys.exit(1)


def become_worker(environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.setpgid(0, 0)  # the launcher decides what Ctrl-C means, and can stop this job's children with it
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_die_with_launcher, daemon=True).start()


def _die_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    launcher.join()
    os.killpg(0, signal.SIGKILL)


def log_into(job: Job) -> None:
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / LOG_FILE).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    log_to_standard_error()


def log_to_standard_error() -> None:
    logging.getLogger("study").handlers = [logging.StreamHandler()]
    logging.getLogger("study").setLevel(logging.INFO)


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """As an exception, so that what was started is also stopped."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def stop_workers(processes: Sequence[BaseProcess]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(SECONDS_TO_SAVE_A_CHECKPOINT)
        assert process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus(config: Config) -> list[str]:
    if config.runtime.accelerator == "cpu" or not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def worker_environments(config: Config, cards: list[str], workers: int | None = None) -> list[dict[str, str]]:
    """What each of the machine's workers adds to its environment."""
    devices = config.runtime.devices
    fitting = max(1, cores() // (devices * config.runtime.threads))
    teams = [cards[start : start + devices] for start in range(0, len(cards) - devices + 1, devices)]
    if not teams:
        return [{} for _ in range(workers or fitting)]
    narrow = config.model.hidden_size <= NARROW_WIDTH and not config.model.init
    count = workers or max(len(teams), min(fitting, len(teams) * NARROW_RUNS_PER_GPU) * narrow)
    return [{"CUDA_VISIBLE_DEVICES": ",".join(teams[index % len(teams)])} for index in range(count)]
