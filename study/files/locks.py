"""One process at a time in a run's folder. The system frees a lock when its holder dies, however it dies."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


class Busy(Exception):
    """Another process holds the lock."""


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise Busy(folder) from None
        log.info("Waiting for another process to finish with %s.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    if not (folder / ".lock").exists():
        return False
    try:
        with locked(folder, wait=False):
            return False
    except Busy:
        return True
