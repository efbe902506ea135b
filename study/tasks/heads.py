"""The fresh heads that every arm gets, the encoder with one on top, and the padded batches that it reads."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from study.config.finetune import FinetuneSettings
from study.tasks.rows import NO_TARGET, Item

BATCHES_IN_A_POOL = 50


class TaskBatch(NamedTuple):
    input_ids: torch.Tensor  # [items * rows of an item, length]
    token_type_ids: torch.Tensor
    attention_mask: torch.Tensor
    targets: torch.Tensor  # [items, longest target], padded with NO_TARGET


def collate(items: Sequence[Item], pad: int, device: torch.device) -> TaskBatch:
    """Pad the items' rows into one batch."""
    rows = [row for item in items for row in item.rows]
    lengths = np.array([len(row.ids) for row in rows])
    positions = np.arange(lengths.max())
    mask = positions < lengths[:, None]
    ids = np.full(mask.shape, pad, dtype=np.int64)
    ids[mask] = [token for row in rows for token in row.ids]
    types = mask & (positions >= np.array([row.second_start for row in rows])[:, None])
    targets = np.array([*itertools.zip_longest(*(item.target for item in items), fillvalue=NO_TARGET)])
    targets = targets.reshape(-1, len(items)).T.astype(items[0].target_dtype, order="C")
    arrays = (ids, types.astype(np.int64), mask, targets)
    return TaskBatch(*(torch.from_numpy(array).to(device) for array in arrays))


def item_lengths(items: Sequence[Item]) -> np.ndarray:
    return np.array([max(len(row.ids) for row in item.rows) for item in items])


def shuffled_batches(
    items: Sequence[Item], size: int, random: np.random.Generator, pool: int = BATCHES_IN_A_POOL
) -> Iterator[list[Item]]:
    """Yield batches, epoch after epoch. Sorting by length within shuffled pools leaves little padding."""
    lengths, pool_size = item_lengths(items), size * pool
    while True:
        order = random.permutation(len(items))
        pools = np.split(order, range(pool_size, len(order), pool_size))
        order = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
        for start in random.permutation(range(0, len(order), size)):
            yield [items[index] for index in order[start : start + size]]


class Head(nn.Module):
    """`forward(states, mask)` gives the logits of each item, with the classes on axis 1."""

    untrained_loss = 0.0  # if known, it stands in for a first step that is lucky, in judging divergence
    predicts_classes = True  # whether a softmax of its logits means anything, as a log-loss needs

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits.float(), targets[:, 0])


class PooledHead(Head):
    """BERT's pooler, dropout and a linear layer. With several rows to an item, they are the classes.

    The pooler is always fresh, since a pretrained one would favour the arms with a pair loss.
    """

    def __init__(self, width: int, outputs: int, recipe: FinetuneSettings, rows: int = 1) -> None:
        super().__init__()
        self.pooling, self.classes = recipe.pooling, outputs * rows
        self.layers = nn.Sequential(
            nn.Linear(width, width), nn.Tanh(), nn.Dropout(recipe.dropout), nn.Linear(width, outputs)
        )

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.layers(_pooled(states, mask, self.pooling)).reshape(-1, self.classes)


class VectorHead(Head):
    """Each row's pooled state at unit length. It has no weights, so it can score an encoder as it is."""

    predicts_classes = False

    def __init__(self, recipe: FinetuneSettings) -> None:
        super().__init__()
        self.pooling, self.untrained_loss = recipe.pooling, math.log(recipe.batch_size)

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return functional.normalize(_pooled(states.float(), mask, self.pooling), dim=1)


def _pooled(states: torch.Tensor, mask: torch.Tensor, pooling: str) -> torch.Tensor:
    if pooling == "mean":
        return states.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
    return states[:, 0] if pooling == "cls" else states.masked_fill(~mask[..., None], -math.inf).amax(1)


class RegressionHead(PooledHead):
    """One output, trained by squared error on targets with a variance of 1."""

    untrained_loss = 1.0
    predicts_classes = False

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(logits.float(), targets)


class SpanHead(Head):
    """Start and end logits, [rows, positions, 2]. Unmasked padding would tie the loss to the batch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 2)

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.linear(states).float().masked_fill(~mask[..., None], -1e9)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, targets)


class TagHead(Head):
    """A tag's logits at each position, [rows, positions, tags]. A row's loss is the mean over its words."""

    predicts_classes = False

    def __init__(self, width: int, tags: int, recipe: FinetuneSettings) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(recipe.dropout), nn.Linear(width, tags))

    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.layers(states).float()

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        losses = functional.cross_entropy(logits.mT, targets, ignore_index=NO_TARGET, reduction="none")
        return (losses.sum(1) / (targets != NO_TARGET).sum(1)).mean()


class TaskModel(nn.Module):
    def __init__(self, encoder: nn.Module, head: Head) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, batch: TaskBatch) -> torch.Tensor:
        states = self.encoder(batch.input_ids, batch.token_type_ids, batch.attention_mask)
        return self.head(states, batch.attention_mask)


@torch.no_grad()
def predict(model: nn.Module, items: Sequence[Item], pad: int, batch_size: int) -> list[Any]:
    """The logits of each item, as an array. `model` takes a `TaskBatch`."""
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


def log_losses(head: Head, items: Sequence[Item], logits: Sequence[Any], examples: int) -> list[float] | None:
    """Each example's cross-entropy in nats. None unless it is one item, whose target is a class."""
    if not head.predicts_classes or len(items) != examples:
        return None
    losses = []
    for item, row in zip(items, logits, strict=True):
        if row.ndim != 1 or len(row) < 2 or len(item.target) != 1 or item.target[0] not in range(len(row)):
            return None
        losses.append(float(np.logaddexp.reduce(row.astype(float)) - float(row[int(item.target[0])])))
    return losses
