"""Hashes of what DVC cannot watch, for the stages to depend on.

A record's path already hashes all that decides it: the corpus, a task's files, a plugin with its imports. So
the runs are planned and their paths hashed, and no second list of inputs has to be kept. The price: a corpus
that is not prepared yet is prepared here. Nothing in the files depends on the machine.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import analysis
import study
from analysis.records import FORMAT_VERSION
from study.config.resolve import read_params, resolve
from study.corpus.prepare import prepare
from study.files.atomic import write_json
from study.files.text import file_digest, visible_files
from study.launch.sweep_files import BUILT_IN_WORKSPACE
from study.launch.sweeps import PlannedSweep, load_sweeps
from study.records import digest
from study.runs import PlannedRun, model_folder, plan_run
from study.tracking.publish import NOTES

OF_THE_RUNS, OF_THE_REPORT = Path(".inputs.json"), Path(".report-inputs.json")


def write_inputs() -> list[Path]:
    """Write the two files of hashes, and return those that have changed."""
    changed = []
    for path, content in ((OF_THE_RUNS, _of_the_runs()), (OF_THE_REPORT, _of_the_report())):
        before = path.read_bytes() if path.exists() else b""
        write_json(path, {"format_version": FORMAT_VERSION, **content}, indent=1)
        if path.read_bytes() != before:
            changed.append(path)
    return changed


def _of_the_runs() -> dict[str, Any]:
    params = read_params()
    sweeps = {
        sweep.name: digest(
            [
                *_definition(sweep),
                *(_records(sweep.runs(arm) + sweep.runs(arm, pretrained=False)) for arm in sweep.arms),
            ]
        )
        for sweep in load_sweeps([], params, {})
    }
    # The released checkpoints are probed under params.yaml alone, and are not fine-tuned.
    config = resolve(params, {"finetune.tasks": ()})
    models = [model_folder(name).name for name in config.released.models]
    released = digest([*models, _records([plan_run(config, prepare(config.corpus))])])
    return {"sweeps": sweeps, "released": released}


def _records(runs: Iterable[PlannedRun]) -> list[str]:
    return [step.path.as_posix() for run in runs for step in run.steps()]


def _definition(sweep: PlannedSweep) -> Iterator[str]:
    """Hash the sweep's file, which holds its description and primary measure, and its search spaces."""
    yield file_digest(sweep.path)
    if sweep.control.tuning.enabled:
        from study.launch.tuning.space import load_space

        yield from (file_digest(load_space(name).path) for name in sweep.control.tuning.spaces)


def _of_the_report() -> dict[str, Any]:
    code = [
        path
        for package in (analysis, study)
        for path in visible_files(Path(package.__path__[0]))
        if "__pycache__" not in path.parts and not path.is_relative_to(BUILT_IN_WORKSPACE)
    ]
    notes = visible_files(NOTES) if NOTES.is_dir() else []
    return {
        "notes": {path.as_posix(): file_digest(path)[:16] for path in notes},
        "code": digest(map(file_digest, code)),
    }
