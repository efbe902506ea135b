"""docs/tutorial.md, followed from top to bottom with fewer seeds and tokens."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from study.cli.main import main
from tests.pipeline import dvc_here, needs_git, without_user_settings

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
SMALLER = {"[0, 1, 2]": "[0]", "1500000": "6000", "2000": "600"}


def follow(command):
    program, *words = shlex.split(command, comments=True)
    if program == "cd":
        os.chdir(*words)
    elif program == "study":  # in this process, which has already imported torch
        assert main(words + ["--workers", "1"] * (words[0] == "sweep")) == 0
    elif program == "dvc":
        dvc_here(Path.cwd(), *words)
    else:
        subprocess.run([program, *words], check=True)


@needs_git
@pytest.mark.slow
def test_the_tutorial_ends_with_the_same_table_in_a_co_authors_clone(workspace, tiny_settings, monkeypatch):
    without_user_settings(monkeypatch, workspace)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            for command in re.split(r"\n| && ", block.strip()):
                follow(command)
            continue
        path = Path(block.partition("\n")[0].removeprefix("# "))
        for given, smaller in SMALLER.items():
            block = block.replace(given, smaller)
        if path.name == "params.yaml":
            block = json.dumps(yaml.safe_load(block) | tiny_settings | {"corpus.max_documents": 200})
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
    (table,) = re.findall(r"\\input\{(.*?)\}", PAGE)
    theirs = Path(f"{table}.tex").read_text()
    assert Path.cwd().name == "their-copy" and not Path("runs").exists()
    assert theirs == (workspace / f"my-study/{table}.tex").read_text()
    assert "Ours &" in theirs and r"Arm & Floor & Difference & Verdict \tabularnewline" in theirs
    assert list(json.loads(Path("report/metrics.json").read_bytes())) == ["skip-planted", "skipping"]
