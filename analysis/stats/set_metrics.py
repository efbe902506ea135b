"""Metrics of a whole set, such as a correlation, as one value for each example.

An example's value is the metric plus the example's influence on it. The values' mean is then the metric, and
to first order they vary as it does, so the crossed interval and paired differences apply to them unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from analysis.records import Measure

Column = NDArray[Any]  # one entry for each example
CORRELATION = "correlation points"  # from -100 to 100


@dataclass(frozen=True)
class SetMetric:
    # The right answers and the given ones, to a score; higher is better.
    of: Callable[[Column, Column], float]
    title: str = ""
    unit: str = "points"
    margin: float | None = None  # of equivalence; points have the sweep's
    influence: Callable[[Column, Column], Column] | None = None  # a closed form, in place of the jackknife

    def by_example(self, gold: Column, given: Column) -> Column:
        influence = (self.influence or self.jackknife)(gold, given)
        return self.of(gold, given) + influence - influence.mean()

    def measure(self, gold: ArrayLike, given: ArrayLike, clusters: ArrayLike, **fields: Any) -> Measure:
        """The metric as a probe returns it. `fields` are any others of `Measure`."""
        own: dict[str, Any] = {"title": self.title, "unit": self.unit, "margin": self.margin}
        fields = own | {"higher_is_better": True} | fields
        return Measure(self.by_example(np.asarray(gold), np.asarray(given)), clusters, **fields)

    def jackknife(self, gold: Column, given: Column) -> Column:
        """Examples with the same two answers share one evaluation, so classes need only a few."""
        if len(gold) == 1:
            return np.zeros(1)
        first, second = (_numbered(side) for side in (gold, given))
        _, one_of_each, kinds = np.unique(first * len(gold) + second, return_index=True, return_inverse=True)
        without = [self.of(np.delete(gold, at, 0), np.delete(given, at, 0)) for at in one_of_each]
        return (1 - len(gold)) * np.array(without, float)[kinds]


def _numbered(values: Column) -> Column:
    """A number for each distinct entry, which may be a vector."""
    return np.unique(values, return_inverse=True, axis=0 if values.ndim > 1 else None)[1].ravel()


def f1(gold: Column, given: Column) -> float:
    """Of class 1."""
    named = int((gold == 1).sum() + (given == 1).sum())
    return 200 * int(((gold == 1) & (given == 1)).sum()) / named if named else 0.0


def matthews(gold: Column, given: Column) -> float:
    """Of class numbers. As in scikit-learn, it is 0 when either side has one class only."""
    first, second = (np.bincount(side, minlength=max(gold.max(), given.max()) + 1) for side in (gold, given))
    size = len(gold)
    spread = float(size**2 - first @ first) * float(size**2 - second @ second)
    return 100 * float(size * (gold == given).sum() - first @ second) / spread**0.5 if spread else 0.0


def pearson(gold: Column, given: Column) -> float:
    """0 when either side is constant."""
    return 100 * float(np.mean(_standard(gold) * _standard(given)))


def spearman(gold: Column, given: Column) -> float:
    return pearson(_below(gold), _below(given))


def _pearson_influence(gold: Column, given: Column) -> Column:
    x, y = _standard(gold), _standard(given)
    return 100 * (x * y - np.mean(x * y) * (x**2 + y**2) / 2)


def _spearman_influence(gold: Column, given: Column) -> Column:
    """Pearson's on the ranks, plus what an example does by raising the rank of every greater one."""
    ranks = _below(gold), _below(given)
    influence, correlation = _pearson_influence(*ranks), pearson(*ranks)
    for own, other in (ranks, ranks[::-1]):
        if np.ptp(own):
            influence -= _below(own, (100 * _standard(other) - correlation * _standard(own)) / own.std())
    return influence


def _standard(values: Column) -> Column:
    if values.min() == values.max():
        return np.zeros(len(values))
    scaled = values / np.abs(values).max()  # or the squares could overflow
    return (scaled - scaled.mean()) / scaled.std()


def _below(values: Column, weights: Column | None = None) -> Column:
    """The share of the weight that lies below each value, with ties counted half: by default, its rank."""
    _, index = np.unique(values, return_inverse=True)
    tied = np.bincount(index, weights)
    return (np.cumsum(tied) - tied / 2)[index] / len(values)


F1 = SetMetric(f1, "F1")
MATTHEWS = SetMetric(matthews, "Matthews correlation", CORRELATION, 1.0)
PEARSON = SetMetric(pearson, "Pearson correlation", CORRELATION, 1.0, _pearson_influence)
SPEARMAN = SetMetric(spearman, "Spearman correlation", CORRELATION, 1.0, _spearman_influence)
