"""A run's network at its first weights: ours, a plugin's, a transformers architecture or a checkpoint."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from study import registry
from study.config.schema import Config
from study.corpus.store import SpecialTokens
from study.errors import StudyError
from study.model.adapter import architecture, comes_apart, fresh_masked_lm
from study.model.encoder import Block
from study.model.huggingface import has_masked_lm, loading, read_config, read_config_values
from study.model.loading import read_network
from study.model.network import Network, initialise, load_network, parts_from, shape_of
from study.records import find_run
from study.rng import stream_seed


def first_network(
    config: Config,
    token_counts: np.ndarray,
    special: SpecialTokens,
    pair_head: str | None = None,
    *,
    token_head: bool = True,
) -> Network:
    """`token_counts` and `special` are the corpus's. Whatever a checkpoint lacks is drawn from the seed."""
    start = starting_network(config.model.init) if config.model.init else None
    source: Mapping[str, Any] | None
    if start:
        shape, source = dataclasses.replace(start.encoder.shape, dropout=config.model.dropout), start.source
    else:
        shape, source = shape_of(config, len(token_counts)), _source(config, len(token_counts), special)

    def draw(encoder: nn.Module) -> None:
        initialise(nn.ModuleDict({"encoder": encoder}), config.seed, token_counts)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(config.seed, "weights/encoder"))
        network = Network(shape, pair_head, token_head=token_head, parts=parts_from(source, shape, draw))
    initialise(network, config.seed, token_counts)
    if start:
        start.pair_head = None  # it would favour the arm that it was trained for
        network.load_state_dict(start.state_dict(), strict=False)
    return network


def starting_network(name: str) -> Network:
    """The checkpoint's encoder, with the heads that it holds."""
    run = find_run(name)
    return load_network(run / "model")[0] if run else read_network(name)


def _source(config: Config, vocab_size: int, special: SpecialTokens) -> Mapping[str, Any] | None:
    """What `parts_from` builds the encoder from. An architecture gets the corpus's vocabulary."""
    if plugin := registry.entries(registry.ENCODER).get(config.model.encoder):
        return {"plugin": plugin.recorded_name, "settings": vars(plugin.settings(config.components))}
    if not (name := config.model.config):
        return None
    read_config_values(name)  # it says so if a path holds no config
    given = read_config(name)
    roles = {"pad": special.pad, "mask": special.mask, "bos": special.cls, "eos": special.sep}
    roles |= {"cls": special.cls, "sep": special.sep}
    ids = {f"{role}_token_id": token for role, token in roles.items()}
    values = {key: ids.get(key, value) for key, value in architecture(given).items()}
    values["vocab_size"] = vocab_size
    with loading(name), torch.random.fork_rng(devices=[]):
        if not (has_masked_lm(given) and comes_apart(fresh_masked_lm(values, 0.0))):
            raise StudyError(f"model.config: '{name}' is no masked LM with an encoder alone, as BERT is.")
    return {"transformers": values}


def sizes(network: Network, length: int) -> dict[str, Any]:
    """What `training_flops` takes. An encoder other than ours is measured, on rows of up to `length`."""
    shape = network.encoder.shape
    if network.source is None:
        return vars(shape)
    long = min(length, 512, shape.longest_row or length)
    short = long // 2
    whole, half = _multiply_adds(network, long) / long, _multiply_adds(network, short) / short
    per_key = max(whole - half, 0) / (long - short)
    return vars(shape) | {
        "parameters": sum(weight.numel() for weight in network.encoder.parameters()),
        "per_token": whole - per_key * long,
        "per_key": per_key,
        "per_state": half - _multiply_adds(network, short, wanted=0) / short,
    }


def _multiply_adds(network: Network, length: int, wanted: int | None = None) -> float:
    """Those of the matrix products and convolutions in one row's pass, of which `wanted` states are read."""
    encoder, places = network.encoder, torch.arange(length, device=network.words.device)
    blocks = [Block(length, torch.ones_like(places, dtype=torch.bool)[None, None])]
    uncounted = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    training, ids = encoder.training, places % 2 + 5
    # With a gradient and without oneDNN, torch keeps to the kernels that it can count.
    with (
        torch.enable_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False, custom_mapping=uncounted) as counter,
    ):
        encoder.eval().encode(ids, 0 * ids, places, blocks, None if wanted is None else places[:wanted])
    encoder.train(training)
    return counter.get_total_flops() / 2


def _attention_flops(query: torch.Size, key: torch.Size, *others: Any, **options: Any) -> int:
    return 4 * math.prod(query) * key[-2]
