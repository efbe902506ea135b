"""A sweep along an axis: the rungs of a ladder, the course of a run, and the levels of a numeric factor.

A ladder crosses a factor with model size or budget, and each size or budget is a rung. See docs/ladders.md.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from analysis.arms import Arm, Factor, Scores
from analysis.contrasts import Contrast, ContrastKind, contrast, difference
from analysis.floors import floor_of
from analysis.measures import GROUPS, Metric, measure_name_at, share_in
from analysis.stats.verdicts import DIFFERENT, EQUIVALENT, UNRESOLVED
from analysis.sweeps import Sweep
from analysis.words import in_multiples, level_name, percent

RUNGS = ("model.size", "train.tokens", "train.flops")
END = 1.0  # as a share of the run
_ZERO_IS_NO_LIMIT = (".clip", ".window", ".max_documents", ".train_examples", ".eval_examples")
_UNSET = -1  # leaves a fine-tuning setting to the scale and task


class Agreement(StrEnum):
    AGREE = "agree"
    DIFFER = "differ"
    NOT_SETTLED = "not settled"
    UNTESTED = "untested"


@dataclass(frozen=True, eq=False)
class Climb:
    """One arm against the control, on one measure, all the way up the ladder."""

    metric: Metric
    arm: str  # its name and the titles leave out the rung
    title: str
    control_title: str
    effects: dict[str, Contrast]  # by rung
    gaps: list[Contrast]  # for each two rungs, the later one's effect less the earlier one's

    @property
    def agreement(self) -> Agreement:
        """Whether the rungs agree, by the gaps alone: an effect shown at only one rung is no difference."""
        outcomes = {gap.outcome for gap in self.gaps}
        if outcomes & {*DIFFERENT}:
            return Agreement.DIFFER
        if outcomes == {EQUIVALENT}:
            return Agreement.AGREE
        return Agreement.NOT_SETTLED if outcomes & {EQUIVALENT, UNRESOLVED} else Agreement.UNTESTED


@dataclass(frozen=True)
class Ladder:
    factors: list[str]  # those that make its rungs
    rung_titles: dict[str, str]
    climbs: list[Climb]

    def tables(self) -> Iterator[list[Contrast]]:
        """In each group of measures, the effects are one table and the gaps between them another."""
        for group in GROUPS:
            climbs = [climb for climb in self.climbs if climb.metric.group == group]
            yield [row for climb in climbs for row in climb.effects.values()]
            yield [row for climb in climbs for row in climb.gaps]


def ladder_of(sweep: Sweep, metrics: Sequence[Metric]) -> Ladder | None:
    """The effects at each rung and the gaps between them, if several rungs have the same arms."""
    rungs, factors = _by_rung(sweep), _rung_factors(sweep)
    if len(rungs) < 2 or len({len(arms) for arms in rungs.values()}) > 1:
        return None
    own = [factor for factor in sweep.factors if factor not in factors]
    controls, *others = (dict(zip(rungs, arms, strict=True)) for arms in zip(*rungs.values(), strict=True))
    titles, first = {rung: _title(arm, factors) for rung, arm in controls.items()}, next(iter(rungs))

    def gap(metric: Metric, arms: dict[str, Arm], low: str, high: str) -> Contrast:
        weights = [(1, arms[high]), (-1, controls[high]), (-1, arms[low]), (1, controls[low])]
        row = contrast(ContrastKind.GAP, metric, weights, sweep.margins)
        return replace(row, label=high, title=titles[high], against=low, against_title=titles[low])

    climbs = [
        Climb(
            metric,
            _name(arms[first], own),
            _title(arms[first], own),
            _title(controls[first], own),
            {rung: difference(metric, arm, controls[rung], sweep.margins) for rung, arm in arms.items()},
            [gap(metric, arms, low, high) for low, high in itertools.combinations(rungs, 2)],
        )
        for metric in metrics
        for arms in others
    ]
    return Ladder([factor.name for factor in factors], titles, climbs)


def _rung_factors(sweep: Sweep) -> list[Factor]:
    """The factors that make rungs. Where size is crossed with budget alone, the first is the one compared."""
    found = [factor for factor in sweep.factors if factor.name in RUNGS]
    return found[1:] if len(found) == len(sweep.factors) else found


def _by_rung(sweep: Sweep) -> dict[str, list[Arm]]:
    """Each rung's arms, its control first. A sweep that is no ladder has one rung."""
    rungs: dict[str, list[Arm]] = {}
    for arm in sweep.arms:
        rungs.setdefault(_name(arm, _rung_factors(sweep)), []).append(arm)
    return rungs


