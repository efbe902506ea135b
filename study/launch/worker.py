"""The process that carries out one job for the local launcher."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from study.launch.jobs import Job
from study.launch.locks import Busy

BUSY = 75
LOG_FILE = "log.txt"
# Imported once, in the process that workers are forked from. It starts no threads and never touches CUDA.
PRELOAD = ["study.launch.worker", "study.launch.execute", "study.launch.preload"]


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
        launcher.send(f"{type(error).__name__}: {error}"[:2000])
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
    logging.getLogger("study").handlers = [logging.StreamHandler()]
    logging.getLogger("study").setLevel(logging.INFO)
