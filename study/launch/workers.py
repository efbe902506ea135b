"""The one pool of worker processes, which runs a sweep's jobs, tuning's trials and the GPUs' trial steps.

Each piece of work gets a process of its own, so it can be given its own GPU, and its death harms no other,
whereas `concurrent.futures` gives up its whole pool when one dies.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from study.training.ranks import FORK_SERVER, START_METHOD

LOG_FILE = "log.txt"
SECONDS_TO_SAVE_A_CHECKPOINT = 30
# What a run would import at its first use of each.
LIBRARIES = ("torch._dynamo", "wandb", "tokenizers", "study.probes.pair_heads", "study.tasks.training")
# Imported once, by the fork server, which starts no threads and never touches CUDA.
PRELOAD = ["study.launch.local", "study.launch.execute", *LIBRARIES, FORK_SERVER]

Environment = dict[str, str]  # what a worker adds to the launcher's
Send = Callable[[Any], None]  # how a worker tells the launcher something


@dataclass(frozen=True, eq=False)
class Worker:
    process: BaseProcess
    messages: Connection
    environment: Environment


@dataclass(frozen=True)
class Exit:
    """A worker's last event."""

    status: int  # minus the signal's number, if one killed it


class WorkerPool:
    """The workers that are running. `worker_pool` makes one, and stops them when its block ends."""

    def __init__(self) -> None:
        self.running: list[Worker] = []

    def start(self, work: Callable[[Send], None], environment: Environment) -> Worker:
        context = forking()
        messages, sender = context.Pipe(duplex=False)
        process = context.Process(target=_run, args=(work, {**os.environ, **environment}, sender))
        process.start()
        sender.close()
        self.running.append(Worker(process, messages, environment))
        return self.running[-1]

    def events(self, timeout: float | None = None) -> list[tuple[Worker, Any]]:
        """Wait for what the workers send, and for their exits. Returns nothing if the time runs out."""
        events: list[tuple[Worker, Any]] = []
        while self.running and not events and wait(self._handles(), timeout):
            for worker in list(self.running):
                status = worker.process.exitcode  # before its messages, so that none can come after
                events += [(worker, message) for message in _received(worker.messages)]
                if status is not None:
                    self.running.remove(worker)
                    events.append((worker, Exit(status)))
        return events

    def stop(self) -> None:
        """Ask the workers to save a checkpoint and end, and then kill them with all that they started."""
        for worker in self.running:
            worker.process.terminate()
        for worker in self.running:
            worker.process.join(SECONDS_TO_SAVE_A_CHECKPOINT)
            assert worker.process.pid
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS, for a group of zombies
                os.killpg(worker.process.pid, signal.SIGKILL)
            worker.process.join(SECONDS_TO_SAVE_A_CHECKPOINT)  # until it has ended, its GPU is not free

    def _handles(self) -> list[int]:
        pipes = [each.messages.fileno() for each in self.running if not each.messages.closed]
        return pipes + [each.process.sentinel for each in self.running]


@contextlib.contextmanager
def worker_pool() -> Iterator[WorkerPool]:
    """Yield a pool whose workers are stopped however the block ends, by Ctrl-C and SIGTERM too."""
    pool = WorkerPool()
    try:
        with exiting_on_sigterm():
            yield pool
    finally:
        pool.stop()


def _received(messages: Connection) -> Iterator[Any]:
    try:
        while not messages.closed and messages.poll():
            yield messages.recv()
    except EOFError:
        messages.close()


def forking() -> Any:
    """What starts the workers. Where it is safe, it forks them from a server that has imported torch."""
    context = multiprocessing.get_context(START_METHOD)
    context.set_forkserver_preload(PRELOAD)
    return context


def _run(work: Callable[[Send], None], environment: Mapping[str, str], launcher: Connection) -> None:
    become_worker(environment)
    work(launcher.send)


def become_worker(environment: Mapping[str, str]) -> None:
    """Take this environment and a process group of its own, and die when the launcher does."""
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


def log_into(folder: Path) -> None:
    """Send all that this process prints to the log file of a run's folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOG_FILE).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    log_to_standard_error()


def log_to_standard_error() -> None:
    for logger in map(logging.getLogger, ("study", "analysis")):
        logger.handlers = [logging.StreamHandler()]
        logger.setLevel(logging.INFO)


@contextlib.contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into SystemExit, so that what was started is also stopped."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    report = sys.unraisablehook

    def signal_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised in a finalizer or a C library's callback."""
        if isinstance(lost.exc_value, SystemExit):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
        else:
            report(lost)

    sys.unraisablehook = signal_again
    try:
        yield
    finally:
        sys.unraisablehook = report
        signal.signal(signal.SIGTERM, before)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
