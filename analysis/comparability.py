"""Whether arms can be compared. One rule, `obstacle`, decides it before a launch and again before a table.

It reads `Facts`, which `study.launch.checks` takes from a plan and `recorded` takes from records. Each gives
what it knows and leaves out the rest, so a plan never foresees a failed run.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from analysis.absent import parts_of_its_shape
from analysis.arms import Arm, Checkpoint, Saved, Scores
from analysis.measures import COMMON_CLOZE, Metric
from analysis.stats.verdicts import NO_VERDICT, Cause, Verdict
from analysis.words import joined, listed

NO_CONFOUND = ("seed", "probe.interventions")  # an intervention adds measures, and changes none
# These follow from a setting that names the corpus or a checkpoint.
CORPUS_DIGESTS = ("corpus.digest", "corpus.tokenizer_digest", "corpus.paragraph_digest")
# These choose a whole encoder, with its own initialisation and token head.
ENCODER_SETTINGS = ("model.encoder", "model.config", "model.init", "model.shape")
# A pair objective is recorded as the first. The second is recorded as 0 at the size whose width it equals.
_WITH_IMPLIED = ("objective.pair_loss", "model.embedding_size")
NO_MASKED_LM = "the checkpoint has no masked-LM head"
_TRAIN_AGAIN = "Remove the older runs' folders to train them again"


class Reason(Enum):
    # Of the arms as a whole.
    SEVERAL_CHANGES = auto()
    ONE_RUN = auto()
    # Of one arm on a measure.
    RUNS_FAILED = auto()
    UNFINISHED = auto()
    FAILED = auto()
    NOT_RUN = auto()
    NO_PAIR_HEAD = auto()
    DOES_NOT_APPLY = auto()
    # Of the arms together on a measure.
    SHARED_SCORES = auto()
    DIFFERENT_BASES = auto()
    DIFFERENT_EXAMPLES = auto()
    NO_COMMON_SEED = auto()
    ONE_CHECKPOINT = auto()
    COPIES = auto()
    TRAINED_UNLIKE = auto()
    CUT_UNEQUALLY = auto()
    # Found in judging, by `analysis.learning` and `analysis.near_copies`.
    HEAD_START = auto()
    SEEN = auto()


_LABELS = {
    Reason.SEVERAL_CHANGES: "",
    Reason.ONE_RUN: "the arms are one run, with the same score on every example",
    Reason.RUNS_FAILED: "",
    Reason.UNFINISHED: "",
    Reason.FAILED: "failed",
    Reason.NOT_RUN: "not run",
    Reason.NO_PAIR_HEAD: "no pair head",
    Reason.DOES_NOT_APPLY: "does not apply",
    Reason.SHARED_SCORES: "the factor does not touch it, so the arms share these very scores",
    Reason.DIFFERENT_BASES: "",
    Reason.DIFFERENT_EXAMPLES: "scored on different examples",
    Reason.NO_COMMON_SEED: "no seed in common",
    Reason.ONE_CHECKPOINT: "a checkpoint is one pretraining however many seeds go on from it, so the "
    "interval is over examples alone and says nothing of the recipe",
    Reason.COPIES: "its seeds are copies of one run",
    Reason.TRAINED_UNLIKE: "the runs were not trained alike",
    Reason.CUT_UNEQUALLY: "the arms lose different shares of the task's text",
    Reason.HEAD_START: "the arms already differ without pretraining",
    Reason.SEEN: "near-copies could have moved it",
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
    def is_one_seed(self) -> bool:
        """Whether its seeds are not independent, so that no interval covers them."""
        return self.reason in (Reason.ONE_CHECKPOINT, Reason.COPIES)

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
    lost: Obstacle | None = None  # why some of its runs do not count
    absent: Obstacle | None = None  # why it has no score
    source: Hashable = None  # what names its scores
    bases: Collection[str] = ()  # see `Measure.basis`
    examples: Mapping[int, Hashable] | None = None  # by seed, what names the examples that it is scored on
    checkpoints: frozenset[str] | None = None  # those that several of its seeds descend from
    is_one_model: bool = False  # whether it is one checkpoint as it came, set against a floor
    has_copies: bool = False  # whether some of its seeds are one run
    precisions: Mapping[int, str | None] = field(default_factory=dict)  # by seed
    cut: tuple[float, float] | None = (
        None  # the shares of a task's examples that are cut, and of their tokens
    )


def obstacle(sides: Sequence[Facts]) -> Obstacle | None:
    """The first reason why these cannot be compared, or None if they can."""
    if len(sides) == 2 and len(changed := changes(*sides)) > 1:
        before, after = (side.settings for side in sides)
        moves = "; ".join(f"{show(before[key])} to {show(after[key])}" for key in changed)
        return Obstacle(Reason.SEVERAL_CHANGES, f"changes {' and '.join(changed)} at once ({moves})")
    # Runs that fail are seldom a random few, so the survivors get no verdict.
    for side in sides:
        if side.lost and side.lost.reason is Reason.RUNS_FAILED:
            return replace(side.lost, arm=side.title)
    for side in sides:
        if side.absent:
            return replace(side.absent, arm=side.title)
    sources = [side.source for side in sides if side.source is not None]
    if len(sources) > 1 and len(set(sources)) == 1:
        return Obstacle(Reason.SHARED_SCORES)
    if any(side.repeats_the_first for side in sides):
        return Obstacle(Reason.ONE_RUN)
    bases = {basis: side.title for side in sides for basis in side.bases}
    if len(bases) > 1:
        named = (f"{title} is scored otherwise, since {basis}" for basis, title in bases.items() if basis)
        return Obstacle(Reason.DIFFERENT_BASES, "; ".join(named))
    if examples := [side.examples for side in sides if side.examples is not None]:
        seeds = set.intersection(*map(set, examples))
        if not seeds:
            return Obstacle(Reason.NO_COMMON_SEED)
        if len({each[seed] for each in examples for seed in seeds}) > 1:
            return Obstacle(Reason.DIFFERENT_EXAMPLES)
    return _against_a_verdict(sides)


def _against_a_verdict(sides: Sequence[Facts]) -> Obstacle | None:
    """What leaves a difference that can be shown, but not put down to the factor."""
    # Runs that start from one checkpoint share its luck, which cancels only if all the arms share it.
    if len({side.checkpoints for side in sides} - {None}) > 1 or any(side.is_one_model for side in sides):
        return Obstacle(Reason.ONE_CHECKPOINT)
    if copied := next((side for side in sides if side.has_copies), None):
        return Obstacle(Reason.COPIES, arm=copied.title)
    for seed in sides[0].precisions:
        if len(used := {*filter(None, (side.precisions.get(seed) for side in sides))}) > 1:
            said = f"seed {seed} ran in {listed(sorted(used))}"
            return Obstacle(Reason.TRAINED_UNLIKE, f"{said}. {_TRAIN_AGAIN}")
    cuts = [(side.cut, side.title) for side in sides if side.cut]
    if len({cut for cut, _ in cuts}) > 1:
        said = "; ".join(
            f"{rows:.1%} of examples and {lost:.1%} of tokens with {arm}" for (rows, lost), arm in cuts
        )
        return Obstacle(Reason.CUT_UNEQUALLY, said)
    # A look at some of the seeds would be a test that no bound allows for.
    return next((replace(side.lost, arm=side.title) for side in sides if side.lost), None)


def changes(first: Facts, second: Facts) -> list[str]:
    """The settings that change independently. Those that one choice fixes count as the first of them."""
    changed = differences(first.settings, second.settings, ignoring=())
    changed = [key for key in changed if key not in CORPUS_DIGESTS] or changed[:1]
    if first.settings.get("train.flops") and second.settings.get("train.flops"):
        changed = [key for key in changed if key != "train.tokens"]  # the FLOPs buy them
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
    counts = [len(arm.distinct_scores(metric.name)) for arm in arms]
    copied = [count < len(arm.scores(metric.name)) for arm, count in zip(arms, counts, strict=True)]
    sides = []
    for arm, checkpoints, distinct in zip(arms, shared_checkpoints(arms), counts, strict=True):
        scores = arm.scores(metric.name)
        headless = any(run.lacks_head_for(metric.step) for run in arm.runs)
        is_floor = any(arm is other.untrained for other in arms)  # which has no objective to be scored by
        sides.append(
            Facts(
                arm.title,
                repeats_the_first=one_run and arm is not arms[0],
                lost=lost_runs(arm, metric) or _unlike_seeds(arm),
                absent=None if scores and not headless else absence(arm, metric),
                source=evidence(metric, arm, scores.keys()),
                bases=[] if is_floor else _bases(arm, metric),
                examples=_examples(scores),
                checkpoints=checkpoints,
                is_one_model=len(arms) == 1 and arm.is_checkpoint and bool(checkpoints) and distinct == 1,
                # A checkpoint as it came is a fixed mark, against which others' seeds still count.
                has_copies=distinct < len(scores) and (arm.is_pretrained or all(copied)),
                precisions=_precisions(arm),
                cut=_cut(arm, metric),
            )
        )
    return sides + [Facts("", examples=_examples(scores)) for scores in floors]


def absence(arm: Arm, metric: Metric) -> Obstacle:
    """Why an arm has no score on a measure."""
    if metric.group == "own" and arm.records("probe"):
        return Obstacle(Reason.NO_PAIR_HEAD)
    if any(run.lacks_head_for(metric.step) for run in arm.runs):
        return Obstacle(Reason.DOES_NOT_APPLY, NO_MASKED_LM)
    for record in arm.records(metric.step):
        if why := record.details.get("absent", {}).get(metric.name):
            return Obstacle(Reason.DOES_NOT_APPLY, why)
    lost = lost_runs(arm, metric)
    return Obstacle(Reason.FAILED if lost and lost.reason is Reason.RUNS_FAILED else Reason.NOT_RUN)


def evidence(metric: Metric, arm: Arm, seeds: Collection[int]) -> Hashable:
    """What names an arm's scores on some seeds, whichever sweep lists them.

    A pair probe goes by its run, since a probe with and one without interventions record the same scores.
    """
    runs = (run for run in arm.runs if run.seed in seeds)
    return tuple(
        (run.folder if metric.kind else run.paths[metric.step], run.measures[metric.name].examples)
        for run in runs
    )


def shared_checkpoints(arms: Sequence[Arm]) -> list[frozenset[str]]:
    """For each arm, the checkpoints that several of its seeds descend from. Old records only name them."""
    records = [[r for r in arm.records("pretrain") if r.settings.get("model.init")] for arm in arms]
    by_content = all(record.details.get("started_from") for own in records for record in own)
    found = []
    for arm, own in zip(arms, records, strict=True):
        lineages = (r.details["started_from"] if by_content else [r.settings["model.init"]] for r in own)
        found.append(in_common(lineages, len(arm.runs), arm.checkpoints))
    return found


def in_common(lineages: Iterable[list[str]], seeds: int, checkpoints: Sequence[Checkpoint]) -> frozenset[str]:
    """The weights and the trainings that several of an arm's seeds descend from, or its only seed does."""
    uses = Counter(weights for lineage in lineages for weights in {*lineage})
    return frozenset([*(each for each in uses if uses[each] >= min(seeds, 2)), *snapshots(checkpoints)])


