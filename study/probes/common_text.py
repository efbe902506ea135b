"""`probe.source`: held-out text that is the same for every arm, whatever its corpus, tokenizer and length.

It is prepared like any corpus. A document that overlaps any arm's training text is left out for all of them,
and rows are as long as the shortest arm's, under the tokenizer that needs the most pieces. The price: an arm
that joins a sweep may change the examples, and then every arm is scored again.
"""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from analysis.records import FORMAT_VERSION, read_json
from study.config.corpus import CorpusSettings
from study.config.schema import Config, Peer, ProbeSettings
from study.corpus.prepare import prepare
from study.corpus.sources import MIN_PER_SPLIT, locate
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.files.atomic import write_json
from study.records import digest
from study.rng import scramble

HELD_OUT = ("validation", "test")
# Text that no arm trains on is mostly held out. The rest fits its tokenizer and the shortcuts.
FOR_SCORING_ALONE: dict[str, Any] = {"held_out": 0.4, "max_documents": 50_000}
MOST_TOKENS = 4_000_000  # of each held-out split
SENTENCES_MEASURED = 2000
FILL = 0.9  # of a row, where tokenizers differ: some text splits worse than the average
OVERLAP_VERSION = 1  # raise it when other documents would be found
RUN_OF_WORDS = 20  # with punctuation marks
SHARE_IN_SENTENCES = 0.5  # of a document's words
TOKENS_AT_ONCE = 1 << 22
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

log = logging.getLogger(__name__)


class CommonText(Corpus):
    """A corpus whose held-out splits lack every document that overlaps an arm's training text."""

    def __init__(self, source: Corpus, arms: Sequence[Corpus], max_length: int) -> None:
        super().__init__(source.folder)
        self.max_length, self._source = max_length, source
        self._by_tokenizer = {arm.tokenizer_digest: arm for arm in arms}
        self.has_one_tokenizer = self._by_tokenizer.keys() == {source.tokenizer_digest}
        self._kept: dict[str, np.ndarray] = {}
        for name in HELD_OUT:
            split = source.split(name)
            starts = split.sentence_starts[split.document_starts[:-1]]
            # Documents stand in the order of their hashes, so the first are a random sample.
            first = split.document_starts[: max(int((starts < MOST_TOKENS).sum()), MIN_PER_SPLIT) + 1]
            sample = dataclasses.replace(split, document_starts=first)
            key = f"{source.digest}/{name}/{first[-1]}"
            self._kept[name] = ~np.any([_overlapping(sample, key, arm) for arm in arms], axis=0)
            if (left := self._kept[name]).sum() < MIN_PER_SPLIT:
                raise StudyError(
                    f"probe.source: {(~left).sum():,} of the {len(left):,} {name} documents of {source.name} "
                    "overlap an arm's training text, which leaves too few. Choose text that no arm trains on."
                )
        kept = [np.flatnonzero(each).tolist() for each in self._kept.values()]
        self.digest = digest([source.digest, source.tokenizer_digest, kept, sorted(self._by_tokenizer)])

    def split(self, name: str) -> Split:
        if name in HELD_OUT and name not in self._splits:
            self._splits[name] = _documents(self._source.split(name), self._kept[name])
        return super().split(name)

    @property
    def tokenizers(self) -> list[Any]:
        """The arms' distinct tokenizers."""
        for arm in self._by_tokenizer.values():
            arm.tokenizer.encode_special_tokens = True  # as a loaded model's does
        return [arm.tokenizer for arm in self._by_tokenizer.values()]

    @property
    def unknown_ids(self) -> list[int]:
        return [arm.special.unk for arm in self._by_tokenizer.values()]

    @cached_property
    def row_length(self) -> int:
        """In this text's own tokens, the length of a row that nearly always fits every arm's."""
        if self.has_one_tokenizer:
            return self.max_length
        own, *theirs = (self.count_tokens(each) for each in (self.tokenizer, *self.tokenizers))
        return 3 + max(2, int(FILL * (self.max_length - 3) * own / max(*theirs, 1)))

    @cached_property
    def sample(self) -> list[str]:
        return list((self.split("test").texts or ())[:SENTENCES_MEASURED])

    def count_tokens(self, tokenizer: Any) -> int:
        return sum(map(len, tokenizer.encode_batch_fast(self.sample, add_special_tokens=False)))

    def fitted(self, texts: Sequence[str], limit: int, *others: Any) -> list[str]:
        """As many whole words of each text as take at most `limit` tokens, in every arm and by `others`."""
        ends = [len(text) for text in texts]
        for tokenizer in (*self.tokenizers, *others):
            for number, each in enumerate(tokenizer.encode_batch(list(texts), add_special_tokens=False)):
                if len(each) > limit:
                    word = each.word_ids.index(each.word_ids[limit]) or limit  # one long word is cut
                    ends[number] = min(ends[number], each.offsets[word][0])
        return [text[: end or 1].rstrip() for text, end in zip(texts, ends, strict=True)]

    def settings(self) -> dict[str, Any]:
        """What defines a score on it, in place of the arm's own corpus and length."""
        return {
            "corpus.digest": self.digest,
            "corpus.tokenizer_digest": self.tokenizer_digest,
            "input.max_length": None,
            "probe.source_digest": digest([self.digest, self.max_length]),
            "probe.max_length": self.max_length,
        }

    def details(self) -> dict[str, Any]:
        kept = np.concatenate(list(self._kept.values()))
        found = (
            f"Left out for every arm, as overlap with some arm's training text: {(~kept).sum():,} of the "
            f"{len(kept):,} held-out documents of {self.name}."
        )
        return {"text": self.name, "caveats": [found], **({"generated": True} if self.generated else {})}


