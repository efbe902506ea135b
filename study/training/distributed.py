"""One run on several processes. Rank 0 does all that a lone process does; its peers only train.

The ranks meet in a key-value store. Rank 0 posts an order there for each pretraining, and "end" when it has
no more. Its peers were started by torchrun or srun, or else it starts them itself, which Lightning cannot do
for a launcher's worker because it re-executes the command line.
"""

import dataclasses
import json
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from study.config.schema import Config, build, values_of
from study.corpus.store import Corpus
from study.errors import StudyError
from study.training.evaluation import Diverged
from study.training.ranks import LOOPBACK, Place, check_one_node
from study.training.trainer import pick_device

PATIENCE = timedelta(minutes=10)  # with a rank that is silent; one that has died is noticed at once
SECONDS_TO_LEAVE = 10
_POLL_SECONDS = 0.05
log = logging.getLogger(__name__)


class PeerLost(OSError):
    """The machine's fault and no fact about the run, which resumes from its last checkpoint."""


@dataclasses.dataclass
class _Team:
    place: Place
    store: Any
    children: Sequence[BaseProcess] = ()
    orders: int = 0

    def wait_for_peers(self, key: str, seconds: float = PATIENCE.total_seconds()) -> None:
        deadline = time.monotonic() + seconds
        while (count := self.store.add(key, 0)) < self.place.size - 1:
            self.check_peers()
            if time.monotonic() > deadline:
                raise PeerLost(f"only {count + 1} of {self.place.size} processes answered in {seconds:.0f} s")
            time.sleep(_POLL_SECONDS)

    def check_peers(self) -> None:
        if self.store.check(["failure"]):
            raise PeerLost(self.store.get("failure").decode())
        for rank, child in enumerate(self.children, 1):
            if child.exitcode:
                raise PeerLost(f"process {rank} of this run ended with status {child.exitcode}")


_team: _Team | None = None  # like torch's process group, one for each process


@contextmanager
def leading(place: Place) -> Iterator[None]:
    if place.rank:
        _follow(place)
        sys.exit(0)
    with _led(_Team(place, _open_store(place))) as team:
        try:
            team.wait_for_peers("arrived")
            yield
        finally:
            team.store.set("end", "")
            with suppress(PeerLost):  # the store must outlast their last look at it
                team.wait_for_peers("left", SECONDS_TO_LEAVE)


@contextmanager
def joined(config: Config, corpus: Corpus, folder: Path, step: int) -> Iterator[Place | None]:
    """The process group of one pretraining, from `step` on. A run of one process has no place in any."""
    if config.runtime.devices * config.runtime.nodes == 1:
        yield None
    elif _team is None:
        with _own_peers(config), joined(config, corpus, folder, step) as place:
            yield place
    else:
        order = {"settings": values_of(config), "corpus": str(corpus.folder), "folder": str(folder)}
        _agree(_team, order, step)
        with _process_group(_team, config):
            yield _team.place


def _agree(team: _Team, order: dict[str, Any], step: int) -> None:
    key = f"order/{team.orders}"
    team.orders += 1
    if not team.place.rank:
        team.store.set(key, json.dumps(order | {"step": step}))
        team.wait_for_peers(f"{key}/ready")
    elif json.loads(team.store.get(key))["step"] == step:
        team.store.add(f"{key}/ready", 1)
    else:
        raise StudyError(
            f"it sees other checkpoints in {order['folder']}. All nodes must share the workspace"
        )


@contextmanager
def _process_group(team: _Team, config: Config) -> Iterator[None]:
    place, on_gpu = team.place, pick_device(config).type == "cuda"
    if on_gpu:
        if (found := torch.cuda.device_count()) < config.runtime.devices:
            raise StudyError(f"runtime.devices={config.runtime.devices}, but torch finds {found} GPUs.")
        torch.cuda.set_device(place.local_rank)
    if place.on_loopback:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    store, hook = distributed.PrefixStore(f"group/{team.orders}", team.store), sys.excepthook
    backend = "nccl" if on_gpu else "gloo"
    try:
        distributed.init_process_group(backend, None, PATIENCE, place.size, place.rank, store)
        yield
    except RuntimeError as error:
        if place.rank or not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        team.check_peers()
        raise PeerLost(f"another process of this run was lost ({str(error)[:200]})") from error
    finally:
        sys.excepthook = hook  # torch's prints a rank before every line, for good
        if sys.exc_info()[0] and not place.rank:
            team.store.set("end", "")  # before they find the group gone and take that for a failure
        if distributed.is_initialized() and not (sys.exc_info()[0] and place.rank):
            distributed.destroy_process_group()


