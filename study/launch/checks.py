"""What can be known before training: whether a sweep's factor changes anything, whether its arms can be built
and its tasks read, and which measures will get no verdict."""

import itertools
import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from analysis.arms import Saved
from analysis.comparability import NO_MASKED_LM, Facts, Obstacle, Reason, in_common, obstacle
from analysis.measures import COMMON_CLOZE, TOKEN_LOSS
from study import registry
from study.config.identity import unused_settings
from study.config.rules import is_paired, pair_objective
from study.config.schema import MINIMAL_PAIRS
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.formats.batches import Batches
from study.launch.branches import check_branch
from study.launch.soundness import check_plugins
from study.launch.sweep_files import naming
from study.launch.sweeps import PlannedArm, PlannedSweep, Settings, load_sweep
from study.launch.work import why_the_same
from study.model.starting import check_start, fills_masks, named_by, note_missing_head
from study.probes.base import make_probe
from study.runs import Job

_FINE_TUNING = ("finetune.", "tasks.")
_CHANGE_THE_PROBES = ("probe.", "probes.", "negatives.")
_OWN_HEAD = "the own pair head"
_CAUSAL = "it sees only the text to the left of a hidden token"

log = logging.getLogger(__name__)


def check_factor(sweep: PlannedSweep) -> None:
    """Refuses two arms that would be one run, whatever their settings say, and an arm that cannot branch."""
    for arm in sweep.arms:
        with naming(sweep.path):
            check_branch(arm.run(sweep.seeds[0]).config, arm.corpus())
    for first, second in itertools.combinations(sweep.arms, 2):
        if cause := why_the_same(*((arm.run(sweep.seeds[0]), arm.corpus()) for arm in (first, second))):
            raise StudyError(
                f"{sweep.path}: between the arms {first.name} and {second.name}, "
                f"{' and '.join(sweep.factors)} changes nothing: {cause}."
            )
        for ours, theirs in itertools.product(*(sweep.checkpoints(arm).values() for arm in (first, second))):
            if first.given["model.init"] != second.given["model.init"] and ours.is_copy_of(theirs):
                raise StudyError(
                    f"{sweep.path}: {ours.name} and {theirs.name} hold the same model, so they cannot stand "
                    "for two recipes."
                )


def check_settings(sweeps: Sequence[PlannedSweep], params: Settings, overrides: Settings) -> None:
    """Refuses a setting that applies to none of the arms for which it was given. params.yaml is for any."""
    for key in unused_settings(overrides, [arm.config() for sweep in sweeps for arm in sweep.arms]):
        raise StudyError(f"--set {key} changes nothing: it applies to no arm. Leave it out.")
    for sweep in sweeps:
        for key in unused_settings(sweep.fixed, [arm.config() for arm in sweep.arms]):
            as_written = load_sweep(str(sweep.path), params, {}) if overrides else sweep
            if unused_settings([key], [arm.config() for arm in as_written.arms]):
                raise StudyError(f"{sweep.path}: {key} changes nothing: it applies to no arm. Remove it.")
            log.warning("%s: with this --set, its %s applies to no arm.", sweep.path, key)


def check_jobs(jobs: Sequence[Job], *, tasks: bool = True) -> None:
    """Refuses an arm that cannot be built or a task that cannot be read, and logs what a format cuts."""
    from study.tasks.finetune import check_task

    seen: set[object] = set()

    def is_new(key: object) -> bool:
        new = key not in seen
        seen.add(key)
        return new

    for job in jobs:
        for run, step in job.work_left():
            config = run.config
            task = (step.name, str({**step.settings, "seed": None}), config.model.init)
            if tasks and step.kind == "task" and is_new(task):
                check_task(config, step.name)
            further = step.kind == "probe" and step.name in config.probe.also
            if tasks and further and is_new((step.name, step.identity)):
                make_probe(step.name, config, prepare(config.corpus)).check()
            if step.kind == "pretrain" and named_by(config):
                with naming(job.name):
                    check_start(config, prepare(config.corpus))
                if config.train.tokens and is_new(config.model.init):
                    note_missing_head(config)
            if step.kind != "pretrain" or not config.train.tokens:
                continue
            with naming(job.name):
                if pair_objective(config) and prepare(config.corpus).cut_from_running_text:
                    raise StudyError(
                        "the corpus marks no documents, so it was cut at arbitrary places, and a pair loss "
                        "would draw false pairs that are true. Use objective.pair=none, or set corpus.layout."
                    )
                if is_new((config.corpus, config.input, str(config.components))):
                    batches = Batches(config, prepare(config.corpus))
                    batches.rows(0)
                    for note in filter(is_new, batches.notes()):
                        log.info("%s: %s", config.input.format, note)
    check_plugins(jobs, withdrawing=tasks)


def without_verdict(sweep: PlannedSweep) -> list[dict[str, str]]:
    """For each arm, the measures on which it will not be compared with the control, and why."""
    found = []
    for arm in sweep.arms[1:]:
        by_reason: dict[str, list[str]] = {}
        for measure, reason in _obstacles(sweep, arm):
            by_reason.setdefault(reason, []).append(measure)
        found += [
            {"arm": arm.name, "measures": " and ".join(measures), "reason": reason}
            for reason, measures in by_reason.items()
        ]
    return found


