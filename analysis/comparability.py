"""Whether arms can be compared. One rule, `obstacle`, decides it before a launch and again before a table.

It reads `Facts`, which `study.launch.checks` takes from a plan and `recorded` takes from records. Each gives
what it knows and leaves out the rest, so a plan never foresees a failed run.
"""

import json
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from analysis.absent import parts_of_its_shape
from analysis.arms import Arm, Scores
from analysis.measures import Metric
from analysis.stats.verdicts import NO_VERDICT, Cause, Verdict

NO_CONFOUND = ("seed", "probe.interventions")  # an intervention adds measures, and changes none
# These follow from a setting that names the corpus or a checkpoint.
CORPUS_DIGESTS = ("corpus.digest", "corpus.tokenizer_digest", "corpus.paragraph_digest")
# A pair objective is recorded as the first. The second is recorded as 0 at the size whose width it equals.
_WITH_IMPLIED = ("objective.pair_loss", "model.embedding_size")


class Reason(Enum):
    # Of the arms as a whole.
    SEVERAL_CHANGES = auto()
    ONE_RUN = auto()
    # Of one arm on a measure.
    RUNS_FAILED = auto()
    FAILED = auto()
    NOT_RUN = auto()
    NO_PAIR_HEAD = auto()
    DOES_NOT_APPLY = auto()
    # Of the arms together on a measure.
    SHARED_SCORES = auto()
    DIFFERENT_BASES = auto()
    DIFFERENT_EXAMPLES = auto()
    NO_COMMON_SEED = auto()


_LABELS = {
    Reason.SEVERAL_CHANGES: "",
    Reason.ONE_RUN: "the arms are one run, with the same score on every example",
    Reason.RUNS_FAILED: "",
    Reason.FAILED: "failed",
    Reason.NOT_RUN: "not run",
    Reason.NO_PAIR_HEAD: "no pair head",
    Reason.DOES_NOT_APPLY: "does not apply",
    Reason.SHARED_SCORES: "the factor does not touch it, so the arms share these very scores",
    Reason.DIFFERENT_BASES: "",
    Reason.DIFFERENT_EXAMPLES: "scored on different examples",
    Reason.NO_COMMON_SEED: "no seed in common",
}
_NOT_COMPARABLE = (Reason.ONE_RUN, Reason.SHARED_SCORES, Reason.DIFFERENT_BASES, Reason.DIFFERENT_EXAMPLES)


@dataclass(frozen=True)
class Obstacle:
    """Why a comparison gets no verdict. `str` gives it in words, and every output prints those."""

    reason: Reason
    detail: str = ""
    arm: str = ""  # the title of the arm at fault, if it is one arm's

    @property
    def label(self) -> str:
        """The reason alone, short enough for a table's cell where an arm has no score."""
        return _LABELS[self.reason]

    @property
    def not_comparable(self) -> bool:
        """Whether a difference would mean nothing, so that not even an estimate is shown."""
        return self.reason in _NOT_COMPARABLE

    @property
    def cause(self) -> str:
        """The reason and its detail, without the arm."""
        return ": ".join(filter(None, (self.label, self.detail)))

    @property
    def verdict(self) -> Verdict:
        """What stands in for the test of a contrast that this stops."""
        return Verdict(NO_VERDICT, Cause.OBSTACLE, {"obstacle": self})

    def __str__(self) -> str:
        lead = "not comparable" if self.not_comparable else self.arm
        return f"{lead}: {self.cause}" if lead else self.cause


@dataclass(frozen=True)
class Facts:
    """What is known of an arm, or of a floor, as a whole or on one measure."""

    title: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    implied: Collection[str] = ()  # the settings that its pair objective or its size fixes
    repeats_the_first: bool = False  # whether it is the same run as the first of the arms compared
    failures: str = ""  # in words
    absent: Obstacle | None = None  # why it has no score
    source: Hashable = None  # what names its scores
    bases: Collection[str] = ()  # see `Measure.basis`
    examples: Mapping[int, Hashable] | None = None  # by seed, what names the examples that it is scored on


