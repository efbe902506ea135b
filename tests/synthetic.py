"""A small made-up corpus with both cues: each document keeps to a topic, and its wording drifts in order."""

import json
import random
from pathlib import Path

SYLLABLES = [onset + vowel for onset in "bdfgklmnprstvz" for vowel in "aeiou"]
COMMON = ["the", "a", "of", "and", "to", "in", "is", "was", "that", "with", "for", "on", "it", "as", "by"]
OPENERS = ["First", "Early", "Then", "Later", "Finally"]
TOPICS = 12


def _topic_words(topic):
    generator = random.Random(f"topic {topic}")
    return ["".join(generator.choices(SYLLABLES, k=generator.randint(2, 4))) for _ in range(30)]


def _sentence(generator, words, progress):
    body = [
        generator.choice(COMMON if generator.random() < 0.45 else words)
        for _ in range(generator.randint(2, 15))
    ]
    opener = OPENERS[int(progress * len(OPENERS))]
    return f"{opener} {' '.join(body)} {generator.choice(words)}{generator.choice('....!?')}"


def _document(generator, words):
    count = generator.randint(8, 30)
    text = _sentence(generator, words, 0)
    for index in range(1, count):
        text += ("\n\n" if generator.random() < 0.25 else " ") + _sentence(generator, words, index / count)
    return text


def documents(count=120, seed=0):
    """Documents of 8 to 30 sentences, with a blank line between paragraphs."""
    generator = random.Random(seed)
    topics = [_topic_words(topic) for topic in range(TOPICS)]
    return [_document(generator, topics[index % TOPICS]) for index in range(count)]


def write_corpus(path, count=120, seed=0):
    """Write the documents as JSON Lines with a `text` column."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents(count, seed)))
    return path
