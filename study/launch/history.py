"""Keeps each sweep's history: every question that was launched under its name, and what was scored by then.

A registration is a file in manifests/history/SWEEP/ that is written once and named after its content. So the
history outlasts the manifest, and Git merges two authors' without a conflict, whichever manifest they keep.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from analysis.measures import metrics_of
from analysis.questions import in_order, question_of
from analysis.records import FORMAT_VERSION, parse, read_json
from analysis.sweeps import MANIFESTS, Registration, Sweep, manifest_files
from study.files.atomic import write_json
from study.launch.sweeps import PlannedSweep, stored_manifest
from study.records import digest, file_name, is_finished, manifest_path

HISTORY = MANIFESTS / "history"


def history_of(sweep: PlannedSweep) -> list[Registration]:
    """The history of a sweep's name. A new name takes that of the sweep which it renames or repeats."""
    if own := _history_named(sweep.name, sweep):
        return own
    names = {path.stem for path in manifest_files()} | {path.name for path in HISTORY.glob("*")}
    others = {name: of_its_runs(sweep, _history_named(name, sweep)) for name in sorted(names)}
    repeated = [past for name, past in others.items() if any(_repeats(sweep, name, each) for each in past)]
    return min(repeated, key=lambda past: past[0].time, default=[])


def past_of(sweep: PlannedSweep) -> list[Registration]:
    """The part of its history that is about its own runs."""
    return of_its_runs(sweep, history_of(sweep))


def of_its_runs(sweep: PlannedSweep, history: Iterable[Registration]) -> list[Registration]:
    """The registrations that share a pretraining with the sweep, and so its data and settings."""
    return [each for each in history if any(_shared_arms(sweep, each))]


def scored_seeds(history: Iterable[Registration]) -> list[int]:
    return sorted({seed for each in history for seed in each.scored_seeds})


def registered(history: Sequence[Registration], manifest: Sweep, listed: Iterable[int]) -> list[Registration]:
    """The history with a manifest's question, if that is new. `listed` are the seeds of the sweep's file."""
    question = replace(question_of(manifest), seeds=sorted({*manifest.planned_seeds, *listed}))
    if history and history[-1] == question:
        return _with_scores(history, manifest)
    return [*history, _stamped(question, manifest, history)]


def save_history(manifest: Sweep) -> None:
    for content in map(asdict, manifest.history):
        path = HISTORY / file_name(manifest.name) / f"{content['time']}-{digest([content])[:8]}.json"
        if not path.exists():
            write_json(path, {"format_version": FORMAT_VERSION, **content}, indent=1)


def _history_named(name: str, sweep: PlannedSweep) -> list[Registration]:
    """What was asked under a name about the sweep's factors at its scale, in order and up to now."""
    paths, manifest = (HISTORY / file_name(name)).glob("[!.]*.json"), stored_manifest(name)
    found: list[Registration] = [parse(Registration, read_json(path), path, "registration") for path in paths]
    about = (list(sweep.factors), sweep.control.scale)
    if manifest and ([factor.name for factor in manifest.factors], manifest.scale) == about:
        found += manifest.history or [replace(question_of(manifest), time=manifest.registered[0])]
    else:
        manifest = None
    found = [each for each in in_order(found) if (each.factors, each.scale) == about]
    return _with_scores(found, manifest) if manifest else found


def _with_scores(history: Sequence[Registration], manifest: Sweep) -> list[Registration]:
    """The history with a further registration, if the manifest's runs have scores that it lacks."""
    now = _scores(question_of(manifest), manifest)
    known = [each for each in history if replace(each, seeds=now.seeds) == now]
    seen = {(arm, step) for each in known for arm, steps in each.seen.items() for step in steps}
    is_new = {*now.scored_seeds} - {*scored_seeds(known)} or any(
        (arm, step) not in seen for arm, steps in now.seen.items() for step in steps
    )
    if not (now.scored_seeds and is_new):
        return list(history)
    return [
        *history,
        _stamped(replace(now, seeds=known[-1].seeds if known else now.seeds), manifest, history),
    ]


def _stamped(question: Registration, manifest: Sweep, history: Sequence[Registration]) -> Registration:
    """A question as registered now. It comes after its history, even if a co-author's clock is ahead."""
    now = max([time.time_ns() // 1000, *(each.time + 1 for each in history)])
    scored = _scores(question, manifest)
    measures = {metric.name: metric.group for metric in metrics_of(manifest)} if scored.scored_seeds else {}
    return replace(scored, time=now, measures=measures)


def _scores(question: Registration, manifest: Sweep) -> Registration:
    """A question with what has been scored. A seed counts once two arms have records of their own on it."""
    seen: dict[str, list[str]] = {}
    by_seed: dict[int, set[tuple[str, ...]]] = {}
    for arm in manifest.arms:
        for run in arm.runs:
            done = {
                step: at for step, at in run.paths.items() if step != "shortcuts" and is_finished(Path(at))
            }
            if done:
                seen[arm.name] = sorted({*seen.get(arm.name, ()), *done})
                by_seed.setdefault(run.seed, set()).add(tuple(done.values()))
    return replace(
        question, seen=seen, scored_seeds=sorted(k for k, each in by_seed.items() if len(each) > 1)
    )


def _shared_arms(sweep: PlannedSweep, earlier: Registration) -> list[bool]:
    """For each of the sweep's arms, whether the registration has its pretraining."""
    seed = int(next((seed for runs in earlier.arms.values() for seed in runs), sweep.seeds[0]))
    theirs = set().union(*earlier.runs_by_arm.values())
    return [arm.run(seed).pretrain.identity in theirs for arm in sweep.arms]


def _repeats(sweep: PlannedSweep, name: str, earlier: Registration) -> bool:
    """Whether a sweep has no arm that an earlier one lacked, and either no new step or that one's place."""
    if not (all(_shared_arms(sweep, earlier)) and {arm.name for arm in sweep.arms} <= earlier.arms.keys()):
        return False
    theirs = {identity for identities in earlier.steps.values() for identity in identities}
    run = sweep.arms[0].run(int(next(iter(earlier.arms[sweep.arms[0].name]))))
    ours = {step.identity for step in run.steps() if step.kind in ("probe", "task")}
    return ours <= theirs or not manifest_path(name).exists()
