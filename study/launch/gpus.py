"""Where a launcher's workers go: on the GPUs that pass a trial step, or else on every core.

The trials run in processes of their own, since a launcher that opened a GPU would keep its workers off one
in exclusive mode.
"""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from study.config.schema import Config
from study.errors import StudyError
from study.launch.workers import Environment, Send, Worker, WorkerPool, cores, worker_pool
from study.training.devices import (
    ADVICE,
    LAUNCHERS_CHOICE,
    VISIBLE,
    GpuTrial,
    cannot_use,
    found_gpus,
    listed_gpus,
    showing,
    try_gpu,
)

# A narrow encoder leaves most of a GPU idle, so several runs share one.
NARROW_WIDTH = 256
NARROW_RUNS_PER_GPU = 4
SECONDS_FOR_A_TRIAL = 120
ON_THE_CPU = {LAUNCHERS_CHOICE: "cpu"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    name: str  # for CUDA_VISIBLE_DEVICES
    trial: GpuTrial
    shares: bool  # a second process could use it at the same time, which exclusive mode forbids


@dataclass(frozen=True)
class Placement:
    environments: list[Environment]  # one for each worker
    device: str  # cpu or cuda
    summary: str
    cautions: list[str]


def place_workers(config: Config, workers: int | None = None) -> list[Environment]:
    """Try the GPUs, log the choice, and return the environment of each worker."""
    try:
        placement = place_on(try_gpus(gpus_to_try(config)), config, workers)
    except StudyError as error:
        raise StudyError(f"{error} {ADVICE}") from None
    for caution in placement.cautions:
        log.warning("Warning: %s %s", caution, ADVICE)
    log.info("Using %s.", placement.summary)
    return placement.environments


def gpus_to_try(config: Config) -> list[str]:
    """The names of the GPUs that a run may ask for, also of those that only torch can find."""
    if config.runtime.accelerator == "cpu":
        return []
    with worker_pool() as pool:
        names: list[str] | None = _answer(pool.start(partial(_answer_and_stay, found_gpus), {}))
    return listed_gpus() if names is None else names


def place_on(gpus: Sequence[Gpu], config: Config, workers: int | None = None) -> Placement:
    """Spread the workers over the GPUs that work, or else over the CPU if that is allowed."""
    runtime, usable = config.runtime, [gpu for gpu in gpus if not gpu.trial.fault]
    faults = list(dict.fromkeys(cannot_use(gpu.trial) for gpu in gpus if gpu.trial.fault))
    if not usable and runtime.accelerator == "cuda":
        raise StudyError(f"a GPU is asked for, but {' '.join(faults) or 'this machine shows none.'}")
    if not usable:
        hidden = {VISIBLE: ""} if gpus else {}
        places = [hidden | ON_THE_CPU for _ in worker_environments(config, [], workers)]
        return Placement(places, "cpu", f"the CPU, {_at_once(places)}", faults)
    if len(usable) < runtime.devices:
        shortage = (
            f"runtime.devices={runtime.devices} needs as many working GPUs, and there are {len(usable)}."
        )
        raise StudyError(" ".join([shortage, *faults]))
    wanted = [each[VISIBLE] for each in worker_environments(config, [gpu.name for gpu in usable], workers)]
    exclusive = {gpu.name for gpu in usable if not gpu.shares}
    places = [
        showing(team) | {LAUNCHERS_CHOICE: "cuda"}
        for index, team in enumerate(wanted)
        if exclusive.isdisjoint(team.split(",")) or team not in wanted[:index]
    ]
    if workers and len(places) < workers:
        faults.append(f"--workers {workers} is too many: a GPU here takes one process, as in exclusive mode.")
    kinds = Counter(gpu.trial.card for gpu in usable)
    named = " and ".join(f"{count} x {kind}" for kind, count in kinds.items())
    return Placement(places, "cuda", f"{named}, {_at_once(places)}", faults)


def _at_once(places: Sequence[Environment]) -> str:
    return f"for up to {len(places)} runs at once" if len(places) > 1 else "for one run at a time"


def worker_environments(config: Config, gpus: list[str], workers: int | None = None) -> list[Environment]:
    """Give each worker its GPUs in turn. Without any, there is a worker for each core."""
    devices = config.runtime.devices
    fitting = max(1, cores() // (devices * config.runtime.threads))
    teams = [gpus[start : start + devices] for start in range(0, len(gpus) - devices + 1, devices)]
    if not teams:
        return [{} for _ in range(workers or fitting)]
    narrow = config.model.hidden_size <= NARROW_WIDTH and not (config.model.init or config.model.config)
    most = len(teams) * (NARROW_RUNS_PER_GPU if narrow else 1)
    count = workers or max(len(teams), min(fitting, most))
    return [{VISIBLE: ",".join(teams[index % len(teams)])} for index in range(count)]


def try_gpus(names: Sequence[str]) -> list[Gpu]:
    """Take a trial step on each GPU, and then a second from another process while the first holds it.

    The compute mode would not tell whether a GPU can be shared: under MPS an exclusive one can.
    """
    with worker_pool() as pool:
        first = _trials(pool, names)
        second = _trials(pool, [name for name in names if not first[name].fault])
    return [Gpu(name, first[name], name in second and not second[name].fault) for name in names]


def _trials(pool: WorkerPool, names: Sequence[str]) -> dict[str, GpuTrial]:
    trial = partial(_answer_and_stay, partial(try_gpu, 0))
    workers = {name: pool.start(trial, showing(name)) for name in names}
    silent = GpuTrial(fault=f"a trial step crashed its process, or did not end in {SECONDS_FOR_A_TRIAL} s")
    return {name: _answer(worker) or silent for name, worker in workers.items()}


def _answer_and_stay(ask: Callable[[], object], send: Send) -> None:
    """A worker that keeps whatever GPU it opened, until its pool is stopped."""
    send(ask())
    threading.Event().wait()


def _answer(worker: Worker) -> Any:
    """A worker's first message, or None if it dies or hangs."""
    with contextlib.suppress(EOFError):
        return worker.messages.recv() if worker.messages.poll(SECONDS_FOR_A_TRIAL) else None
    return None
