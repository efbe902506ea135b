"""Runs each part of the check in a process of its own, by a deadline.

A crash or a hang then costs that part alone, and its peak memory is its own. Compiling the peers one after
another would take most of the time, so some parts may start ahead and wait. Nothing is timed until all of
those are waiting.
"""

import contextlib
import os
import pkgutil
import signal
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from study.launch.workers import become_worker, forking

Outcome = dict[str, Any]  # `status` is one of these, and `error` says why it failed
PASSED, FAILED, SKIPPED, OUT_OF_TIME = "passed", "failed", "skipped", "out of time"
_READY = "ready"
SHARE_BEFORE_TIMING = 0.55  # of the time. What is still compiling then is given up, for the sake of the rest
SHARE_FOR_A_PART = 0.4


@dataclass(frozen=True)
class Part:
    name: str
    function: str  # as module:name, so that this process needs no torch. It takes `wait_for_turn` first
    arguments: tuple[Any, ...] = ()
    timed: bool = False
    ahead: bool = False


def take_turns(
    parts: Sequence[Part], environment: Mapping[str, str], seconds: float
) -> Iterator[tuple[Part, Outcome]]:
    start = time.monotonic()
    with contextlib.ExitStack() as stack:

        def begin(part: Part) -> _Started:
            return stack.enter_context(contextlib.closing(_Started(part, environment)))

        ahead = {part.name: begin(part) for part in parts if part.ahead}
        for part in parts:
            for each in ahead.values() if part.timed else ():
                each.wait_until_ready(start + SHARE_BEFORE_TIMING * seconds)
            began = time.monotonic()
            if began >= start + seconds:
                yield part, {"status": OUT_OF_TIME}
                continue
            started = ahead.pop(part.name) if part.ahead else begin(part)
            outcome = started.finish(min(start + seconds, began + SHARE_FOR_A_PART * seconds))
            yield part, outcome | {"seconds": round(time.monotonic() - began, 1)}


class _Started:
    def __init__(self, part: Part, environment: Mapping[str, str]) -> None:
        context = forking()
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(part, {**os.environ, **environment}, theirs))
        self._process.start()
        theirs.close()
        self._said: Outcome | str | None = None

    def wait_until_ready(self, deadline: float) -> None:
        self._said = self._said or self._listen(deadline)

    def finish(self, deadline: float) -> Outcome:
        while not isinstance(self._said, dict):
            if self._said == _READY:
                with contextlib.suppress(ConnectionError):
                    self._pipe.send("go")
            self._said = self._listen(deadline)
        return self._said

    def close(self) -> None:
        """Kills the part with its loaders and compilers, and waits, since until then its GPU is not free."""
        if self._pipe.closed:
            return
        self._pipe.close()
        assert self._process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()

    def _listen(self, deadline: float) -> Outcome | str:
        said: Outcome | str = {"status": OUT_OF_TIME}
        try:
            if self._pipe.poll(max(0, deadline - time.monotonic())):
                said = self._pipe.recv()
                if said != _READY:
                    self._process.join(5)  # killed at once, it would leave its semaphores behind
        except (EOFError, ConnectionError):
            self._process.join(5)
            said = {"status": FAILED, "error": f"its process ended with status {self._process.exitcode}"}
        if said != _READY:
            self.close()
        return said


def _work(part: Part, environment: dict[str, str], pipe: Connection) -> None:
    def wait_for_turn() -> None:
        pipe.send(_READY)
        pipe.recv()

    become_worker(environment)
    os.dup2(2, 1)  # standard output is for the result alone
    try:
        outcome = {"status": PASSED} | pkgutil.resolve_name(part.function)(wait_for_turn, *part.arguments)
    except Exception as error:
        outcome = failure(error)
    pipe.send(outcome)


def failure(error: Exception) -> Outcome:
    trace = "".join(traceback.format_exception(error))
    return {"status": FAILED, "error": f"{type(error).__name__}: {error}"[:500], "traceback": trace[-4000:]}
