"""Rows with named columns, from CSV, TSV, JSON Lines, a JSON array, Parquet, a workbook or a web archive.

Libraries parse them. This module finds the header and the columns as people write them, and gives every row
a place that a message can name.
"""

import csv
import functools
import itertools
import json
import logging
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from study.errors import StudyError, suggestion
from study.files.text import (
    MAX_RECORD_CHARACTERS,
    open_bytes,
    plain_suffix,
    read_lines,
    read_start,
    read_text,
)
from study.files.web_archives import PAGE_COLUMNS, read_pages
from study.files.workbooks import WORKBOOK_SUFFIXES, Sheet, read_sheets

DELIMITERS = "\0\t,;|"  # the first stands for none: in a table of one column, a comma is text
HEADER_LINES = 50  # how far down the header is looked for
HEADER_CHARACTERS = 100_000
SUFFIX_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".parquet": "parquet",
}
BINARY_FORMATS = ("parquet", "workbook", "web archive")  # whose encoding is never guessed
_SPANS_LINES = re.compile(r"\s*(\[|\{(.*[^}],)?\s*\n)")  # an array or an indented object, so not JSON Lines
_NEXT_VALUE = re.compile(r"[^\s\ufeff,]")

_log_once = functools.cache(logging.getLogger(__name__).info)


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

    `quoting=False` reads a quotation mark as an ordinary character, as GLUE's TSV files need, unless
    the header is quoted too. If the required names are all numbers such as "4", and are not a header's
    names, the file has no header and they count its columns from 1.
    """
    path = Path(path)
    kind = table_format(path, encoding)
    if kind == "parquet":
        return _parquet_rows(path, required, optional)
    if kind == "json":
        return _json_rows(path, required, optional, encoding)
    if kind == "workbook":
        return _workbook_rows(path, required, optional)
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
        where, header, _ = _find_sheet(path, likely)
    else:
        head = list(itertools.islice(read_lines(path, encoding), HEADER_LINES))
        where, header = f"{path}, line", _find_header(path, head, likely)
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
        spellings[_fold(column)].append(column)
    columns = {}
    for name in (*required, *optional):
        matches = spellings[_fold(name)]
        matches = [column for column in matches if column == name] or matches
        if len(matches) > 1:
            raise StudyError(f"{place}: the column '{name}' is given twice.")
        if matches:
            columns[name] = matches[0]
    if missing := [name for name in required if name not in columns]:
        raise MissingColumn(place, missing, [name for name in found if name])
    return columns


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def numbered_rows(
    source: object, records: Iterable[Mapping[str, Any]], columns: Mapping[str, str]
) -> Iterator[TableRow]:
    """The rows of a source without lines, such as a Hub data set. `columns` is from `match_columns`."""
    for number, record in enumerate(records, 1):
        yield TableRow(f"{source}, row {number}", {name: record[column] for name, column in columns.items()})


# Parquet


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


# JSON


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


def read_json_values(path: Path, encoding: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its place; an outermost array gives its items. Only JSON Lines is streamed."""
    whole = _SPANS_LINES.match(read_start(path, encoding))
    line, in_array = 0, False
    for text in [read_text(path, encoding)] if whole else read_lines(path, encoding):
        line, start, end = line + 1, 0, 0
        while found := _NEXT_VALUE.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            if found[0] == ("]" if in_array else "["):
                in_array, end = not in_array, found.end()
                continue
            with _json_errors(path, line, start):
                value, end = _DECODER.raw_decode(text, start)
            yield f"{path}, line {line}", value
    if in_array:
        raise StudyError(f"{path}, line {line}: not valid JSON: the array is never closed, so it is cut off.")


def read_json_file(path: Path, encoding: str = "") -> Any:
    """The one JSON value that a file holds."""
    text = read_text(path, encoding)
    with _json_errors(path):
        return _DECODER.decode(text)


