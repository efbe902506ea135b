"""A contrast is a weighted sum of arms on one measure, paired by seed and by example.

Most are one arm less another. Here each gets its estimate; `analysis.ledger` gives it its verdict.
"""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from analysis.arms import Arm, Run, Scores
from analysis.comparability import Obstacle, Reason, evidence, obstacle, recorded
from analysis.measures import HEADS, Metric, measure_names
from analysis.stats.crossed import Estimate, Noise, error_over_examples, estimate, pooled_noise, take_offs
from analysis.stats.verdicts import NO_VERDICT, Outcome, Verdict
from analysis.sweeps import Sweep
from analysis.words import difference_in_words

Margins = Mapping[str, float]  # by unit
LEAST_ERROR = 1.0  # in points; near 100 the examples' error is so small that any gap would be a take-off


class ContrastKind(Enum):
    DIFFERENCE = auto()  # one arm less another
    FLOOR = auto()  # an arm less its floor
    MAIN_EFFECT = auto()
    INTERACTION = auto()
    GAP = auto()  # an effect at one rung of a ladder less that at another
    INTERVENTION = auto()  # an arm's score without a cue less that with it


@dataclass(frozen=True)
class Side:
    """One term of a contrast: an arm, or a baseline that is no arm."""

    weight: float
    title: str
    scores: Scores
    arm: Arm | None = None


@dataclass(eq=False, kw_only=True)
class Contrast:
    metric: Metric
    kind: ContrastKind
    arm: Arm  # that of its first side
    sides: list[Side]
    terms: frozenset[tuple[float, Hashable]]  # each weight, with what names its scores in any sweep
    estimate: Estimate | None
    obstacle: Obstacle | None
    margin: float
    # What is compared with what: by name in files for programs, and by title for readers.
    label: str
    title: str
    against: str
    against_title: str
    # Only the ledger sets these.
    withheld: Verdict | None = None  # what stands in for a test
    verdict: Verdict = Verdict(NO_VERDICT)
    owner: str = ""  # the sweep that its verdict comes from
    amendments: Sequence[str] = ()  # to that sweep's question, after it had scores

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome

    @property
    def key(self) -> Hashable:
        return self.metric.name, self.terms

    @property
    def mirror(self) -> Hashable:
        """The key of the same contrast the other way round."""
        return self.metric.name, frozenset((-weight, scores) for weight, scores in self.terms)

    @property
    def is_sequential(self) -> bool:
        return bool(self.estimate and self.estimate.error_share < 1)

    @property
    def size(self) -> str:
        """The estimate as a sentence gives it, by which the page also knows what those words open."""
        return difference_in_words(self.estimate, self.metric.unit) if self.estimate else ""


def mean_of(scores: Scores) -> float | None:
    return float(np.mean([measure.value for measure in scores.values()])) if scores else None


def combine(terms: Sequence[tuple[float, Scores]], pooled: Noise | None) -> Estimate | None:
    """Estimates a weighted sum on the seeds that all terms have. None without shared seeds and examples.

    Without `pooled`, the seeds are averaged as if they were one model, and the interval is over examples.
    """
    seeds = sorted(set.intersection(*(set(scores) for _, scores in terms)))
    measures = [scores[seed] for _, scores in terms for seed in seeds]
    if len({(measure.examples, measure.size) for measure in measures}) != 1:
        return None
    rows = [sum(weight * scores[seed].scores for weight, scores in terms) for seed in seeds]
    if pooled is None:
        found = estimate(np.mean(rows, axis=0)[None], measures[0].clusters)
        return replace(found, over_examples=found.clusters > 1)
    return replace(estimate(np.array(rows), measures[0].clusters), pooled=pooled)


def noise_of(measure: str, weights: Sequence[tuple[float, Arm]], less: str = "") -> Noise:
    """The noise of a weighted sum of arms, pooled over their sweeps. `less` is a measure to subtract."""
    trained = [(weight, arm) for weight, arm in weights if arm.peers]  # a floor has no pretraining to vary
    bases = {each.basis for _, arm in trained for each in arm.scores(measure).values()}

    def by_seed(runs: Sequence[Run]) -> dict[int, float]:
        scored = {run.seed: run.measures for run in runs if run.measures.keys() >= {measure, less or measure}}
        return {
            seed: found[measure].value - (found[less].value if less else 0)
            for seed, found in scored.items()
            if found[measure].basis in bases
        }

    peers = (runs for _, arm in trained for runs in arm.peers)
    return pooled_noise(map(by_seed, peers), [weight for weight, _ in trained])


def score_of(arm: Arm, metric: Metric) -> Estimate | None:
    """An arm's own mean score. That of one checkpoint has an interval over examples."""
    scores = arm.distinct_scores(metric.name)
    is_one_model = arm.is_checkpoint and len(scores) == 1
    return combine([(1, scores)], None if is_one_model else noise_of(metric.name, [(1, arm)]))


