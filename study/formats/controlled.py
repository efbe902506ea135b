"""Pairs in which neither length nor truncation tells the label.

A unit is a sentence boundary. Whole sentences fill half the room on each side of it. A false B is filled by
the same rule, and is the closest in length to the true B among a few draws. The price: rows are about 70%
full, and a sentence longer than half the room loses its end, on whichever side it stands.
With `input.paragraphs`, only some boundaries are units, and no segment runs past the end of its paragraph.
"""

import numpy as np

from study.config.pretraining import InputSettings
from study.corpus.store import Split
from study.formats.negatives import Negatives
from study.formats.rows import Draw, Rows, long_sentence_notes, pair_rows

LENGTH_MATCHING_TRIES = 8


def sentence_boundaries(split: Split) -> np.ndarray:
    """The sentences that have a predecessor in their document."""
    inside = np.ones(len(split.sentence_starts), bool)
    inside[split.document_starts] = False
    return np.flatnonzero(inside)


class ControlledPairs:
    def __init__(self, split: Split, settings: InputSettings, *, single_sentences: bool = False) -> None:
        self.split, self.kind, self.single_sentences = split, settings.negatives, single_sentences
        self.half = (settings.max_length - 3) // 2
        self.boundaries, self._walls = sentence_boundaries(split), split.document_starts
        if settings.paragraphs != "ignored":
            assert split.paragraph_starts is not None
            between = split.paragraph_starts[self.boundaries]
            self._walls = np.union1d(self._walls, self.boundaries[between])
            self.boundaries = self.boundaries[between == (settings.paragraphs == "between")]
        self.negatives = Negatives(split, self.boundaries, gap=self.half, longest_b=self.half)
        if settings.boundaries == "distant":
            self.boundaries = self.boundaries[self.has_distant(self.boundaries)]

    def __len__(self) -> int:
        return len(self.boundaries)

    def has_distant(self, boundaries: np.ndarray) -> np.ndarray:
        return self.negatives.has_distant(self._fill_back(boundaries), boundaries)

    def rows(self, draw: Draw) -> Rows:
        return self.at(self.boundaries[draw.units], draw.false, self.kind, draw.rng)

    def at(self, boundaries: np.ndarray, false: np.ndarray, kind: str, rng: np.random.Generator) -> Rows:
        """One pair at each boundary: the true one, or where `false` holds a negative of this kind."""
        first = self._fill_back(boundaries)
        a, b = self._segment(first, boundaries), self._segment(boundaries, self._fill_on(boundaries))
        if kind == "swapped":
            return pair_rows(np.where(false, b, a), np.where(false, a, b), false)
        if false.any():
            starts = self.negatives.draw(kind, first[false], boundaries[false], rng, LENGTH_MATCHING_TRIES)
            tried = self._segment(starts, self._fill_on(starts))
            closest = np.abs(_size(tried) - _size(b[:, false])[:, None]).argmin(1)
            b[:, false] = tried[:, np.arange(len(closest)), closest]
        return pair_rows(a, b, false)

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
