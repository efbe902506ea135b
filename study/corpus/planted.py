"""Generated text with two planted cues, and the best score that any model can get on its pairs.

    Bakun gave the dori sule to Mefan. Mefan gave the tapo to Ligun.

Order: each sentence's subject is the last one's recipient. Sentences look alike and names recur everywhere,
so only the junction of two segments shows it. Topic: each object is one of its document's few words with
probability `corpus.topic_strength`, and otherwise any word.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from study.corpus.store import Corpus
from study.rng import stream

GENERATOR_VERSION = 1  # raise it when the text changes
DOCUMENTS, SENTENCES, MOST_OBJECTS = 5000, 16, 3
TOPICS, TOPIC_WORDS = 100, 8
NAMES = (
    *("Bakun", "Mefan", "Ligun", "Dorim", "Fesal", "Gutor"),
    *("Kivan", "Nopel", "Rasim", "Sunel", "Tavor", "Velin"),
)
_SYLLABLES = [consonant + vowel for consonant in "bdfklmnprstz" for vowel in "aeiou"]
_WORDS = ["".join(pair) for pair in itertools.product(_SYLLABLES, repeat=2)]
# Topic after topic. A stride keeps the words of one topic from sharing a first syllable.
OBJECTS = tuple(_WORDS[index * 1021 % len(_WORDS)] for index in range(TOPICS * TOPIC_WORDS))
PIECES = (".", "gave", "the", "to", *NAMES, *OBJECTS)
_LOWER_NAMES = {name.lower() for name in NAMES}
_TOPIC_OF = {word: index // TOPIC_WORDS for index, word in enumerate(OBJECTS)}
_KINDS = ("random-document", "similar-document", "same-document", "swapped")


def planted_name(strength: float) -> str:
    return "planted (generated)" if strength == 1 else f"planted (generated, topic strength {strength:g})"


def planted_documents(strength: float) -> Iterator[list[str]]:
    """Each document's sentences.

    Each strength has draws of its own, or its training text would hold near-copies of another's test.
    """
    rng = stream(0, f"planted/{float(strength)}")
    people = rng.integers(1, len(NAMES), (DOCUMENTS, SENTENCES + 1))  # steps, so nobody gives to themselves
    people[:, 0] = rng.integers(len(NAMES), size=DOCUMENTS)
    people = people.cumsum(1) % len(NAMES)
    shape = (DOCUMENTS, SENTENCES, MOST_OBJECTS)
    on_topic = rng.integers(TOPICS, size=(DOCUMENTS, 1, 1)) * TOPIC_WORDS + rng.integers(
        TOPIC_WORDS, size=shape
    )
    objects = np.where(rng.random(shape) < strength, on_topic, rng.integers(len(OBJECTS), size=shape))
    counts = rng.integers(1, MOST_OBJECTS + 1, shape[:2])
    for names, words, sizes in zip(people.tolist(), objects.tolist(), counts.tolist(), strict=True):
        gifts = (
            " ".join(OBJECTS[word] for word in row[:size]) for row, size in zip(words, sizes, strict=True)
        )
        yield [
            f"{NAMES[giver]} gave the {gift} to {NAMES[recipient]}."
            for (giver, recipient), gift in zip(itertools.pairwise(names), gifts, strict=True)
        ]


def best_possible(
    corpus: Corpus, spans: np.ndarray, false: np.ndarray, kind: str, split: str = "test"
) -> np.ndarray | None:
    """For each pair, whether Bayes' rule calls it false. None for other text, or another kind of negative.

    The likelihoods are the generator's own. Lengths play no part, since a probe matches them.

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
            len(NAMES) * (first[-1] == second[0]) if len(first) > 1 and first[-1] in _LOWER_NAMES else 1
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
    """The share of these pairs whose two documents have one topic."""
    text = corpus.split(split)
    starts = text.sentence_starts[text.document_starts]
    topics = _topics(_words(corpus, split, np.stack([starts[:-1], starts[1:]], axis=1)), strength)
    of_a, of_b = topics[np.searchsorted(starts, spans[:, :, 0].T, "right") - 1]
    return float((of_a * of_b).sum(1).mean())
