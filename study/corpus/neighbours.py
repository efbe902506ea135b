"""The documents nearest to each by TF-IDF cosine, found exactly or, in a large corpus, nearly so.

Terms are the tokenizer's pieces. A document keeps only its heaviest terms, which carry its topic. The exact
search costs about one product for each pair of documents. The approximate one costs a hundredth of that: it
takes candidates by a few terms alone, and ranks those by the whole cosine. Neither draws a random number.
"""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from study.corpus.store import Split
from study.errors import StudyError

NEIGHBOURS = 5
TERMS_KEPT = 64
TERMS_SEARCHED = 12
CANDIDATES = 64
_DOCUMENTS_AT_ONCE = 512
_QUERIES_AT_ONCE = 32
_SEARCHED_AT_ONCE = 1 << 15  # sparse_dot_topn copies half of the index in every call
_BLOCK = 1 << 20  # documents; six million searched as one took twice as long


class Neighbours:
    """The exact search, for each document when it is first asked about."""

    def __init__(self, split: Split, documents: np.ndarray) -> None:
        """Search among `documents`, which are sorted and alone may be asked about or returned."""
        self.documents = documents
        self._vectors = sparse.vstack(list(document_vectors(split)), format="csr")[documents]
        self._by_term = self._vectors.T.tocsr()
        self._table = np.full((len(documents), _count(documents)), -1)

    def of(self, documents: np.ndarray, threads: int = 1) -> np.ndarray:
        """Each document's neighbours, nearest first: [len(documents), neighbours]."""
        asked = np.searchsorted(self.documents, documents)
        if len(unknown := np.unique(asked[self._table[asked, 0] < 0])):
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(self._find, _in_parts(unknown, _QUERIES_AT_ONCE)))
        return self.documents[self._table[asked]]

    def _find(self, queries: np.ndarray) -> None:
        similarity = (self._vectors[queries] @ self._by_term).toarray()
        rows = np.arange(len(queries))
        similarity[rows, queries] = -1
        for place in range(self._table.shape[1]):
            self._table[queries, place] = nearest = similarity.argmax(1)
            similarity[rows, nearest] = -1


def approximate_neighbours(
    split: Split, documents: np.ndarray, threads: int = 1, scratch: Path | None = None
) -> Iterator[np.ndarray]:
    """What `Neighbours.of(documents)` gives, nearly, in pieces. The vectors lie in a file in `scratch`."""
    try:
        from sparse_dot_topn import sp_matmul_topn, zip_sp_matmul_topn
    except ModuleNotFoundError:
        raise StudyError(
            "input.negatives=similar-document needs sparse-dot-topn on so large a corpus. It has no wheel "
            "for Linux on Arm: run `pip install sparse-dot-topn` with a C++ compiler at hand, or set "
            "negatives.similar-document.search=exact, which is slow."
        ) from None
    # On macOS it brings a second OpenMP beside torch's, and threads in both can crash the process.
    searching = 1 if sys.platform == "darwin" else threads
    with tempfile.TemporaryFile(dir=scratch) as file, ThreadPoolExecutor(threads) as pool:
        layout = np.dtype([("terms", split.tokens.dtype, TERMS_KEPT), ("weights", np.float32, TERMS_KEPT)])
        start = 0
        for part in document_vectors(split):
            first, stop = np.searchsorted(documents, [start, start + part.shape[0]])
            file.write(_heaviest_first(part, layout)[documents[first:stop] - start].tobytes())
            start, terms = start + part.shape[0], part.shape[1]
        file.flush()
        vectors = np.asarray(np.memmap(file, layout, mode="r"))
        by_term = [_searched(block, terms).T.tocsr() for block in _in_parts(vectors, _BLOCK)]
        for queries in _in_parts(np.arange(len(documents)), _SEARCHED_AT_ONCE):
            nearest_in = partial(sp_matmul_topn, _searched(vectors[queries], terms), top_n=CANDIDATES)
            in_blocks = [nearest_in(block, sort=True, n_threads=searching) for block in by_term]
            found = zip_sp_matmul_topn(CANDIDATES, in_blocks)
            # Where too few share a term, the documents that follow stand in. They are in random order.
            candidates = (queries[:, None] + 1 + np.arange(CANDIDATES + NEIGHBOURS)) % len(documents)
            taken = np.arange(candidates.shape[1]) - NEIGHBOURS
            candidates[(taken >= 0) & (taken < np.diff(found.indptr)[:, None])] = found.indices[: found.nnz]
            parts = (_in_parts(each, _QUERIES_AT_ONCE) for each in (queries, candidates))
            ranked = pool.map(partial(_nearest, vectors, terms), *parts)
            yield documents[np.concatenate(list(ranked))[:, : _count(documents)]]


