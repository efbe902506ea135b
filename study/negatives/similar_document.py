"""B comes from one of the documents nearest to A's by TF-IDF cosine, so its topic tells less.

Terms are the tokenizer's pieces. A document keeps only its heaviest terms, which carry its topic and make the
search cheap; neighbours are found when first asked for.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from study.corpus.store import Split
from study.negatives.base import Negative

if TYPE_CHECKING:  # scipy is slow to import, and every command reads this file
    from scipy import sparse

NEIGHBOURS = 5
TERMS_KEPT = 64
_DOCUMENTS_AT_ONCE = 512
_QUERIES_AT_ONCE = 32


class SimilarDocument(Negative):
    title = "similar document"
    false_pair = "B comes from another document on a similar topic"
    depends_on_size = True
    place = 2

    def draw(self, first: np.ndarray, cut: np.ndarray, rng: np.random.Generator, tries: int) -> np.ndarray:
        self.require_two_documents()
        which, where = rng.random((2, len(first), tries))
        near = self._neighbours.of(self.document_of(first))
        return self.start_in(
            np.take_along_axis(near, (which * near.shape[1]).astype(np.int64), axis=1), where
        )

    @cached_property
    def _neighbours(self) -> "Neighbours":
        return Neighbours(self.split, np.flatnonzero(self.start_counts))


class Neighbours:
    def __init__(self, split: Split, documents: np.ndarray) -> None:
        """`documents`, sorted, are those that may be asked about or returned."""
        self.documents = documents
        self._vectors = _vectors(split)[documents]
        self._by_term = self._vectors.T.tocsr()
        # In a small split the five nearest would be nearly all of it.
        self._table = np.full((len(documents), int(np.clip(len(documents) // 4, 1, NEIGHBOURS))), -1)

    def of(self, documents: np.ndarray) -> np.ndarray:
        """[len(documents), neighbours], nearest first."""
        asked = np.searchsorted(self.documents, documents)
        unknown = np.unique(asked[self._table[asked, 0] < 0])
        for start in range(0, len(unknown), _QUERIES_AT_ONCE):
            queries = unknown[start : start + _QUERIES_AT_ONCE]
            similarity = (self._vectors[queries] @ self._by_term).toarray()
            rows = np.arange(len(queries))
            similarity[rows, queries] = -1
            for place in range(self._table.shape[1]):
                self._table[queries, place] = nearest = similarity.argmax(1)
                similarity[rows, nearest] = -1
        return self.documents[self._table[asked]]


def _vectors(split: Split) -> "sparse.csr_array":
    from scipy import sparse

    bounds = split.sentence_starts[split.document_starts]
    chunks = [
        bounds[at : at + _DOCUMENTS_AT_ONCE + 1] for at in range(0, len(bounds) - 1, _DOCUMENTS_AT_ONCE)
    ]
    terms = int(split.tokens.max()) + 1
    frequency = sum(np.bincount(_counts(split, chunk, terms).indices, minlength=terms) for chunk in chunks)
    rarity = np.log(len(bounds) / (1 + frequency))
    return sparse.vstack([_heaviest(_counts(split, chunk, terms), rarity) for chunk in chunks], format="csr")


def _counts(split: Split, bounds: np.ndarray, terms: int) -> "sparse.csr_array":
    from scipy import sparse

    tokens = np.array(split.tokens[bounds[0] : bounds[-1]], dtype=np.int32)
    ones = np.ones(len(tokens), np.float32)
    counts = sparse.csr_array((ones, tokens, bounds - bounds[0]), shape=(len(bounds) - 1, terms))
    counts.sum_duplicates()
    return counts


def _heaviest(counts: "sparse.csr_array", rarity: np.ndarray) -> "sparse.csr_array":
    from scipy import sparse

    weights = (1 + np.log(counts.data)) * rarity[counts.indices]
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    order = np.argsort(row - weights / (weights.max() + 1), kind="stable")
    kept = order[np.arange(len(order)) - counts.indptr[row] < TERMS_KEPT]
    norms = np.sqrt(np.bincount(row[kept], weights[kept] ** 2)) + 1e-12
    values = (weights[kept] / norms[row[kept]]).astype(np.float32)
    return sparse.csr_array((values, (row[kept], counts.indices[kept])), shape=counts.shape)


NEGATIVE = SimilarDocument
