"""The encoder's sizes and arithmetic, without torch, so that planning stays quick."""

from collections.abc import Mapping
from typing import Any

from study.config.schema import Config


def shape_fields(config: Config, vocab_size: int) -> dict[str, Any]:
    """The arguments of `Shape`."""
    model = config.model
    return {
        "vocab_size": vocab_size,
        "layers": model.layers,
        "hidden_size": model.hidden_size,
        "heads": model.heads,
        "ffn_size": model.ffn_multiple * model.hidden_size,
        "embedding_size": model.embedding_size or model.hidden_size,
        "max_positions": config.input.max_length,
        "classic": model.shape == "classic",
        "sharing": model.sharing,
        "dropout": model.dropout,
    }


def training_flops(
    shape: Mapping[str, Any], counts: Mapping[str, float], *, two_streams: bool, whole_rows: bool
) -> int:
    """The useful matrix products of `tokens`, `predicted_tokens` and rows' `squared_lengths`.

    A multiply-add is 2 FLOPs and training makes 3 passes. Padding does not count.
    """
    width, embedding, ffn = shape["hidden_size"], shape["embedding_size"], shape["ffn_size"]
    tokens, targets = counts["tokens"], counts["predicted_tokens"]
    slots = tokens + targets * two_streams
    layer = slots * (4 * width**2 + 2 * width * ffn + 2 * width * counts["squared_lengths"] / max(tokens, 1))
    skipped = 0 if whole_rows else (slots - targets) * 2 * width * ffn  # the last block runs on targets alone
    projection = slots * embedding * width * (embedding != width)
    head = targets * embedding * (width + shape["vocab_size"])
    return round(6 * (shape["layers"] * layer - skipped + projection + head))
