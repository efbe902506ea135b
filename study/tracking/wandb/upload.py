"""The calls that make a W&B run, and the process that makes them against the server.

    python -m study.tracking.wandb.upload follow|send FOLDER...

Training never talks to the server, so one that hangs can hold up only this process. What it does not send
stays for `study sync`. It prints a line of JSON for each folder. `follow` sends points as they come, until
standard input says that the job is over.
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
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, NamedTuple

from study.files.atomic import write_bytes
from study.tracking.wandb.account import (
    TRACKING,
    agent_run_id,
    client_environment,
    leave_agent,
    reason,
    scratch_folder,
)
from study.tracking.wandb.content import (
    LONGEST_LABEL,
    Content,
    Link,
    Point,
    artifact_name,
    content_digest,
    content_of,
    editing_link,
    note_new_blocks,
    pretraining_points,
    pretraining_row,
    read_link,
    sweep_key,
)

OUTAGE = TRACKING / "outage"
SECONDS_AFTER_AN_OUTAGE = 600
SLOWEST_BYTES_PER_SECOND = 500_000
NO_ANSWER = "it did not answer in time"
_NOT_SENT = "Not everything reached W&B: %s. Nothing is lost; `study sync` sends the rest."
FINISHED, INTERRUPTED = "finished", "interrupted"  # what a job tells the uploader that follows it
SECONDS_BETWEEN_LOOKS = 2
SECONDS_BETWEEN_ATTEMPTS = 60
# Give up soon on a query. The stream of points keeps its own long patience, so it outlasts a short outage.
_RETRIES = {
    "x_graphql_retry_max": 2,
    "x_graphql_retry_wait_min_seconds": 0.25,
    "x_graphql_retry_wait_max_seconds": 1,
}
# No host name, paths, packages, git remote, console or system probes: the record holds the provenance.
_DISCREET = {
    "host": "",
    "program": "study",
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "label_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}

log = logging.getLogger(__name__)


def start_run(link: Link, **settings: Any) -> Any:
    import wandb

    run = wandb.init(
        id=link.id,
        entity=link.entity or None,
        project=link.project,
        name=link.name,
        group=link.group or None,
        job_type=link.job_type,
        tags=[sweep[:LONGEST_LABEL] for sweep in link.sweeps],
        config=link.config,
        allow_val_change=True,
        settings=wandb.Settings(**_DISCREET, **settings),
    )
    sections = {"tokens": ["train", *map(sweep_key, link.sweeps)], "finetune_step": ["finetune"]}
    for axis, prefixes in sections.items():
        run.define_metric(axis, hidden=True)
        for prefix in prefixes:
            run.define_metric(f"{prefix}/*", step_metric=axis, step_sync=False)
    return run


def log_missing_rows(run: Any, history: Sequence[Point]) -> None:
    """Logs the rows past the run's step. A resumed run starts from 0, and drops those that the server has."""
    for step in range(run.step, len(history)):
        run.log(history[step], step=step, commit=True)


def log_numbers(run: Any, content: Content) -> None:
    log_missing_rows(run, content.history)
    run.summary.update(content.summary)


def log_files(run: Any, content: Content) -> list[Any]:
    """Logs the tables, records and weights. Returns the artifacts, which an online run can wait for."""
    import wandb

    for name, rows in content.tables.items():
        run.summary[name] = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
    artifacts = []
    if content.files:
        artifacts.append(records := wandb.Artifact(content.artifact, content.artifact_type))
        for name, data in content.files.items():
            with records.new_file(name, "wb") as file:
                file.write(data)
    if content.weights:
        artifacts.append(
            weights := wandb.Artifact(artifact_name("weights", content.weights.parent.name), "model")
        )
        weights.add_dir(str(content.weights), policy="immutable", skip_cache=True)
    return [run.log_artifact(artifact) for artifact in artifacts]


class UploadFault(StrEnum):
    SILENCE = auto()
    ERROR = auto()
    FILES_REFUSED = auto()  # as when storage is full
    DELETED = auto()  # the service never takes such a run's id again


