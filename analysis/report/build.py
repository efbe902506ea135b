"""A report's files: which there are, how they replace the last report's, and the forms for programs."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from analysis.choices import Choices
from analysis.errors import StudyError
from analysis.records import parse, read_json
from analysis.report import drawing
from analysis.report.compose import compose
from analysis.report.document import Figure, Report, Table, as_chosen
from analysis.report.latex import latex_document, latex_figure, latex_table
from analysis.report.markdown import markdown_report, markdown_table
from analysis.report.page import html_page
from analysis.results import Results
from analysis.stats.verdicts import NO_VERDICT, UNINFORMATIVE
from analysis.sweeps import Sweep, load_study

FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CURVE_FILES = {
    "token_loss": "token-loss",
    "validation_token_loss": "validation-loss",
    "pair_accuracy": "pair-accuracy",
}
_DIFFERENCE = ("arm", "difference", "low", "high", "verdict", "reason")
FILE_LIST = ".report-files.json"
_SIGNATURE = b'<meta name="generator" content="study report">'
FIGURES_FOR_TWO = 24  # with fewer, starting a process costs more than it saves
Makers = dict[str, Callable[[], bytes]]  # by path


def write_report(
    records: Path,
    out: Path,
    allow_confounded: bool = False,
    as_of_now: Callable[[Sweep], Sweep] | None = None,
    read_text: Callable[[Path], str] = lambda path: path.read_text("utf-8"),
    choices: Choices | None = None,
) -> Report:
    """Writes the report of a folder of records. `compose` explains the other arguments."""
    study, choices = load_study(records), choices or Choices()
    report, results = compose(study, read_text, choices, allow_confounded, as_of_now)
    files = _made(report, choices)
    texts = {
        "index.html": html_page(report, choices, files),
        "report.md": markdown_report(report, choices),
        "tables/all.tex": latex_document([block for block in report.blocks if isinstance(block, Table)]),
        **dvc_files(results),
    }
    write_files(out, {name: _encoded(text) for name, text in texts.items()} | files)
    return report


def _made(report: Report, choices: Choices) -> dict[str, bytes]:
    """Makes every table's and figure's files. Drawing is half of the time, so a second process shares it."""
    figures = [block for block in report.blocks if isinstance(block, Figure)]
    theirs = figures[len(figures) // 3 :] if len(figures) >= FIGURES_FOR_TWO else []
    names = [f"figures/{figure.name}.{suffix}" for figure in theirs for suffix in ("svg", "pdf")]
    makers = block_files(report, choices)
    # The library blocks threads. A new process imports from its folder, where users may have a tokenize.py.
    with chdir(drawing.FONTS), ProcessPoolExecutor(1, get_context("spawn")) as other:
        drawn = other.map(drawing.svg_and_pdf, [drawing.bare(figure.marked_chart) for figure in theirs])
        files = {name: make() for name, make in makers.items() if name not in names}
        drawing.script()  # for the page, while there is time
        files |= dict(zip(names, itertools.chain(*drawn), strict=True))
    return {name: files[name] for name in makers}


def block_files(report: Report, choices: Choices) -> Makers:
    """Every form of every table and figure. Nothing is made until it is asked for."""
    makers: Makers = {}
    for block in report.blocks:
        makers |= _figure_files(block) if isinstance(block, Figure) else _table_files(block, choices)
    return makers


def _table_files(table: Table, choices: Choices) -> Makers:
    """A table's forms, with the authors' columns in all but the JSON."""
    chosen = as_chosen(table, choices)
    forms: dict[str, Callable[[Table], str]] = {"md": markdown_table, "tex": latex_table, "csv": csv_table}
    makers = {suffix: partial(form, chosen) for suffix, form in forms.items()}
    makers["json"] = partial(json_table, table)
    return {f"tables/{table.name}.{suffix}": _encoding(make) for suffix, make in makers.items()}


def _figure_files(figure: Figure) -> Makers:
    svg = cache(lambda: drawing.svg(figure.marked_chart))
    makers = {
        "svg": _encoding(svg),
        "pdf": lambda: drawing.pdf(svg()),
        "tex": _encoding(lambda: latex_figure(figure)),
        "csv": _encoding(lambda: csv_table(replace(drawing.drawn_values(figure), caveats=figure.caveats))),
    }
    return {f"figures/{figure.name}.{suffix}": make for suffix, make in makers.items()}


def _encoding(make: Callable[[], str]) -> Callable[[], bytes]:
    return lambda: _encoded(make())


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Puts a report's files in a folder, replacing the last report and nothing else."""
    ours = _last_report(folder, files)
    for name, content in files.items():
        path = folder / name
        if name not in ours and path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise StudyError(
                f"{path}: this file is not from a report and would be overwritten. Move it, or choose "
                "another folder with --out."
            )
    # The list goes first, so that an interrupted report leaves no file that the next cannot claim.
    _write_list(folder, ours | files.keys())
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)  # DVC may have left a read-only link into its cache
        path.write_bytes(content)
    for name in ours - files.keys():
        (folder / name).unlink(missing_ok=True)
    _write_list(folder, files)


