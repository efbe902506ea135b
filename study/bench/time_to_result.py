"""The processor time that our masked LM needs to reach the cloze loss at which each peer ends its budget.

Rates are searched on the first of three seeds, each side's at the budget that it is timed on: a peer's on the
whole, and ours on the shortest at which the configured rate matches the best peer. For each seed we then find
our shortest run, with a whole schedule, that is as good as the peer's. Validation text decides all of this.
"""

import dataclasses
import logging
import platform
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from analysis.records import read_json
from study.bench import EVERY_PEER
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
SEEDS = 3
MOST_DOUBLINGS = 8  # or halvings of the configured rates
RUNGS_A_DOUBLING = 4  # of the budget
JOURNAL_VERSION = 1
FIXED = {"objective.token": "mlm", "objective.pair": "none", "runtime.devices": 1, "runtime.nodes": 1}

log = logging.getLogger(__name__)


class Trial(NamedTuple):
    rate_factor: float  # times the configured rates
    steps: int
    tokens: int
    seconds: float
    validation_loss: float | None  # None if it diverged
    test_loss: float | None


Train = Callable[[str, int, float, int], Trial]  # a side, the seed's number, a factor on the rates, and steps


def measure(given: Given, seconds: float, peers: Sequence[str] = EVERY_PEER) -> dict[str, Any]:
    config = resolve(given, FIXED)
    if not config.train.tokens or config.model.init:
        raise StudyError(
            "time-to-result trains from a random start: it needs train.tokens and no model.init."
        )
    corpus = prepare(config.corpus)
    tune_process(config.runtime.threads)
    trials = Trials(config, corpus)
    log.info("Finished trials are kept in %s until the last one ends.", trials.journal)
    result = compare(trials.train, step_count(config), peers)
    trials.journal.unlink()  # the next call measures again
    return {"device": pick_device(config).type, "unigram_test_loss": unigram_loss(config, corpus), **result}


def compare(train: Train, steps: int, peers: Sequence[str]) -> dict[str, Any]:
    searches = {peer: _search(train, peer, steps) for peer in peers}
    best = {peer: min(trials, key=_validation_loss) for peer, trials in searches.items()}
    best_peer = min(peers, key=lambda peer: _validation_loss(best[peer]))
    pilot = _shortest(partial(train, OURS, 0, 1.0), steps, best[best_peer], steps // 4)
    searches[OURS] = _search(train, OURS, length := pilot.steps if pilot else steps)
    best[OURS] = min(searches[OURS], key=_validation_loss)
    by_seed: dict[str, list[tuple[Trial, Trial | None]]] = {peer: [] for peer in peers}
    for peer, seed in product(peers, range(SEEDS)):
        theirs = train(peer, seed, best[peer].rate_factor, steps)
        ours = _shortest(partial(train, OURS, seed, best[OURS].rate_factor), steps, theirs, length)
        by_seed[peer].append((theirs, ours))
        length = ours.steps if ours else steps
    whole = best | {OURS: train(OURS, 0, 1.0, steps)}
    shares = {
        peer: [ours.seconds / its.seconds for its, ours in found if ours] for peer, found in by_seed.items()
    }
    return {
        "search": {
            side: {f"{trial.rate_factor:g}": trial.validation_loss for trial in trials}
            for side, trials in searches.items()
        },
        "whole_budget": {side: trial._asdict() for side, trial in whole.items()},
        "ours_to_reach": {peer: ours and ours._asdict() for peer, ((_, ours), *_) in by_seed.items()},
        "seeds": {
            peer: [{"peer": its._asdict(), OURS: ours and ours._asdict()} for its, ours in found]
            for peer, found in by_seed.items()
        },
        "share_of_time": {peer: fmean(each) if len(each) == SEEDS else None for peer, each in shares.items()},
        "best_at_an_edge": [
            side
            for side, trials in searches.items()
            if best[side].rate_factor in (trials[0].rate_factor, trials[-1].rate_factor)
        ],
        "best_peer": best_peer,
    }


def _search(train: Train, side: str, steps: int) -> list[Trial]:
    """The first seed's trials, by rate. Rates are doubled or halved until the best has two neighbours."""
    low, high = -1, 1
    while True:
        trials = [train(side, 0, 2.0**power, steps) for power in range(low, high + 1)]
        best = min(trials, key=_validation_loss)  # the lowest rate, if all diverge
        if best is trials[0] and low > -MOST_DOUBLINGS:
            low -= 1
        elif best is trials[-1] and high < MOST_DOUBLINGS:
            high += 1
        elif best.validation_loss is None:
            raise StudyError(f"{side} diverged at every learning rate. Lower train.learning_rate.")
        else:
            return trials


def _shortest(train_for: Callable[[int], Trial], steps: int, mark: Trial, guess: int) -> Trial | None:
    """The shortest run that is as good as `mark`, if any. It walks a ladder of lengths from `guess`."""
    rungs = range(RUNGS_A_DOUBLING * steps.bit_length())
    ladder = sorted({max(1, round(steps * 0.5 ** (rung / RUNGS_A_DOUBLING))) for rung in rungs})

    def reaches(length: int) -> bool:
        return (
            _validation_loss(train_for(length)) <= _validation_loss(mark) < np.inf
        )  # a diverged peer sets none

    found = next(filter(reaches, (length for length in ladder if length >= guess)), None)
    if found is None:
        return None
    return train_for(min(takewhile(reaches, (length for length in ladder[::-1] if length <= found))))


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
        self._peer = cache(
            lambda name: PeerStep(name, config, corpus, tuned=True, pair_loss=False).compiled()
        )

    def train(self, side: str, seed: int, rate_factor: float, steps: int) -> Trial:
        name = f"{side} on seed {self.config.seed + seed}, {steps} steps at {rate_factor:g} times the rate"
        if name not in self._done:
            log.info("Training %s.", name)
            self._done[name] = self._run(side, seed, rate_factor, steps)._asdict()
            write_json(self.journal, {"format_version": JOURNAL_VERSION, "trials": self._done}, indent=2)
        return Trial(**self._done[name])

    def _run(self, side: str, seed: int, rate_factor: float, steps: int) -> Trial:
        given = self.config.train
        settings = dataclasses.replace(
            given,
            tokens=steps * given.tokens_per_step,
            learning_rate=rate_factor * given.learning_rate,
            muon_learning_rate=rate_factor * given.muon_learning_rate,
        )
        config = dataclasses.replace(self.config, seed=self.config.seed + seed, train=settings)
        learner = OurStep(config, self.corpus) if side == OURS else self._peer(side).restarted(config)
        with torch.compiler.set_stance("eager_on_recompile"):  # compiling is never on the clock
            start = cost_clock()
            tokens = sum(map(learner, range(steps)))
            spent = cost_clock() - start
        try:
            losses: Any = [learner.cloze_loss(split, given.cloze_rows) for split in ("validation", "test")]
        except Diverged:
            losses = None, None
        return Trial(rate_factor, steps, int(tokens), spent, *losses)


def unigram_loss(config: Config, corpus: Corpus) -> float:
    """The floor: what word frequencies alone score on the test rows."""
    rows, positions = cloze_rows(corpus, "test", config.train.cloze_rows, config.input.max_length)
    examples = cloze_examples(corpus, "test", rows, positions)
    return -float(log_frequencies(corpus.token_counts)[examples.tokens.ids[examples.is_target]].mean())
