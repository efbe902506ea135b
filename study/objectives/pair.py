"""What a pair objective is: its negatives, its head and its loss, on the token objective's own pass.

As it stands, this class tells a true pair from each kind of false one, with `model.pair_head`.
"""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from study import registry
from study.config.rules import pair_objective
from study.config.schema import Config
from study.model.heads import PAIR_HEADS, SegmentsHead
from study.objectives.losses import Encoded, Loss


@dataclass(frozen=True)
class PairSetup:
    """All that builds a pair objective. It is saved with the weights, so that a probe can build it again."""

    name: str
    head: str
    negatives: list[str]
    settings: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(config: Config) -> "PairSetup | None":
        entry = pair_objective(config)
        own = {key: value for key, value in config.components.items() if entry and key in entry.fields}
        return PairSetup(entry.name, config.model.pair_head, config.input.kinds, own) if entry else None

    def build(self, width: int, head: nn.Module | None = None) -> "PairObjective":
        """NSP and SOP are given their `head`, which belongs to the network, as in the papers' models."""
        built = registry.get(registry.PAIR, self.name).load()(width, self)
        if head is not None:
            built.head = head
        return built


class PairObjective(registry.Component, nn.Module):
    negatives: ClassVar[tuple[str, ...] | None] = None  # one for each false class; None takes input.negatives
    apart: ClassVar[bool] = False  # A and B must not attend to each other
    across_rows: ClassVar[bool] = False  # its loss compares the rows of each of `encoded.groups`
    has_own_head: ClassVar[bool] = False  # `model.pair_head` does not apply to it
    plain: ClassVar[bool] = False  # NSP and SOP alone, which records tell apart by their negatives
    classes = 0  # 0 is one more than its negatives; a format with labels of its own needs their number

    def __init__(self, width: int, setup: PairSetup) -> None:
        super().__init__()
        self.setup, self.classes = setup, self.classes or 1 + len(setup.negatives)
        self.settings = registry.get(registry.PAIR, setup.name).settings(setup.settings)
        self.head = self.make_head(width)

    def make_head(self, width: int) -> nn.Module:
        return PAIR_HEADS[self.setup.head](width, self.classes)

    def losses(self, encoded: Encoded) -> dict[str, Loss]:
        logits = self.head(encoded.first, encoded.means, encoded.groups)
        return {
            "pair_loss": Loss(functional.cross_entropy(logits, encoded.labels, reduction="sum"), "rows"),
            "pair_accuracy": Loss((logits.argmax(1) == encoded.labels).sum(), "rows", weight=0),
        }

    def calibrate(self, first: Tensor, means: Tensor, labels: Tensor) -> None:
        """After training, on unmasked training pairs: set whatever lets it judge each pair alone."""
        if isinstance(self.head, SegmentsHead):
            self.head.calibrate(means)

    def calls_false(self, first: Tensor, means: Tensor, kind: str) -> Tensor | None:
        """Its answers to a probe, where half of the pairs are false ones of this kind. None if it has none.

        A class that it trained on is set against the true one alone. Otherwise a head that knew only the
        topic would lose points on it, by guessing between its other classes.
        """
        if not self.has_standard_head():
            return None
        return self._log_odds(first, means, kind) > 0

    def log_odds_false(self, first: Tensor, means: Tensor, kind: str) -> Tensor | None:
        """How sure `calls_false` is, for the probe's log-loss. None if its answers have no probability."""
        answers_so = self.has_standard_head() and type(self).calls_false is PairObjective.calls_false
        return self._log_odds(first, means, kind) if answers_so else None

    def _log_odds(self, first: Tensor, means: Tensor, kind: str) -> Tensor:
        logits = self.head(first, means).double()
        if kind in self.setup.negatives and self.classes == 1 + len(self.setup.negatives):
            return logits[:, 1 + self.setup.negatives.index(kind)] - logits[:, 0]
        return logits[:, 1:].logsumexp(1) - math.log(logits.shape[1] - 1) - logits[:, 0]

    @classmethod
    def has_standard_head(cls) -> bool:
        return cls.make_head is PairObjective.make_head

    @classmethod
    def works_in_groups(cls, head: str) -> bool:
        return cls.across_rows or (cls.has_standard_head() and head == "segments")
