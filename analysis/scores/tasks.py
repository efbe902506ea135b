"""Cells gathered by task, arm and seed; whether a task's scores share a scale; its direction and margin."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from analysis.errors import StudyError
from analysis.scores.directions import ERROR_RATES, LOSSES, PERPLEXITIES, is_benchmark, of_metric, terms
from analysis.scores.sheet import LABELS, SheetCell, check_notation, is_percentage, score_of
from analysis.scores.words import quoted, respelling
from analysis.stats.crossed import Array

LOSS_MARGIN = 0.02  # nats, as in the report; on a perplexity that is 2%
LARGEST_LOSS = 12  # about that of guessing among 160,000 tokens
MIXED_RATIO = 10  # from here on, a ratio is nearer to 100 than to 1
ODD_RATIO = 5
_LOSSES = LOSSES | {"entropy", "squared", "absolute"}


@dataclass
class ScoredRun:
    """One arm and seed on one task."""

    scores: dict[str, float] = field(default_factory=dict)  # by example
    cells: dict[str, SheetCell] = field(default_factory=dict)

    @property
    def first(self) -> SheetCell:
        return next(iter(self.cells.values()))

    @cached_property
    def mean(self) -> float:
        return float(np.mean(list(self.scores.values())))

    @cached_property
    def largest(self) -> float:
        return max(map(abs, self.scores.values()))


@dataclass
class ScoredTask:
    name: str
    arms: dict[str, dict[str, ScoredRun]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(ScoredRun))
    )
    examples: dict[str, SheetCell] = field(default_factory=dict)  # where each first appears
    in_percent: bool = False  # written with the sign
    measure: str = ""  # the name of its column, where that names what is measured

    @property
    def runs(self) -> list[ScoredRun]:
        return [run for seeds in self.arms.values() for run in seeds.values()]

    @property
    def size(self) -> float:
        """The largest of the runs' means."""
        return max(abs(run.mean) for run in self.runs)

    def is_named(self, *vocabularies: set[str]) -> bool:
        return any(word in vocabulary for word in terms(self.full_name) for vocabulary in vocabularies)

    @property
    def full_name(self) -> str:
        return f"{self.name} {self.measure}"

    @property
    def point(self) -> float | None:
        """One point in 100, if the scores look like percentages or like fractions."""
        if self.in_percent:
            return 1
        largest = max(run.largest for run in self.runs)
        return next((full / 100 for full in (100, 1) if full / 10 <= self.size and largest <= full), None)

    def settings(self, arm: str) -> dict[str, set[str]]:
        """By column, the values that an arm's runs have."""
        found: dict[str, set[str]] = defaultdict(set)
        for column, value in (each for run in self.arms[arm].values() for each in run.first.settings):
            found[column] |= {value} - {""}
        return found

    @cached_property
    def clusters(self) -> NDArray[np.intp]:
        cells = (self.examples[example] for example in sorted(self.examples))
        labels = [f"c{cell.cluster}" if cell.cluster else f"e{cell.example}" for cell in cells]
        return np.unique(labels, return_inverse=True)[1]

    def paired_seeds(self, arm: str, control: str) -> tuple[list[str], list[str]]:
        """The seeds that both arms have, and a caution for each of the others."""
        shared = sorted(self.arms[arm].keys() & self.arms[control].keys())
        unpaired = [
            f"{run.first.place}: on task '{self.name}', '{has}' has seed {seed} and '{lacks}' does not"
            for has, lacks in ((arm, control), (control, arm))
            for seed, run in self.arms[has].items()
            if seed not in shared
        ]
        if not shared:
            hint = respelling(control, self.arms, "arm") or respelling(arm, self.arms, "arm")
            raise StudyError(f"{unpaired[0]}. Arms are paired by seed, and these share none.{hint}")
        return shared, [f"{problem}." for problem in unpaired]

    def matrix(self, arm: str, seeds: list[str]) -> Array:
        """An arm's scores, as seeds by examples."""
        examples = sorted(self.examples)
        for seed in seeds:
            if lacking := [example for example in examples if example not in self.arms[arm][seed].scores]:
                raise StudyError(
                    f"{self.examples[lacking[0]].place}: example '{lacking[0]}' of task '{self.name}' has no "
                    f"score for arm '{arm}', seed {seed}, which lacks {len(lacking)} of {len(examples)}. "
                    f"Every arm and seed must score the same examples.{respelling(arm, self.arms, 'arm')}"
                )
        return np.array([[self.arms[arm][seed].scores[example] for example in examples] for seed in seeds])


