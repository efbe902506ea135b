"""SQuAD 1.1 and 2.0 with BERT's head, and an unofficial resplit of the 2.0 dev set."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from study.config.finetune import FinetuneSettings
from study.errors import StudyError
from study.tasks.base import Example, Guess, Task
from study.tasks.rows import Layout
from study.tasks.sources import HubSplit, Source
from study.tasks.squad_files import read_squad
from study.tasks.squad_metrics import score_v1, score_v2
from study.tasks.windows import Window, decode_spans, make_windows

if TYPE_CHECKING:
    from study.tasks.heads import Head

logger = logging.getLogger(__name__)
_TEACHES_ABSTAINING = 0.15


class SpanExtraction(Task):
    primary = "f1"

    def read(self, source: Source, split: str) -> list[Example]:
        examples = read_squad(source)
        for example in examples:
            if not (example.answers or self.abstains):
                raise StudyError(
                    f"{example.place}: has no answer, which squad2 allows but {self.name} does not."
                )
        return examples

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        reported = {example.passage: example for example in reversed(dev)}
        if leaked := [example for example in train if example.passage in reported]:
            raise StudyError(
                f"{leaked[0].place}: its paragraph is also in the reported split, at "
                f"{reported[leaked[0].passage].place}. {len({each.passage for each in leaked}):,} paragraphs "
                "are in both, so the scores would mean nothing. Train on other articles."
            )

    def encode(self, examples: Sequence[Example], layout: Layout) -> list[Window]:
        return make_windows(examples, layout)

    def head(self, width: int, recipe: FinetuneSettings) -> "Head":
        from study.tasks.heads import SpanHead

        return SpanHead(width)

    def decode(
        self, examples: Sequence[Example], items: Sequence[Window], logits: Sequence[Any]
    ) -> list[Guess]:
        return decode_spans(examples, items, logits)

    def score(self, example: Example, answer: str) -> dict[str, float]:
        if not self.abstains:
            return score_v1(answer, example.answers)
        scores = score_v2(answer, example.answers)
        if example.answers:
            return scores | {f"{metric}-answerable": score for metric, score in scores.items()}
        return scores | {"f1-unanswerable": scores["f1"]}


class Squad1(SpanExtraction):
    title = "SQuAD 1.1"
    hub = {
        "train": HubSplit("rajpurkar/squad", None, "train"),
        "dev": HubSplit("rajpurkar/squad", None, "validation"),
    }
    files = {
        "train": ("train-v1.1", "train-00000-of-00001"),
        "dev": ("dev-v1.1", "validation-00000-of-00001"),
    }
    folders = ("squad",)
    official_sizes = {"train": 87_599, "dev": 10_570}


class Squad2(SpanExtraction):
    title = "SQuAD 2.0"
    abstains = True
    hub = {
        "train": HubSplit("rajpurkar/squad_v2", None, "train"),
        "dev": HubSplit("rajpurkar/squad_v2", None, "validation"),
    }
    files = {
        "train": ("train-v2.0", "train-00000-of-00001", "train-v2.0-subset"),
        "dev": ("dev-v2.0", "validation-00000-of-00001"),
    }
    folders = ("squad_v2", "squad")
    official_sizes = {"train": 130_319, "dev": 11_873}

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:
        super().check(train, dev)
        if {"train": len(train), "dev": len(dev)} == Squad2Resplit.official_sizes:
            raise StudyError(
                f"{self.name}: these files are the unofficial resplit, whose scores must not pass for "
                "SQuAD 2.0's. Use the task squad2-resplit."
            )
        if (share := sum(not example.answers for example in train) / len(train)) < _TEACHES_ABSTAINING:
            logger.warning(
                f"{self.name}: only {share:.0%} of the training questions are unanswerable, against a third "
                "of the official ones, so they can hardly teach abstaining. Consider the task squad2-resplit."
            )


class Squad2Resplit(SpanExtraction):
    """Trains on 26 articles of the official dev set and reports the other nine."""

    title = "SQuAD 2.0 (unofficial resplit)"
    abstains = True
    hub = dict.fromkeys(("train", "dev"), Squad2.hub["dev"])
    files = {split: (f"unofficial-resplit-{split}", *Squad2.files["dev"]) for split in ("train", "dev")}
    folders = ("squad2", *Squad2.folders)
    official_sizes = {"train": 8943, "dev": 2930}
    split_names = {"train": "unofficial-resplit-train", "dev": "unofficial-resplit-dev"}
    reported_articles = (
        *("1973_oil_crisis", "Amazon_rainforest", "Construction", "Economic_inequality", "Normans"),
        *("French_and_Indian_War", "Harvard_University", "Oxygen", "Scottish_Parliament"),
    )

    def read(self, source: Source, split: str) -> list[Example]:
        """Given the whole official dev set, take this split's articles from it."""
        examples = super().read(source, split)
        if len(examples) != Squad2.official_sizes["dev"]:
            return examples
        return [each for each in examples if (each.document in self.reported_articles) == (split == "dev")]
