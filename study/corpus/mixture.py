"""The sources of a store. In each split, one source's documents follow another's."""

import numpy as np

from study.corpus.indexes import indexed, pieces
from study.corpus.store import Corpus, Split


class Source(Corpus):
    """One source of a store, as a corpus whose offsets begin at 0."""

    def __init__(self, whole: Corpus, number: int) -> None:
        vars(self).update(vars(whole), _splits={}, sources={})
        self.whole, self.number = whole, number
        self.name = list(whole.sources or [whole.name])[number]

    def __reduce__(self) -> tuple[type["Source"], tuple[Corpus, int]]:
        return Source, (self.whole, self.number)

    def documents(self, split: str) -> range:
        """Its documents' numbers in the whole split."""
        counts = [each[split] for each in self.whole.sources.values()]
        starts = np.cumsum([0, *(counts or [len(self.whole.split(split).document_starts) - 1])])
        return range(*starts[self.number : self.number + 2])

    def token_offset(self, split: str) -> int:
        whole = self.whole.split(split)
        return int(whole.sentence_starts[whole.document_starts[self.documents(split).start]])

    @property
    def training_tokens(self) -> int:
        whole = self.whole.split("train")
        stop = whole.sentence_starts[whole.document_starts[self.documents("train").stop]]
        return int(stop) - self.token_offset("train")

    def split(self, name: str) -> Split:
        if name not in self._splits:
            whole, documents = self.whole.split(name), self.documents(name)
            starts = whole.document_starts[documents.start : documents.stop + 1]
            sentences = slice(starts[0], starts[-1])
            offsets = whole.sentence_starts[starts[0] : starts[-1] + 1]
            assert whole.paragraph_starts is not None
            self._splits[name] = part = Split(
                whole.tokens[offsets[0] : offsets[-1]],
                indexed(
                    whole,
                    "sources",
                    self.number,
                    lambda: (offsets[at] - offsets[0] for at in pieces(len(offsets))),
                ),
                starts - starts[0],
                whole.paragraph_starts[sentences],
                whole.texts and whole.texts[sentences],
            )
            object.__setattr__(part, "indexes", whole.indexes and whole.indexes / f"source-{self.number}")
        return self._splits[name]


def sources_of(corpus: Corpus) -> list[Source]:
    """A mixture's sources in the order of `corpus.sources`. Any other corpus is its own only source."""
    return [Source(corpus, number) for number in range(len(corpus.sources) or 1)]


def first_source(corpus: Corpus) -> Corpus:
    """The text that pairs are probed on. A negative from another source would be told by its style."""
    return Source(corpus, 0) if corpus.sources else corpus