@contextmanager
def _json_errors(path: Path, line: int = 1, start: int = 0) -> Iterator[None]:
    """Explain an error in the value that begins on `line`, at the offset `start` of the decoded text."""
    try:
        yield
    except json.JSONDecodeError as error:
        end = len(error.doc.rstrip())
        line += error.doc.count("\n", start, min(error.pos, end))
        if error.pos >= end:
            raise StudyError(f"{path}, line {line}: not valid JSON: it is cut off.") from None
        raise StudyError(
            f"{path}, line {line}, column {error.colno}: not valid JSON: {error.msg.removesuffix(' at')}."
        ) from None
    except RecursionError:
        raise StudyError(f"{path}, line {line}: not valid JSON: it is nested too deeply.") from None
    except ValueError as error:
        raise StudyError(f"{path}, line {line}: not valid JSON: from here on, {error}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, where `json` would keep the last."""
    if len(content := dict(pairs)) < len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' is given twice")
    return content


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


# CSV, TSV and workbooks


class _Header(NamedTuple):
    line: int  # 0 in a file without one, whose columns are named by their numbers
    delimiter: str
    names: list[str]


def _delimited_rows(
    path: Path, required: Sequence[str], optional: Sequence[str], quoting: bool, encoding: str
) -> Iterator[TableRow]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    lines = read_lines(path, encoding)
    head = list(itertools.islice(lines, HEADER_LINES))
    header = _header_of_numbers(head, required) or _find_header(path, head, required)
    quoting = quoting or (header.line > 0 and head[header.line - 1].startswith('"'))
    reader = csv.reader(
        itertools.chain(head[header.line :], lines),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=header.delimiter != " ",
        strict=True,
    )

    def numbered() -> Iterator[tuple[int, list[str]]]:
        line = header.line + 1  # on which the next row begins
        try:
            for row in reader:
                yield line, [cell.strip() for cell in row]
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise StudyError(
                f"{path}, line {line}: a quotation mark opens a cell and does not close it. "
                'Inside a quoted cell, write a quotation mark twice ("").'
            ) from error

    hint = f" A cell that holds {header.delimiter!r} needs quotes." if quoting else ""
    yield from _named_rows(f"{path}, line", header, numbered(), required, optional, hint)


def _workbook_rows(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[TableRow]:
    where, header, sheet = _find_sheet(path, required)
    rows = enumerate(sheet[header.line :], header.line + 1)
    yield from _named_rows(where, header, rows, required, optional)


def _named_rows(
    where: str,
    header: _Header,
    rows: Iterable[tuple[int, list[str]]],
    required: Sequence[str],
    optional: Sequence[str],
    if_too_wide: str = "",
) -> Iterator[TableRow]:
    """The numbered rows below a header, with their cells by name."""
    names = header.names
    columns = match_columns(f"{where} {header.line or 1}", names, required, optional)
    positions = {name: names.index(column) for name, column in columns.items()}
    width = max(index for index, name in enumerate(names) if name) + 1
    for number, cells in rows:
        if not any(cells) or (header.line and cells == names and width > 1):  # joined files repeat the header
            continue
        if len(cells) < width or any(cells[len(names) :]):
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            model, hint = (
                "the header" if header.line else "the first row",
                if_too_wide if cells[width:] else "",
            )
            raise StudyError(f"{where} {number}: {count}, where {model} has {width}.{hint}")
        yield TableRow(f"{where} {number}", {name: cells[index] for name, index in positions.items()})


def _find_sheet(path: Path, wanted: Sequence[str]) -> tuple[str, _Header, Sheet]:
    """The one sheet whose header has the most wanted names, with the start of a place in it."""
    if not (sheets := read_sheets(path)):
        raise StudyError(f"{path}: the workbook is empty.")
    headers = {}
    for name, rows in sheets.items():
        head = ["\t".join(re.sub(r"\s", " ", cell) for cell in row) for row in rows[:HEADER_LINES]]
        headers[name] = _header_of_numbers(head, wanted, "\t") or _find_header(path, head, wanted, "\t")
    hits = {name: len({*map(_fold, wanted)} & {*map(_fold, headers[name].names)}) for name in sheets}
    name = max(sheets, key=lambda name: (hits[name], len(sheets[name]) * len(headers[name].names)))
    if hits[name] and (alike := [each for each in sheets if hits[each] == hits[name]])[1:]:
        raise StudyError(
            f"{path}: the sheets {', '.join(map(repr, alike))} could each be the table, and a workbook gives "
            "one. Hide the others, or save each as a file of its own."
        )
    if hits[name] and (others := [each for each in sheets if each != name]):
        _log_once(f"{path}: reading the sheet {name!r}, and not {', '.join(map(repr, others))}.")
    return f"{path}, sheet {name!r}, row", headers[name], sheets[name]


def _header_of_numbers(
    head: Sequence[str], required: Sequence[str], delimiters: str = DELIMITERS
) -> _Header | None:
    """Number the columns, if they are asked for by number and the first line does not name them so."""
    lines = [line for line in head if line.strip(' \n"\t,;|')]
    if not (lines and required and all(name.isdecimal() for name in required)):
        return None

    def cells(line: str, delimiter: str) -> list[str]:
        quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        return _cells(line, delimiter, quoting=quoting, skipinitialspace=True)

    def rows_like_the_first(delimiter: str) -> int:
        widths = [len(cells(line, delimiter)) for line in lines]
        return widths.count(widths[0]) if widths[0] > 1 else 0

    delimiter = max(sorted(delimiters, key=lambda each: each == ","), key=rows_like_the_first)
    first = cells(lines[0], delimiter)
    # A row of data may hold the same numbers, but then beside a text of several words.
    if set(required) <= set(first) and all(cell.count(" ") < 2 for cell in first):
        return None
    return _Header(0, delimiter, [str(number) for number in range(1, len(first) + 1)])


def _find_header(
    path: Path, head: Sequence[str], required: Sequence[str], delimiters: str = DELIMITERS
) -> _Header:
    """The line and delimiter that give the most required names; failing any, the first line of a table."""
    wanted = set(map(_fold, required))

    def rank(header: _Header) -> tuple[int, bool, int, int]:
        hits, filled = len(wanted & set(map(_fold, header.names))), sum(map(bool, header.names))
        return hits, filled > 1 and not hits, -header.line, filled

    best = None
    for number, line in enumerate(head, 1):
        if declared := re.match(r'"?sep=(.)"?[,;\t]*$', line, re.IGNORECASE):
            delimiters = declared[1]
            continue
        readings = [best, *(_Header(number, each, _cells(line, each)) for each in delimiters)]
        best = max((each for each in readings if each and any(each.names)), key=rank, default=None)
        if best and wanted and rank(best)[0] == len(wanted):
            if not _is_title(best, head[number:], wanted):
                return best
            best = None
    if best is None:
        raise StudyError(f"{path}: the file is empty. It needs a header with {', '.join(required)}.")
    return best


def _is_title(header: _Header, below: Sequence[str], wanted: set[str]) -> bool:
    """Whether this is a lone word such as `Text`, closely followed by a wider header with that column."""
    rows = ({_fold(cell.strip('"\n')) for cell in re.split("[\t,;|]", line)} for line in below[:3])
    return sum(map(bool, header.names)) == 1 and any(wanted < row - {""} for row in rows)


def _cells(line: str, delimiter: str, **dialect: Any) -> list[str]:
    row = next(csv.reader([line[:HEADER_CHARACTERS]], delimiter=delimiter, **dialect), [])
    return [cell.strip().strip('"') for cell in row]
