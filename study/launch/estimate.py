"""How long work takes: the one estimate behind `study plan`, `study status`, the log and the dashboard.

A pretraining takes its FLOPs over the speed of the latest runs here, and a probe or a task as long as it took
in them, scaled to the encoder's size. Until there are runs, the speed is that of a matrix product and the
rest is guessed. Work that is under way is corrected by its own pace.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from analysis.measures import undated
from analysis.records import Record, read_json
from analysis.words import duration
from study import registry
from study.config.schema import CLOZE_PROBE, PAIR_PROBE, Config
from study.corpus.prepare import find_prepared
from study.errors import StudyError
from study.formats.batches import branch_step, step_count
from study.launch.launchers import amend
from study.launch.state import RunState, State, kind_and_name, scored_in
from study.model.starting import sizes_of
from study.probes.during_training import CLOZE
from study.records import PRETRAIN_RECORD, RUNS, brief_record
from study.runs import CONFIG_FILE, Job
from study.training.budget import row_length
from study.training.cost import planned_flops

RUNS_CONSULTED = 12
SECONDS_BETWEEN_LOGGED_LINES = 30
# The guesses: the share of a matrix product's speed that training reaches, and the rows and tokens that a
# probe's boundary and a fine-tuning pass through the encoder.
EFFICIENCY = 0.5
PROBE_ROWS_PER_BOUNDARY = 8
TASK_TOKENS = 1_500_000
TRUNK = "train.branch_at"  # among the names of steps, the part of a pretraining that branches share


class Speed:
    """How fast one worker is in a workspace. Its records are read when a time is first asked for."""

    def __init__(self, root: Path = Path()) -> None:
        self._root = root

    def seconds(self, config: Config, name: str) -> float:
        """The time for the pretraining, probe or task of this name, before it has begun."""
        speed = self.flops_per_second or _matrix_product_speed() * config.runtime.threads * EFFICIENCY
        if name in ("pretrain", TRUNK):
            return step_flops(config, name) / speed
        shape = sizes_of(config, config.corpus.vocab_size)
        per_token = _flops_per_token(shape["layers"], shape["hidden_size"])
        timed = self._timed(name, per_token)
        return _guessed_tokens(config, name) * per_token / speed if timed is None else timed

    def seconds_left(self, run: RunState) -> float | None:
        """The time that a running run still needs. A probe or a task counts once some run has timed it."""
        if run.state is not State.RUNNING or not run.left:
            return None
        per_token = _flops_per_token_of(_saved_settings(run.folder))
        current, *later = (self._timed(kind_and_name(path)[1], per_token) for path in run.left)
        if run.is_pretraining:
            done = run.progress
            current = (
                done.seconds / done.step * (done.steps - done.step) if done.step and done.steps else None
            )
        elif current is not None:
            began = max((path.stat().st_mtime for path in run.folder.glob("*.json")), default=time.time())
            current = max(current - (time.time() - began), 0)
        return None if current is None else current + sum(filter(None, later))

    @cached_property
    def flops_per_second(self) -> float | None:
        speeds = [(first.details["flops"] or 0) / _pretraining_seconds(first) for first, _ in self._runs]
        return statistics.median(speeds) if speeds else None

    @property
    def basis(self) -> str:
        if self._runs:
            return f"the speed of {len(self._runs)} runs made here"
        return "this machine's CPU matrix-multiply rate; rough until there are runs"

    def _timed(self, name: str, per_token: float) -> float | None:
        """The usual time of a probe or a task, for an encoder with these FLOPs a token if they are known."""
        times = []
        for first, later in self._runs:
            theirs = _flops_per_token_of(first.settings)
            scale = per_token / theirs if per_token and theirs else 1
            times += [
                each.provenance.seconds * scale for each in later if _timed_as(each.name) == _timed_as(name)
            ]
        return statistics.median(times) if times else None

    @cached_property
    def _runs(self) -> list[tuple[Record, list[Record]]]:
        """The latest pretrainings, each with its probes and tasks. Those from elsewhere have no config."""
        found: list[tuple[Record, list[Record]]] = []
        configs = (self._root / RUNS).glob(f"*/{CONFIG_FILE}")
        for config in sorted(configs, key=lambda path: -path.stat().st_mtime):
            with contextlib.suppress(StudyError, OSError):  # whatever needs a damaged record names it
                first = brief_record(config.with_name(PRETRAIN_RECORD))
                if first and first.details.get("flops") and first.provenance.seconds:
                    later = map(brief_record, scored_in(config.parent))
                    found.append((first, [each for each in later if each and each.status == "complete"]))
            if len(found) == RUNS_CONSULTED:
                break
        return found


def run_flops(config: Config) -> int:
    """The FLOPs that a pretraining is expected to take."""
    if config.train.flops and config.train.tokens:
        return round(config.train.flops)
    counted = registry.get(registry.TOKEN, config.objective.token).is_plugin  # on its own text, if at hand
    return planned_flops(config, row_length(config), find_prepared(config.corpus) if counted else None)


def step_flops(config: Config, name: str) -> int:
    """The FLOPs of pretraining in the step of this name. A branch leaves its first steps to the trunk."""
    shared = branch_step(config) / max(step_count(config), 1)
    if name == TRUNK:
        return round(run_flops(config.trunk or config) * shared)
    return round(run_flops(config) * (1 - shared)) if name == "pretrain" else 0


def steps_left(jobs: Sequence[Job]) -> list[list[tuple[Config, str]]]:
    """Each job's remaining steps, by name. A trunk counts for the first job that needs it."""
    steps = [[(run.config, step.name) for run, step in job.work_left()] for job in jobs]
    first = {job.trunk: at for at, job in reversed(list(enumerate(jobs))) if job.trunk}
    for at in first.values():
        steps[at].append((jobs[at].config, TRUNK))
    return steps


