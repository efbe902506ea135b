"""Writes the sweeps and the pipeline into a folder outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from study.errors import StudyError
from study.files.atomic import write_bytes
from study.launch.sweeps import BUILT_IN_WORKSPACE

IGNORED_BY_GIT = ("/corpora/", "/runs/", "/manifests/", "/report/", "/.*.json", "__pycache__/")


def write_workspace(folder: Path) -> list[Path]:
    """Returns the files written. One that is already there stays as it is."""
    if folder.exists() and not folder.is_dir():
        raise StudyError(f"{folder} is a file, not a folder.")
    new = {folder / name: content for name, content in _files().items() if not (folder / name).exists()}
    for path, content in new.items():
        write_bytes(path, content.encode())
    if not (folder / ".dvc").exists():
        _start_dvc(folder)
    return list(new)


def _files() -> dict[str, str]:
    patterns = ("params.yaml", "dvc.yaml", "sweeps/*.yaml", "sweeps/tuning/*.yaml", "plugins/README.md")
    paths = [path for pattern in patterns for path in sorted(BUILT_IN_WORKSPACE.glob(pattern))]
    files = {path.relative_to(BUILT_IN_WORKSPACE).as_posix(): path.read_text("utf-8") for path in paths}
    # In the checkout the stages also depend on the source, which a workspace does not hold.
    stages = [line for line in files["dvc.yaml"].splitlines(keepends=True) if not line.endswith("# code\n")]
    return files | {
        "dvc.yaml": "".join(stages).replace("    deps:\n    params:", "    params:"),
        ".gitignore": "".join(f"{pattern}\n" for pattern in IGNORED_BY_GIT),
        ".dvcignore": "__pycache__\n",
    }


def _start_dvc(folder: Path) -> None:
    """Without git, so that it works wherever the folder lies; DVC caches nothing of ours."""
    command = [sys.executable, "-m", "dvc", "init", "--no-scm", "--quiet"]
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StudyError(f"{folder}: the files are written, but `dvc init` failed: {done.stderr.strip()}")
