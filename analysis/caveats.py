"""What a reader must know before trusting a number, and the scope within which it holds.

A `Caveat` is found once, and goes with the results into every table, figure and answer that shows them.
Code goes by its `Concern`, and never by its words.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import fmean
from typing import Any

from analysis.arms import Arm, Factor, distinct_untrained
from analysis.checkpoints import compare_arms
from analysis.comparability import shared_checkpoints
from analysis.contrasts import Contrast, took_off
from analysis.measures import COMMON_CLOZE, Metric, mean_detail, metrics_of, task_metrics
from analysis.questions import amendments
from analysis.records import GENERATED, Record
from analysis.sweeps import Sweep
from analysis.words import (
    capitalised,
    counted,
    level_title,
    listed,
    number,
    percent,
    rounded_count,
    scientific,
)

ONE_SEED = "One seed gives no interval and no verdict."
TWO_SEEDS = "Two seeds can agree by chance, so an interval from two may be too narrow."


class Concern(Enum):
    """The gravest first."""

    # Of the report as a whole.
    LEFT_OUT = auto()
    UNUSED_CHOICE = auto()
    # Of a comparison.
    CONFOUNDED = auto()
    STALE = auto()
    AMENDED = auto()  # its question was, after it had scores
    FAILED = auto()
    UNFINISHED = auto()
    FEW_SEEDS = auto()
    TOOK_OFF = auto()  # only some seeds did
    UNKNOWN = auto()  # the arms were trained elsewhere
    ALSO_DIFFERS = auto()  # the factor cannot help changing something else
    UNLIKE_RUNS = auto()
    TUNED_TO_AN_EDGE = auto()
    CONTINUED = auto()
    NAMED_LATE = auto()
    TEXT = auto()  # some of it was left out
    GENERATED = auto()


# These stand above every table and figure, and are columns of the files for programs.
MARKS = {Concern.CONFOUNDED: "confounded", Concern.STALE: "stale", Concern.AMENDED: "amended"}


@dataclass(frozen=True)
class Caveat:
    concern: Concern
    text: str
    measure: str = ""  # the only one that it concerns, if not all
    sweep: str = ""  # named only in a list of several sweeps' caveats


_SHARES_OF_A_TASK = {
    "cut_share": "were cut to fit finetune.max_length",
    "finetuned_share": "are about a document that fine-tuning had read",
    "pretrained_share": "are in the pretraining text, or about a document that is",
}
# By a step's status: the concern, and what is said of one step and of several.
_INCOMPLETE = {
    "failed": (Concern.FAILED, "failed", "failed"),
    "missing": (Concern.UNFINISHED, "is missing", "are missing"),
    "diverged": (Concern.FAILED, "diverged", "diverged"),
}


def texts(caveats: Iterable[Caveat], *concerns: Concern) -> list[str]:
    """The words of the caveats with these concerns."""
    return [caveat.text for caveat in caveats if caveat.concern in concerns]


def of_confounds(problems: Iterable[str]) -> list[Caveat]:
    return [Caveat(Concern.CONFOUNDED, f"Confounded: {problem}.") for problem in problems]


def of_changes(sweep: Sweep, rows: Iterable[Contrast]) -> Iterator[Caveat]:
    """What has changed since a sweep's runs: the workspace, or the question that these contrasts answer."""
    if sweep.outdated:
        said = f"the records of {sweep.name} are not of the present data or settings: {sweep.outdated}"
        yield Caveat(Concern.STALE, f"Stale: {said}.")
    # A contrast also carries those of the sweep from which it takes its verdict.
    if clauses := dict.fromkeys([*amendments(sweep), *(each for row in rows for each in row.amendments)]):
        said = f"after scores of {sweep.name} had been seen, {listed(clauses)}"
        yield Caveat(Concern.AMENDED, f"Amended: {said}.")


def of_sweep(sweep: Sweep) -> list[Caveat]:
    found = [Caveat(Concern.ALSO_DIFFERS, text) for text in _other_differences(sweep.arms)]
    if compared := compare_arms(sweep.arms):
        found += [Caveat(Concern.ALSO_DIFFERS, text) for text in compared.what_differs()]
        found += [Caveat(Concern.UNKNOWN, text) for text in compared.what_is_unknown()]
    splits = SplitSeeds([sweep])
    found += [caveat for metric in metrics_of(sweep) for caveat in splits.of(sweep.arms, metric.name)]
    if sweep.primary and sweep.primary.named_late:
        said = "The primary measure was chosen after the runs."
        found.append(Caveat(Concern.NAMED_LATE, said, sweep.primary.measure))
    if len(sweep.seeds) == 1 and len({*shared_checkpoints(sweep.arms)}) == 1:
        found.append(Caveat(Concern.FEW_SEEDS, ONE_SEED))
    return [*found, *of_arms(sweep.arms)]


