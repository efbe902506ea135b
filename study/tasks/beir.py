"""A folder in BEIR's layout: `corpus.jsonl`, `queries.jsonl`, and judgements such as `qrels/test.tsv`.

The corpus is only ever streamed, since it may hold millions of documents.
"""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from study.errors import StudyError
from study.files.tables import table_format
from study.files.text import COMPRESSED_SUFFIXES, read_lines, read_start
from study.tasks.sources import records

_LAYOUT = "BEIR's layout has corpus.jsonl, queries.jsonl and qrels/test.tsv in one folder"
_JUDGEMENT = (("query-id", "qid"), ("corpus-id", "doc-id"), ("score", "relevance"))
_ENTRY = (("_id", "id"), ("text",))
_TREC = re.compile(r'\s*([^\s,;"]+[ \t]+){2,3}-?\d+(\.\d+)?[ \t]*$', re.MULTILINE)


class Passage(NamedTuple):
    """A document or a query."""

    id: str
    text: str  # after its title, if it has one
    place: str


@dataclass(frozen=True)
class Collection:
    corpus: Path
    queries: Path
    encoding: str

    @classmethod
    def beside(cls, judgements: Path, encoding: str) -> "Collection":
        """The corpus and queries in the folder of a file of judgements, or in the one above."""
        if judgements.is_dir():
            raise StudyError(f"{judgements}: this is a folder. Name one file of judgements: {_LAYOUT}.")
        for folder in judgements.absolute().parents[:2]:
            if corpus := _named(folder, "corpus"):
                if queries := _named(folder, "queries"):
                    return cls(corpus, queries, encoding)
                raise StudyError(f"{folder}: has a corpus and no queries. {_LAYOUT}.")
        raise StudyError(f"{judgements}: there is no corpus beside it, or in the folder above. {_LAYOUT}.")

    def documents(self) -> Iterator[Passage]:
        return _passages(self.corpus, self.encoding)

    def documents_with(self, ids: Set[str]) -> dict[str, Passage]:
        return _picked(self.corpus, self.encoding, ids)

    def queries_with(self, ids: Set[str]) -> dict[str, Passage]:
        return _picked(self.queries, self.encoding, ids)


def _named(folder: Path, name: str) -> Path | None:
    """The one table of this name, or folder of them. A compressed copy gives way to the plain one."""
    forms = [name, *(f"{name}.{kind}" for kind in ("jsonl", "json", "ndjson", "parquet", "tsv", "csv"))]
    found = [path for path in sorted(folder.iterdir()) if _plain_name(path) in forms]
    if len({_plain_name(path) for path in found}) > 1:
        raise StudyError(f"{folder}: {' and '.join(each.name for each in found)} could each be the {name}.")
    return found[0] if found else None


def _plain_name(path: Path) -> str:
    return (path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name).lower()


def read_judgements(path: Path, encoding: str) -> tuple[dict[str, dict[str, float]], dict[str, str]]:
    """By query, each judged document's grade; and the place at which the query is first judged."""
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    places: dict[str, str] = {}
    for place, (query, document, given) in _judgements(path, encoding):
        query, document, grade = as_id(query, place), as_id(document, place), as_score(given, place)
        if (earlier := grades[query].setdefault(document, grade)) != grade:
            raise StudyError(
                f"{place}: the document '{document}' has the score {grade:g} for the query '{query}', and "
                f"{earlier:g} on an earlier line."
            )
        places.setdefault(query, place)
    return grades, places


def _judgements(path: Path, encoding: str) -> Iterator[tuple[str, Iterable[Any]]]:
    """A table's rows, or else TREC's lines: a query, a column that nothing reads, a document and a grade."""
    is_text = table_format(path, encoding) in ("", "delimited")
    if not (is_text and (first := _TREC.match(read_start(path, encoding)))):
        yield from ((place, row.values()) for place, row in records(path, _JUDGEMENT, encoding=encoding))
        return
    width = len(first[0].split())
    for number, cells in enumerate(map(str.split, read_lines(path, encoding)), 1):
        if len(cells) == width:
            yield f"{path}, line {number}", (cells[0], *cells[-2:])
        elif cells:
            raise StudyError(f"{path}, line {number}: has {len(cells)} columns, and the first line {width}.")


def as_id(given: Any, place: str) -> str:
    """An id as text, so that 7 in JSON is the 7 of a TSV file."""
    if type(given) is int or (type(given) is float and given.is_integer()):
        return str(int(given))
    if not (isinstance(given, str) and given.strip()):
        raise StudyError(f"{place}: an id must be text or a whole number, not {given!r:.60}.")
    return given.strip()


def as_score(given: Any, place: str) -> float:
    try:
        score = float(given)
    except (TypeError, ValueError):
        score = math.nan
    if not math.isfinite(score):
        raise StudyError(f"{place}: a score must be a number, not {given!r:.60}.")
    return score


def _passages(path: Path, encoding: str) -> Iterator[Passage]:
    for place, values in records(path, _ENTRY, ("title",), encoding=encoding):
        parts = (_text(values.get(name), name, place) for name in ("title", "text"))
        yield Passage(as_id(values.get("_id", values.get("id")), place), " ".join(filter(None, parts)), place)


def _text(given: Any, name: str, place: str) -> str:
    if isinstance(given, list | dict):
        raise StudyError(f"{place}: '{name}' must be text, not {given!r:.60}.")
    is_empty = given is None or (isinstance(given, float) and math.isnan(given))  # as pandas writes it
    # JSON can hold half of a surrogate pair, as where a text was cut inside an emoji.
    return "" if is_empty else str(given).encode(errors="replace").decode().strip()


def _picked(path: Path, encoding: str, ids: Set[str]) -> dict[str, Passage]:
    """Check a whole file, and keep the entries with these ids. Of the others, only a hash is held."""
    kept, hashes = {}, array("q")
    for passage in _passages(path, encoding):
        hashes.append(hash(passage.id))
        if passage.id in ids:
            kept[passage.id] = passage
    ordered = np.sort(hashes)
    if twice := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
        places: dict[str, str] = {}
        for each in (each for each in _passages(path, encoding) if hash(each.id) in twice):
            if each.id in places:
                raise StudyError(f"{each.place}: the id '{each.id}' is also at {places[each.id]}.")
            places[each.id] = each.place
    return kept
