"""The three scales, as differences from the schema's defaults."""

from typing import Any

PAPER_TASKS = ("sst2", "mnli", "squad1", "squad2", "race")

SCALES: dict[str, dict[str, Any]] = {
    "demo": {"finetune.tasks": ("rotten-tomatoes",)},
    "small": {
        "model.layers": 4,
        "train.tokens": 12_000_000,
        "train.warmup": 0.02,
        "objective.pair_weight": 2.0,
        "finetune.tasks": PAPER_TASKS,
    },
    # BERT-base's recipe: 1M steps of 256 rows of 512 tokens.
    "base": {
        "corpus.vocab_size": 30_000,
        "corpus.held_out": 0.001,
        "input.max_length": 512,
        "objective.pair_weight": 1.0,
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
        "runtime.accumulate": 8,
        "runtime.checkpoint_seconds": 900.0,
    },
}
