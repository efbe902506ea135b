"""One fine-tuning as a LightningModule. It keeps the weights that score best on the validation slice."""

import itertools
import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from study.config.finetune import FinetuneSettings
from study.tasks.batches import collate, shuffled_batches
from study.tasks.heads import TaskModel
from study.tasks.rows import Item

# LayerNorm keeps many a wrecked run finite, so a mean loss this many times the first one also counts.
_DIVERGED_ABOVE = 5.0


class Finetuning(pl.LightningModule):
    def __init__(
        self,
        model: TaskModel,
        items: Sequence[Item],
        recipe: FinetuneSettings,
        *,
        pad: int,
        parts: int,
        order: np.random.Generator,
        validate: Callable[[TaskModel], float],
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.items, self.recipe = model, items, recipe
        self.pad, self.parts, self.order, self.validate = pad, parts, order, validate
        self.steps = max(1, round(recipe.epochs * math.ceil(len(items) / recipe.batch_size)))
        self.validated_after = {
            math.ceil(self.steps * number / recipe.validations) for number in range(1, recipe.validations + 1)
        }
        self.curve: list[dict[str, float]] = []
        self.diverged = False
        self.best_score, self.best_weights = -math.inf, self._copy_of_weights()
        self._losses: list[float] = []
        self._tokens = 0

    def train_dataloader(self) -> Any:
        drawn = shuffled_batches(self.items, self.recipe.batch_size, self.order)
        batches: Any = list(itertools.islice(drawn, self.steps))
        return DataLoader(batches, batch_size=None, collate_fn=_Step)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = list(self.model.parameters())
        groups = [
            {"params": [each for each in weights if each.ndim > 1], "weight_decay": self.recipe.weight_decay},
            {"params": [each for each in weights if each.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, lr=self.recipe.learning_rate, eps=1e-6, fused=True)

    def training_step(self, batch: "_Step", index: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.zero_grad()
        size = math.ceil(len(batch.items) / self.parts)
        parts = [batch.items[start : start + size] for start in range(0, len(batch.items), size)]
        self._losses.append(sum(self._backward(part, len(part) / len(batch.items)) for part in parts))
        if not math.isfinite(self._losses[-1]):
            self.diverged = True
            return
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
        for group in optimizer.param_groups:
            group["lr"] = self.recipe.learning_rate * rate_share(index, self.steps, self.recipe.warmup)
        optimizer.step()

    def _backward(self, items: Sequence[Item], share: float) -> float:
        batch = collate(items, self.pad, self.device)
        loss = self.model.head.loss(self.model(batch), batch.targets) * share
        self.manual_backward(loss)
        self._tokens += sum(len(row.ids) for item in items for row in item.rows)
        return loss.item()

    def on_train_batch_start(self, batch: Any, index: int) -> int | None:
        return -1 if self.diverged else None  # -1 ends the epoch, and there is only one

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        if self.diverged or index + 1 not in self.validated_after:
            return
        loss = fmean(self._losses[int(self.curve[-1]["step"]) if self.curve else 0 :])
        finite = all(weights.isfinite().all() for weights in self.model.parameters())
        if not finite or loss > _DIVERGED_ABOVE * self._losses[0]:
            self.diverged = True
            return
        score = self.validate(self.model)
        self.curve.append(
            {"step": index + 1, "tokens": self._tokens, "loss": loss, "validation_score": score}
        )
        if score >= self.best_score:
            self.best_score, self.best_weights = score, self._copy_of_weights()

    def _copy_of_weights(self) -> dict[str, torch.Tensor]:
        return {name: weights.to("cpu", copy=True) for name, weights in self.model.state_dict().items()}


class _Step:
    """A step's items, in a box that Lightning does not search for tensors."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items


def rate_share(step: int, steps: int, warmup: float) -> float:
    """A linear rise and a linear fall, in which no step is wasted at a rate of 0."""
    rising = round(warmup * steps)
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
