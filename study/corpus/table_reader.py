"""The documents of table files, a Hub data set or a saved one: which column, and which rows."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.assumptions import Assumptions
from study.corpus.hub import pinned
from study.corpus.separators import separator_in
from study.corpus.sources import CorpusSource, loading
from study.corpus.splits import ALL, SPLIT_COLUMNS, choose_split, split_named
from study.errors import StudyError
from study.files.tables import MissingColumn, TableRow, match_columns, numbered_rows, read_rows, table_format
from study.files.text import read_lines

TEXT_COLUMNS = ("text", "content", "document", "body", "article", "review", "sentences", "paragraphs")
EXTRA_COLUMNS = ("title", "revid")  # WikiExtractor's JSON repeats the title in the text, and escapes it
HEAD_ROWS = 200

PlacedTexts = Iterator[tuple[str, str]]  # place and text


class TableReader:
    def __init__(self, source: CorpusSource, settings: CorpusSettings, assumed: Assumptions) -> None:
        self._source, self._settings, self._assumed = source, settings, assumed
        self._column = settings.text_column or TEXT_COLUMNS[0]
        self._read = functools.partial(read_rows, encoding=settings.encoding)

    def is_table(self, path: Path) -> bool:
        """Spreadsheets save TSV as .txt. Unlike a header, prose has a space after a comma, and long cells."""
        if table_format(path, self._settings.encoding) or self._column.isdecimal():
            return True
        head = itertools.islice(read_lines(path, self._settings.encoding), 5)
        rows = (re.split(r"\t|[,;](?! )", line.strip().replace('"', "").casefold()) for line in head)
        column = self._column.casefold()
        return any(row[1:] and column in map(str.strip, row) and max(map(len, row)) < 30 for row in rows)

    def share_a_header(self, shards: Sequence[Path]) -> bool:
        """Whether one table was cut, so that only its first shard names the columns."""
        if table_format(shards[0], self._settings.encoding) not in ("", "delimited"):
            return False
        return self.is_table(shards[0]) and bool(self._lacking(shards[1], self._column_of(shards[0])))

    def _lacking(self, path: Path, column: str) -> MissingColumn | None:
        try:
            next(self._read(path, [column]), None)
        except StudyError as error:  # a bad row is reported when it is read
            return error if isinstance(error, MissingColumn) else None
        return None

    def _column_of(self, path: Path) -> str:
        error = self._lacking(path, self._column)
        return self._text_column(error.place, error.found) if error else self._column

    def file(self, path: Path) -> PlacedTexts:
        read, column = self._read, self._column_of(path)
        if table_format(path, self._settings.encoding) == "web archive":
            self._assumed.has_marks = True
            self._assumed.note("Each page of the web archive is a document, and its headers are left out.")

        def of_all_files(name: str) -> Iterator[TableRow]:
            for file in dict.fromkeys([path, *self._source.files]):
                with suppress(StudyError):  # it has no such column, or its fault is reported when it is read
                    yield from read(file, [name])

        rows = read(path, [column], (*EXTRA_COLUMNS, *SPLIT_COLUMNS))
        return self._documents(self._of_split(rows, of_all_files, str(path)), column, f"{path}, row")

    def data_set(self) -> PlacedTexts:
        given = self._source.given
        failure, advice = f"{given}: not a whole saved data set", ""
        if self._source.kind == "hub":
            failure = f"{given} cannot be read as a Hub data set"
            advice = "corpus.subset, corpus.split and corpus.revision choose within a data set."
        with loading(failure, advice):
            data_set = self._open()
            found = list(data_set.column_names or next(iter(data_set), ()))
            column = self._text_column(given, found)
            columns = {name: name for name in (column, *EXTRA_COLUMNS) if name in found}
            columns |= match_columns(given, found, (), SPLIT_COLUMNS)

            def rows(*names: str) -> Iterator[TableRow]:
                chosen = {name: columns[name] for name in names}
                return numbered_rows(given, data_set.select_columns([*{*chosen.values()}]), chosen)

            yield from self._documents(self._of_split(rows(*columns), rows, given), column, f"{given}, row")

    def _open(self) -> Any:
        """The chosen split. A Hub data set is streamed, so that no cache can serve older text."""
        import datasets

        given, subset, wanted = self._source.given, self._settings.subset or None, self._settings.split
        if self._source.kind == "saved":
            loaded = datasets.load_from_disk(given)
        else:
            commit = pinned(given, self._settings.revision)
            loaded = datasets.load_dataset(given, subset, revision=commit, streaming=True)
        if not isinstance(loaded, dict):
            return loaded
        first, *others = loaded.values()
        if wanted in (*loaded, ALL):
            self._assumed.split = wanted
            return loaded[wanted] if wanted in loaded else datasets.concatenate_datasets([first, *others])
        if others or not match_columns(given, first.column_names or (), (), SPLIT_COLUMNS):
            raise StudyError(f"{given} has no split '{wanted}'. Set corpus.split to: {', '.join(loaded)}.")
        return first

    def _of_split(
        self, rows: Iterator[TableRow], survey: Callable[[str], Iterable[TableRow]], place: str
    ) -> Iterator[TableRow]:
        """The rows of `corpus.split`, if a column names several splits. `survey` reads one column whole."""
        head, assumed, wanted = list(itertools.islice(rows, HEAD_ROWS)), self._assumed, self._settings.split
        rows = itertools.chain(head, rows)
        if not (name := next((name for name in SPLIT_COLUMNS if _names_splits(head, name)), "")):
            return rows

        def split_of(row: TableRow) -> str:
            return split_named(row.values.get(name)) or "train"

        assumed.row_splits = assumed.row_splits or set(map(split_of, survey(name)))
        if assumed.split == wanted != ALL and not split_named(wanted):  # such as `wiki`
            wanted = "train"
        split = choose_split(sorted(assumed.row_splits), wanted, place)
        if split == ALL or len(assumed.row_splits) == 1:
            return rows
        assumed.has_marks = True
        assumed.note(f"Only rows whose '{name}' is {split} are read; corpus.split changes that.")
        return (row for row in rows if split_of(row) == split)

    def _text_column(self, place: str, found: Sequence[str]) -> str:
        """Among the columns that were found, the one that the settings name, or else the likeliest."""
        wanted = [self._settings.text_column] if self._settings.text_column else list(TEXT_COLUMNS)
        if not (columns := match_columns(place, found, (), wanted)):
            advice = "Set corpus.text_column, to a number counted from 1 if a CSV or TSV file has no header."
            raise StudyError(f"{MissingColumn(place, wanted[:1], found)} {advice}")
        name, column = next(iter(columns.items()))
        if name != wanted[0] and len(columns) > 1:
            names = " and ".join(f"'{each}'" for each in columns)
            raise StudyError(f"{place}: the columns {names} may each hold the text. Set corpus.text_column.")
        if name != wanted[0]:
            self._assumed.note(f"The text is in the column '{name}'; corpus.text_column changes that.")
        return column

    def _documents(self, rows: Iterable[TableRow], column: str, where: str) -> PlacedTexts:
        """One document for each row, unless the rows are the lines of a text, as in the Hub's WikiText."""
        documents: PlacedTexts = ((row.place, _text_of(row, column)) for row in rows)
        first = list(itertools.islice(documents, HEAD_ROWS))
        documents, head = itertools.chain(first, documents), [text for _, text in first]
        layout, separator = self._settings.layout, separator_in(head, self._settings)
        self._assumed.note_separator(separator, head)
        if layout == "auto" and (layout := layouts.marked_layout(head[:5])):
            self._assumed.note_layout(layout)
        if not layout and separator and any(separator.pattern.fullmatch(text.strip()) for text in head):
            layout = "files"
        if layout in ("", "lines") and not separator:
            return documents
        lines = (text.rstrip("\n") + "\n" for _, text in documents)
        return layouts.documents_in(lines, layout or "lines", where, separator)


def _names_splits(rows: Sequence[TableRow], column: str) -> bool:
    splits = [split_named(cell) for row in rows if (cell := row.values.get(column))]
    return 2 * splits.count("") < len(splits)


def _text_of(row: TableRow, column: str) -> str:
    """A row's text, without a first line that repeats its title."""
    text: Any = row.values[column]
    if isinstance(text, list) and all(isinstance(part, str) for part in text):
        text = "\n\n".join(text)
    if text is None or text != text:  # pandas writes NaN for an empty cell
        return ""
    if not isinstance(text, str):
        raise StudyError(
            f"{row.place}: '{column}' holds {type(text).__name__} ({repr(text)[:40]}), not text. "
            "Mend the row, or set corpus.text_column."
        )
    first_line, _, rest = text.partition("\n")
    if rest and first_line == row.values.get("title"):
        text = rest
    return layouts.unescape_markup(text) if "revid" in row.values else text
