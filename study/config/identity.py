"""The canonical form of a run's settings, and the hash that names it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from study.config.rules import SHAPE_SETTINGS, is_paired
from study.config.schema import FIELDS, Config, values_of

PRETRAINING_SECTIONS = ("input.", "masking.", "objective.", "model.", "train.")
_DEFINE_AN_UNTRAINED_RUN = {
    *SHAPE_SETTINGS,
    *("seed", "model.dropout", "model.init", "input.max_length", "train.tokens", "train.cloze_rows"),
}


def canonical(config: Config) -> dict[str, Any]:
    """What defines the pretraining, apart from its corpus. A setting that does not apply is None.

    `objective.pair` becomes `objective.pair_loss`, on or off, so that NSP and SOP differ in their
    negatives alone.
    """
    values = {key: value for key, value in values_of(config).items() if key.startswith(PRETRAINING_SECTIONS)}
    values["objective.pair_loss"] = pair_loss = values.pop("objective.pair") != "none"
    values["seed"] = config.seed
    paired = is_paired(config.input.format)
    applies = {
        "input.negatives": paired,
        "input.construction": paired,
        "input.boundaries": paired,
        "input.paragraphs": paired and config.input.construction == "controlled",
        "input.sop_fallback": paired
        and (config.input.construction, config.input.negatives) == ("faithful", "swapped"),
        "masking.copies": config.masking.schedule == "static",
        "objective.pair_weight": pair_loss,
        "model.pair_head": pair_loss,
        "train.pair_groups": pair_loss and config.model.pair_head == "segments",
        "train.muon_learning_rate": config.train.optimizer == "muon",
        **dict.fromkeys(SHAPE_SETTINGS, not config.model.init),
    }
    if not config.train.tokens:
        applies |= dict.fromkeys(values.keys() - _DEFINE_AN_UNTRAINED_RUN, False)
    return {key: values[key] if applies.get(key, True) else None for key in sorted(values)}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The settings that apply to both and differ."""
    return [
        key for key, value in first.items() if None not in (value, second.get(key)) and value != second[key]
    ]


def identity(settings: Mapping[str, Any]) -> str:
    """A hash of the settings that apply and are not at the schema's default."""
    telling = {
        key: value
        for key, value in settings.items()
        if value is not None and not (key in FIELDS and _plain(value) == _plain(FIELDS[key].default))
    }
    return hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()[:12]


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
