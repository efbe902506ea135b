"""What docs/dvc.md promises, with real Git, real DVC and a remote in a folder. They share one study."""

import gzip
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import vl_convert

from study.cli.main import main
from study.launch.workspace import write_workspace
from study.records import has_weights
from tests.pipeline import (
    commit,
    dvc_here,
    fill_workspace,
    git,
    needs_git,
    without_user_settings,
    work_done,
    write_params,
)
from tests.synthetic import write_corpus
from tests.tiny import refusal, run_json

pytestmark = [needs_git, pytest.mark.slow]

PLUGIN = """
from study.negatives.base import Negative

class Far(Negative):
    def draw(self, first, cut, rng, tries):
        return (cut + 100) % (len(self.split.sentence_starts) - 1)

NEGATIVE = Far
"""
SWEEP = """
name: far
metric: {name: probe/refit/swapped}
parameters:
  input.negatives: {values: [random-document, far]}
  probe.negatives: {value: [random-document, swapped]}
  seed: {values: [0, 1]}
"""
ONLY_THE_INPUTS = ["study dvc inputs"]


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A study of two arms on two seeds, committed and pushed. No test changes it."""
    root = tmp_path_factory.mktemp("shared")
    folder = root / "origin"
    with pytest.MonkeyPatch.context() as patch:
        without_user_settings(patch, root)
        git(root, "init", "--quiet", folder)
        write_workspace(folder)
        fill_workspace(folder, {"sweeps": ["far"], "train.tokens": 2400, "finetune.train_examples": 32})
        (folder / "sweeps/far.yaml").write_text(SWEEP)
        (folder / "plugins/negatives").mkdir()
        (folder / "plugins/negatives/far.py").write_text(PLUGIN)
        dvc_here(folder, "remote", "add", "--default", "shelf", str(root / "remote"))
        dvc_here(folder, "repro")
        commit(folder)
        dvc_here(folder, "push")
        yield folder


@pytest.fixture
def clone(origin, workspace, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    git(workspace, "clone", "--quiet", origin, workspace)
    dvc_here(workspace, "pull")
    return workspace


@pytest.fixture
def author(origin, workspace, monkeypatch):
    """A copy of the workspace that made the runs."""
    monkeypatch.setenv("WANDB_MODE", "disabled")
    ignore = shutil.ignore_patterns("wandb")
    return Path(shutil.copytree(origin, workspace, symlinks=True, dirs_exist_ok=True, ignore=ignore))


def report(folder):
    files = (path for path in (folder / "report").rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def replace_in(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def pretrainings(records):
    return [json.loads(path.read_bytes())["settings"] for path in records if path.name == "pretrain.json"]


def test_git_has_the_small_results_and_the_remote_has_the_records(origin, clone):
    in_git = {
        name
        for name in git(origin, "ls-files").split()
        if not name.startswith(("sweeps/", "plugins/", "manifests/history/"))
    }
    assert in_git == {
        *(".dvc/.gitignore", ".dvc/config", ".dvc/plots/curves.json", ".dvc/plots/differences.json"),
        *(".dvcignore", ".gitignore", "dvc.lock", "dvc.yaml", "params.yaml", "made-up.jsonl", "parity.csv"),
        *("manifests/far.json", "report/.report-files.json", "report/metrics.json", "report/report.md"),
        *("report/primary/far.far.json", "report/primary/far.random-document.json"),
        *("report/differences/points.csv", "report/differences/losses.csv"),
    }
    pulled = {str(path.relative_to("records")) for path in Path("records").rglob("*") if path.is_file()}
    records = {f"{path}.gz" for path in work_done(origin)}
    links = {str(path.relative_to(origin)) for path in origin.glob("runs/*/wandb.json")}
    assert len(records) == 6 * 3 + 1 and len(links) == 6
    assert pulled - records - links == {*("carried.json", "manifests/far.json", "runs/.launches/far.json")}
    for path in work_done(origin):
        assert gzip.decompress(Path(f"records/{path}.gz").read_bytes()) == (origin / path).read_bytes()


def test_a_clone_has_the_same_report_and_trains_nothing_even_by_force(origin, clone):
    assert report(clone) == report(origin)
    assert dvc_here(clone, "repro")[1] == ONLY_THE_INPUTS
    assert "study sweep" in dvc_here(clone, "repro", "--force")[1]
    assert report(clone) == report(origin) and work_done(clone) == {}
    assert git(clone, "status", "--porcelain") == ""


def test_a_new_seed_trains_alone_and_an_older_commit_has_its_own_report(origin, clone, capsys):
    replace_in("sweeps/far.yaml", "[0, 1]", "[0, 1, 7]")
    dvc_here(clone, "repro")
    made, newer = work_done(clone), report(clone)
    assert [each["seed"] for each in pretrainings(made)] == [7, 7, 7]
    assert json.loads(Path("manifests/far.json").read_bytes())["late_seeds"] == [7]
    commit(clone)
    assert "report/primary/far.far.json  mean" in re.sub(
        " +", "  ", dvc_here(clone, "metrics", "diff", "HEAD~")[0]
    )

    git(clone, "checkout", "--quiet", "HEAD~")
    dvc_here(clone, "checkout")
    assert report(clone) == report(origin) != newer
    assert dvc_here(clone, "repro")[1] == ONLY_THE_INPUTS

    # The new seed was never pushed, and now DVC drops every copy that it has.
    dvc_here(clone, "gc", "--workspace", "--force")
    git(clone, "checkout", "--quiet", "-")
    dvc_here(clone, "destroy", "--force")
    shutil.rmtree("records")
    assert run_json(capsys, "sweep")["skipped"] == 9 and work_done(clone) == made


def test_an_edited_sweep_or_code_is_noticed(author, capsys, monkeypatch):
    replace_in("sweeps/far.yaml", "name: far", "name: far\ndescription: Does distance matter?")
    assert run_json(capsys, "dvc", "inputs")["changed"] == [".inputs.json"]
    monkeypatch.setattr("analysis.__path__", [str(author / "plugins")])
    assert run_json(capsys, "dvc", "inputs")["changed"] == [".report-inputs.json"]


def test_an_edited_note_redoes_the_report_alone(author):
    Path("notes").mkdir()
    Path("notes/scope.txt").write_text("Scope\nA toy of ours.")
    assert dvc_here(author, "repro")[1] == [*ONLY_THE_INPUTS, "study report"]
    assert "A toy of ours." in Path("report/index.html").read_text()


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        (
            lambda: write_corpus("made-up.jsonl", seed=5),
            {"pretrain": 6, "probe": 6, "task": 6, "shortcuts": 1},
        ),
        (lambda: replace_in("parity.csv", "First", "Then"), {"task": 6}),
        (
            lambda: replace_in("plugins/negatives/far.py", "100", "200"),
            {"pretrain": 2, "probe": 2, "task": 2},
        ),
        (lambda: write_params(Path(), {"probe.boundaries": 30}), {"probe": 6, "shortcuts": 1}),
    ],
    ids=["corpus", "task", "plugin", "setting"],
)
def test_an_edit_redoes_what_it_affects(change, redone, author):
    before = work_done(author)
    change()
    dvc_here(author, "repro", "sweeps")
    after = work_done(author)
    kinds = [path.stem.partition("-")[0] for path in after.keys() - before.keys()]
    assert {kind: kinds.count(kind) for kind in kinds} == redone and before.items() <= after.items()
    assert len(list(Path("records").rglob("pretrain.json.gz"))) == 6  # the others have left the copy
    assert (
        "records"
        in json.loads(dvc_here(author, "status", "report", "--json")[0])["report"][0]["changed deps"]
    )
    git(author, "add", "-A")
    assert "replaced" not in git(author, "ls-files")


def test_an_experiment_shares_finished_runs_and_shows_in_every_table(author):
    before = work_done(author)
    dvc_here(author, "exp", "run", "--name", "heavy", "-S", "masking.rate=0.3", "-S", "train.tokens=1800")
    made = pretrainings(work_done(author).keys() - before.keys())
    assert [(each["masking.rate"], each["train.tokens"]) for each in made] == [(0.3, 1800)] * 4

    shown = dvc_here(author, "exp", "show", "--md")[0]
    assert "heavy" in shown and "far.far.json:mean" in shown and "!" not in shown
    assert re.search(r"masking.rate +0.15 +0.3", dvc_here(author, "params", "diff")[0])
    means = json.loads(Path("report/metrics.json").read_bytes())["far"]
    header, *lines = (line.split() for line in dvc_here(author, "metrics", "show")[0].splitlines() if line)
    rows = [dict(zip(header, line, strict=False)) for line in lines]
    assert [(float(row["mean"]), row["measure"], row["amended"]) for row in rows] == [
        (means[arm]["refit/swapped"], "refit/swapped", "True") for arm in ("far", "random-document")
    ]

    plots = json.loads(dvc_here(author, "plots", "diff", "--json")[0])
    specs = {Path(name).stem: entries[0]["content"] for name, entries in plots["data"].items()}
    assert "errors" not in plots and len(specs) == 5
    for name, unit in (("points", "points"), ("losses", "nats")):
        values = specs[name]["data"]["values"]
        assert {row["unit"] for row in values} == {unit}
        assert {row["rev"] for row in values} == {"HEAD", "workspace"}
        intervals = re.findall(
            r'aria-label="low: (\S+); [^"]*high: (\S+);', vl_convert.vegalite_to_svg(specs[name])
        )
        drawn = sorted(float(high.replace("−", "-")) for _, high in intervals)
        assert drawn == pytest.approx(sorted(float(row["high"]) for row in values))
    lines = re.findall(r'"line mark"[^>]* stroke="(#\w+)"', vl_convert.vegalite_to_svg(specs["token-loss"]))
    assert (
        len(lines) == 8 and len({*lines}) == 2
    )  # one for each arm, seed and revision; a colour for each arm


def test_a_temporary_experiment_leaves_its_runs_in_the_workspace(author, capsys):
    before = work_done(author)
    replace_in("sweeps/far.yaml", "[0, 1]", "[0]")
    dvc_here(author, "exp", "run", "sweeps", "--temp", "--name", "apart", "-S", "masking.rate=0.3")
    assert "3 runs, counting 1 without pretraining; 1 already done" in capsys.readouterr().err
    made = {path.parent for path in work_done(author).keys() - before.keys()}
    assert len(made) == 2 and all(map(has_weights, made)) and before.items() <= work_done(author).items()
    dvc_here(author, "exp", "apply", "apart")
    assert run_json(capsys, "sweep")["skipped"] == 3


@pytest.mark.parametrize("side", ["--theirs", "--ours"])
def test_a_merge_loses_neither_authors_seed(side, origin, clone, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    git(other, "clone", "--quiet", origin, other)
    dvc_here(other, "pull")
    for folder, seed in ((other, 5), (clone, 7)):
        replace_in(folder / "sweeps/far.yaml", "[0, 1]", f"[0, 1, {seed}]")
        dvc_here(folder, "repro")
        commit(folder)
    dvc_here(other, "push")
    with pytest.raises(subprocess.CalledProcessError):
        git(clone, "pull", "--no-rebase", other)
    assert "history" not in git(clone, "diff", "--name-only", "--diff-filter=U")
    git(clone, "checkout", side, ".")
    commit(clone)
    dvc_here(clone, "pull")
    dvc_here(clone, "repro")
    row = json.loads(Path("report/tables/far_differences.json").read_bytes())["rows"][0]
    assert row["Paired seeds"] == 4 and json.loads(Path("manifests/far.json").read_bytes())["late_seeds"] == [
        5,
        7,
    ]
    trained = {each["seed"] for each in pretrainings(work_done(clone))}
    assert trained == ({7} if side == "--theirs" else {5, 7})


def test_weights_travel_on_request(author, tmp_path_factory, capsys):
    other, remote = tmp_path_factory.mktemp("other"), tmp_path_factory.mktemp("remote")
    run, without = sorted(path.parent for path in Path("runs").glob("*/pretrain.json"))[:2]
    assert "not a finished run" in refusal(capsys, "dvc", "weights", "nothing")
    run_json(capsys, "dvc", "weights", run.name[:8])
    dvc_here(author, "remote", "modify", "shelf", "url", str(remote))
    dvc_here(author, "add", "weights")
    commit(author)
    dvc_here(author, "push")
    git(author, "clone", "--quiet", author, other)
    dvc_here(other, "pull")
    os.chdir(other)
    run_json(capsys, "status")
    weights = run / "model/weights.safetensors"
    assert weights.read_bytes() == (author / weights).read_bytes() and not (without / "model").exists()
    run_json(capsys, "probe", run.name[:8], "-n", "12", "--skip-untrained")
    run_json(capsys, "clean", "--weights", "--yes")
    run_json(capsys, "status")
    assert not weights.exists()


def test_weights_are_not_put_beside_another_machines_record(author, capsys):
    assert len(run_json(capsys, "dvc", "weights")["runs"]) == 6
    run_json(capsys, "clean", "--weights", "--yes")
    Path("runs/.taken-weights.json").unlink()
    record = next(Path("runs").glob("*/pretrain.json"))
    replace_in(record, '"finished":"2', '"finished":"3')
    run_json(capsys, "status")
    assert len(list(Path("runs").glob("*/model"))) == 5 and not record.with_name("model").exists()


def test_a_removed_run_does_not_come_back_and_a_damaged_one_is_not_taken(clone, capsys):
    damaged, removed = (path.relative_to("records") for path in sorted(Path("records").rglob("task-*"))[:2])
    Path("records", damaged).write_bytes(b"cut short")
    assert main(["status"]) == 0 and f"records/{damaged} is missing or damaged" in capsys.readouterr().err
    removed.unlink()
    dvc_here(clone, "pull", "--force")
    run_json(capsys, "status")
    assert damaged.exists() and not removed.exists()


def test_a_folder_of_the_users_named_records_is_not_overwritten(author, capsys):
    Path("records/carried.json").unlink()
    Path("records/diary.txt").write_text("Mine")
    assert "records is not from `dvc repro`" in refusal(capsys, "dvc", "records")
    assert Path("records/diary.txt").exists()


def test_searches_that_two_authors_made_in_one_space_are_joined(workspace, capsys):
    from study.launch.tuning.search import open_study

    def search(name):
        return open_study(Path("runs/tuning/rates"), name, {"goal": "minimize"})

    for author, score in (("theirs", 1.0), ("ours", 2.0)):
        (workspace / author).mkdir()
        os.chdir(workspace / author)
        with search(author) as study:
            study.tell(study.ask(), score)
        run_json(capsys, "dvc", "records")
    shutil.copytree("../theirs/records", "records", dirs_exist_ok=True)
    run_json(capsys, "status")
    for author, score in (("theirs", 1.0), ("ours", 2.0)):
        with search(author) as study:
            assert [trial.value for trial in study.trials] == [score]


def test_a_users_words_stay_words_in_file_names_and_plots(author, capsys):
    manifest = json.loads(Path("manifests/far.json").read_bytes())
    for arm, name in zip(manifest["arms"], ("../</script>", "../<SCRIPT>"), strict=True):
        arm["name"] = name
    Path("manifests/far.json").write_text(json.dumps(manifest))
    run_json(capsys, "report")
    assert {path.stem for path in Path("report/primary").iterdir()} == {"far.script", "far.script~2"}
    dvc_here(author, "plots", "show")
    page = Path("dvc_plots/index.html").read_text()
    assert page.count("</script>") == len(re.findall(r"<script\b", page))
    assert json.loads(Path("report/metrics.json").read_bytes())["far"].keys() == {
        "../</script>",
        "../<SCRIPT>",
    }
