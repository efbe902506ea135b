"""The demo's sentiment task: Pang and Lee's sentences from Rotten Tomatoes. It is not SST-2."""

from study.corpus.sources import csv_path, movie_reviews
from study.files.tables import TableRow
from study.tasks.classification import Classification
from study.tasks.sources import Source


class RottenTomatoes(Classification):
    title = "Rotten Tomatoes"
    place = 7
    labels = ("0", "1")
    aliases = {"negative": "0", "positive": "1"}

    def default_source(self, split: str) -> Source | None:
        return csv_path() if split == "train" else None

    def rows(self, source: Source) -> list[TableRow]:
        if source != csv_path():
            return super().rows(source)
        return [
            TableRow(f"{self.title}, sentence {number}", row.values)
            for number, row in enumerate(movie_reviews("rotten_tomatoes"), 1)
        ]


TASK = RottenTomatoes
