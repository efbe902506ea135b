"""Cells gathered by task, arm and seed, and two arms paired by seed and example."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from analysis.errors import StudyError
from analysis.scores.cells import SheetCell, check_notation, is_percentage, quoted, respelling, score_of
from analysis.scores.layouts import LABELS
from analysis.stats.crossed import Array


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

    @property
    def runs(self) -> list[ScoredRun]:
        return [run for seeds in self.arms.values() for run in seeds.values()]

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
        return shared, [f"{problem}, so it is left out of their comparison." for problem in unpaired]

    def matrix(self, arm: str, seeds: list[str]) -> Array:
        """Seeds by examples."""
        examples = sorted(self.examples)
        for seed in seeds:
            if lacking := [example for example in examples if example not in self.arms[arm][seed].scores]:
                raise StudyError(
                    f"{self.examples[lacking[0]].place}: example '{lacking[0]}' of task '{self.name}' has no "
                    f"score for arm '{arm}', seed {seed}, which lacks {len(lacking)} of {len(examples)}. "
                    f"Every arm and seed must score the same examples.{respelling(arm, self.arms, 'arm')}"
                )
        return np.array([[self.arms[arm][seed].scores[example] for example in examples] for seed in seeds])


def collect(cells: list[SheetCell], unread_columns: Sequence[str]) -> dict[str, ScoredTask]:
    tasks: dict[str, ScoredTask] = {}
    for cell in cells:
        for label in LABELS:
            if not getattr(cell, label):
                raise StudyError(f"{cell.place}: the {label} is empty.")
        task = tasks.get(cell.task) or tasks.setdefault(cell.task, ScoredTask(cell.task))
        run = task.arms[cell.arm][cell.seed]
        if cell.example in run.cells:
            raise _scored_twice(cell, run.cells[cell.example], unread_columns)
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


def _scored_twice(cell: SheetCell, earlier: SheetCell, unread_columns: Sequence[str]) -> StudyError:
    hint = f" If one of the columns {quoted(unread_columns)} tells them apart, name it 'task' or 'example'."
    return StudyError(
        f"{cell.place}: arm '{cell.arm}', seed {cell.seed}, task '{cell.task}', example '{cell.example}' was "
        f"already scored at {earlier.place}. Average repeats into one row.{hint * bool(unread_columns)}"
    )
