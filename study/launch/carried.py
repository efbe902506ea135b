"""What DVC carries between workspaces: records/, a copy of the records, and weights/, on request.

DVC may replace or delete an output, so runs/ is none. Taking in only adds to runs/, and takes a file once, so
that what its user removes is redone and does not come back. weights/ is no output of the pipeline either, so
`dvc pull dvc.yaml` fetches the results without it.
"""

import contextlib
import gzip
import hashlib
import logging
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from analysis.records import FORMAT_VERSION, compressed, parse, read_json, stored, stored_bytes
from analysis.sweeps import read_manifests, read_sweeps
from study.corpus.prepare import CORPORA
from study.errors import StudyError
from study.files.atomic import PARTIAL_SUFFIX, locked, write_bytes, write_json
from study.records import PRETRAIN_RECORD, RECORD_NAME, RUNS, find_run, has_weights, is_finished

RECORDS, WEIGHTS = Path("records"), Path("weights")
INDEX = RECORDS / "carried.json"
_TAKEN_RECORDS = RUNS / ".taken-records.json"  # the index as it was last seen
_TAKEN_WEIGHTS = RUNS / ".taken-weights.json"
_FOLDER = r"runs/\w[\w.-]*"
_RECORD = re.compile(rf"{_FOLDER}/(?:{RECORD_NAME})")
_LINK = re.compile(rf"{_FOLDER}/wandb\.json")
_LAUNCH = re.compile(r"runs/\.launches/\w[\w.-]*\.json")
_SEARCH = re.compile(r"runs/tuning/\w[\w.-]*/(?:search\.json|journal\.log)")

log = logging.getLogger(__name__)


def write_records() -> int:
    """Make records/ hold what the manifests list, and nothing else. Returns the number of records."""
    if RECORDS.exists() and not INDEX.exists() and (RECORDS.is_file() or any(RECORDS.iterdir())):
        raise StudyError(
            f"{RECORDS} is not from `dvc repro`, which would overwrite it. Give it another name."
        )
    with locked(RUNS):  # a stage outlives a `kill -9` of DVC, so the next one may meet it
        return _write_records()


def _write_records() -> int:
    if not INDEX.exists():  # first, so that a copy which is broken off is known to be ours
        _write_index(INDEX, {})
    index = {}
    for name, content in _contents():
        index[name] = _digest(content)
        if _carried(name) != content:
            write_bytes(_place(name), gzip.compress(content, mtime=0) if _RECORD.fullmatch(name) else content)
    wanted = {INDEX, *map(_place, index)}
    for path in sorted(RECORDS.rglob("*"), reverse=True):
        if not path.is_dir() and path not in wanted:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    for path in (_TAKEN_RECORDS, INDEX):
        _write_index(path, index)
    return sum(bool(_RECORD.fullmatch(name)) for name in index)


def take_in() -> None:
    """Copy into runs/ what `dvc pull` or `dvc checkout` has brought since the last look."""
    _share_with_the_workspace()
    if INDEX.is_file():
        _take_in_records()
    _take_in_weights()


def _share_with_the_workspace() -> None:
    """In the copy that `dvc exp run --temp` or `--queue` makes and deletes, link to the workspace's work."""
    here, root = Path.cwd(), Path(os.environ.get("DVC_ROOT", "")).resolve()
    if not here.is_relative_to(root / ".dvc/tmp"):
        return
    copy = next(folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir())
    for link in (RUNS, CORPORA):
        if not link.exists():
            (theirs := root / here.relative_to(copy) / link).mkdir(parents=True, exist_ok=True)
            link.symlink_to(theirs)


def _take_in_records() -> None:
    index, before = _read_index(INDEX), _read_index(_TAKEN_RECORDS) if _TAKEN_RECORDS.exists() else {}
    taken = {name: digest for name, digest in index.items() if before.get(name) == digest}
    broken = []
    for name in sorted(index.keys() - taken.keys()):
        content = _carried(name)
        if content is None or _digest(content) != index[name]:
            broken.append(_place(name))
            continue
        _take(name, content)
        taken[name] = index[name]
    if broken:
        log.warning(
            "%s is missing or damaged%s, so its work does not count as done. `dvc pull --force` restores it.",
            broken[0],
            f", with {len(broken) - 1:,} more" if len(broken) > 1 else "",
        )
    if taken != before:
        _write_index(_TAKEN_RECORDS, taken)


def _contents() -> Iterator[tuple[str, bytes]]:
    """The path and bytes of each file that records/ should hold."""
    from study.launch.launches import LAUNCHES
    from study.tracking.publish import public_links, records_of

    manifests = read_manifests()
    records, _ = records_of(manifests.values())
    launches = [LAUNCHES / path.name for path in manifests]
    searches = [path for path in RUNS.glob("tuning/*/*") if _SEARCH.fullmatch(path.as_posix())]
    others = filter(Path.exists, [*launches, *searches])
    for path in (*manifests, *records, *others):
        yield path.as_posix(), stored_bytes(path)
    # No stage depends on these, so those that `study sync` adds later need `dvc repro --force`.
    for path, content in public_links({path.parent for path in records}, offline=True):
        yield path.as_posix(), content


