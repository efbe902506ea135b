"""From a table, long or wide, to one cell for each score, with labels and numbers as people write them.

The header decides the layout. The values show which further columns are settings.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from analysis.errors import StudyError
from analysis.scores.columns import Role, role_of
from analysis.scores.directions import is_benchmark, of_metric
from analysis.scores.words import folded, quoted, text_of, words_of

LABELS = ("arm", "seed", "task", "example")
UNNAMED_TASK, ONLY_EXAMPLE = "score", "all"
_SEED_COLUMN = re.compile(r"(?:score)?(?:seed|run|rep|repeat|trial|s|r)?(\d+)(?:score)?")
_UNFINISHED = {"crashed", "failed", "killed", "error", "diverged", "oom", "timeout", "preempted", "cancelled"}
_NOT_STARTED = {"queued", "pending"}
_UNFINISHED |= {"canceled", "running", *_NOT_STARTED}
_NO_SCORE = ("", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "!")
LARGEST_SCORE = 1e100  # squares of anything larger could overflow
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Row = tuple[str, Mapping[str, Any]]  # a place, and the values by column


class SheetCell(NamedTuple):
    """One score as it was written, with its labels."""

    place: str  # "file, line 12", to begin a message with
    arm: str
    seed: str
    task: str
    example: str
    cluster: str
    written: str
    column: str  # empty in a long table
    settings: tuple[tuple[str, str], ...] = ()  # of its row, by column

    @property
    def place_of_score(self) -> str:
        return f"{self.place}, column '{self.column}'" if self.column else self.place


@dataclass(frozen=True)
class SheetLayout:
    labels: dict[str, str]  # the column of each of LABELS, and of the cluster, that has one
    scores: list[str]  # the columns that hold scores
    across: str  # the label that their names give; empty in a long table
    unread: dict[str, Role | None]  # the other columns; None where neither name nor values have told yet
    state: str = ""  # the column that says how each run ended
    is_export: bool = False  # a tracker's table, which also lists what is no part of the comparison

    @property
    def optional(self) -> list[str]:
        """The columns that a row of JSON may lack."""
        cluster = [self.labels["cluster"]] if "cluster" in self.labels else []
        return [*cluster, *(self.scores if self.across else []), *self.unread]

    @property
    def notes(self) -> list[str]:
        """What the columns were taken for, if any is no label or score."""
        if not self.unread:
            return []
        roles = {f"the {label}": [column] for label, column in self.labels.items()} | {"scores": self.scores}
        for role in (Role.SETTING, Role.TIMING):
            roles[role.value] = [column for column in self.unread if self.unread[column] is role]
        taken = "; ".join(f"{quoted(columns)} for {role}" for role, columns in roles.items() if columns)
        others = [column for column, role in self.unread.items() if role is Role.OTHER]
        return [f"Columns read: {taken}.", *([f"Columns left out: {quoted(others)}."] if others else [])]

    @property
    def required(self) -> list[str]:
        return [column for column in (*self.labels.values(), *self.scores) if column not in self.optional]


def find_layout(place: str, columns: Sequence[str], control: str, given: Mapping[str, str]) -> SheetLayout:
    """Works out from a header which columns hold labels, and which scores. `given` names some labels'."""
    plain = {column: "".join(words_of(column)) for column in columns}
    named = {plain[column]: column for column in sorted(columns, key=len, reverse=True)}  # the barest wins
    wanted = (*LABELS, "cluster") if "example" in named else LABELS
    labels = {label: named[label] for label in wanted if label in named} | dict(given)
    others = [column for column in columns if column not in labels.values()]
    is_export = len({"name", "state", "created", "runtime", "rev", "typ"} & named.keys()) > 1  # W&B, DVC
    roles = {column: role_of(column, is_export=is_export) for column in others}
    measured = [column for column in others if roles[column] is None]
    if "typ" in named and "arm" in labels:  # DVC lists the metrics after that, and before any parameter
        metrics = columns[columns.index(named["typ"]) : columns.index(labels["arm"])]
        measured = [column for column in measured if column in metrics] or measured
    across, scores = "", list[str]()
    if "arm" in labels and "seed" in labels:
        across, scores = ("", [named["score"]]) if "score" in named and not given else ("task", measured)
    elif "arm" in labels:
        across, scores = "seed", [column for column in others if _SEED_COLUMN.fullmatch(plain[column])]
    elif "seed" in labels and any(_is_named(column, control) for column in others):
        across, scores = "arm", [c for c in others if c in measured or _is_named(c, control)]
    if not scores:
        raise StudyError(f"{place}: {_lacking(labels, control)}. Found: {quoted(columns[:30]) or 'none'}.")
    unread = {column: role for column, role in roles.items() if column not in scores}
    state = named.get("state") or named.get("status", "")
    return SheetLayout(labels, scores, across, unread, state if state in unread else "", is_export)