def _name(arm: Arm, factors: Sequence[Factor]) -> str:
    """The part of an arm's name that these factors give."""
    return " / ".join(level_name(factor.name, arm.levels[factor.name]) for factor in factors)


def _title(arm: Arm, factors: Sequence[Factor]) -> str:
    whole = len(factors) == len(arm.levels)
    return arm.title if whole else " / ".join(arm.level_titles[factor.name] for factor in factors)


@dataclass(frozen=True)
class Course:
    """One arm against its control, on one measure, at the shares of the run that `probe.at` names."""

    metric: Metric
    effects: dict[float, Contrast]  # by share, in order; the last is the sweep's own comparison

    @property
    def onset(self) -> float | None:
        """The share from which the verdict at the end holds without a break, if that is a difference."""
        last, found = self.effects[END].outcome, None
        for share, row in reversed(self.effects.items()):
            if row.outcome is not last or last not in DIFFERENT:
                break
            found = share
        return found


def timeline_of(sweep: Sweep, metrics: Sequence[Metric]) -> list[Course]:
    pairs = [(arm, control) for control, *arms in _by_rung(sweep).values() for arm in arms]
    return [
        Course(metric, {share: difference(then, *pair, sweep.margins) for share, then in dated.items()})
        for metric in metrics
        if len(dated := at_each_share(sweep, metric)) > 1
        for pair in pairs
    ]


def timeline_tables(courses: Sequence[Course]) -> list[list[Contrast]]:
    """All earlier shares of a group of measures are one table, since any could be called the onset."""
    tables: dict[tuple[str, bool], list[Contrast]] = {}
    for course in courses:
        for share, row in course.effects.items():
            tables.setdefault((course.metric.group, share == END), []).append(row)
    return list(tables.values())


def at_each_share(sweep: Sweep, metric: Metric) -> dict[float, Metric]:
    """A measure at each share at which some run has it, and last at the end."""
    found = {END: metric}
    for run in (run for arm in sweep.arms for run in arm.runs):
        for step, record in run.records.items():
            if (share := share_in(step)) and (name := measure_name_at(metric.name, share)) in record.measures:
                found[float(share)] = replace(metric, name=name, step=step)
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class Point:
    """An arm's scores and floor at one place on a figure's axis."""

    place: float
    tick: str
    arm: Arm
    metric: Metric
    floor: float | None

    @property
    def scores(self) -> Scores:
        return self.arm.scores(self.metric.name)


Lines = dict[str, list[Point]]  # by name, each in order of place


def time_lines(sweep: Sweep, metric: Metric) -> Lines:
    """One line for each arm, along the run. Empty unless `probe.at` took this measure."""
    if len(dated := at_each_share(sweep, metric)) < 2:
        return {}
    return {
        arm.title: [
            Point(share, percent(share), arm, then, floor_of(metric, arm)) for share, then in dated.items()
        ]
        for arm in sweep.arms
    }


def level_lines(sweep: Sweep, factor: Factor, metric: Metric) -> Lines:
    """One line along a factor for each combination of the others. Empty unless its levels have an order."""
    places = [_place(factor, arm) for arm in sweep.arms]
    known = sorted({place for place in places if place is not None})
    if None in places or len(dict(known)) < max(len(known), 2):  # two sizes may have one width
        return {}
    others = [each for each in sweep.factors if each is not factor]
    lines: Lines = {}
    for (place, tick), arm in sorted(zip(filter(None, places), sweep.arms, strict=True), key=lambda p: p[0]):
        if math.isinf(known[-1][0]):  # no limit has no place on a scale, so the levels are spaced evenly
            place = known.index((place, tick))
        reading = Point(place, tick, arm, metric, floor_of(metric, arm))
        lines.setdefault(_title(arm, others), []).append(reading)
    return lines


def _place(factor: Factor, arm: Arm) -> tuple[float, str] | None:
    """Where an arm stands on a factor's axis, and what that place is called."""
    level = arm.levels[factor.name]
    if factor.name == "model.size":
        width = (arm.recorded.get("pretrain", {}) | arm.settings).get("model.hidden_size")
        return (width, level_name(factor.name, level)) if width else None
    if level == 0 and factor.name == "model.embedding_size":
        level = arm.settings.get("model.hidden_size")
    if level == 0 and factor.name == "masking.final_rate":
        level = arm.settings.get("masking.rate")
    if isinstance(level, bool) or not isinstance(level, int | float):
        return None
    if level == _UNSET and factor.name.startswith(("finetune.", "tasks.")):
        return None
    if level == 0 and factor.name.endswith(_ZERO_IS_NO_LIMIT):
        return math.inf, "no limit"
    return level, f"{level:g}" if factor.name == "train.flops" else in_multiples(level)
