"""One score with its labels, and how labels and numbers are read as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from analysis.errors import StudyError

LARGEST_SCORE = 1e100  # squares of anything larger could overflow
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class SheetCell(NamedTuple):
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


def text_of(value: Any) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(label: str) -> list[str]:
    """`valLoss`, `val_loss` and `Val. loss` have the same words."""
    return re.findall(r"[^\W\d_]+|\d+|±", folded(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label)))


def quoted(labels: Iterable[str]) -> str:
    return ", ".join(f"'{label}'" for label in labels)


def respelling(label: str, labels: Iterable[str], what: str) -> str:
    """A sentence on a label that differs only in case, width or punctuation; nothing if none does."""
    twins = [other for other in labels if other != label and words_of(other) == words_of(label)]
    return f" Is '{twins[0]}' the same {what}, spelled another way?" if twins else ""


def number_in(written: str) -> float:
    """NaN for anything but a usable number."""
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
