"""Finds a table's header below titles and notes, with its delimiter or its sheet."""

import csv
import functools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from study.errors import StudyError
from study.files.workbooks import Sheet, read_sheets

DELIMITERS = "\0\t,;|"  # the first stands for none: in a table of one column, a comma is text
HEADER_LINES = 50  # how far down the header is looked for
HEADER_CHARACTERS = 100_000

_log_once = functools.cache(logging.getLogger(__name__).info)


class Header(NamedTuple):
    line: int  # 0 in a file without one, whose columns are named by their numbers
    delimiter: str
    names: tuple[str, ...]


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def find_sheet(path: Path, wanted: Sequence[str]) -> tuple[str, Header, Sheet]:
    """The one sheet whose header has the most wanted names, with the start of a place in it."""
    if not (sheets := read_sheets(path)):
        raise StudyError(f"{path}: the workbook is empty.")
    headers = {}
    for name, rows in sheets.items():
        head = ["\t".join(re.sub(r"\s", " ", cell) for cell in row) for row in rows[:HEADER_LINES]]
        headers[name] = find_header(path, head, wanted, "\t")
    hits = {name: len({*map(fold, wanted)} & {*map(fold, headers[name].names)}) for name in sheets}
    name = max(sheets, key=lambda name: (hits[name], len(sheets[name]) * len(headers[name].names)))
    if hits[name] and (alike := [each for each in sheets if hits[each] == hits[name]])[1:]:
        raise StudyError(
            f"{path}: the sheets {', '.join(map(repr, alike))} could each be the table, and a workbook gives "
            "one. Hide the others, or save each as a file of its own."
        )
    if hits[name] and (others := [each for each in sheets if each != name]):
        _log_once(f"{path}: reading the sheet {name!r}, and not {', '.join(map(repr, others))}.")
    return f"{path}, sheet {name!r}, row", headers[name], sheets[name]


def _header_of_numbers(head: Sequence[str], required: Sequence[str], delimiters: str) -> Header | None:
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
    return Header(0, delimiter, tuple(map(str, range(1, len(first) + 1))))


def find_header(
    path: Path, head: Sequence[str], required: Sequence[str], delimiters: str = DELIMITERS
) -> Header:
    """The line and delimiter that give the most required names; failing any, the first line of a table."""
    if numbered := _header_of_numbers(head, required, delimiters):
        return numbered
    wanted = set(map(fold, required))

    def rank(header: Header) -> tuple[int, bool, int, int]:
        hits, filled = len(wanted & set(map(fold, header.names))), sum(map(bool, header.names))
        return hits, filled > 1 and not hits, -header.line, filled

    best = None
    for number, line in enumerate(head, 1):
        if declared := re.match(r'"?sep=(.)"?[,;\t]*$', line, re.IGNORECASE):
            delimiters = declared[1]
            continue
        readings = [best, *(Header(number, each, tuple(_cells(line, each))) for each in delimiters)]
        best = max((each for each in readings if each and any(each.names)), key=rank, default=None)
        if best and wanted and rank(best)[0] == len(wanted):
            if not _is_title(best, head[number:], wanted):
                return best
            best = None
    if best is None:
        raise StudyError(f"{path}: the file is empty. It needs a header with {', '.join(required)}.")
    return best


def _is_title(header: Header, below: Sequence[str], wanted: set[str]) -> bool:
    """Whether this is a lone word such as `Text`, closely followed by a wider header with that column."""
    rows = ({fold(cell.strip('"\n')) for cell in re.split("[\t,;|]", line)} for line in below[:3])
    return sum(map(bool, header.names)) == 1 and any(wanted < row - {""} for row in rows)


def _cells(line: str, delimiter: str, **dialect: Any) -> list[str]:
    row = next(csv.reader([line[:HEADER_CHARACTERS]], delimiter=delimiter, **dialect), [])
    return [cell.strip().strip('"') for cell in row]
