"""Copies a study's records to a folder that can be shared: without weights, logs, paths or text."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path

from analysis.manifests import read_manifests
from analysis.records import FORMAT_VERSION, compressed, read_json, stored_bytes
from study.errors import StudyError
from study.files.atomic import write_bytes
from study.records import PRETRAIN_RECORD, RECORD_NAME, REPORTED, record_status
from study.tracking.wandb.link import LINK_FILE, PUBLIC_FIELDS
from study.versions import ADOPTED

NOTES = Path("notes")


def publish(target: Path) -> dict[str, int]:
    """Adds to the folder and removes nothing, so it can be repeated while a study is under way."""
    if target.resolve() == Path.cwd().resolve():
        raise StudyError(f"{target} is this workspace. Name another folder.")
    if target.exists() and not target.is_dir():
        raise StudyError(f"{target} is a file, not a folder.")
    manifests = read_manifests()
    if not manifests:
        raise StudyError("There are no records here (no manifests/*.json). Run `study sweep` first.")
    named = {Path(path) for manifest in manifests.values() for path in manifest.paths}
    # A run's other probes and tasks go along, since a later sweep could not repeat them without the weights.
    beside = {
        path.with_name(path.name.removesuffix(".gz"))
        for run in {path.parent for path in named if path.name == PRETRAIN_RECORD}
        for path in run.glob("*")
        if re.fullmatch(RECORD_NAME, path.name.removesuffix(".gz"))
    }
    missing = {path for path in named if record_status(path) == "missing"}
    records = sorted((named | beside) - missing)
    plain = [*manifests, *filter(Path.is_file, [REPORTED, ADOPTED, *NOTES.glob("[!.]*")])]
    files = {compressed(path): gzip.compress(stored_bytes(path), mtime=0) for path in records}
    files |= dict(_links({path.parent for path in records})) | {path: path.read_bytes() for path in plain}
    for path, content in files.items():
        write_bytes(target / path, content)
    size = sum(map(len, files.values()))
    return {"records": len(records), "missing": len(missing), "bytes": size}


def _links(folders: set[Path]) -> Iterator[tuple[Path, bytes]]:
    """Only uploaded runs have an address to link to."""
    for path in (folder / LINK_FILE for folder in sorted(folders)):
        if path.exists() and (link := read_json(path)).get("url"):
            public = {"format_version": FORMAT_VERSION} | {name: link.get(name) for name in PUBLIC_FIELDS}
            yield path, json.dumps(public).encode()
