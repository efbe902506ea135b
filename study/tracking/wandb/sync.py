"""What needs more than one run: tags on reused runs, each sweep's manifest and table, and uploading later."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from analysis.manifests import read_manifest, read_manifests
from study.config.schema import WandbSettings
from study.files.atomic import Busy, locked
from study.records import RUNS, manifest_path
from study.runs import Job
from study.tracking.wandb.account import agent_run_id, mode, reason
from study.tracking.wandb.client import rewrite_offline_run
from study.tracking.wandb.content import SWEEP_FOLDERS, content_digest
from study.tracking.wandb.link import LINK_FILE, Link, editing_link, read_link
from study.tracking.wandb.live import belongs_to_agent, link_job
from study.tracking.wandb.upload import OUTAGE, had_an_outage, note_outage, upload

RUNS_AT_ONCE = 100  # each holds a lock, and so an open file

log = logging.getLogger(__name__)


@dataclass
class Synced:
    uploaded: list[str]
    busy: list[str]
    failed: dict[str, str]


def after_sweep(sweeps: Sequence[str], jobs: Sequence[Job]) -> None:
    """Never fails: the records are safe by now, and `study sync` can do all of this later."""
    try:
        if jobs and mode() != "disabled":
            _publish(sweeps, jobs)
    except Exception as error:
        log.warning("W&B was not brought up to date: %s.", reason(error))


def sync(settings: WandbSettings, *, everything: bool = False) -> Synced:
    """Uploads from the records, and not from the client's own files, which a killed run leaves broken."""
    manifests, sweeps = read_manifests(), defaultdict(list)
    for manifest in manifests.values():
        for record in manifest.paths:
            sweeps[Path(record).parent].append(manifest.name)
    folders = logged_runs()
    for folder in folders:
        with editing_link(folder) as link:
            link.apply(settings)
            link.tag(sweeps[folder])
    folders += [_sweep_folder(path, settings) for path in manifests]
    synced = _send(folders if everything else _behind(folders), settings)
    if not synced.failed:
        OUTAGE.unlink(missing_ok=True)
    return synced


def logged_runs() -> list[Path]:
    """Those logged here. A downloaded run has an address, but no description."""
    return [path.parent for path in sorted(RUNS.glob(f"*/{LINK_FILE}")) if read_link(path.parent).name]


def _publish(sweeps: Sequence[str], jobs: Sequence[Job]) -> None:
    started = [job for job in jobs if job.runs[0].pretrain.path.exists()]
    for job in started:
        _relabel(job)
    if mode() != "online":
        return
    settings = jobs[0].config.wandb
    for job in filter(belongs_to_agent, started):
        # The point may have been finished long ago. Sending to a run that has it all adds nothing.
        if read_link(job.folder).id != agent_run_id() or _behind([job.folder]):
            _warn(_send([job.folder], settings, for_agent=True))
    folders = [job.folder for job in started]
    folders += [_sweep_folder(manifest_path(name), settings) for name in sweeps]
    behind = _behind(folders)
    if behind and had_an_outage():
        log.warning("W&B failed a moment ago, so %d uploads wait for `study sync`.", len(behind))
    elif behind:
        _warn(_send(behind, settings))


def _relabel(job: Job) -> None:
    try:
        with locked(job.folder, wait=False):
            if read_link(job.folder) != link_job(job):
                rewrite_offline_run(job.folder)
    except Busy:  # another launcher has it; `study sync` takes its tags from the manifests
        return


def _sweep_folder(path: Path, settings: WandbSettings) -> Path:
    """Online, a sweep has a run of its own beside its runs, for its manifest and its comparison table."""
    folder, manifest = SWEEP_FOLDERS / path.stem, read_manifest(path)
    runs = (read_link(Path(record).parent) for record in manifest.paths)
    first = next((run for run in runs if run.name), Link())
    with editing_link(folder) as link:
        link.entity, link.project = link.entity or first.entity, link.project or first.project
        link.apply(settings)
        link.tag([manifest.name])
        link.name, link.group, link.job_type = f"{manifest.name} comparison", "comparisons", "sweep"
    return folder


def _behind(folders: Iterable[Path]) -> list[Path]:
    links = {folder: read_link(folder) for folder in folders}
    return [folder for folder, link in links.items() if link.uploaded != content_digest(folder, link)]


def _send(folders: Sequence[Path], settings: WandbSettings, *, for_agent: bool = False) -> Synced:
    synced = Synced([], [], {})
    for start in range(0, len(folders), RUNS_AT_ONCE):
        with ExitStack() as locks:
            free = []
            for folder in folders[start : start + RUNS_AT_ONCE]:
                try:
                    locks.enter_context(locked(folder, wait=False))
                    free.append(folder)
                except Busy:
                    synced.busy.append(str(folder))
            errors = upload(free, settings.timeout_seconds, for_agent=for_agent) if free else {}
        synced.uploaded += [str(folder) for folder in free if folder not in errors]
        synced.failed |= {str(folder): error for folder, error in errors.items()}
    return synced


def _warn(synced: Synced) -> None:
    if synced.failed:
        note_outage(next(iter(synced.failed.values())))
