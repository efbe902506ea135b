"""Chooses the device and precision, and sets this process up for speed."""

import ctypes
import importlib
import logging
import sys

import torch

from study.config.schema import Config
from study.errors import StudyError
from study.model.encoder import Encoder

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
log = logging.getLogger(__name__)


def pick_device(config: Config) -> torch.device:
    wanted = config.runtime.accelerator
    if wanted == "cuda" and not torch.cuda.is_available():
        raise StudyError("runtime.accelerator=cuda, but torch finds no GPU.")
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def pick_precision(config: Config) -> str:
    if config.runtime.precision != "auto":
        return config.runtime.precision
    if pick_device(config).type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16"
    return "fp32"


def tune_process(threads: int) -> None:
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
    compiler, the blocks run as they are.
    """
    wanted, device = config.runtime.compile, pick_device(config)
    if (wanted == "on" or (wanted == "auto" and device.type == "cuda")) and _can_compile(device):
        importlib.import_module("torch._dynamo").config.suppress_errors = True
        for block in encoder.feed_forwards:
            block.compile(dynamic=True)


def _can_compile(device: torch.device) -> bool:
    """Tried beforehand, since a backward pass compiles late, where torch no longer falls back."""
    sample = torch.ones(8, device=device, requires_grad=True)
    try:
        torch.compile(lambda values: values.sin().sum())(sample).backward()
    except RuntimeError as error:
        log.warning("Running without torch.compile: %s", str(error).strip().splitlines()[0])
        return False
    return True
