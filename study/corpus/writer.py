"""Builds a store: trains or adopts a tokenizer, and tokenizes the documents a batch at a time."""

import hashlib
import json
import logging
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from study.config.corpus import CorpusSettings
from study.corpus.documents import Document, Documents, SourcePart
from study.corpus.hub import pinned
from study.corpus.planted import PIECES, planted_name
from study.corpus.sources import CorpusSource
from study.corpus.store import SPLITS, describe_loss, write_manifest
from study.corpus.vocabulary import (
    LostCharacters,
    SentenceEncoder,
    Vocabulary,
    adopt,
    refuse_lower_casing,
    train_wordpiece,
    whole_words,
)
from study.errors import StudyError

MOST_UNKNOWN = 0.05  # of the tokens; [UNK] is easy to predict, so more would flatter every loss
PROGRESS_BATCHES = 100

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
    writers = {name: _SplitWriter(folder / name, vocabulary, encoder, losses) for name in SPLITS}
    counts = {name: [writers[name].write(documents, part) for part in documents.parts] for name in SPLITS}
    for part, trained in zip(documents.parts, counts["train"], strict=True):
        if (share := trained["unknown"] / trained["tokens"]) > MOST_UNKNOWN:
            raise StudyError(
                f"{part.source.given}: {share:.0%} of the training tokens would be unknown: "
                f"{describe_loss(losses.summary())} Raise corpus.vocab_size, or choose a corpus.tokenizer "
                "that knows this language."
            )
    summary = _summary(documents, settings, writers, losses.summary())
    summary["assumed"] += vocabulary.assumed
    content = b"".join(each.content.digest() for each in writers.values())
    if source.parts:
        summary["sources"] = {
            part.name: {name: counts[name][number]["documents"] for name in SPLITS}
            for number, part in enumerate(source.parts)
        }
        content += json.dumps(summary["sources"]).encode()
    cut_from_running_text = any(part.reader.is_running_text for part in documents.parts)
    del documents  # unmaps the scratch table, which a network file system would not let go of
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    vocabulary.word_start().tofile(folder / "word_start.bin")
    writers["train"].token_counts.astype("<i8").tofile(folder / "token_counts.bin")
    write_manifest(
        folder,
        planted_name(settings.topic_strength) if settings.generated else source.name,
        hashlib.sha256(content).hexdigest(),
        vocabulary.size,
        vocabulary.special,
        summary,
        cut_from_running_text=cut_from_running_text,
        topic_strength=settings.topic_strength if settings.generated else None,
    )


def _train(documents: Documents, settings: CorpusSettings) -> Vocabulary:
    if settings.generated:  # the same at every strength
        return whole_words(PIECES, settings.cased)
    start = time.perf_counter()
    vocabulary = train_wordpiece(documents.for_tokenizer(), settings.vocab_size, settings.cased)
    seconds = time.perf_counter() - start
    log.debug("Trained the tokenizer in %.1f s", seconds, extra={"training_seconds": seconds})
    return vocabulary


class _SplitWriter:
    """Appends batches of documents to the files of one split."""

    def __init__(
        self, folder: Path, vocabulary: Vocabulary, encoder: SentenceEncoder, losses: LostCharacters
    ) -> None:
        self._folder, self._encoder, self._losses = folder, encoder, losses
        self._unknown = vocabulary.special.unk
        self._ends: dict[str, int] = {}
        self.content = hashlib.sha256()
        self.token_counts = np.zeros(vocabulary.size, np.int64)
        self.totals: Counter[str] = Counter()
        folder.mkdir()

    @property
    def unknown(self) -> int:
        return int(self.token_counts[self._unknown])

    def write(self, documents: Documents, part: SourcePart) -> Counter[str]:
        """Append one source's documents, and count what they add."""
        before = self.totals + Counter(unknown=self.unknown)
        for number, batch in enumerate(documents.sentences(part, self._folder.name), 1):
            self._add(batch)
            if number % PROGRESS_BATCHES == 0:
                log.info("Tokenized %s documents", f"{self.totals['documents']:,}")
        return self.totals + Counter(unknown=self.unknown) - before

    def _add(self, batch: list[Document]) -> None:
        texts, documents, paragraph_starts = zip(*batch, strict=True)
        sentences = [sentence for document in documents for sentence in document]
        sizes = np.array([len(document) for document in documents])
        tokens, lengths = self._encoder(sentences)
        self._losses.add(sentences, tokens, lengths)
        self._append("tokens", tokens.tobytes())
        self._append_starts("sentence_starts", lengths)
        self._append_starts("document_starts", sizes)
        self._append("paragraph_starts", b"".join(map(bytes, paragraph_starts)))
        if self._folder.name != "train":
            spelt = [sentence.encode() for sentence in sentences]
            self._append("texts", b"".join(spelt))
            self._append_starts("text_starts", np.array([len(each) for each in spelt]))
        self.content.update("".join("\n".join(document) + "\n\n" for document in documents).encode())
        self.token_counts += np.bincount(tokens, minlength=len(self.token_counts))
        self.totals.update(
            documents=len(documents),
            sentences=len(sentences),
            words=sum(text.count(" ") + text.count("\n") + 1 for text in texts),
            tokens=len(tokens),
            one_sentence_documents=int(np.sum(sizes == 1)),
        )

    def _append_starts(self, name: str, lengths: np.ndarray) -> None:
        ends = np.cumsum(lengths) + self._ends.get(name, 0)
        self._append(name, (ends if name in self._ends else np.append(0, ends)).astype("<i8").tobytes())
        self._ends[name] = int(ends[-1])

    def _append(self, name: str, content: bytes) -> None:
        with (self._folder / f"{name}.bin").open("ab") as file:
            file.write(content)


def _summary(
    documents: Documents, settings: CorpusSettings, writers: dict[str, _SplitWriter], lost: dict[str, Any]
) -> dict[str, Any]:
    """What `study prepare` says of a store."""
    totals = sum((writer.totals for writer in writers.values()), Counter[str]())
    assumed = [
        f"{part.source.name}: {note}" if settings.sources else note
        for part in documents.parts
        for note in part.assumed()
    ]
    if settings.generated and not settings.tokenizer:
        assumed.append("The tokenizer has the generated words and no others, whatever corpus.vocab_size is.")
    from_hub = [part.source.given for part in documents.parts if part.source.kind == "hub"]
    warnings = []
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
        "commits": {name: pinned(name, settings.revision) for name in from_hub},
        "unknown_share": sum(each.unknown for each in writers.values()) / totals["tokens"],
        "lost": lost,
        "assumed": assumed,
        "warnings": warnings,
    }
