"""Generated text with two planted cues.

    Bakun gave the dori sule to Mefan. Mefan gave the tapo to Ligun.

Order: each sentence's subject is the last one's recipient. Sentences look alike and names recur everywhere,
so only the junction of two segments shows it. Topic: each object is one of its document's few words with
probability `corpus.topic_strength`, and otherwise any word.
"""

import itertools
from collections.abc import Iterator

import numpy as np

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


def planted_name(strength: float) -> str:
    return "planted (generated)" if strength == 1 else f"planted (generated, topic strength {strength:g})"


def planted_documents(strength: float) -> Iterator[list[str]]:
    """Each strength has draws of its own, or its training text would hold near-copies of another's test."""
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
