"""Workers that take trials from searches until these are finished. They share nothing but the journals."""

import logging
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from study.errors import StudyError
from study.launch.gpus import place_workers
from study.launch.tuning.search import Search
from study.launch.workers import Send, log_to_standard_error, worker_pool

POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


def run_searches(searches: Sequence[Search], workers: int | None) -> None:
    config = searches[0].config({}, 0)
    useful = sum(search.at_once for search in searches)
    environments = place_workers(config, workers)[:useful]
    with worker_pool() as pool:
        if environments == [{}]:  # one worker, which needs no GPU named or hidden
            take_trials(searches)
        else:
            for environment in environments:
                pool.start(partial(_work, searches), environment)
        while pool.running:
            pool.events()


def take_trials(searches: Sequence[Search]) -> None:
    while searches := [search for search in searches if not search.is_finished()]:
        # The search that is furthest behind goes first, which spreads workers over the arms.
        if not any(map(_take_trial, sorted(searches, key=lambda search: len(search.trials())))):
            time.sleep(POLL_SECONDS)  # others hold what is left; if one of them dies, its trial is ours


def _take_trial(search: Search) -> bool:
    from study.launch.tuning.trials import run_trial

    with ExitStack() as holding:
        if trial := search.claim(holding):
            try:
                run_trial(search, trial)
            except StudyError as error:
                raise StudyError(f"{search.label}, with {trial.params}: {error}") from None
    return trial is not None


def _work(searches: Sequence[Search], send: Send) -> None:
    log_to_standard_error()
    try:
        take_trials(searches)
    except (StudyError, OSError) as error:
        log.error("%s", error)
        sys.exit(2)
