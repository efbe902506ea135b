"""Muon (Jordan et al., 2024) for the blocks' matrices, and AdamW for the other weights.

torch's own Muon works one matrix at a time in bf16, which is slow on a CPU; this one stacks them, and
uses bf16 only on a GPU that trains in it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from study.model.cpu_kernels import product, suits_onednn
from study.optimizers.base import Optimizer

MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # a quintic's coefficients
_ITERATIONS = 5


class Muon(Optimizer):
    title = "Muon"
    place = 1
    ignores = ()

    def build(self, weights: Sequence[Tensor], hidden: Mapping[Tensor, int]) -> list[torch.optim.Optimizer]:
        rest = [weight for weight in weights if weight not in hidden]
        muon = StackedMuon(hidden, self.train.muon_learning_rate, self.train.weight_decay, self.precision)
        return [self.adamw(rest), muon]


class StackedMuon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Mapping[Tensor, int], lr: float, weight_decay: float, precision: str
    ) -> None:
        super().__init__([{"params": list(matrices)}], {"lr": lr, "weight_decay": weight_decay})
        self.matrices, self.precision = matrices, precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Move each matrix by its orthogonalised Nesterov momentum. Those of one shape are done together."""
        rate, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        by_shape: dict[tuple[torch.Size, float], list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, pieces in self.matrices.items():
            if weight.grad is None:  # frozen, or unused in this step
                continue
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            update = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            weight.mul_(1 - rate * decay)
            for part, change in zip(weight.chunk(pieces), update.chunk(pieces), strict=True):
                tallness = len(part) / part.shape[1]
                wide = (part.T, change.T) if tallness > 1 else (part, change)
                by_shape[wide[0].shape, max(tallness, 1) ** 0.5].append(wide)
        for (_, gain), entries in by_shape.items():
            changes = torch.stack([change for _, change in entries])
            changes = orthogonalise(changes.to(working_type(changes.device, self.precision)))
            for (part, _), change in zip(entries, changes, strict=True):
                part.sub_(change, alpha=rate * gain)


def working_type(device: torch.device, precision: str) -> torch.dtype:
    """The type of Muon's products, given `runtime.precision`. The momentum and the weights stay in fp32."""
    on_gpu = device.type == "cuda" and precision != "fp32"
    return (
        torch.bfloat16
        if on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        else torch.float32
    )


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of [count, rows, columns], rows <= columns, towards 1."""
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    if suits_onednn(matrices[0], matrices[0]):
        return torch.stack([_orthogonalise_alone(matrix) for matrix in matrices])
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def _orthogonalise_alone(matrix: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = product(matrix, matrix)
        polynomial = product(gram, gram).mul_(c).add_(gram, alpha=b)
        polynomial.diagonal().add_(a)
        matrix = product(polynomial, matrix.T)
    return matrix


OPTIMIZER = Muon
