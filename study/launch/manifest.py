"""Writes a planned sweep's manifest, which tells the analysis which records make it up. See docs/records.md.

A manifest carries forward what its history knows: its place among the sweeps, the seeds that have scores,
whether its primary measure was named in time, and its stages.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.arms import Arm, Checkpoint, Factor, Run, Store
from analysis.comparability import differences
from analysis.questions import amendments, with_history
from analysis.sweeps import Primary, Registration, Stages, Sweep, as_json, read_manifest
from analysis.words import listed
from study import registry
from study.config.defaults import defaults_in_force
from study.config.identity import comparison_identity
from study.corpus.overlap import seen_documents
from study.errors import StudyError
from study.files.atomic import write_json
from study.launch.history import history_of, of_its_runs, past_of, registered, save_history, scored_seeds
from study.launch.sweeps import PlannedArm, PlannedSweep, also_differs, stored_manifest
from study.records import digest, manifest_path
from study.runs import PlannedRun

_COMPONENTS = {
    "objective.token": registry.TOKEN,
    "objective.pair": registry.PAIR,
    "input.negatives": registry.NEGATIVE,
    "input.format": registry.FORMAT,
    "train.optimizer": registry.OPTIMIZER,
}

log = logging.getLogger(__name__)


def write_manifest(sweep: PlannedSweep, stages: Stages | None = None) -> Path:
    """Writes the sweep's next manifest. One of another comparison under its name is set aside."""
    path, manifest = manifest_path(sweep.name), next_manifest(sweep, stages)
    if path.exists() and not earlier_manifest(sweep):
        _set_aside(sweep.name)
    save_history(manifest)
    write_json(path, as_json(manifest), indent=1)
    return path


def join_manifest(sweep: PlannedSweep, seed: int) -> None:
    """Writes the manifest after one run, as under an agent. A sweep in stages gains that seed alone."""
    earlier = earlier_manifest(sweep)
    write_manifest(sweep.with_seeds([seed]) if earlier and earlier.stages else sweep)


def manifest_of(sweep: PlannedSweep) -> Sweep:
    """The sweep as it would be recorded if it had no past."""
    control, firsts = sweep.control, [arm.run(sweep.seeds[0]) for arm in sweep.arms]
    steps = {step.path: step for run in sweep.all_runs() for step in run.steps()}
    return Sweep(
        name=sweep.name,
        description=sweep.description,
        scale=control.scale,
        corpus=sweep.arms[0].corpus().name,
        design=sweep.design,
        factors=[
            Factor(
                name, list(values), list(sweep.changes[name]), _titles(name, values), _following(sweep, name)
            )
            for name, values in sweep.factors.items()
        ],
        seeds=list(sweep.seeds),
        joined_seeds=[seed for seed in sweep.seeds if seed not in sweep.listed_seeds],
        primary=Primary(sweep.primary, named_late=_can_be_seen(sweep)) if sweep.primary else None,
        margins={"points": control.report.margin, "nats": control.report.loss_margin},
        variant_of=sweep.variant_of,
        comparison=comparison_identity(run.pretrain.settings for run in firsts),
        finished_steps=sum(step.is_done() for step in steps.values()),
        arms=[_recorded_arm(sweep, arm) for arm in sweep.arms],
        defaults=dict(sweep.defaults or defaults_in_force(control.scale)),
    ).opened(Store())


def next_manifest(sweep: PlannedSweep, stages: Stages | None = None) -> Sweep:
    """The sweep's manifest, with its history.

    With `stages`, the sweep's seeds are those that it has reached. Without, it keeps any that it had.
    """
    history, earlier = history_of(sweep), earlier_manifest(sweep)
    past = of_its_runs(sweep, history)
    whole = sweep.with_seeds([*sweep.seeds, *scored_seeds(past)]) if stages else with_kept_seeds(sweep)
    manifest = manifest_of(whole)
    named = (each.primary for each in past if each.primary and each.primary.measure == sweep.primary)
    manifest = replace(
        manifest,
        primary=next(named, manifest.primary),
        stages=fixed_stages(past) or stages,
        late_seeds=earlier.late_seeds if earlier else [],
        dropped_seeds=earlier.dropped_seeds if earlier else [],
    )
    return with_history(manifest, registered(history, manifest, sweep.listed_seeds))


def fixed_stages(past: Sequence[Registration]) -> Stages | None:
    """The stages under which a sweep has had scores. Their bound holds from then on."""
    return next((each.stages for each in past if each.stages and each.scored_seeds), None)


def earlier_manifest(sweep: PlannedSweep) -> Sweep | None:
    """The manifest of this sweep's last launch, unless that was on other data or settings."""
    found = stored_manifest(sweep.name)
    return found if found and sweep.continues(found) else None


