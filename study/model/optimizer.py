"""What every optimizer shares, in pretraining and fine-tuning: the schedule, clipping and the saved state."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from study.config.finetune import FinetuneSettings
from study.config.pretraining import TrainSettings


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

    gradient_norm: Tensor  # of the last step, before clipping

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
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        self.gradient_norm = nn.utils.get_total_norm(gradients, foreach=True)
        if self.clip:
            nn.utils.clip_grads_with_norm_(self.weights, self.clip, self.gradient_norm, foreach=True)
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


def scheduled_optimizer(module: nn.Module, recipe: FinetuneSettings, steps: int) -> Any:
    """Fine-tuning's optimizer, which is always AdamW, on its schedule."""
    adamw = torch.optim.AdamW(**adamw_arguments(module.parameters(), recipe))
    return on_schedule(Clipped(module, [adamw], recipe.clip), recipe, steps)
