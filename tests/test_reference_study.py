"""The published study in results/small against the code that reads it."""

import gzip
import json
import re
import runpy
from pathlib import Path

import pytest

from study.config.resolve import read_params
from study.launch.sweeps import load_sweeps
from study.launch.tuning.space import load_space
from tests.pipeline import copy_checkout, dvc_here, git, without_user_settings
from tests.published import PINNED, results_in

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "results" / "small"


@pytest.fixture(scope="module")
def regenerated(tmp_path_factory):
    """The study's folder in a fresh clone, after the documented command."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a Git checkout")
    clone = tmp_path_factory.mktemp("clone")
    with pytest.MonkeyPatch.context() as patch:
        without_user_settings(patch, tmp_path_factory.mktemp("settings"))
        copy_checkout(clone)
        assert not (clone / "results/small/report/tables").exists()
        dvc_here(clone, "repro", "results/small/dvc.yaml")
    return clone / "results" / "small"


def strings(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value if not isinstance(item, int | float) for text in strings(item)]
    return [value] if isinstance(value, str) else []


def test_one_command_gives_the_committed_report_and_leaves_git_clean(regenerated):
    """If this fails after a change to the report, run that command in the checkout and commit the result."""
    assert git(regenerated, "status", "--porcelain") == ""
    assert (regenerated / "report/tables/pair-objective_scores.tex").exists()
    assert dvc_here(regenerated, "repro")[1] == []


def test_the_published_numbers_and_verdicts_are_as_pinned(regenerated):
    assert list(results_in(regenerated / "report")) == PINNED.read_text("utf-8").splitlines()


def test_the_figures_that_the_docs_show_are_committed(regenerated):
    pages = "".join(path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    markdown = (regenerated / "report/report.md").read_text("utf-8")
    shown = {*re.findall(r"results/small/(report/[\w/.-]+\.\w+)", pages)}
    shown |= {*(f"report/{name}" for name in re.findall(r"\]\((figures/.+?)\)", markdown))}
    assert len(shown) > 1 and shown <= {*git(regenerated, "ls-files", "report").split()}


def test_the_readme_quotes_the_studys_table(regenerated):
    rows = (regenerated / "report/tables/dialogues_scores.md").read_text("utf-8")
    quoted = re.findall(r"\d+\.\d(?:\*\*)? \[[\d., ]+\]", (ROOT / "README.md").read_text("utf-8"))
    assert len(quoted) >= 2
    assert all(score.replace("*", "") in re.sub(r"[\\*]", "", rows) for score in quoted)


def test_the_manual_quotes_the_split_by_speakers(monkeypatch, capsys):
    monkeypatch.chdir(STUDY)
    runpy.run_path(str(ROOT / "examples/speakers.py"))
    found = re.search(r"sop: (.*) at (the .*) where speakers cannot tell", capsys.readouterr().out)
    assert all(each in (ROOT / "docs/results.md").read_text("utf-8") for each in found.groups())


def test_what_a_clone_carries_is_small(regenerated):
    carried = [regenerated / name for name in git(regenerated, "ls-files").splitlines()]
    assert regenerated / "report/index.html" in carried
    assert sum(path.stat().st_size for path in carried) < 45_000_000


@pytest.mark.slow
def test_it_holds_neither_weights_nor_text():
    files = [path for path in STUDY.rglob("*") if path.is_file()]
    records = [path for path in files if path.is_relative_to(STUDY / "runs") and path.name != "reported.json"]
    assert records and all(path.name.endswith(".json.gz") for path in records)
    for path in records:
        record = json.loads(gzip.decompress(path.read_bytes()))
        for described in ("title", "own_head", "trained_on", "corpus", "caveats", "absent"):
            record["details"].pop(described, None)
        for measure in record["measures"].values():
            measure.pop("title", None)
            measure.pop("basis", None)
        record["provenance"].pop("processor", None)
        assert max(len(text.split()) for text in strings(record)) <= 3, path


def test_its_sweeps_and_searches_load_and_match_the_manifests(monkeypatch):
    monkeypatch.chdir(STUDY)
    sweeps = {sweep.name: sweep for sweep in load_sweeps([], read_params(), {}, may_prepare=False)}
    assert all(load_space(str(path)).grid() for path in Path("sweeps/tuning").iterdir())
    manifests = [json.loads(path.read_bytes()) for path in Path("manifests").iterdir()]
    for manifest in (each for each in manifests if each["kind"] == "sweep"):
        sweep = sweeps[manifest["name"]]
        assert [arm["name"] for arm in manifest["arms"]] == [arm.name for arm in sweep.arms]
        assert (manifest["stages"] or manifest)["seeds"] == list(sweep.seeds) and not manifest["late_seeds"]
        assert manifest["margins"]["points"] == pytest.approx(sweep.control.report.margin)


def test_a_control_that_two_sweeps_probe_differently_has_one_row_of_task_scores(regenerated):
    rows = json.loads((regenerated / "report/tables/token-objective.json").read_bytes())["rows"]
    assert [row["Arm"] for row in rows if "pretraining" in row["Arm"]] == ["No pretraining"]
