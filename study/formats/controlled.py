"""Pairs in which length and truncation tell little of the label.

A unit is a sentence boundary. Whole sentences fill half the room on each side of it. A false B is filled by
the same rule, and is the closest in length to the true B among `input.length_tries` draws. The price: rows
are about 70% full, and a sentence longer than half the room loses its end, on whichever side it stands.
With `input.paragraphs`, only some boundaries are units, and no segment runs past the end of its paragraph.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from study.corpus.indexes import indexed, pieces, search
from study.corpus.store import Split
from study.formats.rows import Draw, Rows, RowSettings, long_sentence_notes, pair_rows
from study.negatives.base import Negative, Text


def sentence_boundaries(split: Split, paragraphs: str = "ignored") -> Iterator[np.ndarray]:
    """In pieces, the sentences that have a predecessor in their document, and that `paragraphs` keeps."""
    for piece in pieces(len(split.sentence_starts) - 1):
        kept = ~_opens_document(split, piece)
        if paragraphs != "ignored":
            assert split.paragraph_starts is not None
            kept &= split.paragraph_starts[piece] == (paragraphs == "between")
        yield piece.start + np.flatnonzero(kept)


def _paragraph_walls(split: Split) -> Iterator[np.ndarray]:
    assert split.paragraph_starts is not None
    for piece in pieces(len(split.sentence_starts) - 1):
        yield piece.start + np.flatnonzero(_opens_document(split, piece) | split.paragraph_starts[piece])
    yield split.document_starts[-1:]


def _opens_document(split: Split, piece: slice) -> np.ndarray:
    first, stop = np.searchsorted(split.document_starts, [piece.start, piece.stop])
    opens = np.zeros(piece.stop - piece.start, bool)
    opens[split.document_starts[first:stop] - piece.start] = True
    return opens


class ControlledPairs:
    def __init__(self, split: Split, settings: RowSettings, *, single_sentences: bool = False) -> None:
        self.split, self.settings, self.single_sentences = split, settings, single_sentences
        self.half = (settings.max_length - 3) // 2
        cuts, self._walls = settings.paragraphs, split.document_starts
        self.boundaries = indexed(split, "boundaries", cuts, lambda: sentence_boundaries(split, cuts))
        if cuts != "ignored":
            self._walls = indexed(split, "paragraphs", [], lambda: _paragraph_walls(split))
        self._text = Text(split, self.boundaries, self.half, longest_b=self.half, true_stop=self._fill_on)
        self._negatives = settings.negatives_in(self._text)
        if settings.limited_by:
            key = [cuts, self.half, single_sentences, settings.limits_in(self._text)]
            self.boundaries = indexed(split, "usable-boundaries", key, self._usable_boundaries)

    def __len__(self) -> int:
        return len(self.boundaries)

    def usable(self, boundaries: np.ndarray, settings: RowSettings) -> np.ndarray:
        return settings.usable_in(self._text)(self._fill_back(boundaries), boundaries)

    def rows(self, draw: Draw) -> Rows:
        return self.at(self.boundaries[draw.units], draw.labels, draw.rng)

    def at(self, boundaries: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Rows:
        """One pair at each boundary: the true one at label 0, or else one of that label's negative."""
        first, stops = self._fill_back(boundaries), self._fill_on(boundaries)
        a, b = self._segment(first, boundaries), self._segment(boundaries, stops)
        rearranged = {}
        for label, negative in enumerate(self._negatives, 1):
            false = labels == label
            if negative.swaps:
                a[:, false], b[:, false] = b[:, false], a[:, false]
            elif negative.rearranges:
                for row in np.flatnonzero(false).tolist():
                    rearranged[2 * row + 1] = negative.rearranged_tokens(boundaries[row], stops[row], rng)
            elif false.any():
                b[:, false] = self._false_b(negative, first[false], boundaries[false], b[:, false], rng)
        return replace(pair_rows(a, b, labels), rearranged=rearranged)

    def _usable_boundaries(self) -> Iterator[np.ndarray]:
        usable = self.settings.usable_in(self._text)
        # A rearranged B has several sentences. So must A, or length would tell an arm that swaps the two.
        fewest = 2 if any(entry.declared.rearranges for entry in self.settings.limited_by) else 1
        for piece in pieces(len(self.boundaries)):
            first = self._fill_back(cuts := self.boundaries[piece])
            yield cuts[usable(first, cuts) & (cuts - first >= fewest)]

    def _false_b(
        self,
        negative: Negative,
        first: np.ndarray,
        cut: np.ndarray,
        true: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """[3, rows]: of the negative's draws for each A, the segment nearest in length to the `true` B."""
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
        """The first sentence of a segment that ends before each of `stops`."""
        if self.single_sentences:
            return stops - 1
        offsets = self.split.sentence_starts
        wall = self._walls[search(self._walls, stops) - 1]
        return np.clip(search(offsets, offsets[stops] - self.half), wall, stops - 1)

    def _fill_on(self, firsts: np.ndarray) -> np.ndarray:
        """The sentence after a segment that starts at each of `firsts`."""
        if self.single_sentences:
            return firsts + 1
        offsets = self.split.sentence_starts
        wall = self._walls[search(self._walls, firsts, "right")]
        fitting = search(offsets, offsets[firsts] + self.half, "right") - 1
        return np.clip(fitting, firsts + 1, wall)

    def _segment(self, firsts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """[3, ...]: the token offsets at which these sentences start and stop, and whether they were cut."""
        start, stop = self.split.sentence_starts[firsts], self.split.sentence_starts[stops]
        return np.stack([start, np.minimum(stop, start + self.half), stop - start > self.half])


def _size(segment: np.ndarray) -> np.ndarray:
    """Length, with a cut segment counted as one longer, so that truncation is matched too."""
    return segment[1] - segment[0] + segment[2]
