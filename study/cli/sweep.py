import argparse
import logging

from study.cli.common import Output, add_settings, positive
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.launch.answers import EarlyAnswers
from study.launch.checks import check_factor, check_jobs
from study.launch.jobs import SweepRuns, jobs_of, plan_sweeps
from study.launch.launches import check_name, note_launch
from study.launch.local import run_locally
from study.launch.manifest import with_kept_seeds, write_manifest
from study.launch.sweeps import SweepDefinition, load_sweeps
from study.launch.wandb_agent import run_with_wandb
from study.runs import Job
from study.tracking.wandb.sync import after_sweep
from study.training.ranks import check_one_node

EXAMPLE = "study sweep pair-objective sharing --workers 2"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="files or names; default: those in params.yaml"
    )
    parser.add_argument(
        "--workers", type=positive, metavar="N", help="runs at once; default: fill the machine"
    )
    parser.add_argument(
        "--launcher", choices=("local", "wandb", "slurm"), default="local", help="where the runs go"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the script for SLURM; submit nothing")
    parser.add_argument("--tuned", action="store_true", help="also run the arms with what `study tune` chose")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    if arguments.dry_run and arguments.launcher != "slurm":
        raise StudyError("--dry-run goes with --launcher slurm. `study plan` shows what a sweep would run.")
    sweeps = load_sweeps(arguments.sweeps, read_params(), read_overrides(arguments.set))
    for sweep in sweeps:
        check_name(sweep)
    sweeps = [with_kept_seeds(sweep) if sweep.seeds == sweep.listed_seeds else sweep for sweep in sweeps]
    sweeps += [_tuned(sweep) for sweep in sweeps if arguments.tuned or sweep.control.tuning.enabled]
    planned = plan_sweeps(sweeps)
    for each in planned:
        check_factor(each)
    jobs = jobs_of(planned)
    waiting = [job for job in jobs if job.missing()]
    check_jobs(waiting)
    log.info("%d runs, of which %d are already done.", len(jobs), len(jobs) - len(waiting))
    if arguments.dry_run:
        return _dry_run(waiting, arguments.workers)
    for each in planned:  # now, so that a report made meanwhile shows what is missing
        write_manifest(each)
        note_launch(each.sweep, arguments.set)
    failures = _launch(planned, waiting, arguments)
    manifests = [str(write_manifest(each)) for each in planned]
    after_sweep([sweep.name for sweep in sweeps], jobs)
    for failure in failures:
        log.error("Failed: %s", failure)
    data = {
        "runs": len(jobs),
        "skipped": len(jobs) - len(waiting),
        "failed": failures,
        "manifests": manifests,
    }
    done = sum(not job.missing() for job in jobs)
    text = f"{done} of {len(jobs)} runs are done. `study report` writes their tables."
    return Output(text, data, status=1 if failures else 0)


def _tuned(sweep: SweepDefinition) -> SweepDefinition:
    from study.launch.tuning.plan import tuned_variant

    return tuned_variant(sweep)


def _dry_run(waiting: list[Job], workers: int | None) -> Output:
    from study.launch.slurm import scripts

    script = scripts(waiting, workers)
    return Output(script.rstrip(), {"script": script, "runs": [job.name for job in waiting]})


def _launch(planned: list[SweepRuns], waiting: list[Job], arguments: argparse.Namespace) -> list[str]:
    if arguments.launcher == "slurm":
        from study.launch.slurm import run_on_slurm

        return run_on_slurm(waiting, arguments.workers)
    for job in waiting:
        check_one_node(job.config.runtime)
    if arguments.launcher == "wandb":  # an agent runs a sweep file, and tuned settings are in none
        shared = [each for each in planned if not each.sweep.variant_of]
        failures = run_with_wandb(shared, arguments.workers, arguments.set)
        tuned = jobs_of([each for each in planned if each.sweep.variant_of])
        return failures + run_locally([job for job in tuned if job.missing()], arguments.workers)
    return run_locally(waiting, arguments.workers, EarlyAnswers(planned, waiting).after)
