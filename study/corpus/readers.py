"""Streams the raw documents of files, a Hub data set or a saved one, and notes whatever had to be assumed."""

import functools
import itertools
import re
import statistics
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.sources import MIN_DOCUMENTS, CorpusSource, imdb_rows
from study.errors import StudyError
from study.files.tables import MissingColumn, TableRow, match_columns, read_rows, table_format
from study.files.text import encoding_of, plain_suffix, read_lines

TEXT_COLUMNS = ("text", "content", "document", "body", "article", "review", "sentences", "paragraphs")
EXTRA_COLUMNS = ("title", "revid")  # WikiExtractor's JSON repeats the title in the text, and escapes it
LARGEST_LONE_DOCUMENT = 5_000_000  # bytes; a folder of larger files is taken to hold shards
HEAD_CHARACTERS = 2_000_000  # how much of a file decides its layout

PlacedTexts = Iterator[tuple[str, str]]  # place and text


class Reader:
    def __init__(self, source: CorpusSource, settings: CorpusSettings) -> None:
        self._source, self._settings = source, settings
        self._notes: Counter[str] = Counter()

    def documents(self) -> PlacedTexts:
        if self._source.kind == "movie-reviews":
            yield from ((row.place, row.values["text"]) for row in imdb_rows())
        elif self._source.kind == "files":
            for path in self._source.files:
                yield from self._file(path)
        else:
            yield from self._data_set()

    def assumed(self) -> list[str]:
        files = len(self._source.files)
        notes = [
            note
            + f" This holds for {count:,} of {files:,} files."
            * (count < files and self._source.kind == "files")
            for note, count in self._notes.items()
        ]
        if skipped := self._source.skipped:
            names = ", ".join(path.name for path in skipped[:3]) + ", ..." * (len(skipped) > 3)
            notes.append(f"Files that are not part of the text: {len(skipped):,} ({names}).")
        return notes

    def _file(self, path: Path) -> PlacedTexts:
        kind = table_format(path, self._settings.encoding)
        if kind != "parquet" and not self._settings.encoding and encoding_of(path) == "cp1252":
            self._notes["The encoding is Windows-1252; corpus.encoding changes that."] += 1
        if kind:
            return self._table(path)
        head, lines = _peek(read_lines(path, self._settings.encoding))
        if _has_header(head, self._settings.text_column or TEXT_COLUMNS[0]):
            return self._table(path)
        return self._plain_text(path, head, lines)

    def _plain_text(self, path: Path, head: list[str], lines: Iterator[str]) -> PlacedTexts:
        layout = self._settings.layout
        if layout == "auto":
            layout = layouts.marked_layout(head)
            layout = layout or ("files" if self._a_file_is_a_document else layouts.likely_layout(head))
            self._note_layout(layout)
        return layouts.documents_in(lines, layout, f"{path}, line")

    @functools.cached_property
    def _a_file_is_a_document(self) -> bool:
        sizes = [path.stat().st_size for path in self._source.files]
        return len(sizes) >= MIN_DOCUMENTS and statistics.median(sizes) <= LARGEST_LONE_DOCUMENT

    def _note_layout(self, layout: str) -> None:
        description = layouts.DESCRIPTIONS[layout]
        self._notes[f"{description[0].upper()}{description[1:]} ({layout}); corpus.layout changes that."] += 1

    def _table(self, path: Path) -> PlacedTexts:
        read = functools.partial(read_rows, path, encoding=self._settings.encoding)
        column = self._settings.text_column or TEXT_COLUMNS[0]
        try:
            next(read([column]), None)
        except MissingColumn as error:
            column = self._text_column(error.place, error.found)
        except StudyError:
            pass  # a bad row is reported below, unless quoting explains it
        # Many TSV files are written with no quoting, so that a cell may merely begin with a quotation.
        bare = plain_suffix(path) in (".tsv", ".tab") and not _is_readable(read([column]))
        if bare := bare and _is_readable(read([column], quoting=False)):
            self._notes["Quotation marks in the TSV file are text, as they do not enclose cells."] += 1
        return self._rows(read([column], EXTRA_COLUMNS, quoting=not bare), column, f"{path}, row")

    def _data_set(self) -> PlacedTexts:
        data_set, columns = open_data_set(self._source, self._settings)
        column = self._text_column(self._source.given, columns)
        wanted = [column, *(name for name in EXTRA_COLUMNS if name in columns and name != column)]
        return self._rows(stream_rows(data_set, wanted, self._source), column, f"{self._source.given}, row")

    def _text_column(self, place: str, found: Sequence[str]) -> str:
        wanted = [self._settings.text_column] if self._settings.text_column else list(TEXT_COLUMNS)
        positions = match_columns(place, found, (), wanted)
        if not positions:
            raise StudyError(f"{MissingColumn(place, wanted[:1], found)} Set corpus.text_column.")
        name, position = next(iter(positions.items()))
        if name != wanted[0]:
            self._notes[f"The text is in the column '{name}'; corpus.text_column changes that."] += 1
        return found[position]

    def _rows(self, rows: Iterable[TableRow], column: str, where: str) -> PlacedTexts:
        """A row is a document, unless the rows are the lines of a text, as in the Hub's WikiText."""
        documents: PlacedTexts = ((row.place, _text_of(row, column)) for row in rows)
        head = list(itertools.islice(documents, 5))
        documents = itertools.chain(head, documents)
        layout = self._settings.layout
        if layout == "auto" and (layout := layouts.marked_layout([text for _, text in head])):
            self._note_layout(layout)
        if layout in ("", "lines"):
            return documents
        return layouts.documents_in((text.rstrip("\n") + "\n" for _, text in documents), layout, where)


