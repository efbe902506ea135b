"""The state of each run, as `study status`, `study clean` and the dashboard show it.

It is read from the run's folder: its lock, its records and its heartbeat. Nothing here writes or imports
torch, and a record is parsed once, so it may be asked every few seconds.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from analysis.arms import run_label
from analysis.records import Record
from analysis.sweeps import Sweep, manifest_files, read_manifest, read_sweeps
from study import registry
from study.errors import StudyError
from study.files.atomic import is_locked
from study.records import PRETRAIN_RECORD, RUNS, brief_record
from study.runs import CONFIG_FILE, current_code
from study.tracking.wandb.content import pretraining_points
from study.training.checkpoints import CHECKPOINTS, read_heartbeat

AGAIN = "again"  # in a run's folder: where it is pretrained again for weights that it has lost


class State(StrEnum):
    DONE = "done"
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    WAITING = "waiting"
    FAILED = "failed"
    STALE = "stale"


@dataclass(frozen=True, eq=False)
class Listing:
    """A run's place in a sweep."""

    sweep: str
    arm: str  # or the name of a control without pretraining
    untrained: bool
    seed: int
    records: list[Path]  # those that the sweep asks of it, the pretraining's first


@dataclass(frozen=True)
class PretrainingProgress:
    """How far a pretraining has come."""

    step: int = 0
    steps: int | None = None  # None until it has started
    curve: Sequence[dict[str, float]] = ()
    losses: Mapping[str, float] = field(default_factory=dict)  # since the curve's last point
    seconds: float = 0.0  # spent on these steps, if it is unfinished

    @property
    def loss(self) -> tuple[str, float | None]:
        """The name and latest value of the token loss, or of the first loss of an objective without one."""
        latest = self.losses or (self.curve[-1] if self.curve else {})
        names = [name for name in ("token_loss", *latest) if name in latest and name.endswith("_loss")]
        return (names[0], latest[names[0]]) if names else ("", None)


@dataclass(frozen=True)
class RunState:
    folder: Path
    listings: Sequence[Listing]
    state: State
    left: list[Path]  # the records that it has yet to write, from the one that it is at or failed at
    progress: PretrainingProgress
    cause: str = ""  # why it failed or is stale, or which record cannot be read
    diverged: bool = False  # one of its fine-tunings did, which still counts as done

    @property
    def used_by(self) -> list[str]:
        return [run_label(each.sweep, each.arm, each.seed) for each in self.listings]

    @property
    def is_pretraining(self) -> bool:
        return bool(self.left) and self.left[0].name == PRETRAIN_RECORD

    @property
    def doing(self) -> str:
        """What it is at, in a word: "pretraining", "probes" or a task's name."""
        if not self.left or self.state is State.WAITING:
            return ""
        kind, name = kind_and_name(self.left[0])
        return {"pretrain": "pretraining", "task": name}.get(kind, "probes")


def run_states(outdated: Mapping[Path, str] | None = None, sweeps: Collection[str] = ()) -> list[RunState]:
    """The state of every run here, or of those that the named sweeps ask for. A damaged file is refused.

    `outdated` says, by folder, which data or settings have changed since the run was launched.
    """
    listed: dict[Path, list[Listing]] = defaultdict(list)
    if not sweeps:
        for name in (CONFIG_FILE, PRETRAIN_RECORD):
            listed |= {path.parent: [] for path in sorted(RUNS.glob(f"*/{name}"))}
    for manifest in read_sweeps():
        if not sweeps or manifest.name in sweeps:
            for listing in _listings(manifest, Path()):
                listed[listing.records[0].parent].append(listing)
    runs = (_run_state(folder, listings) for folder, listings in listed.items())
    return [_marked_if_stale(run, (outdated or {}).get(run.folder, "")) for run in runs]


class LiveStates:
    """The state of each listing of each sweep, for a page that must outlast any file that is on its way.

    A run that is done or has not begun is read again only once its folder has changed, so that a large
    workspace costs little. None is called stale, since to tell that would run the workspace's plugins.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._sweeps: dict[object, tuple[int, list[Listing]]] = {}  # by a manifest's path and stamp
        self._runs: dict[Listing, tuple[object, RunState]] = {}

    def now(self) -> list[RunState]:
        """The sweeps come in the order of their first launches."""
        keys = ((path, stamp(path)) for path in manifest_files(self._root))
        self._sweeps = {key: self._sweeps.get(key) or self._read(key[0]) for key in keys}
        ordered = sorted(self._sweeps.values(), key=lambda each: each[0])
        self._runs = {listing: self._state(listing) for _, listings in ordered for listing in listings}
        return [run for _, run in self._runs.values()]

    def _read(self, path: Path) -> tuple[int, list[Listing]]:
        with contextlib.suppress(OSError, StudyError):
            if isinstance(manifest := read_manifest(path), Sweep):
                return manifest.registration, _listings(manifest, self._root)
        return 0, []

    def _state(self, listing: Listing) -> tuple[object, RunState]:
        known = self._runs.get(listing)
        folder = known[1].folder if known else listing.records[0].parent
        changed = stamp(folder)
        if known and known[0] == changed and known[1].state in (State.DONE, State.WAITING):
            return known
        return changed, _run_state(folder, [listing], skip_damaged=True)


def stamp(path: Path) -> tuple[int, int] | None:
    """What changes whenever a file does, or a folder's entries do."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size


