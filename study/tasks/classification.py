"""Classification of one text or a pair, from a table. With settings alone, this is a user's own task."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError, suggestion
from study.files.tables import MissingColumn
from study.tasks.base import Example, Guess, Task, fingerprint
from study.tasks.rows import Item, Layout
from study.tasks.sources import PlacedValues, Source, records

if TYPE_CHECKING:
    from study.tasks.heads import Head

logger = logging.getLogger(__name__)
MAX_LABELS = 10_000


def plain_label(given: Any) -> str:
    """`Positive ` is `positive`, and a spreadsheet's `1.0`, `1,0` or `1E+00` is `1`."""
    words = unicodedata.normalize("NFKC", str(given)).lower().split()
    return re.sub(r"^(-?\d+)(?:[.,]0{1,2})?(?:e\+00)?$", r"\1", " ".join(words))


class Classification(Task):
    labels: Sequence[str] = ()  # in the order of the head's outputs; empty takes the training file's
    aliases: Mapping[str, str] = {}  # other spellings of the labels
    # For each role, the names that its column may have. A `tasks.NAME.ROLE_column` setting replaces them.
    columns: Mapping[str, Sequence[str]] = {
        "text": ("text", "sentence", "review", "content"),
        "label": ("label", "class", "category", "sentiment", "target"),
    }
    id_columns: Sequence[str] = ()  # used if the file has one
    quoted_tsv = True

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        self.labels = list(dict.fromkeys(map(plain_label, settings.labels))) or self.labels
        given = {
            role: getattr(settings, f"{role}_column") for role in ("text", "pair", "label", "id", "group")
        }
        self.columns = {**self.columns, **{role: (column,) for role, column in given.items() if column}}

    def read(self, source: Source, split: str) -> list[Example]:
        rows = self.rows(source)
        if rows and not self.labels:
            self.labels = self._labels_found(rows, source)
        examples = [self._example(number, place, values) for number, (place, values) in enumerate(rows)]
        if blank := [example for example in examples if not all(example.texts)]:
            if len(blank) == len(examples):
                raise StudyError(f"{blank[0].place}: the text is empty, as in every row.")
            logger.warning(
                f"{blank[0].place}: the text is empty, as in {len(blank):,} rows in all. They count."
            )
        return examples

    def rows(self, source: Source) -> list[PlacedValues]:
        """Each row's place, and its values by role."""
        try:
            found = records(source, list(self.columns.values()), self.id_columns, quoting=self.quoted_tsv)
            return [(place, self.by_role(values, place)) for place, values in found]
        except MissingColumn as error:
            advice = f"tasks.{self.name}.text_column, pair_column and label_column name the columns to read."
            raise StudyError(f"{error} {advice}") from None

    def by_role(self, values: Mapping[str, Any], place: str) -> dict[str, str]:
        found = {}
        for role, names in {"id": self.id_columns, **self.columns}.items():
            for name in [name for name in names if name in values][:1]:
                found[role] = "" if values[name] is None else str(values[name]).strip()
        if not found["label"]:
            raise StudyError(f"{place}: the label is empty.")
        return found

    def _labels_found(self, rows: Sequence[PlacedValues], source: Source) -> list[str]:
        counts = Counter(plain_label(values["label"]) for _, values in rows)
        if len(counts) > MAX_LABELS:
            raise StudyError(
                f"{source}: has over {MAX_LABELS:,} labels. Check tasks.{self.name}.label_column."
            )
        lone = [row for row in rows if counts[plain_label(row[1]["label"])] == 1]
        for place, values in lone[:3]:
            logger.warning(
                f"{place}: the label {values['label']!r} occurs only here. If it is a slip, mend it; "
                f"tasks.{self.name}.labels makes such slips errors."
            )
        return sorted(counts)

    def _example(self, number: int, place: str, values: Mapping[str, str]) -> Example:
        texts = tuple(values[role] for role in ("text", "pair") if role in values)
        label = self.parse_answer(values["label"], place)
        passage = fingerprint(values.get("group") or texts[0])
        return Example(values.get("id") or str(number), place, texts, (label,), passage)

    def parse_answer(self, given: Any, place: str) -> str:
        label = plain_label(given)
        label = label if label in self.labels else self.aliases.get(label, label)
        if label not in self.labels:
            known = ", ".join(self.labels[:20]) + " ..." * (len(self.labels) > 20)
            raise StudyError(
                f"{place}: {given!r:.60} is not a label of {self.name}, which has {known}."
                f"{suggestion(label, self.labels)}"
            )
        return label

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        if len({example.answers for example in train}) < 2:
            raise StudyError(
                f"{train[0].place}: every training row has this label; a task needs two or more."
            )
        seen = {example.texts for example in train}
        if repeated := [example for example in dev if example.texts in seen]:
            logger.warning(
                f"{repeated[0].place}: this text is also in the training set, as are {len(repeated):,} of "
                f"{len(dev):,} in all. Their scores flatter the model."
            )

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Item]:
        tokens = layout.tokens(text for example in examples for text in example.texts)
        numbers = {label: number for number, label in enumerate(self.labels)}
        items = []
        for index, example in enumerate(examples):
            parts = [tokens[text] for text in example.texts]
            row = layout.single(*parts) if len(parts) == 1 else layout.pair(*parts)
            items.append(Item(index, (row,), (numbers[example.answers[0]],)))
        return items

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import PooledHead

        return PooledHead(width, len(self.labels), recipe)

    def decode(
        self, examples: Sequence[Example], items: Sequence[Item], logits: Sequence[Any]
    ) -> list[Guess]:
        return [Guess(self.labels[int(row.argmax())]) for row in logits]
