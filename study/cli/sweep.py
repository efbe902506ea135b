"""study sweep: run what the sweeps lack, on any launcher, and write their manifests."""

import argparse
import contextlib
import logging
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from analysis.results import judge_as_reported
from analysis.sweeps import Sweep, read_manifest
from study.cli.common import Command, Output, add_sweeps, positive
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.files.yaml_files import read_yaml
from study.launch.checks import check_factor, check_jobs, check_settings
from study.launch.failures import forget_failures
from study.launch.launchers import noted
from study.launch.launches import check_name, note_launch
from study.launch.local import run_locally
from study.launch.manifest import earlier_manifest, notices, with_kept_seeds, write_manifest
from study.launch.stages import CurrentStage, current_stage, standings
from study.launch.sweeps import PlannedSweep, jobs_of, load_sweeps
from study.launch.wandb_agent import run_with_wandb
from study.records import manifest_path
from study.runs import Job
from study.tracking.wandb.sync import after_sweep
from study.training.ranks import check_one_node

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweeps(parser)
    parser.add_argument(
        "--launcher", choices=("local", "wandb", "slurm"), default="local", help="where the runs go"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the script for SLURM; submit nothing")
    parser.add_argument("--tuned", action="store_true", help="also run the arms with what `study tune` chose")
    parser.add_argument(
        "--until-settled",
        action="store_true",
        help="run the listed seeds in stages, and stop once the primary measure is settled",
    )
    parser.add_argument(
        "--seeds", type=positive, metavar="N", help="add seeds until each sweep has this many"
    )


def run(arguments: argparse.Namespace) -> Output:
    if arguments.dry_run and arguments.launcher != "slurm":
        raise StudyError("--dry-run goes with --launcher slurm. `study plan` shows what a sweep would run.")
    if arguments.dry_run:
        return _dry_run(_waiting(list(_planned(arguments)[0].values())), arguments.workers)
    with noted(_command(arguments), arguments.sweeps) as starting:
        planned, staged = _planned(arguments)
        launched, failures = _run_rounds(planned, staged, arguments, starting)
    jobs = jobs_of(list(planned.values()))
    after_sweep(list(planned), jobs)
    for failure in failures:
        log.error("Failed: %s", failure)
    manifests = [manifest_path(name) for name in planned]
    stopped = standings(map(read_manifest, manifests))
    data = {
        "runs": len(jobs),
        "skipped": len(jobs) - len(launched),
        "failed": failures,
        "manifests": list(map(str, manifests)),
        "stages": {name: vars(standing) for name, standing in stopped.items()},
    }
    done = sum(not job.missing() for job in jobs)
    lines = [f"{name}: {standing.sentence}" for name, standing in stopped.items()]
    lines.append(f"{done} of {len(jobs)} runs are done. `study report` writes their tables.")
    return Output("\n".join(lines), data, status=1 if failures else 0)


def _command(arguments: argparse.Namespace) -> str:
    """The command, as one would type it again in the workspace."""
    words = ["study", "sweep", *arguments.sweeps]
    words += ["--launcher", arguments.launcher] if arguments.launcher != "local" else []
    for flag in ("workers", "seeds"):
        words += [f"--{flag}", str(count)] if (count := vars(arguments)[flag]) else []
    words += [f"--{flag.replace('_', '-')}" for flag in ("tuned", "until_settled") if vars(arguments)[flag]]
    return shlex.join([*words, *(word for each in arguments.set for word in ("--set", each))])


def _planned(arguments: argparse.Namespace) -> tuple[dict[str, PlannedSweep], dict[str, CurrentStage]]:
    """The checked sweeps by name, each as far as it is to run now, and the stages of those that have them."""
    params, overrides = read_params(), read_overrides(arguments.set)
    sweeps = load_sweeps(arguments.sweeps, params, overrides)
    check_settings(sweeps, params, overrides)
    for sweep in sweeps:
        check_name(sweep)
    sweeps = [with_kept_seeds(sweep) if sweep.seeds == sweep.listed_seeds else sweep for sweep in sweeps]
    if arguments.seeds:
        sweeps = [_with_more_seeds(sweep, arguments) for sweep in sweeps]
    if tuned := [sweep for sweep in sweeps if arguments.tuned or sweep.control.tuning.enabled]:
        from study.launch.tuning.search import tuned_variant

        sweeps += map(tuned_variant, tuned)
    staged = {sweep.name: current_stage(sweep) for sweep in sweeps if _is_staged(sweep, arguments)}
    planned = {sweep.name: staged[sweep.name].sweep if sweep.name in staged else sweep for sweep in sweeps}
    for sweep in planned.values():
        check_factor(sweep)
        for notice in notices(sweep, staged[sweep.name].stages if sweep.name in staged else None):
            log.warning("%s: %s", sweep.name, notice)
    return planned, staged


def _is_staged(sweep: PlannedSweep, arguments: argparse.Namespace) -> bool:
    return not arguments.seeds and bool(arguments.until_settled or sweep.control.until_settled)


def _with_more_seeds(sweep: PlannedSweep, arguments: argparse.Namespace) -> PlannedSweep:
    """The sweep on the seeds that it has, then on its file's others, and then on the lowest unused."""
    if arguments.until_settled or "seed" in read_overrides(arguments.set):
        raise StudyError("--seeds chooses the seeds, so it goes with neither --until-settled nor --set seed.")
    if not (earlier := earlier_manifest(sweep)):
        raise StudyError(
            f"--seeds adds to the runs of {sweep.name}, and there are none with these data and settings. "
            "Launch it without --seeds, or repeat the --set of its last launch."
        )
    seeds = dict.fromkeys([*earlier.seeds, *sweep.listed_seeds, *range(arguments.seeds)])
    return sweep.with_seeds(list(seeds)[: max(arguments.seeds, len(earlier.seeds))])


def _run_rounds(
    planned: dict[str, PlannedSweep],
    staged: dict[str, CurrentStage],
    arguments: argparse.Namespace,
    starting: Callable[[Sequence[str]], None],
) -> tuple[set[Path], list[str]]:
    """Runs every sweep, and then each further stage that is called for, which joins `planned`.

    Returns the folders that were worked on, and the failures.
    """
    launched, failures, due = set[Path](), [], list(planned)
    stages = {name: each.stages for name, each in staged.items()}
    while due:
        waiting = _waiting([planned[name] for name in due])
        starting(list(planned))
        forget_failures(waiting)
        for name in due:  # now, so that a report made meanwhile shows what is missing
            write_manifest(planned[name], stages.get(name))
            note_launch(planned[name], arguments.set)
        parts = [_left_to_run(planned[name]) if name in staged else planned[name] for name in due]
        failures += _launch([sweep for sweep in parts if sweep.seeds], waiting, arguments)
        launched |= {job.folder for job in waiting}
        for name in planned:
            write_manifest(planned[name], stages.get(name))
        later = {name: each.caught_up() for name, each in staged.items()}
        due = [name for name in staged if later[name].number > staged[name].number]
        for name in due:
            log.info("%s: %s", name, staged[name].standing().sentence)
            planned[name] = later[name].sweep
        staged = later
    return launched, list(dict.fromkeys(failures))


def _left_to_run(sweep: PlannedSweep) -> PlannedSweep:
    """The sweep without its finished seeds, of which W&B's agents would make a copy at every stage."""
    return sweep.with_seeds(sorted(job.config.seed for job in jobs_of([sweep]) if job.missing()))


def _waiting(sweeps: list[PlannedSweep]) -> list[Job]:
    """The jobs with work left, once they have passed their checks."""
    jobs = jobs_of(sweeps)
    waiting = [job for job in jobs if job.missing()]
    check_jobs(jobs)
    untrained, done = sum(job.is_floor for job in jobs), len(jobs) - len(waiting)
    counting = f", counting {untrained} without pretraining" if untrained else ""
    log.info("%d runs%s; %d already done.", len(jobs), counting, done)
    return waiting


def _dry_run(waiting: list[Job], workers: int | None) -> Output:
    from study.launch.slurm import scripts

    script = scripts(waiting, workers)
    return Output(script.rstrip(), {"script": script, "runs": [job.name for job in waiting]})


def _launch(sweeps: list[PlannedSweep], waiting: list[Job], arguments: argparse.Namespace) -> list[str]:
    """Hands the jobs to the chosen launcher. Returns a line for each that failed."""
    if arguments.launcher == "slurm":
        from study.launch.slurm import run_on_slurm

        return run_on_slurm(waiting, arguments.workers)
    for job in waiting:
        check_one_node(job.config.runtime)
    if arguments.launcher == "wandb":  # an agent runs a sweep file, and tuned settings are in none
        shared = [each for each in sweeps if not each.variant_of]
        failures = run_with_wandb(shared, arguments.workers, arguments.set)
        tuned = jobs_of([each for each in sweeps if each.variant_of])
        return failures + run_locally([job for job in tuned if job.missing()], arguments.workers)
    # A stage is no answer.
    asking = {each.name: each for each in sweeps if each.primary and not _is_staged(each, arguments)}
    return run_locally(waiting, arguments.workers, partial(_early_answer, asking))


def _early_answer(asking: dict[str, PlannedSweep], name: str) -> str:
    """The answer of a sweep whose runs have ended, while other sweeps of the launch go on."""
    from analysis.choices import read_choices
    from analysis.report.answers import answer, question

    if not (sweep := asking.get(name)):
        return ""
    with contextlib.suppress(StudyError):  # the report says why it refuses a sweep
        manifest = read_manifest(write_manifest(sweep))
        assert isinstance(manifest, Sweep)
        results = judge_as_reported(manifest, read_choices(Path(), read_yaml))
        lines = [f"{sweep.name} is done. {question(results.sweep)}", *answer(results)]
        return "\n" + "\n  - ".join(lines) + "\n"
    return ""


SWEEP = Command("study sweep pair-objective sharing --workers 2", add_arguments, run)
