"""How often the interval of a whole-set metric holds the truth: `python -m tests.tasks.set_coverage`.

An example has a normal truth. A run sees it through an error that all runs share, and through its arm's luck
with the example, with the seed, and with both together. Classes are thresholds of those, and gold scores come
in steps. Neighbouring examples form clusters. Every study draws new seeds and new examples.
"""

import itertools
import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from analysis.stats.crossed import estimate
from analysis.stats.set_metrics import F1, MATTHEWS, PEARSON, SPEARMAN
from study.tasks.entities import ENTITY_METRICS

# Each with the size of the dev set of CoLA, MRPC, STS-B or WNUT-17.
METRICS = {
    "matthews": (MATTHEWS, 1043),
    "f1": (F1, 408),
    "pearson": (PEARSON, 1500),
    "spearman": (SPEARMAN, 1500),
    "entity-f1": (ENTITY_METRICS["f1"], 1009),
}
ENTITIES = np.array([frozenset(each) for each in ((), (1,), (2,), (1, 2))])  # that a sentence may have
# Standard deviations of an arm's luck with the seed, with the example, and with both together.
NOISE = {"seeds": (0.1, 0.05, 0.1), "both": (0.04, 0.3, 0.3), "examples": (0.005, 0.6, 0.1)}
SIGNALS = (1.15, 1.0)  # of the arm and the control
MEAN_CLUSTER = 2
CLASS_0 = 0.3
HARD_CASES = {
    "100 examples": {"size": 100},
    "40 examples": {"size": 40},
    "1% of answers in class 0": {"answered_0": 0.01},
    "0.2% of answers in class 0": {"answered_0": 0.002},
}


@dataclass(frozen=True)
class Scenario:
    metric: str
    noise: str = "both"
    seeds: int = 5
    size: int = 0
    answered_0: float = CLASS_0

    def draw(self, size, seed_luck, random):
        """The gold answers, each arm's answers as seeds by examples, and the clusters."""
        if self.metric == "entity-f1":  # a sentence has two phrases, and those of class 0 are entities
            gold, arms, clusters = replace(self, metric="f1").draw(2 * size, seed_luck, random)
            gold, *arms = (ENTITIES[3 - each[..., ::2] - 2 * each[..., 1::2]] for each in (gold, *arms))
            return gold, arms, clusters[::2]
        clusters = np.cumsum(random.random(size) < 1 / MEAN_CLUSTER)

        def by_example():
            return (random.normal(size=size + 1)[clusters] + random.normal(size=size)) / np.sqrt(2)

        seed, example, both = NOISE[self.noise]
        truth, error, arms = by_example(), by_example(), []
        for signal, luck in zip(SIGNALS, seed_luck, strict=True):
            seen = (signal + seed * luck[:, None]) * truth + error + example * by_example()
            arms.append(
                (seen + random.normal(0, both, seen.shape)) / np.linalg.norm([signal, 1, example, both])
            )
        if self.metric in ("pearson", "spearman"):
            return np.round(25 * special.ndtr(truth)) / 5, arms, clusters
        classes = [(arm > special.ndtri(self.answered_0)).astype(int) for arm in arms]
        return (truth > special.ndtri(CLASS_0)).astype(int), classes, clusters

    def truth(self, population):
        """The arm's metric and its lead on a huge set, averaged over all seeds by quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(3)
        gold, arms, _ = self.draw(population, [nodes, nodes], np.random.default_rng(1))
        metric = METRICS[self.metric][0]
        arm, control = (np.average([metric.of(gold, run) for run in each], weights=weights) for each in arms)
        return arm, arm - control

    def coverage(self, trials=2000, population=2_000_000):
        """In percent, for one arm's score and for the paired difference."""
        (metric, size), truths = METRICS[self.metric], self.truth(population)
        random, held = np.random.default_rng(0), []
        for _ in range(trials):
            gold, arms, clusters = self.draw(self.size or size, random.normal(size=(2, self.seeds)), random)
            arm, control = (np.array([metric.by_example(gold, run) for run in each]) for each in arms)
            low, high = np.transpose([estimate(each, clusters).interval for each in (arm, arm - control)])
            held.append((low <= truths) & (truths <= high))
        return 100 * np.mean(held, axis=0)


def main():
    print("| Metric | Case | Seeds | Coverage of a score | Coverage of a difference |\n|---|---|--:|--:|--:|")
    for metric in sys.argv[1:] or METRICS:
        usual = itertools.product(NOISE, (3, 5, 10))
        cases = [(f"main noise: {noise}", Scenario(metric, noise, seeds)) for noise, seeds in usual]
        for label, changes in HARD_CASES.items():
            if "size" in changes or metric in ("matthews", "f1", "entity-f1"):
                cases.append((label, Scenario(metric, **changes)))
        for label, scenario in cases:
            score, difference = scenario.coverage()
            print(f"| {metric} | {label} | {scenario.seeds} | {score:.1f} | {difference:.1f} |", flush=True)


if __name__ == "__main__":
    main()
