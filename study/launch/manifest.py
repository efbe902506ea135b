"""Writes a planned sweep's manifest, which tells the analysis which records make it up. See docs/records.md.

A manifest carries forward what the one before it knew: its place among the workspace's sweeps, the seeds that
came late, were dropped or came from elsewhere, whether its primary measure was named in time, and its stages.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from analysis.arms import Arm, Factor, Run, Store
from analysis.records import FORMAT_VERSION, read_json
from analysis.sweeps import Primary, Stages, Sweep, as_json, read_manifest, read_sweeps
from study import registry
from study.config.defaults import defaults_in_force
from study.config.identity import comparison_identity
from study.errors import StudyError
from study.files.atomic import write_json
from study.launch.sweeps import PlannedArm, PlannedSweep, also_differs, stored_manifest
from study.records import REPORTED, digest, manifest_path, record_status
from study.runs import PlannedRun

_COMPONENTS = {
    "objective.token": registry.TOKEN,
    "objective.pair": registry.PAIR,
    "input.negatives": registry.NEGATIVE,
    "input.format": registry.FORMAT,
}

log = logging.getLogger(__name__)


def write_manifest(sweep: PlannedSweep, stages: Stages | None = None) -> Path:
    """Writes the sweep's next manifest. One of another comparison under its name is set aside."""
    path, manifest, earlier = manifest_path(sweep.name), next_manifest(sweep, stages), earlier_manifest(sweep)
    if path.exists() and not earlier:
        _set_aside(sweep.name)
    elif earlier and not path.exists():
        log.info(
            "%s is the sweep %s under a new name. To report it once, remove that one's manifest.",
            sweep.name,
            earlier.name,
        )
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
            Factor(name, list(values), list(sweep.changes[name]), _titles(name, values))
            for name, values in sweep.factors.items()
        ],
        seeds=list(sweep.seeds),
        joined_seeds=[seed for seed in sweep.seeds if seed not in sweep.listed_seeds],
        primary=Primary(sweep.primary, named_late=_can_be_seen(sweep)) if sweep.primary else None,
        margins=_margins(sweep),
        variant_of=sweep.variant_of,
        comparison=comparison_identity(run.pretrain.settings for run in firsts),
        finished_steps=sum(step.is_done() for step in steps.values()),
        arms=[_recorded_arm(sweep, arm) for arm in sweep.arms],
        defaults=dict(sweep.defaults or defaults_in_force(control.scale)),
    ).opened(Store())


def next_manifest(sweep: PlannedSweep, stages: Stages | None = None) -> Sweep:
    """The sweep's manifest, with what the earlier one knew.

    With `stages`, the sweep's seeds are those that it has reached. Without, it keeps any that it had.
    """
    earlier, reported = earlier_manifest(sweep), _reported(Path())
    manifest = manifest_of(sweep if stages else with_kept_seeds(sweep))
    in_time = reported.get(manifest.comparison, manifest.seeds)
    if earlier is None:
        last = max((each.registration for each in read_sweeps(skip_damaged=True)), default=0)
        late = [seed for seed in manifest.seeds if seed not in in_time]
        return replace(manifest, registration=last + 1, stages=stages, late_seeds=late)

    if earlier.late_seeds or earlier.comparison in reported:
        in_time = reported.get(earlier.comparison) or [*earlier.planned_seeds, *earlier.dropped_seeds]
    ran = finished_seeds(earlier)
    if earlier.stages and ran:
        stages, in_time = earlier.stages, [seed for seed in in_time if seed in earlier.planned_seeds]
    # A report counts every seed of the stages as known, whether it was run or not.
    staged = {seed for each in (earlier.stages, stages) if each for seed in each.seeds}
    run_before = ({*reported.get(manifest.comparison, ())} - staged) | {*earlier.dropped_seeds, *ran}
    return replace(
        manifest,
        registration=earlier.registration,
        primary=earlier.primary if _primary_of(earlier) == sweep.primary else manifest.primary,
        stages=stages,
        late_seeds=[seed for seed in manifest.seeds if seed not in in_time or seed in earlier.late_seeds],
        dropped_seeds=sorted(run_before - {*manifest.seeds}),
    )


