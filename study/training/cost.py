"""A run's FLOPs, before it is trained.

Our objectives declare what they cost, so that planning imports no torch. A plugin's targets and queries are
counted, on rows from all through the run.
"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from study import registry
from study.config.identity import canonical, identity
from study.config.schema import Config
from study.corpus.store import Corpus, SpecialTokens
from study.formats.batches import Batches, step_count
from study.formats.examples import Examples, assemble, choose_targets
from study.formats.rows import Rows
from study.model.sizes import objective_flops, predicted_share
from study.model.starting import OUR_SPECIAL, sizes_of

if TYPE_CHECKING:
    from study.objectives.base import Objective

STEPS_COUNTED = 20
MADE_UP_TOKENS = 4096  # in each
_counted: dict[tuple[object, ...], int] = {}


def planned_flops(config: Config, row_length: float, corpus: Corpus | None = None) -> int:
    """An estimate, given the rows' mean length. Without `corpus`, a plugin is shown rows of random tokens."""
    entry = registry.get(registry.TOKEN, config.objective.token)
    if not config.train.tokens:
        return 0
    shape = sizes_of(config, corpus.vocab_size if corpus else config.corpus.vocab_size)

    def counts(predicted: float, queries: float) -> dict[str, float]:
        shares = {"predicted_tokens": predicted, "queries": queries, "squared_lengths": row_length}
        return {name: share * config.train.tokens for name, share in (shares | {"tokens": 1}).items()}

    if not entry.is_plugin:
        predicted = predicted_share(config)
        expected = counts(predicted, predicted * entry.declared.two_streams)
        return objective_flops(config, shape, expected, own_losses=entry.declared.own_losses)
    config = dataclasses.replace(config, seed=0)
    key = (identity(canonical(config)), entry.load(), repr(shape), row_length, corpus and corpus.digest)
    if key not in _counted:
        from study.training.building import build_for_counts

        frequencies = corpus.token_counts if corpus else np.ones(shape["vocab_size"])
        objective = build_for_counts(config, frequencies, corpus.special if corpus else OUR_SPECIAL)
        _counted[key] = int(objective.flops(shape, counts(*_shares(objective, corpus))))
    return _counted[key]


def _shares(objective: "Objective", corpus: Corpus | None) -> tuple[float, float]:
    """The shares of the tokens that it predicts, and that take a query slot."""
    config, steps = objective.config, step_count(objective.config)
    batches = Batches(config, corpus) if corpus else None
    tokens = targets = queries = 0
    for step in ((np.arange(STEPS_COUNTED) + 0.5) * steps / STEPS_COUNTED).astype(int).tolist():
        if batches:
            examples = batches.examples(step, batches.rows(step))
        else:
            examples = made_up_examples(config, len(objective.network.words), OUR_SPECIAL, step)
        examples = dataclasses.replace(examples, is_target=objective.targets(examples))
        view, count = objective.view(examples), int(examples.is_target.sum())
        tokens, targets = tokens + len(examples.is_target), targets + count
        queries += count * (view.ranks is not None and view.read_at is None)
    return targets / tokens, queries / tokens


def made_up_examples(config: Config, vocab_size: int, special: SpecialTokens, step: int = 0) -> Examples:
    """Full rows of random tokens, each of two segments, with single tokens masked at the run's rate."""
    rng, half = np.random.default_rng(step), (config.input.max_length - 3) // 2
    spans = np.arange(2 * max(2, MADE_UP_TOKENS // config.input.max_length))
    rows = Rows(spans * half, (spans + 1) * half, spans // 2, spans % 2, np.zeros(len(spans), bool))
    ordinary = np.setdiff1d(np.arange(vocab_size), dataclasses.astuple(special))
    tokens = assemble(rows, rng.choice(ordinary, len(spans) * half), special)
    keys = rng.integers(2**63, size=len(tokens.ids)).astype(np.uint64)
    hidden = choose_targets(tokens, keys, np.ones(vocab_size, bool), "token", config.masking.rate)
    masked_ids, labels = np.where(hidden, special.mask, tokens.ids), np.arange(len(tokens.lengths)) % 2
    progress = step / max(step_count(config), 1)
    return Examples(tokens, hidden, masked_ids, rng.random(len(keys)), labels, keys, progress, special.mask)
