"""Writes the manifest that tells the analysis which records make up a sweep. See docs/records.md."""

from pathlib import Path
from typing import Any

from study.config.schema import Config
from study.corpus.prepare import prepare
from study.files.atomic import write_json
from study.launch.jobs import SweepRuns
from study.records import FORMAT_VERSION, MANIFESTS, REPORTED, digest, manifest_path, read_record
from study.runs import PlannedRun


def manifest_of(planned: SweepRuns) -> dict[str, Any]:
    sweep, control = planned.sweep, planned.sweep.control
    arms = [
        {
            "name": arm.name,
            "levels": dict(arm.levels),
            "tuning": arm.tuning,
            "runs": [_entry(run) for run in runs.trained],
            "untrained": [_entry(run) for run in runs.untrained],
        }
        for arm, runs in zip(sweep.arms, planned.arms, strict=True)
    ]
    comparison = digest({**runs.trained[0].pretrain.settings, "seed": None} for runs in planned.arms)
    reported = _reported(Path()).get(comparison, sweep.seeds)
    steps = {
        step.path: step
        for runs in planned.arms
        for run in runs.trained + runs.untrained
        for step in run.steps()
    }
    return {
        "format_version": FORMAT_VERSION,
        "kind": "sweep",
        "name": sweep.name,
        "description": sweep.description,
        "scale": control.scale,
        "corpus": prepare(control.corpus).name,
        "design": sweep.design,
        "factors": [
            {"name": name, "values": list(values), "settings": list(sweep.changes[name])}
            for name, values in sweep.factors.items()
        ],
        "seeds": list(sweep.seeds),
        "late_seeds": [seed for seed in sweep.seeds if seed not in reported],
        "margins": _margins(control),
        "variant_of": sweep.variant_of,
        "comparison": comparison,
        "finished_steps": sum(step.is_done() for step in steps.values()),
        "arms": arms,
    }


def write_manifest(planned: SweepRuns) -> Path:
    path = manifest_path(planned.sweep.name)
    write_json(path, manifest_of(planned), indent=1)
    return path


def mark_reported(folder: Path) -> None:
    """Remember the seeds that each comparison had when it was first reported; any others came late."""
    before = _reported(folder)
    manifests = map(read_record, sorted((folder / MANIFESTS).glob("*.json")))
    now = {each["comparison"]: each["seeds"] for each in manifests if each.get("finished_steps")} | before
    if now != before:
        write_json(folder / REPORTED, {"format_version": FORMAT_VERSION, "seeds": now}, indent=1)


def _reported(folder: Path) -> dict[str, list[int]]:
    return dict(read_record(folder / REPORTED)["seeds"]) if (folder / REPORTED).exists() else {}


def _margins(config: Config) -> dict[str, float]:
    return {"points": config.report.margin, "nats": config.report.loss_margin}


def _entry(run: PlannedRun) -> dict[str, Any]:
    return {
        "seed": run.config.seed,
        "stale": run.is_stale(),
        "pretrain": run.pretrain.path.as_posix(),
        "probe": run.probe and run.probe.path.as_posix(),
        "shortcuts": run.shortcuts and run.shortcuts.path.as_posix(),
        "tasks": {name: step.path.as_posix() for name, step in run.tasks.items()},
    }
