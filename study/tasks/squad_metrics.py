"""SQuAD's exact match and F1 for one question, by the rules of the official scripts."""

import functools
import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


@functools.lru_cache(maxsize=2**16)
def normalised_words(answer: str) -> tuple[str, ...]:
    return tuple(_ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split())


def _f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    if set(predicted).isdisjoint(gold):
        return 0.0
    return 200.0 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))


def score_v1(answer: str, golds: Sequence[str]) -> dict[str, float]:
    """In 1.1, no shared word means an F1 of 0, even when both sides are empty."""
    predicted, accepted = normalised_words(answer), [normalised_words(gold) for gold in golds]
    return {"f1": max(_f1(predicted, gold) for gold in accepted), "exact": 100.0 * (predicted in accepted)}


def score_v2(answer: str, golds: Sequence[str]) -> dict[str, float]:
    """In 2.0, gold answers that normalise to nothing are dropped; with none left, only nothing is right."""
    if kept := [gold for gold in golds if normalised_words(gold)]:
        return score_v1(answer, kept)
    return dict.fromkeys(("f1", "exact"), 100.0 * (not normalised_words(answer)))
