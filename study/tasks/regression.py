"""A number for one text or a pair, from a table, scored by its correlation with the right one."""

import math
import re
import statistics
import unicodedata
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any

from analysis.stats.set_metrics import PEARSON, SPEARMAN
from study.config.finetune import FinetuneSettings
from study.errors import StudyError
from study.files.tables import TableRow
from study.tasks.base import Example, Guess, Misleading
from study.tasks.rows import Item, Row
from study.tasks.sources import Source
from study.tasks.table import TableTask

if TYPE_CHECKING:
    from study.tasks.heads import Head

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


def as_number(given: Any) -> float | None:
    """A finite number, which may have a decimal comma, and its thousands marked."""
    text = unicodedata.normalize("NFKC", str(given)).strip().replace("\N{MINUS SIGN}", "-")
    if (grouped := _GROUPED.fullmatch(text)) and not _EITHER.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text):
        return None
    return number if math.isfinite(number := float(text.replace(",", "."))) else None


def _check_marks(labels: Sequence[tuple[str, str]]) -> None:
    """Refuse a label such as `1,234` if the others leave in doubt that it is a fraction."""
    others = [label for _, label in labels if not _EITHER.fullmatch(label)]
    endings = (re.search(r"([.,])\d+$", label) for label in others)
    decimal = {found[1] for found in endings if found and found.string.count(found[1]) == 1}
    decimal |= {"," for label in others if label.count(".") > 1}
    if others and not decimal:
        decimal = {"."}
    for place, label in labels:
        if (either := _EITHER.fullmatch(label)) and decimal - {either[1]}:
            raise StudyError(
                f"{place}: {label!r} may have decimals or thousands. "
                "Write decimals with a point, and thousands with nothing."
            )


class ScoredItem(Item):
    target_dtype = "float32"


class Regression(TableTask):
    primary = "pearson"
    set_metrics = {"pearson": PEARSON, "spearman": SPEARMAN}
    label_range = (-math.inf, math.inf)
    _mean, _deviation = 0.0, 1.0  # of the training labels: the head learns them standardised

    def without_gold(self, labels: Set[str], source: Source) -> set[str]:
        """-1, where it is the only negative among scores that have fractions."""
        numbers = {label: as_number(label) or 0.0 for label in labels}
        negative = {label for label in labels if numbers[label] < 0}
        is_apart = all(numbers[label] == -1 for label in negative)
        return negative if is_apart and not all(map(float.is_integer, numbers.values())) else set()

    def survey_labels(self, rows: Sequence[TableRow], source: Source) -> None:
        labels = [(place, values["label"]) for place, values in rows]
        numbers = [float(self.parse_answer(label, place)) for place, label in labels]
        _check_marks(labels)
        low, high = self.label_range
        for (place, label), number in zip(labels, numbers, strict=True):
            if not low <= number <= high:
                raise StudyError(f"{place}: {label!r} is off the scale of {self.name}, {low} to {high}.")
        if len(set(numbers)) == 1:
            raise StudyError(f"{labels[0][0]}: every row has this score, so nothing can correlate with it.")
        is_sum = math.isclose(numbers[-1], sum(numbers[:-1]), rel_tol=1e-4)
        if len(set(numbers)) > 5 and min(numbers) >= 0 and is_sum:
            raise Misleading(f"{labels[-1][0]}: this score is the sum of the others. Remove this total.")

    def parse_answer(self, given: Any, place: str) -> str:
        if (number := as_number(given)) is None:
            raise StudyError(f"{place}: {given!r:.60} is not a number, and {self.name} is regression.")
        return repr(number)

    def written(self, answer: str) -> Any:
        return float(answer)

    def answer_value(self, answer: str) -> Any:
        return float(answer)

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        super().check(train, dev)
        numbers = [float(example.answers[0]) for example in train]
        self._mean, self._deviation = statistics.mean(numbers), statistics.pstdev(numbers)

    def item_for(self, index: int, row: Row, answer: str) -> Item:
        return ScoredItem(index, (row,), ((float(answer) - self._mean) / self._deviation,))

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import RegressionHead

        return RegressionHead(width, 1, recipe)

    def decode(
        self, examples: Sequence[Example], items: Sequence[Item], logits: Sequence[Any]
    ) -> list[Guess]:
        return [Guess(repr(self._mean + self._deviation * float(row[0]))) for row in logits]

    def score(self, example: Example, answer: str) -> dict[str, float]:
        return {}
