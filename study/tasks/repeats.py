"""Which reported examples repeat a training example, exactly or nearly.

Two texts are one if their words are, whatever the case and punctuation, or if they share most of their runs
of three words. A run that many training texts hold is a template or a footer, and shows no copying. The
search is exact, since what it leaves out decides a record's name.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set

from study.tasks.base import UNSPACED, Example

SHINGLE = 3  # words
SIMILARITY = 2 / 3  # Jaccard's, of the shingles
MOST_HOLDERS = 10  # distinct training examples; a shingle in more is boilerplate
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")

Words = tuple[str, ...]


def repeats(train: Iterable[Example], dev: Sequence[Example]) -> list[bool]:
    """For each of `dev`, whether all of its texts repeat those of one training example."""
    seen = dict.fromkeys(map(_words, train))
    asked = [_words(example) for example in dev]
    wanted = {shingle for texts in asked for shingle in _shingles(*texts)}
    holders: dict[Words, list[tuple[Words, ...]]] = defaultdict(list)
    for texts in seen:
        for shingle in _shingles(*texts) & wanted:
            if len(holders[shingle]) <= MOST_HOLDERS:
                holders[shingle].append(texts)
    telling = {shingle for shingle in wanted if len(holders[shingle]) <= MOST_HOLDERS}

    def has_near_copy(texts: tuple[Words, ...]) -> bool:
        own = _shingles(*texts) & telling
        shared = Counter(other for shingle in own for other in holders[shingle])
        return any(
            all(_are_near(*pair, telling) for pair in zip(texts, other, strict=True))
            for other, count in shared.items()
            if count >= SIMILARITY * len(own) and len(other) == len(texts)
        )

    return [texts in seen or has_near_copy(texts) for texts in asked]


def _words(example: Example) -> tuple[Words, ...]:
    folded = (unicodedata.normalize("NFKC", text).casefold() for text in example.texts)
    return tuple(tuple(_WORD.findall(text) or text.split()) for text in folded)


def _shingles(*texts: Words) -> set[Words]:
    return {words[at : at + SHINGLE] for words in texts for at in range(len(words) - SHINGLE + 1)}


def _are_near(first: Words, second: Words, telling: Set[Words]) -> bool:
    ours, theirs = _shingles(first), _shingles(second)
    shared = len(ours & theirs & telling)
    return first == second or 0 < shared >= SIMILARITY * (shared + len(ours ^ theirs))
