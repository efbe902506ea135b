"""The defaults of the three scales, as differences from the schema's, and the sizes of an encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

PAPER_TASKS = ("sst2", "mnli", "squad1", "squad2", "race")

SCALES: dict[str, dict[str, Any]] = {
    "demo": {"finetune.tasks": ("rotten-tomatoes",)},
    "small": {
        "model.layers": 4,
        "train.tokens": 12_000_000,
        "train.tokens_per_step": 6000,
        "train.warmup": 0.02,
        "objective.pair_weight": 1.0,
        "finetune.tasks": PAPER_TASKS,
    },
    # BERT-base's recipe: 1M steps of 256 rows of 512 tokens.
    "base": {
        "corpus.vocab_size": 30_000,
        "corpus.held_out": 0.001,
        "input.max_length": 512,
        "objective.pair_weight": 1.0,
        "objective.rtd.generator_width": 1 / 3,  # ELECTRA-Base's; the other scales have ELECTRA-Small's
        "model.shape": "classic",
        "model.layers": 12,
        "model.hidden_size": 768,
        "model.heads": 12,
        "model.pair_head": "cls",
        "model.dropout": 0.1,
        "train.tokens": 131_072_000_000,
        "train.tokens_per_step": 131_072,
        "train.optimizer": "adamw",
        "train.learning_rate": 1e-4,
        "train.beta2": 0.999,
        "train.warmup": 0.01,
        "train.decay": 0.99,
        "finetune.tasks": PAPER_TASKS,
        "finetune.pooling": "cls",
        "finetune.dropout": 0.1,
        "finetune.validation_examples": 5000,
        "finetune.validations": 10,
        "runtime.checkpoint_seconds": 900.0,
        "tuning.spaces": ("pretraining-base", "finetuning-base"),
    },
}

# The rungs of `model.size`, from the demo's encoder to BERT-base's. They are the same at every scale.
SIZE_SETTINGS = ("model.layers", "model.hidden_size", "model.heads")
SIZES = {"xs": (2, 64, 2), "s": (4, 128, 4), "m": (6, 256, 8), "l": (8, 512, 8), "xl": (12, 768, 12)}

# Fine-tuning recipes by scale and task; "*" is every task. They are no settings of the scale, so that a
# user's `finetune.learning_rate` beats them. A `max_length` here never exceeds the pretraining length.
_SMALL_RECIPES: dict[str, dict[str, float]] = {
    "*": {
        "learning_rate": 2e-3,
        "batch_size": 32,
        "epochs": 1,
        "warmup": 0.1,
        "max_length": 512,
        "stride": 64,
        "train_examples": 0,
        "eval_examples": 3000,
    },
    "rotten-tomatoes": {"epochs": 1.5},
    "mnli": {"train_examples": 30_000},
    "squad1": {"train_examples": 4000},
    "squad2": {"train_examples": 4000},
    "squad2-resplit": {"train_examples": 4000},
    "race": {"train_examples": 3000, "batch_size": 16},
    "kind=tagging": {"epochs": 6},  # in one pass, a small encoder learns little but the tag O
    **{name: {"epochs": 3} for name in ("cola", "mrpc", "stsb", "rte", "wnli")},
    **{name: {"train_examples": 30_000} for name in ("qqp", "qnli", "mnli-mismatched")},
}
# ALBERT's recipes, with its steps turned into epochs, and BERT's for any other task.
_PAPER_RECIPES: dict[str, dict[str, float]] = {
    "*": _SMALL_RECIPES["*"] | {"learning_rate": 2e-5, "epochs": 3, "stride": 128, "eval_examples": 0},
    "sst2": {"learning_rate": 1e-5, "epochs": 9.95, "warmup": 0.06},
    "mnli": {"learning_rate": 3e-5, "batch_size": 128, "epochs": 3.26},
    "squad1": {"learning_rate": 5e-5, "batch_size": 48, "epochs": 2, "max_length": 384},
    "squad2": {"learning_rate": 3e-5, "batch_size": 48},
    "squad2-resplit": {"learning_rate": 3e-5, "batch_size": 48},
    "race": {"epochs": 4.37, "warmup": 0.083},
}
_PAPER_RECIPES["mnli-mismatched"] = _PAPER_RECIPES["mnli"]
TASK_RECIPES = {"demo": _SMALL_RECIPES, "small": _SMALL_RECIPES, "base": _PAPER_RECIPES}


@dataclass(frozen=True)
class Defaults:
    """What a run gets where nobody says otherwise."""

    settings: Mapping[str, Any]  # over the schema's
    continued: Mapping[str, Any]  # where model.init names a checkpoint from elsewhere
    across_rows: Mapping[str, Any]  # where the pair loss compares rows with one another
    recipes: Mapping[str, Mapping[str, float]]  # by task


def defaults_of(scale: str) -> Defaults:
    return Defaults(
        SCALES[scale],
        # The rates that suit a random start would erase what the checkpoint knows.
        continued={"train.optimizer": "adamw", "train.learning_rate": 1e-4, "finetune.rate_by_width": True},
        # A micro-batch holds whole groups, so a large step needs several.
        across_rows={"train.pair_groups": 8 if scale == "base" else 1},
        recipes=TASK_RECIPES[scale],
    )
