"""The best that any model can do on pairs of planted text: Bayes' rule, with the generator's own likelihoods.

Lengths play no part, since a probe matches them between true and false pairs.
"""

import numpy as np

from study.corpus.planted import NAMES, OBJECTS, TOPIC_WORDS, TOPICS
from study.corpus.store import Corpus

_NAMES = {name.lower() for name in NAMES}
_TOPIC_OF = {word: index // TOPIC_WORDS for index, word in enumerate(OBJECTS)}
_KINDS = ("random-document", "similar-document", "same-document", "swapped")


def best_possible(
    corpus: Corpus, spans: np.ndarray, false: np.ndarray, kind: str, split: str = "test"
) -> np.ndarray | None:
    """For each pair, whether the best rule calls it false. None for other text, or another kind of negative.

    `spans` is [pairs, A or B, start or stop], and half of the pairs are `false`. The labels serve only
    `similar-document`, which depends on the split's documents too: it is taken to draw from A's topic as
    often as it did here, and otherwise from any other. That is an estimate, and the rest are exact.
    """
    if corpus.topic_strength is None or kind not in _KINDS:
        return None
    a, b = (_words(corpus, split, spans[:, side]) for side in (0, 1))
    if kind == "swapped":
        return _junction(a, b) < _junction(b, a)
    # Every likelihood is over that of a B drawn without regard to A.
    same_topic = TOPICS * (_topics(a, corpus.topic_strength) * _topics(b, corpus.topic_strength)).sum(1)
    other_topic = (TOPICS - same_topic) / (TOPICS - 1)
    if kind == "similar-document":
        share = _share_on_topic(corpus, split, spans[false], corpus.topic_strength)
    else:
        share = 1 if kind == "same-document" else 1 / TOPICS
    return _junction(a, b) * same_topic <= share * same_topic + (1 - share) * other_topic


def _words(corpus: Corpus, split: str, spans: np.ndarray) -> list[list[str]]:
    tokens = corpus.split(split).tokens.tolist()
    return [corpus.decode(tokens[start:stop]).lower().replace(".", " ").split() for start, stop in spans]


def _junction(firsts: list[list[str]], seconds: list[list[str]]) -> np.ndarray:
    """How much likelier each second's subject is if it follows its first. A cut may hide the recipient."""
    return np.array(
        [
            len(NAMES) * (first[-1] == second[0]) if len(first) > 1 and first[-1] in _NAMES else 1
            for first, second in zip(firsts, seconds, strict=True)
        ]
    )


def _topics(texts: list[list[str]], strength: float) -> np.ndarray:
    """[texts, topics]: the chance of each topic, given the text."""
    found = ([_TOPIC_OF[word] for word in text if word in _TOPIC_OF] for text in texts)
    counts = np.array([np.bincount(np.array(each, int), minlength=TOPICS) for each in found])
    off_topic = (1 - strength) / len(OBJECTS)
    weights = (off_topic / (off_topic + strength / TOPIC_WORDS)) ** (counts.max(1, keepdims=True) - counts)
    return weights / weights.sum(1, keepdims=True)


def _share_on_topic(corpus: Corpus, split: str, spans: np.ndarray, strength: float) -> float:
    """Of these pairs, those whose two documents have one topic."""
    text = corpus.split(split)
    starts = text.sentence_starts[text.document_starts]
    topics = _topics(_words(corpus, split, np.stack([starts[:-1], starts[1:]], axis=1)), strength)
    of_a, of_b = topics[np.searchsorted(starts, spans[:, :, 0].T, "right") - 1]
    return float((of_a * of_b).sum(1).mean())
