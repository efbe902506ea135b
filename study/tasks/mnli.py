"""Matched MNLI, from GLUE's files or the Hub's columns."""

from collections.abc import Mapping
from typing import Any

from study.tasks.classification import Classification, plain_label
from study.tasks.table import Glue, on_the_hub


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


TASK = Mnli
