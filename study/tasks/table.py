"""What classification and regression share: one text or a pair, and a label, in each row of a table."""

import itertools
import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from analysis.scores.words import quoted
from study.config.finetune import TaskSettings
from study.errors import StudyError
from study.files.tables import MissingColumn, TableRow
from study.tasks.base import Example, Misleading, Task, fingerprint
from study.tasks.columns import check_columns
from study.tasks.rows import Item, Layout, Row
from study.tasks.sources import HubSplit, Source, parts_of, records

ROLES = ("text", "pair", "label", "id", "group")  # of a table's columns

log = logging.getLogger(__name__)


class TableTask(Task):
    # For each role, the names that its column may have. A `tasks.NAME.ROLE_column` setting replaces them.
    columns: Mapping[str, Sequence[str]] = {
        "text": ("text", "sentence", "review", "content"),
        "label": ("label", "class", "category", "sentiment", "target", "score", "labels"),
    }
    id_columns: Sequence[str] = ()  # used if the file has one
    quoted_tsv = True  # false if a quotation mark in a TSV file is always text

    def __init__(self, name: str, settings: TaskSettings) -> None:
        super().__init__(name, settings)
        given = {role: getattr(settings, f"{role}_column") for role in ROLES}
        self.columns = {**self.columns, **{role: (column,) for role, column in given.items() if column}}

    def read(self, source: Source, split: str) -> list[Example]:
        rows = self.rows(source)
        labels = {values["label"] for _, values in rows}
        lacking = self.without_gold(labels - {""}, source) | labels & {""}
        labelled = {number: row for number, row in enumerate(rows) if row[1]["label"] not in lacking}
        if lacking:
            if not labelled:
                raise StudyError(f"{source}: no row has a gold label, only {quoted(sorted(lacking))}.")
            self.unlabelled += (count := len(rows) - len(labelled))
            log.info(f"{source}: left out {count:,} rows without a gold label ({quoted(sorted(lacking))}).")
        if labelled:
            self.survey_labels(list(labelled.values()), source)
        examples = [self._example(number, place, values) for number, (place, values) in labelled.items()]
        if blank := [example for example in examples if not all(example.texts)]:
            if len(blank) == len(examples):
                raise StudyError(f"{blank[0].place}: the text is empty, as in every row.")
            log.warning(f"{blank[0].place}: the text is empty, as in {len(blank):,} rows in all. They count.")
        return examples

    @abstractmethod
    def without_gold(self, labels: Set[str], source: Source) -> set[str]:
        """Those of a file's labels that mark a row as having none, as -1 does in many data sets."""

    @abstractmethod
    def survey_labels(self, rows: Sequence[TableRow], source: Source) -> None:
        """Learn or check what no single label shows, before any is parsed."""

    def rows(self, source: Source) -> list[TableRow]:
        """Each row's place, and its values by role."""
        rows = self.first_rows(source, None)
        is_named = self.settings.text_column and self.settings.label_column
        if rows and type(self).columns == TableTask.columns and not is_named:  # so they are guessed
            for part in parts_of(source):
                if isinstance(part, Path):
                    check_columns(part, self.name, self.settings, self.columns)
        return rows

    def first_rows(self, source: Source, limit: int | None) -> list[TableRow]:
        required, encoding = list(self.columns.values()), self.settings.encoding
        found = records(source, required, self.id_columns, quoting=self.quoted_tsv, encoding=encoding)
        try:
            return [
                TableRow(place, self.by_role(values, place))
                for place, values in itertools.islice(found, limit)
            ]
        except MissingColumn as error:
            roles = ", ".join(f"tasks.{self.name}.{role}_column" for role in self.columns)
            raise StudyError(
                f"{error} Name the columns with {roles}. In a file without a header, give each of these as a "
                "number, counted from 1."
            ) from None

    def by_role(self, values: Mapping[str, Any], place: str) -> dict[str, str]:
        """One row's cells as text, by role instead of by column."""
        found = {}
        for role, names in {"id": self.id_columns, **self.columns}.items():
            if name := next((name for name in names if name in values), None):
                if isinstance(values[name], list | dict):
                    raise Misleading(
                        f"{place}: '{name}' holds a list, and several labels to a text are not supported. If "
                        f"it has an entry for each word, set tasks.{self.name}.kind=tagging."
                    )
                found[role] = "" if values[name] is None else str(values[name]).strip()
        return found

    def _example(self, number: int, place: str, values: Mapping[str, str]) -> Example:
        texts = tuple(values[role] for role in ("text", "pair") if role in values)
        label = self.parse_answer(values["label"], place)
        passage = fingerprint(values.get("group") or texts[0])
        return Example(values.get("id") or str(number), place, texts, (label,), passage)

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        if len({example.answers for example in train}) < 2:
            raise StudyError(
                f"{train[0].place}: every training row has this label; a task needs two or more."
            )

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Item]:
        tokens = layout.tokens(text for example in examples for text in example.texts)
        items = []
        for index, example in enumerate(examples):
            parts = [tokens[text] for text in example.texts]
            row = layout.single(*parts) if len(parts) == 1 else layout.pair(*parts)
            items.append(self.item_for(index, row, example.answers[0]))
        return items

    @abstractmethod
    def item_for(self, index: int, row: Row, answer: str) -> Item: ...


class Glue(TableTask):
    """What GLUE's tasks share: their files' names, and TSV without quoting."""

    id_columns = ("idx", "index")
    quoted_tsv = False
    shares_name = True
    files = {"train": ("train", "train-00000-of-00001"), "dev": ("dev", "validation-00000-of-00001")}


def on_the_hub(subset: str, dev: str = "validation") -> dict[str, HubSplit]:
    """Where the Hub has a GLUE task's splits."""
    return {"train": HubSplit("nyu-mll/glue", subset, "train"), "dev": HubSplit("nyu-mll/glue", subset, dev)}
