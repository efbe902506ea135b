"""Where a false B begins, for each kind of negative that takes it from elsewhere."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from study.corpus.store import Split
from study.errors import StudyError
from study.formats.rows import documents_of

if TYPE_CHECKING:
    from study.formats.neighbours import Neighbours


class Negatives:
    """Draws the first sentence of a false B for an A that holds the sentences `first` up to `cut`.

    In the controlled construction a false B starts, like a true one, at one of the `boundaries`, and each is
    equally likely. Without them it follows the papers' code: a document first, then any of its sentences.
    """

    def __init__(self, split: Split, boundaries: np.ndarray | None, *, gap: int, longest_b: int) -> None:
        self.split, self.controlled, self.gap, self.longest_b = split, boundaries is not None, gap, longest_b
        self._starts = np.arange(split.document_starts[-1]) if boundaries is None else boundaries
        self._before = np.searchsorted(self._starts, split.document_starts)
        self._counts = np.diff(self._before)
        self._documents = np.flatnonzero(self._counts)

    def draw(
        self, kind: str, first: np.ndarray, cut: np.ndarray, rng: np.random.Generator, tries: int = 1
    ) -> np.ndarray:
        """[rows, tries] sentences."""
        documents = documents_of(self.split, first)[:, None]
        which, where = rng.random((2, len(first), tries))
        if kind == "same-document":
            early, early_count, late, late_count = (part[:, None] for part in self._distant(first, cut))
            place = (where * (early_count + late_count)).astype(np.int64)
            return self._starts[np.where(place < early_count, early + place, late + place - early_count)]
        if len(self._documents) < 2:
            raise StudyError(f"input.negatives={kind} needs at least two documents to draw pairs from.")
        if kind == "similar-document":
            near = self._neighbours.of(documents[:, 0])
            others = np.take_along_axis(near, (which * near.shape[1]).astype(np.int64), axis=1)
        elif self.controlled:
            place = (which * (self._before[-1] - self._counts[documents])).astype(np.int64)
            place += (place >= self._before[documents]) * self._counts[documents]
            others = np.searchsorted(self._before, place, "right") - 1
        else:
            others = (which * (len(self._counts) - 1)).astype(np.int64)
            others += others >= documents
        return self._starts[self._before[others] + (where * self._counts[others]).astype(np.int64)]

    def has_distant(self, first: np.ndarray, cut: np.ndarray) -> np.ndarray:
        _, early_count, _, late_count = self._distant(first, cut)
        return early_count + late_count > 0

    def _distant(self, first: np.ndarray, cut: np.ndarray) -> tuple[np.ndarray, ...]:
        """The runs of starts before and after A at which a B stays `gap` tokens clear of it."""
        offsets, documents = self.split.sentence_starts, documents_of(self.split, first)
        too_near = np.searchsorted(offsets, offsets[first] - self.gap - self.longest_b, "right")
        clear_again = np.searchsorted(offsets, offsets[cut] + self.gap)
        early_stop, late = np.searchsorted(self._starts, [too_near, clear_again])
        early, late_stop = self._before[documents], self._before[documents + 1]
        return early, np.maximum(early_stop - early, 0), late, np.maximum(late_stop - late, 0)

    @cached_property
    def _neighbours(self) -> "Neighbours":
        from study.formats.neighbours import Neighbours  # scipy is slow to import

        return Neighbours(self.split, self._documents)
