"""Where a process stands among those of one run, as torchrun or srun tells it. It does not import torch."""

import os
import subprocess
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from study.config.schema import RuntimeSettings
from study.errors import StudyError

LOOPBACK = "127.0.0.1"
# Below the ports that Linux hands out to clients.
_FIRST_PORT, _PORTS = 15_000, 15_000


@dataclass(frozen=True)
class Place:
    rank: int
    local_rank: int
    size: int
    address: str  # where the ranks meet
    port: int
    hosted: bool = False  # torchrun already listens there

    @property
    def on_loopback(self) -> bool:
        return self.address == "localhost" or self.address.startswith("127.")


def only_rank_zero(runtime: RuntimeSettings) -> AbstractContextManager[None]:
    """Under torchrun or srun, rank 0 alone enters the block. The others train with it, and then exit."""
    place = launched_place(runtime)
    if place is None:
        return nullcontext()
    from study.training.distributed import leading

    return leading(place)


def check_one_node(runtime: RuntimeSettings) -> None:
    if runtime.nodes > 1:
        raise StudyError(
            f"runtime.nodes={runtime.nodes} needs a process for each device of each node. Start "
            "`study train` with srun or torchrun, or use `study sweep --launcher slurm`."
        )


def launched_place(runtime: RuntimeSettings) -> Place | None:
    """None unless a launcher started this process as one of several for a run."""
    wanted = runtime.devices * runtime.nodes
    if "RANK" in os.environ and _number("WORLD_SIZE", 1) > 1:
        place = _torchrun_place(runtime)
    elif wanted > 1 and _number("SLURM_STEP_NUM_TASKS", 1) > 1:  # tasks on one device each are separate runs
        place = _srun_place(runtime)
    else:
        return None
    if place.size != wanted or place.local_rank != place.rank % runtime.devices:
        raise StudyError(
            f"runtime.devices={runtime.devices} and runtime.nodes={runtime.nodes} ask for {runtime.devices} "
            f"processes on each of {runtime.nodes} nodes, but this is process {place.rank} of {place.size}, "
            f"and number {place.local_rank} on its node."
        )
    return place


def _torchrun_place(runtime: RuntimeSettings) -> Place:
    rank = _number("RANK")
    return Place(
        rank,
        _number("LOCAL_RANK", rank % runtime.devices),
        _number("WORLD_SIZE"),
        os.environ.get("MASTER_ADDR") or LOOPBACK,
        _number("MASTER_PORT"),
        hosted=os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
    )


def _srun_place(runtime: RuntimeSettings) -> Place:
    # Jobs and steps that share a node get different ports.
    port = _FIRST_PORT + (_number("SLURM_JOB_ID") + 1000 * _number("SLURM_STEP_ID", 0)) % _PORTS
    return Place(
        _number("SLURM_PROCID"),
        _number("SLURM_LOCALID"),
        _number("SLURM_STEP_NUM_TASKS"),
        LOOPBACK if runtime.nodes == 1 else os.environ.get("MASTER_ADDR") or _first_host(),
        _number("MASTER_PORT", port),
    )


def _first_host() -> str:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise StudyError(f"a run of several processes needs a whole number in the variable {name}.")
    return int(text)
