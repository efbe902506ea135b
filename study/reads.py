"""The files that plugins read, so that an edit to one redoes the work that rests on it.

Python's audit events show each file that is opened, folder that is listed and module that is run while a
plugin's code is on the stack. A library that reads in C or Rust raises no event, so the files that a plugin's
strings and settings name count as well. A file that the plugin writes is its output, and does not count.
"""

import contextlib
import hashlib
import os
import site
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

from study.files.text import file_digest, visible_files
from study.versions import strings_in, workspace_sources

Digests = dict[str, str | None]  # by a file's name; None marks one that the plugin wrote
ABSENT, UNSTEADY = "absent", "changed while it was read"
_PACKAGE = Path(__file__).resolve().parent
# What these open is not read for the plugin below them on the stack.
_NOT_ON_ITS_BEHALF = (str(_PACKAGE / "reads.py"), str(_PACKAGE / "registry.py"))
_LIBRARIES = (_PACKAGE, _PACKAGE.with_name("analysis"), Path(os.__file__).parent, *site.getsitepackages())
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run")
_READ_NATIVELY = ("*.safetensors", "*.bin", "*.parquet", "*.arrow", "*.model", "*.h5", "tokenizer.json")

_seen: dict[str, Digests] = {}  # by a plugin's source file, what it has opened in this process
_named: Digests = {}  # the files that plugins only name, as last recorded
_since: dict[str, int] = {}  # when each source file was first run


@dataclass(frozen=True)
class Reading:
    """What a step reads beside its settings and its corpus. Its record holds the digests, under `read`."""

    plugins: tuple[Path, ...] = ()
    words: tuple[str, ...] = ()  # the values of their settings, which may name files
    known: Digests = field(default_factory=dict)  # starting weights and Hub commits; None if not at hand

    def so_far(self) -> Digests:
        """The digest of everything that its plugins have read in this process, or that they name."""
        since = min((_since[each] for each in self._sources() if each in _since), default=time.time_ns())
        named = {n: None if _path(n).stat().st_mtime_ns > since else _digest(n) for n in self._files_named()}
        _named.update(named)
        opened = {name: digest for name, digest in self._opened().items() if digest or name in named}
        return dict(sorted((named | opened).items())) | self.known

    def changed(self, recorded: Digests | None) -> Digests:
        """The present digest of all that is not as a record has it. None is a record that did not say."""
        unlisted = [*self._files_named(), *(self._opened() if recorded is None else ())]
        then = dict.fromkeys(unlisted, ABSENT) | (recorded or {})
        now = {name: self.known.get(name, _at_hand(name)) for name in then if then[name]}
        return {name: digest for name, digest in now.items() if digest not in (None, then[name])}

    def resume(self, recorded: Digests) -> None:
        """Take over what an interrupted attempt had read, since this one may not open it again."""
        for source in self._sources()[:1]:
            _seen.setdefault(source, {}).update({k: v for k, v in recorded.items() if k not in self.known})

    def _sources(self) -> list[str]:
        return [_real(path.absolute()) for plugin in self.plugins for path in workspace_sources(plugin)]

    def _opened(self) -> Digests:
        return {name: digest for source in self._sources() for name, digest in _seen.get(source, {}).items()}

    def _files_named(self) -> list[str]:
        """The files that its strings lead to: from the workspace, a source, or a folder so found."""
        if not (sources := self._sources()):
            return []
        words = {*self.words, *(word for source in sources for word in strings_in(Path(source)))}
        folders, files = list(dict.fromkeys([Path.cwd(), *(Path(each).parent for each in sources)])), set()
        for folder in folders:
            for word in (word for word in words if any(map(str.isalnum, word))):
                with contextlib.suppress(OSError, ValueError):  # most strings are no paths
                    if (path := _path(word, folder)).is_file():
                        files.add(path)
                    elif path.is_dir() and _name(path) and not any(map(path.samefile, folders)):
                        folders.append(path)
                        files |= {
                            file for kind in _READ_NATIVELY for file in path.glob(kind) if file.is_file()
                        }
        return sorted(filter(None, (_name(file) for file in files if _real(file) not in sources)))


