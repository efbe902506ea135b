"""MNLI, scored on the genres that its training set lacks."""

from study.tasks.mnli import Mnli
from study.tasks.table import on_the_hub


class MnliMismatched(Mnli):
    title = "MNLI-mm"
    place = 15
    shares_name = True
    hub = on_the_hub("mnli", "validation_mismatched")
    files = {**Mnli.files, "dev": ("dev_mismatched", "validation_mismatched-00000-of-00001")}
    folders = ("mnli",)
    official_sizes = {**Mnli.official_sizes, "dev": 9832}
    split_names = {"train": "train", "dev": "dev-mismatched"}


TASK = MnliMismatched
