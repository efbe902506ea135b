"""Minimal pairs in BLiMP's layout, from a file, a folder or the Hub."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from study.corpus.sources import ABOUT_THE_DATA, looks_like_hub_name
from study.errors import StudyError, suggestion
from study.files.tables import SUFFIX_FORMATS, TableRow, match_columns, read_rows
from study.files.text import file_digest, plain_suffix, visible_files
from study.records import digest

SENTENCES, PARADIGM = ("sentence_good", "sentence_bad"), "UID"

log = logging.getLogger(__name__)


class MinimalPair(NamedTuple):
    good: str
    bad: str
    paradigm: str
    place: str  # to begin a message with


def source_identity(source: str) -> str:
    """Files go by their content, and a Hub data set by its name."""
    files = _files(source)
    return digest((_stem(path), file_digest(path)) for path in files) if files else source.strip()


def read_pairs(source: str, paradigms: Sequence[str] = (), most: int = 0) -> list[MinimalPair]:
    """The first `most` pairs of each of these paradigms. Without either, all."""
    files, pairs, counts = _files(source), [], Counter[str]()
    if (folder := Path(source.strip()).expanduser()).is_dir():
        for path in visible_files(folder):
            if path not in files and not ABOUT_THE_DATA.match(path.name):
                log.warning("%s is not named as a table, such as .jsonl or .csv, so it is not read.", path)
    for name, row in _file_rows(files) if files else _hub_rows(source.strip(), paradigms):
        good, bad = (_sentence(row, column) for column in SENTENCES)
        paradigm = str(row.values.get(PARADIGM) or "").strip() or name
        counts[paradigm] += 1
        if (not paradigms or paradigm in paradigms) and (not most or counts[paradigm] <= most):
            pairs.append(MinimalPair(good, bad, paradigm, row.place))
    _require(paradigms, list(counts), source)
    if not pairs:
        raise StudyError(f"{source}: it holds no pairs.")
    return pairs


def _files(source: str) -> list[Path]:
    """Empty for a Hub data set."""
    given = source.strip()
    if not given:
        raise StudyError("The source of the minimal pairs is empty. It takes a file, a folder or a Hub name.")
    if (path := Path(given).expanduser()).is_dir():
        tables = [file for file in visible_files(path) if plain_suffix(file) in SUFFIX_FORMATS]
        if files := [file for file in tables if not ABOUT_THE_DATA.match(file.name)]:
            return files
        raise StudyError(f"{path}: this folder holds no minimal pairs: no JSON Lines, CSV, TSV or Parquet.")
    if not path.exists() and not looks_like_hub_name(given):
        raise StudyError(f"Minimal pairs: no such file or folder: {given}. A Hub data set is owner/name.")
    return [path] if path.exists() else []


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _file_rows(files: Sequence[Path]) -> Iterator[tuple[str, TableRow]]:
    for path in files:
        try:
            rows = list(read_rows(path, SENTENCES, [PARADIGM]))
        except StudyError:
            if plain_suffix(path) == ".csv":
                raise
            # A spreadsheet quotes the cells of a TSV, but in one from a script a quotation mark is text.
            rows = list(read_rows(path, SENTENCES, [PARADIGM], quoting=False))
        if not rows:
            raise StudyError(f"{path}: it holds no pairs.")
        yield from ((_stem(path), row) for row in rows)


def _hub_rows(name: str, paradigms: Sequence[str]) -> Iterator[tuple[str, TableRow]]:
    """Each configuration is a paradigm."""
    import datasets

    try:
        known = datasets.get_dataset_config_names(name)
        chosen = [each for each in known if each in paradigms] if set(paradigms) <= set(known) else known
        tables = {each: datasets.load_dataset(name, each, split="train") for each in chosen or known}
    except Exception as error:  # datasets, pyarrow and the Hub's client each have errors of their own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise StudyError(
            f"Minimal pairs: {name} is no file or folder, and cannot be loaded from the Hub ({cause})."
        ) from error
    for subset, table in tables.items():
        columns = match_columns(f"{name}:{subset}", table.column_names, SENTENCES, [PARADIGM])
        for number, row in enumerate(table, 1):
            values = {column: row[table.column_names[index]] for column, index in columns.items()}
            yield subset, TableRow(f"{name}:{subset}, row {number}", values)


def _sentence(row: TableRow, column: str) -> str:
    value = row.values[column]
    if value is not None and not isinstance(value, str):
        raise StudyError(f"{row.place}: '{column}' must be text, not {value!r:.60}.")
    if not (value and value.strip()):
        raise StudyError(f"{row.place}: '{column}' is empty. A pair needs both of its sentences.")
    return " ".join(value.split())


def _require(paradigms: Sequence[str], known: Sequence[str], source: str) -> None:
    if lacking := [name for name in paradigms if name not in known]:
        raise StudyError(f"{source} has no paradigm '{lacking[0]}'.{suggestion(lacking[0], known)}")
