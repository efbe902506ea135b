"""Where a split comes from, and its rows, whether from a file or through `datasets`."""

import codecs
import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from study.corpus.hub_copies import hub_split
from study.corpus.sources import loading
from study.errors import StudyError
from study.files.tables import (
    BINARY_FORMATS,
    MissingColumn,
    TableRow,
    match_columns,
    numbered_rows,
    read_rows,
    table_format,
)
from study.files.text import encoding_of, plain_suffix, visible_files
from study.reads import content_digest


class HubSplit(NamedTuple):
    repository: str
    subset: str | None
    split: str

    def __str__(self) -> str:
        return ":".join(part for part in self if part)


Source = Path | HubSplit


def existing(given: str, setting: str) -> Path:
    """The path that a setting gives, which must exist."""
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
    """The files of a folder, or else the source itself."""
    return visible_files(source) if isinstance(source, Path) and source.is_dir() else [source]


def source_digest(source: Source) -> str:
    """A hash of the content, without its path. A Hub set goes by its name, and its record by its commit."""
    return str(source) if isinstance(source, HubSplit) else content_digest(source)[:16]


def unusual_encodings(source: Source, given: str) -> frozenset[str]:
    """The encodings of a source's files, apart from UTF, ASCII and Windows-1252."""
    if isinstance(source, HubSplit):
        return frozenset()
    return _cached_encodings(source, source_digest(source), given)


@functools.cache
def _cached_encodings(source: Path, digest: str, given: str) -> frozenset[str]:
    found = set()
    for path in visible_files(source) if source.is_dir() else [source]:
        with contextlib.suppress(StudyError):  # a plugin may read what is not text; our readers refuse it
            if table_format(path, given) not in BINARY_FORMATS:
                found.add(codecs.lookup(encoding_of(path, given)).name)
    if not given:
        found -= {"iso8859-1", "iso8859-15"}  # what chardet calls some Windows-1252 text
    return frozenset(name for name in found if not name.startswith(("utf-", "ascii", "cp1252")))


def records(
    source: Source,
    required: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    *,
    quoting: bool = True,
    encoding: str = "",
) -> Iterator[TableRow]:
    """Each row of a split. A required column is given as the names that it may have, the usual one first.

    A last name that is a number says where the column stands in a file without a header.
    """
    for part in parts_of(source):
        try:
            yield from _rows(part, [names[0] for names in required], optional, quoting, encoding)
        except MissingColumn as error:
            present = match_columns(str(part), error.found, (), list(itertools.chain(*required)))
            chosen = [next((name for name in names if name in present), names[0]) for names in required]
            if not present and all(names[-1].isdecimal() for names in required):
                chosen = [names[-1] for names in required]
            if chosen == [names[0] for names in required]:
                raise
            yield from _rows(part, chosen, optional, quoting, encoding)


def _rows(
    part: Source, required: Sequence[str], optional: Sequence[str], quoting: bool, encoding: str
) -> Iterator[TableRow]:
    if isinstance(part, Path):
        quoting = quoting or plain_suffix(part) == ".csv"
        return read_rows(part, required, optional, quoting=quoting, encoding=encoding)
    advice = "Without the Hub, set finetune.data, or tasks.NAME.train and tasks.NAME.dev."
    with loading(f"{part}: cannot be loaded", advice):
        table = hub_split(*part)
    return numbered_rows(part, table, match_columns(str(part), table.column_names, required, optional))


def field(values: Any, name: str, kind: type, place: str) -> Any:
    """One field of a JSON object, which must have this type."""
    if not isinstance(values, Mapping) or values.get(name) is None:
        raise StudyError(f"{place}: '{name}' is missing.")
    if not isinstance(values[name], kind):
        wanted = "text" if kind is str else "a list"
        raise StudyError(f"{place}: '{name}' must be {wanted}, not {values[name]!r:.60}.")
    return values[name]
