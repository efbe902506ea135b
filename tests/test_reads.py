"""A run is named by all that it read: the files that its plugins open, and its starting weights."""

import json
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from safetensors.numpy import save_file

from analysis.records import read_record
from study import registry
from study.config.resolve import read_params, resolve
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.formats.batches import Batches
from study.launch.execute import execute
from study.records import StepResult, withdraw
from study.runs import Job, plan_run
from study.starts import lineage, weights_digest
from study.versions import plugin_hash
from tests.tiny import refusal, run_json, write_sweep

NEGATIVE = """import importlib, json, runpy, sqlite3
from pathlib import Path

import numpy as np
import pyarrow.parquet
import safetensors.numpy

from study.config.fields import setting
from study.negatives.base import Negative

{on_import}


class Late(Negative):
    class Settings:
        table: str = setting("", "A file.")

    def gap(self):
        return int({gap})

    def usable(self, first, cut):
        return cut + self.gap() < self.split.document_starts[self.document_of(cut) + 1]

    def draw(self, first, cut, rng, tries):
        return cut + self.gap()


NEGATIVE = Late
"""
UNNAMED = "'data/' + 'pag'[::-1]"  # no string of the plugin's is its path


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(str(text))


def write_negative(gap, on_import=""):
    write("plugins/negatives/late.py", NEGATIVE.format(gap=gap, on_import=on_import))


def planned(**settings):
    config = resolve(read_params(), {key.replace("__", "."): value for key, value in settings.items()})
    return plan_run(config, prepare(config.corpus))


def finished(run):
    """Draws a step's rows as a run would, and records it without training."""
    Batches(run.config, prepare(run.config.corpus)).rows(0)
    run.pretrain.record(StepResult({}), 0)
    return run.folder


def as_database(path, gap):
    Path(path).unlink(missing_ok=True)
    with sqlite3.connect(path) as database:
        database.execute(f"pragma user_version = {gap}")


