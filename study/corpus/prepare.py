"""Finds or builds the store for some settings. Its folder is named after everything that decides its bytes.

Building goes through `sources` and `splits` (which files), `readers`, `table_reader`, `layouts` and
`separators` (their documents), `documents` (which are kept), `sentences`, `vocabulary` and `writer`.
`store` reads the result.
"""

import dataclasses
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from analysis.errors import NewerFormat
from analysis.records import GENERATED
from study.config.corpus import CorpusSettings
from study.corpus.checksums import changed_files, content, damaged_files, hash_of, withdraw_scores
from study.corpus.given_tokenizers import tokenizer_files
from study.corpus.hub import pinned
from study.corpus.planted import GENERATOR_VERSION
from study.corpus.sources import CorpusSource, source_of
from study.corpus.store import CONFIRMATION, MANIFEST, Corpus
from study.errors import StudyError
from study.files.atomic import PARTIAL_SUFFIX, locked
from study.files.text import visible_files
from study.versions import VERSIONS

log = logging.getLogger(__name__)

CORPORA = Path("corpora")


def prepare(settings: CorpusSettings, root: Path = CORPORA, *, verify: bool = False) -> Corpus:
    """The store for these settings, built anew if it is damaged. If it is sound, nothing heavy is imported.

    `verify` is for `study prepare`: it reads all of even a large store, and leaves the notes to its caller.
    """
    source = source_of(settings)
    folder = _folder(source, settings, root)
    corpus, fault = _open(folder, settings, verify)
    if corpus:
        if not corpus.confirmed or _holds_marks(corpus, source, settings):
            return _confirm(corpus, source, settings, folder)
        if not corpus.marks_sought and _read_from_files(source):
            with suppress(OSError):  # a workspace that cannot be written is only slower
                corpus.note_no_marks()
        return corpus
    if fault and not os.access(root, os.W_OK):
        raise StudyError(f"{folder} cannot be used: {fault}, and {root} cannot be written.")
    with locked(root):
        corpus, fault = _open(folder, settings, verify)  # another process may have built it meanwhile
        if fault:
            log.warning("%s is prepared again: %s.", folder, fault)
        if corpus:
            return corpus
        log.info("Preparing the corpus %s", source.name)
        with _built(source, settings, folder, root) as fresh:
            shutil.rmtree(folder, ignore_errors=True)  # a damaged copy
            return Corpus(fresh.rename(folder)) if verify else _install(fresh, folder)


def find_prepared(settings: CorpusSettings, root: Path = CORPORA) -> Corpus | None:
    """The store if it is there and sound, without building or confirming it. A missing source is an error."""
    source = source_of(settings)
    if not any(root.glob(f"{_label(source)}-*")):
        return None
    corpus = _open(_folder(source, settings, root), settings)[0]
    return None if corpus and _holds_marks(corpus, source, settings) else corpus


def stores_at_hand(workspace: Path = Path()) -> dict[str, Corpus]:
    """A workspace's sound stores by their digests, whatever settings made them."""
    found = {}
    for manifest in sorted((workspace / CORPORA).glob(f"[!.]*/{MANIFEST}")):
        with suppress(StudyError):  # it is not whole
            if not _damage(corpus := Corpus(manifest.parent)):
                found[corpus.digest] = corpus
    return found


def _damage(corpus: Corpus, *, thorough: bool = False) -> str:
    """The name of a damaged file, if any. Whoever finds one withdraws the scores that it may have spoilt."""
    if not (damaged := damaged_files(corpus, thorough=thorough)):
        return ""
    withdraw_scores(corpus, damaged)
    return damaged[0]


def _open(folder: Path, settings: CorpusSettings, verify: bool = False) -> tuple[Corpus | None, str]:
    """The store, or else what is wrong with the one that is there."""
    if not folder.exists():
        return None, ""
    try:
        corpus = Corpus(folder)
    except NewerFormat:
        raise
    except StudyError:
        return None, "it is not whole"
    if damaged := _damage(corpus, thorough=verify):
        return None, f"{damaged} is damaged"
    for repository, commit in corpus.summary.get("commits", {}).items():
        if commit != pinned(repository, settings.revision, otherwise=commit):
            return None, f"this workspace keeps to another commit of {repository}"
    # With a given tokenizer, both values of `cased` lead to one folder.
    if settings.tokenizer and settings.cased:
        from study.corpus.vocabulary import refuse_lower_casing

        refuse_lower_casing(corpus.tokenizer, settings.tokenizer)
    return corpus, ""


