"""Rows with named columns, from CSV, TSV, JSON Lines, a JSON array or Parquet."""

import csv
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from study.errors import StudyError, suggestion
from study.files.compression import open_bytes, plain_suffix
from study.files.json_values import read_json_values
from study.files.text import MAX_RECORD_CHARACTERS, open_text, read_lines

DELIMITERS = ("\t", ",", ";", "|")
NO_DELIMITER = "\0"  # in a table of one column, a comma is text
HEADER_LINES = 50  # how far down the header is looked for
SUFFIX_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".parquet": "parquet",
}


@dataclass(frozen=True)
class Row:
    place: str  # "file, line 12", to begin a message with
    values: dict[str, Any]  # by the names asked for; an optional column that the file lacks is absent


class MissingColumn(StudyError):
    def __init__(self, place: str, missing: Sequence[str], found: Sequence[str]) -> None:
        self.place, self.found = place, list(found)
        names = " or ".join(f"'{name}'" for name in missing)
        listed = ", ".join(repr(name[:40]) for name in self.found[:30]) or "none"
        super().__init__(f"{place}: no column {names}. Found: {listed}.{suggestion(missing[0], self.found)}")


def read_rows(
    path: Path | str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    quoting: bool = True,
    encoding: str = "",
) -> Iterator[Row]:
    """Stream a table. Delimited cells stay text, without outer spaces; JSON and Parquet keep their types.

    `quoting=False` reads a quotation mark as an ordinary character, as GLUE's TSV files need, unless
    the header is quoted too.
    """
    path = Path(path)
    kind = table_format(path, encoding)
    if kind == "parquet":
        return _parquet_rows(path, required, optional)
    if kind == "json":
        return _json_rows(path, required, optional, encoding)
    return _delimited_rows(path, required, optional, quoting, encoding)


def table_format(path: Path, encoding: str = "") -> str:
    """`parquet`, `json` or `delimited`, by content and then by name; empty if neither tells."""
    with open_bytes(path) as raw:
        if raw.read(5) in (b"PAR1\x15", b"PAR1\x00") or plain_suffix(path) == ".parquet":
            return "parquet"
    with open_text(path, encoding) as stream:
        if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', stream.read(4096)):
            return "json"
    return SUFFIX_FORMATS.get(plain_suffix(path), "")


def match_columns(
    place: str, found: Sequence[str], required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, int]:
    """Where each wanted name stands among those found, whatever its letter case and spacing."""
    folded = [_fold(name) for name in found]
    positions = {}
    for name in (*required, *optional):
        matches = [index for index, other in enumerate(folded) if other == _fold(name)]
        if len(matches) > 1:
            matches = [index for index in matches if found[index] == name] or matches
        if len(matches) > 1:
            raise StudyError(f"{place}: the column '{name}' is given twice.")
        if matches:
            positions[name] = matches[0]
    if missing := [name for name in required if name not in positions]:
        raise MissingColumn(place, missing, [name for name in found if name])
    return positions


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _json_rows(path: Path, required: Sequence[str], optional: Sequence[str], encoding: str) -> Iterator[Row]:
    keys: list[str] | None = None
    for line, value in read_json_values(path, encoding):
        place = f"{path}, line {line}"
        if isinstance(value, str) and len(required) == 1:
            value = {required[0]: value}
        if value is None or value == {}:
            continue
        if not isinstance(value, dict):
            raise StudyError(f"{place}: expected an object with the keys {', '.join(required)}.")
        if list(value) != keys:
            keys = list(value)
            positions = match_columns(place, keys, required, optional)
        yield Row(place, {name: value[keys[index]] for name, index in positions.items()})


def _delimited_rows(
    path: Path, required: Sequence[str], optional: Sequence[str], quoting: bool, encoding: str
) -> Iterator[Row]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    lines = read_lines(path, encoding)
    head = list(itertools.islice(lines, HEADER_LINES))
    header_line, delimiter, header = _find_header(path, head, required)
    positions = match_columns(f"{path}, line {header_line}", header, required, optional)
    named = max(index for index, name in enumerate(header) if name) + 1
    quoting = quoting or head[header_line - 1].startswith('"')
    body = itertools.chain(head[header_line:], lines)
    for place, cells in _records(path, body, header_line, delimiter, quoting):
        if not any(cells) or (cells == header and named > 1):  # joined files repeat their header
            continue
        if len(cells) < named or any(cells[len(header) :]):
            hint = f" A cell that holds {delimiter!r} needs quotes." * (quoting and len(cells) > named)
            count = f"{len(cells)} cell" + "s" * (len(cells) > 1)
            raise StudyError(f"{place}: {count}, where the header has {named}.{hint}")
        yield Row(place, {name: cells[index] for name, index in positions.items()})


def _find_header(path: Path, head: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most required names; failing any, the first line of a table."""
    wanted = {_fold(name) for name in required}
    delimiters: Sequence[str] = (NO_DELIMITER, *DELIMITERS)
    candidates = []
    for number, line in enumerate(head, 1):
        if declared := re.match(r'"?sep=(.)"?[,;\t]*$', line, re.IGNORECASE):
            delimiters = [declared[1]]
            continue
        for delimiter in delimiters:
            cells = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter), [])]
            cells = [cell.strip('"') for cell in cells]
            hits, filled = len(wanted & set(map(_fold, cells))), sum(map(bool, cells))
            if filled:
                candidates.append(
                    ((hits, filled > 1 and not hits, -number, filled), number, delimiter, cells)
                )
        if any(rank[0] == len(wanted) > 0 for rank, *_ in candidates[-len(delimiters) :]):
            if not _is_title(candidates, head[number:], wanted):
                break
            candidates.clear()
    if not candidates:
        raise StudyError(f"{path}: the file is empty. It needs a header with {', '.join(required)}.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _is_title(candidates: Sequence[Any], below: Sequence[str], wanted: set[str]) -> bool:
    """A lone word such as `Text` is a title if a wider header with that column follows closely."""
    if max(candidate[0] for candidate in candidates)[3] > 1:
        return False
    rows = ([_fold(cell.strip('"\n')) for cell in re.split("[\t,;|]", line)] for line in below[:3])
    return any(wanted < set(row) - {""} for row in rows)


def _records(
    path: Path, lines: Iterable[str], skipped: int, delimiter: str, quoting: bool
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=True,
    )
    while True:
        place = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            yield place, [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise StudyError(
                f"{place}: a quotation mark opens a cell and does not close it. "
                'Inside a quoted cell, write a quotation mark twice ("").'
            ) from error


def _parquet_rows(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with _seekable(path) as file:
            table = pyarrow.parquet.ParquetFile(file)
            found = table.schema_arrow.names
            positions = match_columns(str(path), found, required, optional)
            batches = table.iter_batches(
                256, columns=[found[i] for i in positions.values()], use_threads=False
            )
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row(f"{path}, row {number}", {name: row[found[i]] for name, i in positions.items()})
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise StudyError(f"{path}: cut off, damaged or not Parquet ({str(error).strip()}).") from error


@contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    with open_bytes(path) as raw:
        if raw.seekable():
            yield raw
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(raw, copy)
            yield copy
