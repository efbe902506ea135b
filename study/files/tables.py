"""Rows with named columns, from CSV, TSV, JSON Lines, a JSON array, Parquet, a workbook or a web archive.

Libraries parse them. This module matches columns as people write them, and gives each row its place.
"""

import csv
import functools
import itertools
import logging
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from study.errors import StudyError, suggestion
from study.files.headers import HEADER_LINES, Header, find_header, find_sheet, fold
from study.files.json_files import read_json_values
from study.files.text import MAX_RECORD_CHARACTERS, open_bytes, plain_suffix, read_lines, read_start
from study.files.web_archives import PAGE_COLUMNS, read_pages
from study.files.workbooks import WORKBOOK_SUFFIXES

SUFFIX_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".parquet": "parquet",
}
BINARY_FORMATS = ("parquet", "workbook", "web archive")  # whose encoding is never guessed

log = logging.getLogger(__name__)


class TableRow(NamedTuple):
    place: str  # "file, line 12", to begin a message with
    values: Mapping[str, Any]  # by the names asked for; an optional column that the file lacks is absent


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
) -> Iterator[TableRow]:
    """Stream a table. Cells stay text, without outer spaces, but JSON and Parquet keep their types.

    Spreadsheets quote the cells of a TSV file and data sets do not, so it is read in the way that gives the
    most rows. `quoting=False`, for GLUE, takes quotes for text unless the header or a whole row is quoted.
    Required names such as "4" that no header has count the columns from 1.
    """
    path = Path(path)
    kind = table_format(path, encoding)
    if kind == "parquet":
        return _parquet_rows(path, required, optional)
    if kind == "json":
        return _json_rows(path, required, optional, encoding)
    if kind == "workbook":
        where, header, sheet = find_sheet(path, required)
        return _named_rows(
            where, header, enumerate(sheet[header.line :], header.line + 1), required, optional
        )
    if kind == "web archive":
        columns = match_columns(str(path), PAGE_COLUMNS, required, optional)
        return numbered_rows(path, read_pages(path, encoding), columns)
    return _delimited_rows(path, required, optional, quoting, encoding)


def read_header(path: Path, encoding: str = "", likely: Sequence[str] = ()) -> tuple[str, list[str]]:
    """The place and the names of a table's columns. `likely` names help to tell a header from a title."""
    kind = table_format(path, encoding)
    if kind == "json":  # where any row may bring a new key
        rows = (value for _, value in read_json_values(path, encoding) if isinstance(value, dict))
        return str(path), list({key.casefold(): key for row in rows for key in row}.values())
    if kind == "web archive":
        return str(path), list(PAGE_COLUMNS)
    if kind == "parquet":
        with _open_parquet(path) as table:
            return str(path), table.schema_arrow.names
    if kind == "workbook":
        where, header, _ = find_sheet(path, likely)
    else:
        head = list(itertools.islice(read_lines(path, encoding), HEADER_LINES))
        where, header = f"{path}, line", find_header(path, head, likely)
    return f"{where} {header.line}", [name for name in header.names if name]


def table_format(path: Path, encoding: str = "") -> str:
    """`json`, `delimited` or a binary format, by content and then by name; empty if neither tells."""
    with open_bytes(path) as raw:
        start = raw.read(16)
    if start[:5] in (b"PAR1\x15", b"PAR1\x00") or plain_suffix(path) == ".parquet":
        return "parquet"
    if re.match(rb"(\xef\xbb\xbf)?\s*WARC/\d", start):
        return "web archive"
    if plain_suffix(path) in WORKBOOK_SUFFIXES:  # some programs save TSV under such a name
        return "workbook" if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) else "delimited"
    if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', read_start(path, encoding)):
        return "json"
    return SUFFIX_FORMATS.get(plain_suffix(path), "")


def match_columns(
    place: str, found: Sequence[str], required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, str]:
    """For each wanted name, the column that has it, whatever its letter case and spacing."""
    spellings = defaultdict(list)
    for column in found:
        spellings[fold(column)].append(column)
    columns = {}
    for name in (*required, *optional):
        matches = spellings[fold(name)]
        matches = [column for column in matches if column == name] or matches
        if len(matches) > 1:
            raise StudyError(f"{place}: the column '{name}' is given twice.")
        if matches:
            columns[name] = matches[0]
    if missing := [name for name in required if name not in columns]:
        raise MissingColumn(place, missing, [name for name in found if name])
    return columns


def numbered_rows(
    source: object, records: Iterable[Mapping[str, Any]], columns: Mapping[str, str]
) -> Iterator[TableRow]:
    """The rows of a source without lines, such as a Hub data set. `columns` is from `match_columns`."""
    for number, record in enumerate(records, 1):
        yield TableRow(f"{source}, row {number}", {name: record[column] for name, column in columns.items()})


