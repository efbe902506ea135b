"""The one optimizer and schedule of pretraining and fine-tuning: AdamW, with Muon for the blocks if asked."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from study.config.finetune import FinetuneSettings
from study.config.pretraining import TrainSettings
from study.model.cpu_kernels import product, suits_onednn
from study.model.encoder import Attention, FeedForward

MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the quintic of Jordan et al. (2024)
_ITERATIONS = 5


def trapezoid(step: int, steps: int, warmup_steps: float, decay_steps: float, shape: str = "linear") -> float:
    """The share of the peak learning rate: a linear rise, a plateau, and a fall. No step is at 0."""
    left = min(1.0, (steps - step) / max(decay_steps, 1))  # of the decay
    falls = {"linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2, "1-sqrt": 1 - math.sqrt(1 - left)}
    return min((step + 1) / max(warmup_steps, 1), falls[shape])


def schedule(step: int, steps: int, settings: TrainSettings | FinetuneSettings) -> float:
    """A run's `trapezoid`. Fine-tuning has no plateau, and warms up for a whole number of steps."""
    if isinstance(settings, TrainSettings):
        return trapezoid(step, steps, settings.warmup * steps, settings.decay * steps, settings.decay_shape)
    warmup_steps = round(settings.warmup * steps)
    return trapezoid(step, steps, warmup_steps, steps - warmup_steps)


def scheduled_optimizer(
    module: nn.Module, settings: TrainSettings | FinetuneSettings, steps: int, first_step: int = 0
) -> Any:
    """What Lightning's `configure_optimizers` returns, for a run of `steps` that starts at `first_step`."""
    optimizer = Optimizer(module, settings)
    scheduler = LambdaLR(optimizer, lambda taken: schedule(first_step + taken, steps, settings))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def adamw_arguments(weights: Iterable[Tensor], settings: TrainSettings | FinetuneSettings) -> dict[str, Any]:
    """The arguments of torch's AdamW. Matrices decay, and biases and norms do not."""
    weights = list(weights)
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    betas = (0.9, settings.beta2 if isinstance(settings, TrainSettings) else 0.999)
    return {"params": groups, "lr": settings.learning_rate, "betas": betas, "eps": 1e-6, "fused": True}


class Clipped(torch.optim.Optimizer):
    """Clips a module's gradient, and then steps some optimizers. To Lightning and a scheduler it is one."""

    def __init__(
        self,
        module: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        clip: float,
        seeds: Iterator[int] | None = None,
    ) -> None:
        self.weights, self.optimizers, self.clip, self.seeds = (
            list(module.parameters()),
            optimizers,
            clip,
            seeds,
        )
        if not all(isinstance(each, torch.optim.Optimizer) for each in optimizers):
            raise TypeError("`build` must return a torch optimizer, or a list of them")
        # The very dictionaries, so that a scheduler sets their rates.
        super().__init__([group for each in optimizers for group in each.param_groups], {})
        self._as_built = [dict(group) for group in self.param_groups]

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        if self.clip:
            nn.utils.clip_grad_norm_(self.weights, self.clip, foreach=True)
        if self.seeds:
            torch.manual_seed(next(self.seeds))
        for optimizer in self.optimizers:
            optimizer.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        """What training has changed. Rates and options follow from the settings and the step."""
        changed = [
            {
                key: value
                for key, value in group.items()
                if key not in ("params", "lr", "initial_lr")
                and (value is not built.get(key) or isinstance(value, Tensor | list | dict))
            }
            for group, built in zip(self.param_groups, self._as_built, strict=True)
        ]
        return {"optimizers": [each.state_dict() for each in self.optimizers], "groups": changed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, state_dict["optimizers"], strict=True):
            own = optimizer.param_groups
            optimizer.load_state_dict(saved | {"param_groups": optimizer.state_dict()["param_groups"]})
            optimizer.param_groups = own  # torch has put copies in their place
        for group, changed in zip(self.param_groups, state_dict["groups"], strict=False):
            group.update(changed)


def on_schedule(
    optimizer: torch.optim.Optimizer,
    settings: TrainSettings | FinetuneSettings,
    steps: int,
    first_step: int = 0,
) -> Any:
    """What Lightning's `configure_optimizers` returns, for a run of `steps` that starts at `first_step`."""
    scheduler = LambdaLR(optimizer, lambda taken: schedule(first_step + taken, steps, settings))
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class _Former(torch.optim.AdamW):
    """Clips the gradient and takes AdamW's step, or Muon's for the blocks' matrices if the settings ask.

    torch's own Muon works one matrix at a time in bf16, which is slow on a CPU; this one stacks them.
    """

    def __init__(self, module: nn.Module, settings: TrainSettings | FinetuneSettings) -> None:
        self.settings, self.weights = settings, list(module.parameters())
        self.muon: dict[str, Tensor] = {}
        muon_groups = []
        if isinstance(settings, TrainSettings) and settings.optimizer == "muon":
            blocks = nn.ModuleList(
                each for each in module.modules() if isinstance(each, Attention | FeedForward)
            )
            self.muon = {name: weight for name, weight in blocks.named_parameters() if weight.ndim == 2}
            # It holds Muon's rate, where a scheduler finds it, and no weight for AdamW to move.
            muon_groups = [{"params": [], "lr": settings.muon_learning_rate}]
        self.momenta = [torch.zeros_like(weight) for weight in self.muon.values()]
        rest = [weight for weight in self.weights if not any(weight is other for other in self.muon.values())]
        arguments = adamw_arguments(rest, settings)
        super().__init__(arguments.pop("params") + muon_groups, **arguments)

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.weights, self.settings.clip, foreach=True)
        super().step()
        if self.muon:
            self._muon_step(self.param_groups[-1]["lr"])
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"momenta": self.momenta}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the moments. The rates follow from the settings and the step, so they stay as they are."""
        super().load_state_dict(super().state_dict() | {"state": state_dict["state"]})
        for momentum, saved in zip(self.momenta, state_dict["momenta"], strict=True):
            momentum.copy_(saved)

    @torch.no_grad()
    def _muon_step(self, rate: float) -> None:
        """Move each matrix by its orthogonalised Nesterov momentum. Those of one shape are done together."""
        by_shape: dict[tuple[torch.Size, float], list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for (name, weight), momentum in zip(self.muon.items(), self.momenta, strict=True):
            if weight.grad is None:  # frozen, or unused in this step
                continue
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
            weight.mul_(1 - rate * self.settings.weight_decay)
            pieces = 3 if "qkv" in name else 1  # queries, keys and values are three matrices in one tensor
            for part, change in zip(weight.chunk(pieces), update.chunk(pieces), strict=True):
                tallness = len(part) / part.shape[1]
                wide = (part.T, change.T) if tallness > 1 else (part, change)
                by_shape[wide[0].shape, max(tallness, 1) ** 0.5].append(wide)
        for (_, gain), entries in by_shape.items():
            changes = orthogonalise(torch.stack([change for _, change in entries]))
            for (part, _), change in zip(entries, changes, strict=True):
                part.sub_(change, alpha=rate * gain)


Optimizer = _Former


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
