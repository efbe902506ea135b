"""Changes to a probe's text that remove one cue and add none."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from study.corpus.store import Split
from study.formats.randomness import stream
from study.probes.segments import WORD, Segment

Row = tuple[np.ndarray, np.ndarray]  # the token ids of A and of B
FUNCTION_WORD_SHARE = 0.5
_SENTENCES_COUNTED = 50_000


def shuffle_words(segments: Sequence[Segment], pairs: np.ndarray) -> list[Row]:
    """Each word keeps its pieces together, and a segment reads the same in every pair that holds it."""
    shuffled = []
    for number, segment in enumerate(segments):
        places = stream(0, "shuffle-words", number).random(len(segment.words))
        shuffled.append(segment.ids[np.argsort(places[segment.word_of], kind="stable")])
    return [(shuffled[a], shuffled[b]) for a, b in pairs.tolist()]


def function_words(split: Split) -> set[str]:
    """The commonest words, which together make half of the text. This needs no list for any language."""
    assert split.texts is not None
    text = " ".join(split.texts[:_SENTENCES_COUNTED]).lower()
    ranked = Counter(filter(str.isalnum, WORD.findall(text))).most_common()
    running = np.cumsum([0, *(count for _, count in ranked)])
    return {word for word, _ in ranked[: np.searchsorted(running, running[-1] * FUNCTION_WORD_SHARE)]}


def hide_shared(segments: Sequence[Segment], pairs: np.ndarray, common: set[str], mask: int) -> list[Row]:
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
    """`count` tokens: the shared ones, then other content words at random, then any."""
    lots = rng.random(len(segment.words))[segment.word_of]
    order = np.lexsort((lots, ~_tokens_of(segment, content), ~shared))
    return np.argsort(order) < count