def common_text(corpus: Corpus, config: Config) -> CommonText:
    """The common text of a run and its sweep's other arms. `corpus` is the run's own."""
    own = Peer(config.corpus, config.input.max_length)
    return _common_text(corpus, config.probe, own.corpus, tuple(dict.fromkeys([*config.peers, own])))


def scored_on(corpus: Corpus, config: Config) -> tuple[Corpus, Config]:
    """The text that a run's pairs come from, and the settings that draw them."""
    if not config.probe.source:
        return corpus, config
    text = common_text(corpus, config)
    rows = dataclasses.replace(config.input, max_length=text.row_length)
    return text, dataclasses.replace(config, input=rows)


@lru_cache(maxsize=16)  # planning asks for each step of each run, and every look at a source hashes it
def _common_text(
    corpus: Corpus, probe: ProbeSettings, own: CorpusSettings, peers: tuple[Peer, ...]
) -> CommonText:
    trained = dict.fromkeys(peer.corpus for peer in peers)
    arms = {settings: corpus if settings == own else prepare(settings) for settings in trained}
    locate(probe.source, "probe.source")
    try:
        settings = _source_settings(probe, list(arms))
        source = arms.get(settings) or prepare(settings)
    except StudyError as error:
        hint = "For this text, a `corpus.` setting goes in probe.source_settings, as in [layout=lines]."
        raise StudyError(f"probe.source: {error} {hint}") from None
    return CommonText(source, list(arms.values()), min(peer.max_length for peer in peers))


def _source_settings(probe: ProbeSettings, arms: Sequence[CorpusSettings]) -> CorpusSettings:
    """How the common text is prepared. An arm's own source is split as that arm splits it."""

    def place(source: str) -> Path:
        return Path(os.path.expanduser(source.strip())).resolve()  # noqa: PTH111 (as in `locate`)

    alone = CorpusSettings(source=probe.source, language=arms[0].language, **FOR_SCORING_ALONE)
    settings = next((arm for arm in arms if place(arm.source) == place(probe.source)), alone)
    return dataclasses.replace(dataclasses.replace(settings, topic_strength=1.0), **probe.for_source)


def _documents(split: Split, kept: np.ndarray) -> Split:
    """A split of those among the first documents where `kept` holds."""
    assert split.texts is not None and split.paragraph_starts is not None
    sizes = np.diff(split.document_starts[: len(kept) + 1])
    sentences = np.repeat(kept, sizes)
    lengths = np.diff(split.sentence_starts[: len(sentences) + 1])
    return Split(
        np.asarray(split.tokens[: lengths.sum()])[np.repeat(sentences, lengths)],
        np.append(0, np.cumsum(lengths[sentences])),
        np.append(0, np.cumsum(sizes[kept])),
        split.paragraph_starts[: len(sentences)][sentences],
        [split.texts[number] for number in np.flatnonzero(sentences).tolist()],
    )


class _Hashes(NamedTuple):
    runs: np.ndarray  # by the word at which each starts
    sentences: np.ndarray
    sentence_starts: np.ndarray  # [sentences + 1], in words


def _overlapping(split: Split, name: str, corpus: Corpus) -> np.ndarray:
    """For each document, whether the corpus's training text holds some part of it.

    The answer is kept on disk under `name`, the split's hash.
    """
    key = digest([OVERLAP_VERSION, name, corpus.digest, corpus.tokenizer_digest])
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
    """Compare documents with the training text, by hashes of runs of words and of sentences.

    A store keeps its training text as tokens alone, so the documents are put into its tokens. Single short
    sentences recur by chance, and are no sign of a copy.
    """
    from study.corpus.vocabulary import SentenceEncoder, Vocabulary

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
    """Whether each run, and each sentence, occurs in the training text, of which a part is read at a time."""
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
