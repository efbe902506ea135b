"""What GLUE's tasks share: their place on the Hub, their files' names, and TSV without quoting."""

from study.tasks.sources import HubSplit
from study.tasks.table import TableTask


def on_the_hub(subset: str, dev: str = "validation") -> dict[str, HubSplit]:
    return {"train": HubSplit("nyu-mll/glue", subset, "train"), "dev": HubSplit("nyu-mll/glue", subset, dev)}


class Glue(TableTask):
    id_columns = ("idx", "index")
    quoted_tsv = False
    files = {"train": ("train", "train-00000-of-00001"), "dev": ("dev", "validation-00000-of-00001")}
