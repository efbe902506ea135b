"""What every input format does: turn numbered units of a split into rows, given as spans of its tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from study import registry
from study.config.pretraining import InputSettings
from study.config.schema import Config
from study.corpus.indexes import search, sentence_lengths
from study.corpus.store import Split
from study.negatives.base import Negative, Text


@dataclass(frozen=True)
class RowSettings(InputSettings):
    """The `input.` settings, with those of the negatives that they name."""

    components: Mapping[str, Any] = field(default_factory=dict)

    def negative(self, entry: registry.Entry, text: Text) -> Negative:
        return entry.load()(entry.name, text, entry.settings(self.components))

    def negatives_in(self, text: Text) -> list[Negative]:
        return [self.negative(registry.get(registry.NEGATIVE, kind), text) for kind in self.kinds]

    def usable_in(self, text: Text) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """A function that says of each A, given by `first` and `cut`, whether `input.boundaries` keeps it."""
        negatives = [self.negative(entry, text) for entry in self.limited_by]

        def usable(first: np.ndarray, cut: np.ndarray) -> np.ndarray:
            kept = np.ones(len(cut), bool)
            for negative in negatives:
                kept &= negative.usable(first, cut)
            return kept

        return usable

    def limits_in(self, text: Text) -> list[Any]:
        """All that decides which boundaries are usable, to name an index by."""
        self.usable_in(text)(np.array([0]), np.array([1]))  # so that a plugin opens the files that it needs
        read = sorted(registry.reading(self.limited_by, self.components).so_far().items())
        return [(entry.recorded_name, entry.values(self.components)) for entry in self.limited_by] + read


@dataclass(frozen=True)
class Draw:
    """A request for one row from each unit."""

    units: np.ndarray
    false: np.ndarray  # bool: the rows that a balanced pair format makes false
    rng: np.random.Generator  # for negatives
    epoch: int = 0
    classes: np.ndarray | None = None  # with several kinds of negative, which one each false row gets

    @property
    def labels(self) -> np.ndarray:
        return self.false.astype(np.int64) if self.classes is None else self.classes


@dataclass(frozen=True)
class Rows:
    """A row is [CLS], then each of its spans followed by [SEP]. Spans are listed row after row."""

    starts: np.ndarray  # [spans] offsets into the split's tokens
    stops: np.ndarray
    row: np.ndarray  # [spans]
    types: np.ndarray  # [spans] token type
    cut: np.ndarray  # [spans] bool: a sentence was shortened to fit
    labels: np.ndarray | None = None  # [rows] 0: B follows A; otherwise the number of its kind of negative
    # By span, where its sentences are read in another order: the offsets of its tokens, in that order.
    rearranged: Mapping[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.row[-1]) + 1 if len(self.row) else 0

    @cached_property
    def lengths(self) -> np.ndarray:
        return 1 + np.bincount(self.row, self.stops - self.starts + 1).astype(np.int64)

    def offsets(self, span: int | np.integer) -> np.ndarray:
        """Where a span's tokens stand in the split, in the order in which they are read."""
        return self.rearranged.get(int(span), np.arange(self.starts[span], self.stops[span]))

    def select(self, keep: np.ndarray) -> "Rows":
        """The rows where the boolean `keep` holds, in order."""
        spans = keep[self.row]
        numbers = np.cumsum(spans) - 1
        return Rows(
            self.starts[spans],
            self.stops[spans],
            (np.cumsum(keep) - 1)[self.row[spans]],
            self.types[spans],
            self.cut[spans],
            None if self.labels is None else self.labels[keep],
            {int(numbers[span]): offsets for span, offsets in self.rearranged.items() if spans[span]},
        )


def pair_rows(a: np.ndarray, b: np.ndarray, false: np.ndarray) -> Rows:
    """Rows of two segments. `a` and `b` are [3, rows]: start, stop, and whether the segment was cut."""
    starts, stops, cut = np.stack([a, b], axis=2).reshape(3, -1)
    spans = np.arange(len(starts))
    return Rows(starts, stops, spans // 2, spans % 2, cut.astype(bool), false.astype(np.int64))


class Format(registry.Component, ABC):
    """An input format numbers a split's units, such as sentence boundaries, and makes a row of each."""

    paired: ClassVar[bool]  # each row is two segments with a label

    def __init__(self, split: Split, settings: RowSettings, seed: int) -> None:
        self.split, self.settings, self.seed = split, settings, seed

    @abstractmethod
    def __len__(self) -> int:
        """The number of units; an epoch visits them in random order."""

    @abstractmethod
    def rows(self, draw: Draw) -> Rows:
        """One row for each of `draw.units`."""

    @abstractmethod
    def notes(self) -> list[str]:
        """What this format cuts or leaves out of the split, in sentences for the user."""


def make_format(config: Config, split: Split, seed: int) -> Format:
    """The format that `input.format` names, on this split."""
    entry = registry.get(registry.FORMAT, config.input.format)
    shared = RowSettings(**vars(config.input), components=config.components)
    return entry.load()(split, entry.settings(config.components, shared), seed)


def documents_at(split: Split, offsets: np.ndarray) -> np.ndarray:
    """The document that holds each token offset."""
    return documents_of(split, search(split.sentence_starts, offsets, "right") - 1)


def documents_of(split: Split, sentences: np.ndarray) -> np.ndarray:
    """The document that holds each sentence."""
    return search(split.document_starts, sentences, "right") - 1


def long_sentence_notes(split: Split, limit: int) -> list[str]:
    """A note on how many sentences are longer than `limit` tokens, if any are."""
    count = sum(int((lengths > limit).sum()) for lengths in sentence_lengths(split))
    sentences = len(split.sentence_starts) - 1
    if not count:
        return []
    return [f"{count:,} of {sentences:,} sentences are longer than {limit} tokens and are cut."]