def snapshots(checkpoints: Sequence[Checkpoint]) -> dict[str, list[str]]:
    """By training, the checkpoints that were saved along it: with the same arguments, at other steps."""
    alike = defaultdict(list)
    for each in checkpoints:
        if each.training and Saved.STATE in each.parts:
            alike[each.training].append(each)
    return {
        training: [each.name for each in found]
        for training, found in alike.items()
        if len({each.get(Saved.STATE, "global_step") for each in found}) > 1
    }


def lost_runs(arm: Arm, metric: Metric) -> Obstacle | None:
    """Names the runs that failed on the way to a measure, or else those that have yet to give it."""
    for step, name in (("pretrain", "pretraining"), (metric.step, metric.step)):
        for status in ("failed", "diverged"):
            if count := arm.count(step, status):
                details = (record.details for run in arm.runs if (record := run.steps.get(step)))
                why = [each["error"] for each in details if each.get("withdrawn")]
                said = f"{count} of {len(arm.runs)} runs {status} in {name}"
                return Obstacle(Reason.RUNS_FAILED, ": ".join([said, *why[:1]]).rstrip("."))
    if missing := arm.count(metric.step, "missing"):
        return Obstacle(Reason.UNFINISHED, f"{missing} of {len(arm.runs)} runs have yet to finish")
    return None


