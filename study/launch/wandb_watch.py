"""The stock `wandb agent`, made to stop when its launcher does, or when the server stops giving it work.

python -m study.launch.wandb_watch SWEEP IDLE_SECONDS
"""

import contextlib
import os
import select
import signal
import sys
import threading
import time

import psutil
from wandb.cli.cli import cli

from study.launch.worker import SECONDS_TO_SAVE_A_CHECKPOINT

SECONDS_BETWEEN_HEARTBEATS = 5  # the agent's own


def watch(idle_seconds: float) -> None:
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
            found += [child] if "--parameters" in child.cmdline() else []
    return found


if __name__ == "__main__":
    threading.Thread(target=watch, args=(float(sys.argv[2]),), daemon=True).start()
    cli(["agent", sys.argv[1]])