class _Foreseen(NamedTuple):
    """Some measures that share their obstacles."""

    words: str
    part_of: str = ""  # the words of others, whose obstacle covers these
    advice: str = ""  # for arms whose examples differ


def _obstacles(sweep: PlannedSweep, arm: PlannedArm) -> Iterator[tuple[str, str]]:
    """In words, each measure with the obstacle that the report will find between an arm and the control."""
    control, own = _facts_by_measure(sweep, sweep.arms[0]), _facts_by_measure(sweep, arm)
    if found := obstacle([_start(sweep, each) for each in (sweep.arms[0], arm)]):
        yield (
            "any measure",
            f"{found.label}. Give each seed a pretraining of its own, with {{seed}} in model.init",
        )
    named: set[str] = set()
    for measure in (each for each in own if each in control):
        sides = [control[measure], own[measure]]
        if measure.part_of in named or (measure.words == _OWN_HEAD and all(side.absent for side in sides)):
            continue
        if found := obstacle(sides):
            named.add(measure.words)
            if measure.advice and found.reason is Reason.DIFFERENT_EXAMPLES:
                yield measure.words, f"{found.label}. {measure.advice}"
            else:
                yield measure.words, found.detail or found.label


def _start(sweep: PlannedSweep, arm: PlannedArm) -> Facts:
    """The checkpoints that several of an arm's seeds start from."""
    own = list(sweep.checkpoints(arm).values())
    return Facts(arm.name, checkpoints=in_common((each.lineage for each in own), len(sweep.seeds), own))


def _facts_by_measure(sweep: PlannedSweep, arm: PlannedArm) -> dict[_Foreseen, Facts]:
    """What an arm's records will say of each measure that is taken without fine-tuning."""
    config, settings = arm.config(), arm.facts().settings
    probe, token = config.probe, registry.get(registry.TOKEN, config.objective.token)
    source = repr({key: value for key, value in settings.items() if not key.startswith(_FINE_TUNING)})
    # Checkpoints may bring one tokenizer under two names.
    start = sweep.checkpoints(arm).get(sweep.seeds[0])
    tokenizer = settings["corpus.tokenizer"] or (start and start.get(Saved.TOKENIZER, "vocabulary")) or ""
    own_text = (replace(config.corpus, tokenizer=tokenizer), config.input.max_length)
    text = probe.source or own_text
    advice = "" if probe.source else "Set probe.source to score them all on one held-out text"
    bases = [_CAUSAL if token.declared.causal else ""]

    def scored_on(examples: Hashable) -> Facts:
        return Facts(token.name, source=source, examples={0: examples})

    def by_token_head(examples: Hashable, bases: Sequence[str] = ()) -> Facts:
        if start and arm.is_checkpoint and not all(fills_masks(arm.config(seed)) for seed in sweep.seeds):
            return Facts(token.name, absent=Obstacle(Reason.DOES_NOT_APPLY, NO_MASKED_LM))
        if token.declared.predicts_tokens:
            return replace(scored_on(examples), bases=bases)
        return Facts(token.name, absent=Obstacle(Reason.DOES_NOT_APPLY, f"{token.name} has no token head"))

    cloze, probes = TOKEN_LOSS.title.lower(), "pair probes" if MINIMAL_PAIRS in probe.also else "probes"
    plugins = [name for name in probe.also if registry.get(registry.PROBE, name).is_plugin]
    found = {_Foreseen(cloze, advice=advice): by_token_head((text, config.train.cloze_rows), bases)}
    if probe.source and sweep.primary == TOKEN_LOSS.name:
        metric = f"As the `metric`, name probe/{COMMON_CLOZE.name}"
        found[_Foreseen(f"the {cloze} on its own text", cloze, metric)] = scored_on(own_text)
    if probe.boundaries or plugins:
        found[_Foreseen(probes, advice=advice)] = scored_on(text)
    for name in plugins:
        unshared = "A plugin is given each arm's own corpus and length, and not probe.source"
        found[_Foreseen(f"the probe {name}", probes, unshared)] = scored_on(own_text)
    if MINIMAL_PAIRS in probe.also:
        found[_Foreseen("minimal pairs")] = by_token_head(MINIMAL_PAIRS)
        found[_Foreseen("the minimal pairs' margin", "minimal pairs")] = by_token_head(MINIMAL_PAIRS, bases)
    if probe.boundaries and is_paired(config.input.format):
        headless = Obstacle(Reason.NO_PAIR_HEAD, "an arm without a pair loss has none")
        found[_Foreseen(_OWN_HEAD, probes)] = Facts("", absent=None if pair_objective(config) else headless)
    for key in sorted(key for key in sweep.changed_settings if key.startswith(_CHANGE_THE_PROBES)):
        changed = _Foreseen("the probes that it changes", advice=f"{key} changes what is scored")
        found[changed] = scored_on(settings.get(key))
    return found
