"""Each `study sweep` command's note of itself, for `study status` and the dashboard. See docs/records.md.

It holds its note's lock for as long as it lives, so its death shows at once, after `kill -9` too.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from analysis.records import FORMAT_VERSION, parse, read_json
from study.config.resolve import PARAMS_FILE
from study.errors import StudyError
from study.files.atomic import is_locked, locked, write_bytes, write_json
from study.launch.failures import cause_of
from study.records import RUNS

LAUNCHERS = Path(".launchers")  # not in runs/, which a refused command does not make
SECONDS_A_REFUSAL_SHOWS = 24 * 3600
_NOTE = "launcher.json"

_own_notes: list[Path] = []  # one, while this process is a launcher


@dataclass(frozen=True)
class Launcher:
    command: str
    given: list[str]  # the sweeps as it was given them, without folders and suffixes
    began: float  # in seconds since 1970
    sweeps: list[str] = field(default_factory=list)  # their names, once they have passed their checks
    ends: dict[str, float] = field(default_factory=dict)  # when each is expected to be done
    error: str = ""  # what ended it
    left_in_queue: bool = False  # its jobs outlive it
    is_alive: bool = False  # from its lock

    @property
    def is_refusal(self) -> bool:
        """Whether it was refused, and lately enough to say so."""
        return bool(self.error) and not self.sweeps and time.time() - self.began < SECONDS_A_REFUSAL_SHOWS

    @property
    def is_starting(self) -> bool:
        return self.is_alive and not self.sweeps

    def replaces(self, earlier: "Launcher") -> bool:
        if earlier.sweeps:
            return {*earlier.sweeps} <= {*self.sweeps}
        return not earlier.is_refusal or {*earlier.given} <= {*self.given, *self.sweeps}


def launchers(root: Path = Path()) -> dict[Path, Launcher]:
    """By their folders, in the order in which they began."""
    found = {}
    for path in (root / LAUNCHERS).glob(f"*/{_NOTE}"):
        with contextlib.suppress(OSError, StudyError):  # a later launcher is removing it
            is_alive = is_locked(path.parent)  # first, or its last words could be missed
            found[path.parent] = replace(parse(Launcher, read_json(path), path, "note"), is_alive=is_alive)
    return dict(sorted(found.items(), key=lambda item: item[1].began))


def launcher_of(sweep: str, known: Sequence[Launcher]) -> Launcher | None:
    """The latest that is at work on a sweep, or else the last that was."""
    own = (each for each in reversed(known) if sweep in each.sweeps)
    return max(own, key=lambda each: each.is_alive, default=None)


@contextlib.contextmanager
def noted(command: str, given: Sequence[str]) -> Iterator[Callable[[Sequence[str]], None]]:
    """Keep this process's note for the length of the block. Yields what to call as the named sweeps start."""
    launcher = Launcher(command, [Path(each).stem for each in given], time.time())
    path = LAUNCHERS / f"{time.time_ns()}-{os.getpid()}" / _NOTE
    with contextlib.ExitStack() as stack:

        def note(sweeps: Sequence[str]) -> None:
            if not _own_notes:
                stack.enter_context(locked(path.parent))
                _own_notes.append(path)
                stack.callback(_own_notes.clear)
                write_bytes(LAUNCHERS / ".gitignore", b"*\n")
            own = replace(launcher, sweeps=list(sweeps))
            write_json(path, {"format_version": FORMAT_VERSION, **vars(own)})
            for folder, earlier in launchers().items():
                if not earlier.is_alive and own.replaces(earlier):
                    shutil.rmtree(folder, ignore_errors=True)

        if PARAMS_FILE.exists() or RUNS.exists():  # a slip in any other folder leaves nothing there
            note([])
        try:
            yield note
        except Exception as error:
            amend(error=str(error) if isinstance(error, StudyError) else cause_of(error))
            raise


def amend(**facts: str | bool | Mapping[str, float]) -> None:
    """Add to this process's note, if it has one. A view is not worth a sweep, so this never fails."""
    for path in _own_notes:
        with contextlib.suppress(OSError, StudyError):
            write_json(path, read_json(path) | facts)