def _last_report(folder: Path, files: Iterable[str]) -> set[str]:
    """The names of the files that the last report wrote."""
    listing, page = folder / FILE_LIST, folder / "index.html"
    if not listing.is_file():
        # Copying a report often leaves the hidden list behind.
        return set(files) if page.is_file() and _SIGNATURE in page.read_bytes()[:1000] else set()
    names = parse(list[str], read_json(listing).get("files"), listing, "list of a report's files")
    return {name for name in names if (folder / name).parent.resolve().is_relative_to(folder.resolve())}


def _write_list(folder: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f"{FILE_LIST}.partial"
    scratch.write_text(
        json.dumps({"format_version": FORMAT_VERSION, "files": sorted(names)}, indent=1) + "\n"
    )
    scratch.replace(folder / FILE_LIST)


def _plain(value: Any) -> Any:
    """Rounds numbers, so that the last bits of a sum on another processor change no file."""
    if isinstance(value, float):
        return float(f"{round(value, 9):.7g}") + 0.0 if abs(value) < 1e6 else round(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(_plain(content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    """Writes rows as CSV. An apostrophe keeps a spreadsheet from running text that begins like a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [
            f"'{v}" if isinstance(v, str) and v.lstrip(" ").startswith(_FORMULA_STARTS) else _plain(v)
            for v in row
        ]
        for row in rows
    )
    return text.getvalue()


def _flat(table: Table) -> tuple[list[str], list[list[Any]]]:
    """The columns and rows with one value in each cell: an interval and notes get columns of their own."""
    data = [[cell.data or {"": cell.text} for cell in row] for row in table.rows]
    keys = [
        (column, suffix)
        for column in range(len(table.columns))
        for suffix in dict.fromkeys(suffix for row in data for suffix in row[column])
    ]
    keys.sort(key=lambda key: key[1] == "title")  # last, so that the other columns keep their places
    names, seen = [], Counter[str]()
    for column, suffix in keys:
        name = f"{table.columns[column]} {suffix}".strip()
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names, [[row[column].get(suffix) for column, suffix in keys] for row in data]


def csv_table(table: Table) -> str:
    names, rows = _flat(table)
    if table.warnings:
        names, rows = [*names, "Warning"], [[*row, " ".join(table.warnings)] for row in rows]
    return _csv([names, *rows])


def json_table(table: Table) -> str:
    names, rows = _flat(table)
    head = {"format_version": FORMAT_VERSION, "title": table.title, "warnings": table.warnings}
    return _json(
        head | {"notes": table.footnotes, "rows": [dict(zip(names, row, strict=True)) for row in rows]}
    )


def dvc_files(results: Sequence[Results]) -> dict[str, str]:
    """The files that dvc.yaml names: metrics.json, plots/, differences/, and at least one in primary/."""
    metrics: dict[str, Any] = {}
    columns, scores = ["measure", "arm", "mean", "difference", "low", "high", "verdict"], []
    columns += ["confounded", "generated", "reason", "stale", "amended"]
    for found in results:
        sweep, about = found.sweep.name, {"generated": found.sweep.generated}
        for row in (row | about for row in found.flat_rows() if row["mean"] is not None):
            metrics.setdefault(sweep, {}).setdefault(row["arm"], _marks(found))[row["measure"]] = row["mean"]
            scores.append(
                [f"{sweep} / {row['measure']} / {row['arm']}", sweep, *(row[name] for name in columns)]
            )
    files = {
        "metrics.json": _json(metrics),
        "plots/scores.csv": _csv([["label", "sweep", *columns], *scores]),
    }
    files |= _primary_files(results) or {"primary/none.json": _json({})}
    for file, in_points in (("points", True), ("losses", False)):
        header = ["sweep", "measure", "title", "unit", *_DIFFERENCE]
        files[f"differences/{file}.csv"] = _for_a_page([header, *_difference_rows(results, in_points)])
    for name, file in _CURVE_FILES.items():
        header = ["run", "sweep", "arm", "seed", "step", "tokens", name, "generated", "stale"]
        files[f"plots/{file}.csv"] = _for_a_page([header, *_curve_rows(results, name)])
    return files


def _marks(found: Results) -> dict[str, bool]:
    """The marks that hold, for files in which each key is a column."""
    return {name: True for name, holds in found.marks.items() if holds}


def _for_a_page(rows: Iterable[Sequence[Any]]) -> str:
    """CSV for DVC to paste into a script. A zero-width space keeps a user's `</script>` from ending that."""
    return re.sub(r"<(?=[/!])", "<\u200b", _csv(rows))


def _primary_files(results: Sequence[Results]) -> dict[str, str]:
    """A file for each arm, since DVC prints a row for each file and a column for each key."""
    files, seen = {}, Counter[str]()
    for found in results:
        measure = (found.primary or found.metrics[0]).name
        for row in (row for row in found.flat_rows() if row["measure"] == measure):
            stem = ".".join(_file_name(name) for name in (found.sweep.name, row["arm"]))
            seen[stem] += 1
            content = {"measure": measure} | ({} if row["mean"] is None else {"mean": row["mean"]})
            content["verdict"] = "confounded" if found.confounds else row["verdict"]
            if row["verdict"] in (NO_VERDICT, UNINFORMATIVE):
                content["reason"] = row["reason"]
            name = stem if seen[stem] == 1 else f"{stem}~{seen[stem]}"
            files[f"primary/{name}.json"] = _json(content | _marks(found))
    return files


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text.lower()).strip("-.")[:30] or "unnamed"


def _difference_rows(results: Sequence[Results], in_points: bool) -> Iterator[list[Any]]:
    for found in results:
        metrics = {metric.name: metric for metric in found.metrics if (metric.unit == "points") == in_points}
        rows = [
            row for row in found.flat_rows() if row["measure"] in metrics and row["difference"] is not None
        ]
        sweep = f"{found.sweep.name} (generated text)" if found.sweep.generated else found.sweep.name
        sweep += "".join(f" ({mark})" for mark in _marks(found))
        for row in rows:
            metric = metrics[row["measure"]]
            title = f"{metric.title} (primary)" if metric == found.primary else metric.title
            yield [sweep, metric.name, title, metric.unit, *(row[name] for name in _DIFFERENCE)]


def _curve_rows(results: Sequence[Results], name: str) -> Iterator[list[Any]]:
    for found in results:
        sweep, marks = found.sweep, (found.sweep.generated, found.marks["stale"])
        trained = [(arm, run) for arm in sweep.arms for run in arm.runs if "pretrain" in run.records]
        for arm, run in trained:
            run_columns = [f"{sweep.name} / {arm.name} / {run.seed}", sweep.name, arm.name, run.seed]
            for point in (point for point in run.records["pretrain"].curves if name in point):
                yield [*run_columns, int(point["step"]), int(point["tokens"]), point[name], *marks]
