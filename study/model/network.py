"""The encoder with its pretraining heads: its weights at the start of a run, and its folder at the end.

A run's model/ folder holds safetensors, a description in JSON and the tokenizer. Nothing in it is code.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from analysis import migrations
from study.config.schema import Config
from study.errors import NewerFormat, StudyError
from study.files.atomic import write_bytes, write_json
from study.files.text import file_digest
from study.model.cpu_kernels import use_cpu_kernels
from study.model.encoder import Encoder, Shape
from study.model.heads import PAIR_HEADS, ClsHead, SegmentsHead, TokenHead
from study.model.sizes import shape_fields
from study.rng import stream_seed

BERT_SCALE = 0.02
MODEL_VERSION = 1
DESCRIPTION = "network.json"
OWN_WEIGHTS = "objective.safetensors"


class OtherWeights(StudyError):
    """A model folder is as it was saved, but its weights are not those of the network that it describes."""


class Network(nn.Module):
    """The encoder with the heads that the papers' models hold. Any other head belongs to its objective."""

    def __init__(self, shape: Shape, pair_head: str | None, *, token_head: bool = True) -> None:
        super().__init__()
        self.pair_head_name = pair_head
        self.encoder = Encoder(shape)
        self.token_head: Any = TokenHead(shape) if token_head else None
        self.pair_head = PAIR_HEADS[pair_head](shape.hidden_size) if pair_head else None
        use_cpu_kernels(self)

    @property
    def words(self) -> Tensor:
        return self.encoder.embeddings.words.weight


def shape_of(config: Config, vocab_size: int) -> Shape:
    return Shape(**shape_fields(config, vocab_size))


@torch.no_grad()
def initialise(owner: nn.Module, seed: int, token_counts: np.ndarray) -> None:
    """Draw the first weights of every encoder and standard head in `owner` that has none yet.

    Each tensor has a stream named after it, so arms with one seed start equal wherever they can. Any other
    module keeps the start that it gave itself, and so does a copy of an initialised one.
    """
    classic = next(each for each in owner.modules() if isinstance(each, Encoder)).shape.classic
    fresh = [module for module in owner.modules() if not hasattr(module, "is_initialised")]
    ours = [module for module in fresh if isinstance(module, Encoder | TokenHead | ClsHead | SegmentsHead)]
    parts = [part for module in ours for part in module.modules() if part in fresh]
    standard = {id(weight) for part in parts for weight in part.parameters(recurse=False)}
    for path, weight in owner.named_parameters():
        name = path.replace("pair.head.", "pair_head.")
        if id(weight) in standard and weight.ndim == 1:
            weight.fill_(1.0 if name.endswith("norm.weight") else 0.0)
        elif id(weight) in standard:
            generator = torch.Generator().manual_seed(stream_seed(seed, f"weights/{name}"))
            as_bert = classic or name.endswith(("words.weight", "types.weight", "positions.weight"))
            scale = BERT_SCALE if as_bert else float(weight.shape[-1] ** -0.5)
            nn.init.trunc_normal_(weight, std=1.0, generator=generator).mul_(scale)
    for part in parts:
        vars(part)["is_initialised"] = True
    for module in ours:
        if isinstance(module, SegmentsHead):
            module.maps[1] = module.maps[0]  # so that u * v starts as a similarity
            module.classifier.weight.zero_()
        elif isinstance(module, TokenHead) and not classic and len(module.bias) == len(token_counts):
            module.bias.copy_(torch.from_numpy(log_frequencies(token_counts)))
        elif isinstance(module, Encoder) and not classic:
            if module.embeddings.types in parts:
                module.embeddings.types.weight.zero_()
            _start_compact(module)


def log_frequencies(token_counts: np.ndarray) -> np.ndarray:
    """The log-probabilities of a unigram model with add-one smoothing."""
    return np.log((token_counts + 1.0) / (token_counts + 1.0).sum())


def _start_compact(encoder: Encoder) -> None:
    shape = encoder.shape
    for attention in encoder.attentions:
        # With equal query and key weights, a head without positions starts by finding repeated words.
        query, key, _ = attention.get_parameter("qkv.weight").view(3, shape.heads, -1)
        key[shape.local_heads :] = query[shape.local_heads :]


def own_weights(objective: nn.Module, network: Network) -> dict[str, Tensor]:
    """An objective's state, less what it shares with its network."""
    shared = {tensor.data_ptr() for tensor in network.state_dict().values()}
    return {
        name: tensor for name, tensor in objective.state_dict().items() if tensor.data_ptr() not in shared
    }


def as_safetensors(weights: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return save(
        {name: each.detach().to("cpu", copy=True).contiguous() for name, each in weights.items()}, metadata
    )


def save_network(
    network: Network,
    folder: Path,
    tokenizer_folder: Path,
    facts: dict[str, Any],
    own: Mapping[str, Tensor] | None = None,
) -> None:
    """Write a model folder. `facts` join its description, and `own` are the objective's own weights."""
    for path in sorted(tokenizer_folder.iterdir()):
        write_bytes(folder / "tokenizer" / path.name, path.read_bytes())
    write_bytes(folder / "weights.safetensors", weights := as_safetensors(network.state_dict()))
    if own:
        write_bytes(folder / OWN_WEIGHTS, as_safetensors(own))
    description = {
        "format_version": MODEL_VERSION,
        "shape": dataclasses.asdict(network.encoder.shape),
        "pair_head": network.pair_head_name,
        "token_head": network.token_head is not None,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        **facts,
    }
    write_json(folder / DESCRIPTION, description, indent=2)  # last, since it marks the folder as whole


def load_network(folder: Path) -> tuple[Network, dict[str, Any]]:
    """The network in a model folder, in evaluation mode, and its description."""
    try:
        description = migrations.network(json.loads((folder / DESCRIPTION).read_bytes()))
        if description["format_version"] > MODEL_VERSION:
            raise NewerFormat(f"{folder} was written by a newer release. Upgrade to open it.")
        shape = Shape(**description["shape"])
        network = Network(shape, description["pair_head"], token_head=description["token_head"])
        if description["weights_sha256"] not in (None, file_digest(folder / "weights.safetensors")):
            raise ValueError("its weights are not those that were saved")
        weights = load_file(folder / "weights.safetensors")
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise StudyError(f"{folder}: the model is damaged or incomplete: {error}") from error
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise OtherWeights(f"{folder}: the model is damaged or incomplete: {error}") from error
    return network.eval(), description
