"""The view "Runs now": each sweep with its state, its failures, its curves and its runs."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.arms import Store
from analysis.caveats import if_generated
from analysis.choices import Choices
from analysis.report.document import Cell, Section, Table, slug
from analysis.report.page import Views
from analysis.report.page.explore import underway
from analysis.words import counted
from study.dashboard.editions import Edition
from study.launch.estimate import Speed, duration
from study.launch.launchers import Launcher, launcher_of, launchers
from study.launch.launches import command_for
from study.launch.state import LiveStates, RunState, State
from study.launch.workers import LOG_FILE

_UNATTENDED = {State.INTERRUPTED: "stopped", State.WAITING: "not started"}  # where no launcher will come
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

    def word(self, run: RunState) -> str:
        if run.state not in _UNATTENDED:
            return run.state
        return State.WAITING if self.is_attended else _UNATTENDED[run.state]


@dataclass(frozen=True)
class _Shown:
    """What the template says of a sweep."""

    anchor: str
    name: str
    state: str
    left: str
    tally: str
    share: float  # of its runs, those that are done
    launcher: Launcher | None
    command: str  # that takes it up again, if it needs one
    view: Section | None  # in the report, which may not know it yet
    notes: list[str]
    failures: list[tuple[str, str, str]]  # the run, the cause and the log
    table: Table


class RunsNow:
    def __init__(self, root: Path) -> None:
        self._root, self._states = root, LiveStates(root)
        self._speed, self._timed_on = Speed(root), 0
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
        return [sweep.name for sweep in self.sweeps if sweep.state in ("running", "waiting")]

    def view(self, edition: Edition) -> dict[str, Any]:
        """Its `html`, and the curves that this edition of the report lacks."""
        sections = {view.label: view for view in edition.report.sections if view.answer}
        arms = {each.name: each.arms for each in edition.sweeps}
        shown, curves = [], []
        for sweep in self.sweeps:
            known = arms.get(sweep.name, [])
            titles = {arm.name: arm.title for arm in known}
            shown.append(self._shown(sweep, titles, sections.get(sweep.name), if_generated(known)))
            reported = {run.pretrain for arm in known for run in arm.runs if "pretrain" in run.records}
            if edition.checked or sweep.state != "done":
                curves += self._curves(sweep, titles, reported)
        html = Views(Choices(), Store(self._root)).render(
            "live.html",
            sweeps=shown,
            warnings=edition.report.warnings,
            unstarted=[each for each in self._launchers if each.is_refusal or each.is_starting],
            clock=lambda seconds: time.strftime("%H:%M on %d %B", time.localtime(seconds)),
        )
        return {"html": html, "underway": curves}

    def _shown(
        self, sweep: SweepState, titles: Mapping[str, str], view: Section | None, notes: Sequence[str]
    ) -> _Shown:
        rows, failures, longest = [], [], 0.0
        for run in sweep.runs:
            (listing,), left, word = run.listings, self._speed.seconds_left(run), sweep.word(run)
            title, longest = titles.get(listing.arm, listing.arm), max(longest, left or 0)
            rows.append([Cell(title), Cell(str(listing.seed)), *_progress_cells(run, word, left)])
            if run.cause:
                log = run.folder / LOG_FILE
                where = str(log.relative_to(self._root)) if log.exists() else ""
                failures.append((f"{title}, seed {listing.seed}, {word} in {run.doing}", run.cause, where))
        counts, anchor = Counter(map(sweep.word, sweep.runs)), f"live_{slug(sweep.name)}"
        tally = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()))
        needs_a_command = sweep.state != "done" and not (sweep.launcher and sweep.launcher.is_alive)
        return _Shown(
            anchor=anchor,
            name=sweep.name,
            state=sweep.state,
            left=_time_left(sweep, longest) if sweep.name in self.under_way else "",
            tally=f"{counted(len(sweep.runs), 'run')}: {tally}",
            share=counts[State.DONE] / len(sweep.runs),
            launcher=sweep.launcher,
            command=command_for(sweep.name, sweep.launcher, self._root) if needs_a_command else "",
            view=view,
            notes=list(notes),
            failures=failures,
            table=Table(anchor, f"Each run of {sweep.name}", _COLUMNS, rows, grouped=1),
        )

    def _curves(self, sweep: SweepState, titles: Mapping[str, str], reported: set[str]) -> list[object]:
        found: list[object] = []
        for run in sweep.runs:
            (listing,), done, folder = run.listings, run.progress, f"runs/{run.folder.name}"
            if done.curve and f"{folder}/pretrain.json" not in reported:
                place = {
                    "sweep": sweep.name,
                    "arm": listing.arm,
                    "title": titles.get(listing.arm, listing.arm),
                }
                pace = done.seconds / done.step if done.step else None
                found.append(
                    underway(
                        **place, seed=listing.seed, folder=folder, points=done.curve, seconds_per_step=pace
                    )
                )
        return found


def _time_left(sweep: SweepState, longest_run: float) -> str:
    """By its launcher's estimate, which counts the sweeps before it too. Until there is one, a bound."""
    ends = sweep.launcher.ends if sweep.launcher and sweep.launcher.is_alive else {}
    if (left := ends.get(sweep.name, 0) - time.time()) >= 1:
        return f"about {duration(max(left, longest_run))} left"
    return f"at least {duration(longest_run)} left" if longest_run >= 1 else ""


def _progress_cells(run: RunState, word: str, seconds_left: float | None) -> list[Cell]:
    step, steps, (_, loss) = run.progress.step, run.progress.steps, run.progress.loss
    return [
        Cell(word, "" if word == State.WAITING else run.doing, tone=slug(word.replace(" ", "-"))),
        Cell("", f"{step:,} of {steps:,}", share=step / steps) if steps else Cell(""),
        Cell("" if loss is None else f"{loss:.3f}", tone="number"),
        Cell("" if seconds_left is None else duration(seconds_left), tone="number"),
    ]
