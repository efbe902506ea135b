"""What a setting's absence means in stored data. No line here may ever change.

A run's name leaves out the settings that have these values, and so does a sweep's note of its defaults. They
are not the defaults, which are declared with the settings and are free to move. A new setting gets a line
here, with the value that runs had in effect before it existed, and so leaves every name alone.
"""

from collections.abc import Mapping
from typing import Any

# Settings of a pretraining that its record may lack. A new one goes here, and a record is read as having it.
FILLED_IN: dict[str, Any] = {
    "input.length_tries": 8,
    "input.segments": "together",
    "masking.shares": "80/10/10",
    "masking.final_rate": 0.0,
    "model.config": "",
    "model.encoder": "built-in",
    "train.decay_shape": "linear",
    "train.flops": 0.0,
    "train.mix": "",
    "train.branch_at": 0.0,
}
# Some of those apply only where another setting is not empty or 0. The rest apply to every pretraining.
GOES_WITH = {"masking.final_rate": "masking.rate", "train.decay_shape": "train.decay"}

# What each `model.shape` stands for. A part that is not named is its shape's.
PARTS = tuple(f"model.{name}" for name in ("ffn", "norm", "norm_position", "positions", "bias", "window"))
SHAPES: dict[str, dict[str, Any]] = {
    "compact": dict(zip(PARTS, ("relu", "layer", "pre", "mixed", True, 0), strict=True)),
    "classic": dict(zip(PARTS, ("gelu", "layer", "post", "learned", True, 0), strict=True)),
    "modern": dict(zip(PARTS, ("geglu", "layer", "pre", "rotary", False, 64), strict=True)),
}

ABSENT: dict[str, Any] = {
    **FILLED_IN,
    "seed": 0,
    "corpus.source": "movie-reviews",
    "corpus.sources": (),
    "corpus.text_column": "",
    "corpus.layout": "auto",
    "corpus.separator": "",
    "corpus.sentences": "auto",
    "corpus.language": "en",
    "corpus.exclude": (),
    "corpus.near_duplicates": "keep",
    "corpus.encoding": "",
    "corpus.subset": "",
    "corpus.split": "train",
    "corpus.revision": "",
    "corpus.tokenizer": "",
    "corpus.vocab_size": 4096,
    "corpus.cased": False,
    "corpus.max_documents": 0,
    "corpus.held_out": 0.05,
    "corpus.topic_strength": 1.0,
    "input.format": "segment-pair",
    "input.negatives": "random-document",
    "input.construction": "controlled",
    "input.boundaries": "all",
    "input.paragraphs": "ignored",
    "input.sop_fallback": True,
    "input.max_length": 128,
    "masking.unit": "token",
    "masking.rate": 0.15,
    "masking.schedule": "dynamic",
    "masking.copies": 1,
    "objective.token": "mlm",
    "objective.pair": "nsp",
    "objective.pair_weight": 3.0,
    "model.shape": "compact",
    "model.global_every": 3,
    "model.size": "none",
    "model.layers": 2,
    "model.hidden_size": 64,
    "model.heads": 2,
    "model.ffn_multiple": 4,
    "model.embedding_size": 0,
    "model.sharing": "none",
    "model.pair_head": "segments",
    "model.dropout": 0.0,
    "model.init": "",
    "train.tokens": 1500000,
    "train.tokens_per_step": 3000,
    "train.pair_groups": 1,
    "train.optimizer": "muon",
    "train.learning_rate": 0.003,
    "train.muon_learning_rate": 0.01,
    "train.beta2": 0.98,
    "train.weight_decay": 0.01,
    "train.warmup": 0.1,
    "train.decay": 0.4,
    "train.clip": 1.0,
    "train.cloze_rows": 4000,
    "probe.boundaries": 2000,
    "probe.negatives": ("random-document", "similar-document", "same-document", "swapped"),
    "probe.paragraphs": "ignored",
    "probe.interventions": (),
    "probe.speakers": 0,
    "probe.also": (),
    "probe.at": (),
    "probe.continuous": False,
    "probe.source": "",
    "probe.source_settings": (),
    "finetune.learning_rate": -1.0,
    "finetune.batch_size": -1,
    "finetune.epochs": -1.0,
    "finetune.warmup": -1.0,
    "finetune.max_length": -1,
    "finetune.stride": -1,
    "finetune.train_examples": -1,
    "finetune.eval_examples": -1,
    "finetune.tasks": (),
    "finetune.data": "",
    "finetune.pooling": "mean",
    "finetune.dropout": 0.0,
    "finetune.weight_decay": 0.01,
    "finetune.clip": 1.0,
    "finetune.validation_examples": 1000,
    "finetune.validations": 2,
    "finetune.repeats": 1,
    "finetune.rate_by_width": False,
    "report.margin": 1.0,
    "report.loss_margin": 0.02,
    "objective.clm-then-mlm.causal_share": 0.25,
    "objective.rtd.generator_width": 0.25,
    "objective.rtd.mask_share": 0.85,
    "objective.rtd.detection_weight": 50.0,
    "objective.contrastive.temperature": 0.1,
    "negatives.similar-document.search": "auto",
    "probes.minimal-pairs.source": "nyu-mll/blimp",
    "probes.minimal-pairs.paradigms": (),
    "probes.minimal-pairs.pairs": 0,
    "tasks.squad1.f1_by": "words",
    "tasks.squad2.f1_by": "words",
    "tasks.squad2-resplit.f1_by": "words",
}


def parts_of_its_shape(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that these settings' shape stands for. They are None where `model.init` brings its own."""
    return SHAPES.get(settings.get("model.shape") or "", dict.fromkeys(PARTS))


def goes_without_saying(key: str, value: Any) -> bool:
    """Whether leaving this setting out would mean the same value."""
    return key in ABSENT and ABSENT[key] == (tuple(value) if isinstance(value, list) else value)