def with_kept_seeds(sweep: PlannedSweep) -> PlannedSweep:
    """The sweep with every seed that has scores, here or at a co-author's, and those that --set added."""
    kept = scored_seeds(past_of(sweep))
    if not (earlier := earlier_manifest(sweep)):
        return sweep.with_seeds([*sweep.seeds, *kept])
    if sweep.seeds != sweep.listed_seeds:  # --set chose them
        return sweep.with_seeds([*earlier.seeds, *sweep.seeds, *kept])
    return sweep.with_seeds([*sweep.seeds, *earlier.joined_seeds, *kept])


def notices(sweep: PlannedSweep, stages: Stages | None = None) -> list[str]:
    """What to say before a launch: which seeds stay unlisted, and how it amends the question."""
    manifest, found = next_manifest(sweep, stages), []
    if kept := [seed for seed in manifest.joined_seeds if seed in scored_seeds(manifest.history)]:
        found.append(f"Its file does not list seed {listed(kept)}, but a seed with scores stays in a sweep.")
    if edits := amendments(manifest):
        found.append(f"It has had scores, so its results are marked as amended: {'; '.join(edits)}.")
    return found


def damage(name: str) -> str:
    """What is wrong with a sweep's manifest, if anything."""
    try:
        if manifest_path(name).exists():
            read_manifest(manifest_path(name))
    except StudyError as error:
        return str(error)
    return ""


def _set_aside(name: str) -> None:
    path, damaged = manifest_path(name), damage(name)
    kept = path.with_suffix(f".{digest([path.read_bytes().hex()])[:8]}.replaced")
    path.replace(kept)
    if damaged:
        log.warning("%s It is written anew, and the old one is kept as %s.", damaged, kept.name)
        return
    log.warning(
        "%s was of other data or settings, so that comparison leaves the report. Its runs stay, and its "
        "manifest is kept as %s. To report both, give one of the sweeps another `name`.",
        path,
        kept.name,
    )


def _recorded_arm(sweep: PlannedSweep, arm: PlannedArm) -> Arm:
    checkpoints = sweep.checkpoints(arm)
    return Arm(
        name=arm.name,
        levels=dict(arm.levels),
        tuning=arm.tuning,
        implied=list(arm.facts().implied),
        also_differs=also_differs(sweep.control, arm.config()),
        recorded=_factor_settings(arm.run(sweep.seeds[0]), sweep.changed_settings),
        seen_documents=seen_documents(arm.corpus()),
        runs=[_recorded_run(run, checkpoints.get(run.config.seed)) for run in sweep.runs(arm)],
        untrained_runs=[_recorded_run(run) for run in sweep.runs(arm, pretrained=False)],
    )


def _recorded_run(run: PlannedRun, checkpoint: Checkpoint | None = None) -> Run:
    return Run(
        seed=run.config.seed,
        stale=run.is_stale(),
        pretrain=run.pretrain.path.as_posix(),
        probe=run.probe.path.as_posix() if run.probe else None,
        shortcuts=run.shortcuts.path.as_posix() if run.shortcuts else None,
        tasks={name: step.path.as_posix() for name, step in run.tasks.items()},
        probes={name: step.path.as_posix() for name, step in run.probes.items()},
        checkpoint=checkpoint,
    )


def _following(sweep: PlannedSweep, factor: str) -> list[str]:
    """The recorded settings that a factor's own decide, as a run's row length does a task's."""
    found: set[str] = set()
    for arms in itertools.combinations(sweep.arms, 2):
        if [name for name in sweep.factors if arms[0].levels[name] != arms[1].levels[name]] == [factor]:
            ours, theirs = ({(s.kind, s.name): s for s in arm.run(sweep.seeds[0]).steps()} for arm in arms)
            for step in ours.keys() & theirs.keys():
                found.update(differences(ours[step].settings, theirs[step].settings))
    return sorted(found - {*sweep.changes[factor]})


def _factor_settings(run: PlannedRun, changed: set[str]) -> dict[str, dict[str, Any]]:
    """By step, the run's values of the settings that the factors change.

    A task's record holds `tasks.NAME.X` under other names, so those are found by their ending.
    """
    steps = {"pretrain": run.pretrain} | {f"task {name}": step for name, step in run.tasks.items()}
    endings = {key.rpartition(".")[2] for key in changed if key.startswith("tasks.")}
    found: dict[str, dict[str, Any]] = {}
    for name, step in steps.items():
        for key, value in step.settings.items():
            ending = key.rpartition(".")[2].removesuffix("_digest")
            if key in changed or (step.kind == "task" and ending in endings):
                found.setdefault(name, {})[key] = value
    return found


def _can_be_seen(sweep: PlannedSweep) -> bool:
    """Whether two arms already have scores on the primary measure."""
    owner = sweep.primary.partition("/")[0]

    def is_scored(run: PlannedRun) -> bool:
        step = {"token_loss": run.pretrain, **run.probes, **run.tasks}.get(owner, run.probe)
        return bool(step and step.is_done())

    return sum(any(map(is_scored, sweep.runs(arm))) for arm in sweep.arms) > 1


def _titles(factor: str, values: Sequence[Any]) -> dict[str, str]:
    known = registry.entries(_COMPONENTS[factor]) if factor in _COMPONENTS else {}
    return {value: known[value].title for value in values if value in known}
