"""Where a split comes from, and its rows, whether from a file or through `datasets`."""

import codecs
import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from study.errors import StudyError
from study.files.tables import MissingColumn, match_columns, read_rows, table_format, unique_keys
from study.files.text import encoding_of, file_digest, plain_suffix, read_text, visible_files


class HubSplit(NamedTuple):
    repository: str
    subset: str | None
    split: str

    def __str__(self) -> str:
        return ":".join(part for part in self if part)


Source = Path | HubSplit
PlacedValues = tuple[str, Mapping[str, Any]]  # the file and row, and the values


def existing(given: str, setting: str) -> Path:
    path = Path(given).expanduser()
    if not path.exists():
        raise StudyError(f"{setting}: {path} does not exist.")
    return path


def find_named(folder: Path, names: Sequence[str]) -> Path | None:
    """The entry of a folder that has the earliest of these names, in any letter case and with any ending."""
    for name in names:
        for path in sorted(folder.iterdir()):
            if path.name.lower() == name or path.name.lower().startswith(f"{name}."):
                return path
    return None


def parts_of(source: Source) -> Sequence[Source]:
    return visible_files(source) if isinstance(source, Path) and source.is_dir() else [source]


def source_digest(source: Source) -> str:
    """A hash of the content, without its path. A Hub set goes by its name."""
    if isinstance(source, HubSplit):
        return str(source)
    return _cached_digest(source.resolve(), source.stat().st_mtime_ns, source.stat().st_size)


@functools.cache
def _cached_digest(path: Path, modified: int, size: int) -> str:
    return file_digest(path)[:16]


def unusual_encodings(source: Source, given: str) -> frozenset[str]:
    """Those of its files that are not UTF, ASCII or Windows-1252, which alone version 1 read rightly."""
    if isinstance(source, HubSplit):
        return frozenset()
    return _cached_encodings(source, source_digest(source), given)


@functools.cache
def _cached_encodings(source: Path, digest: str, given: str) -> frozenset[str]:
    found = set()
    for path in visible_files(source) if source.is_dir() else [source]:
        with contextlib.suppress(StudyError):  # a plugin may read what is not text; our readers refuse it
            if table_format(path, given) != "parquet":
                found.add(codecs.lookup(encoding_of(path, given)).name)
    return frozenset(name for name in found if not name.startswith(("utf-", "ascii", "cp1252")))


def records(
    source: Source,
    required: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    *,
    quoting: bool = True,
    encoding: str = "",
) -> Iterator[PlacedValues]:
    """Each row of a split. A required column is given as the names that it may have, the usual one first.

    A last name that is a number says where the column stands in a file without a header.
    """
    for part in parts_of(source):
        try:
            yield from _rows(part, [names[0] for names in required], optional, quoting, encoding)
        except MissingColumn as error:
            present = match_columns(
                str(part), error.found, (), [name for names in required for name in names]
            )
            chosen = [next((name for name in names if name in present), names[0]) for names in required]
            if not present and all(names[-1].isdecimal() for names in required):
                chosen = [names[-1] for names in required]
            if chosen == [names[0] for names in required]:
                raise
            yield from _rows(part, chosen, optional, quoting, encoding)


def _rows(
    part: Source, required: Sequence[str], optional: Sequence[str], quoting: bool, encoding: str
) -> Iterator[PlacedValues]:
    if isinstance(part, Path):
        quoting = quoting or plain_suffix(part) == ".csv"
        rows = read_rows(part, required, optional, quoting=quoting, encoding=encoding)
        yield from ((row.place, row.values) for row in rows)
        return
    table = _load_dataset(part)
    found = table.column_names
    positions = match_columns(str(part), found, required, optional)
    for number, row in enumerate(table, 1):
        yield f"{part}, row {number}", {name: row[found[index]] for name, index in positions.items()}


def _load_dataset(source: HubSplit) -> Any:
    import datasets

    try:
        return datasets.load_dataset(source.repository, source.subset, split=source.split)
    except Exception as error:  # datasets, pyarrow and the Hub's client each have errors of their own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise StudyError(
            f"{source}: cannot be loaded ({cause}). "
            "Without the Hub, set finetune.data, or tasks.NAME.train and tasks.NAME.dev."
        ) from error


def read_json(path: Path, encoding: str = "") -> Any:
    """The one JSON value that a file holds."""
    try:
        return json.loads(read_text(path, encoding), object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise StudyError(
            f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}."
        ) from None
    except (RecursionError, ValueError) as error:
        raise StudyError(f"{path}: cannot be read as JSON: {error}.") from None


def field(values: Any, name: str, kind: type, place: str) -> Any:
    """One field of a JSON object, which must have this type."""
    if not isinstance(values, Mapping) or values.get(name) is None:
        raise StudyError(f"{place}: '{name}' is missing.")
    if not isinstance(values[name], kind):
        wanted = "text" if kind is str else "a list"
        raise StudyError(f"{place}: '{name}' must be {wanted}, not {values[name]!r:.60}.")
    return values[name]
