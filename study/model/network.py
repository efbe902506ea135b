"""The encoder with its pretraining heads: its weights at the start of a run, and its folder at the end.

A run's model/ folder holds safetensors, a description in JSON and the tokenizer. Nothing in it is code.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from study.config.schema import Config
from study.errors import StudyError
from study.files.atomic import write_bytes, write_json
from study.model.encoder import Encoder, Shape
from study.model.heads import PAIR_HEADS, SegmentsHead, TokenHead
from study.model.products import use_fast_products
from study.model.sizes import shape_fields
from study.rng import stream_seed

BERT_SCALE = 0.02
MODEL_VERSION = 1
DESCRIPTION = "network.json"


class Network(nn.Module):
    def __init__(self, shape: Shape, pair_head: str | None) -> None:
        super().__init__()
        self.pair_head_name = pair_head
        self.encoder = Encoder(shape)
        self.token_head = TokenHead(shape)
        self.pair_head = PAIR_HEADS[pair_head](shape.hidden_size) if pair_head else None
        use_fast_products(self)

    @property
    def words(self) -> Tensor:
        return self.encoder.embeddings.words.weight


def shape_of(config: Config, vocab_size: int) -> Shape:
    return Shape(**shape_fields(config, vocab_size))


@torch.no_grad()
def initialise(network: Network, seed: int, token_counts: np.ndarray) -> None:
    """Each tensor has a stream named after it, so arms with one seed start equal wherever they can."""
    shape = network.encoder.shape
    for name, weight in network.named_parameters():
        if weight.ndim == 1:
            weight.fill_(1.0 if name.endswith("norm.weight") else 0.0)
            continue
        generator = torch.Generator().manual_seed(stream_seed(seed, f"weights/{name}"))
        scale = _scale(name, weight, shape)
        nn.init.trunc_normal_(weight, std=1.0, generator=generator).mul_(scale)
    if isinstance(network.pair_head, SegmentsHead):
        network.pair_head.maps[1] = network.pair_head.maps[0]  # so that u * v starts as a similarity
        network.pair_head.classifier.weight.zero_()
    if not shape.classic:
        _start_compact(network, token_counts)


def _scale(name: str, weight: Tensor, shape: Shape) -> float:
    if shape.classic or name.endswith(("words.weight", "types.weight")):
        return BERT_SCALE
    return float(weight.shape[-1] ** -0.5)


def _start_compact(network: Network, token_counts: np.ndarray) -> None:
    shape = network.encoder.shape
    frequencies = (token_counts + 1.0) / (token_counts + 1.0).sum()
    network.token_head.bias.copy_(torch.from_numpy(np.log(frequencies)))
    network.encoder.embeddings.types.weight.zero_()
    for attention in network.encoder.attentions:
        # With equal query and key weights, a head without positions starts by finding repeated words.
        query, key, _ = attention.get_parameter("qkv.weight").view(3, shape.heads, -1)
        key[shape.local_heads :] = query[shape.local_heads :]


def save_network(network: Network, folder: Path, tokenizer_folder: Path, facts: dict[str, Any]) -> None:
    for path in sorted(tokenizer_folder.iterdir()):
        write_bytes(folder / "tokenizer" / path.name, path.read_bytes())
    weights = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_bytes(folder / "weights.safetensors", save(weights))
    description = {
        "format_version": MODEL_VERSION,
        "shape": dataclasses.asdict(network.encoder.shape),
        "pair_head": network.pair_head_name,
        **facts,
    }
    write_json(folder / DESCRIPTION, description, indent=2)  # last, since it marks the folder as whole


def load_network(folder: Path) -> tuple[Network, dict[str, Any]]:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        if description["format_version"] > MODEL_VERSION:
            raise StudyError(f"{folder} was written by a newer release. Upgrade to open it.")
        network = Network(Shape(**description["shape"]), description["pair_head"])
        network.load_state_dict(load_file(folder / "weights.safetensors"))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise StudyError(f"{folder}: the model is damaged or incomplete: {error}") from error
    return network.eval(), description
