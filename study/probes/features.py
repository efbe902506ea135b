"""Runs a frozen encoder over pairs."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from study.corpus.store import SpecialTokens
from study.errors import StudyError
from study.model.loading import LoadedModel
from study.probes.interventions import Row

log = logging.getLogger(__name__)
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32768}
SECONDS_BETWEEN_NOTICES = 60


class Features(NamedTuple):
    first: Tensor  # [pairs, width]: the state of [CLS]
    means: Tensor  # [pairs, 2, width], over the text of A and of B

    def take(self, numbers: np.ndarray) -> "Features":
        index = torch.from_numpy(numbers)
        return Features(self.first[index], self.means[index])

    def flat(self) -> Tensor:
        a, b = self.means.unbind(1)
        return torch.cat([self.first, a, b, a * b], dim=1)


@torch.no_grad()
def encode(model: LoadedModel, rows: Sequence[Row], device: torch.device) -> Features:
    encoder = model.encoder.to(device).eval()
    states = torch.empty(len(rows), 3, model.hidden_size)
    lengths = np.array([len(a) + len(b) + 3 for a, b in rows])
    for batch in _similar_lengths(lengths, TOKENS_AT_ONCE[device.type]):
        arrays = _collate([rows[number] for number in batch], model.special)
        ids, types, attended, pooling = (torch.from_numpy(array).to(device) for array in arrays)
        states[batch] = (pooling @ encoder(ids, types, attended).float()).cpu()
    if not states.isfinite().all():
        raise StudyError(f"'{model.name}' gives states that are NaN or infinite, so it cannot be probed.")
    return Features(states[:, 0], states[:, 1:])


def _similar_lengths(lengths: np.ndarray, budget: int) -> Iterator[list[int]]:
    order, start = np.argsort(-lengths, kind="stable").tolist(), 0
    noticed = time.monotonic()
    while start < len(order):
        if time.monotonic() - noticed > SECONDS_BETWEEN_NOTICES:
            log.info("Encoded %s of this split's %s pairs.", f"{start:,}", f"{len(order):,}")
            noticed = time.monotonic()
        stop = start + max(budget // int(lengths[order[start]]), 1)
        yield order[start:stop]
        start = stop


def _collate(rows: Sequence[Row], special: SpecialTokens) -> tuple[np.ndarray, ...]:
    """Token ids, token types, the attention mask, and the weights that pool [CLS], A and B."""
    sizes = np.array([(len(a), len(b)) for a, b in rows])
    middle, last = sizes[:, :1] + 1, sizes.sum(1, keepdims=True) + 2  # where the separators stand
    place = np.broadcast_to(np.arange(last.max() + 1), (len(rows), last.max() + 1))
    parts = np.stack([place == 0, (place > 0) & (place < middle), (place > middle) & (place < last)], axis=1)
    attended = place <= last
    ids = np.where(attended, special.sep, special.pad)
    ids[:, 0] = special.cls
    ids[parts[:, 1] | parts[:, 2]] = np.concatenate([segment for row in rows for segment in row])
    pooling = (parts / parts.sum(2, keepdims=True).clip(min=1)).astype(np.float32)
    return ids, (attended & (place > middle)).astype(np.int64), attended, pooling
