"""A probe's segments in a model's own tokens, and changes to them that remove one cue and add none."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from study.corpus.store import Corpus, Split
from study.rng import stream

WORD = re.compile(r"\w+|\S")
PairIds = tuple[np.ndarray, np.ndarray]  # the token ids of A and of B
FUNCTION_WORD_SHARE = 0.5
_SENTENCES_COUNTED = 50_000


@dataclass(frozen=True)
class Segment:
    ids: np.ndarray
    word_of: np.ndarray  # for each token, its place in `words`
    words: list[str]  # in lower case, as far as the tokens reach; a punctuation mark is one too


def is_corpus_tokenizer(tokenizer: Tokenizer, corpus: Corpus) -> bool:
    stored = Tokenizer.from_file(str(corpus.tokenizer_folder / "tokenizer.json"))
    return bool(stored.to_str() == tokenizer.to_str())


def stored_ids(split: Split, spans: np.ndarray) -> list[np.ndarray]:
    tokens = np.asarray(split.tokens)
    return [tokens[start:stop] for start, stop in spans.tolist()]


def texts_of(split: Split, spans: np.ndarray) -> list[str]:
    """The sentences that each span touches."""
    assert split.texts is not None
    sentences = np.searchsorted(split.sentence_starts, spans).tolist()
    return [" ".join(split.texts[first:stop]) for first, stop in sentences]


def paired(ids: Sequence[np.ndarray], pairs: np.ndarray) -> list[PairIds]:
    """The ids of each pair, from those of the segments that it numbers."""
    return [(ids[a], ids[b]) for a, b in pairs.tolist()]


def segments_of(texts: list[str], tokenizer: Tokenizer, limit: int) -> list[Segment]:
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
