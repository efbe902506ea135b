"""A workspace that release 99777b0 left behind opens whole, and nothing in it is trained again."""

import json
import tarfile
from pathlib import Path

import pytest

from study.cli.main import main
from tests.stored.make import INTERRUPTED
from tests.tiny import run_json, write_sweep


@pytest.fixture
def expected():
    with tarfile.open(Path(__file__).with_name("99777b0.tar.xz")) as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_bytes())


def work():
    patterns = ("runs/*/pretrain.json", "runs/*/*-*.json", "runs/*/model/*", "runs/tuning/*/*", "corpora/*/*")
    return {
        path: path.stat().st_mtime_ns
        for each in patterns
        for path in Path().glob(each)
        if not any(part[0] == "." for part in path.parts)
    }


def test_its_corpus_runs_and_searches_count_as_done(expected, capsys):
    before = work()
    counts = run_json(capsys, "status")["counts"]
    assert counts["done"] >= 18 and counts["interrupted"] == 1 and not counts["stale"]
    assert all(plan["done"] == plan["runs"] for plan in run_json(capsys, "plan")["sweeps"])
    assert [len(search["trials"]) for search in run_json(capsys, "tune", "pairs")] == [2, 2]
    for words in (["sweep"], ["sweep", "pairs", "--tuned"]):
        done = run_json(capsys, *words)
        assert done["skipped"] == done["runs"] > 0
    assert work() == before


def test_its_report_has_the_same_scores_and_every_file(expected, capsys):
    for words in (["report"], ["sweep"], ["report"]):
        run_json(capsys, *words)
        assert json.loads(Path("report/metrics.json").read_bytes()) == expected["metrics"]
        assert not [name for name in expected["report files"] if not Path("report", name).exists()]


def test_its_interrupted_run_resumes_from_its_checkpoint(expected, capsys):
    unbroken = expected["unbroken"]
    (*_, checkpoint) = sorted(Path(unbroken["run_dir"]).glob("checkpoints/*.ckpt"))
    steps = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("study.formats.batches.Batches.examples", spying(steps))
        resumed = run_json(capsys, "train", *INTERRUPTED, "--set", "wandb.examples=0")
    assert resumed["run_dir"] == unbroken["run_dir"]
    assert resumed["metrics"]["token_loss"] == pytest.approx(unbroken["metrics"]["token_loss"], abs=0.02)
    assert set(range(int(checkpoint.stem[5:]), 200)) <= set(steps) and 5 not in steps
    curves = json.loads(Path(resumed["run_dir"], "pretrain.json").read_bytes())["curves"]
    assert [point["step"] for point in curves] == list(range(4, 201, 4))
    assert all(0.3 < point["pair_loss"] < 1.5 for point in curves)


def spying(steps):
    from study.formats.batches import Batches

    examples = Batches.examples
    return lambda self, step, rows: steps.append(step) or examples(self, step, rows)


def test_its_weights_export_and_its_export_probes(expected, capsys):
    run_json(capsys, "export", expected["exported"], "again")
    for name in ("model.safetensors", "pair_head.safetensors"):
        assert Path("again", name).read_bytes() == Path("exported", name).read_bytes()
    of_run, of_export = (run_json(capsys, "probe", name) for name in (expected["exported"], "exported"))
    assert of_export["own"]["nsp"]["accuracy"] == pytest.approx(of_run["own"]["nsp"]["accuracy"], abs=2.6)


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("order", {"objective__token": ["plm", "left-to-right", "helped"]}),
        ("rows", {"input__format": ["full-sentences", "single-sentence"]}),
    ],
)
def test_a_new_seed_of_its_plugins_joins_the_stored_runs(name, factor, expected, capsys):
    before = work()
    write_sweep(Path(f"sweeps/{name}.yaml"), **factor, seed=[0, 1, 2])
    done = run_json(capsys, "sweep", name)
    assert done["skipped"] == done["runs"] * 2 // 3 and before.items() <= work().items()
    assert main(["report"]) == 0
    rows = json.loads(Path(f"report/tables/{name}_differences-loss.json").read_bytes())["rows"]
    assert {row["Paired seeds"] for row in rows} == {3}
    assert "Added after a report was made: seed 2" in Path("report/report.md").read_text()
