"""Removes duplicates and holds out whole documents, by content alone: order and file names play no part."""

import hashlib
from dataclasses import dataclass

import numpy as np

MIN_PER_SPLIT = 2  # a random second segment must come from another document of the same split
MIN_DOCUMENTS = 3 * MIN_PER_SPLIT
KEY = np.dtype([("order", ">u8"), ("lot", ">u8"), ("spelling", ">u8")])


@dataclass(frozen=True)
class Selection:
    rows: np.ndarray  # of the documents that are kept, in hash order
    duplicates: int
    surplus: int  # beyond corpus.max_documents


def content_key(document: str) -> bytes:
    """Two hashes that ignore case and spacing, and one that picks the same twin in any order of reading."""
    folded = document.casefold().replace(" ", "").replace("\n", "")
    exact = document.replace("\n", " ")
    return hashlib.sha256(folded.encode()).digest()[:16] + hashlib.sha256(exact.encode()).digest()[:8]


def select(keys: np.ndarray, limit: int) -> Selection:
    order = np.lexsort((keys["spelling"], keys["lot"], keys["order"]))
    content = keys[["order", "lot"]][order]
    first = np.ones(len(order), bool)
    first[1:] = content[1:] != content[:-1]
    distinct = order[first]
    rows = distinct[: limit or None]
    return Selection(rows, len(keys) - len(distinct), len(distinct) - len(rows))


def assign(keys: np.ndarray, rows: np.ndarray, held_out: float) -> dict[str, np.ndarray]:
    """The rows of each split. A document's lot is its own, so it keeps its split as the corpus grows."""
    lots = keys["lot"][rows] / 2.0**64
    ranks = np.argsort(np.argsort(lots, kind="stable"))
    most = (len(rows) - MIN_PER_SPLIT) // 2
    test = ranks < np.clip(np.sum(lots < held_out), MIN_PER_SPLIT, most)
    validation = ranks >= len(rows) - np.clip(np.sum(lots > 1 - held_out), MIN_PER_SPLIT, most)
    return {"train": rows[~(test | validation)], "validation": rows[validation], "test": rows[test]}
