"""One run on several processes, under Lightning's DDP. Rank 0 does all that a lone process does.

Its peers only train. Rank 0 hands them each pretraining, since only the holder of the lock can tell what is
missing. Commands that never train import this file, so it imports torch where that is needed.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from multiprocessing.connection import wait
from typing import TYPE_CHECKING, Any, NamedTuple

from study import registry
from study.config.schema import Config, RuntimeSettings
from study.errors import StudyError
from study.training.devices import chosen_gpu, use_gpu

if TYPE_CHECKING:
    from torch import Tensor

LOOPBACK = "127.0.0.1"
FORK_SERVER = "study.training.fork_server"  # last in what the server preloads
# On macOS, a forked child may crash in the system's libraries once its parent has loaded them, as torch does.
START_METHOD = "spawn" if sys.platform == "darwin" else "forkserver"
PATIENCE = timedelta(minutes=10)  # with a rank that falls silent in training
SECONDS_TO_NOTICE_A_DEATH = 10
_FIRST_PORT, _PORTS = 15_000, 15_000  # below those that Linux hands out to clients

log = logging.getLogger(__name__)
_lobby: Any = None  # the process group in which peers wait for rank 0, however long it probes
_hosts: Any = None  # the one in which they train, which unlike NCCL's does not wait for the GPUs


class PeerLost(OSError):
    """Another rank has gone. The next launch resumes the run from its last checkpoint."""


class Place(NamedTuple):
    rank: int
    address: str  # where the ranks meet
    port: int


def check_one_node(runtime: RuntimeSettings) -> None:
    if runtime.nodes > 1:
        raise StudyError(
            f"runtime.nodes={runtime.nodes} needs a process for each device of each node. Start "
            "`study train` with srun or torchrun, or use `study sweep --launcher slurm`."
        )


@contextmanager
def only_rank_zero(config: Config) -> Iterator[None]:
    """Under torchrun or srun, rank 0 alone enters the block. The others train with it, and then exit."""
    place = launched_place(config.runtime)
    if place and place.rank:
        _follow(config, place)
        sys.exit(0)
    with _process_group(config, place, _listen(place)) if place else nullcontext():
        yield


@contextmanager
def joined(config: Config, step: int, peers_run: Callable[[], object]) -> Iterator[dict[str, Any]]:
    """Yields what `make_trainer` needs to train from `step` on, together with the run's other processes."""
    from pytorch_lightning.plugins.environments import TorchElasticEnvironment
    from pytorch_lightning.strategies import DDPStrategy
    from torch import distributed

    devices, nodes = config.runtime.devices, config.runtime.nodes
    if devices * nodes == 1:
        yield {}
        return
    with nullcontext() if _lobby else _own_peers(config), _noticing_deaths():
        rank, steps = distributed.get_rank(), [step] * devices * nodes
        if not rank:
            distributed.broadcast_object_list([peers_run], 0, _lobby)
        distributed.all_gather_object(steps, step)
        if len(set(steps)) > 1:
            raise StudyError(f"the ranks would resume from steps {steps}. All must share one workspace.")
        # Besides allowing a plugin's unused weights, `find_unused_parameters` stops DDP from regrouping the
        # gradients after its first step, which would change the order of their sums whenever a run resumes.
        # torch's one warning that it found no unused parameter is therefore expected.
        strategy = DDPStrategy(
            cluster_environment=TorchElasticEnvironment(),
            broadcast_buffers=False,
            find_unused_parameters=True,
        )
        ranks = {"RANK": rank, "LOCAL_RANK": rank % devices, "GROUP_RANK": rank // devices}
        # Without the last, Lightning picks a number of threads itself.
        with setting_variables(**ranks, WORLD_SIZE=devices * nodes, OMP_NUM_THREADS=config.runtime.threads):
            yield {"single_device": False, "strategy": strategy, "devices": devices, "num_nodes": nodes}


def sum_on_hosts(*numbers: int) -> list[int]:
    """Each number's sum over the ranks. It waits for their hosts, and for nothing that a GPU has queued."""
    import torch

    sums = torch.tensor(numbers, dtype=torch.int64)
    if _hosts:
        torch.distributed.all_reduce(sums, group=_hosts)
    return sums.tolist()


def sum_on_devices(values: "Tensor") -> "Tensor":
    """Queue the sum of `values` over the ranks, in place. Lightning's `reduce` would wait at a barrier."""
    from torch import distributed

    if _hosts:
        distributed.all_reduce(values)
    return values


def launched_place(runtime: RuntimeSettings) -> Place | None:
    """This process's place, if torchrun or srun started it as one of several for a run."""
    wanted, address = runtime.devices * runtime.nodes, os.environ.get("MASTER_ADDR")
    if "RANK" in os.environ and (size := _number("WORLD_SIZE", 1)) > 1:
        rank, port = _number("RANK"), _number("MASTER_PORT")
        local_rank = _number("LOCAL_RANK", rank % runtime.devices)
    elif wanted > 1 and (size := _number("SLURM_STEP_NUM_TASKS", 1)) > 1:  # else its tasks are separate runs
        # Lightning's SLURMEnvironment refuses `srun -n`, and gives all steps of a job the same host and port.
        rank, local_rank = _number("SLURM_PROCID"), _number("SLURM_LOCALID")
        offset = _number("SLURM_JOB_ID") + 1000 * _number("SLURM_STEP_ID", 0)
        port = _number("MASTER_PORT", _FIRST_PORT + offset % _PORTS)
        if runtime.nodes > 1 and not address:
            from pytorch_lightning.plugins.environments import SLURMEnvironment

            address = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
    else:
        return None
    if size != wanted or local_rank != rank % runtime.devices:
        raise StudyError(
            f"runtime.devices={runtime.devices} and runtime.nodes={runtime.nodes} ask for {runtime.devices} "
            f"processes on each of {runtime.nodes} nodes, but this is process {rank} of {size}, "
            f"and number {local_rank} on its node."
        )
    return Place(rank, address if address and runtime.nodes > 1 else LOOPBACK, port)


def ignore_stop_signals() -> None:
    """Ignore Ctrl-C and SIGTERM. A whole job may get them, and rank 0 needs the others for its last step."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _follow(config: Config, place: Place) -> None:
    """As a rank other than 0, take part in each pretraining that rank 0 hands out, until it leaves."""
    from torch import distributed

    from study.training.trainer import Diverged

    with _process_group(config, place):
        ignore_stop_signals()
        while True:
            work: list[Any] = [None]
            try:
                distributed.broadcast_object_list(work, 0, _lobby)
            except RuntimeError:  # rank 0 has left, and its status is the run's
                return
            with suppress(SystemExit, Diverged):  # leaving now could get it killed as it saves or records
                work[0]()


@contextmanager
def _process_group(config: Config, place: Place, listener: socket.socket | None = None) -> Iterator[None]:
    """Make the process group. Lightning's own would meet too late, and listen on every interface."""
    from torch import distributed

    global _lobby, _hosts
    runtime, hook = config.runtime, sys.excepthook
    if _is_loopback(place.address):
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    hosting: Any = {"is_master": True, "master_listen_fd": listener.detach()} if listener else {}
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun keeps its store when it restarts
    try:
        with _noticing_deaths():
            server = distributed.TCPStore(place.address, place.port, timeout=PATIENCE, **hosting)
            store, size = distributed.PrefixStore(attempt, server), runtime.devices * runtime.nodes
            backend = "nccl" if _all_on_gpus(runtime, place.rank, store) else "gloo"
            distributed.init_process_group(backend, None, PATIENCE, size, place.rank, store)
            _lobby = distributed.new_group(backend="gloo", timeout=timedelta(days=365))
            _hosts = distributed.new_group(backend="gloo", timeout=PATIENCE)
        yield
    finally:
        _lobby = _hosts = None
        sys.excepthook = hook  # torch's prints a rank before every line, for good
        if distributed.group.WORLD:
            distributed.group.WORLD.abort()  # or NCCL may wait for ranks that are waiting for this one
            distributed.destroy_process_group()


def _all_on_gpus(runtime: RuntimeSettings, rank: int, store: Any) -> bool:
    """Have each rank try its own GPU, and refuse a mixture, whose ranks would wait for ever."""
    use_gpu(rank % runtime.devices)
    try:
        outcome = "cuda" if chosen_gpu(runtime.accelerator) else "cpu"
    except StudyError as error:
        outcome = str(error)
    store.set(f"device/{rank}", outcome)
    outcomes = [store.get(f"device/{each}").decode() for each in range(runtime.devices * runtime.nodes)]
    for each, said in enumerate(outcomes):
        if said not in ("cuda", "cpu"):
            raise StudyError(f"process {each} of this run: {said}")
    if len(set(outcomes)) > 1:
        raise StudyError(
            f"runtime.devices={runtime.devices} needs a working GPU for each process, and process "
            f"{outcomes.index('cpu')} has none. `study doctor` says more."
        )
    return outcome == "cuda"


@contextmanager
def _own_peers(config: Config) -> Iterator[None]:
    """Start the other ranks. Lightning's launchers would rerun the command, or fork rank 0 too."""
    check_one_node(config.runtime)
    listener = socket.create_server((LOOPBACK, 0))
    context: Any = multiprocessing.get_context(START_METHOD)
    context.set_forkserver_preload(["study.training.pretrain", "torch._dynamo", FORK_SERVER])
    places = [Place(rank, *listener.getsockname()) for rank in range(config.runtime.devices)]
    peers = [context.Process(target=_peer, args=(config, place, dict(os.environ))) for place in places[1:]]
    over = threading.Event()
    try:
        for peer in peers:
            peer.start()
        _exit_with([peer.sentinel for peer in peers], unless=over)
        with _process_group(config, places[0], listener):
            yield
    finally:
        over.set()
        for peer in filter(context.Process.is_alive, peers):  # they hold nothing that rank 0 lacks
            peer.kill()
            peer.join()


def _peer(config: Config, place: Place, environment: dict[str, str]) -> None:
    ignore_stop_signals()
    os.environ.clear()
    os.environ.update(environment)
    parent = multiprocessing.parent_process()
    assert parent
    _exit_with([parent.sentinel])
    try:
        with suppress(PeerLost):  # rank 0 says so itself
            _follow(config, place)
    except Exception as error:
        sys.exit(f"Process {place.rank} of this run failed: {registry.blame(error) or repr(error)}")


def _exit_with(sentinels: Sequence[int], unless: threading.Event | None = None) -> None:
    """Exit when one of these processes does. A thread watches, since a rank that waits would miss it."""

    def watch() -> None:
        wait(sentinels)
        if not (unless and unless.wait(SECONDS_TO_NOTICE_A_DEATH)):
            log.error("Another process of this run has died. The same command resumes it.")
            os._exit(2)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _noticing_deaths() -> Iterator[None]:
    """Turn a broken connection into `PeerLost`."""
    from torch.distributed import DistError

    try:
        yield
    except RuntimeError as error:
        if isinstance(error, DistError) or "gloo" in str(error):  # Gloo's errors have no type of their own
            raise PeerLost(f"another process of this run was lost ({str(error)[:200]})") from error
        raise


def _listen(place: Place) -> socket.socket | None:
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":  # torchrun already listens there
        return None
    return socket.create_server((place.address if _is_loopback(place.address) else "", place.port))


def _is_loopback(address: str) -> bool:
    return address == "localhost" or address.startswith("127.")


@contextmanager
def setting_variables(**values: object) -> Iterator[None]:
    """Set these environment variables for the length of the block."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update({name: str(value) for name, value in values.items()})
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise StudyError(f"a run of several processes needs a whole number in the variable {name}.")
    return int(text)
