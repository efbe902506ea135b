"""The Lightning trainer of pretraining and fine-tuning: its device, precision and check for divergence.

It leaves logging, checkpoints and signals to us, since those must resume exactly.
"""

import ctypes
import importlib
import logging
import math
import sys
import warnings
from typing import Any

import pytorch_lightning as lightning
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from study.config.schema import Config
from study.model.encoder import Encoder, Shape
from study.training.devices import chosen_gpu

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h

log = logging.getLogger(__name__)
_compiled_for: tuple[Shape, str] | None = None


class Diverged(Exception):
    """The loss is no longer a number, or has grown past all use."""


def check_loss(loss: float, when: str, limit: float = math.inf) -> None:
    """Raise `Diverged` unless the loss is finite and within `limit`. `when` ends the message."""
    if not math.isfinite(loss):
        raise Diverged(f"the loss became NaN or infinite {when}")
    if loss > limit:
        raise Diverged(f"the loss rose to {loss:.3g} {when}")


class StopOnDivergence(lightning.Callback):
    """Checks the training loss at `every` so many steps. Each check makes the host wait for the GPU."""

    def __init__(self, steps: range, every: int) -> None:
        self.steps, self.every = steps, every
        self._total: torch.Tensor | float = 0.0

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        self._total = total = self._total + outputs["loss"].detach()
        taken, midway = divmod(index + 1, trainer.accumulate_grad_batches)
        if not midway and (step := self.steps.start + taken) % self.every == 0:
            self._total = 0.0
            of_all_ranks = trainer.strategy.reduce(total, reduce_op="sum")  # so that they stop together
            check_loss(float(of_all_ranks), f"by step {step} of {self.steps.stop}")


def pick_device(config: Config) -> torch.device:
    return torch.device("cuda" if chosen_gpu(config.runtime.accelerator) else "cpu")


def pick_precision(config: Config) -> str:
    if config.runtime.precision != "auto":
        return config.runtime.precision
    gpu = chosen_gpu(config.runtime.accelerator)
    return "bf16" if gpu and gpu.has_bf16 else "fp32"


def tune_process(threads: int) -> None:
    """Set this process up for quick arithmetic on `threads` threads."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # far attention weights underflow, and denormal arithmetic is slow
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if mallopt:
        mallopt(_M_TRIM_THRESHOLD, 1 << 29)
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)


def compile_blocks(encoder: Encoder, config: Config) -> None:
    """Compile the feed-forward blocks, whose one changing size is the number of slots.

    torch keeps compiled kernels in a cache that all runs share. If compiling fails, as it does without a C++
    compiler, the blocks run as they are. On a CPU compiling gains nothing, even of whole layers at fixed
    sizes, so `auto` leaves it off there.
    """
    if will_compile(config):
        _forget_other_shapes(encoder.shape, pick_precision(config))
        importlib.import_module("torch._dynamo").config.suppress_errors = True
        for block in getattr(encoder, "feed_forwards", ()):  # another encoder than ours runs as it is
            block.compile(dynamic=True)


def will_compile(config: Config) -> bool:
    wanted, device = config.runtime.compile, pick_device(config)
    return (wanted == "on" or (wanted == "auto" and device.type == "cuda")) and _can_compile(device)


def _forget_other_shapes(shape: Shape, precision: str) -> None:
    """Drop the code compiled for another shape. torch stops at eight versions, and a search needs more."""
    global _compiled_for
    if _compiled_for not in (None, (shape, precision)):
        torch.compiler.reset()
    _compiled_for = shape, precision


def _can_compile(device: torch.device) -> bool:
    """Try torch.compile on a toy. A real backward pass compiles late, where torch no longer falls back."""
    sample = torch.ones(8, device=device, requires_grad=True)
    try:
        torch.compile(lambda values: values.sin().sum())(sample).backward()
    except RuntimeError as error:
        log.warning("Running without torch.compile: %s", str(error).strip().splitlines()[0])
        return False
    return True


def make_trainer(config: Config, *, single_device: bool = True, **arguments: Any) -> lightning.Trainer:
    """A quiet trainer on the run's device and precision. `arguments` are Lightning's."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"pytorch_lightning\..*|lightning_fabric\..*")
    defaults: dict[str, Any] = {
        "accelerator": pick_device(config).type,
        "precision": "bf16-mixed" if pick_precision(config) == "bf16" else "32-true",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
    }
    if single_device:
        # Under SLURM, Lightning would otherwise take the job's other tasks for peers of this one.
        defaults |= {"devices": 1, "plugins": [LightningEnvironment()]}
    trainer = lightning.Trainer(**(defaults | arguments))
    # Lightning's own handler turns SIGTERM into exit status 0, so a pre-empted run would look finished.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    # It would also ask rank 0 for that signal before every micro-batch, and wait for the GPU to answer.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer
