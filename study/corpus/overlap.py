"""Looks for held-out documents in a store's training text, by hashes of runs of words and of sentences.

A store keeps its training text as tokens alone, so the documents are put into its tokens. The training text
is read once, a part at a time, and the answer is kept beside the stores.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from analysis.records import FORMAT_VERSION, read_json
from study.corpus.store import Corpus, Split
from study.files.atomic import write_json
from study.records import digest
from study.rng import scramble

OVERLAP_VERSION = 1  # raise it when other documents would be found
LONG_RUN, SHORT_RUN = 20, 8  # words, with punctuation marks
MOST = 0.5  # of a document
TOKENS_AT_ONCE = 1 << 22
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

log = logging.getLogger(__name__)


class _Hashes(NamedTuple):
    runs: np.ndarray  # by the word at which each starts
    sentences: np.ndarray
    sentence_starts: np.ndarray  # [sentences + 1], in words


class _Found(NamedTuple):
    """For each document, the share that the training text holds."""

    of_runs: np.ndarray
    in_sentences: np.ndarray  # of its words


def seen_documents(corpus: Corpus) -> list[int]:
    """The test documents that are near-copies of training text, numbered as a measure's clusters are."""
    if "near_duplicate" in corpus.summary.get("dropped", ()) or corpus.topic_strength is not None:
        return []

    def search() -> np.ndarray:
        return np.maximum(*_search(corpus.split("test"), corpus, SHORT_RUN)) >= MOST

    return _remembered("near-copies", corpus, search)


def overlapping(split: Split, name: str, corpus: Corpus) -> np.ndarray:
    """For each document, whether the training text holds some part of it. `name` is the split's hash.

    Single short sentences recur by chance, and are no sign of a copy.
    """

    def search() -> np.ndarray:
        found = _search(split, corpus, LONG_RUN)
        return (found.of_runs > 0) | (found.in_sentences >= MOST)

    return np.isin(np.arange(len(split.document_starts) - 1), _remembered(name, corpus, search))


def _remembered(name: str, corpus: Corpus, search: Callable[[], np.ndarray]) -> list[int]:
    key = digest([OVERLAP_VERSION, name, corpus.digest, corpus.tokenizer_digest])
    note = corpus.folder.parent / ".overlap" / f"{key}.json"
    if note.exists():
        return list(read_json(note)["documents"])
    log.info("Looking for held-out text in the training text of %s", corpus.name)
    found: list[int] = np.flatnonzero(search()).tolist()
    with contextlib.suppress(OSError):  # a workspace that cannot be written is only slower
        write_json(note, {"format_version": FORMAT_VERSION, "documents": found})
    return found


def _search(split: Split, corpus: Corpus, run: int) -> _Found:
    from study.corpus.vocabulary import SentenceEncoder, Vocabulary

    assert split.texts is not None
    encoder = SentenceEncoder(Vocabulary(corpus.tokenizer, corpus.special))
    tokens, lengths = encoder(list(split.texts[: split.document_starts[-1]]))
    held = _hashes(tokens, np.append(0, np.cumsum(lengths)), corpus.word_start, run)
    runs, sentences = _found_in_training(held, corpus, run)
    bounds, starts = held.sentence_starts[split.document_starts], np.flatnonzero(runs)
    documents, words = np.searchsorted(bounds, starts, "right") - 1, np.diff(bounds)
    within = np.bincount(documents[starts + run <= bounds[documents + 1]], minlength=len(words))
    in_sentences = np.add.reduceat(sentences * np.diff(held.sentence_starts), split.document_starts[:-1])
    return _Found(within / np.maximum(words - run + 1, 1), in_sentences / words)


def _found_in_training(held: _Hashes, corpus: Corpus, run: int) -> list[np.ndarray]:
    """Whether each run, and each sentence, occurs in the training text."""
    train = corpus.split("train")
    wanted, places = np.unique(np.concatenate(held[:2]), return_inverse=True)
    found = np.zeros(len(wanted), bool)
    parts = train.sentence_starts[train.document_starts] // TOKENS_AT_ONCE
    cuts = np.unique(
        [0, *train.document_starts[np.flatnonzero(np.diff(parts)) + 1], train.document_starts[-1]]
    )
    for first, stop in itertools.pairwise(cuts):
        starts = train.sentence_starts[first : stop + 1]
        tokens = np.asarray(train.tokens[starts[0] : starts[-1]])
        seen = _hashes(tokens, starts - starts[0], corpus.word_start, run)
        hashes = np.sort(np.concatenate(seen[:2]))  # so that the search reads memory in order
        nearest = np.searchsorted(wanted[:-1], hashes)
        found[nearest[wanted[nearest] == hashes]] = True
    return np.split(found[places], [len(held.runs)])


def _hashes(tokens: np.ndarray, sentence_starts: np.ndarray, word_start: np.ndarray, run: int) -> _Hashes:
    begins = word_start[tokens]
    begins[sentence_starts[:-1]] = True
    word_starts = np.append(np.flatnonzero(begins), len(tokens))
    words = _of_groups(tokens.astype(np.uint64), word_starts)
    runs = np.zeros(max(len(words) - run + 1, 0), np.uint64)
    for place in range(run):
        runs = runs * _MULTIPLIER + words[place : place + len(runs)]
    starts = np.searchsorted(word_starts, sentence_starts)
    return _Hashes(runs, _of_groups(words, starts), starts)


def _of_groups(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """One hash for each group, which depends on its order."""
    places = np.arange(len(values)) - np.repeat(starts[:-1], np.diff(starts))
    return np.add.reduceat(scramble(values + scramble(places.astype(np.uint64))), starts[:-1])
