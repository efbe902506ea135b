"""The pairs that every probe and shortcut is scored on, and the interventions that remove one cue from them.

They depend on no arm and no seed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from analysis.records import Measure
from study.config.rules import boundaries_for
from study.config.schema import Config
from study.corpus.indexes import search
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.formats.controlled import ControlledPairs
from study.formats.rows import Rows, RowSettings, documents_at
from study.records import digest
from study.rng import stream

# The closest in length of only a few draws is too seldom very short or very long, which tells the label.
LENGTH_MATCHING_TRIES = 64
WORD = re.compile(r"\w+|\S")
PairIds = tuple[np.ndarray, np.ndarray]  # the token ids of A and of B
FUNCTION_WORD_SHARE = 0.5
_SENTENCES_COUNTED = 50_000


@dataclass(frozen=True)
class Pairs:
    """Rows of two spans. In the probe's, the true pair of each boundary comes first, then the false ones."""

    split: Split
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def false(self) -> np.ndarray:
        assert self.rows.labels is not None
        return self.rows.labels.astype(bool)

    @cached_property
    def spans(self) -> np.ndarray:
        """Token offsets: [pairs, A or B, start or stop]."""
        return np.stack([self.rows.starts, self.rows.stops], axis=1).reshape(-1, 2, 2)

    @cached_property
    def segments(self) -> list[np.ndarray]:
        """The token offsets of A and then of B, pair after pair, in the order in which they are read."""
        return [self.rows.offsets(span) for span in range(2 * len(self))]

    @cached_property
    def documents(self) -> np.ndarray:
        """The document that each A comes from."""
        return documents_at(self.split, self.spans[:, 0, 0])

    def measure(self, called_false: np.ndarray, corpus: Corpus) -> Measure:
        """The accuracy of these calls, in percent."""
        return self.by_boundary(100 * (called_false == self.false), corpus, trivial=50.0)

    def by_boundary(self, of_pairs: np.ndarray, corpus: Corpus, **about: Any) -> Measure:
        """One score for each boundary: the mean over its true and its false pair."""
        scores = of_pairs.reshape(2, -1).mean(0)
        orders = [offsets.tolist() for offsets in self.rows.rearranged.values()]
        examples = digest([corpus.digest, corpus.tokenizer_digest, self.spans.tolist(), *orders])
        clusters = self.documents[: len(scores)]
        return Measure(scores.tolist(), clusters.tolist(), examples, "test", **about)


def sample(size: int, count: int) -> np.ndarray:
    """Up to `count` of `size` units, without repeats. A smaller sample is part of a larger one."""
    return np.sort(stream(0, "probe boundaries").permutation(size)[:count])


