"""A tiny workspace for the real `dvc repro`, and real Git and DVC to use on it."""

import contextlib
import io
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

# Here, since DVC logs to the streams of its first import, and those of a test are closed when it ends.
from dvc.cli import main as dvc_main
from dvc.stage.exceptions import StageCmdFailedError

from study.cli.main import main
from study.launch.workspace import write_workspace
from tests.synthetic import documents, write_corpus
from tests.tiny import TINY

CHECKOUT = Path(__file__).parents[1]
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
# DVC's stages call `study` through the shell.
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "DVC_NO_ANALYTICS": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
}


def fill_workspace(folder, settings=None):
    write_corpus(folder / "made-up.jsonl")
    rows = [f'"{text.split(".")[0]}",{index % 2}' for index, text in enumerate(documents(200, seed=1))]
    (folder / "parity.csv").write_text("\n".join(["text,label", *(row.replace("\n", " ") for row in rows)]))
    own = {"corpus.source": "made-up.jsonl", "sweeps": ["pair-objective"], "finetune.tasks": ["parity"]}
    write_params(folder, TINY | own | {"tasks.parity.train": "parity.csv"} | (settings or {}))


def make_workspace(folder, settings=None):
    write_workspace(folder)
    fill_workspace(folder, settings)
    return folder


def write_params(folder, settings):
    """Into the file that is there, nested as a user would write them."""
    params = yaml.safe_load((folder / "params.yaml").read_text())
    for key, value in settings.items():
        *sections, name = key.split(".")
        branch = params
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    (folder / "params.yaml").write_text(yaml.safe_dump(params))


def dvc(folder, *words, environment=ENVIRONMENT):
    done = subprocess.run(["dvc", *words], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dvc_here(folder, *words, status=0):
    """The real DVC and the real `study`, both in this process, which saves a second for every command.

    Returns what they print, and the commands that the stages ran.
    """
    commands, printed = [], io.StringIO()

    def shell(executable, command, cwd, env, **_):
        commands.append(command)
        line, _, target = command.partition(" > ")
        patch.setenv("DVC_ROOT", env["DVC_ROOT"])
        with contextlib.chdir(cwd), contextlib.redirect_stdout(io.StringIO()) as output:
            failure = main(shlex.split(line)[1:])
        Path(cwd, target).write_text(output.getvalue()) if target else print(output.getvalue())
        if failure:
            raise StageCmdFailedError(command, failure)

    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder), contextlib.redirect_stdout(printed):
        patch.setattr("dvc.stage.run._run", shell)
        patch.setenv("DVC_TEST", "1")  # or it prints JSON past the redirection
        assert dvc_main(list(words)) == status
    return printed.getvalue(), commands


def without_user_settings(patch, folder):
    """Git and DVC read nothing of whoever runs the tests, and leave nothing outside the folder."""
    for name in ("AUTHOR", "COMMITTER"):
        patch.setenv(f"GIT_{name}_NAME", "Researcher")
        patch.setenv(f"GIT_{name}_EMAIL", "researcher@example.org")
    patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for name in ("DVC_SITE_CACHE_DIR", "DVC_GLOBAL_CONFIG_DIR"):
        patch.setenv(name, str(folder / name))


def git(folder, *words):
    return subprocess.run(
        ["git", *map(str, words)], cwd=folder, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "--quiet", "-m", "Results")


def copy_checkout(folder, *paths):
    """What a clone would have, with the edits that are not committed yet."""
    names = git(CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
    for name in (name for name in names.split("\0") if name and os.path.lexists(CHECKOUT / name)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    git(folder, "init", "--quiet")
    commit(folder)
    return folder


def work_done(folder):
    """The records that were made in this workspace. Those that it took in are gzipped."""
    paths = (path for pattern in ("pretrain", "*-*") for path in folder.glob(f"runs/*/{pattern}.json"))
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in paths if path.parent.name[0] != "."}


def tables(folder):
    """Without the one that holds seconds."""
    paths = (folder / "report" / "tables").iterdir()
    return {path.name: path.read_bytes() for path in paths if not path.stem.endswith("_spread")}
