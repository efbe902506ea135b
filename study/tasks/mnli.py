"""Matched MNLI, from GLUE's files or the Hub's columns."""

import logging
from collections.abc import Mapping
from typing import Any

from study.files.tables import TableRow
from study.tasks.classification import Classification, plain_label
from study.tasks.sources import Source
from study.tasks.table import Glue, on_the_hub

log = logging.getLogger(__name__)


class Mnli(Glue, Classification):
    title = "MNLI-m"
    place = 2
    shares_name = False
    labels = ("entailment", "neutral", "contradiction")  # the Hub's order
    columns = {
        "text": ("sentence1", "premise"),
        "pair": ("sentence2", "hypothesis"),
        "label": ("gold_label", "label"),
    }
    hub = on_the_hub("mnli", "validation_matched")
    files = {**Glue.files, "dev": ("dev_matched", "validation_matched-00000-of-00001")}
    official_sizes = {"train": 392_702, "dev": 9815}
    split_names = {"train": "train", "dev": "dev-matched"}

    def by_role(self, values: Mapping[str, Any], place: str) -> dict[str, str]:
        """Name a numbered label, but only in the Hub's columns: BERT's code numbers them in another order."""
        found = super().by_role(values, place)
        label = plain_label(found["label"])
        if "premise" in values and label in ("0", "1", "2"):
            found["label"] = Mnli.labels[int(label)]
        return found

    def rows(self, source: Source) -> list[TableRow]:
        rows = super().rows(source)
        agreed = [row for row in rows if row.values["label"] != "-"]
        if len(agreed) < len(rows):
            log.info(
                f"{source}: left out {len(rows) - len(agreed):,} pairs without a gold label, as GLUE does."
            )
        return agreed


TASK = Mnli
