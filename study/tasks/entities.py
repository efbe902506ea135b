"""From a sentence's tags to its entities, and from entities to precision, recall and F1.

The rules are conlleval's and seqeval's: an entity is right if its type and both ends are, and an `I-` that
continues nothing opens one. So IOB1, IOB2 and BIOES need not be told apart.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from analysis.stats.set_metrics import Column, SetMetric

OUTSIDE = "O"
_MARKED = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.IGNORECASE)
_AS_BIOES = {"L": "E", "U": "S", "M": "I"}  # BILOU's and BMES's marks

Entity = tuple[str, int, int]  # its type, its first word and its last


def is_marked(tag: str) -> bool:
    """Whether a tag says where its word stands in an entity, as `O`, `B-PER` and a bare `I` do."""
    return tag.upper() == OUTSIDE or bool(_MARKED.fullmatch(tag))


def parts(tag: str) -> tuple[str, str]:
    """The mark, which is one of BIOES, and the type."""
    if not (found := _MARKED.fullmatch(tag)):
        return OUTSIDE, ""
    return _AS_BIOES.get(found[1].upper(), found[1].upper()), found[2] or ""


def entities(tags: Iterable[str]) -> frozenset[Entity]:
    found: list[Entity] = []
    open_type = None
    for at, (mark, kind) in enumerate(map(parts, tags)):
        if mark in "IE" and kind == open_type:
            found[-1] = (kind, found[-1][1], at)
        elif mark != OUTSIDE:
            found.append((kind, at, at))
        open_type = kind if mark in "BI" else None
    return frozenset(found)


def hub_numbering(sentences: Sequence[Sequence[str]]) -> Mapping[str, str]:
    """What numbers mean, if the sentences bear out the Hub's usual O, B-1, I-1, B-2, I-2. Otherwise empty."""
    numbers = [[int(tag) for tag in tags] for tags in sentences]
    pairs = {pair for tags in numbers for pair in zip([0, *tags], tags, strict=False)}
    counts = Counter(tag for tags in numbers for tag in tags)
    inside = {tag for tag in counts if tag and tag % 2 == 0}
    continues = all(before in (tag - 1, tag) for before, tag in pairs if tag in inside)
    opens = all((0, tag) in pairs for tag in counts if tag % 2)
    if not (inside and continues and opens and max(counts, key=counts.__getitem__) == 0):
        return {}
    return {str(n): f"{'IB'[n % 2]}-{(n + 1) // 2}" if n else OUTSIDE for n in range(max(counts) + 2)}


def _share_found(title: str, gold_weight: float) -> SetMetric:
    """The right entities over a weighted mean of the gold and the given ones. Its columns hold sets."""

    def counts(gold: Column, given: Column) -> tuple[Column, Column]:
        right, true, named = (np.fromiter(map(len, each), int) for each in (gold & given, gold, given))
        return right, gold_weight * true + (1 - gold_weight) * named

    def of(gold: Column, given: Column) -> float:
        right, named = counts(gold, given)
        return 100 * float(right.sum() / named.sum()) if named.any() else 0.0

    def influence(gold: Column, given: Column) -> Column:
        right, named = counts(gold, given)
        return 100 * (right - named * right.sum() / (named.sum() or 1)) / (named.mean() or 1)

    return SetMetric(of, title, influence=influence)


ENTITY_METRICS = {
    "f1": _share_found("F1", 0.5),
    "precision": _share_found("precision", 0),
    "recall": _share_found("recall", 1),
}
