"""Gathers the sources' distinct documents and draws the splits, by content alone: order plays no part."""

import hashlib
import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np

from study.config.corpus import CorpusSettings
from study.corpus.languages import Languages
from study.corpus.layouts import MAX_DOCUMENT_CHARACTERS, TooLong
from study.corpus.near_duplicates import SLOTS, HeldOutSentences, repeats, sketches_of
from study.corpus.readers import Reader
from study.corpus.sentences import clean, split_sentences
from study.corpus.sources import MIN_DOCUMENTS, MIN_PER_SPLIT, CorpusSource
from study.errors import StudyError

BATCH_CHARACTERS = 2_000_000
SKETCHED_AT_ONCE = 2000
LANGUAGE_SAMPLE = 500
PROGRESS_DOCUMENTS = 200_000
KEY = np.dtype([("order", ">u8"), ("lot", ">u8"), ("spelling", ">u8")])

log = logging.getLogger(__name__)


class Document(NamedTuple):
    text: str
    sentences: list[str]
    begins_paragraph: list[bool]


@dataclass(eq=False)
class SourcePart:
    """One source, and what became of it."""

    source: CorpusSource
    reader: Reader
    rows: dict[str, np.ndarray] = field(default_factory=dict)  # by split
    languages: Languages | None = None

    def assumed(self) -> list[str]:
        return [*self.reader.assumed.sentences(), *([str(self.languages)] if self.languages else [])]


