"""Settings of the downstream tasks."""

from dataclasses import dataclass

from study.config.fields import setting


@dataclass(frozen=True)
class FinetuneSettings:
    tasks: tuple[str, ...] = setting((), "The tasks on which every run is fine-tuned.")


@dataclass(frozen=True)
class TaskSettings:
    """One task's data and recipe, under `tasks.NAME`."""

    train: str = setting("", "Training file or folder. Empty takes the task's Hub data set.")
    dev: str = setting("", "The file or folder whose scores are reported.")
