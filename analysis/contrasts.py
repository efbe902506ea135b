"""Differences between arms, paired by seed and by example, and the floors that every score stands beside."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from analysis.measures import SHORTCUTS, Spec
from analysis.stats.crossed import Estimate, estimate
from analysis.stats.verdicts import BETTER, NO_VERDICT, UNINFORMATIVE, Question, Verdict, judge
from analysis.sweeps import Arm, Scores, Sweep

INTERACTION = "interaction"
Margins = Mapping[str, float]
Terms = Sequence[tuple[float, Scores]]


@dataclass(frozen=True)
class Side:
    """One term of a contrast: an arm, or a floor that is no arm."""

    weight: float
    title: str
    scores: Scores
    arm: Arm | None = None


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of arms on one measure; most often one arm less another."""

    spec: Spec
    arm: Arm
    label: str
    against: str
    estimate: Estimate | None
    margin: float
    verdict: Verdict | None = None  # before `judged`, set only where none may be given
    terms: frozenset[tuple[float, Hashable]] = frozenset()  # each weight, with what names its scores
    home: str = ""  # the sweep that its verdict comes from
    sides: tuple[Side, ...] = field(default=(), compare=False)
    titles: Mapping[str, str] = field(default_factory=dict, compare=False)  # of `label` and `against`

    @property
    def title(self) -> str:
        return self.titles.get(self.label, self.label)

    @property
    def against_title(self) -> str:
        return self.titles.get(self.against, self.against)

    @property
    def is_provisional(self) -> bool:
        """Whether some seed has yet to give this score, or the floor that makes it informative."""
        arms = [side.arm for side in self.sides if side.arm]
        arms += [arm.untrained for arm in arms if arm.untrained and self.spec.group in ("tasks", "probes")]
        return bool(self.estimate) and any(arm.awaits(self.spec.step) for arm in arms)

    @property
    def key(self) -> Hashable:
        return self.spec.name, self.terms

    @property
    def mirror(self) -> Hashable:
        """The key of the same contrast the other way round."""
        return self.spec.name, frozenset((-weight, scores) for weight, scores in self.terms)

    @property
    def is_sequential(self) -> bool:
        return bool(self.estimate and self.estimate.error_share < 1)

    @property
    def metric(self) -> Spec:
        return self.spec

    @property
    def outcome(self) -> str:
        return self.word

    @property
    def word(self) -> str:
        return self.verdict.word if self.verdict else NO_VERDICT


def combine(terms: Terms) -> Estimate | None:
    """Over the seeds that all terms have. None if they share no seed, or not their examples."""
    seeds = sorted(set.intersection(*(set(scores) for _, scores in terms)))
    measures = [scores[seed] for _, scores in terms for seed in seeds]
    if len({(measure.examples, measure.scores.size) for measure in measures}) != 1:
        return None
    rows = [sum(weight * scores[seed].scores for weight, scores in terms) for seed in seeds]
    return estimate(np.array(rows), measures[0].clusters)


def mean_of(scores: Scores) -> float | None:
    return float(np.mean([measure.value for measure in scores.values()])) if scores else None


def absence(arm: Arm, spec: Spec) -> str:
    """Why an arm has no score on a measure."""
    if spec.group == "own" and arm.records("probe"):
        return "no pair head"
    for record in arm.records(spec.step):
        if why := record.details.get("absent", {}).get(spec.name):
            return f"does not apply: {why}"
    return "failed" if arm.count("pretrain", "failed") or arm.count(spec.step, "failed") else "not run"