class Documents:
    """The distinct documents of one or more sources, in their splits. A copy stays with the earlier source.

    They lie in a `datasets` table on disk. Memory holds a few numbers for each, and for a while its sketch.
    """

    def __init__(self, source: CorpusSource, settings: CorpusSettings, scratch: Path) -> None:
        self.parts = [SourcePart(each, Reader(each, settings, scratch)) for each in source.parts or [source]]
        self._settings, self._empty = settings, 0
        self._keys, self._lengths, self._origins = bytearray(), bytearray(), bytearray()
        self._table = self._gather(scratch)
        if all(part.reader.lacks_separator for part in self.parts):
            raise StudyError(
                f"corpus.separator: no line near the start of {source.given} is '{settings.separator}'."
            )
        keys, origins = np.frombuffer(self._keys, KEY), np.frombuffer(self._origins, "<u2")
        rows = _distinct(keys, origins)
        self.read = len(keys) + self._empty
        self.dropped = {"empty": self._empty, "duplicate": len(keys) - len(rows)}
        self._drops = settings.near_duplicates == "drop" and not settings.generated
        if self._drops:
            repeated = self._near_duplicates(rows, origins)
            rows, self.dropped["near_duplicate"] = rows[~repeated], int(repeated.sum())
        self.dropped["beyond_max_documents"] = 0
        for number, part in enumerate(self.parts):
            self._draw_splits(part, keys, rows[origins[rows] == number])
        self._held_out = HeldOutSentences()
        for part, split in itertools.product(self.parts, ("validation", "test") if self._drops else ()):
            for batch in self._texts(part.rows[split]):
                self._held_out.add(self._split(text, part).sentences for text in batch)

    def for_tokenizer(self) -> Iterator[list[str]]:
        """The training documents, in an order that gives each source equal text for as long as it has any."""
        rows, lengths = [part.rows["train"] for part in self.parts], np.frombuffer(self._lengths, "<u4")
        before = np.concatenate([np.cumsum(lengths[each], dtype=np.int64) - lengths[each] for each in rows])
        return self._texts(np.concatenate(rows)[np.argsort(before, kind="stable")])

    def sentences(self, part: SourcePart, split: str) -> Iterator[list[Document]]:
        """A split's documents in batches. Training comes first: held-out ones that it repeats are dropped."""
        kept = 0
        for batch in self._texts(part.rows[split]):
            documents = [self._split(text, part) for text in batch]
            if self._drops and split == "train":
                self._held_out.train_on(document.sentences for document in documents)
            elif self._drops:
                documents = [each for each in documents if not self._held_out.are_seen(each.sentences)]
                self.dropped["near_duplicate"] += len(batch) - len(documents)
            kept += len(documents)
            yield from filter(None, [documents])
        if kept < MIN_PER_SPLIT:
            raise StudyError(
                f"Nearly every {split} document of {part.source.given} consists mostly of sentences that the "
                "training text has too. Raise corpus.held_out, or set corpus.near_duplicates=keep."
            )

    def _draw_splits(self, part: SourcePart, keys: np.ndarray, rows: np.ndarray) -> None:
        settings = self._settings
        rows, beyond = np.split(rows, [settings.max_documents or len(rows)])  # after reading the whole source
        self.dropped["beyond_max_documents"] += len(beyond)
        if len(rows) < MIN_DOCUMENTS:
            raise StudyError(self._too_few(part, len(rows)))
        part.rows = _assign(keys, rows, settings.held_out)
        if settings.language == settings.sentences == "auto" and part.source.kind != "planted":
            part.languages = Languages(itertools.chain.from_iterable(self._texts(rows[:LANGUAGE_SAMPLE])))

    def _split(self, text: str, part: SourcePart) -> Document:
        if self._settings.sentences == "lines":
            lines = text.split("\n")
            return Document(text, lines, [True] + [False] * (len(lines) - 1))
        language = part.languages.of(text) if part.languages else self._settings.language
        return Document(text, *split_sentences(text, "en" if language == "auto" else language))

    def _texts(self, rows: np.ndarray) -> Iterator[list[str]]:
        ends = np.cumsum(np.frombuffer(self._lengths, "<u4")[rows], dtype=np.int64)
        for chosen in np.split(rows, np.flatnonzero(np.diff(ends // BATCH_CHARACTERS)) + 1):
            yield self._table[chosen.tolist()]["text"] if len(chosen) else []

    def _near_duplicates(self, rows: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """For each row, whether it nearly repeats a document of an earlier source, or a longer one."""
        lengths = np.frombuffer(self._lengths, "<u4")
        sketches = np.empty((len(lengths), SLOTS), "<u2")
        for part in np.array_split(np.arange(len(lengths)), 1 + len(lengths) // SKETCHED_AT_ONCE):
            sketches[part] = np.concatenate(list(map(sketches_of, self._texts(part))))
        order = np.lexsort((~lengths[rows], origins[rows]))
        return repeats(sketches, rows[order])[np.argsort(order)]

    def _gather(self, scratch: Path) -> Any:
        scratch.mkdir(parents=True, exist_ok=True)
        records = self._records()
        if (first := next(records, None)) is None:
            return None
        try:
            # The cache is new and is removed afterwards, so it can never serve an older text.
            return datasets.Dataset.from_generator(
                lambda: itertools.chain([first], records),
                features=datasets.Features(text=datasets.Value("large_string")),
                cache_dir=str(scratch),
                fingerprint="documents",
                writer_batch_size=50,
            )
        except datasets.exceptions.DatasetGenerationError as error:
            raise (error.__cause__ or error) from None

    def _records(self) -> Iterator[dict[str, str]]:
        read = ((origin, each) for origin, part in enumerate(self.parts) for each in part.reader.documents())
        for number, (origin, (place, text)) in enumerate(read, 1):
            if len(text) > MAX_DOCUMENT_CHARACTERS:
                raise TooLong(place)
            if number % PROGRESS_DOCUMENTS == 0:
                log.info("Read %s documents", f"{number:,}")
            if document := clean(text, unwrap=self._settings.sentences == "auto"):
                self._keys += _content_key(document)
                self._lengths += len(document).to_bytes(4, "little")
                self._origins += origin.to_bytes(2, "little")
                yield {"text": document}
            else:
                self._empty += 1

    def _too_few(self, part: SourcePart, count: int) -> str:
        source = part.source
        if self.parts.index(part) not in np.frombuffer(self._origins, "<u2"):
            return f"The corpus {source.given} is empty: it holds no text."
        cause = "If it holds more, set corpus.layout or corpus.separator to what separates them."
        if count == self._settings.max_documents > 0:
            cause = "Raise corpus.max_documents."
        elif part is not self.parts[0] and self.dropped["duplicate"] + self.dropped.get("near_duplicate", 0):
            cause = f"Its copies of documents in an earlier source are dropped. {cause}"
        elif near := self.dropped.get("near_duplicate"):
            cause = f"Another {near:,} were near-duplicates, which corpus.near_duplicates=keep keeps. {cause}"
        elif self.dropped["duplicate"]:
            cause = f"Another {self.dropped['duplicate']:,} were duplicates. {cause}"
        found = "only one document" if count == 1 else f"only {count} documents"
        return (
            f"The corpus {source.given} has {found}, and needs at least {MIN_DOCUMENTS}: "
            f"{MIN_PER_SPLIT} each for training, validation and test. {cause}"
            + "".join(f"\nAssumed: {note}" for note in part.assumed())
        )


def _content_key(document: str) -> bytes:
    """Two hashes that ignore case and spacing, and one that picks the same twin in any order of reading."""
    folded = document.casefold().replace(" ", "").replace("\n", "")
    exact = document.replace("\n", " ")
    return hashlib.sha256(folded.encode()).digest()[:16] + hashlib.sha256(exact.encode()).digest()[:8]


def _distinct(keys: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The row of one document for each content, in hash order."""
    order = np.lexsort((keys["spelling"], origins, keys["lot"], keys["order"]))
    content = keys[["order", "lot"]][order]
    first = np.ones(len(order), bool)
    first[1:] = content[1:] != content[:-1]
    return order[first]


def _assign(keys: np.ndarray, rows: np.ndarray, held_out: float) -> dict[str, np.ndarray]:
    """The rows of each split. A document's lot is its own, so it keeps its split as the corpus grows."""
    lots = keys["lot"][rows] / 2.0**64
    ranks = np.argsort(np.argsort(lots, kind="stable"))
    most = (len(rows) - MIN_PER_SPLIT) // 2
    test = ranks < np.clip(np.sum(lots < held_out), MIN_PER_SPLIT, most)
    validation = ranks >= len(rows) - np.clip(np.sum(lots > 1 - held_out), MIN_PER_SPLIT, most)
    return {"train": rows[~(test | validation)], "validation": rows[validation], "test": rows[test]}
