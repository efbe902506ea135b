"""Does a pair head tell a dialogue's order where knowing who speaks cannot? Run this in results/small.

A swap puts one speaker twice in a row only if the pair has an odd number of turns. At the other boundaries
the `speakers` shortcut gives the true and the false pair one answer, and so scores exactly 50.
"""

from pathlib import Path

import numpy as np

from analysis.stats.crossed import estimate
from analysis.sweeps import read_manifest

for arm in read_manifest(Path("manifests/dialogues.json")).arms:
    if by_seed := arm.scores("own/swapped"):
        speakers = arm.runs[0].measures["speakers/swapped"]
        scores = np.stack([measure.scores for measure in by_seed.values()])
        for name, chosen in {"tell": speakers.scores != 50, "cannot tell": speakers.scores == 50}.items():
            found = estimate(scores[:, chosen], speakers.clusters[chosen])
            low, high = found.interval
            where = f"at the {chosen.mean():.0%} of boundaries where speakers {name}"
            print(f"{arm.name}: {found.mean:.1f} [{low:.1f}, {high:.1f}] {where}")
