"""A group-sequential bound: when to look, how much of the 5% each look may spend, and when to stop.

The looks' error rates add up to the whole, so the bound holds however the looks are correlated. That
matters here, where they share their examples and have few degrees of freedom.
"""

import itertools
from collections.abc import Iterable, Sequence

from analysis.stats.verdicts import NO_VERDICT, SETTLED

FIRST_STAGE = 3  # two seeds can agree by chance
FEWEST_SEEDS = 5  # for two stages


def stage_sizes(seeds: int) -> list[int]:
    """The seeds run by the end of each stage. Each has about half as many again, and at least two more."""
    sizes = [FIRST_STAGE]
    while (following := max(sizes[-1] + 2, sizes[-1] * 3 // 2)) <= seeds - 2:
        sizes.append(following)
    return [*sizes, seeds]


def error_shares(sizes: Sequence[int]) -> list[float]:
    """By n of N seeds, (n / N)² is spent: little early, so that the last look keeps most of its power."""
    return [(size**2 - before**2) / sizes[-1] ** 2 for before, size in itertools.pairwise([0, *sizes])]


def is_settled(words: Iterable[str]) -> bool:
    """Whether to stop. A comparison that can get no verdict, as for lack of a pair head, holds nothing up."""
    judged = [word for word in words if word != NO_VERDICT]
    return bool(judged) and all(word in SETTLED for word in judged)
