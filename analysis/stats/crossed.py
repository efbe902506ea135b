"""A mean over seeds and examples, with an interval that covers the noise of both.

Every seed is scored on the same examples, so the design is crossed. The variance of the mean is that of the
seeds' means plus that of the clusters' means, less the seed-by-cluster residual, which both of them hold.

A few seeds can agree by chance, while the other arms show how much runs really vary. So a contrast's interval
is the wider of two: that from its own seeds, and that from the noise pooled over all the arms.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads `special` on first use, so that commands without statistics start sooner
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
ASSUMPTION = (
    "An interval assumes that the runs of all the arms together show how much a run can vary. It cannot "
    "allow for a kind of run that never occurred."
)
# Seeds that disagree on single examples can tie on the mean by chance, which must not close the interval.
# Holding them to the whole residual would make it too wide.
LEAST_OF_RESIDUAL = 0.05
# Of three ordinary seeds, one often lies far from the other two, so the gap must also be large in itself.
# Where seeds vary far more than examples do, three of them still cannot tell two modes from one wide mode.
GAP_IN_ERRORS = 6
GAP_IN_DEVIATIONS = 4
Array = NDArray[np.float64]


@dataclass(frozen=True)
class Noise:
    """What all the arms say of an estimate's variance between seeds."""

    variance: float = 0.0
    freedom: float = 1.0  # the degrees of freedom that each seed after the first adds


@dataclass(frozen=True)
class Estimate:
    mean: float
    seeds: int
    clusters: int
    seed_variance: float  # of one seed's mean on these examples; more seeds divide it
    example_variance: float  # of the mean, from the choice of examples; no number of seeds reduces it
    error_share: float = 1.0  # of any error rate; one look of several may spend only its own
    pooled: Noise = Noise()
    over_examples: bool = False  # it is of given weights, so its interval says nothing of other seeds

    @property
    def has_interval(self) -> bool:
        return self.seeds > 1 or self.over_examples

    @property
    def error(self) -> float:
        return max(error for error, _ in self._errors())

    def _errors(self) -> list[tuple[float, float]]:
        """The standard error and its degrees of freedom, by its own seeds and then by the pooled noise."""
        own = max(self.seeds - 1, 1)
        found = [self._error(self.seed_variance, own)]
        if self.pooled.variance:
            found.append(self._error(self.pooled.variance, self.pooled.freedom * own))
        return found

    def _error(self, seed_variance: float, seed_freedom: float) -> tuple[float, float]:
        """A standard error and Satterthwaite's degrees of freedom, with extra weight on the seeds' share.

        A few seeds that happen to agree would otherwise shrink the variance and raise the degrees of
        freedom at once, and with three seeds the interval would cover too rarely.
        """
        error = math.sqrt(seed_variance / self.seeds + self.example_variance)
        if not self.example_variance:
            return error, seed_freedom
        seed_part = seed_variance / self.seeds * (1 + 4 / seed_freedom)
        share = seed_part / (seed_part + self.example_variance)
        return error, 1 / (share**2 / seed_freedom + (1 - share) ** 2 / (self.clusters - 1))

    def half_width(self, alpha: float = ALPHA) -> float:
        level = 1 - alpha * self.error_share / 2
        return max(float(scipy.special.stdtrit(freedom, level)) * error for error, freedom in self._errors())

    @property
    def interval(self) -> tuple[float, float]:
        half = self.half_width()
        return self.mean - half, self.mean + half

    @property
    def p_different(self) -> float:
        return self._both_tails(abs(self.mean))

    def p_equivalent(self, margin: float) -> float:
        """The p value of equivalence, below 0.05 exactly when the 95% interval lies inside the margin."""
        if not self.error:
            return float(abs(self.mean) > margin)
        return self._both_tails(max(margin - abs(self.mean), 0))

    def _both_tails(self, distance: float) -> float:
        tails = [
            scipy.special.stdtr(freedom, -distance / error) for error, freedom in self._errors() if error
        ]
        return min(2 * float(max(tails)) / self.error_share, 1.0) if tails else float(distance == 0)

    def detectable(self, power: float = 0.8) -> float:
        """The smallest true difference that an uncorrected test would find with this probability."""
        errors, freedoms = np.transpose(self._errors())
        critical = scipy.special.stdtrit(freedoms, 1 - ALPHA / 2)
        return float(max(scipy.special.nctdtrinc(freedoms, 1 - power, critical) * errors))