def earlier_manifest(sweep: PlannedSweep) -> Sweep | None:
    """The manifest of this sweep's last launch, under its name or under the one that it had before."""
    if manifest_path(sweep.name).exists():
        found = stored_manifest(sweep.name)
        return found if found and sweep.continues(found) else None
    renamed = [each for each in read_sweeps(skip_damaged=True) if _differs_in_name_alone(sweep, each)]
    return min(renamed, key=lambda each: each.registration, default=None)


def _differs_in_name_alone(sweep: PlannedSweep, other: Sweep) -> bool:
    """Whether another manifest asks the same question of the same records, unlike an edited copy."""
    return (
        {*sweep.listed_seeds} == {*other.planned_seeds} - {*other.joined_seeds}
        and [arm.name for arm in sweep.arms] == [arm.name for arm in other.arms]
        and (sweep.primary, _margins(sweep)) == (_primary_of(other), other.margins)
        and bool(sweep.variant_of) == bool(other.variant_of)
        and all(
            _recorded_run(planned.run(run.seed)).paths == run.paths
            for planned, recorded in zip(sweep.arms, other.arms, strict=True)
            for run in recorded.runs
        )
    )


def with_kept_seeds(sweep: PlannedSweep) -> PlannedSweep:
    """The sweep with the seeds that its report has and that nobody asked to drop."""
    earlier = earlier_manifest(sweep)
    if earlier is None:
        return sweep
    if sweep.seeds != sweep.listed_seeds:  # --set chose them
        return sweep.with_seeds([*earlier.seeds, *sweep.seeds])
    return sweep.with_seeds([*sweep.seeds, *earlier.joined_seeds])


def finished_seeds(manifest: Sweep) -> set[int]:
    """The seeds on which some pretraining has left a record."""
    return {run.seed for run in manifest.runs if record_status(Path(run.pretrain)) != "missing"}


def mark_reported(folder: Path, only: str | None = None) -> None:
    """Remembers the seeds that each comparison had when it was first reported. Any others came late."""
    before = _reported(folder)
    now = {
        each.comparison: [seed for seed in each.planned_seeds if seed not in each.late_seeds]
        for each in read_sweeps(folder, skip_damaged=True)
        if each.finished_steps and only in (None, each.name)
    }
    if now | before != before:
        write_json(folder / REPORTED, {"format_version": FORMAT_VERSION, "seeds": now | before}, indent=1)


def _reported(folder: Path) -> dict[str, list[int]]:
    return dict(read_json(folder / REPORTED)["seeds"]) if (folder / REPORTED).exists() else {}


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
    return Arm(
        name=arm.name,
        levels=dict(arm.levels),
        tuning=arm.tuning,
        implied=list(arm.facts().implied),
        also_differs=also_differs(sweep.control, arm.config()),
        recorded=_factor_settings(arm.run(sweep.seeds[0]), sweep.changed_settings),
        runs=[_recorded_run(run) for run in sweep.runs(arm)],
        untrained_runs=[_recorded_run(run) for run in sweep.runs(arm, pretrained=False)],
    )


def _recorded_run(run: PlannedRun) -> Run:
    return Run(
        seed=run.config.seed,
        stale=run.is_stale(),
        pretrain=run.pretrain.path.as_posix(),
        probe=run.probe.path.as_posix() if run.probe else None,
        shortcuts=run.shortcuts.path.as_posix() if run.shortcuts else None,
        tasks={name: step.path.as_posix() for name, step in run.tasks.items()},
        probes={name: step.path.as_posix() for name, step in run.probes.items()},
    )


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


def _margins(sweep: PlannedSweep) -> dict[str, float]:
    return {"points": sweep.control.report.margin, "nats": sweep.control.report.loss_margin}


def _primary_of(manifest: Sweep) -> str:
    return manifest.primary.measure if manifest.primary else ""
