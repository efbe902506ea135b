"""From the estimates of one family to its verdicts, corrected by Holm's method."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, unique

from analysis.stats.crossed import ALPHA, Estimate

MOST_SEEDS = 1000


class Outcome(StrEnum):
    """Its values are those of the tables' verdict columns."""

    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"
    UNRESOLVED = "unresolved"
    UNINFORMATIVE = "uninformative"
    NO_VERDICT = "no verdict"


BETTER, WORSE, EQUIVALENT, UNRESOLVED, UNINFORMATIVE, NO_VERDICT = Outcome
DIFFERENT = (BETTER, WORSE)
SETTLED = (BETTER, WORSE, EQUIVALENT)


@unique
class Cause(Enum):
    """Why a verdict is what it is. The values are the words, which only `Verdict.reason` reads."""

    NONE = ""
    WITHIN_MARGIN = "within ±{margin:g}"
    NEEDS_SEEDS = "about {seeds} seeds would settle it"
    NEEDS_TOO_MANY_SEEDS = f"more than {MOST_SEEDS:,} seeds would be needed"
    NEEDS_EXAMPLES = "the evaluation set is too small for any number of seeds"
    ONE_SEED = "one seed"
    OBSTACLE = "{obstacle}"
    STAGE_UNFINISHED = "stage {stage} is unfinished"
    FLOOR_UNBEATEN = "no arm is shown to beat {floor}"
    SAME_AS_CONTROL = "the control's own scores"
    SEEDS_TIE = "the seeds tie"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    cause: Cause = Cause.NONE
    facts: Mapping[str, object] = field(default_factory=dict)  # those that its cause names
    p: float | None = None  # of no difference, corrected
    lost_in_correction: Outcome | None = None  # what it would have been as a family of its own

    @property
    def reason(self) -> str:
        said = self.cause.value.format_map(self.facts)
        return (
            f"{self.lost_in_correction} only before correction; {said}" if self.lost_in_correction else said
        )

    def below_the_floor(self) -> "Verdict":
        """The same verdict where no arm beats the floor, so that more seeds are not what it needs."""
        if self.outcome is not UNRESOLVED:
            return self
        return replace(self, cause=Cause.FLOOR_UNBEATEN, facts={"floor": "the floor"})


@dataclass(frozen=True)
class Question:
    """Is this difference real, or too small to matter?"""

    estimate: Estimate
    margin: float
    higher_is_better: bool = True


def judge(family: Sequence[Question | Verdict], dropped: int = 0) -> list[Verdict]:
    """Gives a verdict for each row. One that already is a verdict stays, and costs the others no power.

    `dropped` comparisons have left the family, and still count in its correction.
    """
    asked = {i: row for i, row in enumerate(family) if isinstance(row, Question) and row.estimate.seeds > 1}
    different = holm([question.estimate.p_different for question in asked.values()], dropped)
    equivalent = holm(
        [question.estimate.p_equivalent(question.margin) for question in asked.values()], dropped
    )
    verdicts = [row if isinstance(row, Verdict) else Verdict(NO_VERDICT, Cause.ONE_SEED) for row in family]
    for (index, question), p, p_equivalent in zip(asked.items(), different, equivalent, strict=True):
        outcome = _settled(question, p, p_equivalent)
        if outcome is EQUIVALENT:
            verdicts[index] = Verdict(outcome, Cause.WITHIN_MARGIN, {"margin": question.margin}, p)
        elif outcome:
            verdicts[index] = Verdict(outcome, p=p)
        else:
            verdicts[index] = _unresolved(question, p, ALPHA / (len(asked) + dropped))
    return verdicts


def _settled(question: Question, p_different: float, p_equivalent: float) -> Outcome | None:
    if p_equivalent < ALPHA:
        return EQUIVALENT
    direction = BETTER if (question.estimate.mean > 0) == question.higher_is_better else WORSE
    return direction if p_different < ALPHA else None


def holm(p_values: Sequence[float], dropped: int = 0) -> list[float]:
    adjusted, running = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = max(running, min(1.0, (len(p_values) + dropped - rank) * p_values[index]))
        adjusted[index] = running
    return adjusted


def seeds_to_settle(question: Question, alpha: float) -> int | None:
    """The fewest seeds that would exclude zero or fit the margin, if the estimates held. None if none do."""
    found = question.estimate
    room = max(abs(found.mean), question.margin - abs(found.mean))
    counts = range(found.seeds + 1, MOST_SEEDS + 1)
    index = bisect.bisect_left(counts, True, key=lambda n: replace(found, seeds=n).half_width(alpha) < room)
    return counts[index] if index < len(counts) else None


def _unresolved(question: Question, p: float, alpha: float) -> Verdict:
    found = question.estimate
    if seeds := seeds_to_settle(question, alpha):
        cause = Cause.NEEDS_SEEDS
    elif found.example_variance > max(found.seed_variance, found.pooled.variance) / MOST_SEEDS:
        cause = Cause.NEEDS_EXAMPLES
    else:
        cause = Cause.NEEDS_TOO_MANY_SEEDS
    lost = _settled(question, found.p_different, found.p_equivalent(question.margin))
    return Verdict(UNRESOLVED, cause, {"seeds": seeds}, p, lost)
