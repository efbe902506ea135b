"""Which measures some arms have, how they are grouped into tables, and what they are called.

A record's `Measure` holds one run's scores. A `Metric` says what those scores are, for all runs alike.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from analysis.arms import Arm
from analysis.records import Measure
from analysis.sweeps import Sweep
from analysis.words import capitalised

NSP, ORDER = "random-document", "swapped"
# The kinds of negative that the papers' tables have, by their short names there. Any other brings its own.
KINDS = {NSP: "NSP", "similar-document": "similar document", "same-document": "same document", ORDER: "order"}
# The pair probe scores the head from pretraining, and a linear probe that is fitted to the frozen encoder.
HEADS = {"own": "own head", "refit": "refitted head"}
CONTINUOUS = {"own": "own-log-loss", "refit": "refit-margin"}  # recorded beside each head's accuracy
SHORTCUTS = {
    "majority": "majority label",
    "length": "lengths",
    "overlap": "word overlap",
    "bag-of-words": "bag of words",
    "openings": "opening words",
    "speakers": "who speaks",
}
GROUPS = {
    "loss": "cloze loss",  # the held-out MLM loss
    "own": "own pair head",
    "refit": "refitted pair head",
    "probes": "other probes",
    "tasks": "tasks",
}
_TITLES = {
    "f1": "F1",
    "ndcg-at-10": "nDCG@10",
    "exact": "exact match",
    "f1-answerable": "F1 on answerable questions",
    "exact-answerable": "exact match on answerable questions",
    "f1-unanswerable": "F1 on unanswerable questions",
    "f1-at-zero": "F1 at a threshold of zero",
}
_SHARE_OF_A_STEP = re.compile(r"-at-(0\.\d+)$")


@dataclass(frozen=True)
class Metric:
    name: str
    title: str = field(compare=False)
    group: str  # a key of GROUPS
    step: str  # the step that records it
    unit: str = "points"
    higher_is_better: bool = True
    own_margin: float | None = None
    kind: str = ""  # a pair probe's kind of negative
    baseline: str = ""  # what scores its `trivial`, in words, if that is more than a constant answer
    shortcuts: tuple[str, ...] = ()  # the names of those that are recorded with it
    wording: str = field(default="", compare=False)  # inside a sentence, where the title would not do

    @classmethod
    def of(cls, measure: Measure, name: str, title: str, group: str, step: str) -> "Metric":
        """Describes a recorded measure."""
        higher = measure.unit == "points" if measure.higher_is_better is None else measure.higher_is_better
        floors: dict[str, Any] = {"baseline": measure.floor, "shortcuts": tuple(measure.shortcuts or ())}
        return cls(name, title, group, step, measure.unit, higher, measure.margin, **floors)

    @property
    def phrase(self) -> str:
        return self.wording or self.title

    @property
    def direction(self) -> str:
        return f"{'higher' if self.higher_is_better else 'lower'} is better"

    @property
    def undated_name(self) -> str:
        """The name of the same measure at the end of the run."""
        return self.name.partition("@")[0]

    def margin(self, of_sweep: Mapping[str, float]) -> float:
        """Its own margin of equivalence, or the sweep's for its unit, or else zero."""
        return of_sweep.get(self.unit, 0.0) if self.own_margin is None else self.own_margin


TOKEN_LOSS = Metric("token_loss", "Cloze loss", "loss", "pretrain", "nats", False, wording="cloze loss")
COMMON_CLOZE = Metric(
    "common-cloze/bits-per-byte",
    "Cloze loss on common text",
    "loss",
    "probe common-cloze",
    "bits per byte",
    False,
    wording="cloze loss on common text",
)


def reported_metrics(arms: Sequence[Arm], primary: str = "") -> list[Metric]:
    """The cloze loss, the pair probes that bear on these arms, other probes, and each task's main metric."""
    recorded, kinds = measure_names(arms), probed_kinds(arms)
    wanted = {NSP, ORDER, *(kinds.keys() - KINDS.keys()), *(kind for arm in arms for kind in arm.negatives)}
    pairs = [
        pair_metric(head, kind, title)
        for head in HEADS
        for kind, title in kinds.items()
        if kind in wanted or primary in (f"{head}/{kind}", f"{CONTINUOUS[head]}/{kind}")
    ]
    probes = _recorded_metrics(arms, "probe", every_metric=True)
    common = [metric for metric in probes if metric.step == COMMON_CLOZE.step]
    metrics = [replace(COMMON_CLOZE, own_margin=metric.own_margin) for metric in common]
    alike = len({each.examples for arm in arms for each in arm.scores(TOKEN_LOSS.name).values()}) < 2
    if alike or not common or primary.partition("/")[0] == TOKEN_LOSS.name:
        metrics[:0] = [TOKEN_LOSS, *_losses_by_source(arms)]
    metrics += [metric for metric in pairs if metric.name in recorded]
    if any(record.settings.get("probe.continuous") for arm in arms for record in arm.records("probe")):
        metrics += continuous_metrics(arms, pairs)
    metrics += [metric for metric in probes if metric not in common]
    main = {primary, *(metric.name for metric in task_metrics(arms))}
    metrics += [metric for metric in task_metrics(arms, every_metric=True) if metric.name in main]
    return titled(metrics, arms)


