"""A workspace and its DVC pipeline: writing and upgrading it, and hashing what DVC cannot watch."""

import itertools
import logging
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import analysis
import study
from analysis.records import FORMAT_VERSION
from study.config.resolve import read_params, resolve
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.files.atomic import write_bytes, write_json
from study.files.text import file_digest, visible_files
from study.files.yaml_files import read_yaml
from study.launch.sweep_files import BUILT_IN_WORKSPACE
from study.launch.sweeps import PlannedSweep, load_sweeps
from study.records import digest
from study.runs import PlannedRun, model_folder, plan_run
from study.tracking.publish import NOTES

PIPELINE = "dvc.yaml"
_SHIPPED = ("params.yaml", PIPELINE, "sweeps/*.yaml", "sweeps/tuning/*.yaml", "plugins/README.md")
_KEPT_SUFFIX = ".before-upgrade"
# Without a closing slash, since a folder may be a link to a larger disk.
_MADE_HERE = ("/corpora", "/runs", "dvc_plots")
_CARRIED_BY_DVC = (
    *("/records", "/weights", "/.*.json"),
    *("/report/index.html", "/report/tables", "/report/figures", "/report/plots"),
)
_TEMPORARY = ("__pycache__/", "*.partial", "*.replaced")
_IGNORED = {
    ".gitignore": (*_MADE_HERE, *_CARRIED_BY_DVC, *_TEMPORARY, f"*{_KEPT_SUFFIX}", "/.venv"),
    ".dvcignore": tuple(pattern.rstrip("/") for pattern in _TEMPORARY),
    ".dvc/.gitignore": ("/config.local", "/tmp", "/cache"),
}
_CARRIED_BY_GIT = (b"manifests", b"report")  # folders that hold outputs with `cache: false`
OF_THE_RUNS, OF_THE_REPORT = Path(".inputs.json"), Path(".report-inputs.json")

log = logging.getLogger(__name__)


def write_workspace(folder: Path) -> list[Path]:
    """Write the files that a workspace lacks, and return them. Ignore files gain the lines that they lack."""
    if folder.exists() and not folder.is_dir():
        raise StudyError(f"{folder} is a file, not a folder.")
    has_dvc = (folder / ".dvc").exists()
    paths = [path for pattern in _SHIPPED for path in sorted(BUILT_IN_WORKSPACE.glob(pattern))]
    shipped = {path.relative_to(BUILT_IN_WORKSPACE).as_posix(): path.read_bytes() for path in paths}
    files = _missing(folder, shipped | plot_templates())
    for name, lines in _IGNORED.items():
        before = _bytes(folder / name)
        # Beside a pipeline that was there already, a line is missing because its user took it out.
        if (not before or folder / PIPELINE in files) and (content := _with_lines(before, lines)) != before:
            files[folder / name] = content
    for path, content in files.items():
        write_bytes(path, content)
    if not has_dvc:
        _fit_dvc_to_git(folder)
    return list(files)


def upgrade_workspace(folder: Path) -> dict[Path, Path | None]:
    """Write today's pipeline and its ignore files. Returns each file written, with the old one's copy."""
    pipeline = folder / PIPELINE
    if not pipeline.is_file():
        raise StudyError(f"{folder} has no {PIPELINE} to upgrade. Leave out --upgrade to write a workspace.")
    match read_yaml(pipeline):
        case {"stages": {"sweeps": _}}:
            files = _missing(folder, plot_templates())
        case _:
            raise StudyError(
                f"{pipeline} has no stage named sweeps, so it is not a pipeline from `study init`."
            )
    if not has_todays_pipeline(folder):
        for name, patterns in _IGNORED.items():
            lines = _bytes(folder / name).splitlines(keepends=True)
            if name == ".gitignore":
                lines = [line for line in lines if line.strip().strip(b"/") not in _CARRIED_BY_GIT]
            files[folder / name] = _with_lines(b"".join(lines), patterns)
        # Last, so that an upgrade which is broken off can be repeated.
        files[pipeline] = (BUILT_IN_WORKSPACE / PIPELINE).read_bytes()
    written = {}
    for path, content in files.items():
        if content != _bytes(path):
            written[path] = _keep_copy(path) if path.exists() else None
            write_bytes(path, content)
    _fit_dvc_to_git(folder)
    return written


def has_todays_pipeline(folder: Path) -> bool:
    return _bytes(folder / PIPELINE) == (BUILT_IN_WORKSPACE / PIPELINE).read_bytes()


def plot_templates() -> dict[str, bytes]:
    paths = sorted(BUILT_IN_WORKSPACE.glob("plots/*.json"))
    return {f".dvc/plots/{path.name}": path.read_bytes() for path in paths}


def is_in_git(folder: Path) -> bool:
    """Whether Git keeps this folder's dvc.lock. DVC refuses a repository that ignores it."""
    if not shutil.which("git"):
        return False
    command = ["git", "check-ignore", "--quiet", "dvc.lock"]
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 1


def notice_git() -> None:
    """Let DVC use Git in a workspace that was made first, and put into a repository afterwards."""
    if b"no_scm" in _bytes(Path(".dvc/config.local")) and is_in_git(Path()):
        _fit_dvc_to_git(Path())
        log.info("This workspace is in a Git repository now, which DVC uses from here on.")


def _fit_dvc_to_git(folder: Path) -> None:
    """Set `no_scm` if Git does not keep the folder. That is true of this copy alone, so it is set locally."""
    from dvc.config import Config

    config = Config(str(folder / ".dvc"))
    with config.edit("repo") as shared:
        shared["core"].pop("no_scm", None)
    with config.edit("local") as local:
        local["core"].pop("no_scm", None)
        if not is_in_git(folder):
            local["core"]["no_scm"] = True


def _keep_copy(path: Path) -> Path:
    """Copy a file to NAME.before-upgrade, or to the first NAME.N.before-upgrade that is free."""
    copy, numbers = path.with_name(path.name + _KEPT_SUFFIX), itertools.count(2)
    while copy.exists():
        copy = path.with_name(f"{path.name}.{next(numbers)}{_KEPT_SUFFIX}")
    write_bytes(copy, path.read_bytes())
    return copy


def _missing(folder: Path, files: dict[str, bytes]) -> dict[Path, bytes]:
    return {folder / name: content for name, content in files.items() if not (folder / name).exists()}


def _with_lines(content: bytes, lines: Iterable[str]) -> bytes:
    """Add to an ignore file those of the lines that it lacks."""
    present = {line.strip() for line in content.splitlines()}
    added = b"".join(f"{line}\n".encode() for line in lines if line.encode() not in present)
    if added and content and not content.endswith(b"\n"):
        content += b"\n"
    return content + added


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def write_inputs() -> list[Path]:
    """Write the hashes that the pipeline's stages depend on, and return the files that have changed.

    A record's path already hashes all that decides it: the corpus, a task's files, a plugin with its imports.
    So the runs are planned and their paths hashed, and no second list of inputs has to be kept. The price: a
    corpus that is not prepared yet is prepared here. Nothing in the files depends on the machine.
    """
    changed = []
    for path, content in ((OF_THE_RUNS, _inputs_of_the_runs()), (OF_THE_REPORT, _inputs_of_the_report())):
        before = _bytes(path)
        write_json(path, {"format_version": FORMAT_VERSION, **content}, indent=1)
        if path.read_bytes() != before:
            changed.append(path)
    return changed


def _inputs_of_the_runs() -> dict[str, Any]:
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


def _inputs_of_the_report() -> dict[str, Any]:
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
