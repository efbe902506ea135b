"""A floor is the best score to be had without pretraining, and every score stands beside its own.

On a pair probe that is the best shortcut. Elsewhere it is the best of the untrained encoder, the trivial
answer and a reference such as BM25. `analysis.learning` says what follows where no arm beats it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from analysis.arms import Arm, Scores
from analysis.contrasts import Contrast, ContrastKind, Margins, Side, contrast, mean_of
from analysis.measures import HEADS, SHORTCUTS, Metric
from analysis.records import BEST_POSSIBLE
from analysis.stats.verdicts import BETTER, NO_VERDICT
from analysis.words import capitalised

CHANCE = 50.0  # on a pair probe
Values = tuple[float | None, ...]  # one for each measure


class FloorKind(Enum):
    SHORTCUT = auto()
    REFERENCE = auto()  # a shortcut that a measure records, as retrieval does BM25
    UNTRAINED = auto()
    TRIVIAL = auto()  # a constant answer, or the baseline that a measure records


@dataclass(frozen=True)
class Floor:
    kind: FloorKind
    name: str
    value: float
    scores: Scores = field(default_factory=dict)  # a shortcut's or a reference's

    @property
    def title(self) -> str:
        """What it is called as the best of an arm's floors."""
        return "the best shortcut" if self.kind is FloorKind.SHORTCUT else self.name


def floors_of(metric: Metric, arm: Arm) -> list[Floor]:
    """Every floor that is recorded for an arm on a measure."""
    floors = []
    if metric.group in HEADS:
        for name, title in SHORTCUTS.items():
            if (mean := mean_of(scores := arm.scores(f"{name}/{metric.kind}"))) is not None:
                floors.append(Floor(FloorKind.SHORTCUT, title, mean, scores))
        return floors
    untrained = arm.untrained if arm.is_pretrained else None  # or it would be its own floor
    if untrained and (mean := mean_of(untrained.scores(metric.name))) is not None:
        floors.append(Floor(FloorKind.UNTRAINED, "no pretraining", mean))
    if (trivial := next((each.trivial for each in arm.scores(metric.name).values()), None)) is not None:
        floors.append(Floor(FloorKind.TRIVIAL, trivial_name(metric), trivial))
    scores = arm.scores(metric.name)
    for name, own in (next((each.shortcuts for each in scores.values()), None) or {}).items():
        by_seed = {seed: replace(each, scores=own) for seed, each in scores.items() if each.size == len(own)}
        floors.append(Floor(FloorKind.REFERENCE, name, float(np.mean(own)), by_seed))
    return floors


def best_floor(metric: Metric, arm: Arm, but: FloorKind | None = None) -> Floor | None:
    best = max if metric.higher_is_better else min
    floors = (floor for floor in floors_of(metric, arm) if floor.kind is not but)
    return best(floors, key=lambda floor: floor.value, default=None)


def floor_of(metric: Metric, arm: Arm) -> float | None:
    """The value of the best floor."""
    return floor.value if (floor := best_floor(metric, arm)) else None


def start_of(arm: Arm) -> str:
    """What a sentence calls an arm's encoder before its pretraining."""
    return "the starting checkpoint" if arm.settings.get("model.init") else "an untrained encoder"


def trivial_name(metric: Metric) -> str:
    return metric.baseline or "trivial answer"


def over_floor(metric: Metric, arm: Arm, margins: Margins, but: FloorKind | None = None) -> Contrast | None:
    """An arm's score less its best floor, if it has both."""
    floor = best_floor(metric, arm, but)
    if floor is None or not arm.scores(metric.name):
        return None
    if floor.kind is FloorKind.UNTRAINED and arm.untrained:
        row = contrast(ContrastKind.FLOOR, metric, [(1, arm), (-1, arm.untrained)], margins)
        return replace(row, against=floor.name, against_title=floor.name)
    scores = floor.scores or _constant(metric, arm, floor.value)
    return contrast(ContrastKind.FLOOR, metric, [(1, arm)], margins, [Side(-1, floor.name, scores)])


def over_chance(metric: Metric, arm: Arm, margins: Margins) -> Contrast:
    chance = Side(-1, "chance", _constant(metric, arm, CHANCE))
    return contrast(ContrastKind.FLOOR, metric, [(1, arm)], margins, [chance])


def over_floors(metrics: Iterable[Metric], arms: Sequence[Arm], margins: Margins) -> list[Contrast]:
    """Each arm against its floor on each measure, but for the losses, whose floors need no table."""
    found = (over_floor(metric, arm, margins) for metric in metrics if metric.group != "loss" for arm in arms)
    return [row for row in found if row]


def _constant(metric: Metric, arm: Arm, value: float) -> Scores:
    """Scores of one value on the arm's examples, or the baseline's own on each where those are recorded."""
    return {
        seed: replace(each, scores=np.full_like(each.scores, each.floor_scores or value))
        for seed, each in arm.scores(metric.name).items()
    }


def none_beats_its_floor(judged: Iterable[Contrast], metric: Metric | None) -> bool:
    """Whether some arm was tested against its floor, and none is shown to beat it."""
    rows = [
        row
        for row in judged
        if row.metric == metric
        and row.estimate
        and (row.outcome is not NO_VERDICT or row.estimate.over_examples)
    ]
    return bool(rows) and not any(row.outcome is BETTER or _one_model_beats_it(row) for row in rows)


def _one_model_beats_it(row: Contrast) -> bool:
    if not (row.estimate and row.estimate.over_examples):
        return False
    low, high = row.estimate.interval
    return low > 0 if row.metric.higher_is_better else high < 0


def reference_scores(arms: Sequence[Arm], metrics: Sequence[Metric]) -> dict[str, dict[Arm, Values]]:
    """By title and arm: each floor that is no run of the sweep, and on generated text the best possible."""

    def value(metric: Metric, arm: Arm, kind: FloorKind, name: str) -> float | None:
        return next((f.value for f in floors_of(metric, arm) if (f.kind, f.name) == (kind, name)), None)

    wanted = {f"Shortcut: {name}": (FloorKind.SHORTCUT, name) for name in SHORTCUTS.values()}
    wanted |= {capitalised(name): (FloorKind.TRIVIAL, name) for name in map(trivial_name, metrics)}
    wanted |= {name: (FloorKind.REFERENCE, name) for metric in metrics for name in metric.shortcuts}
    found = {
        title: {arm: tuple(value(metric, arm, *floor) for metric in metrics) for arm in arms}
        for title, floor in wanted.items()
    }
    found["Best possible"] = {
        arm: tuple(mean_of(arm.scores(f"{BEST_POSSIBLE}/{metric.kind}")) for metric in metrics)
        for arm in arms
    }
    return found
