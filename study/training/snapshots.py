"""Where and when a run leaves its weights for `probe.at`. Planning imports this, so it does without torch.

Training only writes them out. They are scored afterwards, so no measure can change the run.
"""

import contextlib
import shutil
from collections.abc import Iterable
from pathlib import Path

from study.config.schema import Config
from study.formats.batches import step_count
from study.records import Step

SNAPSHOTS = "snapshots"


def step_at(config: Config, share: str) -> int:
    return round(float(share) * step_count(config))


def share_of(step: Step) -> str:
    """Empty for a step that scores the finished run."""
    return str(step.settings.get("probe.at", ""))


def weights_for(step: Step) -> Path:
    """The folder whose model/ a probe or a task reads."""
    return step.path.parent / SNAPSHOTS / share if (share := share_of(step)) else step.path.parent


def discard_snapshots(run: Path, shares: Iterable[str]) -> None:
    """Any others stay, since an interrupted sweep may still need them."""
    for share in shares:
        shutil.rmtree(run / SNAPSHOTS / share, ignore_errors=True)
    with contextlib.suppress(OSError):
        (run / SNAPSHOTS).rmdir()
