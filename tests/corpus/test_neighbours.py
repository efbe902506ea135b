import sys
from pathlib import Path

import numpy as np
import pytest

from study.bench.large_corpus import agreement, generated_corpus
from study.corpus import neighbours
from study.corpus.neighbours import Neighbours, approximate_neighbours
from study.corpus.store import Split
from study.errors import StudyError
from study.formats.rows import Draw, RowSettings, documents_at
from study.formats.segment_pair import SegmentPair
from study.negatives import similar_document

sparse_dot_topn = pytest.importorskip("sparse_dot_topn", reason="it has no wheel for Linux on Arm")


def found(split, documents, threads=1):
    return np.concatenate(list(approximate_neighbours(split, documents, threads)))


def split_with(documents):
    count, length = documents.shape
    return Split(documents.ravel(), np.arange(count + 1) * length, np.arange(count + 1))


def test_the_approximate_search_finds_planted_groups_among_the_documents_allowed(monkeypatch):
    monkeypatch.setattr(neighbours, "_SEARCHED_AT_ONCE", 250)
    monkeypatch.setattr(neighbours, "_BLOCK", 290)
    rng, group = np.random.default_rng(0), np.arange(1200) // 2 % 100
    marks = 5000 + 10 * group[:, None] + np.tile(np.arange(10), 3)
    split, allowed = split_with(np.c_[rng.integers(5000, size=(1200, 90)), marks]), np.arange(1, 1200, 2)
    expected = [[other for other in allowed[group[allowed] == group[own]] if other != own] for own in allowed]
    assert np.sort(found(split, allowed)).tolist() == expected
    assert np.array_equal(found(split, allowed, threads=2), found(split, allowed))


def test_with_every_term_searched_it_is_the_exact_search(monkeypatch, tiny_corpus):
    monkeypatch.setattr(neighbours, "TERMS_SEARCHED", neighbours.TERMS_KEPT)
    split = tiny_corpus.split("train")
    documents = np.arange(len(split.document_starts) - 1)
    assert np.array_equal(found(split, documents), Neighbours(split, documents).of(documents, threads=2))


@pytest.mark.parametrize("distinct", [1, 200])
def test_documents_that_share_everything_or_nothing_still_get_five_others(distinct):
    near = found(split_with(np.arange(200).reshape(-1, 1) % distinct), np.arange(200))
    assert near.shape == (200, 5) and all(len({own, *row}) == 6 for own, row in enumerate(near.tolist()))


def test_a_large_corpus_is_searched_approximately_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(similar_document, "EXACT_UP_TO", 1199)
    corpus = generated_corpus(Path("store"), 1200)
    split = corpus.split("train")
    usable = np.flatnonzero(np.diff(split.document_starts) > 1)
    tables = {"auto": found(split, usable), "exact": Neighbours(split, usable).of(usable)}
    for asked in tables:
        own = {"negatives.similar-document.search": asked}
        built = SegmentPair(split, RowSettings(negatives="similar-document", components=own), 0)
        rows = built.rows(
            Draw(np.arange(0, len(built), 50), np.ones(-(-len(built) // 50), bool), np.random.default_rng(0))
        )
        a, b = documents_at(split, rows.starts).reshape(-1, 2).T
        for name, table in tables.items():
            assert (table[np.searchsorted(usable, a)] == b[:, None]).any(1).all() == (name == asked)


def test_the_approximate_neighbours_are_nearly_as_near(tiny_corpus):
    result = agreement(tiny_corpus)
    assert 0.9 < result["cosine_over_exact"] <= 1 + 1e-6 and 0.5 < result["same_neighbours"] <= 1


def test_the_search_keeps_to_one_thread_on_macos_and_says_when_its_library_is_missing(monkeypatch):
    split, asked, search = split_with(np.arange(200).reshape(-1, 1) % 7), [], sparse_dot_topn.sp_matmul_topn
    monkeypatch.setattr(
        sparse_dot_topn, "sp_matmul_topn", lambda *a, **k: asked.append(k["n_threads"]) or search(*a, **k)
    )
    monkeypatch.setattr(sys, "platform", "darwin")
    assert list(approximate_neighbours(split, np.arange(200), threads=2)) and asked == [1]
    monkeypatch.setitem(sys.modules, "sparse_dot_topn", None)
    with pytest.raises(StudyError, match="pip install sparse-dot-topn"):
        found(split, np.arange(200))
