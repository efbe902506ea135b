"""Writes the token store in one pass over the documents, a batch at a time."""

import dataclasses
import hashlib
import logging
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from study.config.corpus import CorpusSettings
from study.corpus.documents import Documents
from study.corpus.losses import Losses
from study.corpus.planted import PIECES, planted_name
from study.corpus.sentences import split_sentences
from study.corpus.sources import CorpusSource
from study.corpus.store import CORPUS_VERSION, MANIFEST, READER_REVISION, SPLITS, describe_loss
from study.corpus.vocabulary import (
    SentenceEncoder,
    Vocabulary,
    adopt,
    lower_cases,
    refuse_lower_casing,
    train_wordpiece,
    whole_words,
)
from study.files.atomic import write_json
from study.files.text import file_digest, visible_files

logger = logging.getLogger(__name__)

MANY_LOST = 0.01  # of the characters, or of the tokens
MANY_CAPITALISED = 0.01  # of the pieces
PROGRESS_BATCHES = 100


def write_store(source: CorpusSource, settings: CorpusSettings, folder: Path) -> None:
    given = adopt(settings.tokenizer) if settings.tokenizer else None  # first, so that a bad name fails early
    if given and settings.cased:
        refuse_lower_casing(given.tokenizer, settings.tokenizer)
    documents = Documents(source, settings, folder / "scratch")
    vocabulary = given or _train(documents, settings)
    vocabulary.save(folder / "tokenizer")
    encoder, losses = SentenceEncoder(vocabulary), Losses(vocabulary)
    writers = {
        name: _SplitWriter(folder / name, settings, encoder, losses, vocabulary.size) for name in SPLITS
    }
    for name, writer in writers.items():
        for number, batch in enumerate(documents.batches(name), 1):
            writer.add(batch)
            if number % PROGRESS_BATCHES == 0:
                logger.info("Tokenized %s documents", f"{writer.totals['documents']:,}")
    summary = _summary(documents, writers, vocabulary, losses.summary())
    cut_from_running_text = documents.cut_from_running_text
    del documents  # unmaps the scratch table, which a network file system would not let go of
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    vocabulary.word_start().tofile(folder / "word_start.bin")
    writers["train"].token_counts.astype("<i8").tofile(folder / "token_counts.bin")
    files = {file.relative_to(folder).as_posix(): file for file in visible_files(folder)}
    manifest = {
        "format_version": CORPUS_VERSION,
        "reader_revision": READER_REVISION,
        "name": source.name,
        "digest": hashlib.sha256(b"".join(each.content.digest() for each in writers.values())).hexdigest(),
        "tokenizer_digest": file_digest(folder / "tokenizer"),
        "vocab_size": vocabulary.size,
        "special": dataclasses.asdict(vocabulary.special),
        "summary": summary,
        "cut_from_running_text": cut_from_running_text,
        "files": {name: file.stat().st_size for name, file in files.items()},
        "checksums": {name: file_digest(file) for name, file in files.items()},
    }
    if settings.generated:
        manifest |= {"name": planted_name(settings.topic_strength), "topic_strength": settings.topic_strength}
    write_json(folder / MANIFEST, manifest, indent=2)


def _train(documents: Documents, settings: CorpusSettings) -> Vocabulary:
    if settings.generated:  # the same at every strength
        documents.assumed.append(
            "The tokenizer has the generated words and no others, whatever corpus.vocab_size is."
        )
        return whole_words(PIECES, settings.cased)
    start = time.perf_counter()
    vocabulary = train_wordpiece(documents.batches("train"), settings.vocab_size, settings.cased)
    seconds = time.perf_counter() - start
    logger.debug("Trained the tokenizer in %.1f s", seconds, extra={"training_seconds": seconds})
    return vocabulary


class _SplitWriter:
    def __init__(
        self,
        folder: Path,
        settings: CorpusSettings,
        encoder: SentenceEncoder,
        losses: Losses,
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
