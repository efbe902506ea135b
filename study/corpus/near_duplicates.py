"""Finds documents that nearly repeat another, by MinHash (Broder, 1997) as rensa computes it.

Two documents are near-duplicates if they share half of their five-word runs (Jaccard), whatever the case and
punctuation. Sketches are cut into bands, and sorting by a band brings candidates side by side. Each is
compared with its neighbour alone, so the work is linear even where a million documents share a template.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from rensa import RMinHash

SIMILAR = 0.5
RUN_OF_WORDS = 5
SLOTS = 128  # of 16 bits, and four to a band: a pair that shares 60% meets in some band 99% of the time
COMPARED_AT_ONCE = 1 << 16
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # each character counts as a word
WORD = re.compile(rf"[^\s!-/:-@\[-`{{-~«»\u2000-\u206f\u3000-\u303f{_UNSPACED}]+|[{_UNSPACED}]")


def sketches_of(texts: Sequence[str]) -> np.ndarray:
    """[texts, SLOTS]. The share of slots in which two agree estimates their Jaccard similarity."""
    matrix = RMinHash.digest_matrix_from_token_sets([_runs(text) for text in texts], SLOTS, 0)
    return np.array(matrix.to_rows(), np.uint32).astype("<u2").reshape(-1, SLOTS)


def repeats(sketches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, whether it nearly repeats one before it. So no two of the others are alike."""
    found = np.zeros(len(rows), bool)
    for band in sketches.view("<u8").T:
        keys = band[rows]
        order = np.argsort(keys, kind="stable")
        places = np.flatnonzero((np.diff(keys[order]) == 0) & ~found[order[1:]])
        for part in np.array_split(places, 1 + len(places) // COMPARED_AT_ONCE):
            earlier, later = order[part], order[part + 1]
            found[later] = (sketches[rows[earlier]] == sketches[rows[later]]).mean(1) >= SIMILAR
    return found


def _runs(text: str) -> list[str]:
    words = WORD.findall(text.casefold())
    runs = zip(*(words[start:] for start in range(RUN_OF_WORDS)), strict=False)
    return list(map(" ".join, runs)) or [" ".join(words) or text]


class HeldOutSentences:
    """Which held-out sentences the training text has. MinHash misses an excerpt of a longer document."""

    def __init__(self) -> None:
        self._unseen: set[int] = set()

    def add(self, documents: Iterable[list[str]]) -> None:
        self._unseen.update(_key(sentence) for document in documents for sentence in document)

    def train_on(self, documents: Iterable[list[str]]) -> None:
        self._unseen.difference_update(_key(sentence) for document in documents for sentence in document)

    def are_seen(self, sentences: list[str]) -> bool:
        """Whether the training text has most of a held-out document."""
        unseen = sum(len(sentence) for sentence in sentences if _key(sentence) in self._unseen)
        return unseen < (1 - SIMILAR) * sum(map(len, sentences))


def _key(sentence: str) -> int:
    return hash(sentence.casefold())
