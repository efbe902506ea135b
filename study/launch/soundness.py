"""Tries out the objectives that rest on a plugin, before a launch and before a report.

Finished runs are no exception, since they may have been trained before a check existed.
"""

import contextlib
from collections.abc import Sequence

from analysis.records import Record, read_record
from study import registry
from study.config.identity import components, identity
from study.config.rules import pair_objective
from study.config.schema import Config
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.records import PRETRAIN_RECORD, RUNS, Step, withdraw
from study.runs import Job

_NAME_THE_OBJECTIVE = ("objective.token", "objective.pair_loss", "input.format")


def has_plugin_objective(config: Config) -> bool:
    """Whether its objective or optimizer rests on a plugin, and so is checked before any run starts."""
    plugins = {entry.kind for entry in components(config) if entry.is_plugin}
    return bool(
        {registry.TOKEN, registry.PAIR, registry.OPTIMIZER} & plugins
        or (registry.FORMAT in plugins and pair_objective(config))
    )


def check_plugins(jobs: Sequence[Job], *, withdrawing: bool = True) -> None:
    """Refuse an arm whose plugin fails its trial steps. If it is unsound, withdraw its runs too."""
    arms: dict[str, Job] = {}
    for job in (each for each in jobs if has_plugin_objective(each.config) and not _has_passed(each)):
        arms.setdefault(_arm_of(job.runs[0].pretrain), job)
    if not arms:
        return
    from study.training.checks import check_objective
    from study.training.reloading import Unsound

    refusals = []
    for arm, job in arms.items():  # all of them, since each may have runs to withdraw
        try:
            check_objective(job.config, prepare(job.config.corpus))
        except StudyError as error:
            refusals.append(error)
            if withdrawing and isinstance(error, Unsound):
                _withdraw(arm, str(error))
    if refusals:
        raise refusals[0]


def is_unchecked(pretraining: Record) -> bool:
    """Whether a plugin had a part in a run that is older than the checks."""
    by_plugin = any("@" in str(pretraining.settings.get(key)) for key in _NAME_THE_OBJECTIVE)
    return by_plugin and not pretraining.details.get("reloaded")


def _has_passed(job: Job) -> bool:
    step = job.runs[0].pretrain
    return step.is_done() and not is_unchecked(read_record(step.path))


def _arm_of(pretraining: Step | Record) -> str:
    return identity({**pretraining.settings, "seed": None})


def _withdraw(arm: str, reason: str) -> None:
    """Withdraw each run of this arm that is older than the checks, on any seed."""
    for folder in sorted({path.parent for path in RUNS.glob(f"*/{PRETRAIN_RECORD}*")}):
        with contextlib.suppress(StudyError):  # whatever needs a damaged record names it
            record = read_record(folder / PRETRAIN_RECORD)
            if record.status != "failed" and is_unchecked(record) and _arm_of(record) == arm:
                withdraw(folder / PRETRAIN_RECORD, reason)
