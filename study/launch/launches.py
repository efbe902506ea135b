"""How each sweep was last launched here, and so whether its records are still of the present workspace.

That holds paths, so it is kept beside the runs and is never published.
"""

import contextlib
import logging
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis.comparability import differences
from analysis.records import FORMAT_VERSION, parse, read_json, read_record, stored
from analysis.sweeps import ReleasedManifest, Sweep, read_manifest, read_sweeps
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.files.atomic import write_json
from study.launch.launchers import Launcher
from study.launch.sweep_files import BUILT_IN_WORKSPACE, SWEEPS, read_sweep
from study.launch.sweeps import Corpora, PlannedSweep, Settings, load_sweep
from study.records import RUNS, Step, file_name, manifest_path
from study.runs import PlannedRun
from study.tasks.base import Misleading

LAUNCHES = RUNS / ".launches"
_WORDS = {
    "corpus.digest": "the corpus",
    "corpus.tokenizer_digest": "the tokenizer",
    "task.train_digest": "a task's data",
    "task.dev_digest": "a task's data",
}


@dataclass(frozen=True)
class Launch:
    file: str  # or a built-in sweep's name
    assignments: list[str]  # what --set gave
    corpora: list[str]  # the folders that were prepared for it


def note_launch(sweep: PlannedSweep, assignments: Sequence[str]) -> None:
    corpora = {os.path.relpath(arm.corpus().folder) for arm in sweep.arms}
    launch = Launch(source_of(sweep.path), list(assignments), sorted(corpora))
    write_json(_path(sweep.name), {"format_version": FORMAT_VERSION, **vars(launch)}, indent=1)


def command_for(name: str, last: Launcher | None, root: Path = Path()) -> str:
    """The command that takes a sweep up again: its last launcher's, or else as it was launched elsewhere."""
    if last:
        return last.command
    words = [name]
    with contextlib.suppress(StudyError):
        if launch := _launch(name, root):
            words = [launch.file, *(word for each in launch.assignments for word in ("--set", each))]
    return shlex.join(["study", "sweep", *words])


def check_name(sweep: PlannedSweep) -> None:
    """Refuses a copy of a sweep file that kept its `name`, and would take the other's place in the report."""
    path = manifest_path(sweep.name)
    if not path.exists() or sweep.variant_of:
        return
    if sweep.name == "released" and isinstance(read_manifest(path), ReleasedManifest):
        raise StudyError(
            f"{sweep.path}: the released checkpoints are reported under the name 'released'. Rename it."
        )
    launch = _launch(sweep.name)
    owner = launch.file if launch else _file_named(sweep.name)
    if owner != source_of(sweep.path) and Path(owner).is_file() and _is_named(Path(owner), sweep.name):
        raise StudyError(
            f"{sweep.path} and {owner} are both named '{sweep.name}', and {path} is the latter's. Give this "
            "one another `name`."
        )


def outdated() -> dict[str, tuple[str, set[Path]]]:
    """By sweep: what has changed since it was launched, and the folders of the runs that this touches."""
    found, corpora = {}, Corpora()
    logging.disable(logging.WARNING)  # whatever there is to say of a sweep was said at its launch
    try:
        for manifest in (each for each in read_sweeps(skip_damaged=True) if not each.variant_of):
            # Its file or its data may not be here, as among someone else's records.
            with contextlib.suppress(StudyError):
                if change := _change(manifest, corpora):
                    found[manifest.name] = change
    finally:
        logging.disable(logging.NOTSET)
    return found


def _change(manifest: Sweep, corpora: Corpora) -> tuple[str, set[Path]] | None:
    """One entry of `outdated`. With no note of the launch, --set may explain it, so it names no run."""
    launch = _launch(manifest.name)
    sweep = as_launched(manifest.name, {}, corpora)
    if not sweep.is_prepared():
        if launch and all(Path(folder).exists() for folder in launch.corpora):
            return "the corpus has changed", {Path(run.folder) for run in manifest.runs}
        return None
    try:
        moved = list(_moved_steps(manifest, sweep))
    except StudyError as error:  # as with a task's file that would now be refused
        folders = {Path(run.folder) for run in manifest.runs if isinstance(error, Misleading)}
        return (f"it cannot be planned as it was ({str(error).rstrip('.')})", folders) if launch else None
    causes = list(dict.fromkeys(cause for step, path in moved for cause in _causes(step, path)))
    if not causes:
        return None
    said = f"{', '.join(causes[:4])} {'has' if len(causes) == 1 else 'have'} changed"
    return said, {path.parent for _, path in moved if launch}


def as_launched(name: str, overrides: Settings, corpora: Corpora | None = None) -> PlannedSweep:
    """A sweep as its last launch would plan it now, with further settings."""
    launch = _launch(name) or Launch(_file_named(name) or name, [], [])
    return load_sweep(
        launch.file, read_params(), {**read_overrides(launch.assignments), **overrides}, corpora
    )


def _moved_steps(manifest: Sweep, sweep: PlannedSweep) -> Iterator[tuple[Step, Path]]:
    """Each run's first step that would now be recorded elsewhere, with the record that it has."""
    planned = {arm.name: arm for arm in sweep.arms}
    for arm in (each for each in manifest.arms if each.name in planned):
        for run in arm.runs + arm.untrained_runs:
            steps = _by_step(planned[arm.name].run(run.seed, pretrained=run in arm.runs))
            for name, path in run.paths.items():
                if name in steps and steps[name].path != Path(path) and stored(Path(path)).exists():
                    yield steps[name], Path(path)
                    break


def _by_step(run: PlannedRun) -> Mapping[str, Step]:
    named = {"pretrain": run.pretrain, "probe": run.probe}
    named |= {f"probe {name}": step for name, step in run.probes.items()}
    named |= {f"task {name}": step for name, step in run.tasks.items()}
    return {name: step for name, step in named.items() if step}


def _causes(step: Step, path: Path) -> list[str]:
    """In words, how a step differs from the record at a path."""
    causes = []
    record = read_record(path)
    for key in differences(step.settings, record.settings, ignoring=()):
        value = step.settings[key]
        is_plugin = isinstance(value, str) and "@" in value
        causes.append(f"the plugin {value.partition('@')[0]}" if is_plugin else _WORDS.get(key, key))
    if not causes and {"task.repeated_examples", "task.unlabelled_examples"} & step.settings.keys():
        causes.append(f"the handling of repeated or unlabelled rows in {step.name}")
    return causes or list(step.reading.changed(record.read)) or [f"the code of {step.name}"]


def _launch(name: str, root: Path = Path()) -> Launch | None:
    path = root / _path(name)
    return parse(Launch, read_json(path), path, "note of a launch") if path.exists() else None


def _path(name: str) -> Path:
    return LAUNCHES / f"{file_name(name)}.json"


def source_of(path: Path) -> str:
    """How a command in this workspace names a sweep's file."""
    return path.stem if path.is_relative_to(BUILT_IN_WORKSPACE) else os.path.relpath(path)


def _file_named(name: str) -> str:
    """Of the workspace's sweeps with this name, the one whose file has it too, or else the first."""
    files = sorted(SWEEPS.glob("*.y*ml"), key=lambda path: (path.stem != name, path))
    return next((str(path) for path in files if _is_named(path, name)), "")


def _is_named(path: Path, name: str) -> bool:
    try:
        return read_sweep(path).name == name
    except StudyError:
        return False
