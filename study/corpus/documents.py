"""Gathers a source's cleaned documents in a `datasets` table on disk, from which any order can be read."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from study.config.corpus import CorpusSettings
from study.corpus import splits
from study.corpus.cleaning import clean
from study.corpus.layouts import MAX_DOCUMENT_CHARACTERS, too_long
from study.corpus.readers import Reader
from study.corpus.sources import Source
from study.errors import StudyError

logger = logging.getLogger(__name__)

BATCH_CHARACTERS = 2_000_000
PROGRESS_DOCUMENTS = 200_000


class Documents:
    """The distinct documents of a source, in their splits. Memory holds a few numbers for each."""

    def __init__(self, source: Source, settings: CorpusSettings, scratch: Path) -> None:
        self._reader = Reader(source, settings)
        self._unwrap = settings.sentences == "auto"
        self._keys, self._lengths = bytearray(), bytearray()
        self._empty = 0
        self._table = self._gather(scratch)
        keys = np.frombuffer(self._keys, splits.KEY)
        selection = splits.select(keys, settings.max_documents)
        self.read = len(keys) + self._empty
        self.assumed = self._reader.assumed()
        self.dropped = {
            "empty": self._empty,
            "duplicate": selection.duplicates,
            "beyond_max_documents": selection.surplus,
        }
        if len(selection.rows) < splits.MIN_DOCUMENTS:
            raise StudyError(self._too_few(source, len(selection.rows)))
        self._rows = splits.assign(keys, selection.rows, settings.held_out)

    def batches(self, split: str) -> Iterator[list[str]]:
        rows = self._rows[split]
        ends = np.cumsum(np.frombuffer(self._lengths, "<u4")[rows], dtype=np.int64)
        for chosen in np.split(rows, np.flatnonzero(np.diff(ends // BATCH_CHARACTERS)) + 1):
            yield self._table[chosen.tolist()]["text"]

    def _gather(self, scratch: Path) -> Any:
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
        for number, (place, text) in enumerate(self._reader.documents(), 1):
            if len(text) > MAX_DOCUMENT_CHARACTERS:
                raise too_long(place)
            if number % PROGRESS_DOCUMENTS == 0:
                logger.info("Read %s documents", f"{number:,}")
            if document := clean(text, unwrap=self._unwrap):
                self._keys += splits.content_key(document)
                self._lengths += len(document).to_bytes(4, "little")
                yield {"text": document}
            else:
                self._empty += 1

    def _too_few(self, source: Source, count: int) -> str:
        if not count:
            return f"The corpus {source.given} is empty: it holds no text."
        cause = (
            "If it holds more, set corpus.layout to what separates them, such as `lines` or `blank-lines`."
        )
        if self.dropped["beyond_max_documents"]:
            cause = "Raise corpus.max_documents."
        elif self.dropped["duplicate"]:
            cause = f"Another {self.dropped['duplicate']:,} were duplicates. {cause}"
        found = "only one document" if count == 1 else f"only {count} documents"
        return (
            f"The corpus {source.given} has {found}, and needs at least {splits.MIN_DOCUMENTS}: "
            f"{splits.MIN_PER_SPLIT} each for training, validation and test. {cause}"
            + "".join(f"\nAssumed: {note}" for note in self.assumed)
        )
