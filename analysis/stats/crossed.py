"""A mean over seeds and examples, with an interval that covers the noise of both.

Every seed is scored on the same examples, so the design is crossed. The variance of the mean is that of the
seeds' means plus that of the clusters' means, less the seed-by-cluster residual, which both of them hold.
The interval covers too rarely where the seeds are bimodal, so the test for that is here too.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which loads `special` on first use, so that commands without statistics start sooner
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
# Seeds that disagree on single examples can tie on the mean by chance, which must not close the interval.
# Holding them to the whole residual would make it too wide.
LEAST_OF_RESIDUAL = 0.05
# Of three ordinary seeds, one often lies far from the other two, so the gap must also be large in itself.
# Where seeds vary far more than examples do, three of them still cannot tell two modes from one wide mode.
GAP_IN_ERRORS = 6
GAP_IN_DEVIATIONS = 4
Array = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    mean: float
    seeds: int
    clusters: int
    seed_variance: float  # of one seed's mean on these examples; more seeds divide it
    example_variance: float  # of the mean, from the choice of examples; no number of seeds reduces it
    error_share: float = 1.0  # of any error rate; one look of several may spend only its own

    @property
    def error(self) -> float:
        return math.sqrt(self.seed_variance / self.seeds + self.example_variance)

    @property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom, with extra weight on the seeds' share.

        A few seeds that happen to agree would otherwise shrink the variance and raise the degrees of
        freedom at once, and with three seeds the interval would cover too rarely.
        """
        seed_freedom = max(self.seeds - 1, 1)
        seed_part = self.seed_variance / self.seeds * (1 + 4 / seed_freedom)
        if not self.example_variance:
            return seed_freedom
        share = seed_part / (seed_part + self.example_variance)
        return 1 / (share**2 / seed_freedom + (1 - share) ** 2 / (self.clusters - 1))

    def half_width(self, alpha: float = ALPHA) -> float:
        return float(scipy.special.stdtrit(self.freedom, 1 - alpha * self.error_share / 2)) * self.error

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
        if not self.error:
            return float(distance == 0)
        return min(
            2 * float(scipy.special.stdtr(self.freedom, -distance / self.error)) / self.error_share, 1.0
        )

    def detectable(self, power: float = 0.8) -> float:
        """The smallest true difference that an uncorrected test would find with this probability."""
        critical = scipy.special.stdtrit(self.freedom, 1 - ALPHA / 2)
        return float(scipy.special.nctdtrinc(self.freedom, 1 - power, critical)) * self.error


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


def spread_and_noise(means: Array) -> tuple[float, float]:
    """The standard deviation of the arms' means, and the pooled one of their seeds. Takes arms by seeds."""
    noise = math.sqrt((means - means[:, :1]).var(axis=1, ddof=1).mean())  # exactly 0 where seeds agree
    return float(means.mean(axis=1).std(ddof=1)), noise