class UploadFailure(NamedTuple):
    """Why a folder was not uploaded."""

    fault: UploadFault
    message: str

    @classmethod
    def of(cls, error: Exception) -> "UploadFailure":
        deleted = "previously created and deleted" in str(error)  # the client has no type or code for this
        return cls(UploadFault.DELETED if deleted else UploadFault.ERROR, reason(error))

    @property
    def is_outage(self) -> bool:
        """Whether other folders would fail too."""
        return self.fault in (UploadFault.SILENCE, UploadFault.ERROR)

    def warn(self) -> None:
        if self.is_outage:
            note_outage(self.message)
        else:
            log.warning(_NOT_SENT, self.message)


class Uploader:
    """The parent's handle on the process that runs `main`."""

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

    def next_failure(self, seconds: float) -> UploadFailure | None:
        """Waits for the next folder's outcome. None if it was uploaded."""
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            return UploadFailure(UploadFault.SILENCE, NO_ANSWER)
        if not (line := self._process.stdout.readline()):
            return UploadFailure(UploadFault.ERROR, "the uploader stopped")
        failure, renewed = json.loads(line)
        if renewed:
            log.warning("%s was deleted in W&B, so it is sent again as a new run.", renewed)
        return UploadFailure(UploadFault(failure[0]), failure[1]) if failure else None

    def close(self) -> None:
        """Kills the process. The client's own helper ends when it sees that one gone."""
        self._process.kill()
        self._process.communicate()
        self._scratch.cleanup()


def patience(folder: Path, seconds: float) -> float:
    """How long a folder's upload may take: the timeout, and more for its weights."""
    weights = folder.glob("model/*") if read_link(folder).weights else ()
    return seconds + sum(path.stat().st_size for path in weights) / SLOWEST_BYTES_PER_SECOND


def send(folders: Sequence[Path], seconds: float, *, for_agent: bool = False) -> dict[Path, UploadFailure]:
    """Sends the folders, and returns those that failed. Silence, or three outages in a row, fail the rest."""
    failures, outages, final = {}, 0, None
    with contextlib.closing(Uploader("send", folders, for_agent=for_agent)) as uploader:
        for folder in folders:
            failure = final or uploader.next_failure(patience(folder, seconds))
            outages = outages + 1 if failure and failure.is_outage else 0
            if failure:
                failures[folder] = failure
                final = failure if failure.fault == UploadFault.SILENCE or outages >= 3 else None
    return failures


def note_outage(message: str) -> None:
    """Warns, and leaves a mark, so that the runs that follow do not each wait for the same server."""
    log.warning(_NOT_SENT, message)
    write_bytes(OUTAGE, message.encode())


def had_an_outage() -> bool:
    try:
        return time.time() - OUTAGE.stat().st_mtime < SECONDS_AFTER_AN_OUTAGE
    except FileNotFoundError:
        return False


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
        before, failure = read_link(folder), _attempt(folder, ending)
        while failure and not ending.is_set():
            ending.wait(SECONDS_BETWEEN_ATTEMPTS)
            failure = _attempt(folder, ending)
        renewed = before.name if read_link(folder).id != before.id else ""
        print(json.dumps([failure, renewed]), flush=True)
    os._exit(0)  # without waiting for the listener


def _attempt(folder: Path, ending: Ending) -> UploadFailure | None:
    """Follows the job while it lasts, then uploads. Only that second opening tells of a deleted run."""
    try:
        if not ending.is_set():
            _follow(folder, ending)
        return None if ending.interrupted else _upload(folder)
    except Exception as error:
        return UploadFailure.of(error)


def _open(folder: Path) -> Any:
    """The folder's run, under a new id if its own was deleted."""
    try:
        return _resume(folder)
    except Exception as error:
        if UploadFailure.of(error).fault != UploadFault.DELETED:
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


def _upload(folder: Path) -> UploadFailure | None:
    run, status = _open(folder), 1
    try:
        link = note_new_blocks(folder)
        content, sent = content_of(folder, link), content_digest(folder, link)
        log_numbers(run, content)
        status, failure = int(content.failed), _send_files(run, content)
    finally:
        run.finish(status)
    if run.id == link.id and not failure:
        with editing_link(folder) as stored:
            stored.uploaded = sent
    return failure


def _send_files(run: Any, content: Content) -> UploadFailure | None:
    try:
        for artifact in log_files(run, content):
            artifact.wait()
    except Exception as error:
        message = f"it took the curves and scores, but not the files: {reason(error)}"
        return UploadFailure(UploadFault.FILES_REFUSED, message)
    return None


if __name__ == "__main__":
    main(sys.argv[1], [Path(folder) for folder in sys.argv[2:]])
