"""Settings of the downstream tasks."""

from dataclasses import dataclass
from typing import Any

from study.config.fields import setting

UNSET = -1


def _by_task(kind: type, help: str, maximum: float | None = None) -> Any:
    return setting(kind(UNSET), f"{help} -1 leaves it to the scale and task.", minimum=UNSET, maximum=maximum)


@dataclass(frozen=True)
class RecipeSettings:
    """What may differ between tasks. `tasks.NAME.X` beats `finetune.X` beats the scale."""

    learning_rate: float = _by_task(float, "Peak rate of AdamW.")
    batch_size: int = _by_task(int, "Rows in a step; for RACE, questions.")
    epochs: float = _by_task(float, "Passes over the training examples; in retrieval, 0 trains nothing.")
    warmup: float = _by_task(float, "Share of the steps over which the rate rises; it then falls to 0.", 1)
    max_length: int = _by_task(int, "Tokens in a row, separators included.", 8192)
    stride: int = _by_task(
        int, "Tokens from the start of one window of a long text to the start of the next."
    )
    train_examples: int = _by_task(int, "Size of a fixed subset to train on; 0 takes all.")
    eval_examples: int = _by_task(int, "Size of a fixed subset of the reported split; 0 takes all.")


@dataclass(frozen=True)
class FinetuneSettings(RecipeSettings):
    tasks: tuple[str, ...] = setting((), "The tasks on which every run is fine-tuned.")
    data: str = setting("", "A folder with one folder for each task. Empty takes the Hub's data sets.")
    pooling: str = setting(
        "mean", "What the fresh pooler reads: the mean state, or the papers' `cls`.", choices=("mean", "cls")
    )
    dropout: float = setting(0.0, "Dropout in the encoder and before the head.", minimum=0, maximum=0.9)
    weight_decay: float = setting(0.01, "Decoupled decay of matrices.", minimum=0)
    clip: float = setting(1.0, "Largest global gradient norm. 0 does not clip.", minimum=0)
    validation_examples: int = setting(
        1000, "Size of the validation slice, which takes at most a tenth of the training set.", minimum=1
    )
    validations: int = setting(
        2, "Evenly spaced scorings of the validation slice; the best one's weights are kept.", minimum=1
    )
    rate_by_width: bool = setting(
        False,
        "Fit the scale's learning rate to the encoder's width. It is on with `model.init` or `model.config`.",
    )
    repeats: int = setting(1, "Fine-tunings of one run, averaged for each example.", minimum=1, maximum=100)


@dataclass(frozen=True)
class TaskSettings(RecipeSettings):
    """One task's data and recipe, under `tasks.NAME`."""

    train: str = setting("", "Training file or folder. Empty looks in `finetune.data`, or on the Hub.")
    dev: str = setting(
        "", "The file or folder whose scores are reported. Without one, your own task holds out a fifth."
    )
    title: str = setting("", "The name that tables print.")
    encoding: str = setting("", "Of its files and of predictions for it, such as cp1250. Empty guesses it.")
    kind: str = setting(
        "auto",
        "What a task of your own is; `auto` goes by the training file, but never finds retrieval.",
        choices=("auto", "classification", "regression", "tagging", "retrieval"),
    )
    text_column: str = setting(
        "", "The column of the text: its name, or without a header its number from 1. Empty finds it."
    )
    pair_column: str = setting("", "The column of a second text, if there is one.")
    label_column: str = setting("", "The column of the label. Empty finds it.")
    id_column: str = setting("", "The column that names an example. Empty numbers the rows from 0.")
    group_column: str = setting("", "Rows with one value here stay in one split, and count as one cluster.")
    labels: tuple[str, ...] = setting(
        (),
        "The labels allowed, or the names of numbered tags in order. Empty takes those of the training file.",
    )
