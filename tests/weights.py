"""Compares the weights of two runs."""

from pathlib import Path

import torch
from safetensors.torch import load_file

# For runs that add up the same numbers in another order. Rounding can tip a ReLU over, and Muon magnifies it,
# each by as much as a real error and differently on every processor. With GELU and AdamW it stays rounding.
SMOOTH = {"model.shape": "classic", "train.optimizer": "adamw"}


def weights_in(folder):
    """The network's, and the objective's own."""
    tensors = [load_file(path) for path in sorted(Path(folder, "model").glob("*.safetensors"))]
    return torch.cat([each[name].flatten() for each in tensors for name in sorted(each)])


def assert_same_run(folder, other):
    """For `SMOOTH` runs. Rounding gives a mean gap of up to 2e-8, and wrongly weighted ranks 3e-5 or more."""
    gaps = (weights_in(folder) - weights_in(other)).abs()
    assert gaps.mean() < 1e-6 and gaps.max() < 5e-4, (gaps.mean(), gaps.max())
