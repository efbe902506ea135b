"""STS-B: how alike in meaning are two sentences?"""

from study.tasks.regression import Regression
from study.tasks.table import Glue, on_the_hub


class Stsb(Glue, Regression):
    title = "STS-B"
    place = 10
    label_range = (0, 5)
    columns = {"text": ("sentence1",), "pair": ("sentence2",), "label": ("score", "label")}
    hub = on_the_hub("stsb")
    folders = ("sts-b",)
    official_sizes = {"train": 5749, "dev": 1500}


TASK = Stsb
