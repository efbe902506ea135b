"""From a table, long or wide, to one cell for each score, with labels and numbers as people write them.

The header alone decides the layout.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from analysis.errors import StudyError

LABELS = ("arm", "seed", "task", "example")
UNNAMED_TASK, ONLY_EXAMPLE = "score", "all"
_SEED_COLUMN = re.compile(r"(?:score)?(?:seed|run|rep|repeat|trial|s|r)?(\d+)(?:score)?")
_ABOUT_THE_RUN = re.compile(
    r"(run|job|trial)?(id|name)?|index(level\d+)?|idx|row|unnamed\d*|n|lr|learningrate|batch(size)?"
    r"|(n|num|best|global)?(steps?|epochs?|params|parameters|tokens|examples|seeds)|date|timestamp|cluster"
)
_NO_SCORE = ("", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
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

    @property
    def place_of_score(self) -> str:
        return f"{self.place}, column '{self.column}'" if self.column else self.place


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
    """Works out from a header which columns are labels, and which hold scores."""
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
    """Leaves out a wide table's blank cells, with a note. A long table simply omits a missing run's row."""
    gaps = [cell.place_of_score for cell in cells if folded(cell.written) in _NO_SCORE]
    if not (layout.across and gaps):
        return cells, []
    more = f", nor in {len(gaps) - 1} more of the cells" if len(gaps) > 1 else ""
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
    return SheetCell(
        place, **labels, written=text_of(values.get(column)), column=column if layout.across else ""
    )


def text_of(value: Any) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(label: str) -> list[str]:
    """Splits a label into words, which are the same for `valLoss`, `val_loss` and `Val. loss`."""
    return re.findall(r"[^\W\d_]+|\d+|±", folded(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label)))


def quoted(labels: Iterable[str]) -> str:
    return ", ".join(f"'{label}'" for label in labels)


def respelling(label: str, labels: Iterable[str], what: str) -> str:
    """A sentence on a label that differs only in case, width or punctuation; nothing if none does."""
    twins = [other for other in labels if other != label and words_of(other) == words_of(label)]
    return f" Is '{twins[0]}' the same {what}, spelled another way?" if twins else ""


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
