"""The refitted head: ridge regression on standardised features, its penalty chosen by held-out documents."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

FOLDS = 5
PENALTIES = torch.logspace(3, -4, 15, dtype=torch.float64)  # for each pair that is fitted


@dataclass(frozen=True)
class LinearHead:
    centre: Tensor
    weights: Tensor
    penalty: float

    def calls_false(self, features: Tensor) -> np.ndarray:
        return ((features.double() - self.centre) @ self.weights > 0).numpy()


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
