"""CoLA: is a sentence acceptable English? GLUE's files have no header."""

from analysis.stats.set_metrics import MATTHEWS
from study.tasks.classification import Classification
from study.tasks.table import Glue, on_the_hub


class Cola(Glue, Classification):
    title = "CoLA"
    place = 8
    primary = "matthews"
    set_metrics = {"matthews": MATTHEWS}
    labels = ("0", "1")
    aliases = {"unacceptable": "0", "acceptable": "1"}
    columns = {"text": ("sentence", "text", "4"), "label": ("label", "2")}
    hub = on_the_hub("cola")
    official_sizes = {"train": 8551, "dev": 1043}


TASK = Cola
