"""CoNLL columns: a word on each line, and an empty line after each sentence.

Nothing names the columns, so the word's and the tag's are found by what they hold. `#` opens a comment, but
it is also a word, and then its line has the shape of the others.
"""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from study.config.finetune import TaskSettings
from study.errors import StudyError
from study.files.text import read_lines
from study.tasks.base import Misleading
from study.tasks.entities import is_marked, parts

WORD_COLUMNS = ("tokens", "words", "token", "word", "form", "text", "sentence")
TAG_COLUMNS = ("ner_tags", "tags", "labels", "ner", "ner_tag", "tag", "label", "pos_tags", "upos")
DOCUMENT_MARK = "-DOCSTART-"
_NEW_DOCUMENT = re.compile(r"-DOCSTART-(\s|$)|# ?(newdoc|begin document)\b")
_NO_WORD = re.compile(r"\d+[-.]\d+")  # the number of CoNLL-U's multiword token or empty node

log = logging.getLogger(__name__)


class Sentence(NamedTuple):
    place: str
    words: list[str]
    tags: list[str]
    word_places: Sequence[str] = ()  # where each has a line of its own
    id: str = ""
    group: str = ""

    @property
    def placed_tags(self) -> list[tuple[str, str]]:
        return list(zip(self.tags, self.word_places or itertools.repeat(self.place), strict=False))


def read_conll(path: Path, name: str, settings: TaskSettings) -> Iterator[Sentence]:
    """The sentences. A document's mark comes as a sentence of that one word, as it does in JSON."""
    lines = [line.rstrip(" \t\n") for line in read_lines(path, settings.encoding)]
    plain = [line for line in lines if line.strip() and not line.startswith(("#", DOCUMENT_MARK))]
    if not plain:
        raise StudyError(f"{path}: holds no examples.")
    tabs = 2 * sum("\t" in line for line in plain) > len(plain)
    rows = [_cells(line, tabs) for line in plain]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    header = [cell.lower() for cell in rows[0]]
    if set(header) & set(WORD_COLUMNS) and set(header) & {*TAG_COLUMNS, settings.label_column.lower()}:
        lines, rows = ["" if line == plain[0] else line for line in lines], rows[1:]
    rows = [row for row in rows if len(row) == width]
    is_numbered = _is_numbered([row[0] for row in rows])
    columns = list(zip(*(row for row in rows if not is_numbered or row[0].isdecimal()), strict=True))
    word, tag = _find_columns(path, name, settings, header, columns)
    known = set(columns[tag])

    def is_comment(cells: Sequence[str]) -> bool:
        if is_numbered or len(cells) != width or " " in cells[0]:
            return True
        return not (tabs or cells[tag] in known or parts(cells[tag])[1])

    sentence: list[tuple[str, str, str]] = []
    for number, line in enumerate([*lines, ""], 1):
        place = f"{path}, line {number}"
        cells, opens_document = _cells(line, tabs, width), _NEW_DOCUMENT.match(line)
        if not line.strip() or opens_document:
            if sentence:
                places, words, tags = zip(*sentence, strict=True)
                yield Sentence(places[0], list(words), list(tags), places)
            if opens_document:
                yield Sentence(place, [DOCUMENT_MARK], [])
            sentence = []
        elif line.startswith("#") and is_comment(cells) and (not sentence or line.startswith("# ")):
            continue
        elif len(cells) != width:
            raise StudyError(f"{place}: the other lines have {width} columns, and this has {len(cells)}.")
        elif not (is_numbered and _NO_WORD.fullmatch(cells[0])):
            sentence.append((place, cells[word], cells[tag]))


def _cells(line: str, tabs: bool, width: int = 0) -> list[str]:
    """Only tabs and plain spaces divide, since a no-break space may be a word."""
    cells = [cell.strip(" ") for cell in line.split("\t")]
    if not tabs or (width and len(cells) != width):
        return re.split("[ \t]+", line.strip(" \t"))
    # A spreadsheet quotes every cell, or just those that hold a quotation mark.
    return [cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")+"', cell) else cell for cell in cells]


def _is_numbered(column: Sequence[str]) -> bool:
    return all(cell.isdecimal() or _NO_WORD.fullmatch(cell) for cell in column)


def marked_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """The columns of entities' tags. One bad tag must not hide its column."""
    counts = [Counter(filter(None, column)) for column in itertools.zip_longest(*rows)]
    return [
        at
        for at, tags in enumerate(counts)
        if sum(tags[tag] for tag in tags if is_marked(tag)) > 0.8 * len(rows)
        and any(parts(tag)[0] == "B" or parts(tag)[1] for tag in tags)
    ]


def _find_columns(
    path: Path, name: str, settings: TaskSettings, header: Sequence[str], columns: Sequence[Sequence[str]]
) -> tuple[int, int]:
    """The word's column and the tag's, counted from 0."""

    def given(key: str) -> list[int]:
        numbers = [str(at) for at in range(1, len(columns) + 1)]
        wanted = getattr(settings, key).lower()
        if wanted and wanted not in (*numbers, *header):
            raise StudyError(f"tasks.{name}.{key}: {path} has the columns 1 to {len(columns)}, not {wanted}.")
        return [(numbers if wanted in numbers else header).index(wanted)] if wanted else []

    if len(columns) < 2:
        raise StudyError(
            f"{path}: has one column. CoNLL has a word and its tag, with a tab or a space between."
        )
    tags = given("label_column") or marked_columns(list(zip(*columns, strict=True)))
    if len(tags) > 1:  # CoNLL-2003 has phrases beside its entities
        tags = [at for at in tags if not {"B-NP", "I-NP"} & set(columns[at])]
    if not tags and len(columns) == 2 + (len(columns) > 2 and _is_numbered(columns[0])):
        tags = [len(columns) - 1]
    if len(tags) != 1:
        shown = "; ".join(f"{at} has {' '.join(each[:3]):.30}" for at, each in enumerate(columns, 1))
        raise Misleading(f"{path}: name the tags' column with tasks.{name}.label_column. Column {shown}.")
    others = [at for at in range(len(columns)) if at != tags[0]]
    word = (given("text_column") or [at for at in others if not _is_numbered(columns[at])] or others)[0]
    if len(columns) > 2:
        log.info(f"{path}: reading column {word + 1} as the word, and column {tags[0] + 1} as the tag.")
    return word, tags[0]
