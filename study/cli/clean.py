"""study clean: what can be removed from runs/ to free space, and its removal."""

import argparse
import logging
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from study.cli.common import Command, Output, table
from study.files.atomic import PARTIAL_SUFFIX, Busy, locked
from study.launch.state import State, brief_record, run_states
from study.records import PRETRAIN_RECORD, RUNS
from study.training.checkpoints import CHECKPOINTS, SNAPSHOTS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Removable:
    path: Path
    kind: str  # leftover, weights or stale
    run: Path

    @property
    def size(self) -> int:
        files = self.path.rglob("*") if self.path.is_dir() else [self.path]
        return sum(file.lstat().st_size for file in files if file.is_file())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", action="store_true", help="also finished runs' weights; their records stay"
    )
    parser.add_argument(
        "--stale", action="store_true", help="also whole runs of older code that no sweep lists"
    )
    parser.add_argument("--yes", action="store_true", help="remove what is listed without asking")


def run(arguments: argparse.Namespace) -> Output:
    asked = {"leftover": True, "weights": arguments.weights, "stale": arguments.stale}
    sizes = {item: item.size for item in removable()}
    chosen = [item for item in sizes if asked[item.kind]]
    if chosen:
        rows = [(item.path, item.kind, _megabytes(sizes[item])) for item in chosen]
        log.info("%s", table(("to remove", "kind", "size"), rows))
    confirmed = bool(chosen) and (arguments.yes or _confirm())
    removed = [item for item in chosen if confirmed and remove(item)]
    freed = sum(sizes[item] for item in removed)
    if confirmed:
        lines = [f"Freed {_megabytes(freed)}."]
    else:
        lines = ["Nothing was removed. Add --yes." if chosen else "Nothing was removed."]
    for kind in ("weights", "stale"):
        if more := sum(size for item, size in sizes.items() if item.kind == kind and not asked[kind]):
            lines.append(f"--{kind} would free {_megabytes(more)} more.")
    listing = [
        {"path": str(item.path), "kind": item.kind, "bytes": sizes[item], "removed": item in removed}
        for item in chosen
    ]
    return Output("\n".join(lines), {"items": listing, "freed_bytes": freed})


def removable() -> Iterator[Removable]:
    """List what may go, which is never a running job's file or a checkpoint that a run can resume from."""
    for run in run_states():
        if run.state is State.RUNNING or not _is_inside(run.folder):
            continue
        if run.state is State.STALE and not run.used_by:
            yield Removable(run.folder, "stale", run.folder)
            continue
        leftovers = list(run.folder.rglob(f".*{PARTIAL_SUFFIX}"))
        if (pretraining := brief_record(run.folder / PRETRAIN_RECORD)) and pretraining.status == "complete":
            leftovers += run.folder.glob(CHECKPOINTS)
        yield from (Removable(path, "leftover", run.folder) for path in leftovers if _is_inside(path))
        if run.state in (State.DONE, State.STALE):
            yield from (
                Removable(path, "weights", run.folder)
                for path in (*run.folder.glob("model"), *run.folder.glob(f"{SNAPSHOTS}/*"))
                if _is_inside(path)
            )


def remove(item: Removable) -> bool:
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


def _confirm() -> bool:
    return sys.stdin.isatty() and input("Remove these? [y/N] ").strip().lower() in ("y", "yes")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


CLEAN = Command("study clean --weights --stale --yes", add_arguments, run)
