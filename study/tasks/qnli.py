"""QNLI: does a sentence hold the answer to a question?"""

from study.tasks.classification import Classification
from study.tasks.table import Glue, on_the_hub


class Qnli(Glue, Classification):
    title = "QNLI"
    place = 13
    labels = ("entailment", "not_entailment")
    aliases = {"0": "entailment", "1": "not_entailment"}  # as on the Hub
    columns = {"text": ("question",), "pair": ("sentence",), "label": ("label",)}
    hub = on_the_hub("qnli")
    official_sizes = {"train": 104_743, "dev": 5463}


TASK = Qnli
