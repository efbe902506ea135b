import csv
import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from analysis.errors import StudyError
from analysis.report.build import FILE_LIST, write_files
from analysis.report.charts.grids import attention_masks
from study.cli.main import main
from tests.analysis.synthetic import Workspace, edit


def table(report, name):
    return json.loads((report / "tables" / f"{name}.json").read_text())


def rows_by(report, name, *columns):
    return {" | ".join(str(row[column]) for column in columns): row for row in table(report, name)["rows"]}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_seeds_score_is_its_records_and_the_mean_is_theirs(full_report):
    manifests = (json.loads(path.read_text()) for path in (full_report.parent / "manifests").iterdir())
    sop = next(manifest for manifest in manifests if manifest["name"] == "pair-objective")["arms"][2]
    records = [json.loads((full_report.parent / run["probe"]).read_text()) for run in sop["runs"]]
    values = [record["measures"]["own/swapped"]["value"] for record in records]
    rows = rows_by(full_report, "pair-objective_seeds", "Arm", "Seed")
    shown = [rows[f"sop | {seed}"]["Order, own head"] for seed in (0, 1, 2, "mean")]
    assert shown == pytest.approx([*values, np.mean(values)])
    assert rows["none | 0"]["Order, own head note"] == "no pair head"
    metrics = json.loads((full_report / "metrics.json").read_text())
    assert metrics["pair-objective"]["sop"]["own/swapped"] == pytest.approx(np.mean(values))


def test_the_matrix_marks_only_wins_over_the_best_shortcut(full_report):
    rows = rows_by(full_report, "probe-matrix-own", "Trained on")
    marked = [(name, column) for name, row in rows.items() for column, value in row.items() if value is True]
    assert marked == [("swapped (SOP)", "Tested on swapped (SOP) beats best shortcut")]
    assert rows["Published: SOP"]["Tested on random document (NSP)"] == 78.9
    assert rows["same document"]["Tested on swapped (SOP) note"] == "not run"


def test_robertas_layout_and_its_two_steps(full_report):
    text = (full_report / "tables/roberta.md").read_text()
    assert "| SQuAD 2.0 | MNLI-m | SST-2 | RACE |" in text
    assert "| 90.4 | 78.7 | 84.0 | 92.9 | 64.2 |" in text
    assert "dev (subset)" in text
    loss, packing, both = (row["Difference"] for row in table(full_report, "roberta-steps")["rows"][:3])
    assert (loss, packing) == pytest.approx((-0.3, 0), abs=0.02)
    assert both == pytest.approx(loss + packing, abs=1e-6)


def test_interventions_released_checkpoints_and_tuning(full_report):
    drop = rows_by(full_report, "pair-objective_interventions", "Measure", "Arm")["Order, own head | sop"]
    assert drop["Difference"] == pytest.approx(drop["After"] - drop["Before"], abs=1e-4)
    assert drop["Verdict"] == "worse"
    assert rows_by(full_report, "released", "Model")["albert-base"]["Order, own head note"] == "no pair head"
    assert "differ in more than their objective" in table(full_report, "released")["notes"][0]
    tuned = rows_by(full_report, "pair-objective-tuned_shared-and-tuned", "Measure", "Arm")
    assert tuned["Cloze loss | none"]["The verdict"] == "holds"
    assert "SOP: the best train.learning\\_rate lies at the edge" in (full_report / "report.md").read_text()


def test_every_form_of_a_confounded_sweeps_tables_carries_the_warning(full_report):
    files = list((full_report / "tables").glob("odd_*"))
    assert {path.suffix for path in files} == {".md", ".tex", ".csv", ".json"}
    assert all("Confounded: the training code differs" in path.read_text() for path in files)
    assert "Confounded" not in (full_report / "tables/pair-objective_scores.md").read_text()


def test_the_plots_hold_every_seeds_curve(full_report):
    with (full_report / "plots/validation-loss.csv").open() as file:
        points = [row for row in csv.DictReader(file) if row["sweep"] == "pair-objective"]
    assert len({row["run"] for row in points}) == 9


def test_the_masks_of_the_worked_example():
    masks = attention_masks([3, 2, 4, 1])
    assert masks["Content stream"].tolist() == [[1, 1, 1, 1], [0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 1, 1]]
    assert masks["Query stream"].tolist() == [[0, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]]


def test_the_same_records_give_the_same_bytes_anywhere_and_at_any_time():
    Workspace("here", examples=30).pair_objective()
    shutil.copytree("here", "there")
    for path in Path("there").rglob("pretrain.json"):
        edit(
            path,
            lambda record: record["provenance"].update(finished="2027-02-03T04:05:06Z", platform="other"),
        )
    assert main(["report", "here"]) == main(["report", "there", "--out", "out"]) == 0
    assert contents(Path("here/report")) == contents(Path("out"))


def test_a_confounded_sweep_writes_nothing(capsys):
    run = Workspace(examples=30).pair_objective()["arms"][1]["runs"][0]
    edit(Path(run["pretrain"]), lambda record: record.update(code="edited"))
    assert main(["report"]) == 2
    assert "--allow-confounded" in capsys.readouterr().err
    assert not Path("report").exists()


def test_a_sweep_that_has_not_run_is_reported_as_such(capsys):
    Workspace(examples=30).pair_objective()
    shutil.rmtree("runs")
    assert main(["report", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["findings"][-1]["sentences"][0] == "No answer yet: nothing can be compared so far."
    assert printed["cautions"][0].startswith("Pretraining is missing in 3 of 3 runs of every arm.")
    assert len(list(Path("report/plots").iterdir())) == 4


def test_an_empty_folder_is_an_error(capsys):
    assert main(["report"]) == 2
    assert "no records here" in capsys.readouterr().err


def test_records_from_wandb_are_downloaded_before_they_are_read(monkeypatch):
    def download_records(project, folder):
        Workspace(folder, examples=30).sweep(project, "masking.unit", ["token", "span"], seeds=[0])

    stand_in = types.SimpleNamespace(download_records=download_records)
    monkeypatch.setitem(sys.modules, "study.tracking.wandb.download", stand_in)
    assert main(["report", "fetched", "--from-wandb", "team/study"]) == 0
    assert list(json.loads(Path("fetched/report/metrics.json").read_text())) == ["team/study"]


def test_a_new_report_removes_its_own_old_files_and_no_others(workspace):
    write_files(workspace, {"tables/gone.md": b"1", "report.md": b"1"})
    (workspace / "tables/mine.md").write_bytes(b"mine")
    write_files(workspace, {"report.md": b"2"})
    left = contents(workspace)
    assert left.pop(FILE_LIST)
    assert left == {"report.md": b"2", "tables/mine.md": b"mine"}


def test_someones_file_is_never_overwritten(workspace):
    (workspace / "index.html").write_bytes(b"my site")
    with pytest.raises(StudyError, match="index.html: this file is not from a report"):
        write_files(workspace, {"report.md": b"", "index.html": b"page"})
    assert contents(workspace) == {"index.html": b"my site"}


def test_an_edited_list_of_files_removes_nothing_outside_the_report(workspace):
    (workspace / "thesis.tex").write_bytes(b"mine")
    write_files(workspace / "out", {"report.md": b"1"})
    edit(workspace / "out" / FILE_LIST, lambda listing: listing["files"].append("../thesis.tex"))
    write_files(workspace / "out", {"report.md": b"2"})
    assert (workspace / "thesis.tex").exists()
