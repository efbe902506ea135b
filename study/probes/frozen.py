"""A frozen encoder's features of pairs, the linear head that is refitted to them, and that head's floor.

The head is a ridge regression on standardised features, its penalty chosen by held-out documents. Its floor
is the same architecture and tokenizer with the weights of a random start.
"""

import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from study.corpus.store import SpecialTokens
from study.errors import StudyError
from study.model.encoder import Block, Encoder
from study.model.loading import LoadedModel, StockEncoder
from study.model.network import Network, initialise
from study.probes.interventions import PairIds

TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32768}
SECONDS_BETWEEN_NOTICES = 60
FOLDS = 5
PENALTIES = torch.logspace(3, -4, 15, dtype=torch.float64)  # for each pair that is fitted
SEED = 0

log = logging.getLogger(__name__)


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
def encode(
    model: LoadedModel, rows: Sequence[PairIds], device: torch.device, attention: Sequence[str] = ()
) -> Features:
    """`attention` limits who sees whom, for a head that was trained so."""
    encoder = model.encoder.to(device).eval()
    states = torch.empty(len(rows), 3, model.hidden_size)
    lengths = np.array([len(a) + len(b) + 3 for a, b in rows])
    for batch in _similar_lengths(lengths, TOKENS_AT_ONCE[device.type]):
        arrays = _collate([rows[number] for number in batch], model.special)
        ids, types, attended, pooling = (torch.from_numpy(array).to(device) for array in arrays)
        states[batch] = (pooling @ _states(encoder, ids, types, attended, attention).float()).cpu()
    if not states.isfinite().all():
        raise StudyError(f"'{model.name}' gives states that are NaN or infinite, so it cannot be probed.")
    return Features(states[:, 0], states[:, 1:])


def _states(
    encoder: nn.Module, ids: Tensor, types: Tensor, attended: Tensor, attention: Sequence[str]
) -> Tensor:
    if not attention:
        return encoder(ids, types, attended)
    assert isinstance(encoder, Encoder)
    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    allowed = attended[:, None].expand(-1, ids.shape[1], -1)
    if "causal" in attention:
        allowed = allowed.tril()
    if "apart" in attention:
        allowed = allowed & (types[:, :, None] == types[:, None])
        positions = positions - types * (attended & (types == 0)).sum(1, keepdim=True)
    blocks = [Block(ids.shape[1], allowed.contiguous())]
    return encoder.encode(ids.flatten(), types.flatten(), positions.flatten(), blocks).unflatten(0, ids.shape)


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


def _collate(rows: Sequence[PairIds], special: SpecialTokens) -> tuple[np.ndarray, ...]:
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


@dataclass(frozen=True)
class LinearHead:
    centre: Tensor
    weights: Tensor
    penalty: float

    def outputs(self, features: Tensor) -> np.ndarray:
        """Fitted to 1 for a false pair, and to -1 for a true one."""
        return ((features.double() - self.centre) @ self.weights).numpy()

    def calls_false(self, features: Tensor) -> np.ndarray:
        return self.outputs(features) > 0


def fit_head(features: Tensor, false: np.ndarray, documents: np.ndarray) -> LinearHead:
    """Every document must give as many true pairs as false ones, since the head has no intercept."""
    features = features.double()
    centre, spread = features.mean(0), features.std(0).clamp(min=1e-6)
    inputs, targets = (features - centre) / spread, torch.from_numpy(2.0 * false - 1)
    # With more features than pairs, work in the space that the pairs span.
    basis = torch.linalg.qr(inputs.T).Q if inputs.shape[1] > len(inputs) else None
    inputs = inputs if basis is None else inputs @ basis
    folds = torch.from_numpy(np.unique(documents, return_inverse=True)[1] % FOLDS)
    gram, moment, penalties = inputs.T @ inputs, inputs.T @ targets, PENALTIES * len(inputs)
    errors = torch.zeros_like(penalties)
    for fold in folds.unique():
        held, truth = inputs[folds == fold], targets[folds == fold]
        fitted = _ridge(gram - held.T @ held, moment - held.T @ truth, penalties)
        errors += (held @ fitted - truth[:, None]).square().sum(0)
    best = int(errors.argmin())
    weights = _ridge(gram, moment, penalties)[:, best]
    return LinearHead(
        centre, (weights if basis is None else basis @ weights) / spread, float(PENALTIES[best])
    )


def _ridge(gram: Tensor, moment: Tensor, penalties: Tensor) -> Tensor:
    """[features, penalties]"""
    values, vectors = torch.linalg.eigh(gram)
    return vectors @ ((vectors.T @ moment)[:, None] / (values[:, None] + penalties))


def untrained(model: LoadedModel) -> LoadedModel:
    return dataclasses.replace(
        model,
        name=f"{model.name} (untrained)",
        encoder=_fresh(model.encoder).eval(),
        trained_on="no pretraining",
        pair_head=None,
        pair_setup=None,
        network=None,
        masked_lm=None,
    )


def _fresh(encoder: nn.Module) -> nn.Module:
    if isinstance(encoder, Encoder):
        network = Network(encoder.shape, None)
        initialise(network, SEED, np.zeros(encoder.shape.vocab_size))
        return network.encoder
    assert isinstance(encoder, StockEncoder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        return StockEncoder(type(encoder.model)(encoder.model.config))
