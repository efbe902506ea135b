"""`dvc repro` without Git from a built wheel, in the checkout, and in a workspace of the first release."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from study.cli.main import main
from study.config.resolve import read_params, resolve
from study.config.schema import flatten
from study.corpus.prepare import prepare
from tests.pipeline import (
    CHECKOUT,
    ENVIRONMENT,
    commit,
    copy_checkout,
    dvc,
    dvc_here,
    fill_workspace,
    git,
    needs_git,
    tables,
    without_user_settings,
    work_done,
)
from tests.tiny import refusal, run_json, write_sweep

NOT_SOURCE = shutil.ignore_patterns(
    *(
        ".*",
        "runs",
        "corpora",
        "manifests",
        "records",
        "results",
        "dvc.lock",
        "build",
        "*.egg-info",
        "__pycache__",
    )
)


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path_factory):
    without_user_settings(monkeypatch, tmp_path_factory.mktemp("settings"))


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


@pytest.mark.slow
def test_an_installed_copy_goes_from_text_to_tables_without_git(workspace):
    environment, folder = install_wheel(workspace), workspace / "my study"
    script = "import study.cli.main as cli; assert 'site' in cli.__file__; cli.main(['init', 'my study'])"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    write_sweep(folder / "sweeps/two.yaml", objective__pair=["nsp", "sop"])
    fill_workspace(folder, {"sweeps": ["two"]})

    dvc(folder, "repro", environment=environment)
    pretrained = list(folder.glob("runs/*/pretrain.json"))
    assert len(pretrained) == 3 and "two_scores.md" in tables(folder)  # two arms, and no pretraining
    assert all(len(list(path.parent.glob("wandb/offline-run-*/*.wandb"))) == 1 for path in pretrained)
    assert "two.sop" in dvc_here(folder, "metrics", "show")[0]
    plots = json.loads(dvc_here(folder, "plots", "show", "--json")[0])
    assert len(plots["data"]) == 5 and "errors" not in plots
    again = dvc(folder, "repro", environment=environment)
    assert "up to date" in again and again.count("Running stage") == 1


@needs_git
def test_the_demo_leaves_the_checkout_clean(workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    copy_checkout(workspace, ".", ":!results/small/runs")
    write_sweep(Path("sweeps/two.yaml"), objective__token=["mlm", "plm"])
    fill_workspace(workspace, {"sweeps": ["two"], "finetune.tasks": [], "probe.boundaries": 0})
    commit(workspace)
    dvc_here(workspace, "repro")
    dvc_here(workspace, "plots", "show")  # of which one has no rows, since nothing is scored in points
    assert "two_scores.md" in tables(workspace) and "Cloze loss" in Path("dvc_plots/index.html").read_text()
    assert git(workspace, "status", "--porcelain") == ""


def test_the_listed_settings_change_nothing_and_any_may_be_left_out(workspace, capsys):
    run_json(capsys, "init", ".")
    listed = read_params()
    needed = {key: listed[key] for key in ("corpus.source", "sweeps")}
    for other in ({"scale": "base"}, {"input.format": "full-sentences"}, {"model.size": "m"}):
        assert resolve(listed, other) == resolve(needed, other)
    assert "${" not in Path("dvc.yaml").read_text()

    Path("params.yaml").write_text("corpus: {subset: default}\ntrain: {tokns: default}")
    assert "'train.tokns' is not a setting" in refusal(capsys, "settings")
    Path("params.yaml").write_text("corpus: {subset: default}")
    assert read_params() == {"corpus.subset": "default"}  # as many Hub data sets call theirs


@pytest.mark.slow
def test_a_params_file_without_any_setting(workspace, capsys, monkeypatch, tiny_corpus):
    """Up to the training, and with a small corpus in place of the default one."""
    chosen = {}

    def stand_in(*given, **named):
        """A module that is first imported during this test keeps it, so it must end as the real one."""
        return chosen.get("corpus") or prepare(*given, **named)

    monkeypatch.setitem(chosen, "corpus", tiny_corpus)
    for module in ("launch.workspace", "launch.sweeps", "corpus.prepare"):
        monkeypatch.setattr(f"study.{module}.prepare", stand_in)
    run_json(capsys, "init", ".")
    Path("params.yaml").write_text("")
    assert len(dvc_here(workspace, "repro", "prepare", "released", "tune")[1]) == 4


def test_init_keeps_the_files_that_are_there(capsys):
    Path("params.yaml").write_text("scale: small\n")
    Path(".gitignore").write_text("secrets")
    written = run_json(capsys, "init", ".")["written"]
    assert "sweeps/sharing.yaml" in written and "params.yaml" not in written
    assert Path("params.yaml").read_text() == "scale: small\n"
    assert Path(".gitignore").read_text().startswith("secrets\n/corpora\n/runs\n")
    assert run_json(capsys, "init", ".")["written"] == []


@needs_git
@pytest.mark.parametrize("place", ["inside", "ignored", "later"])
def test_dvc_uses_git_wherever_git_keeps_the_workspace(place, tiny_workspace, capsys):
    folder = tiny_workspace if place == "later" else tiny_workspace / place
    if place != "later":
        git(".", "init", "--quiet")
        Path(".gitignore").write_text("/ignored\n")
    run_json(capsys, "init", str(folder))
    if place == "later":
        git(".", "init", "--quiet")
        dvc_here(folder, "repro", "inputs")
    assert ("no_scm" in dvc_here(folder, "config", "--list")[0]) == (place == "ignored")
    assert "no_scm" not in (folder / ".dvc/config").read_text()  # which a clone would inherit


@pytest.fixture
def first_release(workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    with tarfile.open(CHECKOUT / "tests/stored/99777b0.tar.xz") as archive:
        archive.extractall("first", filter="data")
    monkeypatch.chdir("first")
    return workspace / "first"


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def scores_kept(metrics):
    """Without those that are redone, which another processor rounds differently, and their mark."""
    redone = r"helped|fasttext-lines|^order\..*\.amended$"
    return {name: score for name, score in flatten(metrics) if not re.search(redone, name)}


@needs_git
@pytest.mark.slow
def test_a_workspace_of_the_first_release_runs_as_it_is_and_is_shared_once_upgraded(
    first_release, capsys, monkeypatch
):
    """With its plugins and its searches."""
    folder, clone = first_release, first_release.with_name("clone")
    edit("params.yaml", '"pairs",\n  "order"', '"order",\n  "pairs"')
    edit("sweeps/pairs.yaml", '"parameters": {', '"parameters": {"tuning.enabled": {"value": true}, ')
    stored = work_done(folder)
    dvc_here(folder, "repro")
    before = work_done(folder)
    # That release named a plugin's task, and a plugin with a helper, in a way that cannot be checked now.
    redone = [path for path in before.keys() - stored.keys() if "fasttext-lines" not in path.name]
    assert stored.items() <= before.items()
    assert all('"helped@' in path.with_name("pretrain.json").read_text() for path in redone)
    expected = json.loads(Path("expected.json").read_bytes())["metrics"]
    assert scores_kept(json.loads(Path("report/metrics.json").read_bytes())) == scores_kept(expected) != {}

    git(folder, "init", "--quiet")
    run_json(capsys, "init", "--upgrade", ".")
    dvc_here(folder, "remote", "add", "--default", "shelf", str(folder.with_name("remote")))
    dvc_here(folder, "repro")
    commit(folder)
    dvc_here(folder, "push")
    git(folder, "clone", "--quiet", folder, clone)
    # A co-author's process would know nothing of the helper that a plugin imported from the other folder.
    monkeypatch.delitem(sys.modules, "_helper")
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not Path(each).is_relative_to(folder)])
    dvc_here(clone, "pull")
    dvc_here(clone, "repro", "--force", "sweeps")
    assert work_done(folder) == before and work_done(clone) == {}
    assert not list(clone.glob("runs/tuning/*/trials")) and git(clone, "status", "--porcelain") == ""


def test_an_upgrade_writes_todays_pipeline_and_loses_no_edit(first_release, capsys):
    edit(".gitignore", "/report/\n", "/report/\n/drafts/\n")
    edit("dvc.yaml", "cmd: study sweep\n", "cmd: study sweep --workers 1 # a shared machine\n")
    before = {name: Path(name).read_text() for name in ("dvc.yaml", ".gitignore", "params.yaml")}
    assert main(["init", "--upgrade", "."]) == 0
    assert "dvc.yaml is kept as dvc.yaml.before-upgrade" in capsys.readouterr().out
    assert Path("dvc.yaml").read_text() == (CHECKOUT / "dvc.yaml").read_text()
    ignored = Path(".gitignore").read_text().split()
    assert {"/drafts/", "/records"} < {*ignored} and not {"/manifests/", "/report/"} & {*ignored}
    assert Path(".gitignore.before-upgrade").read_text() == before[".gitignore"]
    assert Path("params.yaml").read_text() == before["params.yaml"]
    assert run_json(capsys, "init", "--upgrade", ".")["written"] == []

    edit("dvc.yaml", "title: Cloze loss", "title: Held out")
    assert run_json(capsys, "init", "--upgrade", ".")["kept"] == {"dvc.yaml": "dvc.yaml.2.before-upgrade"}
    assert "title: Held out" in Path("dvc.yaml.2.before-upgrade").read_text()
    assert Path("dvc.yaml.before-upgrade").read_text() == before["dvc.yaml"]
    dvc_here(first_release, "stage", "list", "--fail")


@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [
        (None, "has no dvc.yaml to upgrade"),
        ("stages: [", "dvc.yaml, line 1"),
        ("stages: {train: {cmd: make}}", "has no stage named sweeps"),
    ],
)
def test_a_pipeline_that_cannot_be_upgraded_is_left_alone(pipeline, cause, capsys):
    if pipeline:
        Path("dvc.yaml").write_text(pipeline)
    assert cause in refusal(capsys, "init", "--upgrade", ".")
    assert [path.read_text() for path in Path().iterdir()] == [pipeline] * bool(pipeline)
