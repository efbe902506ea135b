"""The view "Runs now": each sweep with its state, its failures, its curves and its runs."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from analysis.caveats import if_generated
from analysis.choices import Choices
from analysis.report.document import Cell, Report, Table, slug
from analysis.report.page import Views
from analysis.report.page.explore import underway
from analysis.words import counted, duration
from study.dashboard.editions import Edition
from study.launch.estimate import Speed
from study.launch.launchers import Launcher, launcher_of, launchers
from study.launch.launches import command_for
from study.launch.state import LiveStates, RunState, State
from study.launch.workers import LOG_FILE

_UNATTENDED = {State.INTERRUPTED: "stopped", State.WAITING: "not started"}  # where no launcher will come
_UNDER_WAY = ("running", "waiting")
_COLUMNS = ["Arm", "Seed", "State", "Step", "Loss", "Time left"]


@dataclass(frozen=True)
class SweepState:
    name: str
    runs: Sequence[RunState]
    launcher: Launcher | None

    @property
    def is_attended(self) -> bool:
        """Whether its unfinished runs will get their turn."""
        return bool(self.launcher and (self.launcher.is_alive or self.launcher.left_in_queue))

    @property
    def state(self) -> str:
        states = {run.state for run in self.runs}
        if states == {State.DONE}:
            return "done"
        if states <= {State.DONE, State.FAILED}:
            return "failed"
        if State.RUNNING in states:
            return "running"
        return "waiting" if self.is_attended else "stopped"

    @property
    def anchor(self) -> str:
        return f"live_{slug(self.name)}"

    def word(self, run: RunState) -> str:
        if run.state not in _UNATTENDED:
            return run.state
        return State.WAITING if self.is_attended else _UNATTENDED[run.state]


@dataclass(frozen=True)
class _Shown:
    """A sweep in the list, with the inside of its fold."""

    anchor: str
    name: str
    state: str
    left: str
    failed: int
    html: Markup
    curves: list[object]  # those that the report lacks


class RunsNow:
    def __init__(self, root: Path) -> None:
        self._root, self._states = root, LiveStates(root)
        self._speed, self._timed_on = Speed(root), 0
        self._finished: dict[str, tuple[object, _Shown]] = {}  # by name, with what each was drawn from
        self.sweeps: list[SweepState] = []
        self.look()

    def look(self) -> None:
        self._launchers = list(launchers(self._root).values())  # first: one may end as the runs are read
        runs, by_sweep = self._states.now(), defaultdict(list)
        for run in runs:
            by_sweep[run.listings[0].sweep].append(run)
        self.sweeps = [
            SweepState(name, own, launcher_of(name, self._launchers)) for name, own in by_sweep.items()
        ]
        if (done := sum(run.state is State.DONE for run in runs)) != self._timed_on:
            self._speed, self._timed_on = Speed(self._root), done

    @property
    def under_way(self) -> list[str]:
        return [sweep.name for sweep in self.sweeps if sweep.state in _UNDER_WAY]

    def view(self, edition: Edition) -> dict[str, Any]:
        """Its `html`, and the curves that this edition of the report lacks."""
        shown = [self._cached(sweep, edition) for sweep in self.sweeps]
        html = Views(Choices()).render(
            "live.html",
            sweeps=shown,
            warnings=_warnings(edition.report, ""),
            unstarted=[each for each in self._launchers if each.is_refusal or each.is_starting],
            clock=lambda seconds: time.strftime("%H:%M on %d %B", time.localtime(seconds)),
        )
        return {"html": html, "underway": [curve for sweep in shown for curve in sweep.curves]}

    def _cached(self, sweep: SweepState, edition: Edition) -> _Shown:
        """A finished sweep is drawn once for each edition, so that a request costs what is under way."""
        if sweep.state != "done":
            return self._shown(sweep, edition)
        source = (edition.version, sweep.runs)
        if sweep.name not in self._finished or self._finished[sweep.name][0] != source:
            self._finished[sweep.name] = source, self._shown(sweep, edition)
        return self._finished[sweep.name][1]

    def _shown(self, sweep: SweepState, edition: Edition) -> _Shown:
        arms = next((each.arms for each in edition.sweeps if each.name == sweep.name), [])
        reported = {run.folder for arm in arms for run in arm.runs if "pretrain" in run.records}
        has_curves = edition.checked or sweep.state != "done"  # or they come with the first edition
        rows, running, failures, curves, longest = [], [], [], list[object](), 0.0
        for run in sweep.runs:
            (listing,), left, word = run.listings, self._speed.seconds_left(run), sweep.word(run)
            arm = next((each for each in arms if each.name == listing.arm), None)
            title, longest = arm.title if arm else listing.arm, max(longest, left or 0)
            done, folder = run.progress, f"runs/{run.folder.name}"
            rows.append([Cell(title), Cell(str(listing.seed)), *_progress_cells(run, word, left)])
            if run.state is State.RUNNING:
                running.append(f"{title}, seed {listing.seed}: {_doing(run)}")
            if run.cause:
                log = run.folder / LOG_FILE
                where = str(log.relative_to(self._root)) if log.exists() else ""
                failures.append((f"{title}, seed {listing.seed}, {word} in {run.doing}", run.cause, where))
            if has_curves and done.curve and folder not in reported:
                place = sweep.name, listing.arm, listing.seed, folder
                curves.append(underway(*place, done.curve, done.seconds / (done.step or 1), arm))
        counts = Counter(map(sweep.word, sweep.runs))
        tally = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()))
        is_left = sweep.state != "done" and not (sweep.launcher and sweep.launcher.is_alive)
        time_left = _time_left(sweep, longest) if sweep.state in _UNDER_WAY else ""
        html = Views(Choices()).render(
            "live_sweep.html",
            sweep=sweep,
            left=time_left,
            tally=f"{counted(len(sweep.runs), 'run')}: {tally}",
            share=counts[State.DONE] / len(sweep.runs),
            command=command_for(sweep.name, sweep.launcher, self._root) if is_left else "",
            failures=failures,
            warnings=_warnings(edition.report, sweep.name),
            view=next(
                (each for each in edition.report.sections if each.answer and each.label == sweep.name), None
            ),
            notes=if_generated(arms),
            running=running,
            table=Table(sweep.anchor, f"Each run of {sweep.name}", _COLUMNS, rows, grouped=1),
        )
        failed = counts[State.FAILED]
        return _Shown(sweep.anchor, sweep.name, sweep.state, time_left, failed, Markup(html), curves)


def _warnings(report: Report, sweep: str) -> list[str]:
    """The report's warnings about one sweep, or about none."""
    own = {caveat.text for caveat in report.caveats if caveat.sweep == sweep}
    return [text for text in report.warnings if text in own]


def _doing(run: RunState) -> str:
    if run.is_pretraining and run.progress.steps:
        return f"step {run.progress.step:,} of {run.progress.steps:,}"
    return run.doing or "work for another sweep"


def _time_left(sweep: SweepState, longest_run: float) -> str:
    """By its launcher's estimate, which counts the sweeps before it too. Until there is one, a bound."""
    ends = sweep.launcher.ends if sweep.launcher and sweep.launcher.is_alive else {}
    if (left := ends.get(sweep.name, 0) - time.time()) >= 1:
        return f"about {duration(max(left, longest_run))} left"
    return f"at least {duration(longest_run)} left" if longest_run >= 1 else ""


def _progress_cells(run: RunState, word: str, seconds_left: float | None) -> list[Cell]:
    step, steps, (_, loss) = run.progress.step, run.progress.steps, run.progress.loss
    return [
        Cell(word, "" if word == State.WAITING else run.doing, tone=word.replace(" ", "-")),
        Cell("", f"{step:,} of {steps:,}", share=step / steps) if steps else Cell(""),
        Cell("" if loss is None else f"{loss:.3f}", tone="number"),
        Cell("" if seconds_left is None else duration(math.ceil(seconds_left)), tone="number"),
    ]
