"""The commands that look after the runs: `study status`, `study dashboard` and `study clean`."""

import argparse
import contextlib
import json
import logging
import shutil
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.sweeps import read_sweeps
from analysis.words import duration
from study.cli.common import Command, Output, add_settings, config_from, table
from study.config.fields import spelling
from study.errors import StudyError, suggestion
from study.files.atomic import PARTIAL_SUFFIX, Busy, locked
from study.launch.carried import INDEX, RECORDS
from study.launch.estimate import Speed
from study.launch.launchers import launcher_of, launchers
from study.launch.launches import command_for, outdated
from study.launch.stages import standings
from study.launch.starts import named_runs
from study.launch.state import RunState, State, run_states
from study.launch.sweep_files import find_sweep, read_sweep
from study.records import PRETRAIN_RECORD, RUNS, is_finished
from study.training.checkpoints import CHECKPOINTS, SNAPSHOTS, TRUNKS

PORT = 8642
# Each look at a file waits this long for the thread that makes the report. Python's 5 ms add up to seconds.
SECONDS_BETWEEN_THREADS = 0.0002

log = logging.getLogger(__name__)


def _status_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help="names or files (default: every run here)")
    parser.add_argument("--only", choices=list(map(str, State)), help="list the runs in this state alone")


def _status(arguments: argparse.Namespace) -> Output:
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
        "to_resume": _to_resume(runs, names),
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
    for name, command in data["to_resume"].items():
        summary += f"\n{name} is unfinished, and no launcher is at work on it: {command}"
    listing = table(("run", "state", "step", "loss", "used by", ""), list(map(_row, shown)))
    return Output(f"{listing}\n\n{summary}", data)


def _to_resume(runs: Collection[RunState], names: Collection[str]) -> dict[str, str]:
    """The command for each sweep that has work left and no launcher."""
    unfinished = {each.sweep for run in runs if run.left for each in run.listings}
    known = list(launchers().values())
    last = {name: launcher_of(name, known) for name in names if name in unfinished}
    return {name: command_for(name, each) for name, each in last.items() if not (each and each.is_alive)}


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


def _dashboard_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--serve", action="store_true", help="show the report and the runs live, on this machine alone"
    )
    parser.add_argument(
        "--port", type=_port, metavar="N", help=f"for --serve (default: {PORT}; 0 takes a free one)"
    )
    parser.add_argument("--local", action="store_true", help="open the offline runs even when logged in")
    add_settings(parser)


def _dashboard(arguments: argparse.Namespace) -> Output:
    if arguments.serve and (arguments.local or arguments.set):
        raise StudyError(
            "--serve shows this folder's records as they are, and takes neither --local nor --set."
        )
    if arguments.serve:
        return _serve(PORT if arguments.port is None else arguments.port, as_json=arguments.json)
    if arguments.port is not None:
        raise StudyError("--port is for the live page. Add --serve.")
    return _in_wandb(arguments)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"takes a number from 0 to 65535, not '{text}'")
    return int(text)


def _serve(port: int, *, as_json: bool) -> Output:
    from study.dashboard import DashboardServer

    sys.setswitchinterval(SECONDS_BETWEEN_THREADS)
    only_pulled = INDEX.exists() and not RUNS.exists()
    with (
        DashboardServer(RECORDS.absolute() if only_pulled else Path.cwd(), port) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        said = f"The dashboard is at {server.url} (Ctrl-C stops it)."
        print(json.dumps({"url": server.url}) if as_json else said, file=sys.__stdout__, flush=True)
        server.serve_forever()
    return Output("", [], json_lines=True)


def _in_wandb(arguments: argparse.Namespace) -> Output:
    from study.tracking.wandb.account import check_destination, mode
    from study.tracking.wandb.dashboard import save_workspace

    config = config_from(arguments)
    if arguments.local or mode() != "online":
        return _show_offline(interactive=not arguments.json and sys.stdin.isatty() and sys.stderr.isatty())
    check_destination(config.wandb)
    sweeps = [manifest.name for manifest in read_sweeps()]
    sweeps = sweeps or [read_sweep(find_sweep(name)).name for name in config.sweeps]
    url = save_workspace(config.wandb, sweeps)
    return Output(f"The workspace is at {url}", {"url": url, "sweeps": sweeps})


def _show_offline(*, interactive: bool) -> Output:
    from study.tracking.wandb.dashboard import GATHERED, gather_offline_runs, open_viewer

    if not (count := gather_offline_runs()):
        raise StudyError("there are no W&B runs in this folder yet. `study sweep` makes them.")
    data = {"url": None, "folder": str(GATHERED), "runs": count}
    if interactive:
        return Output("", data, status=open_viewer())
    return Output(f"{count} offline runs. In a terminal, `wandb leet {GATHERED}` opens them.", data)


@dataclass(frozen=True)
class Removable:
    path: Path
    kind: str  # leftover, weights or stale
    run: Path

    @property
    def size(self) -> int:
        files = self.path.rglob("*") if self.path.is_dir() else [self.path]
        return sum(file.lstat().st_size for file in files if file.is_file())


def _clean_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", action="store_true", help="also finished runs' weights; their records stay"
    )
    parser.add_argument(
        "--stale", action="store_true", help="also whole runs of older code that no sweep lists"
    )
    parser.add_argument("--yes", action="store_true", help="remove what is listed without asking")


