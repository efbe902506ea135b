"""Copies a study's records to a folder that can be shared: without weights, logs, paths or text."""

import gzip
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.records import FORMAT_VERSION, compressed, read_json, stored, stored_bytes
from analysis.sweeps import Manifest, Sweep, as_json, merged, read_manifest, read_manifests
from study.errors import StudyError
from study.files.atomic import write_bytes
from study.records import PRETRAIN_RECORD, RECORD_NAME, REPORTED, record_status
from study.tracking.wandb.content import LINK_FILE, is_finished, read_link

NOTES = Path("notes")


def publish(target: Path) -> dict[str, int]:
    """Copies the study to `target`. It loses nothing there, so it can be repeated, and by several people."""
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
    for path, joined in _joined(target, manifests):
        files[path] = (json.dumps(joined, indent=1, ensure_ascii=False) + "\n").encode()
    files.update(public_links({path.parent for path in records}))
    files.update((path, path.read_bytes()) for path in NOTES.glob("[!.]*") if path.is_file())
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
    missing = {path for path in named if record_status(path) == "missing"}
    return sorted((named | beside) - missing), missing


def _joined(target: Path, manifests: Mapping[Path, Manifest]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The manifests and the seeds first reported, each joined with what the folder holds."""
    reported = read_json(target / REPORTED)["seeds"] if (target / REPORTED).exists() else {}
    if REPORTED.exists():
        yield REPORTED, {"format_version": FORMAT_VERSION, "seeds": read_json(REPORTED)["seeds"] | reported}
    for path, manifest in manifests.items():
        if (target / path).exists():
            manifest = merged(read_manifest(target / path), manifest, target / path)
        if isinstance(manifest, Sweep) and (first := reported.get(manifest.comparison)):
            late = set(manifest.seeds).difference(first).union(manifest.late_seeds)
            manifest = replace(manifest, late_seeds=sorted(late))
        yield path, as_json(manifest)


def public_links(folders: set[Path], *, offline: bool = False) -> Iterator[tuple[Path, bytes]]:
    """The public wandb.json of each uploaded run. With `offline`, also of the others, for their ids."""
    for folder in sorted(folders):
        if (folder / LINK_FILE).exists() and ((link := read_link(folder)).url or offline):
            yield folder / LINK_FILE, link.as_public()