def watch(sources: Iterable[Path]) -> None:
    """From now on, note what the code in these files reads."""
    _listen()
    for source in map(_real, sources):
        _seen.setdefault(source, {})
        _since.setdefault(source, time.time_ns())


def forget_if_changed() -> bool:
    """Forget all that was seen if any of it has changed, and say so: the plugins must then be loaded anew."""
    seen = [(name, digest) for files in (*_seen.values(), _named) for name, digest in files.items()]
    if all(digest is None or digest == _digest(name) for name, digest in seen):
        return False
    modules = {_real(_path(name)) for name, _ in seen if name.endswith(".py")}
    for name, module in list(sys.modules.items()) if modules else ():
        if getattr(module, "__dict__", {}).get("__file__") in modules:
            del sys.modules[name]
    _seen.clear()
    _since.clear()
    _named.clear()
    return True


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir", "sqlite3.connect", "exec"):
        return
    target = getattr(arguments[0], "co_filename", arguments[0])
    if not isinstance(target, str | bytes | os.PathLike) or os.fsdecode(target).startswith(("<", ":")):
        return
    if (source := _reader(sys._getframe().f_back, through_imports=event == "exec")) is None:
        return
    path, seen = _path(os.fsdecode(target)), _seen[source]
    if not (name := _name(path)) or _real(path) in _since:  # a source goes by its hash, without comments
        return
    if event == "exec":  # what that module reads is the plugin's too
        _seen.setdefault(_real(path), seen)
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
        seen[name] = None
    elif seen.get(name, ABSENT) and seen.setdefault(name, _digest(name)) != _digest(name):
        seen[name] = UNSTEADY


def _reader(frame: FrameType | None, *, through_imports: bool) -> str | None:
    """The outermost source of a plugin on the stack. What a library reads as it is imported is its own."""
    found = None
    while frame and (file := _real(frame.f_code.co_filename)) not in _NOT_ON_ITS_BEHALF:
        if frame.f_code.co_filename.startswith("<frozen importlib") and not through_imports:
            break
        found, frame = file if file in _seen else found, frame.f_back
    return found


def _name(path: Path) -> str:
    """A file's name in a record, or nothing if it belongs to a library, the system or our own stores."""
    here, home = Path.cwd(), Path.home()
    if here.is_relative_to(path) or any(path.is_relative_to(str(each)) for each in _LIBRARIES):
        return ""
    if {"__pycache__", "site-packages"} & {*path.parts}:
        return ""
    if path.is_relative_to(here):
        return "" if path.is_relative_to(here / "corpora") else path.relative_to(here).as_posix()
    if not path.is_relative_to(home):
        return "" if any(map(path.is_relative_to, _SYSTEM)) else path.as_posix()
    name = path.relative_to(home).as_posix()
    return "" if name.startswith(".") else f"~/{name}"  # libraries keep their caches and keys in hidden ones


def _path(name: str, folder: Path = Path()) -> Path:
    path = Path(name).expanduser() if name.startswith("~/") else folder / name
    return Path(os.path.normpath(path.absolute()))


def _at_hand(name: str) -> str | None:
    """A file's digest, or None if it may only be on another machine, or was a run's and has been cleaned."""
    elsewhere = name.startswith(("/", "~/", "runs/"))
    return None if (digest := _digest(name)) == ABSENT and elsewhere else digest


def _digest(name: str) -> str:
    """A hash of a file's bytes, or of the names in a folder."""
    path = _path(name)
    with contextlib.suppress(OSError, ValueError):
        if path.is_dir():
            names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__")))
            return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()[:16]
        if path.is_file():
            return content_digest(path)[:16]
    return ABSENT


def content_digest(path: Path) -> str:
    """`file_digest` of a file or a folder, which reads it again only once it has changed."""
    stats = (file.stat() for file in (visible_files(path) if path.is_dir() else [path]))
    stamp = tuple((each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats)
    return _content_digest(path.absolute(), stamp)


@lru_cache(maxsize=2**14)
def _content_digest(path: Path, stamp: object) -> str:
    return file_digest(path)


@lru_cache(maxsize=2**14)
def _real(file: str | Path) -> str:
    return os.path.realpath(file)
