"""Checkpoints that are written atomically, checked when read, and loaded without executing anything.

A file is the SHA-256 of its content followed by that content. The last two are kept.
"""

import hashlib
import io
import logging
import pickle
from pathlib import Path
from typing import Any

import torch

from study.errors import StudyError
from study.files.atomic import write_bytes

CHECKPOINT_VERSION = 1
_DIGEST_SIZE = 32
log = logging.getLogger(__name__)


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format_version": CHECKPOINT_VERSION, **state}, buffer)
    content = buffer.getvalue()
    path = folder / f"step-{state['step']:012d}.ckpt"
    write_bytes(path, hashlib.sha256(content).digest() + content)
    for old in [other for other in sorted(folder.glob("step-*.ckpt")) if other <= path][:-2]:
        old.unlink()


def latest_checkpoint(folder: Path) -> dict[str, Any] | None:
    for path in sorted(folder.glob("step-*.ckpt"), reverse=True):
        state = _read(path)
        if state is None:
            log.warning("%s is damaged; falling back to the checkpoint before it, or to the start.", path)
        elif state["format_version"] > CHECKPOINT_VERSION:
            raise StudyError(f"{path} was written by a newer release. Upgrade to resume it.")
        else:
            return state
    return None


def _read(path: Path) -> dict[str, Any] | None:
    stored = path.read_bytes()
    content = stored[_DIGEST_SIZE:]
    if hashlib.sha256(content).digest() != stored[:_DIGEST_SIZE]:
        return None
    try:
        return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError):
        return None
