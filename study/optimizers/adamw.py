"""AdamW for every weight, as in the papers."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from study.optimizers.base import Optimizer


class AdamW(Optimizer):
    title = "AdamW"
    place = 2

    def build(self, weights: Sequence[Tensor], hidden: Mapping[Tensor, int]) -> torch.optim.Optimizer:
        return self.adamw(weights)


OPTIMIZER = AdamW
