"""Streams the raw documents of files, a Hub data set or a saved one, and notes whatever had to be assumed."""

import functools
import itertools
import re
import shutil
import statistics
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.hub import pinned
from study.corpus.planted import planted_documents
from study.corpus.sources import (
    MIN_DOCUMENTS,
    CorpusSource,
    are_cut_by_bytes,
    documents_run_on,
    group_shards,
    joined_lines,
    loading,
    movie_reviews,
)
from study.errors import StudyError
from study.files.tables import MissingColumn, TableRow, match_columns, numbered_rows, read_rows, table_format
from study.files.text import encoding_of, plain_suffix, read_lines

TEXT_COLUMNS = ("text", "content", "document", "body", "article", "review", "sentences", "paragraphs")
EXTRA_COLUMNS = ("title", "revid")  # WikiExtractor's JSON repeats the title in the text, and escapes it
LARGEST_LONE_DOCUMENT = 5_000_000  # bytes; a folder of larger files holds many documents in each
HEAD_CHARACTERS = 2_000_000  # how much of a file decides its layout
LEAST_RUNNING_TEXT = 2 * MIN_DOCUMENTS * layouts.STRETCH_CHARACTERS[0]  # characters

PlacedTexts = Iterator[tuple[str, str]]  # place and text


class Reader:
    """Reads one source once. `assumed` is complete when `documents` is exhausted."""

    def __init__(self, source: CorpusSource, settings: CorpusSettings, scratch: Path | None = None) -> None:
        self._source, self._settings, self._scratch = source, settings, scratch
        self.layout = settings.layout  # `auto` may turn into `running-text`
        self._notes: dict[str, set[Path]] = defaultdict(set)  # with the files for which each holds
        self._reading: Sequence[Path] = ()
        self._has_structure = False  # rows or markup, which say what a document is

    def documents(self) -> PlacedTexts:
        """Each document's place and raw text."""
        if self._source.kind == "movie-reviews":
            yield from ((row.place, row.values["text"]) for row in movie_reviews("imdb"))
        elif self._source.kind == "planted":
            between = "\n" if self._settings.sentences == "lines" else " "
            documents = planted_documents(self._settings.topic_strength)
            yield from ((self._source.name, between.join(sentences)) for sentences in documents)
        elif self._source.kind == "files":
            yield from self._documents_or_stretches()
        else:
            yield from self._data_set()

    def assumed(self) -> list[str]:
        """A sentence for each guess that reading has needed so far."""
        files = len(self._source.files)
        notes = [
            f"{note} This holds for {len(paths):,} of {files:,} files." if 0 < len(paths) < files else note
            for note, paths in self._notes.items()
        ]
        left = {
            "Files that are not part of the text": self._source.skipped,
            "Files that are held out, for a task or a probe or by corpus.exclude": self._source.excluded,
        }
        for kind, paths in left.items():
            if names := [path.name for path in paths[:3]] + ["..."] * (len(paths) > 3):
                notes.append(f"{kind}: {len(paths):,} ({', '.join(names)}).")
        return notes

    def _note(self, note: str) -> None:
        self._notes[note].update(self._reading)

    def _note_layout(self, layout: str) -> None:
        description = layouts.DESCRIPTIONS[layout]
        self._note(f"{description[0].upper()}{description[1:]} ({layout}); corpus.layout changes that.")

    def _documents_or_stretches(self) -> PlacedTexts:
        """The files' documents. Plain text that shows too few is cut into stretches, if there is enough."""
        documents = self._files()
        try:
            first = list(itertools.islice(documents, MIN_DOCUMENTS))
            size = sum(len(text) for _, text in first)
            is_running = len(first) < MIN_DOCUMENTS and size > LEAST_RUNNING_TEXT
        except layouts.TooLong:
            if self.layout != "auto" or self._has_structure:
                raise
            first, is_running = [], True
        if is_running and self.layout == "auto" and not self._has_structure:
            self.layout = "running-text"
            self._notes.clear()
            return self._files()
        return itertools.chain(first, documents)

    def _files(self) -> PlacedTexts:
        groups = group_shards(self._source.files)
        if self.layout == "files":
            groups = [(path,) for path in self._source.files]
        sizes = [group[0].stat().st_size for group in groups if len(group) == 1]
        many_small = len(sizes) >= MIN_DOCUMENTS and statistics.median(sizes) <= LARGEST_LONE_DOCUMENT
        for group in groups:
            self._reading = group
            yield from self._shards(group) if len(group) > 1 else self._file(group[0], many_small)

    def _file(self, path: Path, is_document: bool = False) -> PlacedTexts:
        """One file's documents. `is_document` takes unmarked plain text for a single one."""
        self._note_encoding(path, self._reading)
        if self._is_table(path):
            return self._table(path)
        head, lines = layouts.peek(read_lines(path, self._settings.encoding), HEAD_CHARACTERS)
        return layouts.documents_in(lines, self._layout_of(head, is_document), f"{path}, line")

    def _shards(self, shards: Sequence[Path]) -> PlacedTexts:
        """The documents of shards, as if they were one file."""
        names = f"{shards[0].name} to {shards[-1].name}"
        self._note(f"The {len(shards):,} files {names} are shards, and are read as their concatenation.")
        whole = str(shards[0].with_name(names))
        if are_cut_by_bytes(shards) or self._share_a_header(shards):
            yield from self._copied_together(shards, whole)
            return
        for path in shards:
            self._note_encoding(path, [path])
        if self._is_table(shards[0]):
            for path in shards:
                yield from self._table(path)
            return
        encoding = self._settings.encoding
        layout = self._layout_of(layouts.peek(joined_lines(shards, encoding), HEAD_CHARACTERS)[0])
        between = []
        if layout.endswith("blank-lines") and not documents_run_on(shards, encoding):
            between = ["\n", "\n"]
            self._note("The end of a shard also ends a document; joining them into one file changes that.")
        lines = joined_lines(shards, encoding, between)
        yield from layouts.documents_in(lines, layout, f"{whole}, line")

    def _share_a_header(self, shards: Sequence[Path]) -> bool:
        """Whether one table was cut, so that only its first shard names the columns."""
        if not self._is_table(shards[0]):
            return False
        column = self._column_of(shards[0])
        try:
            next(read_rows(shards[1], [column], encoding=self._settings.encoding), None)
        except StudyError as error:
            is_delimited = table_format(shards[0], self._settings.encoding) in ("", "delimited")
            return is_delimited and isinstance(error, MissingColumn)
        return False

    def _copied_together(self, shards: Sequence[Path], name: str) -> PlacedTexts:
        """Read shards that make no sense apart through a joined copy, which messages call `name`."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            whole = Path(folder, shards[0].name)
            with whole.open("wb") as copy:
                for path in shards:
                    with path.open("rb") as shard:
                        shutil.copyfileobj(shard, copy)
            try:
                yield from ((place.replace(str(whole), name), text) for place, text in self._file(whole))
            except StudyError as error:
                error.args = (str(error).replace(str(whole), name),)
                raise

    def _note_encoding(self, path: Path, files: Sequence[Path]) -> None:
        if self._settings.encoding or table_format(path) == "parquet":
            return
        if not (encoding := encoding_of(path)).startswith("utf-8"):
            self._notes[f"The encoding is {encoding}; corpus.encoding changes that."].update(files)

    def _is_table(self, path: Path) -> bool:
        column = self._settings.text_column or TEXT_COLUMNS[0]
        if table_format(path, self._settings.encoding) or column.isdecimal():
            return True
        return _has_header(list(itertools.islice(read_lines(path, self._settings.encoding), 5)), column)

    def _layout_of(self, head: Sequence[str], is_document: bool = False) -> str:
        """The layout that is set, or else the one that a text's first lines suggest."""
        layout = self.layout
        if layout == "auto":
            layout = layouts.marked_layout(head)
            self._has_structure |= bool(layout)
            layout = layout or ("files" if is_document else layouts.likely_layout(head))
        if self._settings.layout == "auto":
            self._note_layout(layout)
        return layout

    def _column_of(self, path: Path) -> str:
        """The column of a table file that holds the text."""
        column = self._settings.text_column or TEXT_COLUMNS[0]
        try:
            next(read_rows(path, [column], encoding=self._settings.encoding), None)
        except MissingColumn as error:
            return self._text_column(error.place, error.found)
        except StudyError:
            pass  # a bad row is reported when it is read, unless quoting explains it
        return column

    def _table(self, path: Path) -> PlacedTexts:
        self._has_structure = True
        read = functools.partial(read_rows, path, encoding=self._settings.encoding)
        column = self._column_of(path)
        # Many TSV files are written with no quoting, so that a cell may merely begin with a quotation.
        unreadable = plain_suffix(path) in (".tsv", ".tab") and not _is_readable(read([column]))
        if unquoted := unreadable and _is_readable(read([column], quoting=False)):
            self._note("Quotation marks in the TSV file are text, as they do not enclose cells.")
        return self._rows(read([column], EXTRA_COLUMNS, quoting=not unquoted), column, f"{path}, row")

    def _data_set(self) -> PlacedTexts:
        """The documents of a Hub data set or a saved one."""
        given = self._source.given
        failure, advice = f"{given}: not a whole saved data set", ""
        if self._source.kind == "hub":
            failure = f"{given} cannot be read as a Hub data set"
            advice = "corpus.subset, corpus.split and corpus.revision choose within a data set."
        with loading(failure, advice):
            data_set = _open_data_set(self._source, self._settings)
            found = list(data_set.column_names or next(iter(data_set), ()))
            column = self._text_column(given, found)
            wanted = {name: name for name in (column, *EXTRA_COLUMNS) if name in found}
            rows = numbered_rows(given, data_set.select_columns(list(wanted)), wanted)
            yield from self._rows(rows, column, f"{given}, row")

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
            self._note(f"The text is in the column '{name}'; corpus.text_column changes that.")
        return column

    def _rows(self, rows: Iterable[TableRow], column: str, where: str) -> PlacedTexts:
        """One document for each row, unless the rows are the lines of a text, as in the Hub's WikiText."""
        documents: PlacedTexts = ((row.place, _text_of(row, column)) for row in rows)
        head = list(itertools.islice(documents, 5))
        documents = itertools.chain(head, documents)
        layout = self._settings.layout
        if layout == "auto" and (layout := layouts.marked_layout([text for _, text in head])):
            self._note_layout(layout)
        if layout in ("", "lines"):
            return documents
        return layouts.documents_in((text.rstrip("\n") + "\n" for _, text in documents), layout, where)


