"""`probe.source`: held-out text that is the same for every arm, whatever its corpus, tokenizer and length.

It is prepared like any corpus. A document that overlaps any arm's training text is left out for all of them,
and rows are as long as the shortest arm's, under the tokenizer that needs the most pieces. The price: an arm
that joins a sweep may change the examples, and then every arm is scored again.
"""

import dataclasses
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from study.config.corpus import CorpusSettings, place_of
from study.config.schema import Config, Peer, ProbeSettings
from study.corpus.mixture import first_source
from study.corpus.overlap import overlapping
from study.corpus.prepare import prepare
from study.corpus.sources import MIN_PER_SPLIT, locate
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.records import digest

HELD_OUT = ("validation", "test")
# Text that no arm trains on is mostly held out. The rest fits its tokenizer and the shortcuts.
FOR_SCORING_ALONE: dict[str, Any] = {"held_out": 0.4, "max_documents": 50_000}
MOST_TOKENS = 4_000_000  # of each held-out split
SENTENCES_MEASURED = 2000
FILL = 0.9  # of a row, where tokenizers differ: some text splits worse than the average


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
            self._kept[name] = ~np.any([overlapping(sample, key, arm) for arm in arms], axis=0)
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
        return first_source(corpus), config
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
    shared: dict[str, Any] = {"language": arms[0].language, "near_duplicates": arms[0].near_duplicates}
    alone = CorpusSettings(source=probe.source, **shared, **FOR_SCORING_ALONE)
    settings = next(
        (arm for arm in arms if arm.source and place_of(arm.source) == place_of(probe.source)), alone
    )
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
