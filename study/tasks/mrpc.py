"""MRPC: are two sentences from the news paraphrases?"""

from analysis.stats.set_metrics import F1
from study.tasks.classification import Classification
from study.tasks.table import Glue, on_the_hub


class Mrpc(Glue, Classification):
    title = "MRPC"
    place = 9
    primary = "f1"
    set_metrics = {"f1": F1}
    labels = ("0", "1")
    aliases = {"not_equivalent": "0", "equivalent": "1"}
    columns = {
        "text": ("#1 String", "sentence1"),
        "pair": ("#2 String", "sentence2"),
        "label": ("Quality", "label"),
    }
    hub = on_the_hub("mrpc")
    official_sizes = {"train": 3668, "dev": 408}


TASK = Mrpc