def of_arms(arms: Sequence[Arm]) -> list[Caveat]:
    """The caveats of any set of arms, which may come from several sweeps."""
    named = [(arm.title, arm) for arm in arms]
    controls = [control for _, control in distinct_untrained(arms)]
    for arm in arms:
        if arm.untrained and arm.untrained in controls:
            title = f"{arm.title} without pretraining" if controls[1:] else "the untrained control"
            named.append((title, arm.untrained))
    found = [Caveat(Concern.GENERATED, text) for text in if_generated(arms)]
    found += [Caveat(Concern.TEXT, text) for text in _of_common_text(arms)]
    if any(len(arm.records("pretrain")) == 2 for arm in arms):
        found.append(Caveat(Concern.FEW_SEEDS, TWO_SEEDS))
    if seen := max((len(arm.seen_documents) for arm in arms), default=0):
        said = f"Test documents with a near-copy in training: {seen:,}. A verdict must hold without them."
        found.append(Caveat(Concern.TEXT, said))
    found += [*_of_tasks(arms), *_incomplete(named)]
    if stale := [name for name, arm in named if any(run.stale for run in arm.runs)]:
        found.append(Caveat(Concern.STALE, f"Stale: the code has changed since the runs of {listed(stale)}."))
    found += _of_starts(arms)
    found += [Caveat(Concern.UNLIKE_RUNS, text) for text in _unlike_runs(arms, named)]
    return list(dict.fromkeys(found))


def if_generated(arms: Iterable[Arm]) -> list[str]:
    return [GENERATED] if any(arm.generated for arm in arms) else []


class SplitSeeds:
    """The runs of which only some took off in any of these sweeps, to be said wherever their score is."""

    def __init__(self, sweeps: Iterable[Sweep] = ()) -> None:
        self._counts = {
            (metric.name, *(run.folder for run in arm.runs)): (metric, count)
            for sweep in sweeps
            for metric in metrics_of(sweep)
            for arm, count in took_off(metric, sweep.arms).items()
            if 0 < count < len(arm.scores(metric.name))
        }

    def of(self, arms: Iterable[Arm], measure: str) -> list[Caveat]:
        found = ((arm, self._counts.get((measure, *(run.folder for run in arm.runs)))) for arm in arms)
        return [_of_split(arm, *split) for arm, split in found if split]


def _of_split(arm: Arm, metric: Metric, count: int) -> Caveat:
    """Names the seeds that are the odd ones out."""
    scores = {seed: each.value for seed, each in arm.scores(metric.name).items()}
    ranked = sorted(scores, key=scores.__getitem__, reverse=metric.higher_is_better)

    def mean(seeds: list[int]) -> str:
        return ("about " if seeds[1:] else "") + number(fmean(scores[seed] for seed in seeds), metric.unit)

    groups = [(ranked[:count], "took off to"), (ranked[count:], "reached only")]
    (odd, did), (others, others_did) = sorted(groups, key=lambda group: len(group[0]))
    said = f"Seed{'s' if odd[1:] else ''} {listed(sorted(odd))} of {arm.title} {did} {mean(odd)}"
    said += f" on {metric.phrase}, while the others {others_did} {mean(others)}."
    return Caveat(Concern.TOOK_OFF, said, metric.name)


def _incomplete(named: Sequence[tuple[str, Arm]]) -> Iterator[Caveat]:
    """Names the steps that failed, are missing or diverged. Like steps and arms share a sentence."""
    affected: dict[tuple[Concern, str], list[str]] = {}
    for name, arm in named:
        trained = [run for run in arm.runs if "pretrain" in run.records]
        alike: dict[tuple[bool, str, int], list[str]] = {}
        for step in dict.fromkeys(step for run in arm.runs for step in run.steps):
            runs = arm.runs if step == "pretrain" else trained  # a lost pretraining is counted once
            for status in _INCOMPLETE:
                if count := sum(step in run.steps and run.status(step) == status for run in runs):
                    alike.setdefault((step == "pretrain", status, count), []).append(
                        step.removeprefix("task ")
                    )
        for (pretraining, status, count), steps in alike.items():
            concern, of_one, of_several = _INCOMPLETE[status]
            if steps[1:]:
                said = f"The {listed(steps)} steps {of_several}"
            else:
                said = f"Pretraining {of_one}" if pretraining else f"The {steps[0]} step {of_one}"
            affected.setdefault(
                (concern, f"{said} in {count} of {counted(len(arm.runs), 'run')}"), []
            ).append(name)
    for (concern, said), names in affected.items():
        yield Caveat(concern, f"{said} of {'every arm' if len(names) == len(named) > 2 else listed(names)}.")


