"""What a pretraining leaves on disk as it goes. Commands that never train read these, so torch comes late.

- A checkpoint is what it resumes from. The file is the SHA-256 of its content followed by that content. It is
  written atomically and loaded without executing anything, and the last two are kept.
- The heartbeat says how far it is. It lies among the checkpoints, and need not survive a crash.
- A trunk is the checkpoint at `train.branch_at` of a seed's control, from which every arm goes on.
- A snapshot holds its weights at a share of its steps, for `probe.at`. Snapshots are scored afterwards, so no
  measure can change the run.
"""

import contextlib
import hashlib
import io
import json
import logging
import pickle
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from analysis import migrations
from analysis.records import FORMAT_VERSION, parse, read_json
from study import registry
from study.config.identity import components
from study.config.schema import Config
from study.errors import NewerFormat, StudyError
from study.files.atomic import PARTIAL_SUFFIX, write_bytes
from study.formats.batches import step_count
from study.reads import Reading
from study.records import RUNS, Step, has_weights
from study.starts import by_content, weights_digest

CHECKPOINT_VERSION = 2
CHECKPOINTS = "checkpoints"
HEARTBEAT_FILE = "progress.json"
SNAPSHOTS = "snapshots"
TRUNKS = RUNS / "trunks"
_DIGEST_SIZE = 32

log = logging.getLogger(__name__)


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    import torch

    buffer = io.BytesIO()
    torch.save({"format_version": CHECKPOINT_VERSION, **state}, buffer)
    content = buffer.getvalue()
    path = checkpoint_path(folder, state["step"])
    write_bytes(path, hashlib.sha256(content).digest() + content)
    for old in [other for other in sorted(folder.glob("step-*.ckpt")) if other <= path][:-2]:
        old.unlink()


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:012d}.ckpt"


def latest_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The state in the last checkpoint that is whole."""
    for path in sorted(folder.glob("step-*.ckpt"), reverse=True):
        state = _read_checkpoint(path)
        if state is None:
            log.warning("%s is damaged; falling back to the checkpoint before it, or to the start.", path)
        elif state["format_version"] > CHECKPOINT_VERSION:
            raise NewerFormat(f"{path} was written by a newer release. Upgrade to resume it.")
        else:
            return migrations.checkpoint(state)
    return None


def _read_checkpoint(path: Path) -> dict[str, Any] | None:
    import torch

    stored = path.read_bytes()
    content = stored[_DIGEST_SIZE:]
    if hashlib.sha256(content).digest() != stored[:_DIGEST_SIZE]:
        return None
    try:
        return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError):
        return None


@dataclass(frozen=True)
class Heartbeat:
    step: int
    steps: int
    seconds: float  # spent on these steps, over all attempts
    losses: dict[str, float]  # each one's mean since the curve's last point
    curve: list[dict[str, int | float]]


def write_heartbeat(checkpoints: Path, heartbeat: Heartbeat) -> None:
    scratch = checkpoints / f".{HEARTBEAT_FILE}{PARTIAL_SUFFIX}"
    with contextlib.suppress(OSError):  # a view is not worth a run; a full disk fails the next checkpoint
        checkpoints.mkdir(parents=True, exist_ok=True)
        scratch.write_text(json.dumps({"format_version": FORMAT_VERSION, **vars(heartbeat)}))
        scratch.replace(checkpoints / HEARTBEAT_FILE)


def read_heartbeat(checkpoints: Path) -> Heartbeat | None:
    path = checkpoints / HEARTBEAT_FILE
    try:
        heartbeat: Heartbeat = parse(Heartbeat, read_json(path), path, "progress file")
    except (OSError, StudyError):
        return None
    return heartbeat


def step_at(config: Config, share: str) -> int:
    """The optimizer step after which the snapshot at this share of the run is taken."""
    return round(float(share) * step_count(config))


def share_of(stage: Step) -> str:
    """The share of the run whose snapshot a stage scores. Empty if it scores the finished run."""
    return str(stage.settings.get("probe.at", ""))


def weights_for(stage: Step) -> Path:
    """The folder whose model/ a probe or a task reads."""
    return stage.path.parent / SNAPSHOTS / share if (share := share_of(stage)) else stage.path.parent


def reading_of(config: Config) -> Reading:
    """What a pretraining reads beside its corpus: its plugins' files, and the weights that it starts from."""
    init = config.model.init
    weights = {f"the weights of {by_content(init)}": weights_digest(init)} if init else {}
    used = dict.fromkeys([*components(config), *components(config.trunk or config)])
    return replace(registry.reading(used, config.components), known=weights)


def start_over_if_changed(reading: Reading, run: Path) -> None:
    """Remove the checkpoints of an interrupted run if something that it had read has changed since."""
    saved = latest_checkpoint(run / CHECKPOINTS) if reading.plugins or reading.known else None
    if not saved:
        return
    if changed := reading.changed(saved.get("read")):
        log.info("%s starts over, since %s has changed.", run, min(changed))
        shutil.rmtree(run / CHECKPOINTS)
    else:
        reading.resume(saved.get("read", {}))


def start_over_if_past(shares: Collection[str], config: Config, run: Path) -> None:
    """Remove the checkpoints of a run that was interrupted beyond a share for which it has no snapshot."""
    lacking = [share for share in shares if not has_weights(run / SNAPSHOTS / share)]
    if not (lacking or (run / SNAPSHOTS).exists()):
        return
    reached = (latest_checkpoint(run / CHECKPOINTS) or {}).get("step", 0)
    if passed := [share for share in lacking if step_at(config, share) <= reached]:
        log.info("%s is past probe.at=%s, so it starts over.", run, passed[0])
        shutil.rmtree(run / CHECKPOINTS)
    if passed or not reached:  # on a GPU, a second attempt does not repeat the first bit for bit
        shutil.rmtree(run / SNAPSHOTS, ignore_errors=True)


def discard_snapshots(run: Path, shares: Iterable[str]) -> None:
    """Remove the snapshots at these shares. Others stay, since an interrupted sweep may still need them."""
    for share in shares:
        shutil.rmtree(run / SNAPSHOTS / share, ignore_errors=True)
    with contextlib.suppress(OSError):
        (run / SNAPSHOTS).rmdir()