def document_vectors(split: Split) -> Iterator[sparse.csr_array]:
    """Every document's unit vector, some rows at a time."""
    bounds = split.sentence_starts[split.document_starts]
    chunks = [
        bounds[at : at + _DOCUMENTS_AT_ONCE + 1] for at in range(0, len(bounds) - 1, _DOCUMENTS_AT_ONCE)
    ]
    terms = int(split.tokens.max()) + 1
    frequency = sum(np.bincount(_counts(split, chunk, terms).indices, minlength=terms) for chunk in chunks)
    rarity = np.log(len(bounds) / (1 + frequency))
    return (_heaviest(_counts(split, chunk, terms), rarity) for chunk in chunks)


def _count(documents: np.ndarray) -> int:
    """How many neighbours a document gets. In a small split the five nearest would be nearly all of it."""
    return int(np.clip(len(documents) // 4, 1, NEIGHBOURS))


def _in_parts(array: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (array[start : start + size] for start in range(0, len(array), size))


def _counts(split: Split, bounds: np.ndarray, terms: int) -> sparse.csr_array:
    tokens = np.array(split.tokens[bounds[0] : bounds[-1]], dtype=np.int32)
    ones = np.ones(len(tokens), np.float32)
    counts = sparse.csr_array((ones, tokens, bounds - bounds[0]), shape=(len(bounds) - 1, terms))
    counts.sum_duplicates()
    return counts


def _heaviest(counts: sparse.csr_array, rarity: np.ndarray) -> sparse.csr_array:
    """Unit vectors of each document's heaviest terms."""
    weights = (1 + np.log(counts.data)) * rarity[counts.indices]
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    order = np.argsort(row - weights / (weights.max() + 1), kind="stable")
    kept = order[np.arange(len(order)) - counts.indptr[row] < TERMS_KEPT]
    norms = np.sqrt(np.bincount(row[kept], weights[kept] ** 2)) + 1e-12
    values = (weights[kept] / norms[row[kept]]).astype(np.float32)
    return sparse.csr_array((values, (row[kept], counts.indices[kept])), shape=counts.shape)


def _heaviest_first(part: sparse.csr_array, layout: np.dtype) -> np.ndarray:
    """Vectors as rows of one width, sorted by weight and filled up with zeros."""
    vectors = np.zeros(part.shape[0], layout)
    filled = np.arange(TERMS_KEPT) < np.diff(part.indptr)[:, None]
    vectors["terms"][filled], vectors["weights"][filled] = part.indices, part.data
    order = np.argsort(-vectors["weights"], axis=1, kind="stable")
    for name in ("terms", "weights"):
        vectors[name] = np.take_along_axis(vectors[name], order, axis=1)
    return vectors


def _searched(vectors: np.ndarray, terms: int) -> sparse.csr_matrix:
    weights = vectors["weights"][:, :TERMS_SEARCHED].flatten()
    columns = vectors["terms"][:, :TERMS_SEARCHED].astype(np.int32).ravel()
    starts = np.arange(len(vectors) + 1) * TERMS_SEARCHED
    matrix = sparse.csr_matrix((weights, columns, starts), shape=(len(vectors), terms))
    matrix.eliminate_zeros()
    return matrix


def _nearest(vectors: np.ndarray, terms: int, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Rank candidates by the whole cosine. As in the exact search, the earlier document wins a tie."""
    candidates, own = np.sort(candidates), vectors[queries]
    rows = terms * np.arange(len(queries))[:, None]
    dense = np.zeros(len(queries) * terms, np.float32)
    np.add.at(dense, rows + own["terms"], own["weights"])
    others = vectors.take(candidates)
    cosines = (dense.take(rows[:, None] + others["terms"]) * others["weights"]).sum(2)
    cosines[(candidates == queries[:, None]) | (np.diff(candidates, prepend=-1) == 0)] = -1
    return np.take_along_axis(candidates, np.argsort(-cosines, kind="stable")[:, :NEIGHBOURS], axis=1)
