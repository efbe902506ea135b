"""A report's files: which there are, and what makes each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from analysis.choices import Choices
from analysis.report import drawing
from analysis.report.compose import as_chosen, compose
from analysis.report.data_files import csv_table, dvc_files, json_table
from analysis.report.document import Figure, Report, Table
from analysis.report.latex import latex_document, latex_figure, latex_table
from analysis.report.markdown import markdown_report, markdown_table
from analysis.report.output import write_files
from analysis.report.page import html_page
from analysis.sweeps import load_study

FIGURES_FOR_TWO = 24  # with fewer, starting a process costs more than it saves
Makers = dict[str, Callable[[], bytes]]  # by path


def write_report(
    records: Path,
    out: Path,
    allow_confounded: bool = False,
    outdated: Mapping[str, str] | None = None,
    read_text: Callable[[Path], str] = lambda path: path.read_text("utf-8"),
    choices: Choices | None = None,
) -> Report:
    """`outdated` says, by sweep, how the workspace has changed since its runs. `read_text` reads notes."""
    study, choices = load_study(records), choices or Choices()
    report, results = compose(study, read_text, choices, allow_confounded, outdated)
    files = _made(report, choices)
    texts = {
        "index.html": html_page(report, choices, study.store, files),
        "report.md": markdown_report(report, choices),
        "tables/all.tex": latex_document([block for block in report.blocks if isinstance(block, Table)]),
        **dvc_files(results),
    }
    write_files(out, {name: _encoded(text) for name, text in texts.items()} | files)
    return report


def _made(report: Report, choices: Choices) -> dict[str, bytes]:
    """Drawing is half of a large report's time, so a second process takes most of it."""
    figures = [block for block in report.blocks if isinstance(block, Figure)]
    theirs = figures[len(figures) // 3 :] if len(figures) >= FIGURES_FOR_TWO else []
    names = [f"figures/{figure.name}.{suffix}" for figure in theirs for suffix in ("svg", "pdf")]
    makers = block_files(report, choices)
    with drawing.drawn_elsewhere([figure.chart for figure in theirs]) as finished:
        files = {name: make() for name, make in makers.items() if name not in names}
        drawing.script()  # for the page, while there is time
        drawn = (content for svg, pdf in finished() for content in (_encoded(svg), pdf))
        files |= dict(zip(names, drawn, strict=True))
    return {name: files[name] for name in makers}


def block_files(report: Report, choices: Choices) -> Makers:
    """Every form of every table and figure. Nothing is made until it is asked for."""
    return {
        name: make
        for block in report.blocks
        for name, make in (
            _figure_files(block) if isinstance(block, Figure) else _table_files(block, choices)
        ).items()
    }


def _table_files(table: Table, choices: Choices) -> Makers:
    """The JSON keeps every column, for programs."""
    chosen = as_chosen(table, choices)
    forms: dict[str, Callable[[Table], str]] = {"md": markdown_table, "tex": latex_table, "csv": csv_table}
    makers = {suffix: partial(form, chosen) for suffix, form in forms.items()} | {
        "json": partial(json_table, table)
    }
    return {f"tables/{table.name}.{suffix}": _encoding(make) for suffix, make in makers.items()}


def _figure_files(figure: Figure) -> Makers:
    svg = cache(lambda: drawing.svg(figure.chart))
    makers = {
        "svg": _encoding(svg),
        "pdf": lambda: drawing.pdf(svg()),
        "tex": _encoding(lambda: latex_figure(figure)),
        "csv": _encoding(lambda: csv_table(replace(drawing.drawn_values(figure), warnings=figure.warnings))),
    }
    return {f"figures/{figure.name}.{suffix}": make for suffix, make in makers.items()}


def _encoding(make: Callable[[], str]) -> Callable[[], bytes]:
    return lambda: _encoded(make())


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
