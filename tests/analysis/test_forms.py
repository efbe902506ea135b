"""Each form, read by the kind of program that its readers use."""

import csv
import json
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from analysis.report.cells import rounded_count
from tests.analysis.synthetic import ODD_NAMES

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.mark.parametrize("name", ["tables/odd_scores.md", "report.md"])
def test_names_stay_text_in_markdown(full_report, name):
    blocks = MarkdownIt().enable("table").parse((full_report / name).read_text())
    inline = [token for block in blocks for token in block.children or []]
    assert set(ODD_NAMES) <= {
        token.content.removesuffix(" (control)") for token in inline if token.type == "text"
    }
    assert all(
        token.content.startswith(("<a id=", "</a>")) for token in inline if token.type == "html_inline"
    )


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


@needs("pdflatex", "pdftotext")
def test_every_table_compiles_and_fits_the_page(full_report, workspace):
    shutil.copytree(full_report / "tables", workspace, dirs_exist_ok=True)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Float too large" not in log
    text = subprocess.run(["pdftotext", "all.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert "=1+1" in text
    assert "b|c</b> & 5%" in text


@needs("pdflatex")
def test_a_table_needs_booktabs_alone(full_report, workspace):
    table = (full_report / "tables/odd_scores.tex").read_text()
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (workspace / "paper.tex").write_text(f"{preamble}\n{table}\\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, check=True)


@needs("chromium")
def test_the_page_in_a_browser(full_report, workspace):
    alone = workspace / "index.html"
    shutil.copy(full_report / "index.html", alone)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(alone.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
        assert page.locator("h2").first.inner_text() == "Findings"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * len(
            list(full_report.glob("figures/*.svg"))
        )
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width

        assert page.locator("#table_odd_scores td:first-child a").all_inner_texts()[:3] == ODD_NAMES
        assert page.locator("b, i, script, a[href^=javascript]").count() == 0
        dead = "[...document.links].filter(a => a.hash && !document.getElementById(a.hash.slice(1))).length"
        assert page.evaluate(dead) == 0

        page.locator("#table_pair-objective_scores tbody tr").nth(2).locator("td.number a").first.click()
        run = page.locator("tr:has(:target)")
        assert "input.negatives: random-document → swapped" in run.inner_text()
        assert run.locator("a").get_attribute("href").startswith("https://wandb.ai/team/study/runs/")


@pytest.mark.parametrize(("count", "text"), [(999_900, "1M"), (1_502_310, "1.5M"), (6040, "6k"), (48, "48")])
def test_a_count_is_rounded_before_its_unit_is_chosen(count, text):
    assert rounded_count(count) == text
