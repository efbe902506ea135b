"""Compares the weights of two runs."""

from pathlib import Path

import torch
from safetensors.torch import load_file


def weights_in(folder):
    tensors = load_file(Path(folder, "model", "weights.safetensors"))
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def assert_same_run(folder, other):
    """To rounding. Adam magnifies it where a gradient is nearly zero, so a few weights may stray further."""
    gaps = (weights_in(folder) - weights_in(other)).abs()
    assert gaps.mean() < 2e-5 and gaps.max() < 3e-3
