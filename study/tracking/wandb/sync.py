"""Keeps W&B's runs in step with ours: while a job trains, after a sweep, and at `study sync`.

A job's run is always written offline. Once logged in, another process uploads it too.
"""

import itertools
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.records import FORMAT_VERSION
from analysis.sweeps import read_manifest, read_manifests
from study.config.schema import WandbSettings
from study.corpus.prepare import prepare
from study.files.atomic import Busy, locked, write_json
from study.records import RUNS, manifest_path
from study.runs import Job
from study.tracking.wandb import content, upload
from study.tracking.wandb.account import agent_run_id, client_session, mode, reason
from study.tracking.wandb.content import Link, Point, editing_link, read_link

SECONDS_TO_SAY_GOODBYE = 1
RUNS_AT_ONCE = 100  # each holds a lock, and so an open file

log = logging.getLogger(__name__)


class LiveRun:
    """A job's W&B run while it trains. Until it has started, it logs nothing."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._logger: Any = None

    def log_point(self, point: Point) -> None:
        """Logs a point of the curve, unless it is one that a resumed run repeats."""
        if self._logger is None or (self._points and point["step"] <= self._points[-1]["step"]):
            return
        with _harmless():
            self._points.append(point)
            content.save_points(self._job.folder, self._points)
            self._logger.log_metrics(content.pretraining_row(point, self._link))

    def start(self, stack: ExitStack) -> None:
        from pytorch_lightning.loggers import WandbLogger

        job = self._job
        self._link: Link = link_job(job)
        self._points: list[Point] = content.pretraining_points(job.folder)
        if mode() == "online" and (belongs_to_agent(job) or not upload.had_an_outage()):
            stack.enter_context(_uploading(job))
        with _harmless():
            _save_examples(job)
        run = stack.enter_context(offline_run(job.folder, self._link))
        upload.log_missing_rows(run, [content.pretraining_row(point, self._link) for point in self._points])
        self._logger = WandbLogger(experiment=run)


@contextmanager
def open_view(job: Job) -> Iterator[LiveRun]:
    """Opens the job's W&B run, and finishes it afterwards. Nothing that goes wrong in W&B fails the job."""
    view, stack, interruption = LiveRun(job), ExitStack(), None
    try:
        with _harmless():
            if mode() != "disabled":
                view.start(stack)
        yield view
    except (KeyboardInterrupt, SystemExit) as error:
        interruption = error
        raise
    finally:
        # A step that failed has a record to show. An interruption is passed on, to leave at once.
        with _harmless():
            stack.__exit__(type(interruption) if interruption else None, interruption, None)


def belongs_to_agent(job: Job) -> bool:
    """Whether this is the job that `wandb agent` asked for, and not its control without pretraining."""
    return bool(agent_run_id() and not job.is_floor)


def link_job(job: Job) -> Link:
    with editing_link(job.folder) as link:
        link.describe(job.runs[0], job.sweeps)
        if belongs_to_agent(job) and not link.url:  # otherwise the agent's run becomes a copy
            link.id = agent_run_id()
    return link


@contextmanager
def _uploading(job: Job) -> Iterator[None]:
    with closing(upload.Uploader("follow", [job.folder], for_agent=belongs_to_agent(job))) as uploader:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            uploader.tell(upload.INTERRUPTED)
            uploader.next_failure(SECONDS_TO_SAY_GOODBYE)
            raise
        uploader.tell(upload.FINISHED)
        if failure := uploader.next_failure(upload.patience(job.folder, job.config.wandb.timeout_seconds)):
            failure.warn()


def _save_examples(job: Job) -> None:
    from study.formats.batches import Batches
    from study.objectives.samples import describe, samples
    from study.training.pretrain import build_objective

    config, rows = job.config, []
    if config.train.tokens and config.wandb.examples:
        try:
            corpus = prepare(config.corpus)
            every = samples(Batches(config, corpus), build_objective(config, corpus))
            drawn = list(itertools.islice(every, config.wandb.examples))
        except Exception:  # no fault of W&B's: the run is about to meet it, and reports it
            return
        for sample in drawn:
            pair = {None: "", 0: "follows"}.get(sample["pair_label"], sample["negative"])
            rows.append(
                {"tokens": len(sample["input_ids"]), "pair": pair, "example": describe(sample, corpus)}
            )
    write_json(job.folder / content.EXAMPLES, {"format_version": FORMAT_VERSION, "rows": rows})


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B logging failed, and the run goes on without it: %s.", reason(error))


