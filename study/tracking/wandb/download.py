"""Rebuilds manifests/ and runs/ from a W&B project. The server's names are never trusted as paths."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.questions import merged
from analysis.records import read_json
from analysis.sweeps import MANIFESTS, as_json, parse_manifest, read_manifest
from study.errors import StudyError
from study.files.atomic import write_bytes, write_json
from study.records import RECORD_NAME, digest
from study.tracking.wandb.account import client_session, reason, require_login, scratch_folder
from study.tracking.wandb.content import LINK_FILE, RECORD_TYPE, SWEEP_TYPE, Link, artifact_name

_RECORD_PATH = re.compile(rf"runs/\w[\w.-]*/(?:{RECORD_NAME})")
_MANIFEST_PATH = re.compile(rf"{MANIFESTS}/\w[\w.-]{{0,120}}\.json")

log = logging.getLogger(__name__)


def download_records(project: str, folder: Path) -> None:
    """Downloads a project's records. Nothing is written until all have arrived, and nothing here is lost."""
    if not re.fullmatch(r"[^/:]+/[^/:]+", project):
        raise StudyError(f"--from-wandb takes ENTITY/PROJECT, not '{project}'.")
    require_login("--from-wandb")
    with scratch_folder() as scratch, client_session(Path(scratch), "online"):
        try:
            files = _Project(project, Path(scratch)).files()
        except StudyError:
            raise
        except Exception as error:
            raise StudyError(f"Could not read {project} from W&B: {reason(error)}.") from None
    for name, file in sorted(files.items()):
        if name.endswith(LINK_FILE):
            _place_link(folder / name, json.loads(file), project)
        else:
            _place(folder / name, file)
    log.info("Downloaded %d files from %s.", len(files), project)


class _Project:
    def __init__(self, name: str, scratch: Path) -> None:
        import wandb

        self._name, self._scratch, self._api = name, scratch, wandb.Api()

    def files(self) -> dict[str, bytes]:
        sweeps = [self._latest(name) for name in self._collections(SWEEP_TYPE)]
        files: dict[str, bytes] = {}
        for artifact in sweeps:
            files |= self._read(artifact, set(filter(_MANIFEST_PATH.fullmatch, artifact.manifest.entries)))
        if not files:
            raise StudyError(f"{self._name} holds no sweeps. Run `study sync` where they were trained.")
        records = set()
        for name, manifest in files.items():
            records |= set(parse_manifest(json.loads(manifest), f"{name} in {self._name}").paths)
        records = set(filter(_RECORD_PATH.fullmatch, records))
        folders = {Path(path).parent for path in records}
        wanted = records | {(folder / LINK_FILE).as_posix() for folder in folders}
        runs = {artifact_name(RECORD_TYPE, folder.name) for folder in folders}
        for artifact in (*sweeps, *map(self._latest, sorted(runs & set(self._collections(RECORD_TYPE))))):
            files |= self._read(artifact, wanted)
        return files

    def _collections(self, kind: str) -> Iterator[str]:
        if kind in (each.name for each in self._api.artifact_types(self._name)):
            yield from (each.name for each in self._api.artifact_collections(self._name, kind))

    def _latest(self, collection: str) -> Any:
        return self._api.artifact(f"{self._name}/{collection}:latest")

    def _read(self, artifact: Any, wanted: set[str]) -> dict[str, bytes]:
        files = {}
        for name in wanted & artifact.manifest.entries.keys():
            entry = artifact.get_entry(name)
            if entry.ref is None:  # a reference could point at any file or address
                path = Path(entry.download(str(self._scratch / "files"), skip_cache=True))
                try:
                    read_json(path)
                except StudyError as error:
                    raise StudyError(str(error).replace(str(path), f"{name} in {self._name}")) from None
                files[name] = path.read_bytes()
        return files


def _place(path: Path, content: bytes) -> None:
    """Writes a file, unless a finished record is there. What it replaces is kept beside it."""
    before = path.read_bytes() if path.exists() else None
    if before == content:
        return
    if before is not None:
        if path.parent.name == MANIFESTS.name:
            with contextlib.suppress(StudyError):  # another comparison of that name is set aside below
                union = merged(read_manifest(path), parse_manifest(json.loads(content), path), path)
                write_json(path, as_json(union), indent=1)
                return
        elif read_json(path).get("status") != "failed":
            log.warning("%s differs from the record in W&B. The local one is used.", path)
            return
        kept = path.with_suffix(f".{digest([before.hex()])[:8]}.replaced")
        write_bytes(kept, before)
        log.warning("%s is replaced by the one in W&B, and kept as %s.", path, kept.name)
    write_bytes(path, content)


def _place_link(path: Path, given: dict[str, Any], project: str) -> None:
    """Writes a run's address with the project that the user named, so that no later upload is redirected."""
    if not path.exists() and re.fullmatch(r"[\w-]{1,64}", str(given.get("id"))):
        entity, name = project.split("/")
        write_bytes(path, Link(given["id"], name, entity, given.get("url")).as_public())