def _listings(manifest: Sweep, root: Path) -> list[Listing]:
    """A sweep's runs, its controls without pretraining last. The shortcuts are the corpus's, not a run's."""
    asked: dict[tuple[str, bool, int], list[Path]] = defaultdict(list)  # arms may share a control
    for name, untrained, run in manifest.named_runs():
        asked[name, untrained, run.seed] += [
            root / at for step, at in run.paths.items() if step != "shortcuts"
        ]
    return [Listing(manifest.name, *place, records) for place, records in asked.items()]


def _run_state(folder: Path, listings: Sequence[Listing], *, skip_damaged: bool = False) -> RunState:
    """Judge a run by the records that its listings ask for, or by those that it has if it is in no sweep."""
    asked = [path for each in listings for path in each.records] if listings else scored_in(folder)
    records: dict[Path, Record | None] = dict.fromkeys([folder / PRETRAIN_RECORD, *asked])
    is_running, cause = _is_running(folder), ""  # first, or a run that ends meanwhile would seem interrupted
    for path in records:
        try:
            records[path] = brief_record(path)
        except (StudyError, OSError) as error:
            if not skip_damaged:
                raise
            cause = cause or str(error).replace(str(folder), folder.name)
    left = [path for path, record in records.items() if not record or record.status == "failed"]
    failed = {path: record for path in left if (record := records[path])}
    progress = _progress(folder, records[folder / PRETRAIN_RECORD])
    if is_running:
        state, cause = State.RUNNING, ""
        if again := _heartbeat(folder / AGAIN):
            left, progress = [folder / PRETRAIN_RECORD, *left], again
    elif failed:
        path, record = next(iter(failed.items()))
        state, left, cause = State.FAILED, left[left.index(path) :], record.details.get("error", "")
    elif left:
        state = State.INTERRUPTED if folder.exists() else State.WAITING
    else:
        state = State.DONE
    diverged = any(record and record.status == "diverged" for record in records.values())
    return RunState(folder, listings, state, left, progress, cause, diverged)


def _is_running(folder: Path) -> bool:
    try:
        return is_locked(folder)
    except OSError:  # the lock is another user's, and not ours to read
        return False


def _progress(folder: Path, pretraining: Record | None) -> PretrainingProgress:
    if pretraining and pretraining.status != "failed":
        steps = pretraining.details.get("steps") or 0
        return PretrainingProgress(steps, steps, pretraining.curves)
    if progress := _heartbeat(folder):
        return progress
    # A run that diverged has lost its heartbeat with its checkpoints, but has the curve that it logged.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, StudyError):
        curve = pretraining_points(folder)
        return PretrainingProgress(int(curve[-1]["step"]), None, curve)
    return PretrainingProgress()


def _heartbeat(folder: Path) -> PretrainingProgress | None:
    beat = read_heartbeat(folder / CHECKPOINTS)
    return PretrainingProgress(beat.step, beat.steps, beat.curve, beat.losses, beat.seconds) if beat else None


def _marked_if_stale(run: RunState, change: str) -> RunState:
    """Call a run stale if older code made it, or if its data, its settings or a plugin have changed."""
    pretraining = brief_record(run.folder / PRETRAIN_RECORD)
    if pretraining and pretraining.details.get("withdrawn") and run.state is not State.RUNNING:
        return replace(run, state=State.STALE, cause=f"known to be wrong: {pretraining.details['error']}")
    if run.state in (State.RUNNING, State.FAILED):
        return run
    # A run that no sweep lists may hold old probes beside new ones, so only its pretraining decides.
    asked = [path for each in run.listings for path in each.records] or [run.folder / PRETRAIN_RECORD]
    if older := dict.fromkeys(filter(None, map(_name_if_of_older_code, asked))):
        return replace(run, state=State.STALE, cause=f"the code of {', '.join(older)} has changed")
    if pretraining and (change := change or _edited_plugin(pretraining)):
        return replace(run, state=State.STALE, cause=f"not of the present data or settings: {change}")
    return run


def _name_if_of_older_code(record: Path) -> str:
    kind, name = kind_and_name(record)
    if kind == "pretrain":
        return "" if record.parent.name.endswith(current_code(kind, name)) else "pretraining"
    return "" if record.stem.endswith(current_code(kind, name)) else name


def _edited_plugin(pretraining: Record) -> str:
    """Say which plugin is no longer the one that the record names as NAME@HASH."""
    if not registry.PLUGINS.is_dir():
        return ""
    for name, digest in re.findall(r"([^\s'+]+)@(\w{8})", str(pretraining.settings)):
        entries = (registry.entries(kind).get(name) for kind in registry.KINDS)
        present = {entry.recorded_name for entry in entries if entry and entry.is_plugin}
        if present and f"{name}@{digest}" not in present:
            return f"the plugin {name} has changed"
    return ""


def kind_and_name(record: Path) -> tuple[str, str]:
    """Read a record's kind and name from its path, which is KIND[-NAME]-IDENTITY-CODE.json."""
    kind, _, name = record.stem.rsplit("-", 2)[0].partition("-")
    return kind, name or kind


def scored_in(folder: Path) -> list[Path]:
    """The records of a run's probes and tasks."""
    return [*folder.glob("probe-*.json"), *folder.glob("task-*.json")]
