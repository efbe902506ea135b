"""No verdict may rest on held-out text that was seen.

A corpus that keeps its near-duplicates has test documents with a copy in another split. A settled verdict
stands only if the other documents give it too, with much the same difference.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.comparability import Obstacle, Reason
from analysis.contrasts import Contrast
from analysis.stats.crossed import estimate
from analysis.stats.verdicts import SETTLED, Question, Verdict, judge

MOST_SEEN = 0.5  # of the examples; beyond it the rest are no fair sample of the text


def judge_unseen(
    family: Sequence[Contrast], questions: Sequence[Question | Verdict], dropped: int = 0
) -> list[Verdict]:
    """Judges a family, and withholds each settled verdict that near-copies could have moved."""
    verdicts, seen = judge(questions, dropped), [_seen(row) for row in family]
    if not any(each.any() for each in seen):
        return verdicts
    again = [_without(*each) for each in zip(family, seen, questions, strict=True)]
    for at, other in enumerate(judge(again, dropped)):
        before, after = questions[at], again[at]
        if isinstance(before, Verdict) or not seen[at].any():
            continue
        if isinstance(after, Verdict):
            verdicts[at] = after
            continue
        holds = other.outcome is verdicts[at].outcome and not _has_moved(before, after)
        if verdicts[at].outcome in SETTLED and not holds:
            verdicts[at] = _obstacle(seen[at]).verdict
    return verdicts


def _seen(row: Contrast) -> np.ndarray:
    """For each example, whether it comes from a document that some arm has a near-copy of."""
    documents = [n for side in row.sides if side.arm for n in side.arm.seen_in(row.metric.step)]
    first = next(iter(row.sides[0].scores.values()), None)
    return np.isin(first.clusters, documents) if first and documents else np.zeros(0, bool)


def _without(row: Contrast, seen: np.ndarray, question: Question | Verdict) -> Question | Verdict:
    if isinstance(question, Verdict) or not seen.any():
        return question
    if seen.mean() > MOST_SEEN:
        return _obstacle(seen).verdict
    seeds = sorted(set.intersection(*(set(side.scores) for side in row.sides)))
    scores = np.array([sum(side.weight * side.scores[seed].scores for side in row.sides) for seed in seeds])
    found = estimate(scores[:, ~seen], row.sides[0].scores[seeds[0]].clusters[~seen])
    bounded = replace(found, error_share=question.estimate.error_share, pooled=question.estimate.pooled)
    return replace(question, estimate=bounded)


def _has_moved(before: Question, after: Question) -> bool:
    """Whether the interval that is printed misses the difference on unseen text."""
    return abs(after.estimate.mean - before.estimate.mean) > max(before.estimate.half_width(), before.margin)


def _obstacle(seen: np.ndarray) -> Obstacle:
    return Obstacle(Reason.SEEN, f"{seen.sum():,} of {seen.size:,} examples have one in another split")
