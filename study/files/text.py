"""Text files in any usual encoding, line ending and compression. Lines always end in `\n`."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from study.errors import StudyError

MAX_FILE_CHARACTERS = 1_000_000_000  # for a file that is read whole
MAX_RECORD_CHARACTERS = 50_000_000  # for one line, cell or JSON value of a file that is streamed

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
BINARY_KINDS = {
    b"PK\x03\x04": "a zip archive or an Office file. Unpack it, or save it as CSV or text",
    b"\xd0\xcf\x11\xe0": "an Office file. Save it as CSV or text",
    b"%PDF-": "a PDF. Extract its text first",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
CONTROL_BYTES = bytes([*range(1, 9), *range(14, 26)])
ENOUGH_EVIDENCE = 2000  # bytes above ASCII, after which the encoding is settled
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd", ".xz")
BLOCK = 1 << 16


def read_text(path: Path | str, encoding: str = "", *, limit: int = MAX_FILE_CHARACTERS) -> str:
    blocks, size = [], 0
    with open_text(path, encoding) as stream:
        while block := stream.read(BLOCK):
            blocks.append(block)
            size += len(block)
            if size > limit:
                raise StudyError(f"{path}: longer than the limit of {limit:,} characters.")
    return "".join(blocks)


@contextmanager
def open_text(path: Path | str, encoding: str = "") -> Iterator[TextIO]:
    """Stream a file. `encoding` is for files that neither carry a mark nor are UTF-8 or Windows-1252."""
    path = Path(path)
    encoding = detect_encoding(path, encoding)
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise StudyError(
            f"{path}, line {_first_bad_line(path, encoding)}: not valid {encoding.removesuffix('-sig')}. "
            "The file is cut off, damaged or in another encoding; save it as UTF-8."
        ) from error


def read_lines(path: Path | str, encoding: str = "") -> Iterator[str]:
    """Stream lines with their endings, refusing one that would fill the memory."""
    with open_text(path, encoding) as stream:
        number = 0
        while line := stream.readline(MAX_RECORD_CHARACTERS + 1):
            number += 1
            if len(line) > MAX_RECORD_CHARACTERS:
                raise StudyError(
                    f"{path}, line {number}: longer than the limit of {MAX_RECORD_CHARACTERS:,} characters."
                )
            if "\0" in line:
                raise StudyError(f"{path}, line {number}: holds a zero byte, so it is damaged or not text.")
            yield line.removeprefix("\ufeff")  # files joined with `cat` keep their marks


def detect_encoding(path: Path, given: str = "") -> str:
    with open_bytes(path) as raw:
        head = raw.read(4096)
    for mark, name in MARKS:
        if head.startswith(mark):
            return name
    for magic, kind in BINARY_KINDS.items():
        if head.startswith(magic):
            raise StudyError(f"{path}: this is {kind}.")
    if given:
        return _known_encoding(given)
    if b"\0" in head:
        return _unmarked_utf16(path, head)
    if len(head) - len(head.translate(None, CONTROL_BYTES)) > len(head) / 50:
        raise StudyError(f"{path}: this is a binary file, not text.")
    return _utf8_or_windows(path)


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise StudyError(f"'{name}' is not a text encoding. Examples: utf-8, cp949, gb18030.") from error
    return name


def _unmarked_utf16(path: Path, head: bytes) -> str:
    """Spaces and Latin letters put a zero in every other byte."""
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 20, 5 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    line = head.count(b"\n", 0, head.index(0)) + 1
    raise StudyError(f"{path}, line {line}: holds a zero byte, so it is damaged, or binary and not text.")


def _utf8_or_windows(path: Path) -> str:
    """Text in other encodings is seldom valid UTF-8, so the majority of the non-ASCII bytes decides."""
    runs: list[bytes] = []
    with open_bytes(path) as raw:
        while sum(map(len, runs)) < ENOUGH_EVIDENCE and (block := raw.read(BLOCK) + raw.readline(BLOCK)):
            if not block.isascii():
                runs += re.findall(rb"[\x80-\xff]+", block)
    total = sum(map(len, runs))
    if 2 * sum(len(run.decode(errors="ignore").encode()) for run in runs) >= total and _mostly_whole(runs):
        return "utf-8"
    # Western accents stand alone among ASCII letters; other scripts come in long runs.
    if total > 20 and 2 * sum(len(run) for run in runs if len(run) > 3) > total:
        raise StudyError(
            f"{path}: the text is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8 "
            "(for a corpus, corpus.encoding can name another, such as cp949, gb18030 or cp1251)."
        )
    return "cp1252"


def _mostly_whole(runs: list[bytes]) -> bool:
    return 2 * sum("\ufffd" in run.decode(errors="replace") for run in runs) <= len(runs)


def _first_bad_line(path: Path, encoding: str) -> int:
    number = 1
    codecs.register_error("study-mark", lambda error: ("\uffff", error.end))  # type: ignore[attr-defined]
    with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding, errors="study-mark") as stream:
        try:
            while block := stream.read(BLOCK):
                before, bad, _ = block.partition("\uffff")
                number += before.count("\n")
                if bad:
                    break
        except UnicodeError:  # UTF-16 without its mark fails before any handler is asked
            pass
    return number


def visible_files(folder: Path) -> list[Path]:
    """Every file under a folder in a fixed order, less hidden ones and those that desktops leave behind."""
    found = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "~$")) or entry.name in ("__MACOSX", "Thumbs.db", "desktop.ini"):
            continue
        if not entry.is_dir():
            found.append(entry)
        elif not (entry.is_symlink() and entry.resolve() in {up.resolve() for up in entry.parents}):
            found += visible_files(entry)
    return found


def file_digest(path: Path | str) -> str:
    """SHA-256 of a file's bytes, or of a folder's relative names and their files."""
    path = Path(path)
    if path.is_dir():
        lines = (
            f"{file.relative_to(path).as_posix()}\0{file_digest(file)}\n" for file in visible_files(path)
        )
        return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()
    if not path.is_file():
        raise StudyError(f"{path}: no such file.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
