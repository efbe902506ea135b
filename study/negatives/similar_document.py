"""B comes from one of the documents nearest to A's by TF-IDF cosine, so its topic tells less.

A training split's neighbours are found once and stored. Held-out pairs ask about few documents, so theirs are
found when asked for, and exactly at any size.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from study.config.fields import setting
from study.corpus.indexes import indexed, search
from study.corpus.store import Corpus
from study.negatives.base import Negative

EXACT_UP_TO = 100_000  # training documents
STORED_FROM = 1000
METHOD = "heaviest-terms-1"  # any change in what the approximate search finds needs another name
MOST_THREADS = 8  # each has sums of its own, for a million documents

log = logging.getLogger(__name__)


class SimilarDocument(Negative):
    title = "similar document"
    false_pair = "B comes from another document on a similar topic"
    depends_on_size = True
    place = 2
    training_only = ("search",)

    class Settings:
        search: str = setting(
            "auto",
            "`auto` finds neighbours approximately among over 100,000 training documents. `exact` is slow "
            "there, and is done again in every process.",
            choices=("auto", "exact"),
        )

    @classmethod
    def recorded_on(cls, corpus: Corpus, settings: Any) -> dict[str, Any]:
        """Record the method that `search` comes to in its place, so that equal runs have one name."""
        summary = getattr(corpus, "summary", None)  # published records know their corpus by its digests alone
        is_exact = (
            settings.search == "exact" or not summary or summary["kept"]["train"]["documents"] <= EXACT_UP_TO
        )
        return {"search": None} | ({} if is_exact else {"method": METHOD})

    def draw(self, first: np.ndarray, cut: np.ndarray, rng: np.random.Generator, tries: int) -> np.ndarray:
        self.require_two_documents()
        which, where = rng.random((2, len(first), tries))
        near = self._neighbours_of(self.document_of(first))
        return self.start_in(
            np.take_along_axis(near, (which * near.shape[1]).astype(np.int64), axis=1), where
        )

    @cached_property
    def _neighbours_of(self) -> Callable[[np.ndarray], np.ndarray]:
        from study.corpus import neighbours  # SciPy is slow to import, and every command reads this file

        split, is_usable = self.split, self.start_counts > 0
        documents, is_exact = np.flatnonzero(is_usable), len(is_usable) <= EXACT_UP_TO
        too_slow = not is_exact and self.settings.search == "exact"
        if not split.indexes or len(documents) < STORED_FROM or too_slow:
            return neighbours.Neighbours(split, documents).of

        def find() -> Iterator[np.ndarray]:
            log.info("Finding the neighbours of %s documents. They are stored.", f"{len(documents):,}")
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
            threads = min(cores or 1, MOST_THREADS)
            if is_exact:
                yield neighbours.Neighbours(split, documents).of(documents, threads).ravel()
                return
            scratch = split.indexes if split.indexes and os.access(split.indexes, os.W_OK) else None
            yield from map(np.ravel, neighbours.approximate_neighbours(split, documents, threads, scratch))

        key = ["exact" if is_exact else METHOD, hashlib.sha256(np.packbits(is_usable).data).hexdigest()]
        table = indexed(split, "neighbours", key, find, "<u4", always=True).reshape(len(documents), -1)
        return lambda asked: table[search(documents, asked)].astype(np.int64)


NEGATIVE = SimilarDocument
