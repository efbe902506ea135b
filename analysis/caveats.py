"""What a reader must know before trusting a number, and the scope within which it holds.

A `Caveat` is found once, and goes with the results into every table, figure and answer that shows them.
Code goes by its `Concern`, and never by its words.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from analysis.arms import Arm, distinct_untrained
from analysis.comparability import ENCODER_SETTINGS, shared_checkpoints
from analysis.contrasts import Contrast, took_off
from analysis.floors import none_beats_its_floor
from analysis.measures import COMMON_CLOZE, Metric, mean_detail, task_metrics
from analysis.questions import amendments
from analysis.records import GENERATED, Record
from analysis.sweeps import Sweep
from analysis.words import CHANGE, capitalised, counted, listed, percent, rounded_count

ONE_SEED = "One seed gives no interval and no verdict."
TWO_SEEDS = "Two seeds can agree by chance, so an interval from two may be too narrow."


class Concern(Enum):
    # Of the report as a whole.
    LEFT_OUT = auto()
    UNUSED_CHOICE = auto()
    # Of the comparison.
    CONFOUNDED = auto()
    AMENDED = auto()  # its question was, after it had scores
    ALSO_DIFFERS = auto()  # the factor cannot help changing something else
    BELOW_FLOOR = auto()
    NAMED_LATE = auto()
    TEXT = auto()  # it is generated, or some of it was left out
    # Of the seeds.
    FEW_SEEDS = auto()
    TOOK_OFF = auto()  # only some of them did
    # Of the runs.
    FAILED = auto()
    UNFINISHED = auto()
    STALE = auto()
    UNLIKE_RUNS = auto()
    CONTINUED = auto()
    TUNED_TO_AN_EDGE = auto()


# These stand above every table and figure, and are columns of the files for programs.
MARKS = {Concern.CONFOUNDED: "confounded", Concern.STALE: "stale", Concern.AMENDED: "amended"}


@dataclass(frozen=True)
class Caveat:
    concern: Concern
    text: str
    sweep: str = ""  # named only in a list of several sweeps' caveats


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
    if clauses := _amendments(sweep, rows):
        yield Caveat(
            Concern.AMENDED, f"Amended: in {sweep.name}, after scores had been seen, {listed(clauses)}."
        )


def _amendments(sweep: Sweep, rows: Iterable[Contrast]) -> list[str]:
    """A sweep's own, and those of any sweep from which these contrasts take their verdicts."""
    return list(dict.fromkeys([*amendments(sweep), *(each for row in rows for each in row.amendments)]))


def of_sweep(sweep: Sweep) -> list[Caveat]:
    found = [Caveat(Concern.ALSO_DIFFERS, text) for text in _other_differences(sweep.arms)]
    return [*found, *of_arms(sweep.arms), *_of_seeds(sweep)]


def of_arms(arms: Sequence[Arm]) -> list[Caveat]:
    """The caveats of any set of arms, which may come from several sweeps."""
    named = [(arm.title, arm) for arm in arms]
    controls = [control for _, control in distinct_untrained(arms)]
    for arm in arms:
        if arm.untrained and arm.untrained in controls:
            title = f"{arm.title} without pretraining" if controls[1:] else "the untrained control"
            named.append((title, arm.untrained))
    found = [Caveat(Concern.TEXT, text) for text in (*if_generated(arms), *_of_common_text(arms))]
    if seen := max((len(arm.seen_documents) for arm in arms), default=0):
        said = f"Test documents with a near-copy in training: {seen:,}. A verdict must hold without them."
        found.append(Caveat(Concern.TEXT, said))
    found += [*_of_tasks(arms), *_incomplete(named)]
    if stale := [name for name, arm in named if any(run.stale for run in arm.runs)]:
        found.append(
            Caveat(
                Concern.STALE, f"Stale: kept although the code has changed since: runs of {listed(stale)}."
            )
        )
    found += _of_starts(arms)
    found += [Caveat(Concern.UNLIKE_RUNS, text) for text in _unlike_runs(arms, named)]
    return list(dict.fromkeys(found))


