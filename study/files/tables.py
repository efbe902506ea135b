"""Rows with named columns, from CSV, TSV, JSON Lines, a JSON array or Parquet."""

import csv
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TextIO

from study.errors import StudyError, suggestion
from study.files.text import MAX_RECORD_CHARACTERS, open_bytes, open_text, plain_suffix, read_lines

DELIMITERS = ("\t", ",", ";", "|")
NO_DELIMITER = "\0"  # in a table of one column, a comma is text
HEADER_LINES = 50  # how far down the header is looked for
SUFFIX_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    ".parquet": "parquet",
}
SPACE = re.compile(r"[\s\ufeff]*")
READ_AHEAD = 1 << 18


@dataclass(frozen=True)
class TableRow:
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
) -> Iterator[TableRow]:
    """Stream a table. Delimited cells stay text, without outer spaces; JSON and Parquet keep their types.

    `quoting=False` reads a quotation mark as an ordinary character, as GLUE's TSV files need, unless
    the header is quoted too. If the required names are all numbers such as "4", and are not a header's
    names, a delimited file has no header and they count its columns from 1.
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


def _json_rows(
    path: Path, required: Sequence[str], optional: Sequence[str], encoding: str
) -> Iterator[TableRow]:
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
        yield TableRow(place, {name: value[keys[index]] for name, index in positions.items()})


def _delimited_rows(
    path: Path, required: Sequence[str], optional: Sequence[str], quoting: bool, encoding: str
) -> Iterator[TableRow]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    lines = read_lines(path, encoding)
    head = list(itertools.islice(lines, HEADER_LINES))
    header_line, delimiter, header = _numbered(head, required) or _find_header(path, head, required)
    positions = match_columns(f"{path}, line {header_line or 1}", header, required, optional)
    named = max(index for index, name in enumerate(header) if name) + 1
    quoting = quoting or (header_line > 0 and head[header_line - 1].startswith('"'))
    body = itertools.chain(head[header_line:], lines)
    for place, cells in _records(path, body, header_line, delimiter, quoting):
        if not any(cells) or (header_line and cells == header and named > 1):  # joined files repeat it
            continue
        if len(cells) < named or any(cells[len(header) :]):
            hint = f" A cell that holds {delimiter!r} needs quotes." * (quoting and len(cells) > named)
            count = f"{len(cells)} cell" + "s" * (len(cells) > 1)
            model = "the header" if header_line else "the first row"
            raise StudyError(f"{place}: {count}, where {model} has {named}.{hint}")
        yield TableRow(place, {name: cells[index] for name, index in positions.items()})


def _numbered(head: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """For columns that are asked for by number: line 0, the delimiter, and a header of numbers."""
    lines = [line[:100_000] for line in head if line.strip(' \n"\t,;|')]
    if not (lines and required and all(name.isdecimal() for name in required)):
        return None

    def cells(line: str, delimiter: str) -> list[str]:
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        return next(csv.reader([line], delimiter=delimiter, quoting=quoting, skipinitialspace=True))

    def rows_like_the_first(delimiter: str) -> int:
        widths = [len(cells(line, delimiter)) for line in lines]
        return widths.count(widths[0]) * (widths[0] > 1)

    delimiter = max((NO_DELIMITER, "\t", ";", "|", ","), key=rows_like_the_first)
    first = [cell.strip().strip('"') for cell in cells(lines[0], delimiter)]
    # A row of data may hold the same numbers, but then beside a text of several words.
    if set(required) <= set(first) and all(cell.count(" ") < 2 for cell in first):
        return None
    return 0, delimiter, [str(number) for number in range(1, len(first) + 1)]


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


def _parquet_rows(path: Path, required: Sequence[str], optional: Sequence[str]) -> Iterator[TableRow]:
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
                yield TableRow(
                    f"{path}, row {number}", {name: row[found[i]] for name, i in positions.items()}
                )
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise StudyError(f"{path}: cut off, damaged or not Parquet ({str(error).strip()}).") from error


@contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file, tempfile.TemporaryFile() as copy:
        if file.peek(4).startswith(b"PAR1"):
            yield file
            return
        with open_bytes(path) as raw:
            shutil.copyfileobj(raw, copy)
        yield copy


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a repeated key, where `json` would keep the last."""
    content = dict(pairs)
    if len(content) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key '{key}' is given twice")
            seen.add(key)
    return content


def read_json_values(path: Path, encoding: str = "") -> Iterator[tuple[int, Any]]:
    """Each value with the line on which it starts. An outermost array gives its items."""
    with open_text(path, encoding) as stream:
        scanner = _Scanner(path, stream)
        while scanner.peek():
            if scanner.take("["):
                yield from _items(scanner)
            else:
                yield scanner.value()
                scanner.take(",")


def _items(scanner: "_Scanner") -> Iterator[tuple[int, Any]]:
    while not scanner.take("]"):
        if not scanner.peek():
            raise scanner.error("the array is never closed, so the file is cut off")
        yield scanner.value()
        if not scanner.take(",") and scanner.peek() not in ("]", ""):
            raise scanner.error("expected a comma between two items")


class _Scanner:
    def __init__(self, path: Path, stream: TextIO) -> None:
        self._path, self._stream = path, stream
        self._decoder = json.JSONDecoder(object_pairs_hook=unique_keys)
        self._text, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._advance(SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot mend an error that a whole line follows.
                if self._text[error.pos :].strip().count("\n") or not self._read_more():
                    raise self.error(self._describe(error)) from error
            except RecursionError as error:
                raise self.error("it is nested too deeply") from error
            except ValueError as error:
                raise self.error(str(error)) from error
            else:
                self._advance(end)
                return line, value

    def error(self, cause: str) -> StudyError:
        return StudyError(f"{self._path}, line {self._line}: not valid JSON: {cause}.")

    def _describe(self, error: json.JSONDecodeError) -> str:
        line = self._line + self._text.count("\n", self._at, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"{cause[0].lower()}{cause[1:]}" + f" (noticed on line {line})" * (line != self._line)

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD_CHARACTERS:
            raise self.error(f"one value is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")
        more = self._stream.read(min(max(READ_AHEAD, held), MAX_RECORD_CHARACTERS + 1 - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
