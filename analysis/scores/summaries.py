"""Leaves out the means, deviations and totals that a spreadsheet puts beside its scores.

The name is enough for a seed, an example or a task. An arm called `mean` or `max` may be a way of pooling,
and a task called `mean reward` a measure, so these must also equal that statistic of the others.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from operator import attrgetter
from statistics import fmean, median

from analysis.scores.sheet import LABELS, SheetCell, number_in
from analysis.scores.words import folded, words_of

Statistic = Callable[[Sequence[float]], float]
Scores = dict[tuple[str, ...], float]  # of one arm or task, by the other three labels

_MEANS = ("mean", "means", "avg", "ave", "average", "averages", "averaged", "overall", "macro", "all", "μ")
_STATISTICS: dict[str, Statistic] = {
    **dict.fromkeys(_MEANS, fmean),
    **dict.fromkeys(("max", "maximum", "best"), max),
    **dict.fromkeys(("min", "minimum", "worst"), min),
    "median": median,
    "sum": sum,
}
_SPREADS = {"std", "stdev", "stddev", "stderr", "sd", "sem", "deviation", "ci", "iqr", "±"}
_OTHER_SUMMARIES = {"total", "totals", "subtotal", "summary", "aggregate", "count", "range", "micro"}
_OTHER_SUMMARIES |= {"se", "var", "variance", "σ", "diff", "difference", "delta", "δ", "gain", "improvement"}
_SUMMARIES = {*_STATISTICS, *_SPREADS, *_OTHER_SUMMARIES}
_TELLING = _SUMMARIES - {"all"}  # which also names the one example of a run
_ALSO_METHODS = {*_STATISTICS, "micro"}
_FILLERS = {"of", "over", "across", "the", "and", "grand", "weighted", "dev", "n", "score", "scores"}
_FILLERS |= {"seeds", "runs", "tasks", "arms", "examples", "row", "column"}
_SPELLED_OUT = re.compile(r"\b(st(andard|d)? (dev(iation)?|err(or)?)|s [de])\b")


def without_summaries(cells: list[SheetCell], control: str) -> tuple[list[SheetCell], list[str]]:
    """The cells that are scores of runs, and a note for each label that was left out or is in doubt."""
    notes = []
    for label, find in (("seed", _seeds), ("example", _examples), ("task", _tasks), ("arm", _arms)):
        summaries = find(cells)
        if label == "arm":
            summaries = [cell for cell in summaries if folded(cell.arm) != folded(control)]
        names = {
            getattr(cell, label) or cell.arm or cell.task or cell.example: cell for cell in summaries[::-1]
        }
        notes += [
            f"{cell.place}: '{name}' is taken for a summary, not {'an' if label[0] in 'ae' else 'a'} "
            f"{label}, and is left out."
            for name, cell in reversed(names.items())
        ]
        left_out = set(summaries)
        cells = [cell for cell in cells if cell not in left_out]
    doubtful = [arm for arm in dict.fromkeys(cell.arm for cell in cells) if _is_summary(arm)]
    return cells, notes + [
        f"'{arm}' is compared as an arm: it is named like a summary, but its scores sum up no other arms."
        for arm in doubtful
        if folded(arm) != folded(control)
    ]


def _words(label: str) -> set[str]:
    return set(_SPELLED_OUT.sub("std", " ".join(words_of(label))).split())


def _is_summary(label: str) -> bool:
    """Whether a label names a summary: `Avg.` and `mean of 3 runs` do, but not `avg_loss` or `sum-12`."""
    words = _words(label)
    counts = {word for word in words if word.isdecimal() and words & {*_FILLERS, "ci"}}
    return bool(words & _SUMMARIES) and words <= _SUMMARIES | _FILLERS | counts


def _spread_subject(label: str) -> set[str]:
    """The words `rte` of `rte_std`; none where the label names no spread."""
    words = _words(label)
    return words - _SPREADS if words & _SPREADS else set()


def _seeds(cells: list[SheetCell]) -> list[SheetCell]:
    """The cells whose seed is a summary: any word among numbered seeds, or a blank beside `mean`."""
    seeds = {cell.seed for cell in cells}
    numbered = {seed for seed in seeds if re.search(r"\d", seed)}
    named = {seed for seed in seeds if _words(seed) & _SUMMARIES or seed in ("25%", "50%", "75%")}
    if len(numbered - named) > 1:
        named |= seeds - numbered - {""}
    return [
        cell
        for cell in cells
        if cell.seed in named or not cell.seed and _words(f"{cell.arm} {cell.task} {cell.example}") & _TELLING
    ]


def _examples(cells: list[SheetCell]) -> list[SheetCell]:
    examples: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        examples[cell.task][cell.example] = None
    named = {task: _named_summaries(labels) for task, labels in examples.items()}
    return [cell for cell in cells if cell.example in named[cell.task]]


def _named_summaries(labels: Collection[str]) -> set[str]:
    """The labels that name summaries. If all do, as with `mean` and `std`, the first mean is the score."""
    named = [label for label in labels if _is_summary(label)]
    if named and len(named) == len(labels):
        named.remove(next((label for label in named if _words(label) & set(_MEANS)), named[0]))
    return set(named)


def _tasks(cells: list[SheetCell]) -> list[SheetCell]:
    tasks = dict.fromkeys(cell.task for cell in cells)
    measures = [_words(task) for task in tasks if not _spread_subject(task)]
    named = _named_summaries(tasks)
    named |= {task for task in tasks if (of := _spread_subject(task)) and any(of <= m for m in measures)}
    named |= _computed([cell for cell in cells if cell.task not in named], "task")
    return [cell for cell in cells if cell.task in named]


def _arms(cells: list[SheetCell]) -> list[SheetCell]:
    arms = {cell.arm for cell in cells}
    named = {arm for arm in arms if _is_summary(arm) and not _words(arm) <= _ALSO_METHODS}
    subjects = [words for arm in arms if (words := _words(arm) - set(_MEANS))]
    named |= {arm for arm in arms if _spread_subject(arm) in subjects}
    named |= _computed([cell for cell in cells if cell.arm not in named], "arm")
    return [cell for cell in cells if cell.arm in named]


def _computed(cells: list[SheetCell], label: str) -> set[str]:
    """The arms or tasks whose every score is, to its rounding, the statistic that their name mentions."""
    names = {getattr(cell, label) for cell in cells}
    suspects = {name for name in names if _words(name) & _STATISTICS.keys()}
    if not suspects:
        return set()
    position = attrgetter(*(other for other in LABELS if other != label))
    scores: dict[str, Scores] = defaultdict(dict)
    for cell in cells:
        if not math.isnan(score := number_in(cell.written)):
            scores[getattr(cell, label)][position(cell)] = score
    # Another suspect may be among the things summed up, or be a summary itself.
    candidates = (names - suspects, {name for name in names if not _is_summary(name)}, names)
    return {
        name
        for name in suspects
        for word in _words(name) & _STATISTICS.keys()
        for parts in candidates
        if _sums_up(scores[name], [scores[part] for part in parts - {name}], _STATISTICS[word])
    }


def _sums_up(summary: Scores, parts: list[Scores], statistic: Statistic) -> bool:
    beside = [[part[position] for part in parts if position in part] for position in summary]
    if min(map(len, beside), default=0) < 2:
        return False
    decimals = max(len(format(Decimal(f"{score:.6g}"), "f").partition(".")[2]) for score in summary.values())
    rounding = 1.001 * 10**-decimals if decimals else 0.5
    return all(
        abs(score - statistic(others)) <= rounding
        for score, others in zip(summary.values(), beside, strict=True)
    )
