"""Streams the raw documents of files, a Hub data set or a saved one, and notes whatever had to be assumed."""

import functools
import itertools
import re
import shutil
import statistics
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.hub import pinned
from study.corpus.planted import planted_documents
from study.corpus.separators import Separator, find_separator, recurring_rule, separator_for
from study.corpus.sources import (
    MIN_DOCUMENTS,
    SPLIT_SUFFIXES,
    CorpusSource,
    are_cut_by_bytes,
    documents_run_on,
    group_shards,
    joined_lines,
    loading,
    movie_reviews,
)
from study.corpus.splits import ALL, choose_split, split_named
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
from study.files.text import encoding_of, plain_suffix, read_lines

TEXT_COLUMNS = ("text", "content", "document", "body", "article", "review", "sentences", "paragraphs")
EXTRA_COLUMNS = ("title", "revid")  # WikiExtractor's JSON repeats the title in the text, and escapes it
SPLIT_COLUMNS = ("split", "partition", "subset", "set")
FILES_SAMPLED, HEAD_ROWS = 12, 200
LARGEST_LONE_DOCUMENT = 5_000_000  # bytes; a folder of larger files holds many documents in each
HEAD_CHARACTERS = 2_000_000  # how much of a file decides its layout
LEAST_RUNNING_TEXT = 2 * MIN_DOCUMENTS * layouts.STRETCH_CHARACTERS[0]  # characters

PlacedTexts = Iterator[tuple[str, str]]  # place and text


