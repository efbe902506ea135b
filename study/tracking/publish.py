"""Copies a study's records to a folder that can be shared: without weights, logs, paths or text."""

import contextlib
import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from analysis.questions import merged
from analysis.records import FORMAT_VERSION, compressed, read_json, stored, stored_bytes
from analysis.sweeps import Manifest, Sweep, as_json, read_manifest, read_manifests
from study.corpus.hub import PINS
from study.errors import StudyError
from study.files.atomic import write_bytes, write_json
from study.files.text import file_digest
from study.records import PRETRAIN_RECORD, RECORD_NAME, RUNS, brief_record, is_finished
from study.tracking.wandb.content import LINK_FILE, read_link

NOTES = Path("notes")
_PUBLISHED = RUNS / ".published-notes.json"  # their hashes


def publish(target: Path, as_of_now: Callable[[Sweep], Sweep]) -> dict[str, int]:
    """Copies the study to `target`. It loses nothing there, so it can be repeated, and by several people.

    `as_of_now` adds what only this workspace knows of a sweep, such as that it is outdated.
    """
    if target.resolve() == Path.cwd().resolve():
        raise StudyError(f"{target} is this workspace. Name another folder.")
    if target.exists() and not target.is_dir():
        raise StudyError(f"{target} is a file, not a folder.")
    manifests = read_manifests()
    if not manifests:
        raise StudyError("There are no records here (no manifests/*.json). Run `study sweep` first.")
    records, missing = records_of(manifests.values())
    files = {
        compressed(path): gzip.compress(stored_bytes(path), mtime=0)
        for path in records
        if not is_finished(target / path)
    }
    for path, manifest in manifests.items():
        if isinstance(manifest, Sweep):
            manifest = as_of_now(manifest)
        if (target / path).exists():
            manifest = merged(read_manifest(target / path), manifest, target / path)
        files[path] = (json.dumps(as_json(manifest), indent=1, ensure_ascii=False) + "\n").encode()
    pins = ((path, path.read_bytes()) for path in PINS.glob("*.json"))
    links = public_links({path.parent for path in records})
    files.update((path, content) for path, content in (*pins, *links) if not (target / path).exists())
    files.update(_notes(target))
    for path, content in files.items():
        write_bytes(target / path, content)
        if path.suffix == ".gz":  # a failed record there would hide this one
            (target / path.with_suffix("")).unlink(missing_ok=True)
    size = sum(stored(target / path).stat().st_size for path in {*records, *files} if path.suffix != ".gz")
    return {"records": len(records), "missing": len(missing), "bytes": size}


def records_of(manifests: Iterable[Manifest]) -> tuple[list[Path], set[Path]]:
    """The records that go with the manifests: those that exist, and those that are missing."""
    named = {Path(path) for manifest in manifests for path in manifest.paths}
    # A run's other probes and tasks go along, since a later sweep could not repeat them without the weights.
    beside = {
        path.with_name(path.name.removesuffix(".gz"))
        for run in {path.parent for path in named if path.name == PRETRAIN_RECORD}
        for path in run.glob("*")
        if re.fullmatch(RECORD_NAME, path.name.removesuffix(".gz"))
    }
    missing = {path for path in named if not brief_record(path)}
    return sorted((named | beside) - missing), missing


def _notes(target: Path) -> dict[Path, bytes]:
    """The notes, which may replace only those that were published from this workspace."""
    notes = {path: path.read_bytes() for path in NOTES.glob("[!.]*") if path.is_file()}
    ours = {*(read_json(_PUBLISHED)["notes"] if _PUBLISHED.exists() else ()), *map(file_digest, notes)}
    for path in notes:
        if (target / path).exists() and file_digest(target / path) not in ours:
            raise StudyError(
                f"{target / path} was not published from here, and {path} would overwrite it. Rename one of "
                "them, or merge it into yours and remove it there. Nothing was written."
            )
    if notes:
        with contextlib.suppress(PermissionError):  # a read-only study can still be copied
            write_json(_PUBLISHED, {"format_version": FORMAT_VERSION, "notes": sorted(ours)}, indent=1)
    return notes


def public_links(folders: set[Path], *, offline: bool = False) -> Iterator[tuple[Path, bytes]]:
    """The public wandb.json of each uploaded run. With `offline`, also of the others, for their ids."""
    for folder in sorted(folders):
        if (folder / LINK_FILE).exists() and ((link := read_link(folder)).url or offline):
            yield folder / LINK_FILE, link.as_public()
