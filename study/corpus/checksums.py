"""Knows files by their content without reading large ones again, and checks a store by that means."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from study.corpus.store import MANIFEST, Corpus
from study.errors import StudyError
from study.files.atomic import write_json
from study.files.text import file_digest
from study.records import RUNS, brief_record, withdraw

# Files within both bounds are hashed on every look; larger ones only when a size or a time has changed.
QUICK_BYTES, QUICK_FILES = 100_000_000, 2000

log = logging.getLogger(__name__)


def content(files: Sequence[Path], root: Path) -> str:
    """A hash of the files' names and bytes. For large ones, `root` remembers it by their sizes and times."""
    states = [path.stat() for path in files if path.is_file()]
    if len(files) <= QUICK_FILES and sum(state.st_size for state in states) <= QUICK_BYTES:
        return _hash_files(files)
    stamp = hash_of([(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states])
    return _remembered(tuple(files), stamp, root / ".sources" / f"{hash_of(list(map(str, files)))[:12]}.json")


@cache
def _remembered(files: Sequence[Path], stamp: str, note: Path) -> str:
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(note.read_bytes())[stamp])
    digest = _hash_files(files)
    with suppress(OSError):  # a workspace that cannot be written is only slower
        write_json(note, {stamp: digest})
    return digest


def _hash_files(files: Iterable[Path]) -> str:
    return hash_of([(path.name, file_digest(path)) for path in files])


def hash_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def damaged_files(corpus: Corpus, *, thorough: bool = False) -> list[str]:
    """The store's files that lack their checksums. `thorough` reads even large ones that seem untouched."""
    folder, checksums = corpus.folder, corpus.checksums
    written = hash_of([(Path(name).name, digest) for name, digest in checksums.items()])
    if not thorough and content([folder / name for name in checksums], folder.parent) == written:
        return []
    return changed_files(folder, checksums)


def changed_files(folder: Path, checksums: Mapping[str, str]) -> list[str]:
    return [name for name, digest in checksums.items() if file_digest(folder / name) != digest]


def withdraw_scores(corpus: Corpus, damaged: Sequence[str]) -> None:
    """Withdraw each record that may have been made from the store since these files were damaged.

    A file that is no newer than the manifest has rotted, or was copied as it is, so nothing dates its damage.
    """
    since = min((corpus.folder / name).stat().st_mtime for name in damaged)
    if since < (corpus.folder / MANIFEST).stat().st_mtime + 1:
        since = 0
    reason = f"it was made from a store of {corpus.name} whose {damaged[0]} was damaged"
    paths = sorted((corpus.folder.parent.parent / RUNS).glob("*/*.json"))
    for path in (path for path in paths if _was_made_from(corpus, path, since)):
        log.warning("%s no longer counts as done: %s.", path, reason)
        withdraw(path, reason)


def _was_made_from(corpus: Corpus, path: Path, since: float) -> bool:
    with suppress(StudyError, ValueError):  # not every file there is a record
        if (record := brief_record(path)) and record.status != "failed":
            settings, finished = record.settings, datetime.fromisoformat(record.provenance.finished)
            return (
                finished.timestamp() >= int(since)
                and settings.get("corpus.tokenizer_digest") == corpus.tokenizer_digest
                # A probe of probe.source has a digest of its own.
                and (settings["corpus.digest"] == corpus.digest or record.details.get("text") == corpus.name)
            )
    return False
