"""The study's statistics on anyone's scores: one row for each arm, seed, task and example."""

import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from analysis.errors import StudyError
from analysis.stats.crossed import estimate
from analysis.stats.verdicts import Question, judge

logger = logging.getLogger(__name__)

COLUMNS = ("arm", "seed", "task", "example", "score")
LARGEST_SCORE = 1e100  # squares of anything larger could overflow
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Sheet = dict[str, tuple[str, float]]  # one arm and seed: each example's place in the file, and its score


@dataclass
class _Task:
    name: str
    arms: dict[str, dict[str, Sheet]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(dict)))
    clusters: dict[str, tuple[str, str]] = field(default_factory=dict)


def compare_scores(
    rows: Iterable[tuple[str, Mapping[str, Any]]],
    source: str,
    control: str,
    margin: float | None = None,
    lower_is_better: Collection[str] | None = None,
) -> list[dict[str, Any]]:
    """Each arm against the control, on each task. `rows` are (place, values).

    `lower_is_better` names tasks; an empty collection means all of them.
    """
    tasks = _collect(rows)
    if not tasks:
        raise StudyError(f"{source}: there are no scores below the header.")
    control = _find(source, "arm", control, {arm: None for task in tasks.values() for arm in task.arms})
    lower = {_find(source, "task", name, tasks) for name in lower_is_better or ()}
    table = []
    for task in tasks.values():
        higher = lower_is_better is None or (bool(lower) and task.name not in lower)
        table += _questions(task, control, _default_margin(task) if margin is None else margin, higher)
    if not table:
        raise StudyError(f"{source}: every row belongs to the control, so there is nothing to compare.")
    verdicts = judge([question for _, question in table])
    return [
        row | {"verdict": verdict.word, "reason": verdict.reason, "p": verdict.p}
        for (row, _), verdict in zip(table, verdicts, strict=True)
    ]


def _collect(rows: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, _Task]:
    tasks: dict[str, _Task] = {}
    numbers = _Numbers()
    for place, values in rows:
        arm, seed, name, example = (_label(place, column, values[column]) for column in COLUMNS[:4])
        seed = re.sub(r"^0*(\d+)(?:[.,]0*)?$", r"\1", seed)  # spreadsheets write 1 as 1.0
        task = tasks.get(name) or tasks.setdefault(name, _Task(name))
        sheet = task.arms[arm][seed]
        if example in sheet:
            raise StudyError(
                f"{place}: arm '{arm}', seed {seed}, task '{name}', example '{example}' was already "
                f"scored at {sheet[example][0]}. Average repeats into one row."
            )
        sheet[example] = place, numbers.read(place, name, values["score"])
        cluster = _text(values.get("cluster"))
        first_place, first = task.clusters.setdefault(example, (place, cluster))
        if cluster != first:
            raise StudyError(
                f"{place}: example '{example}' is in cluster '{cluster}' here, and in '{first}' at "
                f"{first_place}."
            )
    numbers.check()
    return tasks


def _text(value: Any) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def _label(place: str, column: str, value: Any) -> str:
    text = _text(value)
    if not text:
        raise StudyError(f"{place}: the {column} is empty.")
    return text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class _Numbers:
    """Reads scores as people write them, and refuses a file in which they could mean two things."""

    def __init__(self) -> None:
        self.seen: dict[tuple[str, str], tuple[str, Any]] = {}  # the first place of each way of writing

    def read(self, place: str, task: str, given: Any) -> float:
        written = _folded(_label(place, "score", given)).replace("−", "-")
        text = {"true": "1", "false": "0"}.get(written) or written.removesuffix("%").rstrip()
        number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not abs(number) < LARGEST_SCORE:
            raise StudyError(f"{place}: the score {str(given)[:40]!r} is not a usable number.")
        if "," in text:
            self.seen.setdefault(("thousands" if _THOUSANDS.fullmatch(text) else "comma", ""), (place, given))
        if number:
            self.seen.setdefault(("percent" if written.endswith("%") else "plain", task), (place, given))
        return number

    def check(self) -> None:
        if ("thousands", "") in self.seen and ("comma", "") not in self.seen:
            place, given = self.seen["thousands", ""]
            raise StudyError(
                f"{place}: the comma in {given!r} may mark decimals or thousands. Write "
                f"{given.replace(',', '.')} or {given.replace(',', '')}."
            )
        for (style, task), (place, given) in self.seen.items():
            if style == "percent" and ("plain", task) in self.seen:
                other_place, other = self.seen["plain", task]
                raise StudyError(
                    f"{place}: {given!r} is a percentage, but {other!r} at {other_place} is not. "
                    "Write one task's scores in one way."
                )


