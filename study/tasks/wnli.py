"""WNLI: does a sentence entail one in which its pronoun is spelt out?"""

from study.tasks.classification import Classification
from study.tasks.table import Glue, on_the_hub


class Wnli(Glue, Classification):
    title = "WNLI"
    place = 14
    labels = ("0", "1")
    aliases = {"not_entailment": "0", "entailment": "1"}
    columns = {"text": ("sentence1",), "pair": ("sentence2",), "label": ("label",)}
    hub = on_the_hub("wnli")
    official_sizes = {"train": 635, "dev": 71}


TASK = Wnli