@cache
def _matrix_product_speed() -> float:
    """FLOP/s on one core, at the best of a few tries."""
    matrix = np.ones((512, 512), np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(5):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def _guessed_tokens(config: Config, name: str) -> float:
    """A probe's or a task's work, as tokens trained on. A token that is only read costs a third."""
    rows = {
        "probe": config.probe.boundaries * PROBE_ROWS_PER_BOUNDARY,
        "shortcuts": 0,
        CLOZE: config.train.cloze_rows,
        CLOZE_PROBE: config.train.cloze_rows,
    }.get(_timed_as(name))
    return TASK_TOKENS if rows is None else rows * row_length(config) / 3


def _timed_as(name: str) -> str:
    """The name without its share of the run, since a probe takes as long at any."""
    return "probe" if undated(name) == PAIR_PROBE else undated(name)


def _pretraining_seconds(record: Record) -> float:
    """The time of all its steps. A resumed run's own seconds are only those since it last started."""
    tokens, speed = record.details.get("tokens"), record.details.get("tokens_per_second")
    return max(record.provenance.seconds, tokens / speed if tokens and speed else 0)


def _flops_per_token(layers: int, width: int) -> float:
    return 6 * 12 * layers * width**2


def _flops_per_token_of(settings: Mapping[str, Any]) -> float:
    """From a run's stored settings; 0 if it continued a checkpoint, since they then leave its size out."""
    return _flops_per_token(settings.get("model.layers") or 0, settings.get("model.hidden_size") or 0)


def _saved_settings(folder: Path) -> Mapping[str, Any]:
    try:
        return dict(read_json(folder / CONFIG_FILE)["settings"])
    except (StudyError, OSError):  # a job takes the lock before it writes them
        return {}


class LaunchProgress:
    """A launcher's log: how many runs have ended, and the estimate for the rest at the launch's own pace."""

    def __init__(self, jobs: Sequence[Job], speed: Speed | None = None) -> None:
        speed = speed or Speed()
        self._pretraining = dict.fromkeys((job.folder for job in jobs), 0.0)
        self._later = dict(self._pretraining)
        for job, steps in zip(jobs, steps_left(jobs), strict=True):
            for config, name in steps:
                part = self._pretraining if name in ("pretrain", TRUNK) else self._later
                part[job.folder] += speed.seconds(config, name)
        self._left = {folder: self._pretraining[folder] + later for folder, later in self._later.items()}
        self._total, self._ended = sum(self._left.values()), 0
        self._sweeps = {job.folder: job.sweeps for job in jobs}
        self._heard: set[Path] = set()
        self._gained = 0.0  # of the estimated seconds, since the first news
        self._start = self._shown = self._first_news = self._expected_end = time.monotonic()
        self._live = sys.stderr.isatty()
        self._bar: Any = None

    def trained(self, job: Job, tokens: float) -> None:
        due = self._live or not self._heard or time.monotonic() - self._shown > SECONDS_BETWEEN_LOGGED_LINES
        untrained = max(0, 1 - tokens / job.config.train.tokens)
        left = untrained * self._pretraining[job.folder] + self._later[job.folder]
        if job.folder not in self._heard:  # it may hold an earlier launch's work, which shows no pace
            self._left[job.folder] = left
        self._advance(job, left)
        if due:
            self.show()

    def ended(self, job: Job, outcome: str) -> None:
        self._ended += 1
        self._advance(job, 0)
        self.say(self._line(f"{outcome}: {job.name}"))

    def show(self) -> None:
        """Say that the launch is running. Without news, the last estimate counts down."""
        if not self._live:
            self.say(self._line("running"))
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                total=self._total, bar_format="|{bar:20}| {desc}", leave=False, dynamic_ncols=True
            )
        self._bar.n = max(0, self._total - sum(self._left.values()))
        self._bar.set_description_str(self._line("running"))

    def say(self, text: str) -> None:
        """Print a line that stays, in the bar's place."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
        print(text, file=sys.stderr, flush=True)

    def _advance(self, job: Job, left: float) -> None:
        now = time.monotonic()
        if self._heard:
            self._gained += self._left[job.folder] - left
        else:  # the pace is taken from here on, since the imports before it are paid once
            self._first_news = now
        self._heard.add(job.folder)
        self._left[job.folder] = left
        if self._gained > 0:
            pace = (now - self._first_news) / self._gained
            self._expected_end = now + sum(self._left.values()) * pace
            amend(ends=self._ends(pace))

    def _ends(self, pace: float) -> dict[str, float]:
        """When each sweep will be done. Jobs run in order, so it waits for all that come before its last."""
        ends, end = dict[str, float](), datetime.now(UTC).timestamp()
        for folder, left in self._left.items():
            end += left * pace
            ends |= dict.fromkeys(self._sweeps[folder] if left else (), end)
        return ends

    def _line(self, news: str) -> str:
        self._shown = time.monotonic()
        elapsed, left = duration(round(self._shown - self._start)), round(self._expected_end - self._shown)
        remaining = f", about {duration(left)} remaining" if left >= 1 else ""
        return f"[{self._ended}/{len(self._left)} runs, {elapsed}{remaining}] {news}"
