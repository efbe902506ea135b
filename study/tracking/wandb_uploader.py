"""The process that talks to W&B. Training never does, so a server that hangs can hold up only this process.

    python -m study.tracking.wandb_uploader follow|send FOLDER...

It prints a line of JSON for each folder. `follow` sends points as they come, until standard input says
that the job is over.
"""

import dataclasses
import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from study.tracking.wandb_account import agent_run_id, reason
from study.tracking.wandb_client import log_files, log_missing_rows, log_numbers, start_run
from study.tracking.wandb_content import (
    Content,
    content_digest,
    content_of,
    note_new_blocks,
    pretraining_points,
    pretraining_row,
)
from study.tracking.wandb_link import Link, editing_link
from study.tracking.wandb_upload import FILES_REFUSED, INTERRUPTED

SECONDS_BETWEEN_LOOKS = 2
SECONDS_BETWEEN_ATTEMPTS = 60
# Give up soon on a query. The stream of points keeps its own long patience, so it outlasts a short outage.
_RETRIES = {
    "x_graphql_retry_max": 2,
    "x_graphql_retry_wait_min_seconds": 0.25,
    "x_graphql_retry_wait_max_seconds": 1,
}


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
        error = _attempt(folder, ending)
        while error and not ending.is_set():
            ending.wait(SECONDS_BETWEEN_ATTEMPTS)
            error = _attempt(folder, ending)
        print(json.dumps({"error": error}), flush=True)
    os._exit(0)  # without waiting for the listener


def _attempt(folder: Path, ending: Ending) -> str:
    try:
        return _upload(folder, agent_run_id(), ending)
    except Exception as error:
        return reason(error)


def _upload(folder: Path, agent_id: str, ending: Ending) -> str:
    link = note_new_blocks(folder)
    is_copy = agent_id not in ("", link.id)
    shown = dataclasses.replace(link, id=agent_id, job_type="copy", group="") if is_copy else link
    run, status = start_run(shown, resume="allow", **_RETRIES), 1
    try:
        if not is_copy:
            with editing_link(folder) as stored:
                stored.entity, stored.url = run.entity, run.url
        _follow(run, folder, link, ending)
        if ending.interrupted:
            return ""
        link = note_new_blocks(folder)
        content, sent = content_of(folder, link), content_digest(folder, link)
        log_numbers(run, content)
        status, error = int(content.failed), _send_files(run, content)
    finally:
        run.finish(status)
    if not is_copy and not error:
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


def _follow(run: Any, folder: Path, link: Link, ending: Ending) -> None:
    while not ending.wait(SECONDS_BETWEEN_LOOKS):
        log_missing_rows(run, [pretraining_row(point, link) for point in pretraining_points(folder)])


if __name__ == "__main__":
    main(sys.argv[1], [Path(folder) for folder in sys.argv[2:]])
