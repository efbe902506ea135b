"""What every input format does: turn numbered units of a split into rows, given as spans of its tokens."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from study.config.pretraining import InputSettings
from study.corpus.store import Split


@dataclass(frozen=True)
class Draw:
    """A request for one row from each unit."""

    units: np.ndarray
    false: np.ndarray  # bool: the rows that a balanced pair format makes false
    rng: np.random.Generator  # for negatives
    epoch: int = 0


@dataclass(frozen=True)
class Rows:
    """A row is [CLS], then each of its spans followed by [SEP]. Spans are listed row after row."""

    starts: np.ndarray  # [spans] offsets into the split's tokens
    stops: np.ndarray
    row: np.ndarray  # [spans]
    types: np.ndarray  # [spans] token type
    cut: np.ndarray  # [spans] bool: a sentence was shortened to fit
    labels: np.ndarray | None = None  # [rows] 0: B follows A; 1: it does not

    def __len__(self) -> int:
        return int(self.row[-1]) + 1 if len(self.row) else 0

    @cached_property
    def lengths(self) -> np.ndarray:
        return 1 + np.bincount(self.row, self.stops - self.starts + 1).astype(np.int64)

    def select(self, keep: np.ndarray) -> "Rows":
        """The rows where the boolean `keep` holds, in order."""
        spans = keep[self.row]
        return Rows(
            self.starts[spans],
            self.stops[spans],
            (np.cumsum(keep) - 1)[self.row[spans]],
            self.types[spans],
            self.cut[spans],
            None if self.labels is None else self.labels[keep],
        )


def pair_rows(a: np.ndarray, b: np.ndarray, false: np.ndarray) -> Rows:
    """`a` and `b` are [3, rows]: start, stop, and whether the segment was cut."""
    starts, stops, cut = np.stack([a, b], axis=2).reshape(3, -1)
    spans = np.arange(len(starts))
    return Rows(starts, stops, spans // 2, spans % 2, cut.astype(bool), false.astype(np.int64))


class Format(ABC):
    paired: ClassVar[bool]

    def __init__(self, split: Split, settings: InputSettings, seed: int) -> None:
        self.split, self.settings, self.seed = split, settings, seed

    @abstractmethod
    def __len__(self) -> int:
        """The number of units; an epoch visits them in random order."""

    @abstractmethod
    def rows(self, draw: Draw) -> Rows: ...

    @abstractmethod
    def notes(self) -> list[str]:
        """What this format cuts or leaves out of the split, in sentences for the user."""


def documents_at(split: Split, offsets: np.ndarray) -> np.ndarray:
    """The document that holds each token offset."""
    return documents_of(split, np.searchsorted(split.sentence_starts, offsets, "right") - 1)


def documents_of(split: Split, sentences: np.ndarray) -> np.ndarray:
    return np.searchsorted(split.document_starts, sentences, "right") - 1


def long_sentence_notes(split: Split, limit: int) -> list[str]:
    lengths = np.diff(split.sentence_starts)
    count = int((lengths > limit).sum())
    return (
        [f"{count:,} of {len(lengths):,} sentences are longer than {limit} tokens and are cut."]
        if count
        else []
    )
