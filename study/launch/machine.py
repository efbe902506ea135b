"""How many jobs this machine runs at once, and on which GPU each goes. It does not import torch."""

import os
import shutil
import subprocess

from study.config.schema import Config

# A narrow encoder leaves most of a card idle, so several runs share one.
NARROW_WIDTH = 256
NARROW_RUNS_PER_GPU = 4


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus(config: Config) -> list[str]:
    if config.runtime.accelerator == "cpu" or not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def worker_environments(config: Config, cards: list[str], workers: int | None = None) -> list[dict[str, str]]:
    """What each of the machine's workers adds to its environment."""
    devices = config.runtime.devices
    fitting = max(1, cores() // (devices * config.runtime.threads))
    teams = [cards[start : start + devices] for start in range(0, len(cards) - devices + 1, devices)]
    if not teams:
        return [{} for _ in range(workers or fitting)]
    narrow = config.model.hidden_size <= NARROW_WIDTH and not config.model.init
    count = workers or max(len(teams), min(fitting, len(teams) * NARROW_RUNS_PER_GPU) * narrow)
    return [{"CUDA_VISIBLE_DEVICES": ",".join(teams[index % len(teams)])} for index in range(count)]
