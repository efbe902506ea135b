"""Builds a store: gathers a source's distinct documents, draws the splits, and tokenizes a batch at a time.

Duplicates are removed and splits are drawn by content alone: order and file names play no part.
"""

import hashlib
import itertools
import logging
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from study.config.corpus import CorpusSettings
from study.corpus.layouts import MAX_DOCUMENT_CHARACTERS, TooLong
from study.corpus.planted import PIECES, planted_name
from study.corpus.readers import Reader
from study.corpus.sentences import clean, split_sentences
from study.corpus.sources import MIN_DOCUMENTS, MIN_PER_SPLIT, CorpusSource
from study.corpus.store import SPLITS, describe_loss, write_manifest
from study.corpus.vocabulary import (
    LostCharacters,
    SentenceEncoder,
    Vocabulary,
    adopt,
    lower_cases,
    refuse_lower_casing,
    train_wordpiece,
    whole_words,
)
from study.errors import StudyError

MANY_LOST = 0.01  # of the characters, or of the tokens
MANY_CAPITALISED = 0.01  # of the pieces
PROGRESS_BATCHES = 100
BATCH_CHARACTERS = 2_000_000
PROGRESS_DOCUMENTS = 200_000
KEY = np.dtype([("order", ">u8"), ("lot", ">u8"), ("spelling", ">u8")])

log = logging.getLogger(__name__)


def write_store(source: CorpusSource, settings: CorpusSettings, folder: Path) -> None:
    """Write a whole store into a new folder."""
    given = adopt(settings.tokenizer) if settings.tokenizer else None  # first, so that a bad name fails early
    if given and settings.cased:
        refuse_lower_casing(given.tokenizer, settings.tokenizer)
    documents = Documents(source, settings, folder / "scratch")
    vocabulary = given or _train(documents, settings)
    vocabulary.save(folder / "tokenizer")
    encoder, losses = SentenceEncoder(vocabulary), LostCharacters(vocabulary)
    writers = {
        name: _SplitWriter(folder / name, settings, encoder, losses, vocabulary.size) for name in SPLITS
    }
    for name, writer in writers.items():
        for number, batch in enumerate(documents.batches(name), 1):
            writer.add(batch)
            if number % PROGRESS_BATCHES == 0:
                log.info("Tokenized %s documents", f"{writer.totals['documents']:,}")
    summary = _summary(documents, writers, vocabulary, losses.summary())
    cut_from_running_text = documents.cut_from_running_text
    del documents  # unmaps the scratch table, which a network file system would not let go of
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    vocabulary.word_start().tofile(folder / "word_start.bin")
    writers["train"].token_counts.astype("<i8").tofile(folder / "token_counts.bin")
    write_manifest(
        folder,
        planted_name(settings.topic_strength) if settings.generated else source.name,
        hashlib.sha256(b"".join(each.content.digest() for each in writers.values())).hexdigest(),
        vocabulary.size,
        vocabulary.special,
        summary,
        cut_from_running_text=cut_from_running_text,
        topic_strength=settings.topic_strength if settings.generated else None,
    )


