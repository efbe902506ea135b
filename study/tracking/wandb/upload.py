"""The process that talks to W&B, and how long it is given. What it does not send stays for `study sync`.

    python -m study.tracking.wandb.upload follow|send FOLDER...

Training never talks to the server, so one that hangs can hold up only this process. It prints a line of JSON
for each folder. `follow` sends points as they come, until standard input says that the job is over.
"""

import contextlib
import dataclasses
import json
import logging
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study.files.atomic import write_bytes
from study.tracking.wandb.account import (
    TRACKING,
    agent_run_id,
    client_environment,
    leave_agent,
    reason,
    scratch_folder,
)
from study.tracking.wandb.client import log_files, log_missing_rows, log_numbers, start_run
from study.tracking.wandb.content import (
    Content,
    content_digest,
    content_of,
    note_new_blocks,
    pretraining_points,
    pretraining_row,
)
from study.tracking.wandb.link import editing_link, read_link

OUTAGE = TRACKING / "outage"
SECONDS_AFTER_AN_OUTAGE = 600
SLOWEST_BYTES_PER_SECOND = 500_000
NO_ANSWER = "it did not answer in time"
FILES_REFUSED = "it took the curves and scores, but not the files"  # as when storage is full
DELETED = "previously created and deleted"  # the service's words: it never takes such an id again
FINISHED, INTERRUPTED = "finished", "interrupted"  # what a job tells the uploader that follows it
SECONDS_BETWEEN_LOOKS = 2
SECONDS_BETWEEN_ATTEMPTS = 60
# Give up soon on a query. The stream of points keeps its own long patience, so it outlasts a short outage.
_RETRIES = {
    "x_graphql_retry_max": 2,
    "x_graphql_retry_wait_min_seconds": 0.25,
    "x_graphql_retry_wait_max_seconds": 1,
}

log = logging.getLogger(__name__)


class Uploader:
    def __init__(self, action: str, folders: Sequence[Path], *, for_agent: bool = False) -> None:
        self._scratch = scratch_folder()
        environment = client_environment(Path(self._scratch.name), for_agent=for_agent)
        self._process = subprocess.Popen(
            # -P: a folder named wandb/ or study/ in the workspace is not a package.
            [sys.executable, "-P", "-m", "study.tracking.wandb.upload", action, *map(str, folders)],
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
        if not (line := self._process.stdout.readline()):
            return "the uploader stopped"
        answer = json.loads(line)
        if answer["renewed"]:
            log.warning("%s was deleted in W&B, so it is sent again as a new run.", answer["renewed"])
        return str(answer["error"])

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
    return bool(error) and not error.startswith(FILES_REFUSED) and DELETED not in error


class Ending(threading.Event):
    """Set once the job is over. When the parent dies instead, so does this process."""

    interrupted = False

    def listen(self) -> None:
        for line in sys.stdin:
            self.interrupted = line.strip() == INTERRUPTED
            self.set()
        os._exit(1)


def main(action: str, folders: list[Path]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    ending = Ending()
    threading.Thread(target=ending.listen, daemon=True).start()
    if action == "send":
        ending.set()
    for folder in folders:
        before, error = read_link(folder), _attempt(folder, ending)
        while error and not ending.is_set():
            ending.wait(SECONDS_BETWEEN_ATTEMPTS)
            error = _attempt(folder, ending)
        renewed = before.name if read_link(folder).id != before.id else ""
        print(json.dumps({"error": error, "renewed": renewed}), flush=True)
    os._exit(0)  # without waiting for the listener


def _attempt(folder: Path, ending: Ending) -> str:
    """A run is opened again once it has been followed: only then does the client tell that it was deleted."""
    try:
        if not ending.is_set():
            _follow(folder, ending)
        return "" if ending.interrupted else _upload(folder)
    except Exception as error:
        return reason(error)


def _open(folder: Path) -> Any:
    """The folder's run, under a new id if its own was deleted."""
    try:
        return _resume(folder)
    except Exception as error:
        if DELETED not in str(error):
            raise
    with editing_link(folder) as link:
        if agent_run_id() in ("", link.id):  # otherwise it was only a copy
            link.renew()
    leave_agent()
    return _resume(folder)


def _resume(folder: Path) -> Any:
    import wandb

    link, agent_id = note_new_blocks(folder), agent_run_id()
    is_copy = agent_id not in ("", link.id)
    shown = dataclasses.replace(link, id=agent_id, job_type="copy", group="") if is_copy else link
    try:
        run = start_run(shown, resume="allow", **_RETRIES)
    except Exception:
        wandb.teardown()  # or the client would hold this id to be in use, at every later attempt
        raise
    if not is_copy:
        with editing_link(folder) as stored:
            stored.entity, stored.url = run.entity, run.url
    return run


def _follow(folder: Path, ending: Ending) -> None:
    run, link = _open(folder), read_link(folder)
    try:
        while not ending.wait(SECONDS_BETWEEN_LOOKS):
            log_missing_rows(run, [pretraining_row(point, link) for point in pretraining_points(folder)])
    finally:
        run.finish(int(ending.interrupted))


def _upload(folder: Path) -> str:
    run, status = _open(folder), 1
    try:
        link = note_new_blocks(folder)
        content, sent = content_of(folder, link), content_digest(folder, link)
        log_numbers(run, content)
        status, error = int(content.failed), _send_files(run, content)
    finally:
        run.finish(status)
    if run.id == link.id and not error:
        with editing_link(folder) as stored:
            stored.uploaded = sent
    return error


def _send_files(run: Any, content: Content) -> str:
    try:
        for artifact in log_files(run, content):
            artifact.wait()
    except Exception as error:
        return f"{FILES_REFUSED}: {reason(error)}"
    return ""


if __name__ == "__main__":
    main(sys.argv[1], [Path(folder) for folder in sys.argv[2:]])