def collect(cells: list[SheetCell], unread: Collection[str], across: str) -> dict[str, ScoredTask]:
    """Gathers cells into tasks, refusing a missing label, a repeated score or an example in two clusters."""
    tasks: dict[str, ScoredTask] = {}
    for cell in cells:
        for label in LABELS:
            if not getattr(cell, label):
                raise StudyError(f"{cell.place}: the {label} is empty.")
        if cell.task not in tasks:
            tasks[cell.task] = ScoredTask(cell.task, measure=cell.column if across == "task" else "")
        task = tasks[cell.task]
        run = task.arms[cell.arm][cell.seed]
        if cell.example in run.cells:
            raise _scored_twice(cell, run.cells[cell.example], unread)
        run.cells[cell.example], run.scores[cell.example] = cell, score_of(cell)
        task.in_percent |= is_percentage(cell)
        first = task.examples.setdefault(cell.example, cell)
        if cell.cluster != first.cluster:
            raise StudyError(
                f"{cell.place}: example '{cell.example}' is in cluster '{cell.cluster}' here, and in "
                f"'{first.cluster}' at {first.place}."
            )
    check_notation(cells)
    return tasks


def _scored_twice(cell: SheetCell, earlier: SheetCell, unread: Collection[str]) -> StudyError:
    hint = ""
    if unread:
        hint = f" If one of the columns {quoted(unread)} tells them apart, name it 'task' or 'example'."
    return StudyError(
        f"{cell.place}: arm '{cell.arm}', seed {cell.seed}, task '{cell.task}', example '{cell.example}' was "
        f"already scored at {earlier.place}. Average repeats into one row.{hint}"
    )


def direction(task: ScoredTask, otherwise: bool | None) -> bool | None:
    """Whether higher is better: by the metric named, else as `otherwise` says, else if it is a score."""
    by_metric = of_metric(task.measure) or of_metric(task.name)
    if len(by_metric) == 1:
        return by_metric.pop()
    if otherwise is not None or by_metric:
        return otherwise
    # A column may measure anything, while a `task` names a data set, on which these are the scores.
    is_score = is_benchmark(task.measure) if task.measure else is_benchmark(task.name) or task.point
    return True if is_score else None


@dataclass(frozen=True)
class Margin:
    size: float
    basis: str


def default_margin(task: ScoredTask, control: str, higher_is_better: bool | None) -> Margin:
    """The margin of equivalence: one point where the scores look like points, and otherwise about 2%."""
    in_points = higher_is_better is not False or task.in_percent or task.is_named(ERROR_RATES)
    is_loss = task.is_named(_LOSSES) or not in_points
    if task.point and not is_loss:
        return Margin(task.point, "one point in 100" if task.point == 1 else "one point on a scale of 0 to 1")
    level = abs(fmean(run.mean for run in task.arms[control].values())) or task.size
    if is_loss and not task.is_named(PERPLEXITIES) and 1 <= level <= LARGEST_LOSS:
        return Margin(LOSS_MARGIN, "that of a loss in nats")
    return Margin(float(f"{LOSS_MARGIN * level:.2g}"), "2% of the control's mean")


def check_scale(task: ScoredTask) -> list[str]:
    """Refuses fractions beside percentages, and describes what may be another mix of units."""
    if task.in_percent:
        return []
    runs = sorted((run for run in task.runs if run.mean), key=lambda run: abs(run.mean))  # 0 fits any scale
    small, large = [run for run in runs if run.largest <= 1], [run for run in runs if run.largest > 1]
    if small and large and not task.is_named(_LOSSES):
        fraction, percentage = (median(abs(run.mean) for run in group) for group in (small, large))
        if percentage >= MIXED_RATIO * fraction and all(run.largest <= 100 for run in large):
            raise StudyError(
                f"{small[-1].first.place}: task '{task.name}' mixes two scales, 0 to 1 and 0 to 100: "
                f"{_described(small[-1])}, but {_described(large[-1])} ({large[-1].first.place}). Put them "
                "on one scale, or give --same-scale if they are."
            )
    for low, high in itertools.pairwise(runs):
        is_its_perplexity = task.is_named(_LOSSES) and _is_exponential(high.mean, low.mean)
        if abs(high.mean) >= ODD_RATIO * abs(low.mean) or is_its_perplexity:
            return [f"Task '{task.name}' may mix two scales: {_described(low)}, but {_described(high)}."]
    return _mixed_examples(task)


def _is_exponential(high: float, low: float) -> bool:
    return high > 2 * low > 0 and math.isclose(math.log(high), low, rel_tol=0.2)


def _mixed_examples(task: ScoredTask) -> list[str]:
    """Cautions of a gap just above 1, which scores that truly spread over 0 to 100 would not leave."""
    scores = [(run.scores[example], cell) for run in task.runs for example, cell in run.cells.items()]
    small = max((scored for scored in scores if 0 < scored[0] <= 1), default=None)
    large = min((scored for scored in scores if scored[0] > 1), default=None)
    if not (small and large and large[0] >= ODD_RATIO) or task.is_named(_LOSSES):
        return []
    return [
        f"Task '{task.name}' may mix two scales, 0 to 1 and 0 to 100: no score lies between {small[0]:g} "
        f"({small[1].place}) and {large[0]:g} ({large[1].place})."
    ]


def _described(run: ScoredRun) -> str:
    return f"'{run.first.arm}' scores {run.mean:.4g} on seed {run.first.seed}"
