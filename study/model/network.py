"""The encoder with its pretraining heads: its weights at the start of a run, and its folder at the end.

A run's model/ folder holds safetensors, a description in JSON and the tokenizer. Nothing in it is run.
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from analysis import migrations
from study import registry
from study.config.schema import Config
from study.errors import NewerFormat, StudyError
from study.files.atomic import write_bytes, write_json
from study.files.text import file_digest
from study.model.adapter import fresh_masked_lm, take_apart
from study.model.cpu_kernels import use_cpu_kernels
from study.model.encoder import Embeddings, Encoder, Shape
from study.model.heads import PAIR_HEADS, ClsHead, SegmentsHead, TokenHead
from study.model.protocol import AnyEncoder, Setup
from study.model.sizes import shape_fields
from study.rng import stream_seed
from study.versions import workspace_sources

BERT_SCALE = 0.02
MODEL_VERSION = 1
DESCRIPTION = "network.json"
OWN_WEIGHTS = "objective.safetensors"
PLUGIN_COPY = "plugin"

Parts = tuple[AnyEncoder, nn.Module | None]


class OtherWeights(StudyError):
    """A model folder is as it was saved, but its weights are not those of the network that it describes."""


class Network(nn.Module):
    """The encoder with the heads that the papers' models hold. Any other head belongs to its objective."""

    def __init__(
        self, shape: Shape, pair_head: str | None, *, token_head: bool = True, parts: Parts | None = None
    ) -> None:
        """`parts` are another encoder than ours, and its own token head if it has one."""
        super().__init__()
        encoder, head = parts or (Encoder(shape), None)
        self.pair_head_name = pair_head
        self.encoder: Any = encoder
        self.token_head: Any = (head or TokenHead(shape)) if token_head else None
        self.pair_head = PAIR_HEADS[pair_head](encoder.shape.hidden_size) if pair_head else None
        use_cpu_kernels(self)

    @property
    def words(self) -> Tensor:
        return self.encoder.words

    @property
    def source(self) -> dict[str, Any] | None:
        """What builds its encoder again, beside the shape. None for ours."""
        return getattr(self.encoder, "source", None)


def parts_from(
    source: Mapping[str, Any] | None, shape: Shape, draw: Callable[[nn.Module], None] = Setup.draw
) -> Parts | None:
    """A new encoder of a transformers architecture or a plugin, or None for ours."""
    if source is None:
        return None
    encoder: AnyEncoder
    if "transformers" in source:
        encoder, head = take_apart(fresh_masked_lm(source["transformers"], shape.dropout))
    else:
        entry, head = plugin_of(source), None
        given = {
            key: tuple(each) if isinstance(each, list) else each for key, each in source["settings"].items()
        }
        settings = entry.settings({key: given[field.name] for key, field in entry.fields.items()})
        encoder = entry.load().build(Setup(shape, settings, draw))
    encoder.source = dict(source)
    return encoder, head


def plugin_of(source: Mapping[str, Any]) -> registry.Entry:
    """The plugin that a saved encoder was built by. Code in a model's folder is never run."""
    name = source["plugin"].partition("@")[0]
    entry = registry.entries(registry.ENCODER).get(name)
    if entry is None or entry.recorded_name != source["plugin"]:
        raise StudyError(
            f"This model was trained with the encoder {name}, which "
            f"{f'has changed since, in {entry.path}' if entry else 'plugins/encoders/ lacks'}. To load it, "
            f"put back the file as it was. A run keeps a copy in model/{PLUGIN_COPY}/."
        )
    return entry


def shape_of(config: Config, vocab_size: int) -> Shape:
    return Shape(**shape_fields(config, vocab_size))


@torch.no_grad()
def initialise(owner: nn.Module, seed: int, token_counts: np.ndarray) -> None:
    """Draw the first weights of every encoder and standard head in `owner` that has none yet.

    Each tensor has a stream named after it, so arms with one seed start equal wherever they can. Any other
    module keeps the start that it gave itself, and so does a copy of an initialised one.
    """
    classic = next(each for each in owner.modules() if isinstance(each, Encoder | AnyEncoder)).shape.classic
    fresh = [module for module in owner.modules() if not hasattr(module, "is_initialised")]
    kinds = (Encoder, Embeddings, TokenHead, ClsHead, SegmentsHead)
    ours = [module for module in fresh if isinstance(module, kinds)]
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
        elif isinstance(module, Embeddings) and not classic and module.types in parts:
            module.types.weight.zero_()
        elif isinstance(module, Encoder) and not classic:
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


def untied(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights with each tensor once, under the first of its names."""
    first = {tensor.data_ptr(): name for name, tensor in reversed([*weights.items()])}
    return {name: tensor for name, tensor in weights.items() if first[tensor.data_ptr()] == name}


def _stored(network: Network) -> dict[str, Tensor]:
    """A transformers head holds the embeddings too, which would be a quarter of the file."""
    return untied(network.state_dict()) if "transformers" in (network.source or ()) else network.state_dict()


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
    write_bytes(folder / "weights.safetensors", weights := as_safetensors(_stored(network)))
    if own:
        write_bytes(folder / OWN_WEIGHTS, as_safetensors(own))
    if network.source and "plugin" in network.source:
        for path in workspace_sources(plugin_of(network.source).path):
            write_bytes(folder / PLUGIN_COPY / path.name, path.read_bytes())
    description = {
        "format_version": MODEL_VERSION,
        "shape": dataclasses.asdict(network.encoder.shape),
        **({"source": network.source} if network.source else {}),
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
        with torch.random.fork_rng(devices=[]):
            parts = parts_from(description.get("source"), shape)
        network = Network(shape, description["pair_head"], token_head=description["token_head"], parts=parts)
        if description["weights_sha256"] not in (None, file_digest(folder / "weights.safetensors")):
            raise ValueError("its weights are not those that were saved")
        weights = load_file(folder / "weights.safetensors")
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise StudyError(f"{folder}: the model is damaged or incomplete: {error}") from error
    try:
        tied = network.state_dict().keys() - _stored(network).keys()
        network.load_state_dict({name: network.state_dict()[name] for name in tied} | weights)
    except RuntimeError as error:
        raise OtherWeights(f"{folder}: the model is damaged or incomplete: {error}") from error
    return network.eval(), description
