"""Where a split comes from, and its rows, whether from a file or through `datasets`."""

import functools
import glob
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from study.errors import StudyError
from study.files.tables import MissingColumn, match_columns, read_rows, unique_keys
from study.files.text import file_digest, plain_suffix, read_text, visible_files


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


def records(
    source: Source, required: Sequence[Sequence[str]], optional: Sequence[str] = (), *, quoting: bool = True
) -> Iterator[PlacedValues]:
    """Each row of a split. A required column is given as the names that it may have, the usual one first."""
    for part in parts_of(source):
        try:
            yield from _rows(part, [names[0] for names in required], optional, quoting)
        except MissingColumn as error:
            present = match_columns(
                str(part), error.found, (), [name for names in required for name in names]
            )
            chosen = [next((name for name in names if name in present), names[0]) for names in required]
            if chosen == [names[0] for names in required]:
                raise
            yield from _rows(part, chosen, optional, quoting)


def _rows(
    part: Source, required: Sequence[str], optional: Sequence[str], quoting: bool
) -> Iterator[PlacedValues]:
    if isinstance(part, Path) and plain_suffix(part) != ".parquet":
        quoting = quoting or plain_suffix(part) == ".csv"
        yield from ((row.place, row.values) for row in read_rows(part, required, optional, quoting=quoting))
        return
    table = _load_dataset(part)
    found = table.column_names
    positions = match_columns(str(part), found, required, optional)
    for number, row in enumerate(table, 1):
        yield f"{part}, row {number}", {name: row[found[index]] for name, index in positions.items()}


def _load_dataset(source: Source) -> Any:
    import datasets

    try:
        if isinstance(source, HubSplit):
            return datasets.load_dataset(source.repository, source.subset, split=source.split)
        return datasets.Dataset.from_parquet(glob.escape(str(source.resolve())))
    except Exception as error:  # datasets, pyarrow and the Hub's client each have errors of their own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        advice = " Without the Hub, set finetune.data, or tasks.NAME.train and tasks.NAME.dev."
        raise StudyError(
            f"{source}: cannot be loaded ({cause}).{advice * isinstance(source, HubSplit)}"
        ) from error


def read_json(path: Path) -> Any:
    """The one JSON value that a file holds."""
    try:
        return json.loads(read_text(path), object_pairs_hook=unique_keys)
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
