"""A job's W&B run. It is always written offline; once logged in, another process uploads it too."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from analysis.records import FORMAT_VERSION
from study.corpus.prepare import prepare
from study.files.atomic import write_json
from study.runs import Job
from study.tracking.wandb.account import agent_run_id, mode, reason
from study.tracking.wandb.client import log_missing_rows, offline_run
from study.tracking.wandb.content import EXAMPLES, Point, pretraining_points, pretraining_row, save_points
from study.tracking.wandb.link import Link, editing_link
from study.tracking.wandb.upload import FINISHED, INTERRUPTED, Uploader, had_an_outage, note_outage, patience

SECONDS_TO_SAY_GOODBYE = 1

log = logging.getLogger(__name__)


class LiveRun:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._logger: Any = None

    def log_point(self, point: Point) -> None:
        """A resumed run repeats the points since its checkpoint; the first telling stands."""
        if self._logger is None or (self._points and point["step"] <= self._points[-1]["step"]):
            return
        with _harmless():
            self._points.append(point)
            save_points(self._job.folder, self._points)
            self._logger.log_metrics(pretraining_row(point, self._link))

    def start(self, stack: ExitStack) -> None:
        from pytorch_lightning.loggers import WandbLogger

        job = self._job
        self._link: Link = link_job(job)
        self._points: list[Point] = pretraining_points(job.folder)
        if mode() == "online" and (belongs_to_agent(job) or not had_an_outage()):
            stack.enter_context(_uploading(job))
        with _harmless():
            _save_examples(job)
        run = stack.enter_context(offline_run(job.folder, self._link))
        log_missing_rows(run, [pretraining_row(point, self._link) for point in self._points])
        self._logger = WandbLogger(experiment=run)


@contextmanager
def open_view(job: Job) -> Iterator[LiveRun]:
    """Nothing that goes wrong in here fails the job."""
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
    """An agent's point also runs its control without pretraining, which has a run of its own."""
    return bool(agent_run_id() and job.config.train.tokens)


def link_job(job: Job) -> Link:
    with editing_link(job.folder) as link:
        link.describe(job.runs[0], job.sweeps)
        if belongs_to_agent(job) and not link.url:  # otherwise the agent's run becomes a copy
            link.id = agent_run_id()
    return link


@contextmanager
def _uploading(job: Job) -> Iterator[None]:
    with closing(Uploader("follow", [job.folder], for_agent=belongs_to_agent(job))) as uploader:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            uploader.tell(INTERRUPTED)
            uploader.next_error(SECONDS_TO_SAY_GOODBYE)
            raise
        uploader.tell(FINISHED)
        if error := uploader.next_error(patience(job.folder, job.config.wandb.timeout_seconds)):
            note_outage(error)


def _save_examples(job: Job) -> None:
    from study.formats.batches import Batches
    from study.objectives.samples import describe, samples
    from study.training.pretrain import build_objective

    config, rows = job.config, []
    if config.train.tokens and config.wandb.examples:
        corpus = prepare(config.corpus)
        for sample in itertools.islice(
            samples(Batches(config, corpus), build_objective(config, corpus)), config.wandb.examples
        ):
            rows.append(
                {
                    "tokens": len(sample["input_ids"]),
                    "pair": {None: "", 0: "follows"}.get(sample["pair_label"], sample["negative"]),
                    "example": describe(sample, corpus),
                }
            )
    write_json(job.folder / EXAMPLES, {"format_version": FORMAT_VERSION, "rows": rows})


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("W&B logging failed, and the run goes on without it: %s.", reason(error))
