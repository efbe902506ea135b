import argparse
import logging

from study.cli.common import Output, add_settings, positive
from study.config.resolve import read_overrides, read_params
from study.launch.jobs import check_jobs, jobs_of, plan_sweeps
from study.launch.local import run_locally
from study.launch.manifest import write_manifest
from study.launch.sweeps import load_sweeps
from study.launch.wandb_agent import run_with_wandb
from study.tracking.wandb_publish import after_sweep

EXAMPLE = "study sweep pair-objective sharing --workers 2"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="files or names; default: those in params.yaml"
    )
    parser.add_argument(
        "--workers", type=positive, metavar="N", help="runs at once; default: fill the machine"
    )
    parser.add_argument("--launcher", choices=("local", "wandb"), default="local", help="where the runs go")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    sweeps = load_sweeps(arguments.sweeps, read_params(), read_overrides(arguments.set))
    planned = plan_sweeps(sweeps)
    jobs = jobs_of(planned)
    waiting = [job for job in jobs if job.missing()]
    check_jobs(waiting)
    log.info("%d runs, of which %d are already done.", len(jobs), len(jobs) - len(waiting))
    for each in planned:  # now, so that a report made meanwhile shows what is missing
        write_manifest(each)
    if arguments.launcher == "wandb":
        failures = run_with_wandb(planned, arguments.workers, arguments.set)
    else:
        failures = run_locally(waiting, arguments.workers)
    manifests = [str(write_manifest(each)) for each in planned]
    after_sweep(planned, jobs)
    for failure in failures:
        log.error("Failed: %s", failure)
    data = {
        "runs": len(jobs),
        "skipped": len(jobs) - len(waiting),
        "failed": failures,
        "manifests": manifests,
    }
    text = f"{len(jobs) - len(failures)} of {len(jobs)} runs are done. `study report` writes their tables."
    return Output(text, data, status=1 if failures else 0)
