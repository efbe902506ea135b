"""A sweep that runs in stages, under a group-sequential bound: when to look, at what level, and when to stop.

The looks' error rates add up to at most 5%, so the bound holds however the looks are correlated. That
matters here, where they share their examples and have few degrees of freedom.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from analysis.contrasts import Contrast
from analysis.measures import Metric
from analysis.stats.crossed import ALPHA
from analysis.stats.verdicts import NO_VERDICT, SETTLED, Outcome
from analysis.sweeps import Sweep
from analysis.words import listed

# Where half of an arm's runs take off, six seeds are all of one kind in 3% of sweeps, and seven in 1.6%.
FIRST_STAGE = 7
SPENT = 0.75  # of the error rate; the rest allows for those sweeps, which no interval can tell
FEWEST_SEEDS = 5


def stage_sizes(seeds: int) -> list[int]:
    """The seeds run by the end of each stage. Each has about half as many again, and at least two more."""
    if seeds < FIRST_STAGE + 2:
        return [seeds]
    sizes = [FIRST_STAGE]
    while (following := sizes[-1] * 3 // 2) <= seeds - 2:
        sizes.append(following)
    return [*sizes, seeds]


def error_shares(sizes: Sequence[int]) -> list[float]:
    """Each stage's share of the error rate, most of which is spent late."""
    # A sweep whose stages were fixed with an earlier first look keeps the levels that went with them.
    spent, power = (SPENT, 3) if sizes[0] >= FIRST_STAGE else (1, 2)
    by_then = [spent * (size / sizes[-1]) ** power for size in (0, *sizes)]
    return [now - before for before, now in itertools.pairwise(by_then)]


def is_settled(outcomes: Iterable[Outcome]) -> bool:
    """Whether to stop. A comparison that can get no verdict, as for lack of a pair head, holds nothing up."""
    judged = [outcome for outcome in outcomes if outcome is not NO_VERDICT]
    return bool(judged) and all(outcome in SETTLED for outcome in judged)


@dataclass(frozen=True)
class Stage:
    number: int  # from 1
    error_share: float
    seeds: int  # how many a look needs
    not_begun: list[int]  # its seeds that the sweep does not list, as when single runs went ahead of it


def present_stage(sweep: Sweep) -> Stage:
    assert sweep.stages
    index = sweep.stages.holding(sweep.seeds)
    lacking = [
        seed for seed in sweep.stages.seeds_of(index) if seed not in (*sweep.seeds, *sweep.dropped_seeds)
    ]
    return Stage(index + 1, error_shares(sweep.stages.sizes)[index], len(sweep.seeds) + len(lacking), lacking)


def bounding_stage(sweep: Sweep, metric: Metric) -> Stage | None:
    """The present stage, if the sweep has stages and decides on this measure, or once did."""
    deciding = [each.measure for each in (sweep.stages, sweep.primary) if each]
    return present_stage(sweep) if sweep.stages and metric.name in deciding else None


class StageState(StrEnum):
    UNFINISHED = "unfinished"  # the stage has runs to finish
    OPEN = "open"  # the next stage is due
    SETTLED = "settled"
    EXHAUSTED = "exhausted"
    UNDECIDABLE = "undecidable"


@dataclass(frozen=True)
class Standing:
    """Where a sweep in stages is, or where it stopped."""

    state: StageState
    stage: int  # from 1
    stages: list[int]  # the seeds run by the end of each
    level: float  # the error rate that this stage may spend
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state not in (StageState.UNFINISHED, StageState.OPEN)

    @property
    def sentence(self) -> str:
        where = f"stage {self.stage} of {len(self.stages)}"
        where += f", with {self.stages[self.stage - 1]} of {self.stages[-1]} seeds"
        return f"It {'stopped after' if self.has_ended else 'is at'} {where}: {self.reason}."


def standing_of(sweep: Sweep, rows: Sequence[Contrast]) -> Standing | None:
    """Where a sweep stands, given its judged contrasts on the primary measure. None if it has no stages."""
    if sweep.stages is None:
        return None
    stage, sizes = present_stage(sweep), sweep.stages.sizes
    state, reason = _state(sweep, stage, rows, is_last=stage.number == len(sizes))
    return Standing(state, stage.number, sizes, ALPHA * stage.error_share, reason)


def _state(sweep: Sweep, stage: Stage, rows: Sequence[Contrast], is_last: bool) -> tuple[StageState, str]:
    runs = [run for arm in sweep.arms for each in filter(None, (arm, arm.untrained)) for run in each.runs]
    statuses = {run.status(step) for run in runs for step in run.steps}
    if "failed" in statuses:
        return StageState.UNFINISHED, "a run failed, so it goes no further until that run succeeds"
    if stage.not_begun:
        return StageState.UNFINISHED, f"it lacks seed {', '.join(map(str, stage.not_begun))}"
    if "missing" in statuses:
        return StageState.UNFINISHED, "some of the stage's runs have yet to finish"
    if sweep.primary is None:
        return StageState.UNDECIDABLE, "the sweep no longer names a primary measure"
    if is_settled(row.outcome for row in rows):
        which = " that can have a verdict" if any(row.outcome is NO_VERDICT for row in rows) else ""
        return StageState.SETTLED, f"every comparison on the primary measure{which} is settled"
    if not (left := [row for row in rows if row.outcome not in (*SETTLED, NO_VERDICT)]):
        why = "; ".join(dict.fromkeys(row.verdict.reason for row in rows)) or "no run has a score on it"
        return StageState.UNDECIDABLE, f"the primary measure can get no verdict ({why})"
    outcomes, arms = listed({row.outcome: None for row in left}, "or"), listed(row.title for row in left)
    still = f"the primary measure is still {outcomes} for {arms}"
    if is_last:
        return StageState.EXHAUSTED, f"the listed seeds ran out, and {still}"
    return StageState.OPEN, f"{still}, so the next stage is due"
