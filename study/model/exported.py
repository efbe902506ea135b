"""Reads what `study export` adds to a transformers folder, without running the code that it ships."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file
from torch import nn

from study.errors import StudyError
from study.model.checkpoints import loading, refuse_missing
from study.model.encoder import Encoder, Shape
from study.model.heads import PAIR_HEADS

FORMAT_VERSION = 1
MODEL_TYPE = "ablation-encoder"
FACTS = "pretraining"  # a key of config.json
WEIGHTS = "model.safetensors"
PAIR_HEAD = "pair_head.safetensors"  # for a head that the model's class has no place for


class Shipped(NamedTuple):
    config: Any
    encoder: Encoder


def read_config_values(name: str) -> dict[str, Any]:
    is_path = Path(name).exists() or name.startswith((".", "/", "runs/")) or name.count("/") > 1
    if is_path and not Path(name, "config.json").is_file():
        raise StudyError(f"'{name}' is neither a finished run nor a transformers folder with a config.json.")

    from transformers import PreTrainedConfig

    with loading(name):
        return dict(PreTrainedConfig.get_config_dict(name)[0])


def pretraining_facts(name: str, values: dict[str, Any]) -> dict[str, Any]:
    """Empty unless the model is an export of ours."""
    facts = values.get(FACTS)
    if not isinstance(facts, dict) or not isinstance(facts.get("format_version"), int):
        return {}
    if facts["format_version"] > FORMAT_VERSION:
        raise StudyError(f"'{name}' was exported by a newer release. Upgrade to open it.")
    return facts


def read_shipped(name: str, values: dict[str, Any]) -> Shipped | None:
    """None unless the folder ships our encoder as its model code."""
    from transformers import PreTrainedConfig

    if values.get("model_type") != MODEL_TYPE or not pretraining_facts(name, values):
        return None
    with loading(name):
        shape = Shape(**{field.name: values[field.name] for field in dataclasses.fields(Shape)})
        holder = nn.ModuleDict({"encoder": (encoder := Encoder(shape))})
        report = holder.load_state_dict(load_file(_fetch(name, WEIGHTS)), strict=False)
    refuse_missing(name, report.missing_keys)
    return Shipped(
        PreTrainedConfig(hidden_size=shape.hidden_size, vocab_size=shape.vocab_size), encoder.eval()
    )


def read_pair_head(name: str, facts: dict[str, Any], width: int) -> nn.Module | None:
    """`save_pretrained` leaves this file behind, as it should once the encoder has been trained further."""
    if facts.get("pair_head") not in PAIR_HEADS:
        return None
    try:
        path = _fetch(name, PAIR_HEAD)
    except OSError:
        return None
    head = PAIR_HEADS[facts["pair_head"]](width)
    with loading(name):
        head.load_state_dict(load_file(path))
    return head.eval()


def _fetch(name: str, file: str) -> str:
    from transformers.utils import cached_file

    path = cached_file(name, file)
    if path is None:
        raise FileNotFoundError(f"it has no {file}")
    return str(path)
