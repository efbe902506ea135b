"""Starts the uploader, and gives it only so long. What it does not send stays for `study sync`."""

import contextlib
import json
import logging
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from study.files.atomic import write_bytes
from study.tracking.wandb_account import TRACKING, client_environment, scratch_folder
from study.tracking.wandb_link import read_link

OUTAGE = TRACKING / "outage"
SECONDS_AFTER_AN_OUTAGE = 600
SLOWEST_BYTES_PER_SECOND = 500_000
NO_ANSWER = "it did not answer in time"
FILES_REFUSED = "it took the curves and scores, but not the files"  # as when storage is full
FINISHED, INTERRUPTED = "finished", "interrupted"  # what a job tells the uploader that follows it
log = logging.getLogger(__name__)


class Uploader:
    def __init__(self, action: str, folders: Sequence[Path], *, for_agent: bool = False) -> None:
        self._scratch = scratch_folder()
        environment = client_environment(Path(self._scratch.name), for_agent=for_agent)
        self._process = subprocess.Popen(
            # -P: a folder named wandb/ or study/ in the workspace is not a package.
            [sys.executable, "-P", "-m", "study.tracking.wandb_uploader", action, *map(str, folders)],
            env=environment | {"WANDB_MODE": "online", "WANDB_SILENT": "true"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )

    def tell(self, word: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{word}\n".encode())

    def next_error(self, seconds: float) -> str:
        """Why the next folder was not uploaded; empty if it was."""
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return NO_ANSWER
        line = self._process.stdout.readline()
        return str(json.loads(line)["error"]) if line else "the uploader stopped"

    def close(self) -> None:
        """The client's own helper process ends when it sees this one gone."""
        self._process.kill()
        self._process.communicate()
        self._scratch.cleanup()


def patience(folder: Path, seconds: float) -> float:
    weights = folder.glob("model/*") if read_link(folder).weights else ()
    return seconds + sum(path.stat().st_size for path in weights) / SLOWEST_BYTES_PER_SECOND


def upload(folders: Sequence[Path], seconds: float, *, for_agent: bool = False) -> dict[Path, str]:
    """Why each folder that was not uploaded was not. Silence, or three refusals in a row, end it."""
    errors: list[str] = []
    with contextlib.closing(Uploader("send", folders, for_agent=for_agent)) as uploader:
        for folder in folders:
            hopeless = NO_ANSWER in errors or sum(map(_is_outage, errors[-3:])) == 3
            errors.append(errors[-1] if hopeless else uploader.next_error(patience(folder, seconds)))
    return {folder: error for folder, error in zip(folders, errors, strict=True) if error}


def note_outage(error: str) -> None:
    """So that the runs that follow do not each wait for the same server."""
    log.warning("Not everything reached W&B: %s. Nothing is lost; `study sync` sends the rest.", error)
    if _is_outage(error):
        write_bytes(OUTAGE, error.encode())


def had_an_outage() -> bool:
    try:
        return time.time() - OUTAGE.stat().st_mtime < SECONDS_AFTER_AN_OUTAGE
    except FileNotFoundError:
        return False


def _is_outage(error: str) -> bool:
    return bool(error) and not error.startswith(FILES_REFUSED)
