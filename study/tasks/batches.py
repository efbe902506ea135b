"""Padded batches of items of like length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from study.tasks.rows import Item

_BATCHES_IN_A_POOL = 50


class Batch(NamedTuple):
    input_ids: torch.Tensor  # [items * rows of an item, length]
    token_type_ids: torch.Tensor
    attention_mask: torch.Tensor
    targets: torch.Tensor  # [items, 1 or 2]


def collate(items: Sequence[Item], pad: int, device: torch.device) -> Batch:
    rows = [row for item in items for row in item.rows]
    lengths = np.array([len(row.ids) for row in rows])
    positions = np.arange(lengths.max())
    mask = positions < lengths[:, None]
    ids = np.full(mask.shape, pad, dtype=np.int64)
    ids[mask] = [token for row in rows for token in row.ids]
    types = mask & (positions >= np.array([row.second_start for row in rows])[:, None])
    arrays = (ids, types.astype(np.int64), mask, np.array([item.target for item in items], dtype=np.int64))
    return Batch(*(torch.from_numpy(array).to(device) for array in arrays))


def item_lengths(items: Sequence[Item]) -> np.ndarray:
    return np.array([max(len(row.ids) for row in item.rows) for item in items])


def shuffled_batches(items: Sequence[Item], size: int, random: np.random.Generator) -> Iterator[list[Item]]:
    """Epoch after epoch. Sorting by length within pools leaves little padding, yet changes the batches."""
    lengths, pool_size = item_lengths(items), size * _BATCHES_IN_A_POOL
    while True:
        order = random.permutation(len(items))
        pools = np.split(order, range(pool_size, len(order), pool_size))
        order = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
        for start in random.permutation(range(0, len(order), size)):
            yield [items[index] for index in order[start : start + size]]
