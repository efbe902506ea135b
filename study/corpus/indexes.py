"""Arrays that are worked out from a large training split: built once, then mapped by every process.

An index is a cache. It is named by all that decides its content, and the `indexes` folder can be deleted
whenever nothing runs. A file is its entries, followed by their number of bytes and their CRC-32.
An index takes 4 to 20 bytes for each boundary, sentence, row, chunk or document that it lists.
"""

import fcntl
import hashlib
import json
import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from study.corpus.store import Split
from study.files.atomic import PARTIAL_SUFFIX, atomic_path, locked
from study.versions import VERSIONS

INDEX_VERSION = 1
LARGE = 1_000_000  # sentences; a smaller split's indexes are built sooner than they are written
PIECE = 1 << 20  # entries that are worked on at once
_UNCACHED = 1 << 17
_TRAILER = struct.Struct("<QQ")

log = logging.getLogger(__name__)
Build = Callable[[], Iterable[np.ndarray]]


def is_large(split: Split) -> bool:
    return len(split.sentence_starts) > LARGE


def pieces(count: int) -> Iterator[slice]:
    return (slice(start, min(start + PIECE, count)) for start in range(0, count, PIECE))


def sentence_lengths(split: Split) -> Iterator[np.ndarray]:
    starts = split.sentence_starts
    return (starts[1:][piece] - starts[piece] for piece in pieces(len(starts) - 1))


def search(array: np.ndarray, values: np.ndarray, side: Literal["left", "right"] = "left") -> np.ndarray:
    """`np.searchsorted`, several times as fast for a step's few values in an array that no cache holds.

    All values take each halving together, so their reads from memory overlap, where NumPy's wait in turn.
    """
    if len(array) < _UNCACHED or not 64 <= np.size(values) <= _UNCACHED:
        return np.searchsorted(array, values, side)
    is_before = np.less if side == "left" else np.less_equal
    places, span = np.zeros(np.shape(values), np.int64), len(array)
    while half := span // 2:
        places += half * is_before(array[half:][places], values)
        span -= half
    return places + is_before(array[places], values)


def indexed(
    split: Split,
    kind: str,
    key: object,
    build: Build,
    dtype: DTypeLike = "<i8",
    *,
    passing: bool = False,
    always: bool = False,
) -> np.ndarray:
    """The pieces that `build` yields, joined. They are stored if the split is large, or `always`.

    `key` is all else that they depend on. A `passing` index serves one epoch of one seed, so a new one takes
    the place of those of its kind that no process has mapped.
    """
    if split.indexes and (always or is_large(split)):
        name = hashlib.sha256(json.dumps([INDEX_VERSION, VERSIONS["pretrain"], key]).encode()).hexdigest()
        path = split.indexes / kind / f"{name[:16]}.bin"
        if (found := _mapped(path, dtype)) is not None:
            return found
        if os.access(next(filter(Path.exists, path.parents)), os.W_OK):
            return _stored(path, build, dtype, passing)
        log.warning("%s cannot be written, so each process builds its own %s.", split.indexes, kind)
    return np.concatenate([np.empty(0, dtype), *(np.asarray(piece, dtype) for piece in build())])


def _stored(path: Path, build: Build, dtype: DTypeLike, passing: bool) -> np.ndarray:
    """Build and map an index, unless another process has built it meanwhile."""
    with locked(path.parent):
        if (found := _mapped(path, dtype)) is None:
            for leftover in path.parent.glob(f".*{PARTIAL_SUFFIX}"):  # the lock is ours: its writer is dead
                leftover.unlink()
            if passing:
                _remove_unused(path.parent)
            _write(path, (np.ascontiguousarray(piece, dtype) for piece in build()))
            found = _mapped(path, dtype)
    assert found is not None
    return found


def _write(path: Path, content: Iterable[np.ndarray]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        checksum = 0
        for piece in content:
            file.write(piece.view("u1").data)
            checksum = zlib.crc32(piece.view("u1").data, checksum)
        file.write(_TRAILER.pack(file.tell(), checksum))


def _mapped(path: Path, dtype: DTypeLike) -> np.ndarray | None:
    """Map an index, or give None if it is missing or damaged. A shared lock marks it as in use."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        state = os.fstat(file.fileno())
        if state.st_nlink and (size := state.st_size - _TRAILER.size) >= 0:
            checksum = 0
            while (left := size - file.tell()) > 0:
                checksum = zlib.crc32(file.read(min(left, PIECE)), checksum)
            if _TRAILER.unpack(file.read()) == (size, checksum):
                return np.asarray(np.memmap(file, "u1", mode="r"))[:size].view(dtype)
    return None


def _remove_unused(folder: Path) -> None:
    for path in folder.glob("*.bin"):
        # Over NFS, only a file that is open for writing can be locked so. Another user's may not open.
        with suppress(BlockingIOError, PermissionError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
