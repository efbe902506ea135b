"""Counts the characters that a tokenizer erases or hides in an unknown token.

A count of unknown tokens will not do: one of them may stand for a whole sentence of Thai.
"""

import functools
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from study.corpus.vocabulary import Vocabulary, character_counts

NAMED_CODE_POINTS = 20


class Losses:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = Tokenizer.from_str(vocabulary.tokenizer.to_str())
        self._tokenizer.encode_special_tokens = True
        self._unknown = vocabulary.special.unk
        self._ids = functools.cache(lambda text: self._tokenizer.encode(text, add_special_tokens=False).ids)
        self._seen: Counter[str] = Counter()
        self._causes: Counter[str] = Counter()
        self._hidden = 0

    def add(self, sentences: list[str], tokens: np.ndarray, lengths: np.ndarray) -> None:
        self._seen += character_counts(sentences)
        holders = np.searchsorted(np.cumsum(lengths), np.flatnonzero(tokens == self._unknown), side="right")
        texts = [sentences[index] for index in np.unique(holders)]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if token == self._unknown:
                    hidden = [each for each in text[start:end] if each != " " and not self._erases(each)]
                    self._hidden += len(hidden)
                    # One unknown character takes its whole word with it.
                    self._causes.update([each for each in hidden if token in self._ids(each)] or hidden)

    def summary(self) -> dict[str, Any]:
        """How many characters are lost, their share, and the code points that are most to blame."""
        del self._seen[" "]
        erased: Counter[str] = Counter()
        for character, count in self._seen.items():
            for part in filter(self._erases, unicodedata.normalize("NFD", character)):  # accents too
                erased[part] += count
        causes = sorted((self._causes + erased).items(), key=lambda item: (-item[1], item[0]))
        lost = self._hidden + erased.total()
        return {
            "characters": lost,
            "share": min(lost / self._seen.total(), 1.0),
            "code_points": {f"U+{ord(each):04X}": count for each, count in causes[:NAMED_CODE_POINTS]},
        }

    def _erases(self, character: str) -> bool:
        return self._ids(character) in ([], self._ids(" "))
