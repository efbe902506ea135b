"""Labels as people write them: their words, and their other spellings."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any


def text_of(value: Any) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(label: str) -> list[str]:
    """Splits a label into words, which are the same for `valLoss`, `val_loss` and `Val. loss`."""
    return re.findall(r"[^\W\d_]+|\d+|±", folded(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label)))


def vocabulary(text: str) -> set[str]:
    return set(text.split())


def quoted(labels: Iterable[str]) -> str:
    return ", ".join(f"'{label}'" for label in labels)


def respelling(label: str, labels: Iterable[str], what: str) -> str:
    """A sentence on a label that differs only in case, width or punctuation; nothing if none does."""
    twins = [other for other in labels if other != label and words_of(other) == words_of(label)]
    return f" Is '{twins[0]}' the same {what}, spelled another way?" if twins else ""