def _parquet_rows(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[TableRow]:
    with _open_parquet(path) as table:
        columns = match_columns(str(path), table.schema_arrow.names, required, optional)
        batches = table.iter_batches(256, columns=list(columns.values()), use_threads=False)
        yield from numbered_rows(path, (row for batch in batches for row in batch.to_pylist()), columns)


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    """Open a Parquet file. A compressed one is read through a copy, since pyarrow must seek."""
    import pyarrow.parquet

    with path.open("rb") as file, tempfile.TemporaryFile() as copy:
        if compressed := not file.peek(4).startswith(b"PAR1"):
            with open_bytes(path) as raw:
                shutil.copyfileobj(raw, copy)
        try:
            yield pyarrow.parquet.ParquetFile(copy if compressed else file)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise StudyError(f"{path}: cut off, damaged or not Parquet ({str(error).strip()}).") from error


def _json_rows(
    path: Path, required: Sequence[str], optional: Sequence[str], encoding: str
) -> Iterator[TableRow]:
    keys: list[str] | None = None
    for place, value in read_json_values(path, encoding):
        if isinstance(value, str) and len(required) == 1:
            value = {required[0]: value}
        if value is None or value == {}:
            continue
        if not isinstance(value, dict):
            raise StudyError(f"{place}: expected an object with the keys {', '.join(required)}.")
        if list(value) != keys:
            keys = list(value)
            columns = match_columns(place, keys, required, optional)
        yield TableRow(place, {name: value[column] for name, column in columns.items()})


def _delimited_rows(
    path: Path, required: Sequence[str], optional: Sequence[str], quoting: bool, encoding: str
) -> Iterator[TableRow]:
    head = list(itertools.islice(read_lines(path, encoding), HEADER_LINES))
    header = find_header(path, head, required)
    if not quoting:
        first = "".join(head[header.line : header.line + 1]).split(header.delimiter)
        quoting = (header.line > 0 and head[header.line - 1][0] == '"') or all(c[:1] == '"' for c in first)
    elif header.delimiter == "\t" or plain_suffix(path) in (".tsv", ".tab"):
        quoting = _quotes_enclose_cells(path, header, encoding, (path.stat().st_ino, path.stat().st_ctime_ns))
    hint = f" A cell that holds {header.delimiter!r} needs quotes." if quoting else ""
    cells = _cells(path, header, quoting, encoding)
    yield from _named_rows(f"{path}, line", header, cells, required, optional, hint)


@functools.cache
def _quotes_enclose_cells(path: Path, header: Header, encoding: str, version: object) -> bool:
    def reach(quoting: bool) -> tuple[bool, int]:
        count = 0
        try:
            for _ in _named_rows("", header, _cells(path, header, quoting, encoding), (), ()):
                count += len(header.names) > 1  # in a lone column, every line passes for a row
        except StudyError:
            return False, count
        return True, count

    if are_text := reach(False) > reach(True):
        log.info(f"{path}: its quotation marks do not enclose cells, so they are read as text.")
    return not are_text


def _cells(path: Path, header: Header, quoting: bool, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, with the line on which it begins."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    reader = csv.reader(
        itertools.islice(read_lines(path, encoding), header.line, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=header.delimiter != " ",
        strict=True,
    )
    line = header.line + 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise StudyError(
            f"{path}, line {line}: a quotation mark opens a cell and does not close it. "
            'Inside a quoted cell, write a quotation mark twice ("").'
        ) from error


def _named_rows(
    where: str,
    header: Header,
    rows: Iterable[tuple[int, list[str]]],
    required: Sequence[str],
    optional: Sequence[str],
    if_too_wide: str = "",
) -> Iterator[TableRow]:
    """The numbered rows below a header, with their cells by name."""
    names = list(header.names)
    columns = match_columns(f"{where} {header.line or 1}", names, required, optional)
    positions = {name: names.index(column) for name, column in columns.items()}
    width = max(index for index, name in enumerate(names) if name) + 1
    for number, cells in rows:
        if not any(cells) or (header.line and cells == names and width > 1):  # joined files repeat the header
            continue
        if len(cells) < width or any(cells[len(names) :]):
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            model = "the header" if header.line else "the first row"
            hint = if_too_wide if cells[width:] else ""
            raise StudyError(f"{where} {number}: {count}, where {model} has {width}.{hint}")
        yield TableRow(f"{where} {number}", {name: cells[index] for name, index in positions.items()})
