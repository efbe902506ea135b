"""The published study in results/small against the code that reads it."""

import gzip
import json
import re
from pathlib import Path

import pytest

from study.config.resolve import read_params
from study.launch.sweeps import load_sweeps
from study.launch.tuning.space import load_space
from tests.tiny import run_json

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "results" / "small"


def texts(report):
    """Figures are left out, since their bytes follow matplotlib's version."""
    paths = [report / "report.md", report / "metrics.json", *report.glob("tables/*"), *report.glob("plots/*")]
    return {str(path.relative_to(report)): path.read_text("utf-8") for path in paths}


def strings(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in strings(item)]
    return [value] if isinstance(value, str) else []


def test_the_records_give_the_committed_tables(capsys):
    run_json(capsys, "report", str(STUDY), "--out", "again")
    assert texts(Path("again")) == texts(STUDY / "report")


def test_the_readme_quotes_the_committed_table():
    rows = (STUDY / "report/tables/probe-matrix-own.md").read_text("utf-8")
    quoted = re.findall(r"\d+\.\d(?:\*\*)? \[[\d., ]+\]", (ROOT / "README.md").read_text("utf-8"))
    assert len(quoted) >= 4
    assert all(score.replace("*", "") in re.sub(r"[\\*]", "", rows) for score in quoted)


def test_it_is_small_and_holds_neither_weights_nor_text():
    files = [path for path in STUDY.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 35_000_000
    records = [path for path in files if path.is_relative_to(STUDY / "runs") and path.name != "reported.json"]
    assert records and all(path.name.endswith(".json.gz") for path in records)
    for path in records:
        record = json.loads(gzip.decompress(path.read_bytes()))
        for described in ("title", "own_head", "trained_on", "corpus", "caveats", "absent"):
            record["details"].pop(described, None)
        for measure in record["measures"].values():
            measure.pop("title", None)
        record["provenance"].pop("processor", None)
        assert max(len(text.split()) for text in strings(record)) <= 3, path


def test_its_sweeps_and_searches_load_and_match_the_manifests(monkeypatch):
    monkeypatch.chdir(STUDY)
    sweeps = {sweep.name: sweep for sweep in load_sweeps([], read_params(), {})}
    assert all(load_space(str(path)).grid() for path in Path("sweeps/tuning").iterdir())
    manifests = [json.loads(path.read_bytes()) for path in Path("manifests").iterdir()]
    for manifest in (each for each in manifests if each["kind"] == "sweep"):
        sweep = sweeps[manifest["name"]]
        assert [arm["name"] for arm in manifest["arms"]] == [arm.name for arm in sweep.arms]
        assert (manifest["stages"] or manifest)["seeds"] == list(sweep.seeds) and not manifest["late_seeds"]
        assert manifest["margins"]["points"] == pytest.approx(sweep.control.report.margin)


def test_a_control_that_two_sweeps_probe_differently_has_one_row_of_task_scores():
    rows = json.loads((STUDY / "report/tables/token-objective.json").read_bytes())["rows"]
    assert [row["Arm"] for row in rows if "pretraining" in row["Arm"]] == ["No pretraining"]
