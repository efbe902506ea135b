"""The workspaces that earlier releases left behind open whole, and what they finished stays finished.

Two kinds of record have a name that can no longer be worked out: those of a plugin's task, and the first
release's runs of a plugin that imports a helper. They open and report, and the next launch redoes them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.pipeline import ENVIRONMENT, dvc, without_user_settings
from tests.stored import make
from tests.tiny import run_json

HERE = Path(__file__).parent
PLUGIN_TASK = "fasttext-lines"
DROPPED_TABLES = {"format-rows", "parameters-published"}  # as the changelog says
# A sweep keeps these, and `study train` must be told.
DEFAULTS_THEN = [
    "--set=input.length_tries=8",
    "--set=corpus.near_duplicates=keep",
    "--set=corpus.language=en",
]


@dataclass(frozen=True)
class Release:
    commit: str
    finished_runs: int
    interrupted: list[str]  # the settings of its interrupted run
    sweeps_of_plugins: list[str]
    redone_arms: tuple[str, ...] = ()


FIRST = Release(
    "99777b0",
    finished_runs=18,
    interrupted=["--set", "train.tokens=120000", "--set", "model.dropout=0.1", "--set", "finetune.tasks="],
    sweeps_of_plugins=["order", "rows"],
    redone_arms=("helped",),
)
SECOND = Release("b2af3d4", 36, make.INTERRUPTED, ["order", "rows", "heads", "negatives"])
every_release = pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda release: release.commit)


def unpack(release, folder="."):
    """Returns what the release wrote down about its workspace."""
    with tarfile.open(HERE / f"{release.commit}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return read(Path(folder, "expected.json"))


def read(path):
    return json.loads(Path(path).read_bytes())


def work():
    patterns = ("runs/*/pretrain.json", "runs/*/*-*.json", "runs/*/model/*", "runs/tuning/*/*", "corpora/*/*")
    return {
        path: path.stat().st_mtime_ns
        for each in patterns
        for path in Path().glob(each)
        if not any(part[0] == "." for part in path.parts)
    }


def assert_same_table(found, stored):
    """Words must be equal, and numbers as near as the six digits that were stored."""
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), stored.reset_index(drop=True), check_dtype=False, rtol=1e-5, atol=1e-8
    )


def assert_same_report(report, release, expected):
    metrics = read(report / "metrics.json")
    stale = {sweep for sweep, arms in metrics.items() for means in arms.values() if means.pop("stale", False)}
    assert metrics == expected["metrics"]
    for sweep in stale:  # only where something is to be redone
        arms = metrics[sweep]
        assert arms.keys() & release.redone_arms or any(PLUGIN_TASK in str(each) for each in arms.values())
    files = {re.sub(r"(_differences|_floors|_effects)-\w+", r"\1", name) for name in expected["report files"]}
    assert {Path(name).stem for name in files if not (report / name).exists()} <= DROPPED_TABLES
    keys = ["sweep", "measure", "arm"]
    columns = [*keys, "difference", "low", "high", "verdict"]
    stored = pd.read_csv(HERE / f"{release.commit}.csv").query("kind == 'control' and difference.notna()")
    shown = pd.read_csv(report / "plots/scores.csv").merge(stored[keys]).sort_values(keys)
    assert_same_table(shown[columns], stored[columns])


def is_redone(path, release):
    """Whether a launch may write this file of `work`. A redone task needs its run's weights again."""
    if path.name.startswith(f"task-{PLUGIN_TASK}-"):
        return True
    if path.parent.name == "model":
        return any(path.parents[1].glob(f"task-{PLUGIN_TASK}-*"))
    pretraining = path.with_name("pretrain.json")
    objective = read(pretraining)["settings"].get("objective.token") if pretraining.exists() else None
    return str(objective).partition("@")[0] in release.redone_arms


def lasting_means(metrics, release):
    return {
        (sweep, arm, measure): mean
        for sweep, arms in metrics.items()
        for arm, means in arms.items()
        for measure, mean in means.items()
        if arm not in release.redone_arms and not measure.startswith((PLUGIN_TASK, "amended"))
    }


@every_release
@pytest.mark.slow
def test_its_work_counts_as_done_under_its_own_pipeline(release, workspace, monkeypatch, capsys):
    expected = unpack(release)
    without_user_settings(monkeypatch, workspace)
    before = work()
    counts = run_json(capsys, "status")["counts"]
    assert counts["done"] + counts["stale"] >= release.finished_runs and counts["interrupted"] == 1
    assert [len(search["trials"]) for search in run_json(capsys, "tune", "pairs")] == [2, 2]
    run_json(capsys, "report")
    assert_same_report(Path("report"), release, expected)
    assert work() == before

    run_json(capsys, "sweep", "pairs", "--tuned")
    environment = os.environ | {"PATH": ENVIRONMENT["PATH"]}
    assert "> study sweep" in dvc(workspace, "repro", "--force", environment=environment)
    after = work()
    assert before.items() <= after.items()
    added = [path for path in after.keys() - before.keys() if not is_redone(path, release)]
    assert len({path.parent for path in added}) == 1 and added[0].parts[0] == "corpora"  # today's default one
    assert lasting_means(read("report/metrics.json"), release) == lasting_means(expected["metrics"], release)
    assert all(plan["done"] == plan["runs"] for plan in run_json(capsys, "plan")["sweeps"])


def test_a_staged_sweep_keeps_its_stages_and_their_levels(capsys):
    """It stopped on an equivalence of arms that had learned nothing, which no longer settles it."""
    unpack(SECOND)
    standing = run_json(capsys, "status")["stages"]["staged"]
    assert (standing["state"], standing["stage"], standing["stages"]) == ("open", 1, [3, 5, 7])
    assert standing["level"] == pytest.approx(0.05 * (3 / 7) ** 2) and "uninformative" in standing["reason"]


