"""B comes from A's own document, at least half a row away, so the topic is the same and only nearness tells.

The price: a boundary in a document shorter than about a row has no such B, and is left out.
"""

from typing import Any

import numpy as np

from study.corpus.indexes import search
from study.negatives.base import Negative, Text


class SameDocument(Negative):
    title = "same document"
    false_pair = "B comes from a distant part of the same document"
    limits_boundaries = True
    boundaries = "distant"
    place = 3

    def __init__(self, name: str, text: Text, settings: Any) -> None:
        super().__init__(name, text, settings)
        self.gap = text.half_row

    def usable(self, first: np.ndarray, cut: np.ndarray) -> np.ndarray:
        _, early_count, _, late_count = self._distant(first, cut)
        return early_count + late_count > 0

    def draw(self, first: np.ndarray, cut: np.ndarray, rng: np.random.Generator, tries: int) -> np.ndarray:
        _, where = rng.random((2, len(first), tries))
        early, early_count, late, late_count = (part[:, None] for part in self._distant(first, cut))
        place = (where * (early_count + late_count)).astype(np.int64)
        return self.starts[np.where(place < early_count, early + place, late + place - early_count)]

    def _distant(self, first: np.ndarray, cut: np.ndarray) -> tuple[np.ndarray, ...]:
        """The runs of starts before and after A at which a B stays `gap` tokens clear of it."""
        offsets, documents = self.split.sentence_starts, self.document_of(first)
        too_near = search(offsets, offsets[first] - self.gap - self.text.longest_b, "right")
        clear_again = search(offsets, offsets[cut] + self.gap)
        early_stop, late = search(self.starts, np.stack([too_near, clear_again]))
        early, late_stop = self.starts_before[documents], self.starts_before[documents + 1]
        return early, np.maximum(early_stop - early, 0), late, np.maximum(late_stop - late, 0)


NEGATIVE = SameDocument
