"""SST-2 and matched MNLI, from GLUE's files or the Hub's columns."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from study.tasks.base import Example, fingerprint
from study.tasks.classification import Classification, plain_label
from study.tasks.sources import HubSplit, PlacedValues, Source

logger = logging.getLogger(__name__)


class Sst2(Classification):
    title = "SST-2"
    labels = ("0", "1")
    aliases = {"negative": "0", "positive": "1"}
    columns = {"text": ("sentence", "text"), "label": ("label",)}
    id_columns = ("idx", "index")
    quoted_tsv = False
    hub = {
        "train": HubSplit("nyu-mll/glue", "sst2", "train"),
        "dev": HubSplit("nyu-mll/glue", "sst2", "validation"),
    }
    files = {"train": ("train", "train-00000-of-00001"), "dev": ("dev", "validation-00000-of-00001")}
    folders = ("sst-2",)
    official_sizes = {"train": 67_349, "dev": 872}

    def read(self, source: Source, split: str) -> list[Example]:
        """Training rows are phrases of sentences. Each joins its sentence, or validation would see them."""
        examples = super().read(source, split)
        if split != "train":
            return examples
        whole = containing_texts([example.texts[0] for example in examples])
        return [dataclasses.replace(each, passage=fingerprint(whole[each.texts[0]])) for each in examples]


def containing_texts(texts: Sequence[str]) -> dict[str, str]:
    """For each text, the longest one that holds it as a run of whole words."""
    holders: dict[str, list[str]] = defaultdict(list)  # by word, the texts that lie inside no other
    whole = {}
    for text in sorted(set(texts), key=lambda text: (-len(text), text)):
        candidates = min((holders[word] for word in text.split()), key=len, default=[])
        whole[text] = next((other for other in candidates if f" {text} " in f" {other} "), text)
        if whole[text] == text:
            for word in set(text.split()):
                holders[word].append(text)
    return whole


class Mnli(Classification):
    title = "MNLI-m"
    labels = ("entailment", "neutral", "contradiction")  # the Hub's order
    columns = {
        "text": ("sentence1", "premise"),
        "pair": ("sentence2", "hypothesis"),
        "label": ("gold_label", "label"),
    }
    id_columns = ("idx", "index")
    quoted_tsv = False
    hub = {
        "train": HubSplit("nyu-mll/glue", "mnli", "train"),
        "dev": HubSplit("nyu-mll/glue", "mnli", "validation_matched"),
    }
    files = {
        "train": ("train", "train-00000-of-00001"),
        "dev": ("dev_matched", "validation_matched-00000-of-00001"),
    }
    official_sizes = {"train": 392_702, "dev": 9815}
    split_names = {"train": "train", "dev": "dev-matched"}

    def by_role(self, values: Mapping[str, Any], place: str) -> dict[str, str]:
        """Only the Hub's columns may number the labels: BERT's code numbers them in another order."""
        found = super().by_role(values, place)
        label = plain_label(found["label"])
        if "premise" in values and label in ("0", "1", "2"):
            found["label"] = Mnli.labels[int(label)]
        return found

    def rows(self, source: Source) -> list[PlacedValues]:
        rows = super().rows(source)
        agreed = [(place, values) for place, values in rows if values["label"] != "-"]
        if len(agreed) < len(rows):
            logger.info(
                f"{source}: left out {len(rows) - len(agreed):,} pairs without a gold label, as GLUE does."
            )
        return agreed
