"""What can be known before training: whether a sweep's factor changes anything, whether its arms can be built
and its tasks read, and which measures will get no verdict."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from analysis.measures import COMMON_CLOZE, TOKEN_LOSS
from study import registry
from study.config.identity import canonical, components, differences, identity
from study.config.rules import is_paired, pair_objective
from study.config.schema import MINIMAL_PAIRS, Config
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.formats.batches import Batches, step_count
from study.launch.jobs import SweepRuns
from study.launch.sweeps import SweepDefinition
from study.probes.base import make_probe
from study.runs import Job, PlannedRun

STEPS_COMPARED = 32
_SHAPE_THE_BATCHES = ("input.", "masking.", "negatives.", "formats.")

log = logging.getLogger(__name__)


def check_factor(planned: SweepRuns) -> None:
    """Refuses two arms that would be one run, whatever their settings say."""
    sweep = planned.sweep
    firsts = [(arm.name, runs.trained[0]) for arm, runs in zip(sweep.arms, planned.arms, strict=True)]
    for (first, ours), (second, theirs) in itertools.combinations(firsts, 2):
        if cause := _sameness(ours, theirs):
            raise StudyError(
                f"{sweep.path}: between the arms {first} and {second}, {' and '.join(sweep.factors)} changes "
                f"nothing: {cause}."
            )


def _sameness(ours: PlannedRun, theirs: PlannedRun) -> str:
    if [step.path for step in ours.steps()] == [step.path for step in theirs.steps()]:
        return "they come to the same data and settings, and so to one run"
    changed = differences(ours.pretrain.settings, theirs.pretrain.settings)
    if (
        not changed
        or "input.segments" in changed
        or not all(key.startswith(_SHAPE_THE_BATCHES) for key in changed)
    ):
        return ""
    if ours.pretrain.is_done() and theirs.pretrain.is_done():
        return ""  # the report compares their scores
    steps = np.unique(np.linspace(0, step_count(ours.config) - 1, STEPS_COMPARED).astype(int)).tolist()
    sources = [Batches(run.config, prepare(run.config.corpus)) for run in (ours, theirs)]
    if step_count(ours.config) and all(
        _content(sources[0], step) == _content(sources[1], step) for step in steps
    ):
        return f"on this corpus their batches are the same, in each of {len(steps)} steps across the run"
    return ""


def _content(batches: Batches, step: int) -> list[bytes]:
    examples = batches.examples(step, batches.rows(step))
    arrays = (
        examples.tokens.ids,
        examples.tokens.types,
        examples.is_target,
        examples.masked_ids,
        examples.labels,
    )
    return [each.tobytes() for each in arrays if each is not None]


def check_jobs(jobs: Sequence[Job], *, tasks: bool = True) -> None:
    """Whether each arm can be built and each task read. It also says what a format cuts."""
    from study.tasks.finetune import check_task

    seen: set[object] = set()

    def is_new(key: object) -> bool:
        new = key not in seen
        seen.add(key)
        return new

    for job in jobs:
        for run, step in job.missing():
            config = run.config
            if tasks and step.kind == "task" and is_new((step.name, str({**step.settings, "seed": None}))):
                check_task(config, step.name)
            further = step.kind == "probe" and step.name in config.probe.also
            if tasks and further and is_new((step.name, step.identity)):
                make_probe(step.name, config, prepare(config.corpus)).check()
            if step.kind != "pretrain" or not config.train.tokens:
                continue
            with _naming(job):
                if pair_objective(config) and prepare(config.corpus).cut_from_running_text:
                    raise StudyError(
                        "the corpus marks no documents, so it was cut at arbitrary places, and a pair loss "
                        "would draw false pairs that are true. Use objective.pair=none, or set corpus.layout."
                    )
                if is_new((config.corpus, config.input, str(config.components))):
                    batches = Batches(config, prepare(config.corpus))
                    batches.rows(0)
                    for note in filter(is_new, batches.format.notes()):
                        log.info("%s: %s", config.input.format, note)
                if has_plugin_objective(config) and is_new(identity(canonical(config) | {"seed": None})):
                    from study.training.pretrain import check_objective

                    check_objective(config, prepare(config.corpus))


def has_plugin_objective(config: Config) -> bool:
    """Every run checks its objective as it starts. One that rests on a plugin is checked before any does."""
    plugins = {entry.kind for entry in components(config) if entry.is_plugin}
    return bool(
        {registry.TOKEN, registry.PAIR} & plugins or (registry.FORMAT in plugins and pair_objective(config))
    )


@contextmanager
def _naming(job: Job) -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        raise StudyError(f"{job.name}: {error}") from None


def without_verdict(sweep: SweepDefinition) -> list[dict[str, str]]:
    """For each arm, the measures on which it will not be compared with the control, and why."""
    changed = {key for keys in sweep.changes.values() for key in keys}
    return [
        {"arm": arm.name, "measures": measures, "reason": reason}
        for arm in sweep.arms[1:]
        for measures, reason in _obstacles(sweep.control, arm.config(sweep.seeds[0]), changed, sweep.primary)
    ]


def _obstacles(control: Config, config: Config, changed: set[str], primary: str) -> Iterator[tuple[str, str]]:
    with_pairs = MINIMAL_PAIRS in config.probe.also
    cloze, both = TOKEN_LOSS.title.lower(), (control, config)
    frozen = f"{cloze} and probes" if config.probe.boundaries or config.probe.also else cloze
    if all(key.startswith(("finetune.", "tasks.")) for key in changed):
        yield frozen, "the arms share their pretraining"
        return
    if control.corpus != config.corpus or control.input.max_length != config.input.max_length:
        yield from _on_other_text(config, primary)
        if not (config.probe.source or with_pairs):
            return
    tokens = [registry.get(registry.TOKEN, each.objective.token) for each in both]
    if lacking := [entry.name for entry in tokens if not entry.declared.predicts_tokens]:
        yield cloze + " and minimal pairs" * with_pairs, f"{lacking[0]} has no token head"
    elif len({entry.declared.causal for entry in tokens}) > 1:
        left = "a causal model sees only the text to the left of a hidden token"
        yield cloze + " and the minimal pairs' margin" * with_pairs, left
    elif control.train.cloze_rows != config.train.cloze_rows:
        yield cloze, "the arms are scored on different examples"
    if (
        config.probe.boundaries
        and is_paired(config.input.format)
        and sum(pair_objective(each) is None for each in both) == 1
    ):
        yield "the own pair head", "an arm without a pair loss has none"
    for key in sorted(key for key in changed if key.startswith(("probe.", "probes.", "negatives."))):
        yield "the probes that it changes", f"{key} changes what is scored"


def _on_other_text(config: Config, primary: str) -> Iterator[tuple[str, str]]:
    """For an arm whose corpus, tokenizer or length is not the control's."""
    cloze, differ = TOKEN_LOSS.title.lower(), "the arms are scored on different examples"
    plugins = [name for name in config.probe.also if registry.get(registry.PROBE, name).is_plugin]
    if not config.probe.source:
        probes = "pair probes" if MINIMAL_PAIRS in config.probe.also else "probes"
        named = f"{cloze} and {probes}" if config.probe.boundaries or plugins else cloze
        yield named, f"{differ}. Set probe.source to score them all on one held-out text"
        return
    if primary == TOKEN_LOSS.name:
        yield f"the {cloze} on its own text", f"{differ}. As the `metric`, name probe/{COMMON_CLOZE.name}"
    for name in plugins:
        yield f"the probe {name}", "a plugin is given each arm's own corpus and length, and not probe.source"