def _take(name: str, content: bytes) -> None:
    """Put one carried file into runs/, unless this workspace has finished its own. Git brings manifests."""
    path = Path(name)
    if _RECORD.fullmatch(name):
        if not is_finished(path):
            write_bytes(compressed(path), _place(name).read_bytes())
            path.unlink(missing_ok=True)  # a failed record would hide this one
    elif _LINK.fullmatch(name):
        if not (path.exists() and read_json(path).get("name")):  # only a run that was logged here has one
            write_bytes(path, content)
    elif _LAUNCH.fullmatch(name):
        write_bytes(path, content)
    elif _SEARCH.fullmatch(name):
        if path.suffix == ".log":
            _join_journal(_place(name), path)
        elif not path.exists():
            write_bytes(path, content)


def _join_journal(arriving: Path, journal: Path) -> None:
    """Take the longer tuning journal, or where both have grown, add each arm's search that ours lacks."""
    with locked(journal.parent):
        ours, theirs = journal.read_bytes() if journal.exists() else b"", arriving.read_bytes()
        if theirs.startswith(ours):
            write_bytes(journal, theirs)
        elif not ours.startswith(theirs):
            import optuna
            from optuna.storages.journal import JournalFileBackend, JournalStorage

            write_bytes(journal, ours[: ours.rfind(b"\n") + 1])  # a kill may have cut its last line short
            source, target = (JournalStorage(JournalFileBackend(str(path))) for path in (arriving, journal))
            for name in sorted({*optuna.get_all_study_names(source)} - {*optuna.get_all_study_names(target)}):
                optuna.copy_study(from_study_name=name, from_storage=source, to_storage=target)


def _place(name: str) -> Path:
    return compressed(RECORDS / name) if _RECORD.fullmatch(name) else RECORDS / name


def _carried(name: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error):
        return stored_bytes(_place(name))
    return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read_index(path: Path) -> dict[str, str]:
    return dict(parse(dict[str, str], read_json(path).get("files"), path, "index of records"))


def _write_index(path: Path, files: dict[str, str]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, "files": dict(sorted(files.items()))}, indent=1)


def write_weights(names: Sequence[str]) -> list[Path]:
    """Add to weights/ those of the named runs, or else of all that a sweep lists. Returns the runs."""
    listed = {Path(run.folder) for manifest in read_sweeps() for run in manifest.runs}
    runs = [_run_with_weights(name) for name in names] or [
        run for run in sorted(listed) if stored(run / PRETRAIN_RECORD).exists() and has_weights(run)
    ]
    if not runs:
        raise StudyError("No run of a sweep has weights here. Run `dvc repro`, or name a run.")
    for run in runs:
        if not (_is_one_run(run, WEIGHTS / run.name) and has_weights(WEIGHTS / run.name)):
            _copy_run(run, WEIGHTS / run.name)
    _note_taken_weights(_taken_weights() | {run.name for run in runs})
    return runs


def _take_in_weights() -> None:
    """Put weights beside the very record that they were trained with: machines round differently."""
    before = _taken_weights()
    taken = set()
    for carried in (path.parent for path in WEIGHTS.glob(f"*/{PRETRAIN_RECORD}")):
        run = RUNS / carried.name
        if carried.name not in before:
            if not (_is_one_run(run, carried) and has_weights(carried)):
                continue
            if not has_weights(run):
                with locked(run):
                    _copy_run(carried, run)
        taken.add(carried.name)
    if taken != before:
        _note_taken_weights(taken)


def _run_with_weights(name: str) -> Path:
    run = find_run(name)
    if run is None or not has_weights(run):
        raise StudyError(
            f"'{name}' is not a finished run that has its weights. `study status` lists the runs."
        )
    return run


def _is_one_run(first: Path, second: Path) -> bool:
    records = [folder / PRETRAIN_RECORD for folder in (first, second)]
    return all(stored(path).exists() for path in records) and len({*map(stored_bytes, records)}) == 1


def _copy_run(source: Path, target: Path) -> None:
    """Copy a run's record and weights, in an order that never leaves weights beside another's record."""
    scratch = target / f".model{PARTIAL_SUFFIX}"
    for folder in (scratch, target / "model"):
        shutil.rmtree(folder, ignore_errors=True)
    for name in (PRETRAIN_RECORD, "config.json"):
        if stored(source / name).exists():
            write_bytes(target / name, stored_bytes(source / name))
    shutil.copytree(source / "model", scratch, copy_function=shutil.copyfile)
    scratch.rename(target / "model")


def _taken_weights() -> set[str]:
    return set(read_json(_TAKEN_WEIGHTS).get("runs", ())) if _TAKEN_WEIGHTS.exists() else set()


def _note_taken_weights(names: set[str]) -> None:
    write_json(_TAKEN_WEIGHTS, {"format_version": FORMAT_VERSION, "runs": sorted(names)}, indent=1)
