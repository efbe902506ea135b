"""Token rows in BERT's layout: `[CLS] first [SEP]` or `[CLS] first [SEP] second [SEP]`."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

NO_TARGET = -100  # at a position that is not scored


class Row(NamedTuple):
    ids: list[int]
    second_start: int  # token types are 0 before this position and 1 from it


class CutRow(Row):
    """A row whose texts did not fit."""

    lost: int  # tokens


def _row(ids: list[int], second_start: int, excess: int) -> Row:
    if excess <= 0:
        return Row(ids, second_start)
    row = CutRow(ids, second_start)
    row.lost = excess
    return row


@dataclass(frozen=True)
class Item:
    """What a head scores at once: a sentence, a window of a passage, or the four rows of a RACE question."""

    example: int  # its index among the examples that were encoded
    rows: tuple[Row, ...]
    target: tuple[Any, ...]  # the class, or the answer's first and last position
    target_dtype: ClassVar[str] = "int64"


def cut_shares(items: Sequence[Item]) -> dict[str, float]:
    """The share of the examples that lose tokens in some row, and the share of all tokens that is lost."""
    rows = [(item.example, row) for item in items for row in item.rows]
    cut = [(example, row.lost) for example, row in rows if isinstance(row, CutRow)]
    lost, kept = sum(tokens for _, tokens in cut), sum(len(row.ids) for _, row in rows)
    examples = len(dict(cut)) / len(dict(rows))
    return {"cut_share": round(examples, 4), "cut_token_share": round(lost / (lost + kept), 4)}


class Prompts(NamedTuple):
    """What a retriever expects before each text."""

    query: str = ""
    document: str = ""


@dataclass(frozen=True)
class Layout:
    """Turns texts into rows for one model and recipe."""

    tokenizer: Any  # a tokenizers.Tokenizer that neither pads nor truncates
    cls: int
    sep: int
    max_length: int
    stride: int
    prompts: Prompts = Prompts()

    def tokens(self, texts: Iterable[str]) -> dict[str, list[int]]:
        """The ids of each distinct text, so that a shared passage is tokenized once."""
        distinct = list(dict.fromkeys(texts))
        composed = [unicodedata.normalize("NFC", text) for text in distinct]  # as the corpus is
        encodings = self.tokenizer.encode_batch_fast(composed, add_special_tokens=False)
        return {text: encoding.ids for text, encoding in zip(distinct, encodings, strict=True)}

    def single(self, text: Sequence[int]) -> Row:
        ids = [self.cls, *text[: self.max_length - 2], self.sep]
        return _row(ids, len(ids), len(text) + 2 - self.max_length)

    def pair(self, first: Sequence[int], second: Sequence[int]) -> Row:
        """Join two texts. Too long a pair loses the end of its longer part, or of the second on a tie."""
        room = self.max_length - 3
        excess = len(first) + len(second) - room
        second = second[: max(room // 2, room - len(first))]
        first = first[: room - len(second)]
        return _row([self.cls, *first, self.sep, *second, self.sep], len(first) + 2, excess)
