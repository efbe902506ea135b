"""Opens a file as the bytes that it holds, whichever way it is compressed and whatever it is called."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from study.errors import StudyError

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd", ".xz")
BLOCK = 1 << 16


def plain_suffix(path: Path) -> str:
    """The suffix that says what a file holds: `.csv` for `Data.CSV.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED_SUFFIXES else suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with _open_file(path) as file:
        blocks = _blocks(file, file.peek(10))
        yield file if blocks is None else io.BufferedReader(_BlockStream(path, blocks), BLOCK)


def _open_file(path: Path) -> io.BufferedReader:
    if path.is_dir():
        raise StudyError(f"{path}: this is a folder, and a file is needed.")
    if not path.exists():
        raise StudyError(f"{path}: no such file.")
    if not path.is_file():
        raise StudyError(f"{path}: a pipe or device cannot be read twice. Save it to a file first.")
    try:
        return path.open("rb")
    except OSError as error:
        raise StudyError(f"{path}: cannot be read: {error.strerror}.") from error


def _blocks(file: IO[bytes], head: bytes) -> Iterator[bytes] | None:
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", head):
        return _zstandard_blocks(file)
    for magic, module in ((rb"\x1f\x8b", gzip), (rb"BZh[1-9](1AY|\x17rE)", bz2), (rb"\xfd7zXZ", lzma)):
        if re.match(magic, head):
            return _module_blocks(module, file)
    return None


def _module_blocks(module: Any, file: IO[bytes]) -> Iterator[bytes]:
    with module.open(file, "rb") as stream:
        while block := stream.read(BLOCK):
            yield block


def _zstandard_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, because the library's own reader takes a cut-off file for a whole one."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
    frame = decompressor.decompressobj()
    pending = b""
    # Small reads bound what one call can expand to.
    while pending := pending or file.read(4096):
        if frame.eof:
            frame = decompressor.decompressobj()
        try:
            yield frame.decompress(pending)
        except zstandard.ZstdError as error:
            raise OSError(str(error)) from error
        pending = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise EOFError("it ends in the middle of a frame")


class _BlockStream(io.RawIOBase):
    def __init__(self, path: Path, blocks: Iterator[bytes]) -> None:
        self._path = path
        self._blocks = filter(None, blocks)
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._pending = self._pending or memoryview(next(self._blocks, b""))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise StudyError(f"{self._path}: the compressed file is cut off or damaged ({error}).") from error
        size = min(len(buffer), len(self._pending))
        buffer[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size
