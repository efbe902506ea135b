"""From the estimates of one table to its verdicts, corrected by Holm's method."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.stats.crossed import ALPHA, Estimate

BETTER, WORSE, EQUIVALENT, UNRESOLVED = "better", "worse", "equivalent", "unresolved"
NO_VERDICT, UNINFORMATIVE = "no verdict", "uninformative"
SETTLED = (BETTER, WORSE, EQUIVALENT)
MOST_SEEDS = 1000


@dataclass(frozen=True)
class Question:
    """Is this difference real, or too small to matter?"""

    estimate: Estimate
    margin: float
    higher_is_better: bool = True


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str = ""
    p: float | None = None  # of no difference, corrected

    @property
    def outcome(self) -> str:
        return self.word


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, running = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = max(running, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = running
    return adjusted


def judge(table: Sequence[Question | Verdict]) -> list[Verdict]:
    """A verdict for each row. A row that already is one passes through and costs the others no power."""
    asked = {i: row for i, row in enumerate(table) if isinstance(row, Question) and row.estimate.seeds > 1}
    different = holm([question.estimate.p_different for question in asked.values()])
    equivalent = holm([question.estimate.p_equivalent(question.margin) for question in asked.values()])
    verdicts = [row if isinstance(row, Verdict) else Verdict(NO_VERDICT, "one seed") for row in table]
    for (index, question), p, p_equivalent in zip(asked.items(), different, equivalent, strict=True):
        if p_equivalent < ALPHA:
            verdicts[index] = Verdict(EQUIVALENT, f"within ±{question.margin:g}", p)
        elif p < ALPHA:
            improves = (question.estimate.mean > 0) == question.higher_is_better
            verdicts[index] = Verdict(BETTER if improves else WORSE, "", p)
        else:
            verdicts[index] = Verdict(UNRESOLVED, _what_would_settle(question, ALPHA / len(asked)), p)
    return verdicts


def seeds_to_settle(question: Question, alpha: float) -> int | None:
    """The fewest seeds that would exclude zero or fit the margin, if the estimates held. None if none do."""
    found = question.estimate
    room = max(abs(found.mean), question.margin - abs(found.mean))
    counts = range(found.seeds + 1, MOST_SEEDS + 1)
    index = bisect.bisect_left(counts, True, key=lambda n: found.with_seeds(n).half_width(alpha) < room)
    return counts[index] if index < len(counts) else None


def _what_would_settle(question: Question, alpha: float) -> str:
    found = question.estimate
    if seeds := seeds_to_settle(question, alpha):
        advice = f"about {seeds} seeds would settle it"
    elif found.example_variance > found.seed_variance / MOST_SEEDS:
        advice = "the evaluation set is too small for any number of seeds"
    else:
        advice = f"more than {MOST_SEEDS:,} seeds would be needed"
    lost = min(found.p_different, found.p_equivalent(question.margin)) < ALPHA
    return f"settled only before correction; {advice}" if lost else advice
