"""How often an interval from a few of the published ten seeds on generated text holds the gap of all ten.

python -m tests.subsets
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from analysis.contrasts import difference
from analysis.measures import Metric, metrics_of
from analysis.stats.crossed import Estimate, Noise, estimate, pooled_noise
from analysis.stats.verdicts import EQUIVALENT, Question, judge
from analysis.sweeps import Sweep, read_sweeps

STUDY = Path(__file__).parents[1] / "results" / "small"


@dataclass(frozen=True)
class Rates:
    """Percentages of the subsets: the mean over the contrasts, and two of the worst contrast."""

    contrasts: int
    coverage: float
    worst_coverage: float
    worst_false_equivalence: float


@cache
def ten_seed_sweeps() -> list[Sweep]:
    return [sweep for sweep in read_sweeps(STUDY) if sweep.generated and len(sweep.seeds) == 10]


def by_example(sweep: Sweep, metric: Metric, seeds: tuple[int, ...]) -> Iterator[Estimate]:
    """Each arm less the control, as the report of a sweep with these seeds alone has it."""
    arms = [replace(arm, runs=[run for run in arm.runs if run.seed in seeds]) for arm in sweep.arms]
    control, *others = (replace(arm, peers=[each.runs for each in arms]) for arm in arms)
    return filter(None, (difference(metric, arm, control, sweep.margins).estimate for arm in others))


def by_run(sweep: Sweep, metric: Metric, seeds: tuple[int, ...]) -> Iterator[Estimate]:
    """The same from one score for each run, as `study compare` has it."""
    scored = filter(None, (arm.scores(metric.name) for arm in sweep.arms))
    control, *others = arms = [{seed: scores[seed].value for seed in seeds} for scores in scored]
    pooled = pooled_noise(arms)
    for arm in others:
        gaps = np.array([[arm[seed] - control[seed]] for seed in seeds])
        yield replace(estimate(gaps, np.zeros(1, int)), pooled=pooled)


def rates(count: int, estimates=by_run, pooled: bool = True) -> Rates:
    """A measure's contrasts are judged as one family, as those of a primary measure are."""
    covered, false = defaultdict(list), defaultdict(list)
    for sweep in ten_seed_sweeps():
        for metric in metrics_of(sweep):
            gaps = [found.mean for found in estimates(sweep, metric, tuple(sweep.seeds))]
            margin = metric.margin(sweep.margins)
            for seeds in itertools.combinations(sweep.seeds, count):
                family = [
                    e if pooled else replace(e, pooled=Noise()) for e in estimates(sweep, metric, seeds)
                ]
                verdicts = judge([Question(found, margin) for found in family])
                for arm, (gap, found, verdict) in enumerate(zip(gaps, family, verdicts, strict=True)):
                    covered[sweep, metric, arm].append(abs(found.mean - gap) <= found.half_width())
                    false[sweep, metric, arm].append(verdict.outcome is EQUIVALENT and abs(gap) > margin)
    coverage, wrong = (100 * np.mean(list(each.values()), axis=1) for each in (covered, false))
    return Rates(len(coverage), *map(float, (coverage.mean(), coverage.min(), wrong.max())))


if __name__ == "__main__":
    for count, (way, pooled) in itertools.product(
        (2, 3, 5), [(by_run, False), (by_run, True), (by_example, True)]
    ):
        print(count, "seeds", way.__name__, "pooled" if pooled else "paired", rates(count, way, pooled))
