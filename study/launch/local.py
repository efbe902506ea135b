"""The local launcher: one worker for each job, as many at once as the machine has room for."""

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from study.corpus.hub_copies import FETCHED
from study.files.atomic import Busy
from study.launch.estimate import SECONDS_BETWEEN_LOGGED_LINES, LaunchProgress
from study.launch.failures import cause_of, record_failure
from study.launch.gpus import place_workers
from study.launch.workers import LOG_FILE, Exit, Send, Worker, log_into, worker_pool
from study.runs import Job

BUSY = 75  # a worker's exit status when another launcher has its job


def run_locally(
    jobs: Sequence[Job], workers: int | None = None, news_of: Callable[[str], str] = lambda sweep: ""
) -> list[str]:
    """Run the jobs, and return a line for each that failed. One failure does not stop the others.

    `news_of` gives what to say of a sweep whose jobs have ended before the others'.
    """
    if not jobs:
        return []
    largest = max(jobs, key=lambda job: (job.config.runtime.devices, job.config.model.hidden_size))
    free = place_workers(largest.config, workers)
    queue = [(job, False) for job in jobs]
    progress, failures = LaunchProgress(jobs), []
    running: dict[Worker, Job] = {}
    errors: dict[Path, str] = {}
    jobs_left = Counter(sweep for job in jobs for sweep in job.sweeps)
    with worker_pool() as pool:
        while queue or running:
            while free and (entry := _next(queue, running.values())):
                queue.remove(entry)
                job, wait = entry
                running[pool.start(partial(_work, job, wait), free.pop() | {FETCHED: "1"})] = job
            if not (events := pool.events(SECONDS_BETWEEN_LOGGED_LINES)):
                progress.show()
            for worker, event in events:
                job = running[worker]
                if isinstance(event, Exit):
                    del running[worker]
                    free.append(worker.environment)
                match event:
                    case Exit(status) if status == BUSY:  # wait for the other launcher at the end
                        queue.append((job, True))
                    case Exit(status):
                        if failed := bool(job.missing()):
                            failures.append(_failure(job, errors.get(job.folder), status))
                        progress.ended(job, "FAILED" if failed else "done")
                        jobs_left.subtract(job.sweeps)
                        for sweep in job.sweeps:
                            if jobs_left.total() and not jobs_left[sweep] and (news := news_of(sweep)):
                                progress.say(news)
                    case str(error):
                        errors[job.folder] = error
                    case tokens:
                        progress.trained(job, tokens)
    return failures


def _next(queue: Iterable[tuple[Job, bool]], running: Iterable[Job]) -> tuple[Job, bool] | None:
    """The first job that would not idle while a running one trains its trunk."""
    growing = {job.trunk for job in running} - {None}
    return next((entry for entry in queue if entry[0].runs[0].trunk not in growing), None)


def _work(job: Job, wait: bool, send: Send) -> None:
    """Carry out a job in a worker. It sends the tokens trained so far, and the reason if it fails."""
    try:
        log_into(job.folder)
        from study.launch.execute import execute

        execute(job, wait=wait, on_tokens=send)
    except Busy:
        sys.exit(BUSY)
    except Exception as error:
        send(cause_of(error))
        traceback.print_exc()
        sys.exit(1)


def _failure(job: Job, error: str | None, status: int) -> str:
    """Record why a job failed, and return its line."""
    error = error or (f"killed by signal {-status}" if status < 0 else f"ended with status {status}")
    record_failure(job, error)
    return f"{job.name}: {error[:2000]} (see {job.folder / LOG_FILE})"