def _holds_marks(corpus: Corpus, source: CorpusSource, settings: CorpusSettings) -> bool:
    """Whether a store took its source's separators, headers or other splits' rows for training text."""
    if corpus.marks_sought or not (parts := _read_from_files(source)):
        return False
    from study.corpus.readers import Reader

    return any(Reader(part, settings).finds_marks() for part in parts)


def _read_from_files(source: CorpusSource) -> list[CorpusSource]:
    return [part for part in source.parts or [source] if part.kind in ("files", "saved")]


def _confirm(corpus: Corpus, source: CorpusSource, settings: CorpusSettings, folder: Path) -> Corpus:
    """Prepare an unconfirmed store again. Keep it if the bytes agree, and otherwise set it aside."""
    log.info("Reading %s once more, to confirm %s.", source.given, folder)
    if not os.access(folder, os.W_OK):
        with tempfile.TemporaryDirectory() as spare, _built(source, settings, folder, Path(spare)) as fresh:
            if changed := changed_files(folder, Corpus(fresh).checksums):
                raise StudyError(f"{folder} cannot be written, and {changed[0]} was misread or is damaged.")
        return corpus
    with locked(folder.parent):
        if (corpus := Corpus(folder)).confirmed and corpus.marks_sought:  # by another process
            return corpus
        with _built(source, settings, folder, folder.parent) as fresh:
            right = Corpus(fresh)
            if not (changed := changed_files(folder, right.checksums)):
                (fresh / MANIFEST).rename(folder / CONFIRMATION)
                return Corpus(folder)
            if (right.digest, right.tokenizer_digest) == (corpus.digest, corpus.tokenizer_digest):
                withdraw_scores(corpus, changed)
            aside = folder.rename(f"{folder}.until-{datetime.now():%Y%m%d-%H%M%S}")
            log.warning(
                f"{folder} is prepared again: {changed[0]} is not what {source.given} gives now, so it was "
                "misread or is damaged. Runs on other text no longer count as done. "
                f"The old store is now {aside}."
            )
            return _install(fresh, folder)


@contextmanager
def _built(source: CorpusSource, settings: CorpusSettings, folder: Path, place: Path) -> Iterator[Path]:
    """Write the store for `folder` in a scratch folder within `place`. The caller holds its lock."""
    from study.corpus.writer import write_store

    scratch = place / PARTIAL_SUFFIX
    shutil.rmtree(scratch, ignore_errors=True)  # the lock is ours, so whoever left this is dead
    try:
        write_store(source, settings, scratch)
        if _folder(source, settings, folder.parent) != folder:
            raise StudyError(f"{source.given} changed while it was being read. Run the command again.")
        for path in visible_files(scratch):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _install(fresh: Path, folder: Path) -> Corpus:
    """Move a new store into place, and say what was assumed in reading it."""
    corpus = Corpus(fresh.rename(folder))
    if corpus.generated:
        log.info(GENERATED)
    for note in corpus.summary["assumed"]:
        log.info("Assumed: %s", note)
    for warning in corpus.summary["warnings"]:
        log.warning("Warning: %s", warning)
    return corpus


def _folder(source: CorpusSource, settings: CorpusSettings, root: Path) -> Path:
    """The store's folder: the source's name, and a hash of the settings and of the files' content."""
    recipe = dataclasses.asdict(settings) | {"code": VERSIONS["corpus"]}
    del recipe["exclude"], recipe["sources"]
    if settings.near_duplicates == "keep":  # as before there was a choice
        del recipe["near_duplicates"]
    if not settings.separator:
        del recipe["separator"]
    if any(part.kind == "planted" for part in source.parts or [source]):
        recipe |= {"generator": GENERATOR_VERSION, "topic_strength": float(settings.topic_strength)}
    else:
        del recipe["topic_strength"]
    if source.parts:
        recipe["source"] = [[part.name, _text_of(part, root) or part.given] for part in source.parts]
    elif source.files:
        recipe["source"] = _text_of(source, root)
    if settings.tokenizer:
        del recipe["vocab_size"], recipe["cased"]
        if files := tokenizer_files(settings.tokenizer):
            recipe["tokenizer"] = content(files, root)
    return root / f"{_label(source)}-{hash_of(recipe)[:12]}"


def _text_of(source: CorpusSource, root: Path) -> list[object]:
    left_out = [path.name for path in (*sorted([*source.skipped, *source.other_splits]), *source.excluded)]
    return [content(source.files, root), left_out] if source.files else []


def _label(source: CorpusSource) -> str:
    return source.name.replace("/", "-")[:200]
