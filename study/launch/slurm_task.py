"""What each task of a SLURM job does.

Pre-emption arrives as SIGTERM, after which Slurm requeues the job. The time limit is announced by SIGUSR2,
after which the job requeues itself. Either way it first saves the step that it is in, where submitit's own
handlers would ignore the first signal and exit at once on the second.
"""

import logging
import os
import signal
import subprocess
from pathlib import Path

import submitit

from study.errors import StudyError
from study.launch.worker import exiting_on_sigterm, log_into
from study.tracking.runs import Job
from study.tracking.store import RUNS
from study.training.ranks import only_rank_zero

SLURM_FOLDER = RUNS / "slurm"
log = logging.getLogger(__name__)


def error_file(slurm_job: str) -> Path:
    return SLURM_FOLDER / f"{slurm_job}.error"


def run_task(job: Job) -> None:
    slurm, warnings = submitit.JobEnvironment(), []

    def stop(number: int, frame: object) -> None:
        warnings.append(number)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGUSR2, signal.SIG_IGN if slurm.global_rank else stop)
    try:
        if slurm.global_rank:  # it leaves when rank 0 does, and submitit has it ignore SIGTERM till then
            _execute(job)
        log_into(job)
        log.info("Slurm job %s, start %d.", slurm.job_id, _restarts() + 1)
        with exiting_on_sigterm():
            _execute(job)
    except SystemExit:
        if warnings:
            _requeue(job, slurm.job_id)
        raise
    except Exception as error:
        if not slurm.global_rank:
            error_file(slurm.job_id).write_text(f"{type(error).__name__}: {error}"[:2000])
        raise


def _execute(job: Job) -> None:
    from study.launch.execute import execute

    with only_rank_zero(job.config.runtime):
        if not job.config.runtime.keep_stale and any(run.is_stale() for run in job.runs):
            raise StudyError("the code changed while this job was in the queue. Submit the sweep again.")
        total = f"{job.config.train.tokens:,}"
        execute(job, on_tokens=lambda tokens: log.info("Trained on %s of %s tokens.", f"{tokens:,}", total))


def _requeue(job: Job, slurm_job: str) -> None:
    if (restarts := _restarts()) >= job.config.slurm.requeues:
        error_file(slurm_job).write_text(
            f"out of time after {restarts} restarts; the same command resumes it"
        )
    else:
        subprocess.run(["scontrol", "requeue", slurm_job], check=True)


def _restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))
