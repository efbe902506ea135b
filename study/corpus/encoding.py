"""Turns sentences into token ids. Whatever a sentence says, it never yields a separator, mask or padding."""

import dataclasses
import itertools

import numpy as np
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from study.corpus.store import token_type
from study.corpus.vocabulary import Vocabulary

CACHED_CHARACTERS = 8_000_000


class SentenceEncoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._tokenizer = Tokenizer.from_str(vocabulary.tokenizer.to_str())
        self._tokenizer.encode_special_tokens = True  # that is, as the text that they are
        self._type = token_type(vocabulary.size)
        self._unknown = vocabulary.special.unk
        self._reserved = set(dataclasses.astuple(vocabulary.special)) - {self._unknown}
        self._words: dict[str, bytes] = {}
        self._cached_characters = 0
        self._by_word = _words_are_independent(self._tokenizer)

    def __call__(self, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """All the ids, and how many belong to each sentence."""
        encoded = self._encode_by_word(sentences) if self._by_word else self._encode(sentences)
        # A sentence that the tokenizer erases stays as one unknown token, so that numbering is the same
        # under every tokenizer.
        unknown = np.array([self._unknown], self._type).tobytes()
        encoded = [ids or unknown for ids in encoded]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded)) // self._type.itemsize
        return np.frombuffer(b"".join(encoded), self._type), lengths

    def _encode_by_word(self, sentences: list[str]) -> list[bytes]:
        """Most words have been seen before, and looking one up is several times quicker than encoding it."""
        if self._cached_characters > CACHED_CHARACTERS:
            self._words, self._cached_characters = {}, 0
        words = [sentence.split(" ") for sentence in sentences]
        new = list(set(itertools.chain.from_iterable(words)).difference(self._words))
        self._words.update(zip(new, self._encode(new), strict=True))
        self._cached_characters += sum(map(len, new))
        look_up = self._words.__getitem__
        return [b"".join(map(look_up, sentence)) for sentence in words]

    def _encode(self, texts: list[str]) -> list[bytes]:
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(self._as_text(each.ids), self._type).tobytes() for each in encodings]

    def _as_text(self, ids: list[int]) -> list[int]:
        """SentencePiece models match `<pad>` as an ordinary piece; spell it out instead."""
        if self._reserved.isdisjoint(ids):
            return ids
        return [part for each in ids for part in (self._spell(each) if each in self._reserved else [each])]

    def _spell(self, index: int) -> list[int]:
        letters = map(self._tokenizer.token_to_id, self._tokenizer.id_to_token(index) or "")
        return [self._unknown if each is None or each in self._reserved else each for each in letters]


def _words_are_independent(tokenizer: Tokenizer) -> bool:
    """BERT's kind splits at every space first, so a word has the same pieces wherever it stands."""
    return (
        isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and not any(" " in added.content for added in tokenizer.get_added_tokens_decoder().values())
    )
