"""The folder of a search: its description, and an Optuna journal with one study for each arm."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from study.errors import StudyError
from study.files.atomic import write_json
from study.tracking.store import FORMAT_VERSION, read_record

DESCRIPTION = "search.json"
JOURNAL = "journal.log"

optuna.logging.set_verbosity(optuna.logging.WARNING)


@contextmanager
def open_study(folder: Path, name: str, description: dict[str, Any]) -> Iterator[optuna.Study]:
    """Nobody else reads or writes the journal within the block.

    The lock is one that the system frees, where Optuna's own would hold everyone up after a kill.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock: Any = FileLock(folder / ".lock")
    with lock:
        if (folder / DESCRIPTION).exists():
            read_record(folder / DESCRIPTION)  # refuses a newer format
        else:
            write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **description}, indent=2)
        storage = _read(folder / JOURNAL, lock)
        if name not in optuna.get_all_study_names(storage):
            optuna.create_study(storage=storage, study_name=name, direction=description["goal"])
        yield optuna.load_study(storage=storage, study_name=name, sampler=optuna.samplers.RandomSampler())


def _read(path: Path, lock: Any) -> JournalStorage:
    content = path.read_bytes() if path.exists() else b""
    if content and not content.endswith(b"\n"):  # cut short by a kill or a full disk
        os.truncate(path, content.rfind(b"\n") + 1)
    try:
        _check_last_line(content)
        return JournalStorage(JournalFileBackend(str(path), lock))
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise StudyError(
            f"{path} is damaged ({error!r}). Restore it, or remove its folder to search again."
        ) from error


def _check_last_line(content: bytes) -> None:
    """Optuna passes over a bad last line, and fails once another follows it."""
    for line in content.split(b"\n")[-2:-1]:
        json.loads(line)