def contrast(
    spec: Spec,
    weights: Sequence[tuple[float, Arm]],
    names: tuple[str, str],
    margins: Margins,
    floor: Terms = (),
) -> Contrast:
    """`floor` adds terms that are not arms, such as a shortcut's scores."""
    terms = [*((weight, arm.scores(spec.name)) for weight, arm in weights), *floor]
    found, paired = combine(terms), set.intersection(*(set(scores) for _, scores in terms))
    named = [(weight, _evidence(spec, arm, paired)) for weight, arm in weights] + [
        (w, names[1]) for w, _ in floor
    ]
    reason = _obstacle(spec, [arm for _, arm in weights])
    if found is None and not reason:
        reason = "not comparable: scored on different examples" if paired else "no seed in common"
    verdict = Verdict(NO_VERDICT, reason) if reason else None
    found = None if reason.startswith("not comparable") else found
    sides = [Side(weight, arm.title, arm.scores(spec.name), arm) for weight, arm in weights]
    sides += [Side(weight, names[1], scores) for weight, scores in floor]
    titles = {name: arm.title for _, arm in weights for name in (arm.name, arm.key)}
    row = Contrast(spec, weights[0][1], *names, found, spec.margin(margins), verdict, frozenset(named))
    return replace(row, sides=tuple(sides), titles=titles)


def _evidence(spec: Spec, arm: Arm, seeds: set[int]) -> Hashable:
    """Sweeps that probe one run with and without interventions have two records of the same scores."""
    runs = (run for run in arm.runs if run.seed in seeds)
    return tuple(
        (run.folder if spec.kind else run.paths[spec.step], run.measures[spec.name].examples) for run in runs
    )


def _obstacle(spec: Spec, arms: Sequence[Arm]) -> str:
    """Runs that fail are seldom a random few, so the survivors get no verdict."""
    for arm in arms:
        for step in ("pretrain", spec.step):
            if failed := arm.count(step, "failed"):
                what = "pretraining" if step == "pretrain" else step
                return f"{arm.title}: {failed} of {len(arm.runs)} runs failed in {what}"
    for arm in arms:
        if not arm.scores(spec.name):
            return f"{arm.title}: {absence(arm, spec)}"
    if len(arms) > 1 and len({_evidence(spec, arm, set(arm.scores(spec.name))) for arm in arms}) == 1:
        return "not comparable: the factor does not touch it, so the arms share these very scores"
    if len(arms) == 2 and arms[0].is_one_run_with(arms[1]):
        return "not comparable: the arms are one run, with the same score on every example"
    bases = {measure.basis: arm.title for arm in arms for measure in arm.scores(spec.name).values()}
    if len(bases) > 1:
        return "not comparable: " + "; ".join(f"in {name} {basis}" for basis, name in bases.items() if basis)
    return ""


def difference(spec: Spec, arm: Arm, control: Arm, margins: Margins) -> Contrast:
    return contrast(spec, [(1, arm), (-1, control)], (arm.name, control.name), margins)


def judged(table: Sequence[Contrast], uninformative: Mapping[str, str] | None = None) -> list[Contrast]:
    """The contrasts of one table with their verdicts. `uninformative` maps a measure to the reason."""
    rows = [_question(withheld(row, uninformative or {})) for row in table]
    return [replace(row, verdict=verdict) for row, verdict in zip(table, judge(rows), strict=True)]


def withheld(row: Contrast, uninformative: Mapping[str, str]) -> Contrast:
    measure = row.spec.name.partition("@")[0]  # the same at an earlier share of the run
    if row.verdict or measure not in uninformative or (row.estimate and row.estimate.seeds == 1):
        return row
    return replace(row, verdict=Verdict(UNINFORMATIVE, uninformative[measure]))


def _question(row: Contrast) -> Question | Verdict:
    if row.verdict or row.estimate is None:
        return row.verdict or Verdict(NO_VERDICT)
    return Question(row.estimate, row.margin, higher_is_better=row.spec.higher_is_better)


def over_shortcut(spec: Spec, arm: Arm, margins: Margins) -> Contrast | None:
    """An arm's probe score less that of the best shortcut."""
    shortcuts = {name: arm.scores(f"{name}/{spec.kind}") for name in SHORTCUTS}
    best = max(shortcuts, key=lambda name: mean_of(shortcuts[name]) or 0)
    if not shortcuts[best] or not arm.scores(spec.name):
        return None
    return contrast(spec, [(1, arm)], (arm.name, SHORTCUTS[best]), margins, [(-1, shortcuts[best])])


