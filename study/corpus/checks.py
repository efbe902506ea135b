"""Whether a store can be trusted: that its bytes are those written, and that its source was read rightly."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from study.config.corpus import CorpusSettings
from study.corpus.shards import are_cut_by_bytes, documents_run_on, group_shards
from study.corpus.sources import CorpusSource
from study.corpus.store import READER_REVISION, SPLITS, Corpus
from study.files.tables import table_format
from study.files.text import encoding_of, file_digest

CHECKED = f".read-as-revision-{READER_REVISION}"  # left in an older store that has passed
GLIMPSED_TOKENS = 32
CHUNK = 1 << 22

_passed_but_read_only: set[Path] = set()


def damage(corpus: Corpus, *, thorough: bool) -> str:
    """The name of a damaged file, if any. Unless thorough, this reads a few tokens whatever the size."""
    tokens = corpus.split("train").tokens
    if np.isin(tokens[np.linspace(0, len(tokens) - 1, GLIMPSED_TOKENS, dtype=int)], _reserved(corpus)).any():
        return "train/tokens.bin"
    if not thorough:
        return ""
    changed = (
        name for name, digest in corpus.checksums.items() if file_digest(corpus.folder / name) != digest
    )
    return next(changed if corpus.checksums else _inconsistent_files(corpus), "")


def _reserved(corpus: Corpus) -> list[int]:
    """The ids that no text yields. Zero is nearly always one of them."""
    special = corpus.special
    return list({special.pad, special.cls, special.sep, special.mask} - {special.unk})


def _inconsistent_files(corpus: Corpus) -> Iterator[str]:
    """The first release wrote no checksums, but its files must agree with one another."""
    if file_digest(corpus.tokenizer_folder) != corpus.tokenizer_digest:
        yield "tokenizer"
    if not corpus.word_start[_reserved(corpus)].all():
        yield "word_start.bin"
    for name in SPLITS:
        split, size = corpus.split(name), corpus.vocab_size
        counts = np.zeros(size + 1, np.int64)
        for start in range(0, len(split.tokens), CHUNK):
            ids = np.minimum(split.tokens[start : start + CHUNK].astype(np.int64), size)
            counts += np.bincount(ids, minlength=size + 1)
        if counts[[*_reserved(corpus), size]].any():
            yield f"{name}/tokens.bin"
        if name == "train" and not np.array_equal(counts[:size], corpus.token_counts):
            yield "train/tokens.bin or token_counts.bin"
        if not _are_offsets(split.sentence_starts, len(split.tokens)):
            yield f"{name}/sentence_starts.bin"
        if not _are_offsets(split.document_starts, len(split.sentence_starts) - 1):
            yield f"{name}/document_starts.bin"
        if (
            split.paragraph_starts is not None
            and not split.paragraph_starts[split.document_starts[:-1]].all()
        ):
            yield f"{name}/paragraph_starts.bin"
        try:
            if not all(text and "\0" not in text for text in split.texts or ()):
                yield f"{name}/texts.bin"
        except UnicodeError:
            yield f"{name}/texts.bin"


def _are_offsets(starts: np.ndarray, end: int) -> bool:
    return bool(starts[0] == 0 and starts[-1] == end and (starts[1:] > starts[:-1]).all())


def misreading(corpus: Corpus, source: CorpusSource, settings: CorpusSettings) -> str:
    """What an earlier reader got wrong in this store, if anything. A store that passes is not asked again."""
    mark = corpus.folder / CHECKED
    if corpus.reader_revision >= READER_REVISION or mark.exists() or mark in _passed_but_read_only:
        return ""
    fault = next(_faults_of_revision_1(corpus, source, settings), "")
    if not fault:
        try:
            mark.touch()
        except OSError:
            _passed_but_read_only.add(mark)
    return fault


def _faults_of_revision_1(corpus: Corpus, source: CorpusSource, settings: CorpusSettings) -> Iterator[str]:
    assumed = " ".join(corpus.summary["assumed"])
    files = source.files if source.kind == "files" else ()
    if "Windows-1252" in assumed:
        for path in files:
            encoding = "utf-8" if table_format(path) == "parquet" else encoding_of(path)
            if not encoding.startswith(("utf", "cp1252")):
                yield f"{path} was read as Windows-1252, and looks like {encoding}"
    for shards in group_shards(files) if settings.layout != "files" else ():
        if len(shards) > 1 and (
            are_cut_by_bytes(shards)
            or not table_format(shards[0], settings.encoding)
            and ("(files)" in assumed or documents_run_on(shards, settings.encoding))
        ):
            yield f"{shards[0]} and the shards after it were read as separate texts"
    if corpus.summary["unknown_share"] and not settings.tokenizer:
        from study.corpus.readers import Reader
        from study.corpus.vocabulary import has_long_runs

        texts: Iterable[str] = itertools.chain(*(corpus.split(name).texts or () for name in SPLITS))
        if files:  # the held-out part of a small corpus is too little to go by
            texts = (text for _, text in Reader(source, settings).documents())
        if has_long_runs(texts):
            yield "its long runs of letters without a space were lost to the unknown token"
