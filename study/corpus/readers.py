"""Streams the raw documents of one source. It joins shards, and finds the layout of plain text."""

import itertools
import re
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from study.config.corpus import CorpusSettings
from study.corpus import layouts
from study.corpus.assumptions import Assumptions
from study.corpus.planted import planted_documents
from study.corpus.separators import Separator, recurring_rule, separator_for, separator_in
from study.corpus.sources import (
    MIN_DOCUMENTS,
    SPLIT_SUFFIXES,
    CorpusSource,
    are_cut_by_bytes,
    documents_run_on,
    group_shards,
    joined_lines,
    movie_reviews,
)
from study.corpus.table_reader import PlacedTexts, TableReader
from study.errors import StudyError
from study.files.tables import BINARY_FORMATS, table_format
from study.files.text import encoding_of, plain_suffix, read_lines

FILES_SAMPLED = 12
LARGEST_LONE_DOCUMENT = 5_000_000  # bytes; a folder of larger files holds many documents in each
HEAD_CHARACTERS = 2_000_000  # how much of a file decides its layout
LEAST_RUNNING_TEXT = 2 * MIN_DOCUMENTS * layouts.STRETCH_CHARACTERS[0]  # characters


class Reader:
    """Reads one source once. `assumed` is complete when `documents` is exhausted."""

    def __init__(self, source: CorpusSource, settings: CorpusSettings, scratch: Path | None = None) -> None:
        self._source, self._settings, self._scratch = source, settings, scratch
        self._layout = settings.layout  # `auto` may turn into `running-text`
        self._has_structure = False  # rows or markup, which say what a document is
        self._among_collections = False  # whether the source's files each hold many documents
        self._stretched: set[Path] = set()
        self.assumed = Assumptions(source, settings)
        self._tables = TableReader(source, settings, self.assumed)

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
            yield from self._tables.data_set()

    @property
    def is_running_text(self) -> bool:
        """Whether most of the text was cut into stretches."""
        sizes = {path: path.stat().st_size for path in self._source.files} if self._stretched else {}
        stretched = sum(sizes[path] for path in self._stretched)
        return self._layout == "running-text" or 2 * stretched > sum(sizes.values())

    @property
    def lacks_separator(self) -> bool:
        """Whether `corpus.separator` is set, and was not seen near the start of any file."""
        return bool(self._settings.separator.strip()) and not self.assumed.has_marks

    def finds_marks(self) -> bool:
        """Whether more than its layout decides what the text is. It reads only the start of each file."""
        for documents in self._by_file() if self._source.kind == "files" else [self._tables.data_set()]:
            next(documents, None)
        return self.assumed.has_marks or bool(self._stretched)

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
            self.assumed.notes.clear()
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
        self.assumed.has_marks |= many_small and self._among_collections
        for group in groups:
            self.assumed.reading = group
            yield self._shards(group) if len(group) > 1 else self._file(group[0], is_document)

    def _is_collection(self, path: Path) -> bool:
        """Whether a text file is named as a whole split, or has separators between its documents."""
        with suppress(StudyError):  # it is reported when the file is read
            if plain_suffix(path) in SPLIT_SUFFIXES or self._tables.is_table(path):
                return plain_suffix(path) in SPLIT_SUFFIXES
            head = layouts.peek(read_lines(path, self._settings.encoding), HEAD_CHARACTERS)[0]
            return self._divides(separator_in(head, self._settings), head)
        return False

    def _file(self, path: Path, is_document: bool = False) -> PlacedTexts:
        """One file's documents. `is_document` takes unmarked plain text for a single one."""
        self._note_encoding(path, self.assumed.reading)
        if self._tables.is_table(path):
            self._has_structure = True
            return self._tables.file(path)
        head, lines = layouts.peek(read_lines(path, self._settings.encoding), HEAD_CHARACTERS)
        layout, separator = self._layout_of(head, is_document)
        return layouts.documents_in(lines, layout, f"{path}, line", separator)

    def _shards(self, shards: Sequence[Path]) -> PlacedTexts:
        """The documents of shards, as if they were one file."""
        names = f"{shards[0].name} to {shards[-1].name}"
        self.assumed.note(f"The {len(shards):,} files {names} are shards, and are read as one.")
        whole = str(shards[0].with_name(names))
        if are_cut_by_bytes(shards) or self._tables.share_a_header(shards):
            yield from self._copied_together(shards, whole)
            return
        for path in shards:
            self._note_encoding(path, [path])
        if self._tables.is_table(shards[0]):
            self._has_structure = True
            yield from itertools.chain.from_iterable(map(self._tables.file, shards))
            return
        encoding = self._settings.encoding
        layout, separator = self._layout_of(layouts.peek(joined_lines(shards, encoding), HEAD_CHARACTERS)[0])
        between, mark = ["\n", "\n"] if layout.endswith("blank-lines") else [], re.compile(r"^\s*$")
        if separator and layout == "files":
            between, mark = [separator.example], separator.pattern
        if between and documents_run_on(shards, encoding, mark):
            between = []
        if between:
            self.assumed.note("The end of a shard also ends a document; joining them changes that.")
        lines = joined_lines(shards, encoding, between)
        yield from layouts.documents_in(lines, layout, f"{whole}, line", separator)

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
            self.assumed.notes[f"The encoding is {encoding}; corpus.encoding changes that."].update(files)

    def _layout_of(self, head: Sequence[str], is_document: bool = False) -> tuple[str, Separator | None]:
        """The layout and the separator that are set, or else those that a text's first lines suggest."""
        layout, separator = self._layout, separator_in(head, self._settings)
        if layout == "auto" and (layout := layouts.marked_layout(head)):
            self._has_structure = True
        elif not layout:
            rule = "" if separator or is_document else recurring_rule(head)
            if rule and layouts.has_gaps(head):
                self.assumed.note(f"'{rule}' is text. If it ends a document, set corpus.separator to it.")
            elif rule:
                separator = separator_for(rule)
            if self._divides(separator, head):
                self.assumed.note_separator(separator, head)
                return "files", separator
            layout = "files" if is_document else layouts.likely_layout(head)
            if self._among_collections and layout == "blank-lines" and not layouts.has_gaps(head):
                layout = "running-text"
                self._stretched.update(self.assumed.reading)
        if self._settings.layout == "auto":
            self.assumed.note_layout(layout)
        self.assumed.note_separator(separator, head)
        return layout, separator

    def _divides(self, separator: Separator | None, head: Sequence[str]) -> bool:
        """Whether the separator alone ends documents. One that was only found may be a stray."""
        documents = layouts.documents_in(head, "files", "", separator) if separator else ()
        return any(itertools.islice(documents, 1 if self._settings.separator else 2, None))