def of_answer(
    sweep: Sweep,
    metric: Metric | None,
    rows: Sequence[Contrast],
    floors: Sequence[Contrast],
    confounded: bool,
) -> Iterator[Caveat]:
    """What limits the answer that some contrasts give on one measure, as clauses, the gravest first."""
    step = metric.step if metric else "pretrain"
    if confounded:
        yield Caveat(Concern.CONFOUNDED, "the arms differ in more than their factor")
    if sweep.outdated:
        yield Caveat(Concern.STALE, f"since the runs, {sweep.outdated}")
    if clauses := _amendments(sweep, rows):
        yield Caveat(Concern.AMENDED, f"after scores had been seen, {listed(clauses)}")
    if any(arm.count(each, "failed") for arm in sweep.arms for each in ("pretrain", step)):
        yield Caveat(Concern.FAILED, "some runs failed")
    if any(each.awaits(step) for arm in sweep.arms for each in filter(None, (arm, arm.untrained))):
        yield Caveat(Concern.UNFINISHED, "some runs have yet to finish")
    if _paired_seeds(sweep, rows) < 3 and not any(row.obstacle and row.obstacle.is_one_seed for row in rows):
        yield Caveat(Concern.FEW_SEEDS, "too few seeds for an interval to be trusted")
    if none_beats_its_floor(floors, metric):
        yield Caveat(Concern.BELOW_FLOOR, "no arm is shown to beat the floor")
    if metric and (some := list(_partly_took_off(metric, sweep.arms))):
        yield Caveat(Concern.TOOK_OFF, f"{listed(some)} took off")
    if any(arm.also_differs for arm in sweep.arms):
        yield Caveat(Concern.ALSO_DIFFERS, "the factor cannot help changing other things too")
    if sweep.primary and sweep.primary.named_late:
        yield Caveat(Concern.NAMED_LATE, "the measure was named after the runs")


def if_generated(arms: Iterable[Arm]) -> list[str]:
    return [GENERATED] if any(arm.generated for arm in arms) else []


def _of_seeds(sweep: Sweep) -> Iterator[Caveat]:
    if len(sweep.seeds) == 1:
        yield Caveat(Concern.FEW_SEEDS, ONE_SEED)
    if any(len(arm.records("pretrain")) == 2 for arm in sweep.arms):
        yield Caveat(Concern.FEW_SEEDS, TWO_SEEDS)


def _partly_took_off(metric: Metric, arms: Sequence[Arm]) -> Iterator[str]:
    for arm, count in took_off(metric, arms).items():
        if 0 < count < (runs := len(arm.scores(metric.name))):
            yield f"{count} of {runs} runs with {arm.title}"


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
        yield Caveat(concern, f"{said} of {listed(names)}.")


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
    for init in (record.details.get("init") for arm in arms for record in arm.records("pretrain")):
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
            name = arm.title if CHANGE in arm.levels else capitalised(arm.title)  # that one is as typed
            yield f"{name} also differs: {'; '.join(arm.also_differs)}."
    yield from _costs(arms)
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


def _costs(arms: Sequence[Arm]) -> Iterator[str]:
    """Where the arms' encoders differ, gives the size and the compute of the first arm that has each."""
    first: dict[object, str] = {}
    for arm in arms:
        if (size := mean_detail(arm, "parameters")) and (flops := mean_detail(arm, "flops")):
            encoder = tuple(map(arm.settings.get, ENCODER_SETTINGS))
            first.setdefault(encoder, f"{size:,.0f} parameters and {flops:.2e} FLOPs with {arm.title}")
    if len(first) > 1:
        yield f"The encoders differ: {'; '.join(first.values())}."


