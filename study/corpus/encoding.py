"""Turns sentences into token ids. Whatever a sentence says, it never yields a separator, mask or padding."""

import dataclasses
import itertools
from collections import defaultdict

import numpy as np
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from study.corpus.store import token_type
from study.corpus.vocabulary import Vocabulary

CACHED_CHARACTERS = 8_000_000
Encoded = tuple[np.ndarray, np.ndarray]  # all the ids, and how many belong to each text


class SentenceEncoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = Tokenizer.from_str(vocabulary.tokenizer.to_str())
        self._tokenizer.encode_special_tokens = True  # that is, as the text that they are
        self._type = token_type(vocabulary.size)
        self._unknown = vocabulary.special.unk
        self._reserved = set(dataclasses.astuple(vocabulary.special)) - {self._unknown}
        self._by_word = _words_are_independent(self._tokenizer)
        self._forget_words()

    def __call__(self, sentences: list[str]) -> Encoded:
        ids, lengths = self._encode_by_word(sentences) if self._by_word else self._encode(sentences)
        # A sentence that the tokenizer erases stays as one unknown token, so that numbering is the same
        # under every tokenizer.
        return np.insert(ids, _starts(lengths)[lengths == 0], self._unknown), np.maximum(lengths, 1)

    def _forget_words(self) -> None:
        self._word_numbers: dict[str, int] = defaultdict(itertools.count().__next__)
        self._word_ids, self._word_lengths = self._encode([])
        self._cached_characters = 0

    def _encode_by_word(self, sentences: list[str]) -> Encoded:
        """Most words have been seen before, and looking one up is several times quicker than encoding it."""
        if self._cached_characters > CACHED_CHARACTERS:
            self._forget_words()
        words = itertools.chain.from_iterable(sentence.split(" ") for sentence in sentences)
        numbers = np.fromiter(map(self._word_numbers.__getitem__, words), np.int64)
        self._learn(list(itertools.islice(self._word_numbers, len(self._word_lengths), None)))
        lengths = self._word_lengths[numbers]
        shifts = np.repeat(_starts(self._word_lengths)[numbers] - _starts(lengths), lengths)
        first_words = _starts(np.array([sentence.count(" ") + 1 for sentence in sentences], np.int64))
        return self._word_ids[shifts + np.arange(len(shifts))], np.add.reduceat(lengths, first_words)

    def _learn(self, words: list[str]) -> None:
        ids, lengths = self._encode(words)
        self._word_ids = np.concatenate([self._word_ids, ids])
        self._word_lengths = np.concatenate([self._word_lengths, lengths])
        self._cached_characters += sum(map(len, words))

    def _encode(self, texts: list[str]) -> Encoded:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        rows = [self._as_text(each.ids) for each in encodings]
        ids = np.fromiter(itertools.chain.from_iterable(rows), self._type)
        return ids, np.fromiter(map(len, rows), np.int64)

    def _as_text(self, ids: list[int]) -> list[int]:
        """SentencePiece models match `<pad>` as an ordinary piece; spell it out instead."""
        if self._reserved.isdisjoint(ids):
            return ids
        return [part for each in ids for part in (self._spell(each) if each in self._reserved else [each])]

    def _spell(self, index: int) -> list[int]:
        letters = map(self._tokenizer.token_to_id, self._tokenizer.id_to_token(index) or "")
        return [self._unknown if each is None or each in self._reserved else each for each in letters]


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def _words_are_independent(tokenizer: Tokenizer) -> bool:
    """BERT's kind splits at every space first, so a word has the same pieces wherever it stands."""
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and not any(" " in added.content for added in tokenizer.get_added_tokens_decoder().values())
    )
