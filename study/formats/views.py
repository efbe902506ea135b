"""What each token objective shows the encoder of the same examples."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from study.formats.examples import Examples


@dataclass(frozen=True)
class View:
    """The encoder's input ids, and the ranks that its attention mask is built from, one for each token.

    Without `ranks`, every token sees its whole row. With them, a token's content sees the ranks up to its
    own, and a target's query those below it.

    A target is predicted from its own place, which with `ranks` is a query slot. `read_at` names another
    token for each target instead. The arrays in `extra` reach the objective's losses as tensors.
    """

    input_ids: np.ndarray
    ranks: np.ndarray | None = None
    read_at: np.ndarray | None = None
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)


def masked_view(examples: Examples) -> View:
    """Masked LM's view: the targets are hidden in the input, and every token sees its whole row."""
    return View(examples.masked_ids)


def causal_view(examples: Examples) -> View:
    """Causal LM's view: the input is untouched, and a token sees those before it and predicts the next."""
    tokens = examples.tokens
    return View(tokens.ids, tokens.positions, read_at=np.flatnonzero(examples.is_target) - 1)


def permuted_view(examples: Examples) -> View:
    """Permutation LM's view: the input is untouched, and targets are predicted in `examples.order`.

    Context has rank 0, and targets and separators follow it. Context must not see the separators: they read
    targets, and would pass them on in the next layer.
    """
    tokens = examples.tokens
    ordered = np.flatnonzero(examples.is_target | ~tokens.is_text)
    row = tokens.row[ordered]
    ranks = np.zeros(len(tokens.ids), np.int64)
    ranks[ordered[np.lexsort((examples.order[ordered], row))]] = 1 + places_within(row)
    return View(tokens.ids, ranks)


def places_within(row: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... within each run of equal values in a sorted array."""
    return np.arange(len(row)) - np.searchsorted(row, row)


def attention_masks(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row's query and content masks: True where the row's position may attend to the column's."""
    return ranks[None] < ranks[:, None], ranks[None] <= ranks[:, None]