def _unlike_seeds(arm: Arm) -> Obstacle | None:
    """A setting that only some of an arm's runs have. The guard takes it not to apply to the others."""
    given = [{key for key, value in r.settings.items() if value is not None} for r in arm.records("pretrain")]
    if given and (partly := set.union(*given) - set.intersection(*given)):
        return Obstacle(Reason.TRAINED_UNLIKE, f"only some seeds have {min(partly)}. {_TRAIN_AGAIN}")
    return None


def _precisions(arm: Arm) -> dict[int, str | None]:
    trained = (run for run in arm.runs if "pretrain" in run.records and arm.is_pretrained)
    return {run.seed: run.records["pretrain"].details.get("precision") for run in trained}


def _bases(arm: Arm, metric: Metric) -> list[str]:
    bases = [measure.basis for measure in arm.scores(metric.name).values()]
    if metric.step == COMMON_CLOZE.step and any(r.details.get("cased") for r in arm.records(metric.step)):
        return [joined(basis, "capital letters must be predicted too", by=", and ") for basis in bases]
    return bases


def _cut(arm: Arm, metric: Metric) -> tuple[float, float] | None:
    known = (record.details for record in arm.records(metric.step) if "cut_share" in record.details)
    return next(((each["cut_share"], each.get("cut_token_share", 0.0)) for each in known), None)


def _examples(scores: Scores) -> dict[int, Hashable]:
    return {seed: (measure.examples, measure.size) for seed, measure in scores.items()}