class Documents:
    """The distinct documents of a source, in their splits.

    They lie in a `datasets` table on disk. Memory holds a few numbers for each.
    """

    def __init__(self, source: CorpusSource, settings: CorpusSettings, scratch: Path) -> None:
        self._reader = Reader(source, settings, scratch)
        self._unwrap = settings.sentences == "auto"
        self._keys, self._lengths = bytearray(), bytearray()
        self._empty = 0
        self._table = self._gather(scratch)
        keys = np.frombuffer(self._keys, KEY)
        distinct = _distinct(keys)
        rows = distinct[: settings.max_documents or None]  # so even a small limit reads the whole source
        self.read = len(keys) + self._empty
        self.assumed = self._reader.assumed()
        self.cut_from_running_text = self._reader.layout == "running-text"
        self.dropped = {
            "empty": self._empty,
            "duplicate": len(keys) - len(distinct),
            "beyond_max_documents": len(distinct) - len(rows),
        }
        if len(rows) < MIN_DOCUMENTS:
            raise StudyError(self._too_few(source, len(rows)))
        self._rows = _assign(keys, rows, settings.held_out)

    def batches(self, split: str) -> Iterator[list[str]]:
        rows = self._rows[split]
        ends = np.cumsum(np.frombuffer(self._lengths, "<u4")[rows], dtype=np.int64)
        for chosen in np.split(rows, np.flatnonzero(np.diff(ends // BATCH_CHARACTERS)) + 1):
            yield self._table[chosen.tolist()]["text"]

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
        for number, (place, text) in enumerate(self._reader.documents(), 1):
            if len(text) > MAX_DOCUMENT_CHARACTERS:
                raise TooLong(place)
            if number % PROGRESS_DOCUMENTS == 0:
                log.info("Read %s documents", f"{number:,}")
            if document := clean(text, unwrap=self._unwrap):
                self._keys += _content_key(document)
                self._lengths += len(document).to_bytes(4, "little")
                yield {"text": document}
            else:
                self._empty += 1

    def _too_few(self, source: CorpusSource, count: int) -> str:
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
            f"The corpus {source.given} has {found}, and needs at least {MIN_DOCUMENTS}: "
            f"{MIN_PER_SPLIT} each for training, validation and test. {cause}"
            + "".join(f"\nAssumed: {note}" for note in self.assumed)
        )


def _content_key(document: str) -> bytes:
    """Two hashes that ignore case and spacing, and one that picks the same twin in any order of reading."""
    folded = document.casefold().replace(" ", "").replace("\n", "")
    exact = document.replace("\n", " ")
    return hashlib.sha256(folded.encode()).digest()[:16] + hashlib.sha256(exact.encode()).digest()[:8]


def _distinct(keys: np.ndarray) -> np.ndarray:
    """The row of one document for each content, in hash order."""
    order = np.lexsort((keys["spelling"], keys["lot"], keys["order"]))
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


def _train(documents: Documents, settings: CorpusSettings) -> Vocabulary:
    if settings.generated:  # the same at every strength
        documents.assumed.append(
            "The tokenizer has the generated words and no others, whatever corpus.vocab_size is."
        )
        return whole_words(PIECES, settings.cased)
    start = time.perf_counter()
    vocabulary = train_wordpiece(documents.batches("train"), settings.vocab_size, settings.cased)
    seconds = time.perf_counter() - start
    log.debug("Trained the tokenizer in %.1f s", seconds, extra={"training_seconds": seconds})
    return vocabulary


class _SplitWriter:
    """Appends batches of documents to the files of one split."""

    def __init__(
        self,
        folder: Path,
        settings: CorpusSettings,
        encoder: SentenceEncoder,
        losses: LostCharacters,
        vocab_size: int,
    ) -> None:
        self._folder, self._settings, self._encoder, self._losses = folder, settings, encoder, losses
        self._ends: dict[str, int] = {}
        self.content = hashlib.sha256()
        self.token_counts = np.zeros(vocab_size, np.int64)
        self.totals: Counter[str] = Counter()
        folder.mkdir()

    def add(self, batch: list[str]) -> None:
        documents, paragraph_starts = zip(*map(self._split, batch), strict=True)
        sentences = [sentence for document in documents for sentence in document]
        sizes = np.array([len(document) for document in documents])
        tokens, lengths = self._encoder(sentences)
        self._losses.add(sentences, tokens, lengths)
        self._append("tokens", tokens.tobytes())
        self._append_starts("sentence_starts", lengths)
        self._append_starts("document_starts", sizes)
        self._append("paragraph_starts", b"".join(map(bytes, paragraph_starts)))
        if self._folder.name != "train":
            texts = [sentence.encode() for sentence in sentences]
            self._append("texts", b"".join(texts))
            self._append_starts("text_starts", np.array([len(text) for text in texts]))
        self.content.update("".join("\n".join(document) + "\n\n" for document in documents).encode())
        self.token_counts += np.bincount(tokens, minlength=len(self.token_counts))
        self.totals.update(
            documents=len(documents),
            sentences=len(sentences),
            words=sum(document.count(" ") + document.count("\n") + 1 for document in batch),
            tokens=len(tokens),
            one_sentence_documents=int(np.sum(sizes == 1)),
        )

    def _split(self, document: str) -> tuple[list[str], list[bool]]:
        if self._settings.sentences == "auto":
            return split_sentences(document, self._settings.language)
        lines = document.split("\n")
        return lines, [True] + [False] * (len(lines) - 1)

    def _append_starts(self, name: str, lengths: np.ndarray) -> None:
        ends = np.cumsum(lengths) + self._ends.get(name, 0)
        self._append(name, (ends if name in self._ends else np.append(0, ends)).astype("<i8").tobytes())
        self._ends[name] = int(ends[-1])

    def _append(self, name: str, content: bytes) -> None:
        with (self._folder / f"{name}.bin").open("ab") as file:
            file.write(content)


def _summary(
    documents: Documents, writers: dict[str, _SplitWriter], vocabulary: Vocabulary, lost: dict[str, Any]
) -> dict[str, Any]:
    """What `study prepare` says of a store."""
    totals = sum((writer.totals for writer in writers.values()), Counter[str]())
    unknown = (
        sum(int(each.token_counts[vocabulary.special.unk]) for each in writers.values()) / totals["tokens"]
    )
    warnings = []
    if lost["characters"] and max(unknown, lost["share"]) > MANY_LOST:
        advice = "Raise corpus.vocab_size, or choose a corpus.tokenizer that knows this language."
        warnings.append(f"{describe_loss(lost)} {advice}")
    capitalised = sum(piece.istitle() and piece.isascii() for piece in vocabulary.tokenizer.get_vocab())
    if lower_cases(vocabulary.tokenizer) and capitalised > MANY_CAPITALISED * vocabulary.size:
        warnings.append(
            f"The tokenizer lower-cases its text, yet has {capitalised:,} capitalised pieces. To use them, "
            'put {"do_lower_case": false} in tokenizer_config.json in its folder.'
        )
    if totals["one_sentence_documents"] > totals["documents"] / 2:
        warnings.append(
            f"{totals['one_sentence_documents']:,} of {totals['documents']:,} documents have one "
            "sentence, and give no sentence pairs. If each line or row is a sentence, set corpus.layout to "
            "what separates documents; if sentences have no punctuation, set corpus.sentences=lines."
        )
    return {
        "documents_read": documents.read,
        "kept": {name: dict(writer.totals) for name, writer in writers.items()},
        "dropped": documents.dropped,
        "unknown_share": unknown,
        "lost": lost,
        "assumed": documents.assumed,
        "warnings": warnings,
    }
