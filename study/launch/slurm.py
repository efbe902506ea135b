"""The SLURM launcher: submits jobs as an array through submitit, follows them, and is what each task runs.

Pre-emption arrives as SIGTERM, after which Slurm requeues the job. The time limit is announced by SIGUSR2,
after which the job requeues itself. Either way it first saves the step that it is in, where submitit's own
handlers would ignore the first signal and exit at once on the second.
"""

import getpass
import logging
import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from analysis.records import FORMAT_VERSION, read_json
from study.corpus.hub_copies import FETCHED
from study.errors import StudyError
from study.files.atomic import write_json
from study.launch.estimate import LaunchProgress
from study.launch.failures import cause_of, record_failure
from study.launch.launchers import amend
from study.launch.memory import gib_needed
from study.launch.workers import LOG_FILE, exiting_on_sigterm, log_into
from study.records import RUNS, file_name
from study.runs import Job
from study.training.ranks import only_rank_zero, setting_variables

SUBMISSION_FILE = "slurm.json"
LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize
SECONDS_TO_SAVE_AND_REQUEUE = 120
LONGEST_POLL_SECONDS = 30
FAILED_POLLS_ALLOWED = 10  # a busy controller may not answer for a while
_ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("NODE_FAIL", "BOOT_FAIL", "DEADLINE", "PREEMPTED"),
)
SLURM_FOLDER = RUNS / "slurm"

log = logging.getLogger(__name__)


