"""The modern shape as transformers' own ModernBERT. Only the names of the weights differ."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from study.model.encoder import MODERN_GLOBAL_ROPE_BASE, ROPE_BASE, Shape
from study.model.huggingface import config_sizes

_NAMES = {
    r"encoder\.embeddings\.words": "model.embeddings.tok_embeddings",
    r"encoder\.embeddings\.norm": "model.embeddings.norm",
    r"encoder\.attentions\.(\d+)\.norm": r"model.layers.\1.attn_norm",
    r"encoder\.attentions\.(\d+)\.qkv": r"model.layers.\1.attn.Wqkv",
    r"encoder\.attentions\.(\d+)\.output": r"model.layers.\1.attn.Wo",
    r"encoder\.feed_forwards\.(\d+)\.norm": r"model.layers.\1.mlp_norm",
    r"encoder\.feed_forwards\.(\d+)\.up": r"model.layers.\1.mlp.Wi",
    r"encoder\.feed_forwards\.(\d+)\.down": r"model.layers.\1.mlp.Wo",
    r"encoder\.norm": "model.final_norm",
    r"token_head\.(dense|norm)": r"head.\1",
    r"token_head": "decoder",
}


def is_modernbert(shape: Shape) -> bool:
    """Whether ModernBERT's class has this shape. It also takes SwiGLU, biases and any window."""
    parts = (shape.norm, shape.norm_position, shape.positions, shape.sharing, shape.embedding_size)
    return shape.modern and shape.gated and parts == ("layer", "pre", "rotary", "none", shape.hidden_size)


def modernbert_config(shape: Shape) -> dict[str, Any]:
    bases = {"full_attention": MODERN_GLOBAL_ROPE_BASE, "sliding_attention": ROPE_BASE}
    return {
        "model_type": "modernbert",
        **config_sizes(shape),
        "hidden_activation": "silu" if shape.ffn == "swiglu" else "gelu",
        "classifier_pooling": "mean",
        "norm_eps": shape.norm_eps,
        "local_attention": 2 * shape.window,
        "layer_types": [list(bases)[shape.window_at(layer) > 0] for layer in range(shape.layers)],
        "rope_parameters": {
            kind: {"rope_type": "default", "rope_theta": base} for kind, base in bases.items()
        },
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), shape.bias),
        **dict.fromkeys(("attention_dropout", "embedding_dropout", "mlp_dropout"), shape.dropout),
    }


def modernbert_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A network's encoder and token head, under the names of `ModernBertForMaskedLM`."""
    return {
        match.expand(theirs) + name[match.end() :]: weight
        for name, weight in weights.items()
        for ours, theirs in _NAMES.items()
        if (match := re.match(rf"{ours}(?=\.\w+$)", name))
    }
