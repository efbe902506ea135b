"""SQuAD 2.0, in which a third of the training questions have no answer."""

import logging
from collections.abc import Sequence

from study.errors import StudyError
from study.tasks.base import Example
from study.tasks.sources import HubSplit
from study.tasks.squad import SpanExtraction

RESPLIT_SIZES = {"train": 8943, "dev": 2930}
_TEACHES_ABSTAINING = 0.15

log = logging.getLogger(__name__)


class Squad2(SpanExtraction):
    title = "SQuAD 2.0"
    place = 4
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
        if {"train": len(train), "dev": len(dev)} == RESPLIT_SIZES:
            raise StudyError(
                f"{self.name}: these files are the unofficial resplit, whose scores must not pass for "
                "SQuAD 2.0's. Use the task squad2-resplit."
            )
        if (share := sum(not example.answers for example in train) / len(train)) < _TEACHES_ABSTAINING:
            log.warning(
                f"{self.name}: only {share:.0%} of the training questions are unanswerable, against a third "
                "of the official ones, so they can hardly teach abstaining. Consider the task squad2-resplit."
            )


TASK = Squad2
