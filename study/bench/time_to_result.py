"""The processor time that our masked LM needs to reach the cloze loss at which each peer ends its budget.

Every side tries the same learning rates on the whole budget, and keeps the best on validation text. Ours
then trains at its best rate on shorter budgets, each with a whole schedule, to find the shortest that is as
good there as the peer. Test text decides nothing.
"""

import dataclasses
import logging
import platform
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from analysis.records import read_json
from study.bench.commands import Given
from study.bench.steps import OurStep, PeerStep, cost_clock
from study.config.identity import canonical
from study.config.resolve import resolve
from study.config.schema import Config
from study.corpus.prepare import prepare
from study.corpus.store import Corpus
from study.errors import StudyError
from study.files.atomic import write_json
from study.formats.batches import step_count
from study.model.network import log_frequencies
from study.records import digest
from study.training.evaluation import cloze_examples, cloze_rows
from study.training.trainer import Diverged, pick_device, tune_process

OURS = "ours"
PEERS = ("bert", "modernbert", "modernbert-unigram")
RATE_FACTORS = (1 / 3, 1.0, 3.0)  # times the configured rates
RUNGS_A_DOUBLING = 4
JOURNAL_VERSION = 1
FIXED = {"objective.token": "mlm", "objective.pair": "none", "runtime.devices": 1, "runtime.nodes": 1}

log = logging.getLogger(__name__)


class Trial(NamedTuple):
    rate_factor: float
    tokens: int
    seconds: float
    validation_loss: float | None  # None if it diverged
    test_loss: float | None


Train = Callable[[str, float, int], Trial]  # a side, a factor on its rates, and a number of steps


def measure(given: Given, seconds: float) -> dict[str, Any]:
    config = resolve(given, FIXED)
    if not config.train.tokens or config.model.init:
        raise StudyError(
            "time-to-result trains from a random start: it needs train.tokens and no model.init."
        )
    corpus = prepare(config.corpus)
    tune_process(config.runtime.threads)
    trials = Trials(config, corpus)
    log.info("Finished trials are kept in %s until the last one ends.", trials.journal)
    result = compare(trials.train, step_count(config))
    trials.journal.unlink()  # the next call measures again
    return {"device": pick_device(config).type, "unigram_test_loss": unigram_loss(config, corpus), **result}


def compare(train: Train, steps: int) -> dict[str, Any]:
    searches = {side: [train(side, factor, steps) for factor in RATE_FACTORS] for side in (*PEERS, OURS)}
    best = {side: min(trials, key=_validation_loss) for side, trials in searches.items()}
    if lost := [side for side, trial in best.items() if trial.validation_loss is None]:
        raise StudyError(f"{lost[0]} diverged at every learning rate. Lower train.learning_rate.")
    ours_for = partial(train, OURS, best[OURS].rate_factor)
    reached = {peer: _shortest(ours_for, steps, _validation_loss(best[peer])) for peer in PEERS}
    return {
        "search": {
            side: {f"{trial.rate_factor:.2g}": trial.validation_loss for trial in trials}
            for side, trials in searches.items()
        },
        "whole_budget": {side: trial._asdict() for side, trial in best.items()},
        "ours_to_reach": {peer: trial and trial._asdict() for peer, trial in reached.items()},
        "share_of_time": {
            peer: trial and trial.seconds / best[peer].seconds for peer, trial in reached.items()
        },
        "best_at_an_edge": [
            side for side, trial in best.items() if trial.rate_factor in (RATE_FACTORS[0], RATE_FACTORS[-1])
        ],
        "best_peer": min(PEERS, key=lambda peer: _validation_loss(best[peer])),
    }


def _shortest(train_for: Callable[[int], Trial], steps: int, loss: float) -> Trial | None:
    """The shortest run that reaches the loss, if any. Bisection takes it that a longer run is no worse."""
    rungs = range(RUNGS_A_DOUBLING * steps.bit_length())
    ladder = sorted({max(1, round(steps * 0.5 ** (rung / RUNGS_A_DOUBLING))) for rung in rungs})
    found = bisect_left(ladder, True, key=lambda length: _validation_loss(train_for(length)) <= loss)
    return train_for(ladder[found]) if found < len(ladder) else None


def _validation_loss(trial: Trial) -> float:
    return np.inf if trial.validation_loss is None else trial.validation_loss


class Trials:
    """Trains each trial once, and keeps it in a journal so that an interrupted benchmark goes on."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        self.config, self.corpus = config, corpus
        runtime = dataclasses.asdict(config.runtime)
        setup = [canonical(config), corpus.digest, runtime, platform.node(), torch.__version__]
        self.journal = Path(f".bench-{digest([JOURNAL_VERSION, *setup])}.json")
        self._done = read_json(self.journal)["trials"] if self.journal.exists() else {}
        self._peer = cache(partial(PeerStep, config=config, corpus=corpus, tuned=True, pair_loss=False))

    def train(self, side: str, rate_factor: float, steps: int) -> Trial:
        name = f"{side}, {steps} steps at {rate_factor:.2g} times the rate"
        if name not in self._done:
            log.info("Training %s.", name)
            self._done[name] = self._run(side, rate_factor, steps)._asdict()
            write_json(self.journal, {"format_version": JOURNAL_VERSION, "trials": self._done}, indent=2)
        return Trial(**self._done[name])

    def _run(self, side: str, rate_factor: float, steps: int) -> Trial:
        given = self.config.train
        settings = dataclasses.replace(
            given,
            tokens=steps * given.tokens_per_step,
            learning_rate=rate_factor * given.learning_rate,
            muon_learning_rate=rate_factor * given.muon_learning_rate,
        )
        config = dataclasses.replace(self.config, train=settings)
        learner = OurStep(config, self.corpus) if side == OURS else self._peer(side).restarted(config)
        with torch.compiler.set_stance("eager_on_recompile"):  # compiling is never on the clock
            start = cost_clock()
            tokens = sum(map(learner, range(steps)))
            spent = cost_clock() - start
        try:
            losses = [learner.cloze_loss(split, given.cloze_rows) for split in ("validation", "test")]
        except Diverged:
            return Trial(rate_factor, int(tokens), spent, None, None)
        return Trial(rate_factor, int(tokens), spent, *losses)


def unigram_loss(config: Config, corpus: Corpus) -> float:
    """The floor: what word frequencies alone score on the test rows."""
    rows, positions = cloze_rows(corpus, "test", config.train.cloze_rows, config.input.max_length)
    examples = cloze_examples(corpus, "test", rows, positions)
    return -float(log_frequencies(corpus.token_counts)[examples.tokens.ids[examples.is_target]].mean())