def estimate(scores: Array, clusters: NDArray[np.integer]) -> Estimate:
    """The mean of scores or paired differences, seeds by examples. `clusters` labels the examples."""
    _, index, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    seeds, count = len(scores), len(sizes)
    means = scores.mean(axis=1)
    seed_variance = float(means.var(ddof=1)) if seeds > 1 else 0.0
    if count == 1:
        return Estimate(float(means.mean()), seeds, count, seed_variance, 0.0)
    # Examples weigh equally, so a cluster counts by its size: the linearised form of a ratio.
    totals = np.stack([np.bincount(index, weights=row) for row in scores - means[:, None]]) / sizes.mean()
    shared = totals.mean(axis=0)
    between = float((shared**2).sum()) / (count - 1)
    residual = float(((totals - shared) ** 2).sum()) / (max(seeds - 1, 1) * (count - 1))
    example_variance = max(between - residual / seeds, 0.0) / count
    seed_variance = max(seed_variance, LEAST_OF_RESIDUAL * residual / count)
    return Estimate(float(means.mean()), seeds, count, seed_variance, example_variance)


def pooled_noise(arms: Iterable[Mapping[Any, float]], weights: Sequence[float] = (1, -1)) -> Noise:
    """The seed variance of a weighted sum of arms, if each varied as these do. They give scores by seed.

    Where the weights cancel, so does the luck that arms share with a seed. The variance is then pooled over
    the differences of every two arms, so two arms alone keep their paired interval.
    """
    scored = list({frozenset(arm.items()): arm for arm in arms if len(arm) > 1}.values())  # copies are one
    seeds = list(dict.fromkeys(seed for arm in scored for seed in arm))
    series = np.array([[arm.get(seed, np.nan) for seed in seeds] for arm in scored], ndmin=2)
    independent = 1.0  # the share of the series that do not follow from the others
    if len(scored) and math.isclose(sum(weights), 0, abs_tol=1e-9):
        first, second = np.triu_indices(len(scored), 1)
        series, independent = (series[first] - series[second]) / math.sqrt(2), 2 / len(scored)
    series = series[np.isfinite(series).sum(axis=1) > 1]
    if not len(series):
        return Noise()
    freedoms = np.isfinite(series).sum(axis=1) - 1
    variance = np.average(np.nanvar(series, axis=1, ddof=1), weights=freedoms) * np.square(weights).sum()
    return Noise(float(variance), max(float(independent * freedoms.sum() / freedoms.max()), 1))


def error_over_examples(scores: Array, clusters: NDArray[np.integer]) -> float:
    """The standard error of one run's mean, pooled over the runs. `scores` is seeds by examples."""
    return math.sqrt(np.mean([estimate(run[None], clusters).example_variance for run in scores]))


def is_bimodal(seed_means: ArrayLike, example_error: float) -> bool:
    """Whether the widest gap between seeds dwarfs both the examples' noise and the spread on either side."""
    means = np.asarray(seed_means, dtype=np.float64)
    if len(means) < 3 or not example_error > 0:
        return False
    low, high = modes(means)
    deviation = math.sqrt((low.var() * len(low) + high.var() * len(high)) / (len(means) - 2))
    return bool(high[0] - low[-1] > max(GAP_IN_ERRORS * example_error, GAP_IN_DEVIATIONS * deviation))


def modes(seed_means: ArrayLike) -> list[Array]:
    """The seeds' means on either side of their widest gap."""
    ordered = np.sort(np.asarray(seed_means, dtype=np.float64))
    return np.split(ordered, [int(np.diff(ordered).argmax()) + 1])


def take_offs(
    arms: Sequence[Sequence[float]], error: float, higher_is_better: bool = True
) -> list[int | None]:
    """How many runs of each arm took off, given their scores. `error` is that of one run's score.

    A measure has a take-off where some arm is bimodal. Another arm is counted too, unless a run of it lies
    midway between the modes of that one. Then it gets None.
    """
    runs = [np.array(arm) if higher_is_better else -np.array(arm) for arm in arms]
    split = {index: modes(arm) for index, arm in enumerate(runs) if is_bimodal(arm, error)}
    if not split:
        return [None] * len(arms)
    widest = max(split.values(), key=lambda found: found[1][0] - found[0][-1])

    def count(arm: Array, low: Array, high: Array) -> int | None:
        reach = (high[0] - low[-1]) / 3
        stayed, rose = arm <= low[-1] + reach, arm >= high[0] - reach
        return int(rose.sum()) if arm.size and (stayed | rose).all() else None

    return [count(arm, *split.get(index, widest)) for index, arm in enumerate(runs)]


def spread_and_noise(means: Array) -> tuple[float, float]:
    """The standard deviation of the arms' means, and the pooled one of their seeds. Takes arms by seeds."""
    noise = math.sqrt((means - means[:, :1]).var(axis=1, ddof=1).mean())  # exactly 0 where seeds agree
    return float(means.mean(axis=1).std(ddof=1)), noise