def _of_starts(arms: Sequence[Arm]) -> Iterator[Caveat]:
    """Names the tuned settings and the checkpoints that the runs started from, where they limit a result."""
    for arm in arms:
        if arm.tuning and arm.tuning.at_edge:
            yield Caveat(
                Concern.TUNED_TO_AN_EDGE,
                f"{arm.title}: the best {listed(arm.tuning.at_edge)} lies at the edge of the searched range, "
                "so a wider search might do better.",
            )
    starts: dict[str, list[str]] = {}
    continued = (record for arm in arms if not arm.is_checkpoint for record in arm.records("pretrain"))
    for init in (record.details.get("init") for record in continued):
        if init:
            starts.setdefault((init.get("trained_on") or "unknown data").rstrip("."), []).append(init["name"])
    for text, names in starts.items():
        yield Caveat(
            Concern.CONTINUED,
            f"Pretraining continued from {listed(dict.fromkeys(names))}, which had been trained on {text}. "
            "The control without pretraining is the checkpoint as it came.",
        )


def _unlike_runs(arms: Sequence[Arm], named: Sequence[tuple[str, Arm]]) -> Iterator[str]:
    """Names the differences between runs that are too small for the guard to refuse."""
    details = [record.details for arm in arms for record in arm.records("pretrain")]
    if len(used := sorted({each["device"] for each in details if each.get("device")})) > 1:
        yield f"The runs were trained on different kinds of device: {listed(used)}."
    libraries = [record.provenance.libraries for _, arm in named for record in _records([arm])]
    for name in sorted({name for each in libraries for name in each}):
        if len(used := sorted({each[name] for each in libraries if name in each})) > 1:
            yield f"The runs were made with different versions of {name}: {listed(used)}."
    tokens = [count for arm in arms if (count := mean_detail(arm, "tokens"))]
    budgets = {arm.settings.get("train.tokens") for arm in arms if arm.settings}
    if len(budgets) == 1 and tokens and max(tokens) > 1.01 * min(tokens):
        yield (
            f"A step takes whole rows, so the arms' tokens differ by {max(tokens) / min(tokens) - 1:.1%}. A "
            "larger train.tokens_per_step makes that less."
        )
    if again := [
        name for name, arm in named if any("pretrained_again" in r.details for r in _records([arm]))
    ]:
        yield (
            f"Some scores of {listed(again)} come from weights that were pretrained again, to within 0.01 "
            "nats of the first."
        )


def _other_differences(arms: Sequence[Arm]) -> Iterator[str]:
    """Names what the factor cannot help changing too. A difference may be due to any of it."""
    for arm in arms:
        if arm.also_differs:
            yield more_changes(arm.title, arm.also_differs, arm.levels.values(), arm.settings)
    scored = {arm: records[0] for arm in arms if (records := arm.records(COMMON_CLOZE.step))}
    facts: dict[Arm, Any] = {arm: record.details for arm, record in scored.items()}
    if len({arm.settings.get("corpus.tokenizer_digest") for arm in scored}) > 1:
        sizes = listed(f"{each['bytes_per_token']:.1f} in {arm.title}" for arm, each in facts.items())
        yield (
            f"The tokenizers differ, so the cloze loss is of whole words, in bits for each byte. What still "
            f"differs: the bytes of this text that a token holds ({sizes}), and so the text in a budget of "
            "tokens; the vocabulary, with its embeddings; and the number of pieces of a hidden word, which "
            "an encoder that sees to the right is shown."
        )
    if len({arm.settings.get("input.max_length") for arm in scored}) > 1:
        shortest = next(iter(scored.values())).settings["probe.max_length"]
        yield (
            f"Every arm is probed on rows of up to {shortest} tokens, the shortest arm's, so these scores "
            "show no gain from a longer context."
        )


def more_changes(
    title: str, changes: Iterable[str], levels: Collection[Any], settings: Mapping[str, Any]
) -> str:
    """Makes an arm the subject of its `also_differs`, each of which starts with a setting or a component."""
    said = [f"More than one thing changes with {title}"]
    for change in changes:
        name, _, rest = change.partition(" ")
        if "." in name and (value := settings.get(name)) is not None:
            change = f"it has {level_title(Factor(name, [], []), value).replace('+', ' and ')}"
        said.append(f"It {rest}" if name in levels else capitalised(change))
    return ". ".join(said) + "."


