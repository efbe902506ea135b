"""What an optimizer is: a choice of torch optimizers for a run's weights.

Clipping, the schedule, checkpoints and devices are the same for all of them, in model/optimizer.py.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from study import registry
from study.config.schema import Config
from study.model.optimizer import Clipped, adamw_arguments
from study.rng import stream_seed


class Optimizer(registry.Component):
    ignores: ClassVar[tuple[str, ...]] = ("train.muon_learning_rate",)  # they change nothing for it

    def __init__(self, config: Config) -> None:
        self.train, self.precision = config.train, config.runtime.precision
        self.settings = registry.get(registry.OPTIMIZER, config.train.optimizer).settings(config.components)

    def build(self, weights: Sequence[Tensor], hidden: Mapping[Tensor, int]) -> Any:
        """A torch optimizer, or a list of them, at their peak rates.

        Of all the `weights`, `hidden` has the blocks' matrices, each with the number of matrices that are
        stacked in it, such as 3 for queries, keys and values.
        """
        raise NotImplementedError("an optimizer needs a method `build`")

    def groups(self, weights: Sequence[Tensor]) -> list[dict[str, Any]]:
        """Parameter groups in which matrices decay by `train.weight_decay`, and biases and norms do not."""
        return list(adamw_arguments(weights, self.train)["params"])

    def adamw(self, weights: Sequence[Tensor]) -> torch.optim.AdamW:
        return torch.optim.AdamW(**adamw_arguments(weights, self.train))


def optimizer_for(module: nn.Module, config: Config, first_step: int = 0) -> Clipped:
    """The optimizer that `train.optimizer` names, over every weight of `module`."""
    entry = registry.get(registry.OPTIMIZER, config.train.optimizer)
    encoders: list[Any] = [each for each in module.modules() if hasattr(each, "hidden_matrices")]
    hidden = {weight: parts for each in encoders for weight, parts in each.hidden_matrices().items()}
    built = entry.load()(config).build(list(module.parameters()), hidden)
    # A plugin may draw random numbers, which must be the same on every device and after a resume.
    seeds = (stream_seed(config.seed, "optimizer", step) for step in itertools.count(first_step))
    optimizers = built if isinstance(built, list | tuple) else [built]
    return Clipped(module, optimizers, config.train.clip, seeds if entry.is_plugin else None)
