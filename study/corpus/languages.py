"""Finds the language of a corpus's documents with py3langid, for the sentence splitter."""

from collections import Counter
from collections.abc import Iterable

import py3langid

CHARACTERS = 1000  # of each document
LEAST_SHARE = 0.05  # of the sample; a rarer language is more likely a misjudged title or table


class Languages:
    """The languages of a sample. Where there are several, each document gets the likeliest of them."""

    def __init__(self, sample: Iterable[str]) -> None:
        sizes: Counter[str] = Counter()
        for text in (document[:CHARACTERS] for document in sample):
            sizes[_ranked(text)[0]] += len(text)
        shares = [(code, size / sizes.total()) for code, size in sizes.most_common()]
        self.shares = {code: share for code, share in shares if share >= LEAST_SHARE} or dict(shares[:1])

    def of(self, document: str) -> str:
        if len(self.shares) == 1:
            return next(iter(self.shares))
        return next(code for code in _ranked(document[:CHARACTERS]) if code in self.shares)

    def __str__(self) -> str:
        if len(self.shares) == 1:
            return f"The language is {self.of('')}; corpus.language changes that."
        listed = ", ".join(f"{code} ({share:.0%})" for code, share in self.shares.items())
        return f"Each document is split as one of the languages {listed}; corpus.language changes that."


def _ranked(text: str) -> list[str]:
    """Those with two-letter codes. The others, such as Nigerian Pidgin, draw text away from their kin."""
    return [code for code, _ in py3langid.rank(text) if len(code) == 2]
