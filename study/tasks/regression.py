"""A number for one text or a pair, from a table, scored by its correlation with the right one."""

import math
import re
import statistics
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from analysis.stats.set_metrics import PEARSON, SPEARMAN
from study.config.finetune import FinetuneSettings
from study.errors import StudyError
from study.tasks.base import Example, Guess
from study.tasks.rows import Item, Row
from study.tasks.sources import PlacedValues, Source
from study.tasks.table import TableTask

if TYPE_CHECKING:
    from study.tasks.heads import Head


def as_number(given: Any) -> float | None:
    """A finite number, which may have a decimal comma."""
    text = unicodedata.normalize("NFKC", str(given)).strip().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return None
    return float(text) if math.isfinite(float(text)) else None


class ScoredItem(Item):
    target_dtype = "float32"


class Regression(TableTask):
    primary = "pearson"
    set_metrics = {"pearson": PEARSON, "spearman": SPEARMAN}
    label_range = (-math.inf, math.inf)
    _mean, _deviation = 0.0, 1.0  # of the training labels: the head learns them standardised

    def survey_labels(self, rows: Sequence[PlacedValues], source: Source) -> None:
        labels = [(place, values["label"]) for place, values in rows]
        numbers, (low, high) = set(), self.label_range
        for place, label in labels:
            numbers.add(number := float(self.parse_answer(label, place)))
            if not low <= number <= high:
                raise StudyError(
                    f"{place}: {label!r} is no score of {self.name}, whose scale is {low} to {high}."
                )
        if len(numbers) == 1:
            raise StudyError(f"{labels[0][0]}: every row has this score, so nothing can correlate with it.")
        commas = [(place, label) for place, label in labels if "," in label]
        thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", label) for _, label in commas)
        if thousands and 0 < len(commas) < len(labels):
            raise StudyError(
                f"{commas[0][0]}: the comma in {commas[0][1]!r} may mark decimals or thousands. "
                "Write decimals with a point, and thousands with nothing."
            )

    def parse_answer(self, given: Any, place: str) -> str:
        if (number := as_number(given)) is None:
            raise StudyError(f"{place}: {given!r:.60} is not a number, and {self.name} is regression.")
        return repr(number)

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
