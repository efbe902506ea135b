"""Classification of one text or a pair, from a table."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError, suggestion
from study.files.tables import TableRow
from study.tasks.base import Example, Guess, Misleading
from study.tasks.rows import Item, Row
from study.tasks.sources import Source
from study.tasks.table import TableTask

if TYPE_CHECKING:
    from study.tasks.heads import Head

log = logging.getLogger(__name__)
MAX_LABELS = 10_000
NO_GOLD = {"-1", "-100", "-"}  # as the Hub's data sets, transformers and SNLI write it
_NO_NUMBER = {"nan", "na", "n/a", "#n/a", "null", "none", "?"}  # classes, unless the others are numbers
_SEPARATORS = "#|;,+/& "


def plain_label(given: Any) -> str:
    """Normalise a label: `Positive ` is `positive`, and a spreadsheet's `1.0`, `1,0` or `1E+00` is `1`."""
    words = unicodedata.normalize("NFKC", str(given)).lower().replace("\N{MINUS SIGN}", "-").split()
    return re.sub(r"^(-?\d+)(?:[.,]0{1,2})?(?:e\+00)?$", r"\1", " ".join(words))


def _list_of_labels(labels: Set[str]) -> str | None:
    """A label that is really several, if there is one: a bracketed list, or others joined by a mark."""
    for label in sorted(labels):
        if re.fullmatch(r"[\[({].*[, ].*[\])}]", label):
            return label
    for mark in _SEPARATORS:
        parts = {label: [part.strip() for part in label.split(mark)] for label in sorted(labels)}
        joined = [label for label in parts if mark in label and not re.fullmatch(r"\d,5", label)]
        are_combinations = 2 * len({part for each in parts.values() for part in each}) < len(labels)
        for label in joined:
            is_reordered = parts[label] != parts[label][::-1] and mark.join(parts[label][::-1]) in labels
            if are_combinations or is_reordered or set(parts[label]) <= labels:
                return label
    return None


class Classification(TableTask):
    labels: Sequence[str] = ()  # in the order of the head's outputs; empty takes the training file's
    aliases: Mapping[str, str] = {}  # other spellings of the labels

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        self.labels = list(dict.fromkeys(map(plain_label, settings.labels))) or self.labels

    def without_gold(self, labels: Set[str], source: Source) -> set[str]:
        found = set(map(plain_label, labels))
        others = found - NO_GOLD - _NO_NUMBER
        gaps = (
            (found & _NO_NUMBER) - set(self.labels) if others and all(map(str.isdecimal, others)) else set()
        )
        marks, others = (found & NO_GOLD) - set(self.labels), found - NO_GOLD - gaps
        is_signed = others in ({"0"}, {"1"}) or any(re.match(r"-\d|\+", label) for label in others)
        if is_signed and not self.settings.labels:
            marks = set()
        if "-1" in marks and others == {"0", "1"} and not self.labels:
            raise Misleading(
                f"{source}: -1 beside 0 and 1 may be a class, or mark rows without a gold label. Set "
                f"tasks.{self.name}.labels to -1,0,1, or to 0,1 to leave those rows out."
            )
        return {label for label in labels if plain_label(label) in marks | gaps}

    def survey_labels(self, rows: Sequence[TableRow], source: Source) -> None:
        self.labels = self.labels or self._labels_found(rows, source)

    def _labels_found(self, rows: Sequence[TableRow], source: Source) -> list[str]:
        """The labels of a file, with a warning for those that occur once."""
        counts = Counter(plain_label(values["label"]) for _, values in rows)
        if several := _list_of_labels(counts.keys()):
            place = next(place for place, values in rows if plain_label(values["label"]) == several)
            raise Misleading(
                f"{place}: {several!r:.60} holds several labels, and multi-label tasks are not supported. If "
                f"it is one class, list the classes in tasks.{self.name}.labels. If it has a tag for each "
                f"word, set tasks.{self.name}.kind=tagging."
            )
        if len(counts) > MAX_LABELS:
            raise StudyError(
                f"{source}: has over {MAX_LABELS:,} labels. Check tasks.{self.name}.label_column."
            )
        lone = [row for row in rows if counts[plain_label(row[1]["label"])] == 1]
        if lone[:1] == rows[:1] and self.settings.label_column.isdecimal():
            raise StudyError(
                f"{lone[0][0]}: the label {lone[0][1]['label']!r} occurs only here, as in a header. "
                f"Give the columns by their names or, if it is no header, list tasks.{self.name}.labels."
            )
        for place, values in lone[:3]:
            log.warning(
                f"{place}: the label {values['label']!r} occurs only here. If it is a slip, mend it; "
                f"tasks.{self.name}.labels makes such slips errors."
            )
        return sorted(counts)

    def parse_answer(self, given: Any, place: str) -> str:
        label = plain_label(given)
        label = label if label in self.labels else self.aliases.get(label, label)
        if label not in self.labels:
            known = ", ".join(self.labels if len(self.labels) <= 20 else [*self.labels[:20], "..."])
            raise StudyError(
                f"{place}: {given!r:.60} is not a label of {self.name}, which has {known}."
                f"{suggestion(label, self.labels)}"
            )
        return label

    def answer_value(self, answer: str) -> Any:
        return self.labels.index(answer) if answer in self.labels else answer

    def item_for(self, index: int, row: Row, answer: str) -> Item:
        return Item(index, (row,), (self.labels.index(answer),))

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import PooledHead

        return PooledHead(width, len(self.labels), recipe)

    def decode(
        self, examples: Sequence[Example], items: Sequence[Item], logits: Sequence[Any]
    ) -> list[Guess]:
        return [Guess(self.labels[int(row.argmax())]) for row in logits]
