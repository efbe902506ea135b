"""The correspondence between our classic shape and transformers' BERT and ALBERT."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from study.model.encoder import Shape

GELUS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
_EMBEDDINGS = {
    "words": "word_embeddings",
    "types": "token_type_embeddings",
    "positions": "position_embeddings",
    "norm": "LayerNorm",
}
_LAYER = {
    "bert": {
        "attentions.{}.qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
        "attentions.{}.output": ("attention.output.dense",),
        "attentions.{}.norm": ("attention.output.LayerNorm",),
        "feed_forwards.{}.up": ("intermediate.dense",),
        "feed_forwards.{}.down": ("output.dense",),
        "feed_forwards.{}.norm": ("output.LayerNorm",),
    },
    "albert": {
        "attentions.{}.qkv": ("attention.query", "attention.key", "attention.value"),
        "attentions.{}.output": ("attention.dense",),
        "attentions.{}.norm": ("attention.LayerNorm",),
        "feed_forwards.{}.up": ("ffn",),
        "feed_forwards.{}.down": ("ffn_output",),
        "feed_forwards.{}.norm": ("full_layer_layer_norm",),
    },
}
_LAYER_PREFIX = {"bert": "encoder.layer.{}", "albert": "encoder.albert_layer_groups.{}.albert_layers.0"}
# Our heads' modules, by their names in the ...ForPreTraining classes.
HEADS = {
    "bert": {
        "token_head.dense": "cls.predictions.transform.dense",
        "token_head.norm": "cls.predictions.transform.LayerNorm",
        "token_head": "cls.predictions",
        "pair_head.pooler": "bert.pooler.dense",
        "pair_head.classifier": "cls.seq_relationship",
    },
    "albert": {
        "token_head.dense": "predictions.dense",
        "token_head.norm": "predictions.LayerNorm",
        "token_head": "predictions",
        "pair_head.pooler": "albert.pooler",
        "pair_head.classifier": "sop_classifier.classifier",
    },
}


def shape_from_stock(config: Any) -> Shape | None:
    """The shape of a transformers configuration, if our encoder can hold its weights."""
    if config.model_type not in _LAYER or config.hidden_act not in GELUS or config.type_vocab_size != 2:
        return None
    if getattr(config, "is_decoder", False):
        return None
    albert = config.model_type == "albert"
    if albert and (
        config.inner_group_num != 1 or config.num_hidden_groups not in (1, config.num_hidden_layers)
    ):
        return None
    return Shape(
        vocab_size=config.vocab_size,
        layers=config.num_hidden_layers,
        hidden_size=config.hidden_size,
        heads=config.num_attention_heads,
        ffn_size=config.intermediate_size,
        embedding_size=config.embedding_size if albert else config.hidden_size,
        max_positions=config.max_position_embeddings,
        classic=True,
        sharing="all" if albert and config.num_hidden_groups == 1 else "none",
        dropout=config.hidden_dropout_prob,
        gelu=GELUS[config.hidden_act],
        norm_eps=config.layer_norm_eps,
        always_project=albert,
    )


def module_names(model_type: str, layers: int) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each of our encoder's modules, with the stock modules whose weights it stacks."""
    for ours, theirs in _EMBEDDINGS.items():
        yield f"embeddings.{ours}", (f"embeddings.{theirs}",)
    if model_type == "albert":
        yield "embeddings.projection", ("encoder.embedding_hidden_mapping_in",)
    for layer in range(layers):
        prefix = _LAYER_PREFIX[model_type].format(layer)
        for ours, parts in _LAYER[model_type].items():
            yield ours.format(layer), tuple(f"{prefix}.{part}" for part in parts)


def encoder_weights(model_type: str, layers: int, stock: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state of a `BertModel` or `AlbertModel`, under our encoder's names."""
    return {
        f"{ours}.{kind}": torch.cat([stock[f"{part}.{kind}"] for part in parts])
        for ours, parts in module_names(model_type, layers)
        for kind in ("weight", "bias")
        if f"{parts[0]}.{kind}" in stock
    }
