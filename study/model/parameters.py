"""An encoder's number of parameters, from its shape alone, so that planning needs no torch."""

from collections.abc import Mapping
from typing import Any

from study.model.sizes import GATED


def parameter_count(shape: Mapping[str, Any]) -> int:
    """What a record gives as `parameters`: the embeddings and the blocks, without any head."""
    if "parameters" in shape:  # an encoder that is not ours has been counted
        return int(shape["parameters"])
    width, embedding, ffn, layers = (
        shape[key] for key in ("hidden_size", "embedding_size", "ffn_size", "layers")
    )
    bias, modern, sharing = shape["bias"], shape["modern"], shape["sharing"]

    def linear(inputs: int, outputs: int) -> int:
        return int((inputs + bias) * outputs)

    def norm(features: int) -> int:
        return features * (2 if bias and shape["norm"] == "layer" else 1)

    rows = shape["vocab_size"] + (0 if modern else 2)
    rows += shape["max_positions"] if shape["positions"] == "learned" else 0
    count = rows * embedding + norm(embedding)
    if shape.get("always_project") or embedding != width:
        count += linear(embedding, width)
    attentions = 1 if sharing in ("attention", "all") else layers
    count += attentions * (4 * linear(width, width) + norm(width))
    feed_forward = linear(width, ffn * (2 if shape["ffn"] in GATED else 1)) + linear(ffn, width) + norm(width)
    count += (1 if sharing in ("ffn", "all") else layers) * feed_forward
    # Norms that come first need one more at the end. ModernBERT's first attention has none, which cancels it.
    if shape["norm_position"] == "pre" and not (modern and attentions == layers):
        count += norm(width)
    return int(count)
