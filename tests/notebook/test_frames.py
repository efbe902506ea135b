"""`analysis.load` on made-up records, against the records' own JSON and the report's rows."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import analysis
from analysis.arms import Store
from analysis.errors import StudyError
from analysis.results import judge_as_reported
from tests.analysis.synthetic import Workspace, edit, measure, parsed


def stored(root, run, step="pretrain"):
    return json.loads((root / run[step]).read_text())


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    root = tmp_path_factory.mktemp("records")
    space = Workspace(root, examples=90, interventions=("shuffle-words",))
    space.sweep("token-objective", "objective.token", ["mlm", "plm"], {"objective.pair": "none"})
    space.sweep("crossed", ["objective.pair", "model.sharing"], [["nsp", "sop"], ["none", "all"]])
    space.sweep("width", "model.embedding_size", [0, 32])
    space.released()
    return root, space.pair_objective(), analysis.load(root)


def test_the_frames_hold_what_the_records_do(records):
    root, manifest, loaded = records
    sop = manifest["arms"][2]
    record, own = stored(root, sop["runs"][1]), "sweep == 'pair-objective' and arm == 'sop' and seed == 1"
    assert list(loaded.scores) == ["sweep", "arm", "seed", "measure", "value"]
    assert not loaded.scores.duplicated(["sweep", "arm", "seed", "measure"]).any()
    (loss,) = loaded.scores.query(f"{own} and measure == 'token_loss'").value
    assert loss == pytest.approx(np.mean(record["measures"]["token_loss"]["scores"]))
    assert loaded.curves.query(own).token_loss.tolist() == [point["token_loss"] for point in record["curves"]]
    (run,) = loaded.runs.query(own).to_dict("records")
    assert (run["state"], run["input.negatives"], run["tokens"]) == ("done", "swapped", 1_500_000)
    assert Path(run["folder"], "pretrain.json") == root / sop["runs"][1]["pretrain"]
    assert {*loaded.runs.query("sweep == 'width'").arm} == {
        "0",
        "32",
        "0 without pretraining",
        "32 without pretraining",
    }
    assert {*loaded.released.model} == {"bert-base", "albert-base"}
    assert {"main effect", "interaction"} < {*loaded.comparisons.query("sweep == 'crossed'").against}
    assert {"word overlap", "no pretraining"} < {*loaded.floors.against}


def test_a_planned_comparison_has_the_reports_verdict_either_way_round(records):
    root, manifest, loaded = records
    reported = {
        (row["arm"], row["measure"]): row
        for row in judge_as_reported(parsed(manifest).opened(Store(root))).flat_rows()
    }
    listed = loaded.comparisons.query("sweep == 'pair-objective' and arm == 'sop'")
    again, mirrored = loaded.compare("sop", "nsp"), loaded.compare("nsp", "sop")
    for rows in (listed, again):
        assert len(rows) == 6
        for row in rows.to_dict("records"):
            assert reported["sop", row["measure"]].items() <= row.items()
    assert (mirrored.low == -again.high).all() and (mirrored.p.dropna() == again.p.dropna()).all()
    assert {*again.planned_in} == {"crossed"} and {*again.differs_in} == {"input.negatives"}


def test_any_other_comparison_is_paired_and_says_what_differs(workspace):
    """With one cluster, the crossed interval is at least Student's on the seeds' differences."""
    space = Workspace(examples=3, tasks=())
    sop = space.pair_objective()["arms"][2]
    plm = space.sweep("tokens", "objective.token", ["mlm", "plm"], {"objective.pair": "none"})["arms"][1]
    losses = [
        [np.mean(stored(workspace, run)["measures"]["token_loss"]["scores"]) for run in arm["runs"]]
        for arm in (sop, plm)
    ]
    expected = stats.ttest_rel(*losses)
    (row,) = analysis.load().compare(("pair-objective", "sop"), ("tokens", "plm"), "token_loss").itertuples()
    assert row.difference == pytest.approx(np.mean(expected.confidence_interval()))
    assert row.low <= expected.confidence_interval().low + 1e-9
    assert row.verdict == "no verdict" and "input.negatives and objective.pair_loss" in row.reason
    assert (row.planned_in, row.differs_in) == ("", "input.negatives, objective.pair_loss, objective.token")


def test_any_recorded_measure_and_a_numbered_arm_can_be_named(records):
    *_, loaded = records
    assert loaded.compare("sop", "nsp", ["own/swapped/shuffle-words"]).seeds.tolist() == [3]
    assert loaded.compare(32, 0, "token_loss").arm.tolist() == ["32"]


def test_disagreements_go_by_most_seeds():
    manifest = Workspace(examples=4).sweep("s", "objective.pair", ["nsp", "sop"])
    by_seed = {
        "nsp": [[0, 0, 100, 0], [50, 100, 100, 0], [100, 100, 0, 0]],
        "sop": [[100, 100, 0, 100], [100, 100, 0, 100], [0, 100, 0, 100]],
    }
    for arm in manifest["arms"]:
        for run, scores in zip(arm["runs"], by_seed[arm["name"]], strict=True):
            changed = {"own/swapped": measure(scores, "pairs-swapped")}
            edit(Path(run["probe"]), lambda record, changed=changed: record["measures"].update(changed))
    loaded = analysis.load()
    found = loaded.disagreements("sop", "nsp", "own/swapped")
    assert found[["example", "right_in", "wrong_in"]].to_numpy().tolist() == [[3, 3, 3], [0, 2, 2]]
    assert loaded.disagreements("nsp", "sop", "own/swapped").example.tolist() == [2]
    assert loaded.disagreements("sop", "nsp", "own/swapped", seed=0).example.tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda loaded: loaded.compare("sopp", "nsp"), "Did you mean 'sop'"),
        (lambda loaded: loaded.compare("sop", "plm"), "No one sweep has 'sop' and 'plm'"),
        (lambda loaded: loaded.compare("no pretraining", "no pretraining"), "each have .* Give sweep="),
        (lambda loaded: loaded.compare("sop", "nsp", sweep="pair"), "'pair' is not a sweep"),
        (lambda loaded: loaded.compare("sop", "nsp", "sst2"), "'sst2' is not a measure"),
        (lambda loaded: loaded.disagreements("sop", "nsp", "token_loss"), "none is right or wrong"),
        (lambda loaded: loaded.disagreements("sop", "none", "own/swapped"), "do not both have scores"),
        (lambda loaded: loaded.disagreements("sop", "nsp", "own/swapped", seed=9), "in seed 9"),
        (lambda loaded: analysis.load("nowhere"), "nowhere: there are no records"),
    ],
)
def test_a_wrong_name_gets_a_message(records, ask, said):
    with pytest.raises(StudyError, match=said):
        ask(records[2])


def test_a_confounded_sweep_is_left_out_aloud_and_an_unfinished_one_loads():
    space = Workspace(examples=6)
    edited = space.sweep("edited", "objective.token", ["mlm", "plm"])["arms"][1]["runs"][0]
    edit(Path(edited["pretrain"]), lambda record: record.update(code="other"))
    with pytest.raises(StudyError, match="allow_confounded=True"):
        analysis.load()
    assert analysis.load(allow_confounded=True).comparisons.confounded.all()
    space.sweep("fine", "model.sharing", ["none", "all"])
    with pytest.warns(UserWarning, match="edited is left out"):
        assert {*analysis.load().scores.sweep} == {"fine"}
    Path("runs").rename("gone")
    empty = analysis.load()
    assert {*empty.runs.state} == {"unfinished"} and empty.scores.value.empty and empty.curves.step.empty
    assert {*empty.comparisons.verdict} == {"no verdict"}


def test_it_imports_neither_torch_nor_the_study(records):
    code = """import sys, analysis
assert "pandas" not in sys.modules
loaded = analysis.load(sys.argv[1])
loaded.scores, loaded.runs, loaded.compare("sop", "none"), loaded.disagreements("sop", "nsp", "own/swapped")
print({"torch", "study"} & {*sys.modules})"""
    assert subprocess.check_output([sys.executable, "-c", code, records[0]], text=True) == "set()\n"
