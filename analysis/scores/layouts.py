"""From a table, long or wide, to one cell for each score. The header alone decides the layout."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from analysis.errors import StudyError
from analysis.scores.cells import SheetCell, folded, number_in, quoted, text_of, words_of

LABELS = ("arm", "seed", "task", "example")
UNNAMED_TASK, ONLY_EXAMPLE = "score", "all"
_SEED_COLUMN = re.compile(r"(?:score)?(?:seed|run|rep|repeat|trial|s|r)?(\d+)(?:score)?")
_ABOUT_THE_RUN = re.compile(
    r"(run|job|trial)?(id|name)?|index(level\d+)?|idx|row|unnamed\d*|n|lr|learningrate|batch(size)?"
    r"|(n|num|best|global)?(steps?|epochs?|params|parameters|tokens|examples|seeds)|date|timestamp|cluster"
)
_NO_SCORE = ("", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")

Row = tuple[str, Mapping[str, Any]]  # a place, and the values by column


@dataclass(frozen=True)
class SheetLayout:
    labels: dict[str, str]  # the column of each of LABELS, and of the cluster, that has one
    scores: list[str]  # the columns that hold scores
    across: str  # the label that their names give; empty in a long table
    unread: list[str]

    @property
    def optional(self) -> list[str]:
        """The columns that a row of JSON may lack."""
        cluster = [self.labels["cluster"]] if "cluster" in self.labels else []
        return [*cluster, *(self.scores if self.across else [])]

    @property
    def required(self) -> list[str]:
        return [column for column in (*self.labels.values(), *self.scores) if column not in self.optional]


def find_layout(place: str, columns: Sequence[str], control: str) -> SheetLayout:
    plain = {column: "".join(words_of(column)) for column in columns}
    named = {plain[column]: column for column in sorted(columns, key=len, reverse=True)}  # the barest wins
    wanted = (*LABELS, "cluster") if "example" in named else LABELS
    labels = {label: named[label] for label in wanted if label in named}
    others = [column for column in columns if column not in labels.values()]
    measured = [column for column in others if not _ABOUT_THE_RUN.fullmatch(plain[column])]
    across, scores = "", list[str]()
    if "arm" in labels and "seed" in labels:
        across, scores = ("", [named["score"]]) if "score" in named else ("task", measured)
    elif "arm" in labels:
        across, scores = "seed", [column for column in others if _SEED_COLUMN.fullmatch(plain[column])]
    elif "seed" in labels and any(_is_named(column, control) for column in others):
        across, scores = "arm", [c for c in others if c in measured or _is_named(c, control)]
    if not scores:
        raise StudyError(f"{place}: {_lacking(labels, control)}. Found: {quoted(columns[:30]) or 'none'}.")
    return SheetLayout(labels, scores, across, [column for column in others if column not in scores])


def _is_named(column: str, arm: str) -> bool:
    return folded(column) == folded(arm.strip())


def _lacking(labels: Mapping[str, str], control: str) -> str:
    if "arm" not in labels:
        instead = "" if "seed" in labels else " beside a column 'seed'"
        return f"no column 'arm', nor one for each arm, such as '{control}'{instead}"
    if "seed" not in labels:
        return "no column 'seed', nor one for each seed, such as 'seed 1'. Arms are paired by seed"
    return "no column 'score', nor one for each task"


def read_cells(layout: SheetLayout, rows: Iterable[Row]) -> tuple[list[SheetCell], list[str]]:
    """The cells, and the columns that were not read, such as those of a wide table that hold no number."""
    by_column: dict[str, list[SheetCell]] = {column: [] for column in layout.scores}
    for place, values in rows:
        for column, cells in by_column.items():
            cells.append(_cell(layout, place, values, column))
    read = [column for column, cells in by_column.items() if any(map(_is_number, cells))]
    read = read or layout.scores  # so that the first cell is refused, with its place
    if layout.across == "task" and "task" in layout.labels and len(read) > 1:
        for column in read:
            by_column[column] = [c._replace(task=c.task and f"{c.task}/{column}") for c in by_column[column]]
    unread = [*layout.unread, *(column for column in layout.scores if column not in read)]
    return [cell for column in read for cell in by_column[column]], unread


def without_gaps(layout: SheetLayout, cells: list[SheetCell]) -> tuple[list[SheetCell], list[str]]:
    """A long table omits the row of a missing run. A wide one can only leave its cell blank."""
    gaps = [cell.place_of_score for cell in cells if folded(cell.written) in _NO_SCORE]
    if not (layout.across and gaps):
        return cells, []
    more = f", nor in {len(gaps) - 1} more of the cells" * (len(gaps) > 1)
    note = f"{gaps[0]}: no score here{more}. Such a run is taken as missing."
    return [cell for cell in cells if folded(cell.written) not in _NO_SCORE], [note]


def _is_number(cell: SheetCell) -> bool:
    return not math.isnan(number_in(cell.written))


def _cell(layout: SheetLayout, place: str, values: Mapping[str, Any], column: str) -> SheetCell:
    labels = {"task": UNNAMED_TASK, "example": ONLY_EXAMPLE, "cluster": ""}
    if layout.across:
        labels[layout.across] = re.sub(r"\D", "", column) if layout.across == "seed" else text_of(column)
    labels |= {label: text_of(values.get(name)) for label, name in layout.labels.items()}
    labels["seed"] = re.sub(r"^0*(\d+)(?:[.,]0*)?$", r"\1", labels["seed"])  # spreadsheets write 1 as 1.0
    return SheetCell(place, **labels, written=text_of(values.get(column)), column=layout.across and column)
