"""What an arm's seeds say about trusting its interval: whether they are bimodal, and how noisy."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from analysis.stats.crossed import Array, estimate

ONE_SEED = "One seed gives no interval and no verdict."
TWO_SEEDS = "Two seeds can agree by chance, so an interval from two may be too narrow."
BIMODAL_MISLEADS = (
    "A mean describes neither, and with fewer than about ten seeds its intervals cover too rarely."
)
# Of three ordinary seeds, one often lies far from the other two, so the gap must also be large in itself.
# Where seeds vary far more than examples do, three of them still cannot tell two modes from one wide mode.
GAP_IN_ERRORS = 6
GAP_IN_DEVIATIONS = 4


def error_over_examples(scores: Array, clusters: NDArray[np.integer]) -> float:
    """The standard error of one run's mean, pooled over the runs. `scores` is seeds by examples."""
    return math.sqrt(np.mean([estimate(run[None], clusters).example_variance for run in scores]))


def is_bimodal(seed_means: ArrayLike, example_error: float) -> bool:
    """Whether the widest gap between seeds dwarfs both the examples' noise and the spread on either side."""
    means = np.asarray(seed_means, dtype=np.float64)
    if len(means) < 3 or not example_error > 0:
        return False
    low, high = _split(means)
    deviation = math.sqrt((low.var() * len(low) + high.var() * len(high)) / (len(means) - 2))
    return bool(high[0] - low[-1] > max(GAP_IN_ERRORS * example_error, GAP_IN_DEVIATIONS * deviation))


def bimodal_caution(subject: str, seed_means: ArrayLike) -> str:
    """Says that some seeds are bimodal. `subject` names the arm and measure, as in "nsp on SQuAD 1.1 F1"."""
    return f"The seeds of {subject} fall into two kinds: {modes(seed_means)}. {BIMODAL_MISLEADS}"


def modes(seed_means: ArrayLike) -> str:
    """Says how many seeds lie on either side of the widest gap, and where."""
    low, high = _split(np.asarray(seed_means, dtype=np.float64))
    return f"{len(low)} near {low.mean():.3g} and {len(high)} near {high.mean():.3g}"


def spread_and_noise(means: Array) -> tuple[float, float]:
    """The standard deviation of the arms' means, and the pooled one of their seeds. Takes arms by seeds."""
    noise = math.sqrt((means - means[:, :1]).var(axis=1, ddof=1).mean())  # exactly 0 where seeds agree
    return float(means.mean(axis=1).std(ddof=1)), noise


def _split(means: Array) -> list[Array]:
    ordered = np.sort(means)
    return np.split(ordered, [int(np.diff(ordered).argmax()) + 1])
