"""Refuses a table with several columns that could be the text or the label, or with several splits."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from analysis.scores.words import quoted, words_of
from study.config.finetune import TaskSettings
from study.corpus.splits import SPLIT_COLUMNS, split_named
from study.files.tables import match_columns, read_header, read_rows
from study.files.text import visible_files
from study.tasks.base import UNSPACED, Misleading
from study.tasks.tagged_files import holds_entities

ROWS_SEEN = 500
_TEXT_NAMES = {"text", "sentence", "review", "content", "question", "answer", "query", "passage", "context"}
_TEXT_NAMES |= {"premise", "hypothesis", "title", "claim", "evidence", "aspect", "word", "pair", "response"}
_LABEL_NAMES = {"label", "class", "category", "sentiment", "target", "score", "rating", "stars"}
_ABOUT_A_TEXT = {"id", "idx", "index", "length", "len", "count", "url", "type", "label", "score", "parse"}
_WORD = re.compile(rf"[{UNSPACED}]{{2}}|(?<!\S)[^\W\d_]{{2}}\S*")

log = logging.getLogger(__name__)


def check_columns(path: Path, name: str, settings: TaskSettings, roles: Mapping[str, Sequence[str]]) -> None:
    """Refuse a guess of a column that has a rival, and say which columns the guesses leave unread."""
    names = list(itertools.chain(*roles.values()))
    place, header = read_header(path, settings.encoding, names)
    present = match_columns(place, header, (), names)
    taken = {role: present[n] for role in roles for n in reversed(roles[role]) if n in present}
    others = [column for column, count in Counter(header).items() if count == 1]
    others = [column for column in others if column not in taken.values()]
    if not others or not {"text", "label"} <= taken.keys():
        return
    cells = _cells(path, taken["label"], others, settings.encoding, ROWS_SEEN)
    texts = [column for column in others if _holds_text(column, cells[column])]
    if texts and not settings.text_column:
        read = [taken[role] for role in ("text", "pair") if role in taken]
        raise Misleading(
            f"{place}: the columns {quoted(sorted([*read, *texts], key=header.index))} all hold text. Name "
            f"the one to read with tasks.{name}.text_column, and any second with tasks.{name}.pair_column."
        )
    labels = [column for column in others if column not in texts and _holds_labels(column, cells[column])]
    if labels and not settings.label_column and words_of(taken["label"]) != ["label"]:
        raise Misleading(
            f"{place}: the label could be any of {quoted([taken['label'], *labels])}. "
            f"Name its column with tasks.{name}.label_column."
        )
    read_as = ", ".join(f"'{column}' as the {role}" for role, column in taken.items())
    log.info(f"{path}: reading {read_as}, and not {quoted(others)}.")


def check_one_split(source: Path, name: str, encoding: str) -> None:
    """Refuse training data whose files' names, or whose column of splits, set some of it aside."""
    files = visible_files(source) if source.is_dir() else [source]
    named = {file.name for file in files} if files[1:] else set()
    for file in (file for file in files if not holds_entities(file, encoding)):
        for column in match_columns(*read_header(file, encoding, ["split"]), (), SPLIT_COLUMNS).values():
            named |= {*_cells(file, column, [column], encoding, None)[column]}
    splits = {split == "train": each for each in sorted(named) if (split := split_named(each))}
    if len(splits) > 1:
        raise Misleading(
            f"{source}: the training data holds the splits '{splits[True]}' and '{splits[False]}'. Give "
            f"each its own file or folder, as tasks.{name}.train and tasks.{name}.dev."
        )


def _cells(
    path: Path, label: str, columns: Sequence[str], encoding: str, limit: int | None
) -> dict[str, list[str]]:
    """The first cells of some columns, but for the empty ones."""
    found = read_rows(path, [label], columns, encoding=encoding)
    rows = [row.values for row in itertools.islice(found, limit)]
    return {name: [str(row[name]) for row in rows if row.get(name) not in (None, "")] for name in columns}


def _holds_text(column: str, cells: Sequence[str]) -> bool:
    words = set(words_of(column))
    if words & _ABOUT_A_TEXT or not any(map(str.isalpha, "".join(cells))):
        return False
    is_prose = len(set(cells)) > 1 and median(len(_WORD.findall(cell)) for cell in cells) >= 3
    return is_prose or bool(words & _TEXT_NAMES)


def _holds_labels(column: str, cells: Sequence[str]) -> bool:
    return bool(_LABEL_NAMES & set(words_of(column))) or 2 <= len(set(cells)) <= len(cells) / 4
