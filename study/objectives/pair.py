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
        """Make the objective. NSP and SOP are given the network's `head`, as in the papers' models."""
        built = registry.get(registry.PAIR, self.name).load()(width, self)
        if head is not None:
            built.head = head
        return built


class PairObjective(registry.Component, nn.Module):
    negatives: ClassVar[tuple[str, ...] | None] = None  # one for each false class; None takes input.negatives
    apart: ClassVar[bool] = False  # A and B must not attend to each other
    across_rows: ClassVar[bool] = False  # its loss compares the rows of each of `encoded.groups`
    has_own_head: ClassVar[bool] = False  # `model.pair_head` does not apply. A plugin's `make_head` says so
    plain: ClassVar[bool] = False  # NSP and SOP alone, which records tell apart by their negatives
    classes = 0  # 0 is one more than its negatives; a format with labels of its own needs their number

    def __init__(self, width: int, setup: PairSetup) -> None:
        super().__init__()
        self.setup, self.classes = setup, self.classes or 1 + len(setup.negatives)
        self.settings = registry.get(registry.PAIR, setup.name).settings(setup.settings)
        self.head = self.make_head(width)

    def make_head(self, width: int) -> nn.Module:
        """The module that is trained and saved as `self.head`."""
        return PAIR_HEADS[self.setup.head](width, self.classes)

    def losses(self, encoded: Encoded) -> dict[str, Loss]:
        """Its losses on one micro-batch, by the names of their curves."""
        logits = self.head(encoded.first, encoded.means, encoded.groups)
        return {
            "pair_loss": Loss(functional.cross_entropy(logits, encoded.labels, reduction="sum"), "rows"),
            "pair_accuracy": Loss((logits.argmax(1) == encoded.labels).sum(), "rows", weight=0),
        }

    def calibrate(self, first: Tensor, means: Tensor, labels: Tensor) -> None:
        """Set whatever lets it judge each pair alone, from unmasked training pairs at the end of the run."""
        if isinstance(self.head, SegmentsHead):
            self.head.calibrate(means)

    def calls_false(self, first: Tensor, means: Tensor, kind: str) -> Tensor | None:
        """Its answers to a probe, where half of the pairs are false ones of this kind. None if it has none.

        A class that it trained on is set against the true one alone. Otherwise a head that knew only the
        topic would lose points on it, by guessing between its other classes.
        """
        return None if self.has_own_head else self._log_odds(first, means, kind) > 0

    def log_odds_false(self, first: Tensor, means: Tensor, kind: str) -> Tensor | None:
        """[rows]: how sure `calls_false` is, for the log-loss. None unless its answers are the head's."""
        if self.has_own_head or not isinstance(self.head, tuple(PAIR_HEADS.values())):
            return None
        odds, answers = self._log_odds(first, means, kind), self.calls_false(first, means, kind)
        return odds if answers is not None and bool((answers == (odds > 0)).all()) else None

    def _log_odds(self, first: Tensor, means: Tensor, kind: str) -> Tensor:
        logits = self.head(first, means).double()
        if kind in self.setup.negatives and self.classes == 1 + len(self.setup.negatives):
            return logits[:, 1 + self.setup.negatives.index(kind)] - logits[:, 0]
        return logits[:, 1:].logsumexp(1) - math.log(logits.shape[1] - 1) - logits[:, 0]