def _find(source: str, what: str, wanted: str, known: Collection[str]) -> str:
    close = [name for name in known if name.casefold() == wanted.strip().casefold()]
    if wanted in known or len(close) == 1:
        return wanted if wanted in known else close[0]
    raise StudyError(f"{source}: there is no {what} '{wanted}'. Found: {', '.join(list(known)[:30])}.")


def _default_margin(task: _Task) -> float:
    """One point. On scores from 0 to 1, a margin of 1 would call everything equivalent."""
    sheets = (sheet for seeds in task.arms.values() for sheet in seeds.values())
    return 0.01 if all(abs(score) <= 1 for sheet in sheets for _, score in sheet.values()) else 1.0


def _questions(
    task: _Task, control: str, margin: float, higher_is_better: bool
) -> list[tuple[dict[str, Any], Question]]:
    if control not in task.arms:
        place, _ = next(iter(task.clusters.values()))
        raise StudyError(f"{place}: task '{task.name}' has no scores for the control, '{control}'.")
    examples = sorted(task.clusters)
    labels = [f"c{task.clusters[e][1]}" if task.clusters[e][1] else f"e{e}" for e in examples]
    clusters = np.unique(labels, return_inverse=True)[1]
    if not clusters.any():
        logger.warning(
            "Task '%s' has one example or cluster: its intervals cover seed noise only.", task.name
        )
    table = []
    for arm in (arm for arm in task.arms if arm != control):
        seeds = _paired_seeds(task, arm, control)
        ours, theirs = (_matrix(task, name, seeds, examples) for name in (arm, control))
        found = estimate(ours - theirs, clusters)
        low, high = found.interval if found.seeds > 1 else (None, None)
        row = {"task": task.name, "arm": arm, "control": control, "mean": float(ours.mean())}
        row |= {"control_mean": float(theirs.mean()), "difference": found.mean, "low": low, "high": high}
        row |= {"seeds": found.seeds, "examples": len(examples), "clusters": found.clusters, "margin": margin}
        table.append((row, Question(found, margin, higher_is_better)))
    return table


def _paired_seeds(task: _Task, arm: str, control: str) -> list[str]:
    shared = sorted(task.arms[arm].keys() & task.arms[control].keys())
    for has, lacks in ((arm, control), (control, arm)):
        for seed, sheet in task.arms[has].items():
            if seed not in shared:
                place, _ = next(iter(sheet.values()))
                message = f"{place}: on task '{task.name}', '{has}' has seed {seed} and '{lacks}' does not"
                if not shared:
                    raise StudyError(f"{message}. Arms are paired by seed, and these share none.")
                logger.warning("%s, so it is left out of their comparison.", message)
    return shared


def _matrix(task: _Task, arm: str, seeds: list[str], examples: list[str]) -> np.ndarray:
    for seed in seeds:
        if lacking := [example for example in examples if example not in task.arms[arm][seed]]:
            twins = [other for other in task.arms if other != arm and _folded(other) == _folded(arm)]
            hint = f" Is '{twins[0]}' the same arm, spelled another way?" if twins else ""
            raise StudyError(
                f"{task.clusters[lacking[0]][0]}: example '{lacking[0]}' of task '{task.name}' has no "
                f"score for arm '{arm}', seed {seed}, which lacks {len(lacking)} of {len(examples)}. "
                f"Every arm and seed must score the same examples.{hint}"
            )
    return np.array([[task.arms[arm][seed][example][1] for example in examples] for seed in seeds])