def _has_header(head: Sequence[str], column: str) -> bool:
    """Whether plain text opens like a table with this column, since spreadsheets save TSV as .txt.

    Prose has a space after a comma, and longer cells.
    """
    rows = (re.split(r"\t|[,;](?! )", line.strip().replace('"', "").casefold()) for line in head[:5])
    return any(
        len(row) > 1 and column.casefold() in map(str.strip, row) and max(map(len, row)) < 30 for row in rows
    )


def _is_readable(rows: Iterator[TableRow]) -> bool:
    try:
        deque(rows, maxlen=0)
    except StudyError:
        return False
    return True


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


def _open_data_set(source: CorpusSource, settings: CorpusSettings) -> Any:
    """Open the chosen split. A Hub data set is streamed, so that no cache can serve older text."""
    import datasets

    if source.kind == "saved":
        loaded = datasets.load_from_disk(source.given)
    else:
        commit = pinned(source.given, settings.revision)
        loaded = datasets.load_dataset(source.given, settings.subset or None, revision=commit, streaming=True)
    if not isinstance(loaded, dict):
        return loaded
    if settings.split not in loaded:
        splits = ", ".join(map(str, loaded))
        raise StudyError(f"{source.given} has no split '{settings.split}'. Set corpus.split to: {splits}.")
    return loaded[settings.split]
