"""Finds or builds the store for some settings. Its folder is named after everything that decides its bytes.

Building goes through `sources` (which files), `readers` and `layouts` (their documents), `sentences`,
`vocabulary` and `writer`. `store` reads the result.
"""

import dataclasses
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from analysis.errors import NewerFormat
from analysis.records import GENERATED
from study.config.corpus import CorpusSettings
from study.corpus.indexes import remove_damaged
from study.corpus.planted import GENERATOR_VERSION
from study.corpus.sources import CorpusSource, locate
from study.corpus.store import CONFIRMATION, MANIFEST, Corpus, changed_file, damage
from study.errors import StudyError
from study.files.atomic import PARTIAL_SUFFIX, locked, write_json
from study.files.text import file_digest, visible_files
from study.versions import VERSIONS

log = logging.getLogger(__name__)

CORPORA = Path("corpora")
TOKENIZER_SUFFIXES = (".json", ".txt", ".model")
# Sources within both bounds are hashed on every look; larger ones only when a size or a time has changed.
QUICK_BYTES, QUICK_FILES = 100_000_000, 2000

_unconfirmable: set[Path] = set()  # stores on which this process has given up


def prepare(settings: CorpusSettings, root: Path = CORPORA, *, verify: bool = False) -> Corpus:
    """The store for these settings. If it exists, no thread starts and nothing heavy is imported.

    `verify` reads all of an existing store, to build it again if it is damaged.
    """
    source = locate(settings.source)
    folder = _folder(source, settings, root)
    if corpus := _open(folder, settings, verify)[0]:
        for path in remove_damaged(folder) if verify else ():
            log.warning("%s was damaged, and is built again when it is needed.", path)
        if not (corpus.confirmed or corpus.folder in _unconfirmable):
            return _confirm(corpus, source, settings, folder)
        return corpus
    with locked(root):
        corpus, fault = _open(folder, settings, verify)  # another process may have built it meanwhile
        if fault:
            log.warning("%s is prepared again: %s.", folder, fault)
        if corpus:
            return corpus
        log.info("Preparing the corpus %s", source.name)
        with _built(source, settings, folder) as fresh:
            shutil.rmtree(folder, ignore_errors=True)  # a damaged copy
            return _install(fresh, folder)


def find_prepared(settings: CorpusSettings, root: Path = CORPORA) -> Corpus | None:
    """The store if it is there, without building or confirming it. A missing source is an error."""
    source = locate(settings.source)
    if not any(root.glob(f"{_label(source)}-*")):
        return None
    return _open(_folder(source, settings, root), settings)[0]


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
    if damaged := damage(corpus, thorough=verify):
        return None, f"{damaged} is damaged"
    # With a given tokenizer, both values of `cased` lead to one folder.
    if settings.tokenizer and settings.cased:
        from study.corpus.vocabulary import refuse_lower_casing

        refuse_lower_casing(corpus.tokenizer, settings.tokenizer)
    return corpus, ""


def _confirm(corpus: Corpus, source: CorpusSource, settings: CorpusSettings, folder: Path) -> Corpus:
    """Prepare an unconfirmed store again. Keep it if the bytes agree, and otherwise set it aside."""
    try:
        with locked(folder.parent):
            if (corpus := Corpus(folder)).confirmed:  # by another process
                return corpus
            log.info("Reading %s once more, to confirm %s.", source.given, folder)
            with _built(source, settings, folder) as fresh:
                if not (changed := changed_file(folder, Corpus(fresh).checksums)):
                    (fresh / MANIFEST).rename(folder / CONFIRMATION)
                    return Corpus(folder)
                aside = folder.rename(f"{folder}.until-{datetime.now():%Y%m%d-%H%M%S}")
                log.warning(
                    f"{folder} is prepared again: {changed} is not what {source.given} gives now, so it was "
                    "misread or is damaged. Runs on other text no longer count as done. "
                    f"The old store is now {aside}."
                )
                return _install(fresh, folder)
    except (OSError, StudyError) as error:  # a read-only copy, or a source that is out of reach
        _unconfirmable.add(corpus.folder)
        log.warning(
            "%s is used as it is, but may hold misread text. It cannot be confirmed: %s", folder, error
        )
        return corpus


@contextmanager
def _built(source: CorpusSource, settings: CorpusSettings, folder: Path) -> Iterator[Path]:
    """Write the store for `folder` in a scratch folder beside it. The caller holds the lock."""
    from study.corpus.writer import write_store

    scratch = folder.with_name(PARTIAL_SUFFIX)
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
    if settings.generated:
        recipe |= {"generator": GENERATOR_VERSION, "topic_strength": float(settings.topic_strength)}
    else:
        del recipe["topic_strength"]
    if source.files:
        recipe["source"] = [
            _content(source.files, source.given, root),
            [path.name for path in source.skipped],
        ]
    if settings.tokenizer:
        del recipe["vocab_size"], recipe["cased"]
        if (local := Path(settings.tokenizer).expanduser()).is_dir():
            files = sorted(path for path in local.iterdir() if path.suffix in TOKENIZER_SUFFIXES)
            recipe["tokenizer"] = _content(files, settings.tokenizer, root)
    return root / f"{_label(source)}-{_hash(recipe)[:12]}"


def _label(source: CorpusSource) -> str:
    return source.name.replace("/", "-")


def _content(files: Sequence[Path], given: str, root: Path) -> str:
    """A hash of the files' names and bytes. For large ones, it is remembered by their sizes and times."""
    states = [path.stat() for path in files if path.is_file()]
    if len(files) <= QUICK_FILES and sum(state.st_size for state in states) <= QUICK_BYTES:
        return _hash_files(files)
    stamp = _hash([list(map(str, files)), [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states]])
    note = root / ".sources" / f"{_hash(given)[:12]}.json"
    with suppress(OSError, ValueError, KeyError):
        return str(json.loads(note.read_bytes())[stamp])
    digest = _hash_files(files)
    with suppress(OSError):  # a workspace that cannot be written is only slower
        write_json(note, {stamp: digest})
    return digest


def _hash_files(files: Sequence[Path]) -> str:
    return _hash([(path.name, file_digest(path)) for path in files])


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
