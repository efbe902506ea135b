"""What a number of seeds could detect, judging by the runs that exist."""

from pathlib import Path
from statistics import fmean
from typing import Any

from analysis.contrasts import difference
from analysis.measures import headline
from analysis.stats.crossed import Estimate
from analysis.sweeps import load_sweep


def smallest_detectable(root: Path, manifest: dict[str, Any], seeds: int) -> dict[str, float]:
    """By measure, the smallest difference from the control that `seeds` seeds find with 80% power.

    It needs the control and one other arm on two seeds. The noise is averaged over the arms that have them.
    """
    sweep = load_sweep(root, manifest)
    found = {}
    for spec in headline(sweep.arms) if seeds > 1 else []:
        estimates = (difference(spec, arm, sweep.control, sweep.margins).estimate for arm in sweep.arms[1:])
        if usable := [estimate for estimate in estimates if estimate and estimate.seeds > 1]:
            seed_variance = fmean(estimate.seed_variance for estimate in usable)
            example_variance = fmean(estimate.example_variance for estimate in usable)
            pooled = Estimate(0, seeds, usable[0].clusters, seed_variance, example_variance)
            found[spec.name] = pooled.detectable()
    return found
