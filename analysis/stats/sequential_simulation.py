"""Measures the sequential bound where the truth is known: `python -m analysis.stats.sequential_simulation`.

Every study is decided three ways: in stages under the bound, once with all its seeds, and by looking after
each stage with no bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis.stages import error_shares, is_settled, stage_sizes
from analysis.stats.crossed import Estimate
from analysis.stats.simulation import TAKE_OFF_CHANCES, Scenario, against_control
from analysis.stats.verdicts import BETTER, EQUIVALENT, WORSE, Outcome, Question, judge

SEEDS = 10
MARGIN = 2.0
Look = Sequence[Estimate]  # one for each arm, less the control
# A gap on the margin is where a false "equivalent" is likeliest.
ONE_ARM: list[Sequence[float]] = [(0,), (MARGIN,), (4,), (8,), (16,)]
THREE_ARMS: list[Sequence[float]] = [(0, 0, 0), (0, MARGIN, 8), (MARGIN, MARGIN, MARGIN), (8, 8, 16)]


@dataclass(frozen=True)
class Rates:
    false: float  # the percentage of studies with any false verdict
    settled: float  # and with every comparison settled
    seeds: float  # run, on average


def decide(looks: Sequence[Look], shares: Sequence[float]) -> tuple[list[Outcome], int]:
    """The verdicts at the look where it stops, and the seeds run by then."""
    for look, share in zip(looks, shares, strict=True):
        questions = [Question(replace(found, error_share=share), MARGIN) for found in look]
        if is_settled(outcomes := [verdict.outcome for verdict in judge(questions)]):
            break
    return outcomes, look[0].seeds


def is_false(outcome: Outcome, gap: float) -> bool:
    return {BETTER: gap <= 0, WORSE: gap >= 0, EQUIVALENT: abs(gap) >= MARGIN}.get(outcome, False)


def simulate(scenario: Scenario, gaps: Sequence[float], trials: int) -> dict[str, Rates]:
    random, sizes = np.random.default_rng(0), stage_sizes(scenario.seeds)
    abilities, studies = [scenario.ability_for(gap) for gap in gaps], []
    for _ in range(trials):
        *arms, clusters = scenario.draw_arms(abilities, random)
        studies.append([against_control(*(arm[:size] for arm in arms), clusters) for size in sizes])
    ways = {"staged": error_shares(sizes), "fixed": [1.0], "unbounded": [1.0] * len(sizes)}
    found = {}
    for name, shares in ways.items():
        ends = (decide(looks[-len(shares) :], shares) for looks in studies)
        rows = [
            (100 * any(map(is_false, outcomes, gaps)), 100 * is_settled(outcomes), n) for outcomes, n in ends
        ]
        found[name] = Rates(*np.mean(rows, axis=0).tolist())
    return found


def _print_table(labels: str, cases: Sequence[tuple[str, Scenario, Sequence[float]]], trials: int) -> None:
    print(f"| {labels} | Gaps | False | With ten | With no bound | Settled | With ten | Seeds run |")
    print("|---|---|" + "--:|" * 6)
    for label, scenario, gaps in cases:
        staged, fixed, unbounded = simulate(scenario, gaps, trials).values()
        false = f"{staged.false:.1f} | {fixed.false:.1f} | {unbounded.false:.1f}"
        rest = f"{staged.settled:.0f} | {fixed.settled:.0f} | {staged.seeds:.1f}"
        print(f"| {label} | {', '.join(f'{gap:g}' for gap in gaps)} | {false} | {rest} |", flush=True)


def main(trials: int = 2000) -> None:
    cases = {"seeds": ONE_ARM + THREE_ARMS, "both": ONE_ARM + THREE_ARMS}
    cases |= {"examples": ONE_ARM[:2], "residual": ONE_ARM[:3] + THREE_ARMS[1:3]}
    unimodal = [
        (noise, Scenario(noise, "accuracy, clustered", SEEDS), gaps)
        for noise in cases
        for gaps in cases[noise]
    ]
    bimodal = [
        (f"{arm:.0%} and {control:.0%}", Scenario("both", "accuracy", SEEDS, (arm, control)), gaps)
        for arm, control in TAKE_OFF_CHANCES
        for gaps in ((0,), (MARGIN,), (8,))
    ]
    _print_table("Main noise", unimodal, trials)
    print()
    _print_table("Take off: arm and control", bimodal, trials)


if __name__ == "__main__":
    main()