def _is_named(column: str, arm: str) -> bool:
    return folded(column) == folded(arm.strip())


def _lacking(labels: Mapping[str, str], control: str) -> str:
    if "arm" not in labels:
        instead = "" if "seed" in labels else " beside a column 'seed'"
        return f"no column 'arm', nor one for each arm, such as '{control}'{instead}. --arm names another"
    if "seed" not in labels:
        return "no column 'seed', nor one for each seed, such as 'seed 1'. --seed names another"
    return "no column 'score', nor one for each task"


def with_settings(layout: SheetLayout, rows: Sequence[Row]) -> SheetLayout:
    """Sorts the columns that their names leave open. One that no seed of any arm changes is a setting."""
    group = [layout.labels[label] for label in ("arm", "task") if label in layout.labels]
    arms: dict[tuple[str, ...], list[Mapping[str, Any]]] = defaultdict(list)
    for _, values in rows:
        arms[tuple(text_of(values.get(column)) for column in group)].append(values)

    def is_fixed(column: str) -> bool:
        filled = [[cell for row in arm if (cell := spelling_of(row.get(column)))] for arm in arms.values()]
        if layout.is_export and len({cell for each in filled for cell in each}) == 1:
            return True  # even `prediction_loss_only`
        is_measure = len(of_metric(column)) == 1 or is_benchmark(column)
        return (
            not is_measure and any(each[1:] for each in filled) and all(len({*each}) < 2 for each in filled)
        )

    numeric = [c for c in layout.scores if any(not math.isnan(number_in(text_of(v.get(c)))) for _, v in rows)]
    varying = [column for column in numeric if layout.across != "task" or not is_fixed(column)]
    scores = varying or numeric or layout.scores  # without any, the first cell is refused with its place
    unread = layout.unread | {column: None for column in layout.scores if column not in scores}
    told = {c: role or (Role.SETTING if is_fixed(c) else Role.OTHER) for c, role in unread.items()}
    return replace(layout, scores=scores, unread=dict(told))


def spelling_of(value: Any) -> str:
    """A setting's value in one spelling, so that 1e-4 is 0.0001. A blank does not apply."""
    text = text_of(value)
    if folded(text) in _NO_SCORE and folded(text) != "none":
        return ""
    return f"{number_in(text):.10g}" if _NUMBER.fullmatch(folded(text)) else text


def read_cells(layout: SheetLayout, rows: Iterable[Row]) -> list[SheetCell]:
    """A cell for each row and column of scores. That of a run which did not finish holds how it ended."""
    settings = [column for column, role in layout.unread.items() if role is Role.SETTING]
    by_column: dict[str, list[SheetCell]] = {column: [] for column in layout.scores}
    spellings: dict[str, str] = {}
    for place, values in rows:
        own = tuple((column, spelling_of(values.get(column))) for column in settings)
        state = folded(text_of(values.get(layout.state)))
        for column, cells in by_column.items():
            cell = _cell(layout, place, values, column)
            task = cell.task
            if layout.across == "task" and "task" in layout.labels and len(layout.scores) > 1:
                task = task and f"{task}/{column}"
            task = spellings.setdefault(re.sub(r"[\s_-]", "", folded(task)), task)  # `SST-2` is `sst2`
            written = state if state in _UNFINISHED else cell.written
            cells.append(cell._replace(task=task, written=written, settings=own))
    return [cell for cells in by_column.values() for cell in cells]


