"""Tells how far a launch has come, and how long the rest will take."""

import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from study.launch.plan import run_flops
from study.runs import Job

# Probes and tasks follow a pretraining; this is the guess at their share of an average job's time.
SHARE_AFTER_PRETRAINING = 0.3
SECONDS_BETWEEN_LOGGED_LINES = 30


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def _pretraining_weights(jobs: Sequence[Job]) -> dict[Path, float]:
    """Each job's pretraining still to do, in average jobs, by its FLOPs."""
    flops = {
        job.folder: run_flops(job.config)
        for job in jobs
        if job.config.train.tokens and any(step.kind == "pretrain" for _, step in job.work_left())
    }
    average = statistics.fmean(flops.values() or [0]) or 1
    return {job.folder: (1 - SHARE_AFTER_PRETRAINING) * flops.get(job.folder, 0) / average for job in jobs}


class LaunchProgress:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._start = self._shown = time.monotonic()
        self._pretraining = _pretraining_weights(jobs)
        self._weights = {folder: each + SHARE_AFTER_PRETRAINING for folder, each in self._pretraining.items()}
        self._done = dict.fromkeys(self._weights, 0.0)
        # A resumed job's first news includes an earlier launch's work, which says nothing of the pace.
        self._done_at_first_news: dict[Path, float] = {}
        self._ended = 0
        self._first: tuple[float, float] | None = None
        self._expected_end = self._start
        self._live = sys.stderr.isatty()
        self._bar: tqdm | None = None

    def trained(self, job: Job, tokens: float) -> None:
        self._done[job.folder] = self._pretraining[job.folder] * min(1, tokens / job.config.train.tokens)
        self._done_at_first_news.setdefault(job.folder, self._done[job.folder])
        due = self._live or not self._first or time.monotonic() - self._shown > SECONDS_BETWEEN_LOGGED_LINES
        self._estimate()
        if due:
            self._print("running", final=not self._live)

    def waited(self) -> None:
        """Without news the last estimate counts down, since a new one would only grow."""
        self._print("running", final=not self._live)

    def ended(self, job: Job, outcome: str) -> None:
        self._done[job.folder] = self._weights[job.folder]
        self._ended += 1
        self._estimate()
        self._print(f"{outcome}: {job.name}", final=True)

    def _estimate(self) -> None:
        left = sum(self._weights.values()) - sum(self._done.values())
        gained = sum(done - self._done_at_first_news.get(folder, 0) for folder, done in self._done.items())
        now = time.monotonic()
        # The pace is taken from the first news on, since the imports before it are paid once.
        self._first = first_gained, first_at = self._first or (gained, now)
        if gained > first_gained:
            self._expected_end = now + left * (now - first_at) / (gained - first_gained)

    def _print(self, news: str, *, final: bool) -> None:
        self._shown = time.monotonic()
        elapsed, left = duration(self._shown - self._start), self._expected_end - self._shown
        remaining = f", about {duration(left)} remaining" if left >= 1 else ""
        line = f"[{self._ended}/{len(self._weights)} runs, {elapsed}{remaining}] {news}"
        if final:
            self.say(line)
            return
        if self._bar is None:
            total = sum(self._weights.values())
            self._bar = tqdm(total=total, bar_format="|{bar:20}| {desc}", leave=False, dynamic_ncols=True)
        self._bar.n = min(sum(self._done.values()), self._bar.total)
        self._bar.set_description_str(line)

    def say(self, text: str) -> None:
        """A line that stays, in the bar's place."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
        print(text, file=sys.stderr, flush=True)