def took_off(metric: Metric, arms: Sequence[Arm]) -> dict[Arm, int]:
    """How many runs of each arm took off. Empty unless the measure is in points and shows a take-off."""
    scored = [list(arm.scores(metric.name).values()) for arm in arms]
    if metric.unit != "points" or not any(scored):
        return {}
    errors = (error_over_examples(runs[0].scores[None], runs[0].clusters) for runs in scored if runs)
    means = [[run.value for run in runs] for runs in scored]
    counts = take_offs(means, max(LEAST_ERROR, *errors), metric.higher_is_better)
    return {arm: count for arm, count in zip(arms, counts, strict=True) if count is not None}


def contrast(
    kind: ContrastKind,
    metric: Metric,
    weights: Sequence[tuple[float, Arm]],
    margins: Margins,
    baselines: Sequence[Side] = (),
    pooled: Noise | None = None,
) -> Contrast:
    """Estimates a weighted sum of arms and baselines. It is named as its first side against its last."""
    arms = [arm for _, arm in weights]
    sides = [*(Side(weight, arm.title, arm.scores(metric.name), arm) for weight, arm in weights), *baselines]
    paired = set.intersection(*(set(side.scores) for side in sides))
    terms = ((side.weight, evidence(metric, side.arm, paired) if side.arm else side.title) for side in sides)
    blocked = obstacle(recorded(metric, arms, [side.scores for side in baselines]))
    means_nothing = blocked and blocked.not_comparable
    given_weights = blocked and blocked.reason is Reason.ONE_CHECKPOINT
    pooled = None if given_weights else pooled or noise_of(metric.name, weights)
    found = None if means_nothing else combine([(side.weight, side.scores) for side in sides], pooled)
    return Contrast(
        metric=metric,
        kind=kind,
        arm=arms[0],
        sides=sides,
        terms=frozenset(terms),
        estimate=replace(found, seeds=1) if found and blocked and blocked.is_one_seed else found,
        obstacle=blocked,
        margin=metric.margin(margins),
        label=arms[0].name,
        title=arms[0].title,
        against=baselines[-1].title if baselines else arms[-1].name,
        against_title=sides[-1].title,
    )


def difference(metric: Metric, arm: Arm, control: Arm, margins: Margins) -> Contrast:
    return contrast(ContrastKind.DIFFERENCE, metric, [(1, arm), (-1, control)], margins)


def effects(sweep: Sweep, metric: Metric) -> list[Contrast]:
    """A factorial's main effects and interactions, each level against its factor's first."""
    found = []
    for order in range(1, len(sweep.factors) + 1):
        for factors in itertools.combinations(sweep.factors, order):
            for levels in itertools.product(*(factor.values[1:] for factor in factors)):
                changes = {f.name: (f.values[0], level) for f, level in zip(factors, levels, strict=True)}
                found.append(_effect(sweep, metric, changes))
    return [row for row in found if row]


def _effect(sweep: Sweep, metric: Metric, changes: Mapping[str, tuple[object, object]]) -> Contrast | None:
    """The effect of moving some factors between two levels, averaged over the others. It needs every arm."""
    others = math.prod(len(factor.values) for factor in sweep.factors if factor.name not in changes)
    weights = [
        (math.prod(-1 if arm.levels[name] == ends[0] else 1 for name, ends in changes.items()) / others, arm)
        for arm in reversed(sweep.arms)
        if all(arm.levels[name] in ends for name, ends in changes.items())
    ]
    if len(weights) != others * 2 ** len(changes):
        return None
    titles = {
        (name, repr(arm.levels[name])): arm.level_titles[name] for _, arm in weights for name in changes
    }
    label = " × ".join(f"{name} ({first} → {level})" for name, (first, level) in changes.items())
    title = " × ".join(" → ".join(titles[name, repr(end)] for end in ends) for name, ends in changes.items())
    kind, against = (
        (ContrastKind.MAIN_EFFECT, "main effect")
        if len(changes) == 1
        else (ContrastKind.INTERACTION, "interaction")
    )
    row = contrast(kind, metric, weights, sweep.margins)
    return replace(row, label=label, title=title, against=against, against_title=against)


def interventions(sweep: Sweep, metrics: Sequence[Metric]) -> list[Contrast]:
    """Each pair score after a cue was taken out of the text, less that before."""
    found = (
        _intervention(metric, name, arm, sweep.margins)
        for metric in metrics
        for name in measure_names(sweep.arms)
        if metric.group in HEADS and name.startswith(f"{metric.name}/")
        for arm in sweep.arms
    )
    return [row for row in found if row]


def _intervention(metric: Metric, name: str, arm: Arm, margins: Margins) -> Contrast | None:
    after, intervention = arm.scores(name), name.split("/")[2]
    # The text differs and the boundaries do not, so the two sets of examples pair.
    before = {
        seed: replace(measure, examples=after[seed].examples)
        for seed, measure in arm.scores(metric.name).items()
        if seed in after
    }
    if not before:
        return None
    row = contrast(
        ContrastKind.INTERVENTION,
        replace(metric, name=name),
        [(1, arm)],
        margins,
        [Side(-1, "before", before)],
        noise_of(name, [(1, arm)], less=metric.name),
    )
    sides = [replace(row.sides[0], title=f"{arm.title}, after"), row.sides[1]]
    title = f"{arm.title} after {intervention}"
    return replace(row, sides=sides, label=metric.name, title=title, against=intervention)