def over_constant(spec: Spec, arm: Arm, margins: Margins, name: str, value: float) -> Contrast:
    scores = arm.scores(spec.name)
    constant = {
        seed: replace(each, scores=np.full_like(each.scores, each.floor_scores or value))
        for seed, each in scores.items()
    }
    return contrast(spec, [(1, arm)], (arm.name, name), margins, [(-1, constant)])


def trivial_score(spec: Spec, arms: Sequence[Arm]) -> float | None:
    return next((found.trivial for arm in arms for found in arm.scores(spec.name).values()), None)


def over_task_floor(spec: Spec, arm: Arm, margins: Margins) -> Contrast | None:
    """An arm's score less the better floor: its encoder without pretraining, or the trivial answer."""
    scores, trivial = arm.scores(spec.name), trivial_score(spec, [arm])
    untrained = mean_of(arm.untrained.scores(spec.name)) if arm.untrained else None
    if (
        scores
        and arm.untrained
        and untrained is not None
        and (trivial is None or (untrained >= trivial) == spec.higher_is_better)
    ):
        return replace(difference(spec, arm, arm.untrained, margins), against="no pretraining")
    return None if trivial is None else over_constant(spec, arm, margins, spec.floor, trivial)


def task_floors(
    specs: Sequence[Spec], arms: Sequence[Arm], margins: Margins, group: str = "tasks"
) -> list[Contrast]:
    found = (over_task_floor(spec, arm, margins) for spec in specs if spec.group == group for arm in arms)
    return [row for row in found if row]


def uninformative_tasks(floors: Sequence[Contrast]) -> dict[str, str]:
    """The tasks on which some arm could be tested against its floor, and none beat it."""
    tested = [row for row in floors if row.verdict and row.verdict.p is not None]
    beaten = {row.spec.name for row in tested if row.word == BETTER and not _awaits_control(row)}
    floor = {"no pretraining": "the control without pretraining", "trivial answer": "the trivial answer"}
    floor = {row.against: row.against for row in tested} | floor
    return {
        r.spec.name: f"no arm is shown to beat {floor['no pretraining' if r.word == BETTER else r.against]}"
        for r in tested
        if r.spec.name not in beaten
    }


def _awaits_control(row: Contrast) -> bool:
    """Controls run last. Until an arm's has scores, beating the trivial answer is not enough."""
    return bool(row.arm.untrained and not row.arm.untrained.scores(row.spec.name))


def effects(sweep: Sweep, spec: Spec) -> list[Contrast]:
    """A factorial's main effects and interactions, each level against its factor's first."""
    found = []
    for order in range(1, len(sweep.factors) + 1):
        for factors in itertools.combinations(sweep.factors, order):
            for levels in itertools.product(*(factor.values[1:] for factor in factors)):
                steps = {f.name: (f.values[0], level) for f, level in zip(factors, levels, strict=True)}
                found += _effect(sweep, spec, steps)
    return found


def _effect(sweep: Sweep, spec: Spec, steps: Mapping[str, tuple[object, object]]) -> list[Contrast]:
    others = math.prod(len(factor.values) for factor in sweep.factors if factor.name not in steps)
    weights = [
        (math.prod(-1 if arm.levels[name] == ends[0] else 1 for name, ends in steps.items()) / others, arm)
        for arm in sweep.arms
        if all(arm.levels[name] in ends for name, ends in steps.items())
    ]
    if len(weights) != others * 2 ** len(steps):
        return []
    label = " × ".join(f"{name} ({first} → {level})" for name, (first, level) in steps.items())
    kind = "main effect" if len(steps) == 1 else INTERACTION
    worded = {
        (name, repr(level)): arm.level_titles[name]
        for _, arm in weights
        for name, level in arm.levels.items()
    }
    title = " × ".join(" → ".join(worded[name, repr(end)] for end in ends) for name, ends in steps.items())
    return [replace(contrast(spec, weights[::-1], (label, kind), sweep.margins), titles={label: title})]