def is_gap(layout: SheetLayout, cell: SheetCell) -> bool:
    """Whether a run has no score. Only a wide table has blank cells, since a long one omits the row."""
    return cell.written in _UNFINISHED or bool(layout.across) and folded(cell.written) in _NO_SCORE


def has_failed(gap: SheetCell) -> bool:
    """Whether a gap shows a run that was started. A blank may be one that nobody asked for."""
    return folded(gap.written) in {"nan", *_UNFINISHED} - _NOT_STARTED


def runs_among(rows: Sequence[Row], layout: SheetLayout) -> tuple[list[Row], list[str]]:
    """The rows of a tracker's table that are runs of some arm, and a note on any others.

    DVC also lists the workspace and the commits. They count only with a run and scores of their own, since a
    parameter that is edited there stands beside the scores of the run before.
    """

    def cells(row: Row, columns: Iterable[str]) -> tuple[str, ...]:
        return tuple(spelling_of(row[1].get(column)) for column in columns)

    if not layout.is_export:
        return list(rows), []
    labels = [layout.labels[label] for label in LABELS if label in layout.labels]
    listed = [row for row in rows if row[1].get("typ") == "baseline"]
    kept = [row for row in rows if row not in listed and all(cells(row, labels))]
    others = [row[0] for row in rows if row not in listed and not all(cells(row, labels))]
    measures = [column for column in layout.scores if len(of_metric(column)) == 1] or layout.scores
    for row in sorted(listed, key=lambda row: row[1].get("rev") == "workspace"):
        is_new = not any(
            cells(row, each) == cells(other, each) for other in kept for each in (labels, measures)
        )
        if is_new and all(cells(row, labels)):
            kept.append(row)
    return kept, [
        f"{others[0]}: runs without {quoted(labels)} are left out, {len(others)} in all."
    ] if others else []


def _cell(layout: SheetLayout, place: str, values: Mapping[str, Any], column: str) -> SheetCell:
    labels = {"task": UNNAMED_TASK, "example": ONLY_EXAMPLE, "cluster": ""}
    if layout.across:
        labels[layout.across] = re.sub(r"\D", "", column) if layout.across == "seed" else text_of(column)
    labels |= {label: text_of(values.get(name)) for label, name in layout.labels.items()}
    labels["seed"] = re.sub(r"^0*(\d+)(?:[.,]0*)?$", r"\1", labels["seed"])  # spreadsheets write 1 as 1.0
    written = text_of(values.get(column))
    return SheetCell(place, **labels, written=written, column=column if layout.across else "", settings=())


def number_in(written: str) -> float:
    """Reads a number, a percentage or a truth value. Anything else is NaN."""
    text = folded(written).replace("−", "-")
    text = {"true": "1", "false": "0"}.get(text) or text.removesuffix("%").rstrip()
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return number if abs(number) < LARGEST_SCORE else math.nan


def score_of(cell: SheetCell) -> float:
    if not cell.written:
        raise StudyError(f"{cell.place_of_score}: the score is empty.")
    if math.isnan(score := number_in(cell.written)):
        raise StudyError(f"{cell.place_of_score}: the score {cell.written[:40]!r} is not a usable number.")
    return score


def is_percentage(cell: SheetCell) -> bool:
    return folded(cell.written).endswith("%")


def check_notation(cells: list[SheetCell]) -> None:
    """Refuses a file whose scores could mean two things."""
    commas = [cell for cell in cells if "," in cell.written]
    if commas and all(_THOUSANDS.fullmatch(cell.written.rstrip("% ")) for cell in commas):
        place, written = commas[0].place_of_score, commas[0].written
        raise StudyError(
            f"{place}: the comma in {written!r} may mark decimals or thousands. Write "
            f"{written.replace(',', '.')} or {written.replace(',', '')}."
        )
    percentages = {cell.task: cell for cell in reversed(cells) if is_percentage(cell) and score_of(cell)}
    for cell in cells:
        if (other := percentages.get(cell.task)) and not is_percentage(cell) and score_of(cell):
            raise StudyError(
                f"{other.place}: {other.written!r} is a percentage, but {cell.written!r} at {cell.place} is "
                "not. Write one task's scores in one way."
            )
