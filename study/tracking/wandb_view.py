"""A job's W&B run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def open_view(job: Any) -> Iterator[Any]:
    import wandb

    run = wandb.init(mode="offline", dir=job.folder, project=job.config.wandb.project, tags=job.sweeps)

    class View:
        def log_point(self, point: dict[str, float]) -> None:
            run.log(point)

    try:
        yield View()
    finally:
        run.finish()
