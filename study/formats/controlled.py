"""Pairs in which length and truncation tell little of the label.

A unit is a sentence boundary. Whole sentences fill half the room on each side of it. A false B is filled by
the same rule, and is the closest in length to the true B among `input.length_tries` draws. The price: rows
are about 70% full, and a sentence longer than half the room loses its end, on whichever side it stands.
With `input.paragraphs`, only some boundaries are units, and no segment runs past the end of its paragraph.
"""

import numpy as np

from study.corpus.store import Split
from study.formats.rows import Draw, Rows, RowSettings, long_sentence_notes, pair_rows
from study.negatives.base import Negative, Text


def sentence_boundaries(split: Split) -> np.ndarray:
    """The sentences that have a predecessor in their document."""
    inside = np.ones(len(split.sentence_starts), bool)
    inside[split.document_starts] = False
    return np.flatnonzero(inside)


class ControlledPairs:
    def __init__(self, split: Split, settings: RowSettings, *, single_sentences: bool = False) -> None:
        self.split, self.settings, self.single_sentences = split, settings, single_sentences
        self.half = (settings.max_length - 3) // 2
        self.boundaries, self._walls = sentence_boundaries(split), split.document_starts
        if settings.paragraphs != "ignored":
            assert split.paragraph_starts is not None
            between = split.paragraph_starts[self.boundaries]
            self._walls = np.union1d(self._walls, self.boundaries[between])
            self.boundaries = self.boundaries[between == (settings.paragraphs == "between")]
        self._text = Text(split, self.boundaries, self.half, longest_b=self.half)
        self._negatives = settings.negatives_in(self._text)
        if settings.limited_by:
            self.boundaries = self.boundaries[self.usable(self.boundaries, settings)]

    def __len__(self) -> int:
        return len(self.boundaries)

    def usable(self, boundaries: np.ndarray, settings: RowSettings) -> np.ndarray:
        return settings.usable(self._text, self._fill_back(boundaries), boundaries)

    def rows(self, draw: Draw) -> Rows:
        return self.at(self.boundaries[draw.units], draw.labels, draw.rng)

    def at(self, boundaries: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Rows:
        """One pair at each boundary: the true one at label 0, or else one of that label's negative."""
        first = self._fill_back(boundaries)
        a, b = self._segment(first, boundaries), self._segment(boundaries, self._fill_on(boundaries))
        for label, negative in enumerate(self._negatives, 1):
            false = labels == label
            if negative.swaps:
                a[:, false], b[:, false] = b[:, false], a[:, false]
            elif false.any():
                b[:, false] = self._false_b(negative, first[false], boundaries[false], b[:, false], rng)
        return pair_rows(a, b, labels)

    def _false_b(
        self,
        negative: Negative,
        first: np.ndarray,
        cut: np.ndarray,
        true: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        starts, first = negative.checked_draw(first, cut, rng, self.settings.length_tries), first[:, None]
        stops = self._fill_on(starts)
        tried = self._segment(starts, np.where(starts < first, np.minimum(stops, first), stops))  # not into A
        closest = np.abs(_size(tried) - _size(true)[:, None]).argmin(1)
        return tried[:, np.arange(len(closest)), closest]

    def notes(self) -> list[str]:
        notes = long_sentence_notes(self.split, self.half)
        if lone := int((np.diff(self.split.document_starts) == 1).sum()):
            notes.append(f"{lone:,} documents of one sentence give no pair and are left out.")
        return notes

    def _fill_back(self, stops: np.ndarray) -> np.ndarray:
        if self.single_sentences:
            return stops - 1
        offsets = self.split.sentence_starts
        wall = self._walls[np.searchsorted(self._walls, stops) - 1]
        return np.clip(np.searchsorted(offsets, offsets[stops] - self.half), wall, stops - 1)

    def _fill_on(self, firsts: np.ndarray) -> np.ndarray:
        if self.single_sentences:
            return firsts + 1
        offsets = self.split.sentence_starts
        wall = self._walls[np.searchsorted(self._walls, firsts, "right")]
        fitting = np.searchsorted(offsets, offsets[firsts] + self.half, "right") - 1
        return np.clip(fitting, firsts + 1, wall)

    def _segment(self, firsts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        start, stop = self.split.sentence_starts[firsts], self.split.sentence_starts[stops]
        return np.stack([start, np.minimum(stop, start + self.half), stop - start > self.half])


def _size(segment: np.ndarray) -> np.ndarray:
    """Length, with a cut segment counted as one longer, so that truncation is matched too."""
    return segment[1] - segment[0] + segment[2]
