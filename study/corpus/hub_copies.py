"""What jobs need from the Hub, fetched by the checks before a launch, so that no job needs the network.

A data set's splits are kept in the workspace, at its pinned commit. Checkpoints stay in the Hub's own cache.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from study.corpus.hub import pinned
from study.files.atomic import PARTIAL_SUFFIX, locked
from study.starts import hub_snapshot

COPIES = Path("corpora", ".hub")
FETCHED = "STUDY_FETCHED"  # set in a launcher's jobs


def hub_split(repository: str, subset: str | None, split: str, *, whole: bool = False) -> Any:
    """One split as a `Dataset`. `whole` fetches all of the repository, for one of many small subsets."""
    import datasets

    if Path(repository).is_dir():
        return datasets.load_dataset(repository, subset, split=split)

    def load() -> Any:
        if whole:
            return datasets.load_dataset(str(_all_files(repository)), subset, split=split)
        return datasets.load_dataset(repository, subset, split=split, revision=pinned(repository))

    folder = _folder(repository) / quote(f"{subset or ''}@{split}", safe="@")
    if not (folder.exists() or os.access(Path(), os.W_OK)):  # a read-only copy starts no runs
        return load()
    return datasets.load_from_disk(_kept(folder, lambda scratch: load().save_to_disk(scratch)))


def hub_subsets(repository: str) -> list[str]:
    """The names of a data set's subsets. This fetches all of it."""
    import datasets

    return list(datasets.get_dataset_config_names(str(_all_files(repository))))


@contextlib.contextmanager
def cached_in_a_job() -> Iterator[None]:
    """In a job, the block takes checkpoints from the Hub's cache as they were at its launch."""
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = before or FETCHED in os.environ
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def saved_file(checkpoint: str, file: str) -> Path | None:
    """One file of a folder, or of a Hub name whose config was fetched, if it has that."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path: object = Path(checkpoint, file)
    if not Path(checkpoint).is_dir() and (snapshot := hub_snapshot(checkpoint)):
        path = try_to_load_from_cache(
            checkpoint, file, revision=snapshot.name
        )  # it also knows what is absent
        with contextlib.suppress(Exception):  # the Hub's client has many kinds
            path = path or hf_hub_download(checkpoint, file, revision=snapshot.name)
    return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None


def saved_json(checkpoint: str, file: str) -> Any:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return json.loads(path.read_bytes()) if (path := saved_file(checkpoint, file)) else None
    return None


def _all_files(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    def download(scratch: str) -> None:
        snapshot_download(repository, repo_type="dataset", revision=pinned(repository), local_dir=scratch)

    return Path(_kept(_folder(repository) / "files", download))


def _folder(repository: str) -> Path:
    return COPIES / f"{quote(repository.replace('/', '--'))}@{pinned(repository)}"


def _kept(folder: Path, write: Callable[[str], object]) -> str:
    """The folder, written once and whole."""
    if not folder.exists():
        scratch = folder.with_name(f".{folder.name}{PARTIAL_SUFFIX}")
        with locked(scratch):
            if not folder.exists():
                shutil.rmtree(scratch / "copy", ignore_errors=True)
                write(str(scratch / "copy"))
                (scratch / "copy").rename(folder)
    return str(folder)
