"""Generated token ids in a store of the usual format, written without `datasets` or a sentence splitter.

Speed depends on the vocabulary's size and the rows' lengths, and not on what the text says. Words follow
Zipf's law: common ones, those of a topic, and a document's own. So there is something to learn, and every
document has neighbours.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from study.corpus.store import Corpus, token_type, write_manifest
from study.corpus.vocabulary import SPECIAL_PIECES, whole_words

DOCUMENT_SENTENCES = 25  # on average, as in Wikipedia
DESCRIPTION = (
    f"Generated token ids: about 25 tokens a sentence and {DOCUMENT_SENTENCES} sentences a document."
)
_DOCUMENTS_A_TOPIC, _WORDS_A_TOPIC, _WORDS_A_DOCUMENT = 100, 256, 8
_DOCUMENTS_AT_ONCE = 2000
_FIRST_WORD = len(SPECIAL_PIECES)


def generated_corpus(folder: Path, documents: int = 2000, vocab_size: int = 30_000) -> Corpus:
    """Writes a store with this many training documents, and a few held-out ones."""
    vocabulary = whole_words((f"w{index}" for index in range(_FIRST_WORD, vocab_size)), cased=False)
    vocabulary.save(folder / "tokenizer")
    rng, counts = np.random.default_rng(0), np.zeros(vocab_size, "<i8")
    held_out = int(np.clip(documents // 20, 20, 100))
    for split, size in (("train", documents), ("validation", held_out), ("test", held_out)):
        (folder / split).mkdir()
        for name, values in _arrays(rng, size, vocab_size):
            with (folder / split / f"{name}.bin").open("ab") as file:
                values.tofile(file)
            if (split, name) == ("train", "tokens"):
                counts += np.bincount(values, minlength=vocab_size)
        if split != "train":
            _write_texts(folder / split, vocab_size)
    counts.tofile(folder / "token_counts.bin")
    word_start = rng.random(vocab_size) < 0.85  # so that whole-word masking has pieces to join
    word_start[:_FIRST_WORD] = True
    word_start.tofile(folder / "word_start.bin")
    write_manifest(folder, "generated ids", f"generated-{documents}", vocab_size, vocabulary.special, {})
    return Corpus(folder)


def _arrays(rng: np.random.Generator, documents: int, vocab_size: int) -> Iterator[tuple[str, np.ndarray]]:
    """A split's arrays by name, in pieces to append, since a large one would not fit in memory."""

    def words(shape: tuple[int, ...], power: float) -> np.ndarray:
        weights = np.arange(1, vocab_size - _FIRST_WORD + 1) ** -power
        drawn = rng.choice(len(weights), shape, p=weights / weights.sum())
        return (_FIRST_WORD + drawn).astype(token_type(vocab_size))

    common, topics = words((1 << 20,), 1.1), words((documents // _DOCUMENTS_A_TOPIC + 1, _WORDS_A_TOPIC), 0.7)
    sizes, token_count = rng.geometric(1 / DOCUMENT_SENTENCES, documents), 0
    yield "document_starts", np.append(0, sizes.cumsum())
    yield "sentence_starts", np.zeros(1, np.int64)
    for some in np.array_split(sizes, documents // _DOCUMENTS_AT_ONCE + 1):
        lengths = 1 + rng.gamma(3, 8, some.sum()).astype(np.int64)
        topic = topics[rng.integers(len(topics), size=len(some))]
        own = np.hstack([topic, words((len(some), _WORDS_A_DOCUMENT), 0.7)])
        document = np.arange(len(some)).repeat(some).repeat(lengths)
        tokens = common[rng.integers(len(common), size=len(document), dtype=np.uint32)]
        chosen = np.flatnonzero(rng.random(len(document), np.float32) < 0.25)
        place = own.shape[1] * (1 - rng.random(len(chosen)) ** 2)  # favours the last, the document's own
        tokens[chosen] = own[document[chosen], np.ceil(place).astype(np.int64) - 1]
        paragraph_starts = rng.random(len(lengths)) < 0.25
        paragraph_starts[some.cumsum() - some] = True
        yield "tokens", tokens
        yield "sentence_starts", token_count + lengths.cumsum()
        yield "paragraph_starts", paragraph_starts
        token_count += len(tokens)


def _write_texts(split: Path, vocab_size: int) -> None:
    """Spells out a held-out split's sentences."""
    tokens = np.fromfile(split / "tokens.bin", token_type(vocab_size))
    sentences = np.split(tokens, np.fromfile(split / "sentence_starts.bin", "<i8")[1:-1])
    texts = [" ".join(f"w{index}" for index in each.tolist()).encode() for each in sentences]
    (split / "texts.bin").write_bytes(b"".join(texts))
    np.cumsum([0, *map(len, texts)], dtype="<i8").tofile(split / "text_starts.bin")
