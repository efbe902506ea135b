"""`train.flops`: the tokens that a budget in FLOPs buys an arm."""

import math
from dataclasses import replace

import numpy as np

from study.config.rules import is_paired
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches
from study.training.cost import planned_flops

PAIR_ROW_FILL = 0.72  # a guess, for when there is no corpus to measure it on
STEPS_COSTED, TOKENS_MEASURED = 1000, 50_000
_measures: dict[str, tuple[float, float]] = {}


def within_budget(config: Config, corpus: Corpus | None) -> Config:
    """The config with as many whole steps as come nearest to its `train.flops`, the same on every seed."""
    train = config.train
    if not (train.flops and train.tokens):
        return config
    sample = replace(train, flops=0.0, branch_at=0.0, tokens=STEPS_COSTED * train.tokens_per_step)
    costed = replace(config, seed=0, train=sample, trunk=None)
    length, tokens = _measured(costed, corpus) if corpus else (row_length(costed), train.tokens_per_step)
    per_step = planned_flops(costed, length, corpus) / sample.tokens * tokens
    if train.flops < per_step:
        raise StudyError(f"train.flops={train.flops:g} is less than one step, which takes {per_step:.2g}.")
    budgeted = replace(train, tokens=round(train.flops / per_step) * train.tokens_per_step)
    return replace(config, train=budgeted, trunk=config.trunk and within_budget(config.trunk, corpus))


def row_length(config: Config) -> float:
    """A guess at the rows' mean length."""
    return config.input.max_length * (PAIR_ROW_FILL if is_paired(config.input.format) else 1)


def _measured(config: Config, corpus: Corpus) -> tuple[float, float]:
    """The mean length of the row that a token lies in, and the tokens in a step, which holds whole rows."""
    if (key := repr((corpus.digest, config))) not in _measures:
        batches, steps = Batches(config, corpus), math.ceil(TOKENS_MEASURED / config.train.tokens_per_step)
        lengths = np.concatenate([batches.rows(step).lengths for step in range(steps)])
        _measures[key] = float(np.square(lengths).sum() / lengths.sum()), float(lengths.sum() / steps)
    return _measures[key]