def _of_tasks(arms: Sequence[Arm]) -> Iterator[Caveat]:
    """Counts the examples of each task that were left out, or cut to fit the rows."""
    for metric in task_metrics(arms):
        details = [record.details for arm in arms for record in arm.records(metric.step)]
        said = []
        if count := max((each.get("repeated_examples", 0) for each in details), default=0):
            said.append(f"left out as repeats of training examples: {count:,}")
        if count := max((each.get("unlabelled_examples", 0) for each in details), default=0):
            said.append(f"left out for lack of a label: {count:,}")
        if any(shares := sorted(each.get("cut_share", 0.0) for each in details)):
            span = " to ".join(dict.fromkeys(f"{share:.1%}" for share in (shares[0], shares[-1])))
            said.append(f"cut to fit finetune.max_length: {span}")
        if said:
            yield Caveat(Concern.TEXT, f"Examples of {metric.title} that were {'; '.join(said)}.")


def _of_common_text(arms: Sequence[Arm]) -> Iterator[str]:
    """Gives what was recorded about the text of `probe.source`."""
    records = [record for record in _records(arms) if "text" in record.details]
    for record in records:
        yield from record.details.get("caveats", ())
    if records and any(arm.settings.get("model.init") for arm in arms):
        yield "What a checkpoint had read before was not searched for the held-out text."


def _records(arms: Sequence[Arm]) -> Iterator[Record]:
    return (record for arm in arms for run in arm.runs for record in run.records.values())


def scope_of(sweep: Sweep) -> str:
    """Names a sweep's scale, budget, text and seeds, as a table's footnote does."""
    tokens, corpora = _span(sweep.arms, "tokens"), _corpora(sweep)
    facts = [f"{sweep.scale} scale", f"{tokens} tokens a run"] if tokens else [f"{sweep.scale} scale"]
    facts += _shared_training(sweep.arms)
    facts.append(f"{'corpora' if corpora[1:] else 'corpus'} {listed(corpora)}")
    facts += dict.fromkeys(
        f"probed on {r.details['text']}" for r in _records(sweep.arms) if "text" in r.details
    )
    return ", ".join([*facts, *pair_cuts(sweep.arms), _seeds(sweep)])


def _seeds(sweep: Sweep) -> str:
    """Counts a sweep's seeds, which are pretrainings of their own unless they share a checkpoint."""
    seeds = counted(len(sweep.seeds), "seed")
    if len(shared := {*shared_checkpoints(sweep.arms)}) > 1:
        return "one pretraining for each checkpoint"
    return f"{seeds} from one checkpoint" if any(shared) else seeds


def extent_of(sweep: Sweep, rows: Sequence[Contrast]) -> str:
    """Names the seeds, size and text on which some contrasts rest, as an answer does."""
    seeds, paired = _seeds(sweep), _paired_seeds(sweep, rows)
    if paired < len(sweep.seeds) and len({*shared_checkpoints(sweep.arms)}) == 1:
        seeds = f"{paired} of {seeds}"
    text = (
        "generated text, which is no evidence about language" if sweep.generated else listed(_corpora(sweep))
    )
    if size := size_of(sweep.arms):
        text = f"{size} of {text}"
    return ", ".join([seeds, text, *_shared_training(sweep.arms), *pair_cuts(sweep.arms)])


def _shared_training(arms: Sequence[Arm]) -> Iterator[str]:
    """Names the compute that all arms were given, and the part of their training that they have in common."""
    flops, shares = (
        {arm.settings.get(f"train.{key}") for arm in arms if arm.settings} for key in ("flops", "branch_at")
    )
    if len(flops) == 1 and (budget := flops.pop()):
        yield f"equal compute of {budget:.3g} FLOPs"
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
    named = (record.details.get("corpus") for arm in sweep.arms for record in arm.records("pretrain"))
    corpora = list(dict.fromkeys(filter(None, named)))
    several = len(corpora) > 1 and any("corpus.digest" in factor.settings for factor in sweep.factors)
    return corpora if several else [sweep.corpus]


def _paired_seeds(sweep: Sweep, rows: Sequence[Contrast]) -> int:
    return min((row.estimate.seeds for row in rows if row.estimate), default=len(sweep.seeds))
