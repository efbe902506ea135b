"""Text files in any usual encoding, line ending and compression. Lines always end in a line feed."""

import codecs
import functools
import hashlib
import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TextIO

from study.errors import StudyError

MAX_FILE_CHARACTERS = 1_000_000_000  # for a file that is read whole
MAX_RECORD_CHARACTERS = 50_000_000  # for one line, cell or JSON value of a file that is streamed

SAMPLE_BYTES = 65_536  # how much of a file chardet sees
SAMPLE_BLOCK = 4096
BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
HOW_TO_NAME = "corpus.encoding, tasks.NAME.encoding or `study compare --encoding`"
NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office file. Unpack it, or save it as text, CSV or .xlsx",
    b"\xd0\xcf\x11\xe0": "an Office file. Save it as text, CSV or .xlsx",
    b"\xff\xff\xff\xff": "an Arrow file. Save the data set with `to_parquet`",
    b"%PDF-": "a PDF. Extract its text first",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd", ".xz")
BLOCK = 1 << 16

log = logging.getLogger(__name__)


def read_text(path: Path | str, encoding: str = "", *, limit: int = MAX_FILE_CHARACTERS) -> str:
    """A whole file, of at most `limit` characters."""
    blocks, size = [], 0
    with open_text(path, encoding) as stream:
        while block := stream.read(BLOCK):
            blocks.append(block)
            size += len(block)
            if size > limit:
                raise StudyError(
                    f"{path}: longer than the limit of {limit:,} characters for a file that is read whole."
                )
    return "".join(blocks)


def read_start(path: Path, encoding: str = "") -> str:
    """Enough of a file to tell what kind it is."""
    with open_text(path, encoding) as stream:
        return stream.read(4096)


@contextmanager
def open_text(path: Path | str, encoding: str = "") -> Iterator[TextIO]:
    """Stream a file. Decoding is strict, and `encoding` skips the guess."""
    path = Path(path)
    encoding = encoding_of(path, encoding)
    try:
        with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise StudyError(
            f"{path}, line {_first_bad_line(path, encoding)}: not valid {encoding.removesuffix('-sig')}. "
            "The file is cut off, damaged or in another encoding. "
            f"Save it as UTF-8, or name its encoding with {HOW_TO_NAME}."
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


def encoding_of(path: Path, given: str = "") -> str:
    """The encoding that is given, unless a byte-order mark declares one; or else chardet's guess."""
    with open_bytes(path) as raw:
        head = raw.read(32)
    for magic, kind in NOT_TEXT.items():
        if head.startswith(magic):
            raise StudyError(f"{path}: this is {kind}.")
    try:
        "a".encode(given or "utf-8")
    except (LookupError, ValueError) as error:
        raise StudyError(f"'{given}' is not a text encoding. Examples: utf-8, cp1250, gb18030.") from error
    if given and not head.startswith(BYTE_ORDER_MARKS):
        return given
    state = path.stat()
    return _guess(path, (state.st_ino, state.st_size, state.st_ctime_ns, head))


@functools.cache
def _guess(path: Path, version: object) -> str:
    """Ask chardet, and log any answer but UTF-8, once for each version of a file."""
    if not (sample := _sample(path)):  # plain ASCII, for which no command should wait on the import
        return "utf-8"
    import chardet

    found = chardet.detect(
        sample,
        max_bytes=SAMPLE_BYTES,
        encoding_era=~chardet.EncodingEra.MAINFRAME,  # a short Windows file can pass for EBCDIC
        prefer_superset=True,  # a sample may fit ISO-8859-1 where the rest of the file needs Windows-1252
        compat_names=False,
    )
    if (encoding := found["encoding"]) is None:
        raise StudyError(f"{path}: this is a binary or damaged file. If it is text, set {HOW_TO_NAME}.")
    if not encoding.startswith("utf-8"):
        word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(encoding, errors="ignore"))
        example = f", which gives {word[0]!r}" if word else ""
        log.warning("%s: read as %s%s. If that is wrong, set %s.", path, encoding, example, HOW_TO_NAME)
    return encoding


def _sample(path: Path) -> bytes:
    """The first blocks of lines that are not plain ASCII, since a long file may begin with nothing else."""
    sample = b""
    with open_bytes(path) as raw:
        while len(sample) < SAMPLE_BYTES and (block := raw.read(SAMPLE_BLOCK) + raw.readline(SAMPLE_BLOCK)):
            if not block.isascii() or b"\0" in block:
                sample += block
    return sample


def _first_bad_line(path: Path, encoding: str) -> int:
    """The number of the first line that cannot be decoded."""
    number = 1
    codecs.register_error("study-mark", lambda error: ("\uffff", error.end))  # type: ignore[attr-defined]
    with (
        open_bytes(path) as raw,
        io.TextIOWrapper(raw, encoding, errors="study-mark") as stream,
        suppress(UnicodeError),  # UTF-16 without its mark fails before any handler is asked
    ):
        while block := stream.read(BLOCK):
            before, bad, _ = block.partition("\uffff")
            number += before.count("\n")
            if bad:
                break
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
    """A file's bytes, decompressed if its content says so, whatever its name."""
    from xopen import xopen

    with _open_file(path) as file:
        # pzstd begins with a skippable frame, which xopen does not recognise.
        kind = "zst" if re.match(rb"[\x50-\x5f]\x2a\x4d\x18", file.peek(4)) else None
        with xopen(file, "rb", threads=0, format=kind) as stream:
            try:
                yield stream
            except Exception as error:  # the decompressors' errors share no base class
                if stream is file or isinstance(error, StudyError | UnicodeError):
                    raise
                raise StudyError(f"{path}: the compressed file is cut off or damaged ({error}).") from error


def _open_file(path: Path) -> io.BufferedReader:
    if path.is_dir():
        raise StudyError(f"{path}: this is a folder, and a file is needed.")
    if not path.exists():
        raise StudyError(f"{path}: no such file.")
    if not path.is_file():
        raise StudyError(f"{path}: a pipe or device cannot be read twice. Save it to a file first.")
    try:
        # By descriptor, since xopen would trust a name before the content.
        return os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb")
    except OSError as error:
        raise StudyError(f"{path}: cannot be read: {error.strerror}.") from error