@contextmanager
def offline_run(folder: Path, link: Link) -> Iterator[Any]:
    """Replaces the folder's offline run, so that there is one, and it is whole.

    `wandb sync` lets each of several pieces with one id overwrite the others.
    """
    for old in [*folder.glob("wandb/offline-run-*"), folder / "wandb" / "data", folder / "wandb" / "cache"]:
        shutil.rmtree(old, ignore_errors=True)
    with client_session(folder / "wandb", "offline"):
        run, status = upload.start_run(link, root_dir=str(folder)), 1
        try:
            yield run
            shown = content.content_of(folder, content.note_new_blocks(folder))
            upload.log_numbers(run, shown)
            upload.log_files(run, shown)
            status = int(shown.failed)
        finally:
            run.finish(status)


def rewrite_offline_run(folder: Path) -> None:
    with offline_run(folder, content.note_new_blocks(folder)):
        pass


@dataclass
class Synced:
    uploaded: list[Path] = field(default_factory=list)
    busy: list[Path] = field(default_factory=list)
    failed: dict[Path, upload.UploadFailure] = field(default_factory=dict)


def after_sweep(sweeps: Sequence[str], jobs: Sequence[Job]) -> None:
    """Tags reused runs and uploads what is behind. It never fails, since `study sync` can do this later."""
    try:
        if jobs and mode() != "disabled":
            _bring_up_to_date(sweeps, jobs)
    except Exception as error:
        log.warning("W&B was not brought up to date: %s.", reason(error))


def sync(settings: WandbSettings, outdated: Mapping[str, str], *, everything: bool = False) -> Synced:
    """Uploads every run and sweep that is behind, from the records: a kill breaks the client's own files."""
    manifests, sweeps = read_manifests(), defaultdict(list)
    for manifest in manifests.values():
        for record in manifest.paths:
            sweeps[Path(record).parent].append(manifest.name)
    folders = logged_runs()
    for folder in folders:
        with editing_link(folder) as link:
            link.apply(settings)
            link.tag(sweeps[folder])
    folders += [_sweep_folder(path, settings, outdated) for path in manifests]
    synced = _send(folders if everything else _behind(folders), settings)
    if not synced.failed:
        upload.OUTAGE.unlink(missing_ok=True)
    return synced


def logged_runs() -> list[Path]:
    """The folders of the runs that were logged here. A downloaded run has an address, but no name."""
    return [
        path.parent for path in sorted(RUNS.glob(f"*/{content.LINK_FILE}")) if read_link(path.parent).name
    ]


def _bring_up_to_date(sweeps: Sequence[str], jobs: Sequence[Job]) -> None:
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
    folders += [_sweep_folder(manifest_path(name), settings, {}) for name in sweeps]
    behind = _behind(folders)
    if behind and upload.had_an_outage():
        log.warning("W&B failed a moment ago, so %d uploads wait for `study sync`.", len(behind))
    elif behind:
        _warn(_send(behind, settings))


def _relabel(job: Job) -> None:
    """Gives a reused run its new sweeps. If another launcher has it, `study sync` does so later."""
    with suppress(Busy), locked(job.folder, wait=False):
        if read_link(job.folder) != link_job(job):
            rewrite_offline_run(job.folder)


def _sweep_folder(path: Path, settings: WandbSettings, outdated: Mapping[str, str]) -> Path:
    """Labels the W&B run that holds a sweep's manifest and comparison table, and returns its folder."""
    folder, manifest = content.SWEEP_FOLDERS / path.stem, read_manifest(path)
    runs = (read_link(Path(record).parent) for record in manifest.paths)
    first = next((run for run in runs if run.name), Link())
    with editing_link(folder) as link:
        link.entity, link.project = link.entity or first.entity, link.project or first.project
        link.apply(settings)
        link.tag([manifest.name])
        link.outdated = outdated.get(manifest.name, "")
        link.name, link.group, link.job_type = f"{manifest.name} comparison", "comparisons", "sweep"
    return folder


def _behind(folders: Iterable[Path]) -> list[Path]:
    links = {folder: read_link(folder) for folder in folders}
    return [folder for folder, link in links.items() if link.uploaded != content.content_digest(folder, link)]


def _send(folders: Sequence[Path], settings: WandbSettings, *, for_agent: bool = False) -> Synced:
    synced = Synced()
    for start in range(0, len(folders), RUNS_AT_ONCE):
        with ExitStack() as locks:
            free = []
            for folder in folders[start : start + RUNS_AT_ONCE]:
                try:
                    locks.enter_context(locked(folder, wait=False))
                    free.append(folder)
                except Busy:
                    synced.busy.append(folder)
            if free:
                synced.failed |= upload.send(free, settings.timeout_seconds, for_agent=for_agent)
        synced.uploaded += [folder for folder in free if folder not in synced.failed]
    return synced


def _warn(synced: Synced) -> None:
    if synced.failed:
        next(iter(synced.failed.values())).warn()
