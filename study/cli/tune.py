"""study tune: search settings with the same space and number of trials for every arm."""

import argparse
import logging
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from analysis.records import FORMAT_VERSION
from study.cli.common import Command, Output, add_sweeps, table
from study.config.resolve import read_overrides, read_params
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.launch.gpus import ON_THE_CPU, place_workers
from study.launch.sweep_files import naming
from study.launch.sweeps import PlannedSweep, load_sweeps
from study.launch.workers import Send, log_to_standard_error, worker_pool

if TYPE_CHECKING:
    from study.launch.tuning.search import Search

POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweeps(parser, "trials")
    parser.add_argument("--arm", action="append", default=[], help="search only this arm for now; repeats")
    parser.add_argument("--if-enabled", action="store_true", help="do nothing unless tuning.enabled is true")


def run(arguments: argparse.Namespace) -> Output:
    sweeps = load_sweeps(arguments.sweeps, read_params(), read_overrides(arguments.set))
    if arguments.if_enabled:
        sweeps = [sweep for sweep in sweeps if sweep.control.tuning.enabled]
    if not sweeps:
        return Output("Nothing is tuned; set tuning.enabled=true.", [])
    _check(sweeps, arguments.arm)
    while pending := [each for each in _searches(sweeps, arguments.arm) if not each.is_finished()]:
        distinct = {(each.folder, each.study_name, each.budget): each for each in pending}
        _run_searches(list(distinct.values()), arguments.workers)
        if unfinished := [each.label for each in pending if not each.is_finished()]:
            log.error("Unfinished: %s. The same command resumes.", "; ".join(unfinished))
            return Output("", [], status=1)
    return _show([_summary(search) for search in _searches(sweeps, arguments.arm)])


def _check(sweeps: Sequence[PlannedSweep], chosen: Sequence[str]) -> None:
    """Refuses an arm that does not exist or a task that cannot be read, before any training."""
    from study.launch.tuning.space import load_space
    from study.tasks.finetune import check_task

    names = list(dict.fromkeys(arm.name for sweep in sweeps for arm in sweep.arms))
    for name in sorted(set(chosen) - set(names)):
        raise StudyError(f"--arm: there is no arm '{name}'. Arms: {', '.join(names)}.")
    for sweep in sweeps:
        config = sweep.control
        if any(load_space(name).finetunes for name in config.tuning.spaces):
            for task in config.finetune.tasks:
                check_task(config, task)


def _searches(sweeps: Sequence[PlannedSweep], chosen: Sequence[str]) -> list["Search"]:
    from study.launch.tuning.search import searches_of

    return [
        search
        for sweep in sweeps
        for searches in searches_of(sweep, [arm for arm in sweep.arms if arm.name in chosen or not chosen])
        for search in searches
    ]


def _run_searches(searches: Sequence["Search"], workers: int | None) -> None:
    """Has workers take trials until the searches are finished. They share nothing but the journals."""
    useful = sum(search.at_once for search in searches)
    environments = place_workers(searches[0].config({}, 0), workers)[:useful]
    with worker_pool() as pool:
        if environments == [ON_THE_CPU]:  # one worker, which needs no GPU named or hidden
            _take_trials(searches)
        else:
            for environment in environments:
                pool.start(partial(_work, searches), environment)
        while pool.running:
            pool.events()


def _work(searches: Sequence["Search"], send: Send) -> None:
    log_to_standard_error()
    try:
        _take_trials(searches)
    except (StudyError, OSError) as error:
        log.error("%s", error)
        sys.exit(2)


def _take_trials(searches: Sequence["Search"]) -> None:
    while searches := [search for search in searches if not search.is_finished()]:
        # The search that is furthest behind goes first, which spreads workers over the arms.
        if not any(map(_take_trial, sorted(searches, key=lambda search: len(search.trials())))):
            time.sleep(POLL_SECONDS)  # others hold what is left; if one of them dies, its trial is ours


def _take_trial(search: "Search") -> bool:
    from study.launch.tuning.trials import run_trial

    with ExitStack() as holding:
        if trial := search.claim(holding):
            with naming(f"{search.label}, with {trial.params}"):
                run_trial(search, trial)
    return trial is not None


def _summary(search: "Search") -> dict[str, Any]:
    best = search.best()
    return {
        "format_version": FORMAT_VERSION,
        "kind": "search",
        "corpus": prepare(search.config({}, 0).corpus).name,
        "seeds": len(search.seeds),
        "sweep": search.sweep,
        "arm": search.arm,
        "space": search.space.path.stem,
        "folder": str(search.folder),
        "metric": search.space.metric,
        "score": best.value,
        "settings": search.recorded(best.params),
        "at_edge": search.at_edge(),
        "trials": [
            {"settings": search.recorded(each.params), "state": each.state.name.lower(), "score": each.value}
            | ({"scores": each.user_attrs.get("scores", {})} if each.state == best.state else {"score": None})
            for each in search.trials()
        ],
    }


def _show(summaries: list[dict[str, Any]]) -> Output:
    rows = []
    for each in summaries:
        states = Counter(trial["state"] for trial in each["trials"])
        best = [
            f"{key}={value}{'*' if key in each['at_edge'] else ''}" for key, value in each["settings"].items()
        ]
        counts = (states.total(), states["pruned"], states["fail"])
        rows.append(
            (each["sweep"], each["arm"], each["space"], *counts, f"{each['score']:.4g}", " ".join(best))
        )
    header = ("sweep", "arm", "space", "trials", "pruned", "failed", "validation", "best settings")
    lines = [table(header, rows)]
    if any(each["at_edge"] for each in summaries):
        lines.append("* lies at the edge of its range; consider widening it.")
    return Output("\n".join([*lines, "`study sweep --tuned` runs the arms with these settings."]), summaries)


TUNE = Command(
    "study tune pair-objective --set tuning.trials=8 && study sweep pair-objective --tuned",
    add_arguments,
    run,
)
