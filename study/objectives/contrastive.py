"""An in-batch contrastive loss between segments: each A must pick its own B among those of the other rows.

A and B are encoded apart, or the true pair would give itself away. The score is the cosine of two linear maps
of their mean states. The maps differ, so the score can tell order; but the other rows are seldom from the
same document, so the loss, like NSP's, mostly rewards the topic.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.config.fields import setting
from study.objectives.losses import Encoded, Loss
from study.objectives.pair import PairObjective


class Maps(nn.Module):
    threshold: Tensor  # the cosine below which a lone pair is called false

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = nn.Parameter(torch.eye(width).repeat(2, 1, 1))
        self.register_buffer("threshold", torch.zeros(()))

    def forward(self, means: Tensor) -> tuple[Tensor, ...]:
        """[rows, 2, width] segment means to [rows, width] unit vectors for the As and for the Bs."""
        return functional.normalize(torch.einsum("rsi,soi->sro", means, self.maps), dim=2).unbind()


class Contrastive(PairObjective):
    title = "contrastive"
    place = 4
    negatives = ()
    has_own_head = True
    apart = True
    across_rows = True
    also_changes = ("takes its negatives from the other rows, so a larger batch makes it harder",)
    head: Maps

    class Settings:
        temperature: float = setting(0.1, "Divides the cosines before the softmax.", minimum=1e-3)

    def make_head(self, width: int) -> nn.Module:
        return Maps(width)

    def losses(self, encoded: Encoded) -> dict[str, Loss]:
        # A cosine in bf16 has three digits, and the temperature magnifies its error.
        with torch.autocast(encoded.means.device.type, enabled=False):
            a, b = self.head(encoded.means)
            logits = a @ b.T / self.settings.temperature
        if encoded.groups is not None:  # fixed parts of the step, so that any number of devices agree
            logits = logits.masked_fill(encoded.groups @ encoded.groups.T == 0, -torch.inf)
        own = torch.arange(len(logits), device=logits.device)
        return {
            "pair_loss": Loss(functional.cross_entropy(logits, own, reduction="sum"), "rows"),
            "pair_accuracy": Loss((logits.argmax(1) == own).sum(), "rows", weight=0),
        }

    def calibrate(self, first: Tensor, means: Tensor, labels: Tensor) -> None:
        """Set the threshold that best parts true pairs from the same As with other rows' Bs."""
        a, b = self.head(means)
        cosines, order = torch.cat([(a * b.roll(1, 0)).sum(1), (a * b).sum(1)]).sort()
        gained = torch.where(order < len(a), 1, -1).cumsum(0)  # by calling all up to here false
        self.head.threshold.copy_(cosines[gained.argmax()])

    def calls_false(self, first: Tensor, means: Tensor, kind: str) -> Tensor:
        a, b = self.head(means)
        return (a * b).sum(1) <= self.head.threshold


PAIR_OBJECTIVE = Contrastive
