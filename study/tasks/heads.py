"""The fresh heads that every arm gets, and the encoder with one on top."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from study.config.finetune import FinetuneSettings
from study.tasks.batches import Batch, collate, item_lengths
from study.tasks.rows import Item


class Head(nn.Module):
    """`forward(states, mask)` gives the logits of each item, with the classes on axis 1."""

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits.float(), targets[:, 0])


class PooledHead(Head):
    """BERT's pooler, dropout and a linear layer. With several rows to an item, they are the classes."""

    def __init__(self, width: int, outputs: int, recipe: FinetuneSettings, rows: int = 1) -> None:
        super().__init__()
        self.pooling, self.classes = recipe.pooling, outputs * rows
        self.layers = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(recipe.dropout), nn.Linear(width, outputs)
        )

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.pooling == "cls":
            pooled = states[:, 0]
        else:
            pooled = states.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
        return self.layers(pooled).reshape(-1, self.classes)


class SpanHead(Head):
    """Start and end logits, [rows, positions, 2]. Unmasked padding would tie the loss to the batch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2)

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.linear(states).float().masked_fill(~mask[..., None], -1e9)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, targets)


class TaskModel(nn.Module):
    def __init__(self, encoder: nn.Module, head: Head) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, batch: Batch) -> torch.Tensor:
        states = self.encoder(batch.input_ids, batch.token_type_ids, batch.attention_mask)
        return self.head(states, batch.attention_mask)


@torch.no_grad()
def predict(model: nn.Module, items: Sequence[Item], pad: int, batch_size: int) -> list[Any]:
    """The logits of each item, as an array. `model` takes a Batch."""
    was_training, device = model.training, next(model.parameters()).device
    model.eval()
    logits: list[Any] = [None] * len(items)
    order = np.argsort(item_lengths(items), kind="stable")
    for indices in np.split(order, range(batch_size, len(order), batch_size)):
        outputs = model(collate([items[index] for index in indices], pad, device))
        for index, output in zip(indices, outputs.float().nan_to_num(0, 0, 0).cpu().numpy(), strict=True):
            logits[index] = output
    model.train(was_training)
    return logits