class Reader:
    """Reads one source once. `assumed` is complete when `documents` is exhausted."""

    def __init__(self, source: CorpusSource, settings: CorpusSettings, scratch: Path | None = None) -> None:
        self._source, self._settings, self._scratch = source, settings, scratch
        self._layout = settings.layout  # `auto` may turn into `running-text`
        self._notes: dict[str, set[Path]] = defaultdict(set)  # with the files for which each holds
        self._reading: Sequence[Path] = ()
        self._has_structure = False  # rows or markup, which say what a document is
        self._has_marks = False  # separators, an archive's headers or a column of splits
        self._among_collections = False  # whether the source's files each hold many documents
        self._stretched: set[Path] = set()
        self._row_splits: set[str] = set()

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

    @property
    def is_running_text(self) -> bool:
        """Whether most of the text was cut into stretches."""
        sizes = {path: path.stat().st_size for path in self._source.files} if self._stretched else {}
        return self._layout == "running-text" or 2 * sum(sizes[path] for path in self._stretched) > sum(
            sizes.values()
        )

    @property
    def lacks_separator(self) -> bool:
        """Whether `corpus.separator` is set, and was not seen near the start of any file."""
        return bool(self._settings.separator.strip()) and not self._has_marks

    def finds_marks(self) -> bool:
        """Whether more than its layout decides what the text is. It reads only the start of each file."""
        for documents in self._by_file() if self._source.kind == "files" else [self._data_set()]:
            next(documents, None)
        return self._has_marks or bool(self._stretched)

    def assumed(self) -> list[str]:
        """A sentence for each guess that reading has needed so far."""
        files = len(self._source.files)
        notes = [
            f"{note} This holds for {len(paths):,} of {files:,} files." if 0 < len(paths) < files else note
            for note, paths in self._notes.items()
        ]
        is_local = self._source.kind == "files"
        if split := self._source.split:
            read = "All splits are" if split == ALL else f"The split '{split}' is"
            notes.append(f"{read} read; corpus.split changes that.")
        elif is_local and self._settings.split != "train" and not self._row_splits:
            notes.append("The files show no splits, so corpus.split changes nothing.")
        if is_local and self._settings.subset and not self._source.has_card:
            notes.append("No data set card declares configurations, so corpus.subset changes nothing.")
        left = {
            "Files of other splits, which are left out": self._source.other_splits,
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
        documents = itertools.chain.from_iterable(self._by_file())
        try:
            first = list(itertools.islice(documents, MIN_DOCUMENTS))
            size = sum(len(text) for _, text in first)
            is_running = len(first) < MIN_DOCUMENTS and size > LEAST_RUNNING_TEXT
        except layouts.TooLong:
            if self._layout != "auto" or self._has_structure:
                raise
            first, is_running = [], True
        if is_running and self._layout == "auto" and not self._has_structure:
            self._layout = "running-text"
            self._notes.clear()
            return itertools.chain.from_iterable(self._by_file())
        return itertools.chain(first, documents)

    def _by_file(self) -> Iterator[PlacedTexts]:
        groups = group_shards(self._source.files)
        if self._layout == "files":
            groups = [(path,) for path in self._source.files]
        sizes = [group[0].stat().st_size for group in groups if len(group) == 1]
        many_small = len(sizes) >= MIN_DOCUMENTS and statistics.median(sizes) <= LARGEST_LONE_DOCUMENT
        if self._layout == "auto" and len(sizes) > 1:
            sample = self._source.files[:FILES_SAMPLED]
            self._among_collections = 3 * sum(map(self._is_collection, sample)) >= len(sample)
        is_document = many_small and not self._among_collections
        self._has_marks |= many_small and self._among_collections
        for group in groups:
            self._reading = group
            yield self._shards(group) if len(group) > 1 else self._file(group[0], is_document)

    def _is_collection(self, path: Path) -> bool:
        """Whether a text file is named as a whole split, or has separators between its documents."""
        with suppress(StudyError):  # it is reported when the file is read
            if plain_suffix(path) in SPLIT_SUFFIXES or self._is_table(path):
                return plain_suffix(path) in SPLIT_SUFFIXES
            head = layouts.peek(read_lines(path, self._settings.encoding), HEAD_CHARACTERS)[0]
            return self._divides(self._separator_in(head), head)
        return False

    def _file(self, path: Path, is_document: bool = False) -> PlacedTexts:
        """One file's documents. `is_document` takes unmarked plain text for a single one."""
        self._note_encoding(path, self._reading)
        if self._is_table(path):
            return self._table(path)
        head, lines = layouts.peek(read_lines(path, self._settings.encoding), HEAD_CHARACTERS)
        layout, separator = self._layout_of(head, is_document)
        return layouts.documents_in(lines, layout, f"{path}, line", separator)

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
        layout, separator = self._layout_of(layouts.peek(joined_lines(shards, encoding), HEAD_CHARACTERS)[0])
        between, mark = ["\n", "\n"] if layout.endswith("blank-lines") else [], re.compile(r"^\s*$")
        if separator and layout == "files":
            between, mark = [separator.example], separator.pattern
        if between and documents_run_on(shards, encoding, mark):
            between = []
        if between:
            self._note("The end of a shard also ends a document; joining them into one file changes that.")
        lines = joined_lines(shards, encoding, between)
        yield from layouts.documents_in(lines, layout, f"{whole}, line", separator)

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
        if self._settings.encoding or table_format(path) in BINARY_FORMATS:
            return
        if not (encoding := encoding_of(path)).startswith("utf-8"):
            self._notes[f"The encoding is {encoding}; corpus.encoding changes that."].update(files)

    def _is_table(self, path: Path) -> bool:
        column = self._settings.text_column or TEXT_COLUMNS[0]
        if table_format(path, self._settings.encoding) or column.isdecimal():
            return True
        return _has_header(list(itertools.islice(read_lines(path, self._settings.encoding), 5)), column)

    def _layout_of(self, head: Sequence[str], is_document: bool = False) -> tuple[str, Separator | None]:
        """The layout and the separator that are set, or else those that a text's first lines suggest."""
        layout, separator = self._layout, self._separator_in(head)
        if layout == "auto" and (layout := layouts.marked_layout(head)):
            self._has_structure = True
        elif not layout:
            rule = "" if separator or is_document else recurring_rule(head)
            if rule and layouts.has_gaps(head):
                self._note(f"The line '{rule}' is text. If it ends a document, set corpus.separator to it.")
            elif rule:
                separator = separator_for(rule)
            if self._divides(separator, head):
                return "files", self._noted(separator, head)
            layout = "files" if is_document else layouts.likely_layout(head)
            if self._among_collections and layout == "blank-lines" and not layouts.has_gaps(head):
                layout = "running-text"
                self._stretched.update(self._reading)
        if self._settings.layout == "auto":
            self._note_layout(layout)
        return layout, self._noted(separator, head)

    def _separator_in(self, head: Sequence[str]) -> Separator | None:
        if self._settings.separator.strip():
            return separator_for(self._settings.separator)
        return find_separator(head) if self._settings.layout == "auto" else None

    def _divides(self, separator: Separator | None, head: Sequence[str]) -> bool:
        """Whether the separator alone ends documents. One that was only found may be a stray."""
        documents = layouts.documents_in(head, "files", "", separator) if separator else ()
        return any(itertools.islice(documents, 1 if self._settings.separator else 2, None))

    def _noted(self, separator: Separator | None, head: Sequence[str]) -> Separator | None:
        if separator and any(map(separator.pattern.search, head)):
            self._has_marks = True
            if not self._settings.separator:
                self._note(
                    f"'{separator.example}' sets documents apart, and is no text; corpus.separator or "
                    "corpus.layout changes that."
                )
        return separator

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
        if table_format(path, self._settings.encoding) == "web archive":
            self._has_marks = True
            self._note("Each page of the web archive is a document, and its headers are left out.")
        rows = read([column], (*EXTRA_COLUMNS, *SPLIT_COLUMNS), quoting=not unquoted)
        return self._rows(self._of_split(rows, path, quoting=not unquoted), column, f"{path}, row")

    def _of_split(self, rows: Iterator[TableRow], path: Path, quoting: bool) -> Iterator[TableRow]:
        """The rows of `corpus.split`, if a column names several splits in the source's tables."""
        head = list(itertools.islice(rows, 1))
        rows = itertools.chain(head, rows)
        names = [name for row in head for name in SPLIT_COLUMNS if split_named(row.values.get(name))]
        if not names:
            return rows
        for file in () if self._row_splits else dict.fromkeys([path, *self._source.files]):
            with suppress(StudyError):  # it has no such column, or its fault is reported when it is read
                for row in read_rows(file, names[:1], quoting=quoting, encoding=self._settings.encoding):
                    self._row_splits.add(split_named(row.values[names[0]]) or "train")
        split = choose_split(sorted(self._row_splits), self._settings.split, str(path))
        if split == ALL or len(self._row_splits) == 1:
            return rows
        self._has_marks = True
        self._note(f"Only rows whose '{names[0]}' is {split} are read; corpus.split changes that.")
        return (row for row in rows if (split_named(row.values.get(names[0])) or "train") == split)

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
        first = list(itertools.islice(documents, HEAD_ROWS))
        documents, head = itertools.chain(first, documents), [text for _, text in first]
        layout, separator = self._settings.layout, self._noted(self._separator_in(head), head)
        if layout == "auto" and (layout := layouts.marked_layout(head[:5])):
            self._note_layout(layout)
        if not layout and separator and any(separator.pattern.fullmatch(text.strip()) for text in head):
            layout = "files"
        if layout in ("", "lines") and not separator:
            return documents
        lines = (text.rstrip("\n") + "\n" for _, text in documents)
        return layouts.documents_in(lines, layout or "lines", where, separator)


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
