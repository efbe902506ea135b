"""RTE: does a passage entail a sentence?"""

from study.tasks.classification import Classification
from study.tasks.table import Glue, on_the_hub


class Rte(Glue, Classification):
    title = "RTE"
    place = 11
    labels = ("entailment", "not_entailment")
    aliases = {"0": "entailment", "1": "not_entailment"}  # as on the Hub
    columns = {"text": ("sentence1", "premise"), "pair": ("sentence2", "hypothesis"), "label": ("label",)}
    hub = on_the_hub("rte")
    official_sizes = {"train": 2490, "dev": 277}


TASK = Rte
