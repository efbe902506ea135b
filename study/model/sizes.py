"""The encoder's sizes and a run's FLOPs, without torch, so that planning stays quick."""

import math
from collections.abc import Mapping
from typing import Any

from study import registry
from study.config.schema import Config

GATED = ("geglu", "swiglu")


def shape_fields(config: Config, vocab_size: int) -> dict[str, Any]:
    """The arguments of `Shape`."""
    model = config.model
    ffn_size = model.ffn_multiple * model.hidden_size
    if model.ffn in GATED:  # three matrices in place of two; a wide one is rounded to suit a GPU
        multiple = 8 if ffn_size >= 1024 else 1
        ffn_size = multiple * round(2 * ffn_size / 3 / multiple)
    return {
        "vocab_size": vocab_size,
        "layers": model.layers,
        "hidden_size": model.hidden_size,
        "heads": model.heads,
        "ffn_size": ffn_size,
        "embedding_size": model.embedding_size or model.hidden_size,
        "max_positions": config.input.max_length,
        "classic": model.shape == "classic",
        "sharing": model.sharing,
        "dropout": model.dropout,
        "norm_eps": 1e-5 if model.shape == "modern" else 1e-12,
        **{
            part: getattr(model, part)
            for part in ("ffn", "norm", "norm_position", "positions", "bias", "window")
        },
        "global_every": min(model.global_every, model.layers) if model.window else 1,
        "modern": model.shape == "modern",
    }


def narrowed(shape: Mapping[str, Any], share: float) -> dict[str, Any]:
    """A shape as deep and `share` as wide, with fewer heads as far as they go, each of an even width."""
    heads = max(1, round(share * shape["heads"]))
    width = 2 * heads * max(1, round(share * shape["hidden_size"] / (2 * heads)))
    ffn_size = shape["ffn_size"] * width // shape["hidden_size"]
    fields = {key: value for key, value in shape.items() if not key.startswith("per_")}  # it is one of ours
    return {**fields, "hidden_size": width, "heads": heads, "ffn_size": ffn_size}


def training_flops(
    shape: Mapping[str, Any], counts: Mapping[str, float], *, two_streams: bool, whole_rows: bool
) -> int:
    """The FLOPs of one encoder's matrix products on `tokens`, `predicted_tokens` and rows' `squared_lengths`.

    A multiply-add is 2 FLOPs, and training costs 3 forward passes. Padding does not count.
    """
    width, embedding, ffn = shape["hidden_size"], shape["embedding_size"], shape["ffn_size"]
    tokens, targets = counts["tokens"], counts["predicted_tokens"]
    slots = tokens + targets if two_streams else tokens
    head = targets * embedding * (width + shape["vocab_size"])
    if "per_token" in shape:  # another encoder than ours, whose multiply-adds were measured
        each = shape["per_token"] + shape["per_key"] * counts["squared_lengths"] / max(tokens, 1)
        return round(
            6 * (slots * each - (0 if whole_rows else (slots - targets) * shape["per_state"]) + head)
        )
    feed_forward = (3 if shape.get("ffn") in GATED else 2) * width * ffn
    keys = _keys_seen(shape, counts["squared_lengths"] / max(tokens, 1))
    layer = slots * (4 * width**2 + feed_forward + 2 * width * keys)
    skipped = 0 if whole_rows else (slots - targets) * feed_forward  # the last block runs on targets alone
    projection = 0 if embedding == width else slots * embedding * width
    return round(6 * (shape["layers"] * layer - skipped + projection + head))


def _keys_seen(shape: Mapping[str, Any], row_length: float) -> float:
    """The keys that a token attends to, on average over the layers and its row."""
    window, every, layers = shape.get("window", 0), shape.get("global_every", 1), shape["layers"]
    if not 0 < window < row_length - 1:
        return row_length
    global_share = math.ceil(layers / every) / layers if every else 0
    nearby = 2 * window + 1 - window * (window + 1) / row_length  # fewer at the ends of a row
    return global_share * row_length + (1 - global_share) * nearby


def objective_flops(
    config: Config, shape: Mapping[str, Any], counts: Mapping[str, float], *, own_losses: bool
) -> int:
    """The FLOPs of all that the token objective trains: the encoder, and a generator if it declares one."""
    if share := _declared_share(config, "generator_share"):
        width = shape["hidden_size"]
        encoder = training_flops(shape, {**counts, "predicted_tokens": 0}, two_streams=False, whole_rows=True)
        generator = training_flops(narrowed(shape, share), counts, two_streams=False, whole_rows=False)
        return encoder + generator + round(6 * counts["tokens"] * width * (width + 1))
    whole_rows = own_losses or config.objective.pair != "none"
    return training_flops(shape, counts, two_streams=counts["queries"] > 0, whole_rows=whole_rows)


def predicted_share(config: Config) -> float:
    """The share of a run's tokens that its objective predicts."""
    dense, first = _declared_share(config, "dense_share"), config.masking.rate
    # The dense steps come first, so the others' mean rate is that at their middle.
    return dense + (1 - dense) * (first + ((config.masking.final_rate or first) - first) * (1 + dense) / 2)


def _declared_share(config: Config, fact: str) -> float:
    """The token objective's `fact`, which is a number or the name of one of its own settings."""
    entry = registry.get(registry.TOKEN, config.objective.token)
    share = getattr(entry.declared, fact)
    return float(getattr(entry.settings(config.components), share) if isinstance(share, str) else share)
