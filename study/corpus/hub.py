"""Keeps each Hub data set at the commit at which a workspace first read it.

The commits lie with the manifests, one file each, so that Git carries them to co-authors.
"""

import contextlib
import re
from pathlib import Path
from urllib.parse import quote

from analysis.records import FORMAT_VERSION, parse, read_json
from analysis.sweeps import MANIFESTS
from study.corpus.sources import loading
from study.files.atomic import write_json

PINS = MANIFESTS / "hub"
COMMIT = re.compile(r"[0-9a-f]{40}")


def pinned(repository: str, revision: str = "", *, otherwise: str = "") -> str:
    """The commit that a branch or tag stands for here. The first call takes `otherwise`, or asks the Hub."""
    if commit := recorded(repository, revision):
        return commit
    commit = otherwise or _ask(repository, revision)
    with contextlib.suppress(OSError):  # a read-only copy starts no runs
        pin = {"format_version": FORMAT_VERSION, "repository": repository, "commit": commit}
        write_json(_file(repository, revision), pin, indent=1)
    return commit


def recorded(repository: str, revision: str = "") -> str:
    """The pinned commit, or nothing if there is none yet. This needs no network."""
    if COMMIT.fullmatch(revision):
        return revision
    file = _file(repository, revision)
    return parse(str, read_json(file).get("commit"), file, "commit") if file.exists() else ""


def _ask(repository: str, revision: str) -> str:
    import huggingface_hub

    # Offline, this fails at once, while datasets retries.
    with loading(f"There is no file or folder {repository}, and it cannot be read as a Hub data set"):
        return str(huggingface_hub.dataset_info(repository, revision=revision or None, timeout=10).sha)


def _file(repository: str, revision: str) -> Path:
    return PINS / f"{quote(repository.replace('/', '--'))}@{quote(revision or 'main', safe='')}.json"
