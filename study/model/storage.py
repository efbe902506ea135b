"""A run's model/ folder: safetensors, a description in JSON and the tokenizer. Nothing in it is code."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from study.errors import StudyError
from study.files.atomic import write_bytes, write_json
from study.model.encoder import Shape
from study.model.network import Network

FORMAT_VERSION = 1
DESCRIPTION = "network.json"


def save_network(network: Network, folder: Path, tokenizer_folder: Path, facts: dict[str, Any]) -> None:
    for path in sorted(tokenizer_folder.iterdir()):
        write_bytes(folder / "tokenizer" / path.name, path.read_bytes())
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_bytes(folder / "weights.safetensors", save(weights))
    description = {
        "format_version": FORMAT_VERSION,
        "shape": dataclasses.asdict(network.encoder.shape),
        "pair_head": network.pair_head_name,
        **facts,
    }
    write_json(folder / DESCRIPTION, description, indent=2)  # last, since it marks the folder as whole


def load_network(folder: Path) -> tuple[Network, dict[str, Any]]:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT_VERSION:
            raise StudyError(f"{folder} was written by a newer release. Upgrade to open it.")
        network = Network(Shape(**description["shape"]), description["pair_head"])
        network.load_state_dict(load_file(folder / "weights.safetensors"))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise StudyError(f"{folder}: the model is damaged or incomplete: {error}") from error
    return network.eval(), description
