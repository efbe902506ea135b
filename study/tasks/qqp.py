"""QQP: do two questions from Quora ask the same?"""

from analysis.stats.set_metrics import F1
from study.tasks.classification import Classification
from study.tasks.table import Glue, on_the_hub


class Qqp(Glue, Classification):
    title = "QQP"
    place = 12
    primary = "f1"
    set_metrics = {"f1": F1}
    labels = ("0", "1")
    aliases = {"not_duplicate": "0", "duplicate": "1"}
    columns = {"text": ("question1",), "pair": ("question2",), "label": ("is_duplicate", "label")}
    id_columns = ("idx", "id")
    hub = on_the_hub("qqp")
    official_sizes = {"train": 363_846, "dev": 40_430}


TASK = Qqp
