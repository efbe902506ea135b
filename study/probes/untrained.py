"""The floor of a refitted head: the same architecture and tokenizer, with the weights of a random start."""

import dataclasses

import numpy as np
import torch
from torch import nn

from study.model.encoder import Encoder
from study.model.loading import LoadedModel, StockEncoder
from study.model.network import Network, initialise

SEED = 0


def untrained(model: LoadedModel) -> LoadedModel:
    return dataclasses.replace(
        model,
        name=f"{model.name} (untrained)",
        encoder=_fresh(model.encoder).eval(),
        trained_on="no pretraining",
        pair_head=None,
    )


def _fresh(encoder: nn.Module) -> nn.Module:
    if isinstance(encoder, Encoder):
        network = Network(encoder.shape, None)
        initialise(network, SEED, np.zeros(encoder.shape.vocab_size))
        return network.encoder
    assert isinstance(encoder, StockEncoder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        return StockEncoder(type(encoder.model)(encoder.model.config))