class _Executor(submitit.SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        """Say that Slurm is here, since submitit would not even write a script without it."""
        return 2

    def script(self, count: int) -> str:
        if count > 1:
            self.parameters["map_count"] = count
        return self._make_submission_file_text(self._submitit_command_str, "")


def scripts(jobs: Sequence[Job], workers: int | None = None) -> str:
    """What `run_on_slurm` would give to sbatch, and which run each index of an array stands for."""
    return "\n".join(
        executor.script(len(array)) + "".join(f"# {index}: {job.name!r}\n" for index, job in enumerate(array))
        for part, after in zip(_in_turn(jobs), ([], ["THE_ARRAYS_ABOVE"]), strict=True)
        for executor, array in _arrays(part, workers, after)
    )


def run_on_slurm(jobs: Sequence[Job], workers: int | None = None) -> list[str]:
    """Run the jobs, and return a line for each that failed. Those already in the queue are only followed."""
    if not jobs:
        return []
    if not shutil.which("sbatch"):
        raise StudyError("--launcher slurm finds no sbatch here. Use a cluster's login node, or --dry-run.")
    queue = _queue()
    followed = {name: job for job in jobs if (name := _queued_as(job, queue))}
    if followed:
        log.info("%d runs are already in Slurm's queue.", len(followed))
    own: dict[str, Job] = {}
    try:
        with exiting_on_sigterm():
            first, later = _in_turn(
                [*followed.values(), *(job for job in jobs if job not in followed.values())]
            )
            for part in (first, later):
                leading = [name for name, job in (followed | own).items() if job.trunk and job in first]
                new = [job for job in part if job not in followed.values()]
                for executor, array in _arrays(new, workers, leading if part is later else []):
                    own |= _submit(executor, array)
            amend(left_in_queue=True)
            failures = _wait(followed | own) if jobs[0].config.slurm.wait else []
            amend(left_in_queue=not jobs[0].config.slurm.wait)
            return failures
    except (KeyboardInterrupt, SystemExit):
        amend(left_in_queue=bool(followed))
        if own:  # each saves a checkpoint as it goes
            _slurm("scancel", "--quiet", *{name.split("_")[0] for name in own})
        raise


def _in_turn(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """The jobs that can start now, and those that would hold a node idle while another trains their trunk."""
    leaders: dict[Path, Job] = {}
    first, later = list[Job](), list[Job]()
    for job in jobs:
        (later if (trunk := job.trunk) and leaders.setdefault(trunk, job) is not job else first).append(job)
    return first, later


def _arrays(
    jobs: Sequence[Job], workers: int | None, after: Sequence[str]
) -> list[tuple[_Executor, list[Job]]]:
    """Group the jobs into arrays, each of jobs that ask for the same resources and wait for those `after`.

    `workers` holds for one array, so under it jobs that differ only in memory all ask for the most.
    """
    waits = {"dependency": ":".join(["afterany", *after])} if after else {}
    gib = {job.folder: job.config.slurm.memory_gb or gib_needed(job) for job in jobs}
    groups: dict[tuple[Any, int], list[Job]] = defaultdict(list)
    for job in jobs:
        groups[tuple(_resources(job).items()), 0 if workers else gib[job.folder]].append(job)
    if "%" in str(SLURM_FOLDER.absolute()) or not str(SLURM_FOLDER.absolute()).isprintable():
        raise StudyError(f"Slurm cannot keep logs in {str(SLURM_FOLDER.absolute())!r}. Rename the workspace.")
    arrays = []
    for (resources, _), group in groups.items():
        for start in range(0, len(group), LARGEST_ARRAY):
            executor = _Executor(SLURM_FOLDER)
            executor.update_parameters(
                **dict(resources),
                mem=f"{max(gib[job.folder] for job in group)}G",
                job_name=file_name("-".join(["study", *group[0].sweeps[:1]])),
                array_parallelism=workers or LARGEST_ARRAY,
                signal_delay_s=SECONDS_TO_SAVE_AND_REQUEUE,
                stderr_to_stdout=True,
                wckey=None,
                srun_args=["--kill-on-bad-exit=1", f"--cpus-per-task={dict(resources)['cpus_per_task']}"],
                additional_parameters={"requeue": True, **waits},
            )
            arrays.append((executor, group[start : start + LARGEST_ARRAY]))
    return arrays


def _resources(job: Job) -> dict[str, Any]:
    config, slurm, runtime = job.config, job.config.slurm, job.config.runtime
    texts = {name: getattr(slurm, name) for name in ("partition", "account", "qos", "constraint", "exclude")}
    for name, text in (texts | {"gpu_type": slurm.gpu_type}).items():
        if not text.isprintable():  # a line break would end the script's comment, and start a command
            raise StudyError(f"slurm.{name} must be one line of plain text, not {text!r}.")
    devices, nodes = (runtime.devices, runtime.nodes) if config.train.tokens else (1, 1)
    on_gpu = runtime.accelerator == "cuda"
    return {name: text or None for name, text in texts.items()} | {
        "time": slurm.minutes,
        "nodes": nodes,
        "ntasks_per_node": devices,
        "cpus_per_task": slurm.cpus or runtime.threads + on_gpu,
        "gres": ":".join(filter(None, ("gpu", slurm.gpu_type, str(devices)))) if on_gpu else None,
    }


def _submit(executor: _Executor, array: list[Job]) -> dict[str, Job]:
    users = {name: value for name, value in os.environ.items() if name.startswith(("SBATCH_", "SLURM_CONF"))}
    try:
        # The launcher may itself be in a Slurm job, but submitit would drop the user's own variables too.
        with submitit.helpers.clean_env(), setting_variables(**users):
            submitted = executor.map_array(run_task, array)
    except FailedJobError as error:
        raise StudyError(f"Slurm refused the jobs: {error}") from None
    names = {each.job_id: job for each, job in zip(submitted, array, strict=True)}
    for name, job in names.items():
        content = {"format_version": FORMAT_VERSION, "id": name, "steps": _missing(job)}
        write_json(job.folder / SUBMISSION_FILE, content)
    log.info("Submitted %d runs as Slurm job %s.", len(array), submitted[0].job_id.split("_")[0])
    if array[0].config.runtime.accelerator == "auto":
        log.info("They ask for no GPU; set runtime.accelerator=cuda for that.")
    return names


def _missing(job: Job) -> list[str]:
    return [step.path.as_posix() for _, step in job.missing()]


def _queued_as(job: Job, queue: Mapping[str, str]) -> str | None:
    """The Slurm job, from an earlier launch, that will do all that this job lacks."""
    if not (job.folder / SUBMISSION_FILE).exists():
        return None
    earlier = read_json(job.folder / SUBMISSION_FILE)
    alive = queue.get(earlier["id"], _ENDED[0]) not in _ENDED
    return earlier["id"] if alive and set(_missing(job)) <= set(earlier["steps"]) else None


def _wait(jobs: Mapping[str, Job]) -> list[str]:
    """Follow the jobs, given by their Slurm ids, until all have ended. Returns a line for each failure."""
    progress, start = LaunchProgress(list(jobs.values())), time.monotonic()
    left, failures = dict(jobs), []
    while left:
        time.sleep(min(LONGEST_POLL_SECONDS, 1 + (time.monotonic() - start) / 30))
        queue = _queue(FAILED_POLLS_ALLOWED)
        for name in [name for name in left if name not in queue or queue[name] in _ENDED]:
            job = left.pop(name)
            if failed := bool(job.missing()):
                failures.append(_failure(name, job, queue.get(name, "gone from the queue")))
            progress.ended(job, "FAILED" if failed else "done")
    return failures


def _failure(name: str, job: Job, state: str) -> str:
    """Record why a job failed, and return its line."""
    slurms_word = f"Slurm job {name} is {state} (see {SLURM_FOLDER}/{name}_0_log.out)"
    slurms_word += ". Raise slurm.memory_gb" if state == "OUT_OF_MEMORY" else ""
    cause = record_failure(job, slurms_word)
    return f"{job.name}: {cause}" + ("" if cause == slurms_word else f" (see {job.folder / LOG_FILE})")


def _queue(retries: int = 0) -> dict[str, str]:
    """The state of each of this user's jobs. submitit asks sacct, which not every cluster has set up."""
    flags = ("--noheader", "--all", "--array", "--states=all", "--format=%i %T")
    try:
        listing = _slurm("squeue", f"--user={getpass.getuser()}", *flags)
    except StudyError as error:
        if not retries:
            raise
        log.warning("%s", error)
        time.sleep(LONGEST_POLL_SECONDS)
        return _queue(retries - 1)
    return dict(line.split() for line in listing.splitlines())


def _slurm(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StudyError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def run_task(job: Job) -> None:
    """Carry out a job inside Slurm, and requeue it if its time runs out."""
    slurm, warnings = submitit.JobEnvironment(), []

    def stop(number: int, frame: object) -> None:
        warnings.append(number)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGUSR2, signal.SIG_IGN if slurm.global_rank else stop)
    try:
        if slurm.global_rank:  # it leaves when rank 0 does, and submitit has it ignore SIGTERM till then
            _execute(job)
        log_into(job.folder)
        log.info("Slurm job %s, start %d.", slurm.job_id, _restarts() + 1)
        with exiting_on_sigterm():
            _execute(job)
    except SystemExit:
        if warnings:
            _requeue(job, slurm.job_id)
        raise
    except Exception as error:
        if not slurm.global_rank:
            record_failure(job, cause_of(error))
        raise


def _execute(job: Job) -> None:
    from study.launch.execute import execute

    os.environ[FETCHED] = "1"
    with only_rank_zero(job.config):
        total = f"{job.config.train.tokens:,}"
        execute(job, on_tokens=lambda tokens: log.info("Trained on %s of %s tokens.", f"{tokens:,}", total))


def _requeue(job: Job, slurm_job: str) -> None:
    if (restarts := _restarts()) >= job.config.slurm.requeues:
        record_failure(job, f"out of time after {restarts} restarts; the same command resumes it")
    else:
        subprocess.run(["scontrol", "requeue", slurm_job], check=True)


def _restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))
