"""Which measures some arms have, how they are grouped into tables, and what they are called."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.sweeps import Arm

NSP, ORDER = "random-document", "swapped"
KINDS = {NSP: "NSP", "similar-document": "similar document", "same-document": "same document", ORDER: "order"}
HEADS = {"own": "own head", "refit": "refitted head"}
SHORTCUTS = {
    "majority": "majority label",
    "length": "lengths",
    "overlap": "word overlap",
    "bag-of-words": "bag of words",
    "openings": "opening words",
}
GROUPS = {"loss": "cloze loss", "own": "own pair head", "refit": "refitted pair head", "tasks": "tasks"}
_METRICS = {
    "f1": "F1",
    "exact": "exact match",
    "f1-answerable": "F1 on answerable questions",
    "exact-answerable": "exact match on answerable questions",
    "f1-unanswerable": "F1 on unanswerable questions",
    "f1-at-zero": "F1 at a threshold of zero",
}


@dataclass(frozen=True)
class Spec:
    name: str
    title: str
    group: str  # a key of GROUPS
    step: str  # the step that records it
    unit: str = "points"

    @property
    def kind(self) -> str:
        """A probe's kind of negative."""
        return self.name.split("/")[1]


TOKEN_LOSS = Spec("token_loss", "Cloze loss", "loss", "pretrain", "nats")


def probe_spec(head: str, kind: str) -> Spec:
    title = f"{KINDS.get(kind, kind)}, {HEADS[head]}"
    return Spec(f"{head}/{kind}", title[0].upper() + title[1:], head, "probe")


def headline(arms: Sequence[Arm]) -> list[Spec]:
    """The cloze loss; the probes for NSP, order and any other kind trained on; each task's main metric."""
    recorded = measure_names(arms)
    trained_on = {NSP, ORDER, *(arm.settings.get("input.negatives") for arm in arms)}
    probes = [probe_spec(head, kind) for head in HEADS for kind in KINDS if kind in trained_on]
    return [TOKEN_LOSS, *(spec for spec in probes if spec.name in recorded), *task_specs(arms)]


def measure_names(arms: Sequence[Arm]) -> list[str]:
    return list(dict.fromkeys(name for arm in arms for run in arm.runs for name in run.measures))


def task_specs(arms: Sequence[Arm], *, every_metric: bool = False) -> list[Spec]:
    """A task that was asked for and has no record yet is listed too, so that it shows as missing."""
    steps = (step for arm in arms for run in arm.runs for step in run.steps if step.startswith("task "))
    specs = []
    for step in dict.fromkeys(steps):
        task = step.removeprefix("task ")
        record = next((record for arm in arms for record in arm.records(step) if record.measures), None)
        if record is None:
            specs.append(Spec(task, task, "tasks", step))
            continue
        primary = record.details.get("primary")
        names = sorted(record.measures, key=lambda name: name != primary)
        for name in names if every_metric else names[:1]:
            metric = name.partition("/")[2]
            title = f"{record.details.get('title') or task} {_METRICS.get(metric, metric)}"
            specs.append(Spec(name, title, "tasks", step, record.measures[name].unit))
    return specs