@contextmanager
def _led(team: _Team) -> Iterator[_Team]:
    global _team
    _team = team
    try:
        yield team
    finally:
        _team = None


@contextmanager
def _own_peers(config: Config) -> Iterator[None]:
    check_one_node(config.runtime)
    place = Place(0, 0, config.runtime.devices, LOOPBACK, port=0)
    store = _open_store(place)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["study.training.pretrain"])
    children: list[BaseProcess] = []
    try:
        for rank in range(1, place.size):
            own = dataclasses.replace(place, rank=rank, local_rank=rank, port=store.port)
            child = context.Process(target=_child, args=(own, dict(os.environ)))
            child.start()
            children.append(child)
        with _led(_Team(place, store, children)):
            yield
    finally:
        for started in children:  # they hold nothing that rank 0 lacks
            started.kill()
            started.join()


def _open_store(place: Place) -> Any:
    if place.hosted or place.rank:
        store = distributed.TCPStore(place.address, place.port, timeout=PATIENCE)
    else:
        # Left to itself, the store would listen on every interface.
        listener = socket.create_server((place.address if place.on_loopback else "", place.port))
        store = distributed.TCPStore(
            place.address,
            listener.getsockname()[1],
            is_master=True,
            timeout=PATIENCE,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
    # torchrun keeps its store when it restarts the ranks.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return distributed.PrefixStore(f"study/{attempt}", store) if place.hosted else store


def _child(place: Place, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    _leave_signals_to_rank_zero()
    parent = multiprocessing.parent_process()
    assert parent
    _exit_after(parent.join)
    _follow(place)


def _follow(place: Place) -> None:
    """Carry out rank 0's orders until it ends, well or badly."""
    team = _Team(place, _open_store(place))
    _leave_signals_to_rank_zero()
    team.store.add("arrived", 1)
    watched = _open_store(place)  # a connection serves one call at a time
    watch = _exit_after(lambda: _wait_for_the_end(watched))
    try:
        with _led(team):
            while True:
                _carry_out(_next_order(team))
    except Diverged:  # rank 0 has seen the same loss, and records it
        watch.join()
    except Exception as error:
        if not _is_over(team.store):
            team.store.set("failure", f"process {place.rank} failed: {type(error).__name__}: {error}"[:2000])
            traceback.print_exc()
            os._exit(1)
        watch.join()


def _next_order(team: _Team) -> dict[str, Any]:
    while not team.store.check([key := f"order/{team.orders}"]):
        time.sleep(_POLL_SECONDS)
    return dict(json.loads(team.store.get(key)))


def _carry_out(order: dict[str, Any]) -> None:
    from study.training.pretrain import fit

    settings = {
        key: tuple(each) if isinstance(each, list) else each for key, each in order["settings"].items()
    }
    fit(build(settings), Corpus(order["corpus"]), Path(order["folder"]), lambda point: None)


def _leave_signals_to_rank_zero() -> None:
    """It needs its peers to finish the step that it saves."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _is_over(store: Any) -> bool:
    try:
        return bool(store.check(["end"]))
    except distributed.DistError:
        return True


def _wait_for_the_end(store: Any) -> None:
    while not _is_over(store):
        time.sleep(10 * _POLL_SECONDS)
    store.add("left", 1)  # it raises if rank 0 has died


def _exit_after(wait: Callable[[], None]) -> threading.Thread:
    """From a thread, since the main one may be stuck in a collective."""

    def watch() -> None:
        try:
            wait()
        except distributed.DistError:
            log.error("Process 0 of this run is gone.")
            os._exit(1)
        os._exit(0)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread
