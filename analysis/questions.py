"""A sweep's question is fixed once it has scores. This says how it has been amended since."""

from analysis.sweeps import Sweep
from analysis.words import listed


def amendments(sweep: Sweep) -> list[str]:
    """As clauses, how the question differs from the one that stood when its first scores came."""
    seeds = (("added", sweep.late_seeds), ("dropped", sweep.dropped_seeds))
    return [f"seed {listed(some)} was {fate}" for fate, some in seeds if some]
