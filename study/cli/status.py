"""study status: the state of each run, and how far it is."""

import argparse
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from analysis.sweeps import read_sweeps
from study.cli.common import Command, Output, table
from study.config.fields import spelling
from study.errors import StudyError, suggestion
from study.launch.estimate import Speed, duration
from study.launch.launches import outdated
from study.launch.stages import standings
from study.launch.state import RunState, State, run_states
from study.launch.sweep_files import find_sweep, read_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help="names or files (default: every run here)")
    parser.add_argument("--only", choices=list(map(str, State)), help="list the runs in this state alone")


def run(arguments: argparse.Namespace) -> Output:
    manifests = {manifest.name: manifest for manifest in read_sweeps()}
    chosen = [_launched(given, manifests) for given in arguments.sweeps]
    names = [name for name in manifests if not chosen or name in chosen]
    changed = {name: change for name, change in outdated().items() if name in names}
    causes = {folder: cause for cause, folders in changed.values() for folder in folders}
    runs = sorted(run_states(causes, chosen), key=lambda each: (list(State).index(each.state), each.used_by))
    counts, speed = Counter(each.state for each in runs), Speed()
    shown = [_facts(each, speed) for each in runs if arguments.only in (None, each.state)]
    stopped = standings(manifests[name] for name in names)
    data: dict[str, Any] = {
        "outdated": {name: cause for name, (cause, _) in changed.items()},
        "stages": {name: vars(standing) for name, standing in stopped.items()},
        "counts": {state: counts[state] for state in State},
        "runs": shown,
    }
    if not runs:
        return Output("No runs here yet. `study sweep` starts some.", data)
    summary = ", ".join(f"{counts[state]} {state}" for state in State)
    summary += "".join(
        f"\nThe records of {name} are not of the present data or settings: {cause}."
        for name, cause in data["outdated"].items()
    )
    summary += "".join(f"\n{name}: {standing.sentence}" for name, standing in stopped.items())
    listing = table(("run", "state", "step", "loss", "used by", ""), list(map(_row, shown)))
    return Output(f"{listing}\n\n{summary}", data)


def _launched(given: str, names: Collection[str]) -> str:
    """Find a launched sweep by its name or its file, and return the name in its manifest."""
    if found := [name for name in (given, spelling(given)) if name in names]:
        return found[0]
    known = f"Sweeps with runs here: {', '.join(names) or 'none'}."
    try:
        path = find_sweep(given)
    except StudyError:
        raise StudyError(f"'{given}' is not a sweep.{suggestion(given, names)} {known}") from None
    if (name := read_sweep(path).name) not in names:
        raise StudyError(f"'{given}' has not been launched; `study sweep` does that. {known}")
    return name


def _facts(run: RunState, speed: Speed) -> dict[str, Any]:
    loss_name, loss = run.progress.loss
    return {
        "run_dir": str(run.folder),
        "state": run.state,
        "used_by": run.used_by,
        "note": _note(run),
        "step": run.progress.step,
        "steps": run.progress.steps,
        "loss": loss,
        "loss_name": loss_name,
        "doing": run.doing if run.state is State.RUNNING else "",
        "seconds_left": speed.seconds_left(run),
    }


def _note(run: RunState) -> str:
    if run.state is State.DONE:
        return "a fine-tuning diverged" if run.diverged else ""
    saved = [int(path.stem.removeprefix("step-")) for path in run.folder.glob("checkpoints/step-*.ckpt")]
    return run.cause or (f"saved at step {max(saved):,}" if saved else "")


def _row(run: dict[str, Any]) -> tuple[str, ...]:
    step = f"{run['step']:,}" if run["step"] or run["steps"] else ""
    if run["steps"]:
        step += f"/{run['steps']:,}"
    loss = "" if run["loss"] is None else f"{run['loss']:.3f}"
    first, *others = run["used_by"] or ["no sweep"]
    used_by = f"{first} (+{len(others)})" if others else first
    left = f"about {duration(run['seconds_left'])} left" if run["seconds_left"] else ""
    remarks = ", ".join(filter(None, (run["doing"], left, run["note"].partition("\n")[0])))
    return Path(run["run_dir"]).name, run["state"], step, loss, used_by, remarks


STATUS = Command("study status pair-objective", add_arguments, run)
