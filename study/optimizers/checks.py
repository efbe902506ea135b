"""Tries a plugin's optimizer on a toy encoder, for the faults that a run would not show."""

import copy
import io
import pickle

import torch
from torch import Tensor

from study import registry
from study.config.schema import Config
from study.errors import StudyError
from study.model.encoder import Encoder, Shape
from study.model.optimizer import Clipped
from study.optimizers.base import optimizer_for

STEPS = 6  # before the checkpoint, and again after it


def check_optimizer(config: Config) -> None:
    """Refuse an optimizer that ignores the schedule, or would not resume exactly."""
    entry = registry.get(registry.OPTIMIZER, config.train.optimizer)
    if not entry.is_plugin:
        return
    try:
        with torch.random.fork_rng(devices=[]):
            fault = _fault(config)
    except pickle.UnpicklingError:
        fault = "its state cannot be read from a checkpoint. Keep only tensors and Python's numbers in it."
    except Exception as error:
        raise StudyError(registry.blame(error) or f"{entry.path}: {type(error).__name__}: {error}") from error
    if fault:
        raise StudyError(f"{entry.path}: {fault}")


def _fault(config: Config) -> str:
    torch.default_generator.manual_seed(0)
    encoder = Encoder(Shape(16, 1, 8, 2, 32, 8, 8, classic=False))
    start, saved = copy.deepcopy(list(encoder.parameters())), io.BytesIO()
    optimizer, slower = (optimizer_for(each, config) for each in (encoder, copy.deepcopy(encoder)))
    for group in slower.param_groups:
        group["lr"] /= 2
    moved = zip(start, _stepped(optimizer, 0), _stepped(slower, 0), strict=True)
    if any(after.equal(slow) and not after.equal(before) for before, after, slow in moved):
        return "its steps ignore the schedule, which sets `lr` in each of its `param_groups`."
    torch.save(optimizer.state_dict(), saved)
    resumed = optimizer_for(copy.deepcopy(encoder), config, STEPS)
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    if not all(map(torch.equal, _stepped(optimizer, 1), _stepped(resumed, 1))):
        return (
            "it takes other steps after a checkpoint. Keep all that changes in `self.state` or "
            "`self.param_groups`, and draw random numbers from torch."
        )
    return ""


def _stepped(optimizer: Clipped, seed: int) -> list[Tensor]:
    """The weights after some steps on made-up gradients."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(STEPS):
        for weight in optimizer.weights:
            weight.grad = torch.randn(weight.shape, generator=generator)
        optimizer.step()
    if not all(weight.isfinite().all() for weight in optimizer.weights):
        raise ArithmeticError(f"its weights are not finite after {STEPS} steps")
    return list(optimizer.weights)
