"""A network as transformers' files: for one of its own classes where that has the shape, or with our code."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from analysis.absent import SHAPES
from study.export.code import shipped_code
from study.export.modern import is_modernbert, modernbert_config, modernbert_weights
from study.model.adapter import HuggingFaceEncoder, joined_weights
from study.model.huggingface import HEADS, config_sizes, module_names
from study.model.loading import MODEL_TYPE
from study.model.network import Network, untied


@dataclass(frozen=True)
class Converted:
    model_class: str  # what AutoModel gives
    config: dict[str, Any]
    weights: dict[str, Tensor]
    holds_pair_head: bool = False
    code: dict[str, str] = field(default_factory=dict)  # by file name


def convert(network: Network, *, causal: bool = False) -> Converted:
    """The network's config and weights, for transformers' own class if one has its shape.

    ALBERT's class shares whole layers or nothing, and neither it nor BERT's has rotary positions.
    """
    shape, encoder, head = network.encoder.shape, network.encoder, network.token_head
    if isinstance(encoder, HuggingFaceEncoder):
        config = encoder.source["transformers"] | {
            "architectures": [type(head.rest if head else encoder.model).__name__]
        }
        return Converted(type(encoder.model).__name__, config, untied(joined_weights(encoder, head)))
    if network.source:
        return _with_code(network)
    if is_modernbert(shape) and not causal:  # `study probe` could not give that class a causal mask
        heads = "ForMaskedLM" if network.token_head else "Model"
        config = modernbert_config(shape) | {"architectures": [f"ModernBert{heads}"]}
        return Converted("ModernBertModel", config, modernbert_weights(network.state_dict()))
    parts = (shape.ffn, shape.norm, shape.norm_position, shape.positions, shape.bias, shape.window)
    if parts != tuple(SHAPES["classic"].values()) or shape.modern or shape.sharing not in ("none", "all"):
        return _with_code(network)
    projected = shape.always_project or shape.embedding_size != shape.hidden_size
    return _as_transformers_class(network, "albert" if projected or shape.sharing == "all" else "bert")


def _with_code(network: Network) -> Converted:
    heads = ["ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
    heads += ["ForMaskedLM"] if network.token_head else []
    classes = {"AutoConfig": "Config", "AutoModel": "Model"} | {f"AutoModel{head}": head for head in heads}
    config = {
        "model_type": MODEL_TYPE,
        "architectures": ["AblationForMaskedLM" if network.token_head else "AblationModel"],
        "auto_map": {auto: f"modeling.Ablation{ending}" for auto, ending in classes.items()},
        **dataclasses.asdict(network.encoder.shape),
    }
    weights = {key: value for key, value in network.state_dict().items() if not key.startswith("pair_head.")}
    return Converted("AblationModel", config, weights, code=shipped_code(network.source))


def _as_transformers_class(network: Network, model_type: str) -> Converted:
    shape, family = network.encoder.shape, model_type.title()
    # The ...ForPreTraining classes have both heads, and would fill a missing one at random.
    holds_pair_head = network.pair_head_name == "cls" and network.token_head is not None
    heads = "ForPreTraining" if holds_pair_head else "ForMaskedLM" if network.token_head else "Model"
    config = {
        "model_type": model_type,
        "architectures": [family + heads],
        **config_sizes(shape),
        "type_vocab_size": 2,
        "hidden_act": "gelu" if shape.gelu == "none" else "gelu_pytorch_tanh",
        "hidden_dropout_prob": shape.dropout,
        "attention_probs_dropout_prob": shape.dropout,
        "layer_norm_eps": shape.norm_eps,
    }
    if model_type == "albert":
        groups = 1 if shape.sharing == "all" else shape.layers
        config |= {"embedding_size": shape.embedding_size, "num_hidden_groups": groups, "inner_group_num": 1}
    weights = _renamed_weights(network, model_type, holds_pair_head)
    return Converted(f"{family}Model", config, weights, holds_pair_head)


def _renamed_weights(network: Network, model_type: str, with_pair_head: bool) -> dict[str, Tensor]:
    """Our weights under transformers' names, with a fused matrix cut into its parts."""
    shape, ours = network.encoder.shape, dict(network.state_dict())
    if model_type == "albert":  # it projects even between equal widths
        ours.setdefault("encoder.embeddings.projection.weight", torch.eye(shape.hidden_size))
        ours.setdefault("encoder.embeddings.projection.bias", torch.zeros(shape.hidden_size))
    modules = {
        f"encoder.{module}": [f"{model_type}.{part}" for part in parts]
        for module, parts in module_names(model_type, shape.layers)
    }
    modules |= {
        module: [theirs]
        for module, theirs in HEADS[model_type].items()
        if module.startswith("token_head") or with_pair_head
    }
    return {
        f"{part}.{kind}": piece.clone()
        for module, parts in modules.items()
        for kind in ("weight", "bias")
        if f"{module}.{kind}" in ours
        for part, piece in zip(parts, ours[f"{module}.{kind}"].chunk(len(parts)), strict=True)
    }
