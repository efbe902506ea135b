"""The runs that sweeps start from, whose weights `study clean` must keep."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.records import read_json
from study.config.resolve import PARAMS_FILE, read_params
from study.errors import StudyError
from study.files.yaml_files import read_yaml
from study.launch.launches import LAUNCHES
from study.launch.sweep_files import SWEEPS, find_sweep
from study.records import RUNS, find_run


def named_runs() -> dict[Path, Path]:
    """Each run that params.yaml, a sweep's file or a launch's --set names, with the file that does.

    Files are searched and not planned, so that a sweep with a mistake in it keeps its start too.
    """
    params = read_params()
    given: dict[Path, Any] = {path: read_json(path) for path in sorted(LAUNCHES.glob("*.json"))}
    files = sorted(SWEEPS.rglob("*.y*ml"))
    for name in [*params.get("sweeps", ()), *(launch.get("file", "") for launch in given.values())]:
        with contextlib.suppress(StudyError):
            files.append(find_sweep(name))
    given |= {path: read_yaml(path) for path in files} | {PARAMS_FILE: params}
    return {run: file for file, content in given.items() for text in _texts(content) for run in _runs(text)}


def _texts(content: Any) -> Iterator[str]:
    """Every value in a file, also the one after the sign in KEY=VALUE."""
    if isinstance(content, dict | list | tuple):
        for each in content.values() if isinstance(content, dict) else content:
            yield from _texts(each)
    elif isinstance(content, str | int):
        yield from filter(None, {str(content), str(content).partition("=")[2]})


def _runs(text: str) -> Iterator[Path]:
    """The runs that a text stands for: by the start of a name, or by a path or a link that leads into one."""
    with contextlib.suppress(StudyError, OSError, ValueError):  # most texts are no path
        pattern = glob.escape(str(Path(text).expanduser())).replace("{seed}", "*")
        for path in filter(None, [*map(Path, glob.glob(pattern)), find_run(text)]):  # noqa: PTH207
            if RUNS.resolve() in path.resolve().parents:
                yield RUNS / path.resolve().relative_to(RUNS.resolve()).parts[0]