def _of_tasks(arms: Sequence[Arm]) -> Iterator[Caveat]:
    """Counts the examples of each task that were left out, or cut to fit the rows."""
    for metric in task_metrics(arms):
        details: list[Any] = [record.details for arm in arms for record in arm.records(metric.step)]
        said = []
        if count := max((each.get("repeated_examples", 0) for each in details), default=0):
            said.append(f"the score leaves out {counted(count, 'example')} that the training set also has")
        if count := max((each.get("unlabelled_examples", 0) for each in details), default=0):
            said.append(f"the score leaves out {counted(count, 'example')} with no label")
        for key, words in _SHARES_OF_A_TASK.items():
            if any(shares := sorted(each.get(key, 0.0) for each in details)):
                span = " to ".join(dict.fromkeys(f"{share:.1%}" for share in (shares[0], shares[-1])))
                said.append(f"{span} of the examples {words}")
        if said:
            yield Caveat(Concern.TEXT, f"On {metric.phrase}, {listed(said)}.", metric.name)


def _of_common_text(arms: Sequence[Arm]) -> Iterator[str]:
    """Gives what was recorded about the text of `probe.source`."""
    records = [record for record in _records(arms) if "text" in record.details]
    for record in records:
        yield from record.details.get("caveats", ())
    if records and any(arm.settings.get("model.init") for arm in arms):
        yield "What a checkpoint had read before was not searched for the held-out text."


def _records(arms: Sequence[Arm]) -> Iterator[Record]:
    return (record for arm in arms for run in arm.runs for record in run.records.values())


def scope_of(sweep: Sweep, rows: Sequence[Contrast] = ()) -> str:
    """Names the seeds, size and text on which a sweep rests, or some of its contrasts."""
    seeds, shared = counted(len(sweep.seeds), "seed"), {*shared_checkpoints(sweep.arms)}
    paired = min((row.estimate.seeds for row in rows if row.estimate), default=len(sweep.seeds))
    seeds = f"{paired} of {seeds}" if paired < len(sweep.seeds) else seeds
    if len(shared) > 1:
        seeds = "one pretraining for each checkpoint"
    elif any(shared):
        seeds += " from one checkpoint"
    text = "generated text" if sweep.generated else listed(_corpora(sweep))
    if size := size_of(sweep.arms):
        text = f"{size} of {text}"
    elif all(arm.is_checkpoint for arm in sweep.arms):
        text = f"scored on {text}"
    probed = {r.details["text"]: None for r in _records(sweep.arms) if "text" in r.details}
    facts = [seeds, text, *_shared_training(sweep.arms), *pair_cuts(sweep.arms)]
    return ", ".join([*facts, *(f"probed on {text}" for text in probed if not sweep.generated)])


def _shared_training(arms: Sequence[Arm]) -> Iterator[str]:
    """Names the compute that all arms were given, and the part of their training that they have in common."""
    flops, shares = (
        {arm.settings.get(f"train.{key}") for arm in arms if arm.settings} for key in ("flops", "branch_at")
    )
    if len(flops) == 1 and (budget := flops.pop()):
        yield f"equal compute of {scientific(budget)} FLOPs"
    if len(shares) == 1 and (share := shares.pop()):
        yield f"the first {percent(share)} of each seed's training in common"


def size_of(arms: Sequence[Arm]) -> str:
    """Names the encoders' parameters and the tokens that they read, where those were recorded."""
    parameters, tokens = _span(arms, "parameters"), _span(arms, "tokens")
    if not tokens:
        return ""
    return f"{parameters} parameters, {tokens} tokens" if parameters else f"{tokens} tokens"


def pair_cuts(arms: Sequence[Arm]) -> list[str]:
    """A phrase if all arms trained on pairs that heed paragraphs, which makes order a different task."""
    cuts = {arm.pair_cut for arm in arms if arm.settings}
    return [f"pairs cut {cut} paragraphs" for cut in cuts if len(cuts) == 1 and cut != "ignored"]


def _span(arms: Sequence[Arm], detail: str) -> str:
    counts = sorted(filter(None, (mean_detail(arm, detail) for arm in arms)))
    return " to ".join(dict.fromkeys(map(rounded_count, counts[:1] + counts[-1:])))


def _corpora(sweep: Sweep) -> list[str]:
    """The arms' corpora where that is the factor, and otherwise the one that the manifest names."""
    corpora = list(dict.fromkeys(sweep.corpus_title(arm) for arm in sweep.arms if arm.corpus))
    several = len(corpora) > 1 and any("corpus.digest" in factor.settings for factor in sweep.factors)
    return corpora if several else [sweep.corpus_title()]