def true_then_false(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.tile(units, 2), np.repeat([False, True], len(units))


def negatives_stream(kind: str) -> np.random.Generator:
    return stream(0, f"probe negatives/{kind}")


def probe_pairs(split: Split, config: Config, kind: str, count: int) -> Pairs:
    """A true and a false pair of one kind, at each of up to `count` boundaries."""
    paragraphs = config.probe.paragraphs
    settings = RowSettings(
        negatives=kind,
        max_length=config.input.max_length,
        paragraphs=paragraphs,
        length_tries=LENGTH_MATCHING_TRIES,
        components=config.components,
    )
    builder = ControlledPairs(split, settings)
    boundaries = builder.boundaries[sample(len(builder), count)]
    if not len(boundaries):
        needed = {
            "ignored": "two sentences",
            "within": "a paragraph of two sentences",
            "between": "two paragraphs",
        }
        raise StudyError(f"No held-out document has {needed[paragraphs]}.")
    boundaries = boundaries[builder.usable(boundaries, replace(settings, boundaries=boundaries_for([kind])))]
    if not len(boundaries):
        raise StudyError("No drawn boundary has the text around it that this negative needs.")
    return Pairs(split, builder.at(*true_then_false(boundaries), negatives_stream(kind)))


@dataclass(frozen=True)
class ProbeSet:
    validation: dict[str, Pairs]  # by kind of negative; heads are fitted on these
    test: dict[str, Pairs]
    notes: list[str]


def probe_set(corpus: Corpus, config: Config, fitting_count: int) -> ProbeSet:
    """The pairs of every kind of negative that is asked for and that both held-out splits allow."""
    found = ProbeSet({}, {}, [])
    counts = {"validation": fitting_count, "test": config.probe.boundaries}
    for kind in sorted(set(config.probe.negatives)):
        try:
            found.validation[kind], found.test[kind] = (
                probe_pairs(corpus.split(name), config, kind, count) for name, count in counts.items()
            )
        except StudyError as error:
            found.notes.append(f"{kind} is left out. {error}")
    return found


@dataclass(frozen=True)
class Distinct:
    """The segments and pairs of several kinds, each once: all kinds share their A and their true pair."""

    segments: list[np.ndarray]  # the token offsets of each
    pairs: np.ndarray  # [pairs, A or B], numbers of segments
    of_kind: list[np.ndarray]  # for each set of pairs, numbers of pairs


def distinct(sets: Iterable[Pairs]) -> Distinct:
    sets = list(sets)
    every = [segment for pairs in sets for segment in pairs.segments]
    keys = [(each.min(), len(each), each.tobytes()) for each in every]
    by_key = dict(sorted(dict(zip(keys, every, strict=True)).items()))  # in the order of the text
    number_of = {key: number for number, key in enumerate(by_key)}
    segments = np.array([number_of[key] for key in keys]).reshape(-1, 2)
    pairs, numbers = np.unique(segments, axis=0, return_inverse=True)
    of_kind = np.split(numbers.ravel(), np.cumsum([len(each) for each in sets])[:-1])
    return Distinct(list(by_key.values()), pairs, of_kind)


@dataclass(frozen=True)
class Segment:
    """An A or a B in a model's own tokens."""

    ids: np.ndarray
    word_of: np.ndarray  # for each token, its place in `words`
    words: list[str]  # in lower case, as far as the tokens reach; a punctuation mark is one too


def is_corpus_tokenizer(tokenizer: Any, corpus: Corpus) -> bool:
    return bool(corpus.tokenizer.to_str() == tokenizer.to_str())


def stored_ids(split: Split, segments: Iterable[np.ndarray]) -> list[np.ndarray]:
    tokens = np.asarray(split.tokens)
    return [tokens[offsets] for offsets in segments]


def segment_texts(split: Split, segments: Iterable[np.ndarray]) -> list[str]:
    """The sentences that each segment's token offsets touch, in their order there."""
    texts, starts = split.texts, split.sentence_starts
    assert texts is not None
    sentences = (dict.fromkeys((search(starts, offsets, "right") - 1).tolist()) for offsets in segments)
    return [" ".join(texts[number] for number in numbers) for numbers in sentences]


def paired(ids: Sequence[np.ndarray], pairs: np.ndarray) -> list[PairIds]:
    """The ids of each pair, from those of the segments that it numbers."""
    return [(ids[a], ids[b]) for a, b in pairs.tolist()]


def segments_of(texts: list[str], tokenizer: Any, limit: int) -> list[Segment]:
    """Tokenize texts, each cut to `limit` tokens, and note each token's word."""
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    return [
        _segment(text, encoding.ids[:limit], encoding.offsets[:limit])
        for text, encoding in zip(texts, encodings, strict=True)
    ]


def _segment(text: str, ids: list[int], offsets: list[tuple[int, int]]) -> Segment:
    words = list(WORD.finditer(text))
    # A token belongs to the first word that ends after the token starts, so a leading space goes with it.
    word_of = np.searchsorted([word.end() for word in words[:-1]], [start for start, _ in offsets], "right")
    reached = words[: word_of.max(initial=-1) + 1]
    return Segment(np.array(ids, np.int64), word_of, [word.group().lower() for word in reached])


# Interventions, which must add no cue of their own


def shuffle_words(segments: Sequence[Segment], pairs: np.ndarray) -> list[PairIds]:
    """Shuffle the words of each segment, with their pieces together and alike in every pair that holds it."""
    shuffled = []
    for number, segment in enumerate(segments):
        places = stream(0, "shuffle-words", number).random(len(segment.words))
        shuffled.append(segment.ids[np.argsort(places[segment.word_of], kind="stable")])
    return paired(shuffled, pairs)


def function_words(split: Split) -> set[str]:
    """The commonest words, which together make half of the text. This needs no list for any language."""
    assert split.texts is not None
    text = " ".join(split.texts[:_SENTENCES_COUNTED]).lower()
    ranked = Counter(filter(str.isalnum, WORD.findall(text))).most_common()
    running = np.cumsum([0, *(count for _, count in ranked)])
    return {word for word, _ in ranked[: np.searchsorted(running, running[-1] * FUNCTION_WORD_SHARE)]}


def hide_shared(segments: Sequence[Segment], pairs: np.ndarray, common: set[str], mask: int) -> list[PairIds]:
    """Mask the content words that A and B share.

    True pairs share more, so the number of masks would tell the label. Hence an A hides what it shares with
    any of its Bs, and each of these Bs hides further words until they all have equally many masks.
    """
    content = [{word for word in each.words if word.isalnum()} - common for each in segments]
    partners = defaultdict(list)
    for a, b in pairs.tolist():
        partners[a].append(b)
    rows = {}
    for a, others in partners.items():
        in_a = _tokens_of(segments[a], set().union(*(content[b] for b in others)) & content[a])
        in_b = {b: _tokens_of(segments[b], content[a]) for b in others}
        count = max(int(shared.sum()) for shared in in_b.values())
        for b, shared in in_b.items():
            hidden = _topped_up(segments[b], shared, content[b], count, stream(0, "hide-shared", b))
            rows[a, b] = np.where(in_a, mask, segments[a].ids), np.where(hidden, mask, segments[b].ids)
    # A swapped pair is the true one's very segments, or their masks would differ with the order.
    return [rows[b, a][::-1] if a > b and (b, a) in rows else rows[a, b] for a, b in pairs.tolist()]


def _tokens_of(segment: Segment, words: set[str]) -> np.ndarray:
    return np.array([word in words for word in segment.words], bool)[segment.word_of]


def _topped_up(
    segment: Segment, shared: np.ndarray, content: set[str], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Choose `count` tokens to hide: the shared ones, then other content words at random, then any."""
    lots = rng.random(len(segment.words))[segment.word_of]
    order = np.lexsort((lots, ~_tokens_of(segment, content), ~shared))
    return np.argsort(order) < count
