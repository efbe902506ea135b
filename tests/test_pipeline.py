"""The real `dvc repro` at a tiny size, from a built wheel and outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.pipeline import ENVIRONMENT, dvc, fill_workspace, tables, write_params
from tests.tiny import run_json

CHECKOUT = Path(__file__).parents[1]
NOT_SOURCE = shutil.ignore_patterns(
    ".*", "runs", "corpora", "manifests", "dvc.lock", "build", "*.egg-info", "__pycache__"
)


def install_wheel(folder):
    """Into a folder that comes first on the path; the dependencies are this environment's."""
    source = shutil.copytree(CHECKOUT, folder / "source", symlinks=True, ignore=NOT_SOURCE)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, source], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True
    )
    shutil.rmtree(source)
    return ENVIRONMENT | {"PYTHONPATH": str(folder / "site")}


def records(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in folder.glob(f"runs/*/{pattern}")}


def test_an_installed_copy_goes_from_text_to_tables_and_reruns_only_what_changed(workspace):
    environment, folder = install_wheel(workspace), workspace / "my study"
    script = "import study.cli.main as cli; assert 'site' in cli.__file__; cli.main(['init', 'my study'])"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    fill_workspace(folder)

    dvc(folder, "repro", environment=environment)
    pretrained, first_tables = records(folder, "pretrain.json"), tables(folder)
    assert len(pretrained) == 12  # three arms and no pretraining, on three seeds
    assert all(len(list(path.parent.glob("wandb/offline-run-*/*.wandb"))) == 1 for path in pretrained)
    assert "pair-objective" in dvc(folder, "metrics", "show", "--json", environment=environment)
    assert "token_loss" in dvc(folder, "plots", "show", "--json", environment=environment)
    assert "up to date" in dvc(folder, "repro", environment=environment)

    probed, tuned = records(folder, "probe-*"), records(folder, "task-*")
    write_params(folder, json.loads((folder / "params.yaml").read_text()) | {"probe.boundaries": 30})
    dvc(folder, "repro", environment=environment)
    assert (records(folder, "pretrain.json"), records(folder, "task-*")) == (pretrained, tuned)
    assert len(records(folder, "probe-*")) == 2 * len(probed) and tables(folder) != first_tables


def test_the_pipeline_runs_in_a_git_clone(workspace):
    """There DVC also reads .gitignore, and meets the packaged copy of dvc.yaml."""
    folder = shutil.copytree(CHECKOUT, workspace / "clone", symlinks=True, ignore=NOT_SOURCE)
    for name in (".gitignore", ".dvcignore", ".dvc/config"):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    fill_workspace(folder, {"finetune.tasks": []})
    dvc(folder, "repro")
    assert "pair-objective_scores.md" in tables(folder)
    assert "up to date" in dvc(folder, "repro")


def test_init_keeps_the_files_that_are_there(capsys):
    Path("params.yaml").write_text("scale: small\n")
    written = run_json(capsys, "init", ".")["written"]
    assert "sweeps/sharing.yaml" in written and "params.yaml" not in written
    assert Path("params.yaml").read_text() == "scale: small\n"
