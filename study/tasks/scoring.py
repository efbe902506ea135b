"""From guesses to answers, and from answers to the score of every example."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from analysis.records import Measure
from analysis.stats.set_metrics import Column
from study.errors import StudyError
from study.files.json_files import read_json_file
from study.records import digest
from study.tasks.base import Example, Guess, Task
from study.tasks.splits import TaskSplit
from study.tasks.tagging import Tagging

log = logging.getLogger(__name__)
_CONSTANTS_TRIED = 10
LOG_LOSS = "log-loss"

MetricScores = dict[str, dict[int, float]]  # by metric, then by the index of each example to which it applies


def score_answers(task: Task, examples: Sequence[Example], answers: Sequence[str]) -> MetricScores:
    """Every metric's score for each example."""
    whole = {
        name: dict(enumerate(metric.by_example(*_columns(task, examples, answers)).tolist()))
        for name, metric in task.set_metrics.items()
    }
    return whole | _score_each(task, examples, answers)


def primary_score(task: Task, examples: Sequence[Example], answers: Sequence[str]) -> float:
    """The headline metric of these answers."""
    if metric := task.set_metrics.get(task.primary):
        return _finite(metric.of(*_columns(task, examples, answers)), task, task.primary)
    scores = _score_each(task, examples, answers)
    if task.primary not in scores:
        known = ", ".join([*task.set_metrics, *scores])
        raise StudyError(f"{task.name}: its primary metric, '{task.primary}', is not among {known}.")
    return fmean(_finite(score, task, task.primary) for score in scores[task.primary].values())


def _score_each(task: Task, examples: Sequence[Example], answers: Sequence[str]) -> MetricScores:
    scores: MetricScores = defaultdict(dict)
    for index, (example, answer) in enumerate(zip(examples, answers, strict=True)):
        for metric, score in task.score(example, answer).items():
            scores[metric][index] = score
    return dict(scores)


def _columns(task: Task, examples: Sequence[Example], answers: Sequence[str]) -> list[Column]:
    gold = [example.answers[0] if example.answers else "" for example in examples]
    return [np.array([task.answer_value(answer) for answer in side]) for side in (gold, answers)]


def _finite(score: Any, task: Task, metric: str) -> float:
    if score is None or not math.isfinite(score):
        raise StudyError(
            f"{task.name}: its metric '{metric}' gave {score}, which is no score. "
            "A metric must give a number for any answers, even if they are all the same."
        )
    return float(score)


def answers_at(guesses: Sequence[Guess], threshold: float | None) -> list[str]:
    """The answers, of which those with more doubt than the threshold abstain."""
    return ["" if threshold is not None and guess.doubt > threshold else guess.answer for guess in guesses]


def best_threshold(task: Task, examples: Sequence[Example], guesses: Sequence[Guess]) -> float | None:
    """The doubt above which abstaining scores best, halfway between two that occur. None never abstains."""
    if not task.abstains:
        return None
    gains = sorted(
        (guess.doubt, task.score(example, guess.answer)[task.primary] - task.score(example, "")[task.primary])
        for example, guess in zip(examples, guesses, strict=True)
        if math.isfinite(guess.doubt)
    )
    if not gains:
        return 0.0
    doubts, totals = [gains[0][0] - 2], [0.0]
    for doubt, tied in groupby(gains, key=lambda gain: gain[0]):
        doubts.append(doubt)
        totals.append(totals[-1] + sum(gain for _, gain in tied))
    doubts.append(doubts[-1] + 2)
    best = totals.index(max(totals))
    return (doubts[best] + doubts[best + 1]) / 2


def trivial_scores(task: Task, examples: Sequence[Example]) -> dict[str, float]:
    """For each metric, the best of always giving one common answer, or none."""
    counts = Counter(answer for example in examples for answer in dict.fromkeys(example.answers))
    common = [answer for answer, _ in counts.most_common(_CONSTANTS_TRIED)]
    tried = [[constant] * len(examples) for constant in ["", *common, *task.constant_answers(examples)]]
    if isinstance(task, Tagging):  # whose answers are as long as their sentences
        tried = task.one_tag_answers(examples)
    best: dict[str, float] = defaultdict(float)
    for answers in tried:
        for metric, scores in _score_each(task, examples, answers).items():
            best[metric] = max(best[metric], round(fmean(scores.values()), 4))
    for name, whole in task.set_metrics.items():
        found = (
            whole.of(*_columns(task, examples, answers)) for answers in tried if answers[0] or not common
        )
        best[name] = round(max(_finite(score, task, name) for score in found), 4)
    shares = np.array(list(counts.values())) / counts.total()
    best.setdefault(LOG_LOSS, round(float(shares @ np.log(1 / shares)), 4))  # of the answers' frequencies
    return best


def measures_of(task: Task, split: TaskSplit, repeats: Sequence[MetricScores]) -> dict[str, Measure]:
    """Measures by metric, with each example's score averaged over the repeats."""
    trivial = trivial_scores(task, split.examples)
    shortcuts = {
        name: score_answers(task, split.examples, answers)
        for name, answers in task.shortcuts(split.examples).items()
    }
    measures = {}
    for metric, first in repeats[0].items():
        examples = [split.examples[index] for index in first]
        numbers: dict[str, int] = {}
        beside = {name: [round(each[metric][at], 4) for at in first] for name, each in shortcuts.items()}
        measures[metric] = Measure(
            scores=[fmean(_finite(each[metric][index], task, metric) for each in repeats) for index in first],
            clusters=[numbers.setdefault(example.passage, len(numbers)) for example in examples],
            examples=digest([example.texts, example.answers] for example in examples),
            split=split.name,
            trivial=trivial[metric.removesuffix("-at-zero")],
            basis=task.score_basis,
            shortcuts=beside or None,
            **_described(task, metric),
        )
    return measures


def _described(task: Task, metric: str) -> dict[str, Any]:
    if whole := task.set_metrics.get(metric):
        title = f"{task.title} {whole.title or metric}"
        return {"title": title, "unit": whole.unit, "higher_is_better": True, "margin": whole.margin}
    return {"unit": "nats"} if metric == LOG_LOSS else {}


def read_predictions(path: Path, task: Task, examples: Sequence[Example]) -> list[str]:
    """The answer to each example, from a JSON object of id to answer. A missing one is an error."""
    given = read_json_file(path, task.settings.encoding)
    if not isinstance(given, Mapping):
        raise StudyError(
            f'{path}: must be one JSON object of id to answer, such as {{"{examples[0].id}": "..."}}.'
        )
    if missing := [example for example in examples if example.id not in given]:
        raise StudyError(
            f"{path}: has no prediction for the id '{missing[0].id}' ({missing[0].place}); "
            f"{len(missing):,} of {len(examples):,} are missing."
        )
    if len(given) > len(examples):
        log.warning(
            f"{path}: {len(given) - len(examples):,} predictions are for no scored example, and do not count."
        )
    return [task.parse_answer(given[example.id], f"{path}, id '{example.id}'") for example in examples]