def obstacle(sides: Sequence[Facts]) -> Obstacle | None:
    """The first reason why these cannot be compared, or None if they can."""
    if len(sides) == 2 and len(changed := changes(*sides)) > 1:
        before, after = (side.settings for side in sides)
        moves = "; ".join(f"{show(before[key])} to {show(after[key])}" for key in changed)
        return Obstacle(Reason.SEVERAL_CHANGES, f"changes {' and '.join(changed)} at once ({moves})")
    # Runs that fail are seldom a random few, so the survivors get no verdict.
    if failed := next((side for side in sides if side.failures), None):
        return Obstacle(Reason.RUNS_FAILED, failed.failures, failed.title)
    for side in sides:
        if side.absent:
            return Obstacle(side.absent.reason, side.absent.detail, side.title)
    sources = [side.source for side in sides if side.source is not None]
    if len(sources) > 1 and len(set(sources)) == 1:
        return Obstacle(Reason.SHARED_SCORES)
    if any(side.repeats_the_first for side in sides):
        return Obstacle(Reason.ONE_RUN)
    bases = {basis: side.title for side in sides for basis in side.bases}
    if len(bases) > 1:
        named = (f"in {title} {basis}" for basis, title in bases.items() if basis)
        return Obstacle(Reason.DIFFERENT_BASES, "; ".join(named))
    if examples := [side.examples for side in sides if side.examples is not None]:
        seeds = set.intersection(*map(set, examples))
        if not seeds:
            return Obstacle(Reason.NO_COMMON_SEED)
        if len({each[seed] for each in examples for seed in seeds}) > 1:
            return Obstacle(Reason.DIFFERENT_EXAMPLES)
    return None


def changes(first: Facts, second: Facts) -> list[str]:
    """The settings that change independently. Those that one choice fixes count as the first of them."""
    changed = differences(first.settings, second.settings, ignoring=())
    changed = [key for key in changed if key not in CORPUS_DIGESTS] or changed[:1]
    # A part that is each side's own shape's has changed with the shape.
    sides = (first.settings, second.settings)
    changed = [
        key for key in changed if any(each[key] != parts_of_its_shape(each).get(key) for each in sides)
    ]
    implied = {*first.implied, *second.implied}
    if implied.isdisjoint(changed):
        return changed
    together = [key for key in changed if key in implied or key in _WITH_IMPLIED]
    return [key for key in changed if key not in together[1:]]


def differences(
    first: Mapping[str, Any], second: Mapping[str, Any], ignoring: Collection[str] = NO_CONFOUND
) -> list[str]:
    """The settings that apply to both and differ, in alphabetical order."""
    shared = (key for key in sorted(first) if None not in (first[key], second.get(key)))
    return [key for key in shared if key not in ignoring and first[key] != second[key]]


def show(value: Any) -> str:
    """A setting's value, as a message gives it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def recorded(metric: Metric, arms: Sequence[Arm], floors: Sequence[Scores] = ()) -> list[Facts]:
    """What the records say of some arms on one measure, and of any floors that are no arms."""
    one_run = len(arms) == 2 and arms[0].is_one_run_with(arms[1])
    sides = []
    for arm in arms:
        scores = arm.scores(metric.name)
        sides.append(
            Facts(
                arm.title,
                repeats_the_first=one_run and arm is not arms[0],
                failures=_failures(arm, metric),
                absent=None if scores else absence(arm, metric),
                source=evidence(metric, arm, scores.keys()),
                bases=[measure.basis for measure in scores.values()],
                examples=_examples(scores),
            )
        )
    return sides + [Facts("", examples=_examples(scores)) for scores in floors]


def absence(arm: Arm, metric: Metric) -> Obstacle:
    """Why an arm has no score on a measure."""
    if metric.group == "own" and arm.records("probe"):
        return Obstacle(Reason.NO_PAIR_HEAD)
    for record in arm.records(metric.step):
        if why := record.details.get("absent", {}).get(metric.name):
            return Obstacle(Reason.DOES_NOT_APPLY, why)
    return Obstacle(Reason.FAILED if _failures(arm, metric) else Reason.NOT_RUN)


def evidence(metric: Metric, arm: Arm, seeds: Collection[int]) -> Hashable:
    """What names an arm's scores on some seeds, whichever sweep lists them.

    A pair probe goes by its run, since a probe with and one without interventions record the same scores.
    """
    runs = (run for run in arm.runs if run.seed in seeds)
    return tuple(
        (run.folder if metric.kind else run.paths[metric.step], run.measures[metric.name].examples)
        for run in runs
    )


def _failures(arm: Arm, metric: Metric) -> str:
    for step, name in (("pretrain", "pretraining"), (metric.step, metric.step)):
        if failed := arm.count(step, "failed"):
            return f"{failed} of {len(arm.runs)} runs failed in {name}"
    return ""


def _examples(scores: Scores) -> dict[int, Hashable]:
    return {seed: (measure.examples, measure.size) for seed, measure in scores.items()}
