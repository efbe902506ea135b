"""Tagged sentences from a file: CoNLL columns, or a table with lists of words and tags in each row."""

import ast
import contextlib
import io
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.scores.words import quoted
from study.config.finetune import TaskSettings
from study.errors import StudyError
from study.files.tables import MissingColumn, match_columns, read_header, read_rows, table_format
from study.files.text import open_bytes, plain_suffix, read_lines, visible_files
from study.tasks.conll import TAG_COLUMNS, WORD_COLUMNS, Sentence, marked_columns, read_conll
from study.tasks.entities import is_marked

LINES_SEEN = 2000
_CONLL_SUFFIX = re.compile(r"\.(conll\w*|iob\d?|bio|bioes|bmes)")
_LISTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?[1-9]\d*|0"""

log = logging.getLogger(__name__)


def is_tagged(path: Path, settings: TaskSettings, *, has_classes: bool) -> bool:
    """Whether a file or folder plainly holds tagged sentences. A table of classes may list its words too."""
    with contextlib.suppress(StudyError):  # it is raised again when the whole file is read
        for file in visible_files(path)[:1] if path.is_dir() else [path]:
            if holds_entities(file, settings.encoding):
                return True
            words = [settings.text_column] if settings.text_column else WORD_COLUMNS
            usual = ("label", "labels") if has_classes else TAG_COLUMNS
            tags = [settings.label_column] if settings.label_column else usual
            found = read_rows(file, (), [*words, *tags], encoding=settings.encoding)
            rows = [row.values for row in itertools.islice(found, LINES_SEEN)]
            if any(isinstance(row.get(name), list) for row in rows[:1] for name in words):
                return not has_classes
            columns = ({tag for row in rows for tag in _as_list(row.get(name, ""), "")} for name in tags)
            return any("O" in each and all(map(is_marked, each)) and "-" in "".join(each) for each in columns)
    return False


def holds_entities(path: Path, encoding: str) -> bool:
    """Whether a file is plainly CoNLL, by its name or by sentences with a column of entities' tags."""
    if _CONLL_SUFFIX.fullmatch(plain_suffix(path)):
        return True
    rows = _first_lines(path, encoding) if _is_conll(path, encoding) else []
    return [] in rows[1:-1] and bool(marked_columns([row for row in rows if row[1:] and row[0][0] != "#"]))


def read_sentences(path: Path, name: str, settings: TaskSettings) -> Iterator[Sentence]:
    if not _is_conll(path, settings.encoding):
        return _table_of_sentences(path, name, settings)
    if settings.id_column or settings.group_column:
        raise StudyError(f"{path}: CoNLL columns have no use for tasks.{name}.id_column or group_column.")
    return read_conll(path, name, settings)


def tag_names(path: Path, name: str, settings: TaskSettings) -> Sequence[str]:
    """The names of numbered tags, which `datasets` keeps in a Parquet file's metadata."""
    if table_format(path, settings.encoding) != "parquet":
        return ()
    import datasets
    import pyarrow.parquet

    with open_bytes(path) as raw:
        features = datasets.Features.from_arrow_schema(pyarrow.parquet.read_schema(io.BytesIO(raw.read())))
    return getattr(getattr(features[_columns(path, name, settings)[0][1]], "feature", None), "names", ())


def _first_lines(path: Path, encoding: str) -> list[list[str]]:
    return [
        line.replace('"\t"', "\t").strip('"\n').split()
        for line in itertools.islice(read_lines(path, encoding), LINES_SEEN)
    ]


def _is_conll(path: Path, encoding: str) -> bool:
    """Whether there is a word on each line. A TSV file of whole sentences has a header, and no gaps."""
    kind = table_format(path, encoding)
    if kind != "delimited" or plain_suffix(path) == ".csv":
        return not kind
    rows = _first_lines(path, encoding)
    return [] in rows[2:-1] or not any(cell.lower() in WORD_COLUMNS for row in rows[:1] for cell in row)


def _columns(path: Path, name: str, settings: TaskSettings) -> tuple[list[str], list[str]]:
    """The columns of the words and of the tags, and then the others."""
    wanted = {
        "text": [settings.text_column] if settings.text_column else WORD_COLUMNS,
        "label": [settings.label_column] if settings.label_column else TAG_COLUMNS,
    }
    place, header = read_header(path, settings.encoding, [*wanted["text"], *wanted["label"]])
    columns = []
    for role, names in wanted.items():
        if not (present := match_columns(place, header, (), names)):
            raise StudyError(f"{MissingColumn(place, names[:2], header)} Set tasks.{name}.{role}_column.")
        columns.append(next(iter(present.values())))
    return columns, [column for column in header if column not in columns]


def _table_of_sentences(path: Path, name: str, settings: TaskSettings) -> Iterator[Sentence]:
    columns, others = _columns(path, name, settings)
    if others and not settings.label_column:
        log.info(f"{path}: reading the words and tags of {quoted(columns)}, and not {quoted(others)}.")
    extra = (settings.id_column, settings.group_column)
    for place, values in read_rows(path, [*columns, *filter(None, extra)], encoding=settings.encoding):
        words, tags = (_as_list(values[column], place) for column in columns)
        if len(words) != len(tags):
            raise StudyError(
                f"{place}: {len(words)} words and {len(tags)} tags. Tagging needs a tag for each word, and "
                "several labels to a whole text are not supported."
            )
        id, group = (str(values.get(column, "")) for column in extra)
        yield Sentence(place, words, [tag.strip() for tag in tags], (), id, group)


def _as_list(cell: Any, place: str) -> list[str]:
    """A list, or text that spells one as Python or NumPy does, or with spaces."""
    if isinstance(cell, str):
        if re.fullmatch(rf"\[\s*(?:(?>{_LISTED})[,\s]*)*\]", cell):
            with contextlib.suppress(SyntaxError):
                return [str(ast.literal_eval(each)) for each in re.findall(_LISTED, cell)]
        return cell.split()
    if not isinstance(cell, list) or any(isinstance(each, list | dict) for each in cell):
        raise StudyError(
            f"{place}: {cell!r:.60} is no list of words or tags. Entities given by offsets are not supported."
        )
    return [str(each) for each in cell]