def _peek(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        if (size := size + len(line)) > HEAD_CHARACTERS:
            break
    return head, itertools.chain(head, lines)


def _has_header(head: Sequence[str], column: str) -> bool:
    """Spreadsheets save tab-separated tables as .txt. Prose has a space after a comma, and longer cells."""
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


def open_data_set(source: CorpusSource, settings: CorpusSettings) -> tuple[Any, list[str]]:
    """The chosen split and its columns. A Hub data set is streamed, so no cache can serve older text."""
    import datasets
    import huggingface_hub

    with _explained(source):
        if source.kind == "saved":
            loaded = datasets.load_from_disk(source.given)
        else:
            # A mistyped path lands here too. Offline, this fails at once, while datasets retries.
            huggingface_hub.dataset_info(source.given, revision=settings.revision or None, timeout=10)
            loaded = datasets.load_dataset(
                source.given, settings.subset or None, revision=settings.revision or None, streaming=True
            )
        if isinstance(loaded, dict):
            if settings.split not in loaded:
                splits = ", ".join(map(str, loaded))
                raise StudyError(
                    f"{source.given} has no split '{settings.split}'. Set corpus.split to: {splits}."
                )
            loaded = loaded[settings.split]
        return loaded, list(loaded.column_names or next(iter(loaded), ()))


def stream_rows(data_set: Any, columns: Sequence[str], source: CorpusSource) -> Iterator[TableRow]:
    with _explained(source):
        for number, values in enumerate(data_set.select_columns(list(columns)), 1):
            yield TableRow(f"{source.given}, row {number}", values)


@contextmanager
def _explained(source: CorpusSource) -> Iterator[None]:
    try:
        yield
    except StudyError:
        raise
    except Exception as error:  # datasets, the Hub client and their HTTP libraries share no base class
        cause = " ".join(str(error).split())[:500].rstrip(".")
        if source.kind == "saved":
            raise StudyError(f"{source.given}: not a whole saved data set: {cause}.") from error
        raise StudyError(
            f"corpus.source: there is no file or folder {source.given}, and it cannot be read as a Hub data "
            f"set: {cause}. corpus.subset, corpus.split and corpus.revision choose within a data set."
        ) from error
