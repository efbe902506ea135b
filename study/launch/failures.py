"""A job's failure, kept as a failed record: its last attempt's cause, whichever launcher made that."""

from collections.abc import Iterable

from analysis.records import stored
from study import registry
from study.records import brief_record
from study.runs import Job


def cause_of(error: BaseException) -> str:
    return registry.blame(error) or f"{type(error).__name__}: {error}"


def recorded_cause(job: Job) -> str:
    records = (brief_record(step.path) for _, step in job.missing())
    return next((str(record.details.get("error", "")) for record in records if record), "")


def record_failure(job: Job, cause: str) -> str:
    """Record what ended a job at its first missing step, unless that step has. Returns the cause on record.

    A step records its own errors, but not a killed process or an error between steps.
    """
    cause = recorded_cause(job) or cause
    step = next((step for _, step in job.missing() if step.path.parent == job.folder), None)
    if step and not brief_record(step.path):
        step.record_failure(cause)
    return cause


def forget_failures(jobs: Iterable[Job]) -> None:
    """Before another attempt, so that an old error never passes for its cause. The run's log keeps it."""
    for job in jobs:
        for _, step in job.missing():
            record = brief_record(step.path)
            if record and record.status == "failed" and not record.details.get("withdrawn"):
                stored(step.path).unlink(missing_ok=True)