WAYS = {
    "on import": ("GAP", f"GAP = Path({UNNAMED}).read_text()", lambda gap: write("data/gap", gap)),
    "as it runs": (f"open({UNNAMED}).read()", "", lambda gap: write("data/gap", gap)),
    "numpy": (f"np.load({UNNAMED} + '.npy')", "", lambda gap: np.save("data/gap.npy", gap)),
    "sqlite": (
        f"sqlite3.connect({UNNAMED}).execute('pragma user_version').fetchone()[0]",
        "",
        lambda gap: as_database("data/gap", gap),
    ),
    "Rust, beside the plugin": (
        "GAP['gap'][0]",
        "GAP = safetensors.numpy.load_file(Path(__file__).parent / 'gap.st')",
        lambda gap: save_file({"gap": np.array([gap])}, "plugins/negatives/gap.st"),
    ),
    "C++, by a setting": (
        "pyarrow.parquet.read_table(self.settings.table)['gap'][0].as_py()",
        "",
        lambda gap: pyarrow.parquet.write_table(pyarrow.table({"gap": [gap]}), "data/gaps.pq"),
    ),
    "a folder's names": (
        "len(list(Path('data').glob('*')))",
        "",
        lambda gap: write("data/2", "") if gap == 2 else (Path("data/2").unlink(True), write("data/1", "")),
    ),
    "importlib": (
        "importlib.import_module('_' + 'dial').GAP",
        "",
        lambda gap: write("plugins/negatives/_dial.py", f"GAP = {gap}" + " " * gap),
    ),
    "outside the workspace": (
        "(Path.cwd().parent / (Path.cwd().name + '.gap')).read_text()",
        "",
        lambda gap: write(f"{Path.cwd()}.gap", gap),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_run_is_done_only_while_its_plugins_files_are_unchanged(way, tiny_workspace):
    gap, on_import, store = WAYS[way]
    Path("data").mkdir()
    write_negative(gap, on_import)
    store(1)
    table = {"negatives.late.table": "data/gaps.pq"} if "setting" in way else {}
    folders = []
    for value, is_done in ((1, False), (1, True), (2, False), (2, True), (1, True)):
        store(value)
        run = planned(input__negatives="late", **table)
        assert run.pretrain.is_done() == is_done
        folders.append(run.folder if is_done else finished(run))
    assert folders[0] == folders[1] == folders[4] != folders[2] == folders[3]

    shutil.rmtree(folders[0])  # as in a co-author's copy, which has only the records that sweeps list
    store(2)
    assert planned(input__negatives="late", **table).folder == folders[2]


def test_what_a_plugin_writes_and_other_files_change_nothing(tiny_workspace):
    write("other.txt", 1)
    write_negative("bool(open('log.txt', 'a').write('drawn')) * bool(Path('log.txt').read_text())")
    folder = finished(planned(input__negatives="late"))
    write("other.txt", 2)
    write("log.txt", "")
    assert planned(input__negatives="late").folder == folder


def test_a_file_that_appears_or_goes_is_a_change(tiny_workspace):
    write_negative("2 if Path('far.txt').exists() else 1")
    without = finished(planned(input__negatives="late"))
    write("far.txt", "")
    assert finished(planned(input__negatives="late")) != without
    Path("far.txt").unlink()
    assert planned(input__negatives="late").folder == without


def test_a_record_that_does_not_say_what_its_plugin_read_is_redone(tiny_workspace):
    write("data/gap", 1)
    write_negative("GAP", f"GAP = Path({UNNAMED}).read_text()")
    path = finished(planned(input__negatives="late")) / "pretrain.json"
    write(path, json.dumps({k: v for k, v in json.loads(path.read_bytes()).items() if k != "read"}))
    assert not planned(input__negatives="late").pretrain.is_done()


PROBE = """from study.probes.base import Measure, Probe


class Listed(Probe):
    def measure(self, model):
        return {"size": Measure([float(open("txt.erocs"[::-1]).read())] * 2, [0, 1])}


PROBE = Listed
"""


def test_a_probes_file_redoes_that_probe_alone(tiny_workspace, capsys):
    write("plugins/probes/listed.py", PROBE)
    write("score.txt", 3)
    first = run_json(capsys, "train", "--set", "probe.also=listed", "--set", "probe.boundaries=0")
    trained = Path(first["run_dir"], "pretrain.json").stat().st_mtime_ns
    write("score.txt", 4)
    second = run_json(capsys, "train", "--set", "probe.also=listed", "--set", "probe.boundaries=0")
    assert (first["metrics"]["listed/size"], second["metrics"]["listed/size"]) == (3, 4)
    assert Path(second["run_dir"], "pretrain.json").stat().st_mtime_ns == trained


@pytest.mark.slow
def test_a_sweep_is_stale_and_then_redone_once_a_plugins_file_is_edited(tiny_workspace, capsys):
    write("data/gap", 1)
    write_negative(f"open({UNNAMED}).read()")
    write_sweep(Path("late.yaml"), input__negatives=["swapped", "late"], probe__boundaries=0, seed=[0])
    assert run_json(capsys, "sweep", "late.yaml")["skipped"] == 0
    write("data/gap", 2)
    assert "data/gap has changed" in json.dumps(run_json(capsys, "status"))
    assert run_json(capsys, "sweep", "late.yaml")["skipped"] == 1  # the control without pretraining
    assert run_json(capsys, "sweep", "late.yaml")["skipped"] == 3


class Interrupt(BaseException):
    pass


def interrupt(run):
    def on_tokens(tokens):
        if tokens > 3000:
            raise Interrupt

    with pytest.raises(Interrupt):
        execute(Job("", [run]), on_tokens=on_tokens)


def test_an_interrupted_run_starts_over_if_a_file_has_changed(tiny_workspace):
    write("data/gap", 1)
    write_negative(f"open({UNNAMED}).read()")
    settings = {"input__negatives": "late", "probe__boundaries": 0, "runtime__checkpoint_seconds": 0}
    interrupt(planned(**settings))
    write("data/gap", 2)
    curves = []
    for _ in range(2):
        execute(Job("", [run := planned(**settings)]))
        curves.append(read_record(run.pretrain.path).curves)
        shutil.rmtree(run.folder)
    assert curves[0] == curves[1]


def test_a_job_whose_plugin_was_edited_while_it_waited_records_nothing(tiny_workspace):
    write_negative("1")
    run = planned(input__negatives="late")
    write_negative("2")
    with pytest.raises(StudyError, match="changed while this job waited"):
        execute(Job("", [run]))
    assert not run.pretrain.path.exists()


def test_a_helper_is_the_workspaces_though_another_workspace_had_one_of_its_name(workspace, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    hashes = []
    for place, gap in (("one", 1), ("two", 2), ("two", 3)):
        (workspace / place).mkdir(exist_ok=True)
        monkeypatch.chdir(workspace / place)
        write("plugins/negatives/_gaps.py", f"GAP = {gap}" + " " * gap)
        write_negative("GAP", "from _gaps import GAP")
        hashes.append(plugin_hash(Path("plugins/negatives/late.py")))
        assert registry.get(registry.NEGATIVE, "late").load().gap(None) == gap
    assert len(set(hashes)) == 3


def train(capsys, *settings):
    words = [f"--set={each}" for each in ("probe.boundaries=0", "train.tokens=1200", *settings)]
    return Path(run_json(capsys, "train", *words)["run_dir"])


def test_a_continued_run_goes_by_the_weights_that_it_starts_from(tiny_workspace, capsys):
    write("params.yaml", json.dumps({k: v for k, v in read_params().items() if k != "model.hidden_size"}))
    one, two = (train(capsys, f"seed={seed}", "model.hidden_size=16") for seed in (1, 2))
    children = []
    for parent in (one, two, one):
        shutil.rmtree("best", ignore_errors=True)
        shutil.copytree(parent, "best")
        children.append(train(capsys, "model.init=best"))
    assert children[0] == children[2] != children[1]

    child = train(capsys, f"model.init={one}")
    grandchild = train(capsys, f"model.init={child}")
    started = [read_record(run / "pretrain.json").details["started_from"] for run in (*children, grandchild)]
    assert started[0] == lineage(str(one)) != started[1]
    assert started[3] == [weights_digest(str(one)), weights_digest(str(child))]

    shutil.rmtree(child / "model")
    assert train(capsys, f"model.init={child}") == grandchild
    assert run_json(capsys, "probe", str(grandchild), "--set", "probe.boundaries=20")
    assert "has no weights" in refusal(capsys, "train", f"--set=model.init={child}", "--set=seed=5")

    shutil.copytree(two / "model", one / "model", dirs_exist_ok=True)
    assert train(capsys, f"model.init={one}") != child


@pytest.mark.parametrize(("seed", "is_done"), [(0, False), (1, True)])
def test_an_earlier_releases_run_that_met_its_text_again_is_not_done(seed, is_done, tiny_workspace):
    write("params.yaml", json.dumps({k: v for k, v in read_params().items() if k != "model.hidden_size"}))
    parent = planned(seed=0).pretrain
    parent.record(StepResult({}), 0)
    continued = {"model__init": str(parent.path.parent), "seed": seed}
    planned(**continued).pretrain.record(StepResult({}), 0)
    assert planned(**continued).pretrain.is_done() == is_done


def test_a_hub_checkpoint_goes_by_its_weights_and_not_by_its_other_files(workspace, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(workspace))
    digests = []
    for commit, weights in (("a" * 40, "first"), ("b" * 40, "first"), ("c" * 40, "second")):
        write("models--lab--tiny/refs/main", commit)
        write(f"models--lab--tiny/snapshots/{commit}/config.json", commit)
        write(f"models--lab--tiny/snapshots/{commit}/model.safetensors", weights)
        digests.append(weights_digest("lab/tiny"))
    write("downloaded/model.safetensors", "first")
    assert weights_digest("downloaded") == digests[0] == digests[1] != digests[2]


def test_a_withdrawn_run_is_kept_and_is_redone_whole_under_another_name(tiny_workspace, capsys):
    first = train(capsys)
    scores = read_record(first / "pretrain.json").measures
    withdraw(first / "pretrain.json", "its text was damaged")
    assert "its text was damaged" in json.dumps(run_json(capsys, "status"))
    assert train(capsys) == train(capsys, "runtime.keep_stale=true") != first
    assert read_record(first / "pretrain.json").measures == scores
    with pytest.raises(StudyError, match="known to be wrong"):
        plan_run(resolve({"model.init": str(first)}), prepare(planned().config.corpus))


@pytest.mark.parametrize(
    ("first_release", "precision", "width", "is_done"),
    [(True, "bf16", 8, False), (False, "bf16", 8, True), (True, "fp32", 8, True), (True, "bf16", 0, True)],
)
def test_the_first_releases_bf16_runs_with_a_narrow_embedding_are_not_done(
    first_release, precision, width, is_done, tiny_workspace
):
    step = planned(model__embedding_size=width).pretrain
    step.record(StepResult({}, {"precision": precision}), 0)
    content = json.loads(step.path.read_bytes())
    if first_release:
        del content["provenance"]["source"], content["read"]
    write(step.path, json.dumps(content))
    assert planned(model__embedding_size=width).pretrain.is_done() == is_done
    assert (read_record(step.path).status == "complete") == is_done
