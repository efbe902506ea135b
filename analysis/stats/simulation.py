"""Measures the intervals' coverage and power where the truth is known: `python -m analysis.stats.simulation`.

A score is a threshold (accuracy) or a clipped line (F1) of a normal ability. An arm's ability on an example
sums the example's hardness, which both arms share, and the arm's own luck with the seed, with the example,
and with both together. A run may also take off, which adds a fixed step to its ability.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from analysis.stats.crossed import (
    ALPHA,
    Array,
    Estimate,
    Noise,
    error_over_examples,
    estimate,
    is_bimodal,
    pooled_noise,
)

CONTROL_ABILITY = 0.7
EXAMPLES = 1000
MEAN_CLUSTER = 5
SEED_COUNTS = (3, 5, 10)
ARM_COUNTS = (3, 5)
SCORES = ("accuracy", "accuracy, clustered", "F1, clustered")
# Standard deviations of an arm's luck with the seed, with the example, and with both together.
NOISE = {
    "seeds": (0.08, 0.05, 0.1),
    "both": (0.035, 0.3, 0.2),
    "examples": (0.005, 0.6, 0.1),
    "residual": (0.002, 0.02, 0.5),
}
TAKE_OFF_STEP = 0.4  # about ten points of accuracy
TAKE_OFF_CHANCES = ((0.5, 0.0), (0.2, 0.0), (0.5, 0.5))


@dataclass(frozen=True)
class Scenario:
    noise: str
    scores: str
    seeds: int
    take_off: tuple[float, float] = (0.0, 0.0)  # the chance that a run of the arm, and of the control, does
    step: float = TAKE_OFF_STEP

    def expected(self, ability: float, chance: float) -> float:
        """The mean score over all seeds and all examples, where a run takes off with this chance."""
        return (1 - chance) * self._mean_score(ability) + chance * self._mean_score(ability + self.step)

    def _mean_score(self, ability: float) -> float:
        spread = math.hypot(1, *NOISE[self.noise])
        if not self.scores.startswith("F1"):
            return 100 * float(special.ndtr(ability / spread))
        return 100 * spread * (_ramp((ability + 0.5) / spread) - _ramp((ability - 0.5) / spread))

    def ability_for(self, gap: float) -> float:
        arm, control = self.take_off
        target = self.expected(CONTROL_ABILITY, control) + gap
        return float(optimize.brentq(lambda ability: self.expected(ability, arm) - target, -5, 5))

    def draw(self, ability: float, random: np.random.Generator) -> tuple[Array, np.ndarray]:
        """One study: the paired differences, seeds by examples, and the examples' clusters."""
        arm, control, clusters = self.draw_arms(ability, random)
        return arm - control, clusters

    def draw_arms(
        self, ability: float | Sequence[float], random: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """An arm for each ability, then the control, then the clusters."""
        clusters = np.arange(EXAMPLES)
        if self.scores.endswith("clustered"):
            clusters = np.cumsum(random.random(EXAMPLES) < 1 / MEAN_CLUSTER)  # of geometric sizes

        def by_example() -> Array:
            return (random.normal(size=EXAMPLES + 1)[clusters] + random.normal(size=EXAMPLES)) / math.sqrt(2)

        seed, example, both = NOISE[self.noise]
        hardness, scores = by_example(), []
        arms = [(level, self.take_off[0]) for level in np.atleast_1d(ability)]
        for level, chance in [*arms, (CONTROL_ABILITY, self.take_off[1])]:
            luck = random.normal(0, seed, (self.seeds, 1)) + random.normal(0, both, (self.seeds, EXAMPLES))
            if chance:
                luck += self.step * (random.random((self.seeds, 1)) < chance)
            latent = level + hardness + example * by_example() + luck
            scores.append(
                100.0 * (np.clip(latent + 0.5, 0, 1) if self.scores.startswith("F1") else latent > 0)
            )
        return *scores, clusters

    def measure(self, gap: float, trials: int) -> tuple[float, float]:
        """The percentages of intervals that hold the true gap, and that exclude zero."""
        random, ability = np.random.default_rng(0), self.ability_for(gap)
        low, high = np.transpose([estimate(*self.draw(ability, random)).interval for _ in range(trials)])
        return 100 * float(np.mean((low <= gap) & (gap <= high))), 100 * float(
            np.mean((low > 0) | (high < 0))
        )

    def power_lost(self, gap: float, arms: int, trials: int) -> float:
        """The percentage of studies of several arms in which pooling their noise alone hides a gap."""
        random, abilities = np.random.default_rng(0), [self.ability_for(gap)] * (arms - 1)
        found = (against_control(*self.draw_arms(abilities, random))[0] for _ in range(trials))
        lost = [replace(each, pooled=Noise()).p_different < ALPHA <= each.p_different for each in found]
        return 100 * float(np.mean(lost))

    def bimodal_rate(self, trials: int) -> float:
        """The percentage of studies in which the arm's seeds are called bimodal."""
        random = np.random.default_rng(0)
        studies = (self.draw_arms(CONTROL_ABILITY, random) for _ in range(trials))
        said = [
            is_bimodal(arm.mean(axis=1), error_over_examples(arm, clusters)) for arm, _, clusters in studies
        ]
        return 100 * float(np.mean(said))


def against_control(*drawn: np.ndarray) -> list[Estimate]:
    """Each arm of `draw_arms` less the control, as the report estimates it."""
    *arms, control, clusters = drawn
    pooled = pooled_noise(dict(enumerate(arm.mean(axis=1))) for arm in (*arms, control))
    return [replace(estimate(arm - control, clusters), pooled=pooled) for arm in arms]


def _ramp(z: float) -> float:
    """The mean of max(z + N(0, 1), 0)."""
    return z * float(special.ndtr(z)) + math.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _print_table(labels: str, rows: list[tuple[str, Scenario]], trials: int) -> None:
    print(f"| {labels} | Seeds | Coverage, no gap | Coverage, gap of 4 | Power, gap of 4 |")
    print("|---|---|--:|--:|--:|--:|")
    for label, scenario in rows:
        (null, _), (coverage, power) = scenario.measure(0, trials), scenario.measure(4, trials)
        print(f"| {label} | {scenario.seeds} | {null:.1f} | {coverage:.1f} | {power:.0f} |", flush=True)


def _print_power_lost(trials: int) -> None:
    print(f"| Main noise | Arms | {' | '.join(f'Power lost, {seeds} seeds' for seeds in SEED_COUNTS)} |")
    print("|---|--:|" + "--:|" * len(SEED_COUNTS))
    for noise, arms in itertools.product(NOISE, ARM_COUNTS):
        lost = (Scenario(noise, "accuracy", seeds).power_lost(4, arms, trials) for seeds in SEED_COUNTS)
        print(f"| {noise} | {arms} | {' | '.join(f'{each:.1f}' for each in lost)} |", flush=True)


def _print_bimodal_rates(trials: int) -> None:
    print(f"| Main noise | Step | {' | '.join(f'{seeds} seeds' for seeds in SEED_COUNTS)} |")
    print("|---|--:|" + "--:|" * len(SEED_COUNTS))
    for noise, step in [*((noise, 0.0) for noise in NOISE), ("both", TAKE_OFF_STEP), ("both", 1.0)]:
        scenarios = (Scenario(noise, "accuracy", seeds, (0.5, 0.0), step) for seeds in SEED_COUNTS)
        points = Scenario(noise, "accuracy", 1, step=step).expected
        rates = " | ".join(f"{scenario.bimodal_rate(trials):.1f}" for scenario in scenarios)
        print(f"| {noise} | {points(CONTROL_ABILITY, 1) - points(CONTROL_ABILITY, 0):.0f} | {rates} |")


def main(trials: int = 2000) -> None:
    unimodal = [
        (f"{noise} | {scores}", Scenario(noise, scores, seeds))
        for noise, scores, seeds in itertools.product(NOISE, SCORES, SEED_COUNTS)
    ]
    bimodal = [
        (f"{arm:.0%} | {control:.0%}", Scenario("both", "accuracy", seeds, (arm, control)))
        for (arm, control), seeds in itertools.product(TAKE_OFF_CHANCES, SEED_COUNTS)
    ]
    _print_table("Main noise | Scores", unimodal, trials)
    print()
    _print_table("Arm takes off | Control takes off", bimodal, trials)
    print()
    _print_power_lost(trials)
    print()
    _print_bimodal_rates(trials)


if __name__ == "__main__":
    main()
