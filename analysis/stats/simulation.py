"""Measures the intervals' coverage and power where the truth is known: `python -m analysis.stats.simulation`.

A score is a threshold (accuracy) or a clipped line (F1) of a normal ability. An arm's ability on an example
sums the example's hardness, which both arms share, and the arm's own luck with the seed, with the example,
and with both together.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from analysis.stats.crossed import Array, estimate

CONTROL_ABILITY = 0.7
EXAMPLES = 1000
MEAN_CLUSTER = 5
SEED_COUNTS = (3, 5, 10)
SCORES = ("accuracy", "accuracy, clustered", "F1, clustered")
# Standard deviations of an arm's luck with the seed, with the example, and with both together.
NOISE = {
    "seeds": (0.08, 0.05, 0.1),
    "both": (0.035, 0.3, 0.2),
    "examples": (0.005, 0.6, 0.1),
    "residual": (0.002, 0.02, 0.5),
}


@dataclass(frozen=True)
class Scenario:
    noise: str
    scores: str
    seeds: int

    def expected(self, ability: float) -> float:
        """The mean score over all seeds and all examples."""
        spread = math.hypot(1, *NOISE[self.noise])
        if not self.scores.startswith("F1"):
            return 100 * float(special.ndtr(ability / spread))
        return 100 * spread * (_ramp((ability + 0.5) / spread) - _ramp((ability - 0.5) / spread))

    def ability_for(self, gap: float) -> float:
        target = self.expected(CONTROL_ABILITY) + gap
        return float(optimize.brentq(lambda ability: self.expected(ability) - target, -5, 5))

    def draw(self, ability: float, random: np.random.Generator) -> tuple[Array, np.ndarray]:
        """One study: the paired differences, seeds by examples, and the examples' clusters."""
        clusters = np.arange(EXAMPLES)
        if self.scores.endswith("clustered"):
            clusters = np.cumsum(random.random(EXAMPLES) < 1 / MEAN_CLUSTER)  # of geometric sizes

        def by_example() -> Array:
            return (random.normal(size=EXAMPLES + 1)[clusters] + random.normal(size=EXAMPLES)) / math.sqrt(2)

        seed, example, both = NOISE[self.noise]
        hardness, scores = by_example(), []
        for level in (ability, CONTROL_ABILITY):
            luck = random.normal(0, seed, (self.seeds, 1)) + random.normal(0, both, (self.seeds, EXAMPLES))
            latent = level + hardness + example * by_example() + luck
            scores.append(
                100.0 * (np.clip(latent + 0.5, 0, 1) if self.scores.startswith("F1") else latent > 0)
            )
        return scores[0] - scores[1], clusters

    def measure(self, gap: float, trials: int) -> tuple[float, float]:
        """The percentages of intervals that hold the true gap, and that exclude zero."""
        random, ability = np.random.default_rng(0), self.ability_for(gap)
        low, high = np.transpose([estimate(*self.draw(ability, random)).interval for _ in range(trials)])
        return 100 * float(np.mean((low <= gap) & (gap <= high))), 100 * float(
            np.mean((low > 0) | (high < 0))
        )


def _ramp(z: float) -> float:
    """The mean of max(z + N(0, 1), 0)."""
    return z * float(special.ndtr(z)) + math.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def main(trials: int = 2000) -> None:
    print("| Main noise | Scores | Seeds | Coverage, no gap | Coverage, gap of 4 | Power, gap of 4 |")
    print("|---|---|--:|--:|--:|--:|")
    for noise, scores, seeds in itertools.product(NOISE, SCORES, SEED_COUNTS):
        scenario = Scenario(noise, scores, seeds)
        (null, _), (coverage, power) = scenario.measure(0, trials), scenario.measure(4, trials)
        print(f"| {noise} | {scores} | {seeds} | {null:.1f} | {coverage:.1f} | {power:.0f} |", flush=True)


if __name__ == "__main__":
    main()