def _clean(arguments: argparse.Namespace) -> Output:
    asked = {"leftover": True, "weights": arguments.weights, "stale": arguments.stale}
    starts = named_runs()
    sizes = {item: item.size for item in _removable() if item.kind == "leftover" or item.run not in starts}
    chosen = [item for item in sizes if asked[item.kind]]
    if chosen:
        rows = [(item.path, item.kind, _megabytes(sizes[item])) for item in chosen]
        log.info("%s", table(("to remove", "kind", "size"), rows))
    confirmed = bool(chosen) and arguments.yes
    if chosen and not confirmed and sys.stdin.isatty():
        confirmed = input("Remove these? [y/N] ").strip().lower() in ("y", "yes")
    removed = [item for item in chosen if confirmed and _remove(item)]
    freed = sum(sizes[item] for item in removed)
    if confirmed:
        lines = [f"Freed {_megabytes(freed)}."]
    else:
        lines = ["Nothing was removed. Add --yes." if chosen else "Nothing was removed."]
    for kind in ("weights", "stale"):
        if more := sum(size for item, size in sizes.items() if item.kind == kind and not asked[kind]):
            lines.append(f"--{kind} would free {_megabytes(more)} more.")
    if arguments.weights or arguments.stale:
        lines += [f"{run} is kept, since {file} names it." for run, file in starts.items()]
    listing = [
        {"path": str(item.path), "kind": item.kind, "bytes": sizes[item], "removed": item in removed}
        for item in chosen
    ]
    return Output("\n".join(lines), {"items": listing, "freed_bytes": freed})


def _removable() -> Iterator[Removable]:
    """List what may go, which is never a running job's file or a checkpoint that a run can resume from."""
    runs = run_states()
    if not any(run.is_pretraining and run.state is not State.STALE for run in runs):  # or one may yet branch
        trunks = filter(_is_inside, sorted(TRUNKS.glob(f"*/{CHECKPOINTS}")))
        yield from (Removable(path, "weights", path.parent) for path in trunks)
    for run in runs:
        if run.state is State.RUNNING or not _is_inside(run.folder):
            continue
        if run.state is State.STALE and not run.used_by:
            yield Removable(run.folder, "stale", run.folder)
            continue
        leftovers = list(run.folder.rglob(f".*{PARTIAL_SUFFIX}"))
        if is_finished(run.folder / PRETRAIN_RECORD):
            leftovers += run.folder.glob(CHECKPOINTS)
        yield from (Removable(path, "leftover", run.folder) for path in leftovers if _is_inside(path))
        if run.state in (State.DONE, State.STALE):
            yield from (
                Removable(path, "weights", run.folder)
                for path in (*run.folder.glob("model"), *run.folder.glob(f"{SNAPSHOTS}/*"))
                if _is_inside(path)
            )


def _remove(item: Removable) -> bool:
    """Remove an item and say so, unless its run has started since it was listed."""
    try:
        with locked(item.run, wait=False):
            # A model without its description counts as absent, so a broken-off removal leaves no half model.
            for description in (item.path / "network.json", item.path / "model" / "network.json"):
                if description.exists():
                    description.unlink()
            if item.path.is_dir():
                shutil.rmtree(item.path)
            item.path.unlink(missing_ok=True)
    except Busy:
        return False
    return True


def _is_inside(path: Path) -> bool:
    """Whether a path is really in runs/. That may be a link itself, but one within it is someone else's."""
    return path.resolve().is_relative_to(RUNS.resolve())


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


STATUS = Command("study status pair-objective", _status_arguments, _status)
DASHBOARD = Command("study dashboard --serve", _dashboard_arguments, _dashboard)
CLEAN = Command("study clean --weights --stale --yes", _clean_arguments, _clean)
