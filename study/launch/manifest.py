"""Writes the manifest that tells the analysis which records make up a sweep. See docs/records.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from analysis.manifests import (
    Factor,
    ListedArm,
    ListedRun,
    Margins,
    SweepManifest,
    as_json,
    sweep_manifests,
)
from analysis.records import ADDED_SETTINGS, FORMAT_VERSION, read_json
from study.corpus.prepare import prepare
from study.files.atomic import write_json
from study.launch.jobs import SweepRuns
from study.launch.sweeps import also_differs, implied_settings
from study.records import REPORTED, digest, manifest_path
from study.runs import PlannedRun


def manifest_of(planned: SweepRuns) -> SweepManifest:
    sweep, control = planned.sweep, planned.sweep.control
    arms = [
        ListedArm(
            name=arm.name,
            levels=dict(arm.levels),
            tuning=arm.tuning,
            implied=implied_settings(arm.config(0)),
            also_differs=also_differs(control, arm.config(0)),
            runs=[_entry(run) for run in runs.trained],
            untrained=[_entry(run) for run in runs.untrained],
        )
        for arm, runs in zip(sweep.arms, planned.arms, strict=True)
    ]
    comparison = digest(_without_seed(runs.trained[0].pretrain.settings) for runs in planned.arms)
    reported = _reported(Path()).get(comparison, sweep.seeds)
    steps = {
        step.path: step
        for runs in planned.arms
        for run in runs.trained + runs.untrained
        for step in run.steps()
    }
    return SweepManifest(
        name=sweep.name,
        description=sweep.description,
        scale=control.scale,
        corpus=prepare(control.corpus).name,
        design=sweep.design,
        factors=[
            Factor(name, list(values), list(sweep.changes[name])) for name, values in sweep.factors.items()
        ],
        seeds=list(sweep.seeds),
        late_seeds=[seed for seed in sweep.seeds if seed not in reported],
        margins=Margins(control.report.margin, control.report.loss_margin),
        variant_of=sweep.variant_of,
        comparison=comparison,
        finished_steps=sum(step.is_done() for step in steps.values()),
        arms=arms,
    )


def write_manifest(planned: SweepRuns) -> Path:
    path = manifest_path(planned.sweep.name)
    write_json(path, as_json(manifest_of(planned)), indent=1)
    return path


def mark_reported(folder: Path) -> None:
    """Remember the seeds that each comparison had when it was first reported; any others came late."""
    before = _reported(folder)
    now = {each.comparison: each.seeds for each in sweep_manifests(folder) if each.finished_steps} | before
    if now != before:
        write_json(folder / REPORTED, {"format_version": FORMAT_VERSION, "seeds": now}, indent=1)


def _reported(folder: Path) -> dict[str, list[int]]:
    return dict(read_json(folder / REPORTED)["seeds"]) if (folder / REPORTED).exists() else {}


def _without_seed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Also without the settings that change nothing from the first release, whose hash this must match."""
    unchanged = [key for key, value in ADDED_SETTINGS.items() if settings[key] in (None, value)]
    return {key: value for key, value in settings.items() if key not in unchanged} | {"seed": None}


def _entry(run: PlannedRun) -> ListedRun:
    return ListedRun(
        seed=run.config.seed,
        stale=run.is_stale(),
        pretrain=run.pretrain.path.as_posix(),
        probe=run.probe.path.as_posix() if run.probe else None,
        shortcuts=run.shortcuts.path.as_posix() if run.shortcuts else None,
        tasks={name: step.path.as_posix() for name, step in run.tasks.items()},
        probes={name: step.path.as_posix() for name, step in run.probes.items()},
    )
