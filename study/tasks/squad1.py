"""SQuAD 1.1, in which every question has an answer."""

from study.tasks.sources import HubSplit
from study.tasks.squad import SpanExtraction


class Squad1(SpanExtraction):
    title = "SQuAD 1.1"
    place = 3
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


TASK = Squad1
