"""The encoder with its pretraining heads, and its weights at the start of a run."""

import numpy as np
import torch
from torch import Tensor, nn

from study.config.schema import Config
from study.formats.randomness import stream_seed
from study.model.encoder import Encoder, Shape
from study.model.heads import PAIR_HEADS, SegmentsHead, TokenHead
from study.model.products import use_fast_products
from study.model.sizes import shape_fields

BERT_SCALE = 0.02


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
