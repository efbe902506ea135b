"""A tiny workspace for the real `dvc repro`."""

import json
import os
import subprocess
import sys
from pathlib import Path

from study.launch.workspace import write_workspace
from tests.synthetic import documents, write_corpus
from tests.tiny import TINY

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
    (folder / "params.yaml").write_text(json.dumps(settings))


def dvc(folder, *words, environment=ENVIRONMENT):
    done = subprocess.run(["dvc", *words], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tables(folder):
    """Without the one that holds seconds."""
    paths = (folder / "report" / "tables").iterdir()
    return {path.name: path.read_bytes() for path in paths if not path.stem.endswith("_spread")}
