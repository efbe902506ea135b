"""An unofficial resplit of SQuAD 2.0's dev set, for when its training set is not at hand."""

from study.tasks.base import Example
from study.tasks.sources import Source
from study.tasks.squad import SpanExtraction
from study.tasks.squad2 import RESPLIT_SIZES, Squad2


class Squad2Resplit(SpanExtraction):
    """Trains on 26 articles of the official dev set and reports the other nine."""

    title = "SQuAD 2.0 (unofficial resplit)"
    place = 5
    abstains = True
    hub = dict.fromkeys(("train", "dev"), Squad2.hub["dev"])
    files = {split: (f"unofficial-resplit-{split}", *Squad2.files["dev"]) for split in ("train", "dev")}
    folders = ("squad2", *Squad2.folders)
    official_sizes = RESPLIT_SIZES
    split_names = {"train": "unofficial-resplit-train", "dev": "unofficial-resplit-dev"}
    reported_articles = (
        *("1973_oil_crisis", "Amazon_rainforest", "Construction", "Economic_inequality", "Normans"),
        *("French_and_Indian_War", "Harvard_University", "Oxygen", "Scottish_Parliament"),
    )

    def read(self, source: Source, split: str) -> list[Example]:
        """Given the whole official dev set, take this split's articles from it."""
        examples = super().read(source, split)
        if len(examples) != Squad2.official_sizes["dev"]:
            return examples
        return [each for each in examples if (each.document in self.reported_articles) == (split == "dev")]


TASK = Squad2Resplit
