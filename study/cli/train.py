"""study train: pretrain, probe and fine-tune one run in this process, alone or as a point of a sweep."""

import argparse
import functools
import json
import logging
from typing import Any

from analysis.measures import CONTINUOUS
from analysis.records import read_record
from analysis.words import CHANGE
from study.cli.common import Command, Output, add_settings, table
from study.config.identity import warn_of_unused
from study.config.resolve import parse_settings, read_overrides, read_params, resolve
from study.config.schema import flatten
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.launch.branches import check_branch
from study.launch.checks import check_jobs
from study.launch.estimate import LaunchProgress
from study.launch.failures import cause_of, forget_failures, record_failure
from study.launch.manifest import join_manifest, with_kept_seeds
from study.launch.sweep_files import read_change, settings_of
from study.launch.sweeps import PlannedSweep, jobs_of, load_sweep
from study.runs import Job, PlannedRun, plan_run
from study.tracking.wandb.sync import after_sweep
from study.training.ranks import only_rank_zero

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sweep", help="the sweep that this run belongs to; it is checked as a whole first")
    parser.add_argument(
        "--parameters", default="{}", metavar="JSON", help="settings, as `wandb agent` gives them"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    params, overrides, point = read_params(), read_overrides(arguments.set), _read_point(arguments.parameters)
    if arguments.sweep:
        sweep = load_sweep(arguments.sweep, params, overrides)
        with only_rank_zero(sweep.control):
            return _train_arm(sweep, overrides, point)
    point = settings_of(point)
    config = resolve(params, point, overrides)
    with only_rank_zero(config):
        warn_of_unused({**point, **overrides}, config)
        planned = plan_run(config, prepare(config.corpus))
        check_branch(planned.config, prepare(config.corpus))
        jobs = [Job(planned.folder.name, [planned])]
        output = _train(jobs, planned)
        after_sweep([], jobs)
        return output


def _read_point(text: str) -> dict[str, Any]:
    try:
        pairs = flatten(json.loads(text))
    except (ValueError, AttributeError) as error:
        raise StudyError(f"--parameters takes a JSON object, not {text!r}.") from error
    row = {key: read_change(value) for key, value in pairs if key == CHANGE}
    return parse_settings([pair for pair in pairs if pair[0] not in ("design", CHANGE)], "--parameters") | row


def _train_arm(sweep: PlannedSweep, overrides: dict[str, Any], point: dict[str, Any]) -> Output:
    """Train one point of a sweep's grid, and its control without pretraining."""
    seed = point.pop("seed", sweep.seeds[0])
    fixed = point.keys() - {*overrides, *sweep.varied, CHANGE}
    matching = [
        arm
        for arm in sweep.arms
        if arm.levels.items() <= point.items() and all(arm.given.get(key) == point[key] for key in fixed)
    ]
    if not matching or seed not in with_kept_seeds(sweep).seeds:
        raise StudyError(
            f"{sweep.path} has no run with seed {seed} and {point}. Has the file changed since launch?"
        )
    trained, control = matching[0].run(seed), matching[0].run(seed, pretrained=False)
    check_branch(trained.config, matching[0].corpus())
    jobs = [
        job for job in jobs_of([sweep.with_seeds([seed])]) if job.folder in (trained.folder, control.folder)
    ]
    try:
        output = _train(jobs, trained)
    finally:
        join_manifest(sweep, seed)
    after_sweep([sweep.name], jobs)
    return output


def _train(jobs: list[Job], shown: PlannedRun) -> Output:
    waiting = [job for job in jobs if job.missing()]
    check_jobs(jobs)
    if waiting and not _execute(waiting):
        return Output("", {"run_dir": str(shown.folder), "metrics": {}}, status=1)
    records = [read_record(step.path) for step in shown.steps() if step.kind != "shortcuts"]
    metrics = {name: measure.value for record in records for name, measure in record.measures.items()}
    unasked = () if shown.config.probe.continuous else tuple(f"{each}/" for each in CONTINUOUS.values())
    rows = [(name, f"{value:.3f}") for name, value in metrics.items() if not name.startswith(unasked)]
    return Output(
        f"{shown.folder}\n{table(('measure', 'value'), rows)}",
        {"run_dir": str(shown.folder), "metrics": metrics},
    )


def _execute(jobs: list[Job]) -> bool:
    """Carry out the jobs. Returns False if one diverged."""
    from study.launch.execute import execute
    from study.training.trainer import Diverged

    progress = LaunchProgress(jobs)
    for job in jobs:
        forget_failures([job])
        try:
            execute(job, on_tokens=functools.partial(progress.trained, job))
        except Diverged as error:
            log.error("%s failed: %s.", job.name, error)
            return False
        except Exception as error:
            record_failure(job, cause_of(error))
            raise
        progress.ended(job, "done")
    return True


TRAIN = Command("study train --set objective.pair=sop --set seed=1", add_arguments, run)
