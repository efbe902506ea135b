"""What token and pair objectives share: one pass of the encoder to read from, and named losses to return."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torch import Tensor

from study.model.packed import Packed


@dataclass(frozen=True)
class Loss:
    """A sum over the rows at hand, which the whole step's count turns into a mean.

    Devices and accumulation then add up to the same step. A weight of 0 is only reported, and one whose name
    ends in `_accuracy` is reported as a percentage.
    """

    total: Tensor
    per: Literal["predicted_tokens", "tokens", "rows"]
    weight: float = 1.0


class Encoded:
    """The encoder's states for one micro-batch. The encoder runs once, when they are first asked for.

    With `targets_only`, `for_token_head` runs the last feed-forward block on the targets alone, to save time.
    """

    def __init__(
        self,
        encode: Callable[[Packed, Tensor | None], Tensor],
        packed: Packed,
        groups: Tensor | None = None,
        *,
        targets_only: bool = False,
    ) -> None:
        self.packed = packed
        self.groups = groups  # one-hot [rows, groups] in training; None in evaluation
        self._encode, self._targets_only = encode, targets_only

    def show(self, ids: Tensor) -> None:
        """Give the encoder these ids, one for each slot, in place of the view's."""
        if "states" in vars(self):
            raise RuntimeError("`show` must come before the states are read")
        self.packed = dataclasses.replace(self.packed, ids=ids)

    @cached_property
    def states(self) -> Tensor:
        """[slots, width]"""
        return self._encode(self.packed, None)

    @cached_property
    def at_targets(self) -> Tensor:
        """[targets, width]"""
        return self.states.index_select(0, self.packed.target_slots)

    @cached_property
    def for_token_head(self) -> Tensor:
        """`at_targets`, by the shortest way."""
        return self._encode(self.packed, self.packed.target_slots) if self._targets_only else self.at_targets

    @cached_property
    def first(self) -> Tensor:
        """[rows, width]: the state of [CLS]."""
        return self.states.index_select(0, self.packed.first_slots)

    @cached_property
    def means(self) -> Tensor:
        """[rows, 2, width]: the mean state of the text of A and of B."""
        return self.packed.segment_means(self.states)

    @property
    def labels(self) -> Tensor:
        """[rows]: 0 where B follows A, and otherwise the number of its kind of negative."""
        assert self.packed.labels is not None
        return self.packed.labels
