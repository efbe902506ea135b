"""From a config to its objective at the first weights, and from a trained objective to its model folder."""

import dataclasses
from pathlib import Path

import numpy as np
import torch

from analysis.records import read_json
from study import registry
from study.config.rules import pair_objective
from study.config.schema import Config
from study.corpus.store import Corpus, SpecialTokens
from study.model.cpu_kernels import use_cpu_kernels
from study.model.first import first_network
from study.model.huggingface import trained_on
from study.model.network import DESCRIPTION, initialise, own_weights, save_network
from study.model.starting import check_start
from study.objectives.base import Objective
from study.records import find_run
from study.rng import stream_seed


def build_objective(config: Config, corpus: Corpus) -> Objective:
    """The run's Lightning module at its first weights, drawn from its seed or taken from `model.init`."""
    check_start(config, corpus)
    return build_for_counts(config, corpus.token_counts, corpus.special)


def build_for_counts(config: Config, token_counts: np.ndarray, special: SpecialTokens) -> Objective:
    """`build_objective` for a vocabulary whose tokens occur this often."""
    kind, pair = registry.get(registry.TOKEN, config.objective.token).load(), pair_objective(config)
    pair_head = config.model.pair_head if pair and pair.plain else None
    network = first_network(config, token_counts, special, pair_head, token_head=kind.predicts_tokens)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(config.seed, "weights"))
        objective: Objective = kind(network, config)
    initialise(objective, config.seed, token_counts)
    use_cpu_kernels(objective)
    return objective


def save_model(objective: Objective, corpus: Corpus, folder: Path) -> None:
    """Write `folder`/model, with all that a probe needs to rebuild the heads."""
    config, network, pair = objective.config, objective.network, objective.pair
    attention = {"causal": objective.causal, "apart": config.input.segments == "apart"}
    facts = {
        "trained_length": config.input.max_length,
        "special": dataclasses.asdict(corpus.special),
        "trained_on": _describe(config, corpus),
        "pair_setup": dataclasses.asdict(pair.setup) if pair and network.pair_head is None else None,
        "own_attention": [name for name, applies in attention.items() if applies],
    }
    save_network(network, folder / "model", corpus.tokenizer_folder, facts, own_weights(objective, network))


def _describe(config: Config, corpus: Corpus) -> str:
    """How the run was trained, in words."""
    earlier = earlier_training(config.model.init) if config.model.init else ""
    if not config.train.tokens:
        return earlier or "no pretraining"
    start = earlier and f"{earlier}; then "
    token, pair = registry.get(registry.TOKEN, config.objective.token), pair_objective(config)
    negatives = f" ({config.input.negatives})" if pair and pair.declared.negatives is None else ""
    return (
        f"{start}{token.title} with {pair.title if pair else 'no pair loss'}{negatives}, on "
        f"{config.train.tokens:,} tokens of {corpus.name} as {config.input.format}"
    )


def earlier_training(init: str) -> str:
    run = find_run(init)
    return str(read_json(run / "model" / DESCRIPTION)["trained_on"]) if run else trained_on(init)
