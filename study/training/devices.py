"""Which device a process uses. A GPU is chosen only once a real training step has worked on it.

`torch.cuda.is_available()` is true of a GPU that this torch has no kernels for, and false, with no more than
a warning, under a driver that is too old. Commands that never train import this file, so it imports torch
where that is needed.
"""

import logging
import math
import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from study.errors import StudyError

VISIBLE = "CUDA_VISIBLE_DEVICES"
# ROCm heeds it too, unless one of these is set. The first picks among the GPUs that the second leaves.
HIP_VISIBLE, ROCR_VISIBLE = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
# Set for a launcher's workers, which use the device that it has announced and never choose another.
LAUNCHERS_CHOICE = "STUDY_LAUNCHED_ON"
ADVICE = "`study doctor` says more."

log = logging.getLogger(__name__)
_own_index = 0


@dataclass(frozen=True)
class GpuTrial:
    """How a training step went on one GPU."""

    card: str = ""  # its name, if torch can see it
    fault: str = ""
    capability: str = ""
    memory_gib: float = 0.0
    has_bf16: bool = False


def listed_gpus() -> list[str]:
    """This machine's GPUs as `CUDA_VISIBLE_DEVICES` names them, whether or not torch can use them."""
    if VISIBLE in os.environ:
        return _names_in(VISIBLE)
    # A container may lack nvidia-smi, and it fails after a driver's upgrade.
    count = len(ask_driver("name")) or len(list(Path("/dev").glob("nvidia[0-9]*")))
    return [str(index) for index in range(count)]


def found_gpus() -> list[str]:
    """The GPUs' names, given the build of torch: an AMD card is known to that alone."""
    import torch

    if torch.version.hip and HIP_VISIBLE in os.environ:
        return _names_in(HIP_VISIBLE)
    if VISIBLE in os.environ and not (torch.version.hip and ROCR_VISIBLE in os.environ):
        return _names_in(VISIBLE)
    counted = [str(index) for index in range(torch.cuda.device_count())]
    return counted if torch.version.hip else listed_gpus() or counted


def showing(names: str) -> dict[str, str]:
    """The variables under which a process sees only these GPUs."""
    is_overruled = HIP_VISIBLE in os.environ or ROCR_VISIBLE in os.environ
    return dict.fromkeys([VISIBLE, HIP_VISIBLE] if is_overruled else [VISIBLE], names)


def _names_in(variable: str) -> list[str]:
    return [name for name in os.environ[variable].replace(" ", "").split(",") if name not in ("", "-1")]


def ask_driver(fact: str) -> list[str]:
    """One of nvidia-smi's facts, for each GPU."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={fact}", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if done.returncode else done.stdout.strip().splitlines()


@cache
def try_gpu(index: int) -> GpuTrial:
    """Take a training step on a GPU. This makes it the process's own, before a context opens on another."""
    import torch

    if torch.version.cuda is None and torch.version.hip is None:
        return GpuTrial(fault=f"torch {torch.__version__} is built without CUDA")
    name, capability, memory = "", "", 0.0
    try:
        torch.cuda.init()  # unlike is_available, this says what is wrong
        if index >= (found := torch.cuda.device_count()):
            return GpuTrial(f"GPU {index}", f"torch finds only {found}")
        facts = torch.cuda.get_device_properties(index)
        name, capability, memory = facts.name, f"{facts.major}.{facts.minor}", facts.total_memory / 2**30
        torch.cuda.set_device(index)
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        take_a_step(f"cuda:{index}", bf16=has_bf16)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return GpuTrial(name, first_sentence(error), capability, memory)
    return GpuTrial(name, "", capability, memory, has_bf16)


def take_a_step(device: str, *, bf16: bool) -> None:
    """Train a tiny encoder for one step, through the kernels that a run needs. It leaves the RNG alone."""
    import torch

    from study.model.encoder import Encoder, Shape

    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        encoder = Encoder(Shape(8, 1, 64, 2, 64, 64, 16, classic=False)).to(device)
        optimizer = torch.optim.AdamW(encoder.parameters(), fused=True)
        ids = torch.arange(32, device=device).view(2, 16) % 8
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=bf16):
            states = encoder(ids, ids % 2, ids < 7)
            loss = torch.nn.functional.cross_entropy(states.flatten(0, 1), ids.flatten())
        loss.backward()
        optimizer.step()
    if not math.isfinite(sum(weight.detach().sum() for weight in encoder.parameters())):
        raise RuntimeError("a trial step gave weights that are NaN or infinite")


def first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")


def use_gpu(index: int) -> None:
    """Name the GPU of this rank, before anything asks for its device."""
    global _own_index
    _own_index = index


def chosen_gpu(accelerator: str) -> GpuTrial | None:
    """The GPU that this process trains on, given `runtime.accelerator`, or None for the CPU."""
    if accelerator == "auto":
        accelerator = os.environ.get(LAUNCHERS_CHOICE, accelerator)
    return _choose(accelerator, _own_index)


@cache
def _choose(accelerator: str, index: int) -> GpuTrial | None:
    """Try the GPU and log the choice, once in each process."""
    if accelerator == "cpu":
        log.info("Using the CPU.")
        return None
    trial = try_gpu(index)
    if not trial.fault:
        log.info("Using GPU %d, %s.", index, trial.card)
        return trial
    if accelerator == "cuda":
        raise StudyError(f"a GPU is asked for, but {cannot_use(trial)} {ADVICE}")
    if trial.card or listed_gpus():
        log.warning("Using the CPU, since %s %s", cannot_use(trial), ADVICE)
    else:
        log.info("Using the CPU: this machine shows no GPU.")
    return None


def cannot_use(trial: GpuTrial) -> str:
    return f"{trial.card or 'the GPU'} cannot be used: {trial.fault}."
