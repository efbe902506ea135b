"""The forms for programs: tables as CSV and JSON, and DVC's metrics and plots."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from analysis.report.document import Table
from analysis.results import Results, flat_rows

FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CURVE_FILES = {
    "token_loss": "token-loss",
    "validation_token_loss": "validation-loss",
    "pair_accuracy": "pair-accuracy",
}


def _plain(value: Any) -> Any:
    """Rounded, so that the last bits of a sum on another processor change no file."""
    if isinstance(value, float):
        return float(f"{round(value, 9):.7g}") + 0.0 if abs(value) < 1e6 else round(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(_plain(content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    """A spreadsheet would run text that begins like a formula; an apostrophe keeps it text."""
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
    """One value in each column: a cell's interval and notes get columns of their own."""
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
    body = {
        "notes": [*table.notes, *table.context],
        "rows": [dict(zip(names, row, strict=True)) for row in rows],
    }
    return _json(head | body)


def dvc_files(results: Sequence[Results]) -> dict[str, str]:
    """Always metrics.json, the same files in plots/ and differences/, and some in primary/, for dvc.yaml."""
    rows = [{"sweep": found.sweep.name, **row} for found in results for row in flat_rows(found)]
    confounded = {found.sweep.name: bool(found.confounds) for found in results}
    generated = {found.sweep.name: found.sweep.generated for found in results}
    metrics: dict[str, Any] = {}
    for row in (row for row in rows if row["mean"] is not None):
        metrics.setdefault(row["sweep"], {}).setdefault(row["arm"], {})[row["measure"]] = row["mean"]
    columns = ["sweep", "measure", "arm", "mean", "difference", "low", "high", "verdict"]
    scores = [
        [
            f"{row['sweep']} / {row['measure']} / {row['arm']}",
            *(row[name] for name in columns),
            confounded[row["sweep"]],
            generated[row["sweep"]],
        ]
        for row in rows
        if row["mean"] is not None
    ]
    files = {
        "metrics.json": _json(metrics),
        "plots/scores.csv": _csv([["label", *columns, "confounded", "generated"], *scores]),
    }
    files |= _primary_files(results) or {"primary/none.json": _json({})}
    for file, in_points in (("points", True), ("losses", False)):
        header = ["sweep", "measure", "title", "unit", "arm", "difference", "low", "high", "verdict"]
        files[f"differences/{file}.csv"] = _for_a_page([header, *_difference_rows(results, in_points)])
    for name, file in _CURVE_FILES.items():
        header = ["run", "sweep", "arm", "seed", "step", "tokens", name, "generated"]
        files[f"plots/{file}.csv"] = _for_a_page([header, *_curve_rows(results, name)])
    return files


def _for_a_page(rows: Iterable[Sequence[Any]]) -> str:
    """DVC pastes these into a script, which a user's `</script>` would end. A zero-width space stops it."""
    return re.sub(r"<(?=[/!])", "<\u200b", _csv(rows))


def _primary_files(results: Sequence[Results]) -> dict[str, str]:
    """One for each arm, since DVC prints a row for each file and a column for each key."""
    files, seen = {}, Counter[str]()
    for found in results:
        measure = (found.primary or found.specs[0]).name
        for row in (row for row in flat_rows(found) if row["measure"] == measure):
            stem = ".".join(_file_name(name) for name in (found.sweep.name, row["arm"]))
            seen[stem] += 1
            content = {"measure": measure} | ({} if row["mean"] is None else {"mean": row["mean"]})
            content["verdict"] = "confounded" if found.confounds else row["verdict"]
            files[f"primary/{stem}{f'~{seen[stem]}' * (seen[stem] > 1)}.json"] = _json(content)
    return files


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text.lower()).strip("-.")[:30] or "unnamed"


def _difference_rows(results: Sequence[Results], in_points: bool) -> Iterator[list[Any]]:
    for found in results:
        specs = {spec.name: spec for spec in found.specs if (spec.unit == "points") == in_points}
        rows = [row for row in flat_rows(found) if row["measure"] in specs and row["difference"] is not None]
        sweep = found.sweep.name + " (generated text)" * found.sweep.generated
        sweep += " (confounded)" * bool(found.confounds)
        for row in rows:
            spec, values = specs[row["measure"]], ("arm", "difference", "low", "high", "verdict")
            title = spec.title + " (primary)" * (spec == found.primary)
            yield [sweep, spec.name, title, spec.unit, *(row[name] for name in values)]


def _curve_rows(results: Sequence[Results], name: str) -> Iterator[list[Any]]:
    for sweep in (found.sweep for found in results):
        generated = sweep.generated
        trained = [(arm, run) for arm in sweep.arms for run in arm.runs if "pretrain" in run.records]
        for arm, run in trained:
            run_columns = [f"{sweep.name} / {arm.name} / {run.seed}", sweep.name, arm.name, run.seed]
            for point in (point for point in run.records["pretrain"].curves if name in point):
                yield [*run_columns, int(point["step"]), int(point["tokens"]), point[name], generated]
