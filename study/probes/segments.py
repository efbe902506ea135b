"""Segments in a model's own tokens, whichever tokenizer the corpus was prepared with."""

import re
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from study.corpus.store import Corpus, Split

WORD = re.compile(r"\w+|\S")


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


def retokenized(split: Split, spans: np.ndarray, tokenizer: Tokenizer, limit: int) -> list[Segment]:
    """The sentences that each span touches, cut to `limit` of the model's tokens."""
    assert split.texts is not None
    sentences = np.searchsorted(split.sentence_starts, spans).tolist()
    texts = [" ".join(split.texts[first:stop]) for first, stop in sentences]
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
