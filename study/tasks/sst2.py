"""SST-2, from GLUE's files or the Hub's columns."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from study.tasks.base import Example, fingerprint
from study.tasks.classification import Classification
from study.tasks.sources import Source
from study.tasks.table import Glue, on_the_hub


class Sst2(Glue, Classification):
    title = "SST-2"
    place = 1
    shares_name = False
    labels = ("0", "1")
    aliases = {"negative": "0", "positive": "1"}
    columns = {"text": ("sentence", "text"), "label": ("label",)}
    hub = on_the_hub("sst2")
    folders = ("sst-2",)
    official_sizes = {"train": 67_349, "dev": 872}

    def read(self, source: Source, split: str) -> list[Example]:
        """Read a split. A training phrase joins its sentence's cluster, or validation would see its words."""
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


TASK = Sst2