@every_release
def test_a_notebook_gets_the_same_numbers_and_verdicts(release):
    unpack(release)
    assert_same_table(make.verdicts(), pd.read_csv(HERE / f"{release.commit}.csv"))


@pytest.mark.slow
def test_the_copy_that_dvc_carries_is_enough_to_report_and_counts_as_done(capsys):
    expected = unpack(SECOND)
    shutil.rmtree("runs")
    run_json(capsys, "report")
    assert_same_report(Path("report"), SECOND, expected)
    assert_same_table(make.verdicts("records"), pd.read_csv(HERE / "b2af3d4.csv"))
    done = run_json(capsys, "sweep", "pairs", "rows", "negatives", "heads")
    assert done["skipped"] == done["runs"] > 0
    assert [len(search["trials"]) for search in run_json(capsys, "tune", "pairs")] == [2, 2]
    assert not list(Path().glob("runs/**/weights.safetensors"))


@every_release
@pytest.mark.slow
def test_a_read_only_copy_opens_and_is_left_as_it_was(release, workspace):
    stored = workspace / "stored"
    expected = unpack(release, stored)
    paths = [stored, *stored.rglob("*")]
    before = {path: path.is_file() and path.read_bytes() for path in paths}
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)

    def study(folder, *words):
        # Root ignores permissions unless it gives up the capability to.
        as_reader = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
        command = [*as_reader, sys.executable, "-m", "study", *map(str, words), "--json"]
        return json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)

    counts = study(stored, "status")["counts"]
    assert counts["done"] + counts["stale"] >= release.finished_runs
    study(workspace, "report", stored, "--out", "report")
    study(workspace, "export", stored / expected["exported"], "again")
    assert_same_report(Path("report"), release, expected)
    assert Path("again/model.safetensors").read_bytes() == before[stored / "exported/model.safetensors"]
    assert {path: path.is_file() and path.read_bytes() for path in [stored, *stored.rglob("*")]} == before


@every_release
def test_its_interrupted_run_resumes_from_its_checkpoint(release, capsys):
    unbroken = unpack(release)["unbroken"]
    saved_step = int(max(Path(unbroken["run_dir"]).glob("checkpoints/*.ckpt")).stem.removeprefix("step-"))
    steps = Counter()
    with register_optimizer_step_post_hook(lambda optimizer, *_: steps.update([optimizer])):
        resumed = run_json(capsys, "train", *release.interrupted, *DEFAULTS_THEN)
    assert resumed["run_dir"] == unbroken["run_dir"]
    assert max(steps.values()) == 200 - saved_step  # a plugin also takes a few trial steps
    assert resumed["metrics"].keys() >= unbroken["metrics"].keys()
    assert resumed["metrics"]["token_loss"] == pytest.approx(unbroken["metrics"]["token_loss"], abs=0.02)
    curves = read(Path(resumed["run_dir"], "pretrain.json"))["curves"]
    assert [point["step"] for point in curves] == list(range(4, 201, 4))
    if release is FIRST:
        assert all(0.3 < point["pair_loss"] < 1.5 for point in curves)
    else:  # only the first points, since rounding differs by processor and grows with every step
        for point, stored in zip(curves[:6], unbroken["curves"], strict=False):
            for name in ("tokens", "token_loss", "id_loss", "pair_loss"):
                assert point[name] == pytest.approx(stored[name], abs=0.003), (point["step"], name)


@every_release
def test_its_weights_export_and_its_export_probes(release, capsys):
    run = unpack(release)["exported"]
    run_json(capsys, "export", run, "again")
    for name in ("model.safetensors", "pair_head.safetensors"):
        assert Path("again", name).read_bytes() == Path("exported", name).read_bytes()
    of_run, of_export = (run_json(capsys, "probe", name) for name in (run, "exported"))
    assert of_export["own"]["nsp"]["accuracy"] == pytest.approx(of_run["own"]["nsp"]["accuracy"], abs=2.6)


def test_the_stored_head_of_a_pair_plugin_scores_as_it_did(capsys):
    unpack(SECOND)
    run = read("manifests/heads.json")["arms"][1]["runs"][0]
    stored = read(run["probe"])["measures"]["own/swapped"]
    Path(run["probe"]).unlink()
    shutil.rmtree("records")
    before = work()
    run_json(capsys, "sweep", "heads")
    assert work().items() > before.items()
    scores = read(run["probe"])["measures"]["own/swapped"]["scores"]
    assert sum(now != then for now, then in zip(scores, stored["scores"], strict=True)) <= 1  # a near tie


@every_release
@pytest.mark.slow
def test_a_new_seed_of_its_plugins_joins_the_stored_runs(release, capsys):
    unpack(release)
    before = work()
    for name in release.sweeps_of_plugins:
        path = Path(f"sweeps/{name}.yaml")
        path.write_text(path.read_text().replace("[0, 1]", "[0, 1, 2]"))
    run_json(capsys, "sweep", *release.sweeps_of_plugins)
    assert before.items() <= work().items()
    trained = [path for path in work().keys() - before.keys() if path.name == "pretrain.json"]
    assert {read(path)["settings"]["seed"] for path in trained if not is_redone(path, release)} == {2}
    run_json(capsys, "report")
    for name in release.sweeps_of_plugins:
        rows = read(f"report/tables/{name}_differences.json")["rows"]
        assert {row["Paired seeds"] for row in rows if row["Measure"].startswith("Cloze loss")} == {3}
        assert read(f"manifests/{name}.json")["late_seeds"] == [2]
    assert "seed 2 was added" in Path("report/report.md").read_text()
