"""Rows as tokens: flat arrays without padding, one entry for each token, row after row."""

from dataclasses import dataclass

import numpy as np

from study.corpus.store import SpecialTokens
from study.formats.rows import Rows
from study.rng import uniform


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    types: np.ndarray
    row: np.ndarray
    positions: np.ndarray
    offsets: np.ndarray  # where the token stands in the split; -1 for [CLS] and [SEP]
    lengths: np.ndarray  # [rows]

    @property
    def is_text(self) -> np.ndarray:
        return self.offsets >= 0

    @property
    def row_starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


@dataclass(frozen=True)
class Examples:
    """Tokens with the draws of every objective, so that arms share whatever their factor does not touch."""

    tokens: Tokens
    is_target: np.ndarray
    masked_ids: np.ndarray  # masked LM's input
    order: np.ndarray  # a number for each token; permutation LM predicts in rising order
    labels: np.ndarray | None = None  # [rows]
    keys: np.ndarray | None = None  # what `draw` works from
    progress: float = 1.0  # the share of the run's steps that came before this one
    mask_id: int = -1

    def draw(self, name: str) -> np.ndarray:
        """A number from 0 up to 1 for each token, the same however the step is resumed or shared out."""
        return uniform(self.tokens.offsets.astype(np.uint64) if self.keys is None else self.keys, name)

    def select(self, keep: np.ndarray) -> "Examples":
        """The rows where the boolean `keep` holds, in order."""
        old = self.tokens
        at = keep[old.row]
        row = (np.cumsum(keep) - 1)[old.row[at]]
        tokens = Tokens(
            old.ids[at], old.types[at], row, old.positions[at], old.offsets[at], old.lengths[keep]
        )
        labels = None if self.labels is None else self.labels[keep]
        keys = None if self.keys is None else self.keys[at]
        by_token = (self.is_target[at], self.masked_ids[at], self.order[at])
        return Examples(tokens, *by_token, labels, keys, self.progress, self.mask_id)


def assemble(rows: Rows, store: np.ndarray, special: SpecialTokens) -> Tokens:
    opens_row = np.diff(rows.row, prepend=-1) > 0
    sizes = opens_row + (rows.stops - rows.starts) + 1
    ends = np.cumsum(sizes)
    span = np.repeat(np.arange(len(sizes)), sizes)
    index = np.arange(len(span))
    offsets = index + (rows.stops + 1 - ends)[span]
    row_starts = (ends - sizes)[opens_row]
    offsets[row_starts] = offsets[ends - 1] = -1
    ids = np.asarray(store)[offsets].astype(np.int64)
    ids[row_starts], ids[ends - 1] = special.cls, special.sep
    row = rows.row[span]
    return Tokens(ids, rows.types[span], row, index - row_starts[row], offsets, rows.lengths)
