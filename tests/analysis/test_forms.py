"""Each form, read by the kind of program that its readers use."""

import csv
import json
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from analysis.choices import Choices
from analysis.report import drawing
from analysis.report.compose import compose
from analysis.report.document import Cell, Figure, Table
from analysis.report.latex import latex_document, latex_table
from analysis.sweeps import load_study
from analysis.words import rounded_count
from tests.analysis.synthetic import ODD_NAMES, Workspace
from tests.programs import needs


@pytest.mark.parametrize("name", ["tables/odd_scores.md", "report.md"])
def test_names_stay_text_in_markdown(full_report, name):
    blocks = MarkdownIt().enable("table").parse((full_report / name).read_text())
    inline = [token for block in blocks for token in block.children or []]
    assert set(ODD_NAMES) <= {
        token.content.removesuffix(" (control)") for token in inline if token.type == "text"
    }
    assert not [token for token in inline if token.type == "html_inline"]


def test_names_stay_text_in_json_and_in_a_spreadsheet(full_report):
    rows = json.loads((full_report / "tables/odd_scores.json").read_text())["rows"]
    assert [row["Arm"] for row in rows[:3]] == ODD_NAMES
    cells = {
        cell
        for path in full_report.rglob("*.csv")
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert {ODD_NAMES[0], "'=1+1"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@", "'-0"))]


@needs("pdflatex", "pdffonts", "pdftotext")
def test_every_table_fits_a_paper_in_two_columns_without_shrinking(full_report, workspace):
    shutil.copytree(full_report / "tables", workspace, dirs_exist_ok=True)
    document = (workspace / "all.tex").read_text()
    assert "twocolumn" in document
    (workspace / "all.tex").write_text(document.replace("booktabs,graphicx", "booktabs"))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Float too large" not in log and "Overfull \\hbox" not in log
    text = subprocess.run(["pdftotext", "all.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert b"Type 3" not in subprocess.run(["pdffonts", "all.pdf"], capture_output=True, check=True).stdout
    assert "=1+1" in text
    assert "b|c</b> & 5%" in text


@needs("pdflatex", "pdffonts", "pdftotext")
def test_figures_go_into_a_paper_with_text_as_text_and_no_type_3_font(full_report, workspace):
    for path in (full_report / "figures").glob("*.pdf"):
        fonts = subprocess.run(["pdffonts", path], capture_output=True, text=True, check=True).stdout
        assert "ReportSans" in fonts and "Type 3" not in fonts
    shutil.copytree(full_report / "figures", workspace, dirs_exist_ok=True)
    figures = r"\input{packing_forest}\input{odd_primary}"
    preamble = r"\documentclass[twocolumn]{article}\usepackage{graphicx}"
    (workspace / "paper.tex").write_text(rf"{preamble}\begin{{document}}Text.{figures}\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, check=True)
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert "</script><i>" in text and ODD_NAMES[0] in text


def typeset(table, folder):
    (folder / f"{table.name}.tex").write_text(latex_table(table))
    (folder / "all.tex").write_text(latex_document([table]))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    assert "Float too large" not in log and "Overfull" not in log
    assert b"Type 3" not in subprocess.run(["pdffonts", "all.pdf"], capture_output=True, check=True).stdout
    return subprocess.run(["pdftotext", "all.pdf", "-"], capture_output=True, text=True, check=True).stdout


@needs("pdflatex", "pdffonts", "pdftotext")
def test_latex_sets_greek_signs_and_accents_as_typed(workspace):
    titles = ["α≥β", "λ≈2×τ", "Γ→∞", "Dvořák", "Erdős", "mLM", "it’s", "L²"]
    text = typeset(Table("t", "한", ["Arm"], [[Cell(title)] for title in titles]), workspace)
    read, *typed = (unicodedata.normalize("NFKC", "".join(each.split())) for each in (text, *titles))
    assert [title for title in typed if title not in read] == [] and "(U+D55C)" in text


@needs("pdflatex", "pdffonts", "pdftotext")
@pytest.mark.parametrize(("count", "is_whole"), [(14, True), (40, False)])
def test_a_table_takes_smaller_type_before_it_takes_a_second_float(workspace, count, is_whole):
    words = "A claim that runs on for long enough to fill some lines of its column"
    row = [
        Cell(words, "its paper"),
        Cell(words[:40], words[:50]),
        Cell(words[:30], words),
        Cell("+1.0", tone="number"),
    ]
    table = Table("t", "Claims", ["Claim", "Verdict", "On", "Gap"], [row] * count, [words] * 4)
    text = typeset(table, workspace)
    assert ("continued" not in text) == is_whole and text.count("+1.0") == count


def test_a_figure_neither_cuts_a_title_nor_changes_its_case(workspace):
    long = "Sentence order, with αβ-weighted hard negatives and a second pass"
    Workspace(examples=30).sweep("width", "model.embedding_size", [0, 32], primary={"measure": "token_loss"})
    choices = Choices(arms={"width": {"0": long, "32": "mLM"}}, measures={"token_loss": f"eLoss {long}"})
    report, _ = compose(load_study(workspace), Path.read_text, choices)
    charts = {block.name: block.chart for block in report.blocks if isinstance(block, Figure)}
    for name, titles in (("width_primary", [f"eLoss {long}", "mLM"]), ("width_curves", [f"{long} mLM"])):
        drawn = " ".join(re.findall(">([^<]+)<", drawing.svg(charts[name])))
        assert all(title in drawn for title in titles) and "…" not in drawn


def test_a_pdf_has_the_same_bytes_every_time(full_report):
    """The library writes a second font or anything translucent in a random order."""
    for path in (full_report / "figures").glob("*.svg"):
        pdf = path.with_suffix(".pdf").read_bytes()
        assert b"/ExtGState" not in pdf and b"/XObject" not in pdf
        assert "한" in path.read_text() or drawing.pdf(path.read_text()) == pdf


def test_crowded_labels_leave_nothing_translucent():
    axis = {"values": list(range(100)), "labelOverlap": True}
    x = {"field": "x", "type": "quantitative", "axis": axis}
    svg = drawing.svg({"data": {"values": [{"x": 0}, {"x": 99}]}, "mark": "rule", "encoding": {"x": x}})
    assert 3 < svg.count("<text") < 50 and b"/XObject" not in drawing.pdf(svg)


def test_a_figures_csv_holds_each_seeds_score(full_report):
    drawn = list(
        csv.DictReader((full_report / "figures/pair-objective_primary.csv").read_text().splitlines())
    )
    rows = json.loads((full_report / "tables/pair-objective_seeds.json").read_text())["rows"]
    scores = [
        float(row["score"])
        for row in drawn
        if (row["measure"], row["arm"]) == ("Order, own head", "trained with SOP")
    ]
    assert scores == pytest.approx(
        [row["Order, own head"] for row in rows if row["Arm"] == "sop"][:3], abs=1e-3
    )


@pytest.mark.parametrize(("count", "text"), [(999_900, "1M"), (1_502_310, "1.5M"), (6040, "6k"), (48, "48")])
def test_a_count_is_rounded_before_its_unit_is_chosen(count, text):
    assert rounded_count(count) == text