def _losses_by_source(arms: Sequence[Arm]) -> list[Metric]:
    """A mixture's cloze loss on each of its sources."""
    names = (
        name for name in measure_names(arms) if name.startswith(f"{TOKEN_LOSS.name}/") and "@" not in name
    )
    titles = {source: title for arm in arms for source, title in arm.corpus_titles.items()}
    on = {name: f"on {titles.get(source, source)}" for name in names for source in [name.partition("/")[2]]}
    return [
        replace(
            TOKEN_LOSS, name=name, title=f"{TOKEN_LOSS.title} {said}", wording=f"{TOKEN_LOSS.phrase} {said}"
        )
        for name, said in on.items()
    ]


def metrics_of(sweep: Sweep) -> list[Metric]:
    return reported_metrics(sweep.arms, sweep.primary.measure if sweep.primary else "")


def pair_metric(head: str, kind: str, kind_title: str = "") -> Metric:
    """One head's accuracy against one kind of negative."""
    kind_title = KINDS.get(kind) or kind_title or kind
    accuracy = f"{kind_title.replace(' ', '-')} accuracy"
    wording = f"refitted {accuracy}" if head == "refit" else accuracy
    title = capitalised(f"{kind_title}, {HEADS[head]}")
    return Metric(f"{head}/{kind}", title, head, "probe", kind=kind, wording=wording)


def continuous_metrics(arms: Sequence[Arm], pairs: Sequence[Metric]) -> list[Metric]:
    """The log-loss or margin that is recorded beside each of these pair accuracies."""
    found = []
    for metric in pairs:
        name = f"{CONTINUOUS[metric.group]}/{metric.kind}"
        if measure := next((each for arm in arms for each in arm.scores(name).values()), None):
            higher = bool(measure.higher_is_better)
            title = f"{metric.title} {'margin' if higher else 'log-loss'}"
            found.append(Metric(name, title, "probes", "probe", measure.unit, higher, measure.margin))
    return found


def task_metrics(arms: Sequence[Arm], *, every_metric: bool = False) -> list[Metric]:
    return _recorded_metrics(arms, "task", every_metric)


def _recorded_metrics(arms: Sequence[Arm], kind: str, every_metric: bool) -> list[Metric]:
    """Those of the tasks or the added probes. A step with no record yet is listed, to show as missing."""
    steps = (step for arm in arms for run in arm.runs for step in run.steps if step.startswith(f"{kind} "))
    metrics = []
    for step in dict.fromkeys(step for step in steps if step == undated(step)):
        owner, group = step.removeprefix(f"{kind} "), f"{kind}s"
        records = [record for arm in arms for record in arm.records(step)]
        record = next((record for record in records if record.measures), None)
        if record is None:
            absent = [name for each in records for name in each.details.get("absent", ())]
            metrics += [Metric(name, name, group, step) for name in dict.fromkeys(absent or [owner])]
            continue
        names = sorted(record.measures, key=lambda name: name != record.details.get("primary"))
        for name in names if every_metric else names[:1]:
            own, measure = name.partition("/")[2], record.measures[name]
            title = measure.title or f"{record.details.get('title') or owner} {_TITLES.get(own, own)}"
            metrics.append(Metric.of(measure, name, title, group, step))
    return titled(metrics, arms)


def titled(metrics: Sequence[Metric], arms: Sequence[Arm]) -> list[Metric]:
    """The same metrics under the titles that the authors chose."""
    given = arms[0].measure_titles if arms else {}
    return [replace(m, title=given[m.name], wording="") if m.name in given else m for m in metrics]


def foremost(metrics: Sequence[Metric], primary: Metric | None) -> list[Metric]:
    """Sorts the primary measure first, then the others of its group, and refitted heads last."""
    group, kind = (primary.group, primary.kind) if primary else ("", "")
    return sorted(
        metrics, key=lambda m: (m != primary, m.group != group, m.group == "refit", m.kind not in ("", kind))
    )


def probed_kinds(arms: Sequence[Arm]) -> dict[str, str]:
    """The papers' kinds of negative and any other that some arms were probed on, with their titles."""
    probed = [record.details.get("negatives", {}) for arm in arms for record in arm.records("probe")]
    return KINDS | {kind: title for each in probed for kind, title in each.items() if kind not in KINDS}


def measure_names(arms: Sequence[Arm]) -> list[str]:
    return list(dict.fromkeys(name for arm in arms for run in arm.runs for name in run.measures))


def mean_detail(arm: Arm, name: str) -> float | None:
    """The mean over an arm's pretrainings of a recorded fact, such as the tokens consumed."""
    values = [record.details.get(name) for record in arm.records("pretrain")]
    known = [value for value in values if isinstance(value, int | float)]
    return fmean(known) if known else None


# The names of a step and a measure that `probe.at` took before the end of a run.


def step_name_at(probe: str, share: str) -> str:
    return f"{probe}-at-{share}"


def measure_name_at(measure: str, share: str) -> str:
    return f"{measure}@{share}"


def share_in(step: str) -> str:
    """The share of the run at which a step was taken, or nothing for one at the end."""
    return found[1] if (found := _SHARE_OF_A_STEP.search(step)) else ""


def undated(step: str) -> str:
    return _SHARE_OF_A_STEP.sub("", step)
