"""How settings depend on one another: what follows from what, and what cannot go together."""

from collections.abc import Mapping
from typing import Any

from study import registry
from study.config.scales import CONTINUED_PRETRAINING
from study.config.schema import FIELDS, Config
from study.errors import StudyError

_BUILT_IN_PAIRED = {
    "segment-pair": True,
    "sentence-pair": True,
    "full-sentences": False,
    "doc-sentences": False,
}


def is_paired(format_name: str) -> bool:
    if format_name in _BUILT_IN_PAIRED:
        return _BUILT_IN_PAIRED[format_name]
    return bool(registry.load("formats", format_name).paired)


def complete(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what follows from the given values, so that equal runs get equal settings."""
    values: dict[str, Any] = {key: field.default for key, field in FIELDS.items()} | dict(defaults)
    values |= (CONTINUED_PRETRAINING if given.get("model.init") else {}) | dict(given)
    if not is_paired(values["input.format"]):
        if given.get("objective.pair", "none") != "none":
            raise StudyError(
                f"objective.pair={given['objective.pair']} is impossible with input.format="
                f"{values['input.format']}, whose rows are not pairs. Use objective.pair=none."
            )
        values["objective.pair"] = "none"
    if values["objective.pair"] == "sop":
        if given.get("input.negatives", "swapped") != "swapped":
            raise StudyError(
                f"objective.pair=sop means swapped negatives, which contradicts input.negatives="
                f"{given['input.negatives']}. Use objective.pair=nsp with that kind of negative."
            )
        values["input.negatives"] = "swapped"
    elif values["objective.pair"] == "nsp" and values["input.negatives"] == "swapped":
        values["objective.pair"] = "sop"
    if values["input.negatives"] == "same-document":
        if given.get("input.boundaries", "distant") != "distant":
            raise StudyError("input.negatives=same-document needs input.boundaries=distant.")
        values["input.boundaries"] = "distant"
    if values["model.embedding_size"] == values["model.hidden_size"]:
        values["model.embedding_size"] = 0
    if values["model.init"]:
        values["corpus.tokenizer"] = values["corpus.tokenizer"] or values["model.init"]
        if fixed := [key for key in SHAPE_SETTINGS if key in given]:
            raise StudyError(f"model.init fixes the encoder's shape, so {', '.join(fixed)} cannot be set.")
    if not values["train.tokens"]:
        values |= {"objective.token": "mlm", "objective.pair": "none"}
    return values


SHAPE_SETTINGS = tuple(
    f"model.{name}"
    for name in ("shape", "layers", "hidden_size", "heads", "ffn_multiple", "embedding_size", "sharing")
)


def check(config: Config) -> None:
    """Raise once, with every problem."""
    model, train, runtime = config.model, config.train, config.runtime
    parts = runtime.devices * runtime.nodes * runtime.accumulate
    grouped = config.objective.pair != "none" and model.pair_head == "segments"
    rows_wanted = (2 if is_paired(config.input.format) else 1) * (train.pair_groups if grouped else parts)
    problems = {
        f"model.heads={model.heads} does not divide model.hidden_size={model.hidden_size}.": (
            model.hidden_size % model.heads
        ),
        "model.shape=compact needs model.hidden_size / model.heads to be even, for rotary positions.": (
            model.shape == "compact" and model.hidden_size // model.heads % 2
        ),
        f"train.tokens_per_step={train.tokens_per_step} must hold at least {rows_wanted} rows of "
        f"input.max_length={config.input.max_length}.": (
            train.tokens_per_step < rows_wanted * config.input.max_length
        ),
        f"model.pair_head=segments standardises over train.pair_groups={train.pair_groups} fixed parts of a "
        f"step, which {parts} devices and accumulation steps cannot share. Set train.pair_groups={parts} "
        "for every arm, or use model.pair_head=cls.": grouped and train.pair_groups % parts,
        f"input.paragraphs={config.input.paragraphs} needs input.construction=controlled, since the papers' "
        "code ignores paragraphs.": (
            config.input.paragraphs != "ignored" and config.input.construction == "faithful"
        ),
        f"train.warmup={train.warmup} and train.decay={train.decay} add up to more than the run.": (
            train.warmup + train.decay > 1 + 1e-9
        ),
    }
    if found := [message for message, holds in problems.items() if holds]:
        raise StudyError(" ".join(found))
