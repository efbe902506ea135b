"""Pairs as BERT's and ALBERT's released code builds them, leaks included.

Each epoch cuts every document into chunks afresh. A chunk of one sentence is always a false pair, so label 1
is the majority, and lengths carry signal. One departure: a random B never comes from A's own document.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from study import registry
from study.corpus.indexes import indexed, pieces, search
from study.corpus.store import Split
from study.errors import StudyError
from study.formats.controlled import sentence_boundaries
from study.formats.rows import Draw, Rows, RowSettings, documents_of, long_sentence_notes, pair_rows
from study.negatives.base import Text
from study.rng import stream

SHORT_TARGET_PROBABILITY = 0.1


class Chunks(NamedTuple):
    """A is the sentences `first` up to `cut`, and the true B goes on to `stop`."""

    first: np.ndarray
    cut: np.ndarray
    stop: np.ndarray
    target: np.ndarray  # tokens that the pair aims at
    false: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Chunks":
        """Some of the chunks, as int64. Arithmetic on the stored columns, narrow and unsigned, overflows."""
        first, cut, stop, target = (column[index].astype(np.int64, copy=False) for column in self[:4])
        return Chunks(first, cut, stop, target, self.false[index])


class FaithfulPairs:
    def __init__(
        self, split: Split, settings: RowSettings, seed: int, *, single_sentences: bool = False
    ) -> None:
        self.split, self.settings, self.seed, self.single_sentences = split, settings, seed, single_sentences
        self.room = settings.max_length - 3
        self._text = Text(split, None, self.room // 2, longest_b=self.room)
        (self._drawn,) = settings.negatives_in(self._text)
        if self._drawn.rearranges:
            raise StudyError(f"input.negatives={settings.negatives} needs input.construction=controlled.")
        self._swapping = self._drawn.swaps
        if self._swapping:  # a lone sentence cannot be swapped, so ALBERT's code draws its B as BERT's does
            self._drawn = settings.negative(registry.get(registry.NEGATIVE, "random-document"), self._text)
        self.chunks = lru_cache(maxsize=2)(self._chunks)
        self._units = len(self.chunks(0).first)

    def __len__(self) -> int:
        return self._units

    def rows(self, draw: Draw) -> Rows:
        every = self.chunks(draw.epoch)
        if not len(every.first):  # in a tiny split, chance can leave an epoch without a usable chunk
            every = self.chunks(0)
        # Epochs differ a little in their number of chunks, so the units are spread over this one's.
        spread = (draw.units + draw.rng.random(len(draw.units))) * len(every.first) / self._units
        chunks = every.take(spread.astype(np.int64))
        offsets = self.split.sentence_starts
        a, b = offsets[np.stack([chunks.first, chunks.cut])], offsets[np.stack([chunks.cut, chunks.stop])]
        swap = chunks.false & self._swapping & (chunks.cut < chunks.stop)
        if (drawn := chunks.false & ~swap).any():
            b[:, drawn] = self._false_b(chunks.take(drawn), draw.rng)
        a, b = truncate(np.where(swap, b, a), np.where(swap, a, b), self.room, draw.rng)
        return pair_rows(a, b, chunks.false)

    def notes(self) -> list[str]:
        chunks = self.chunks(0)
        notes = long_sentence_notes(self.split, self.room)
        if forced := int((chunks.cut == chunks.stop).sum()):
            notes.append(
                f"{forced:,} of {len(self):,} chunks hold one sentence and are forced to be false, as in the "
                f"papers' code, so {chunks.false.mean():.1%} of the pairs are false. "
                "input.construction=controlled balances them."
            )
        return notes

    def _chunks(self, epoch: int) -> Chunks:
        sentence = np.min_scalar_type(len(self.split.sentence_starts)).newbyteorder("<")
        types = [sentence, sentence, sentence, "<u2", "?"]
        layout = np.dtype(list(zip(Chunks._fields, types, strict=True)), align=True)
        settings = self.settings
        key = [self.seed, epoch, self.room, self.single_sentences, self._swapping, settings.sop_fallback]
        table = indexed(
            self.split,
            "chunks",
            [*key, settings.limits_in(self._text)],
            lambda: (np.rec.fromarrays(chunks, layout) for chunks in self._usable_chunks(epoch)),
            layout,
            passing=True,
        )
        return Chunks(*(table[name] for name in Chunks._fields))

    def _usable_chunks(self, epoch: int) -> Iterator[Chunks]:
        rng, usable = stream(self.seed, "chunks", epoch), self.settings.usable_in(self._text)
        for many in self._adjacent_sentences(rng) if self.single_sentences else self._walk_documents(rng):
            for chunks in map(many.take, pieces(len(many.first))):
                if self._swapping and not self.settings.sop_fallback:
                    chunks = chunks.take(chunks.cut < chunks.stop)
                if len(chunks.first):
                    yield chunks.take(usable(chunks.first, chunks.cut))

    def _adjacent_sentences(self, rng: np.random.Generator) -> Iterator[Chunks]:
        """Chunks of two sentences, half of them false, as BERT's are. RoBERTa released no such sampler."""
        for cuts in sentence_boundaries(self.split):
            yield Chunks(cuts - 1, cuts, cuts + 1, np.zeros_like(cuts), rng.random(len(cuts)) < 0.5)

    def _walk_documents(self, rng: np.random.Generator) -> Iterator[Chunks]:
        """Cut the documents into chunks as BERT does. All of them advance together, one chunk at a time."""
        first, end = self.split.document_starts[:-1], self.split.document_starts[1:]
        short = rng.random(len(first)) < SHORT_TARGET_PROBABILITY
        target = np.where(short, rng.integers(2, self.room + 1, len(first)), self.room)
        while len(first):
            stop = self._stop_after(first, target, end)
            cut = first + 1 + (rng.random(len(first)) * (stop - first - 1)).astype(np.int64)
            false = (cut == stop) | (rng.random(len(first)) < 0.5)
            yield Chunks(first, cut, stop, target, false)
            # The sentences that a drawn B displaced are put back; a swap has used them.
            first = np.where(false & (not self._swapping), cut, stop)
            first, end, target = (column[first < end] for column in (first, end, target))

    def _false_b(self, chunks: Chunks, rng: np.random.Generator) -> np.ndarray:
        """[2, chunks]: the start and stop of a drawn B that fills the room beside A."""
        offsets = self.split.sentence_starts
        first = self._drawn.checked_draw(chunks.first, chunks.cut, rng, 1)[:, 0]
        wanted = chunks.target - (offsets[chunks.cut] - offsets[chunks.first])
        end = self.split.document_starts[documents_of(self.split, first) + 1]
        # In A's own document, the sentence that crosses the target must not run on towards A.
        clear = search(offsets, offsets[chunks.first] - self._drawn.gap, "right") - 1
        end = np.where((first < chunks.first) & (chunks.first < end), np.maximum(clear, first + 1), end)
        return offsets[np.stack([first, self._stop_after(first, wanted, end)])]

    def _stop_after(self, first: np.ndarray, tokens: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The stop of the shortest run of one sentence or more that holds `tokens`, or else `end`."""
        offsets = self.split.sentence_starts
        return np.clip(search(offsets, offsets[first] + tokens), first + 1, end)


def truncate(
    a: np.ndarray, b: np.ndarray, room: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """BERT's rule in closed form: trim the longer segment (B on a tie), each token from a random end."""
    length_a, length_b = a[1] - a[0], b[1] - b[0]
    kept_a = np.minimum(length_a, np.maximum(room - length_b, (room + 1) // 2))
    kept_b = np.minimum(length_b, room - kept_a)

    def trimmed(segment: np.ndarray, kept: np.ndarray) -> np.ndarray:
        lost = segment[1] - segment[0] - kept
        start = segment[0] + rng.binomial(lost, 0.5)
        return np.stack([start, start + kept, lost > 0])

    return trimmed(a, kept_a), trimmed(b, kept_b)
