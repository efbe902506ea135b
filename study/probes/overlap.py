"""Finds the held-out documents of which a corpus's training text holds some part.

A store keeps its training text as tokens alone, so the documents are put into its tokens, and compared by
hashes of whole words. Single short sentences recur by chance, and are no sign of a copy.
"""

import contextlib
import itertools
import logging
from typing import NamedTuple

import numpy as np

from analysis.records import FORMAT_VERSION, read_json
from study.corpus.store import Corpus, Split
from study.corpus.vocabulary import SentenceEncoder, Vocabulary
from study.files.atomic import write_json
from study.records import digest
from study.rng import scramble

VERSION = 1  # raise it when other documents would be found
RUN_OF_WORDS = 20  # with punctuation marks
SHARE_IN_SENTENCES = 0.5  # of a document's words
TOKENS_AT_ONCE = 1 << 22
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

log = logging.getLogger(__name__)


class _Hashes(NamedTuple):
    runs: np.ndarray  # by the word at which each starts
    sentences: np.ndarray
    sentence_starts: np.ndarray  # [sentences + 1], in words


def overlapping(split: Split, name: str, corpus: Corpus) -> np.ndarray:
    """For each document, whether it overlaps. The answer is kept under `name`, the split's hash."""
    key = digest([VERSION, name, corpus.digest, corpus.tokenizer_digest])
    note = corpus.folder.parent / ".overlap" / f"{key}.json"
    if note.exists():
        found = read_json(note)["documents"]
    else:
        log.info("Looking for held-out text in the training text of %s", corpus.name)
        found = np.flatnonzero(_search(split, corpus)).tolist()
        with contextlib.suppress(OSError):  # a workspace that cannot be written is only slower
            write_json(note, {"format_version": FORMAT_VERSION, "documents": found})
    return np.isin(np.arange(len(split.document_starts) - 1), found)


def _search(split: Split, corpus: Corpus) -> np.ndarray:
    assert split.texts is not None
    encoder = SentenceEncoder(Vocabulary(corpus.tokenizer, corpus.special))
    tokens, lengths = encoder(list(split.texts[: split.document_starts[-1]]))
    held = _hashes(tokens, np.append(0, np.cumsum(lengths)), corpus.word_start)
    runs, sentences = _found_in_training(held, corpus)
    bounds = held.sentence_starts[split.document_starts]
    first = np.searchsorted(bounds, np.flatnonzero(runs), "right") - 1
    within = np.flatnonzero(runs) + RUN_OF_WORDS <= bounds[first + 1]
    in_sentences = np.add.reduceat(sentences * np.diff(held.sentence_starts), split.document_starts[:-1])
    found = in_sentences >= SHARE_IN_SENTENCES * np.diff(bounds)
    found[first[within]] = True
    return found


def _found_in_training(held: _Hashes, corpus: Corpus) -> list[np.ndarray]:
    """For each run and each sentence. Memory holds a few documents of the training text at a time."""
    train = corpus.split("train")
    wanted, places = np.unique(np.concatenate(held[:2]), return_inverse=True)
    found = np.zeros(len(wanted), bool)
    parts = train.sentence_starts[train.document_starts] // TOKENS_AT_ONCE
    cuts = np.unique(
        [0, *train.document_starts[np.flatnonzero(np.diff(parts)) + 1], train.document_starts[-1]]
    )
    for first, stop in itertools.pairwise(cuts):
        starts = train.sentence_starts[first : stop + 1]
        seen = _hashes(
            np.asarray(train.tokens[starts[0] : starts[-1]]), starts - starts[0], corpus.word_start
        )
        hashes = np.sort(np.concatenate(seen[:2]))  # so that the search reads memory in order
        nearest = np.searchsorted(wanted[:-1], hashes)
        found[nearest[wanted[nearest] == hashes]] = True
    return np.split(found[places], [len(held.runs)])


def _hashes(tokens: np.ndarray, sentence_starts: np.ndarray, word_start: np.ndarray) -> _Hashes:
    begins = word_start[tokens]
    begins[sentence_starts[:-1]] = True
    word_starts = np.append(np.flatnonzero(begins), len(tokens))
    words = _of_groups(tokens.astype(np.uint64), word_starts)
    runs = np.zeros(max(len(words) - RUN_OF_WORDS + 1, 0), np.uint64)
    for place in range(RUN_OF_WORDS):
        runs = runs * _MULTIPLIER + words[place : place + len(runs)]
    starts = np.searchsorted(word_starts, sentence_starts)
    return _Hashes(runs, _of_groups(words, starts), starts)


def _of_groups(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """One hash for each group, which depends on its order."""
    places = np.arange(len(values)) - np.repeat(starts[:-1], np.diff(starts))
    return np.add.reduceat(scramble(values + scramble(places.astype(np.uint64))), starts[:-1])
