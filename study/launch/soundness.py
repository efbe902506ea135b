"""Tries out the objectives that rest on a plugin, before a launch and before a report.

Finished runs are no exception, since they may have been trained before a check existed.
"""

import contextlib
import re
from collections.abc import Sequence

from analysis.records import Record, read_record
from analysis.sweeps import Sweep, read_sweeps
from study import registry
from study.config.identity import components, identity
from study.config.pretraining import NONE
from study.config.rules import pair_objective
from study.config.schema import Config, build, field_of
from study.corpus.prepare import prepare, stores_at_hand
from study.errors import StudyError
from study.records import PRETRAIN_RECORD, RUNS, Step, withdraw
from study.runs import Job

_NAME_THE_OBJECTIVE = ("objective.token", "objective.pair_loss", "input.format")


def has_plugin_objective(config: Config) -> bool:
    """Whether what it trains rests on a plugin, and so is checked before any run starts."""
    plugins = {entry.kind for entry in components(config) if entry.is_plugin}
    trained = {registry.TOKEN, registry.PAIR, registry.OPTIMIZER, registry.ENCODER}
    checked = trained & plugins or (registry.FORMAT in plugins and pair_objective(config))
    return bool(config.train.tokens and checked)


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


def withdraw_unsound() -> None:
    """Before a report: try out the plugins of the runs that are older than the checks, by their records."""
    records = (record for sweep in read_sweeps(skip_damaged=True) for record in _pretrainings(sweep))
    for arm, record in {_arm_of(each): each for each in records if is_unchecked(each)}.items():
        from study.training.checks import check_objective
        from study.training.reloading import Unsound

        try:
            config, stores = _as_recorded(record), list(stores_at_hand().values())
            plugins = [entry.recorded_name for entry in components(config) if entry.is_plugin]
            if stores and all(name in str(record.settings) for name in plugins):  # they are as they were
                own = max(stores, key=lambda each: each.digest == record.settings["corpus.digest"])
                check_objective(config, own)
        except Unsound as error:
            _withdraw(arm, str(error))
        except StudyError:  # its plugin is not here, as among someone else's records
            continue


def _pretrainings(sweep: Sweep) -> list[Record]:
    with contextlib.suppress(StudyError):  # the report names a damaged record
        return [record for arm in sweep.arms for record in arm.records("pretrain")]
    return []


def _as_recorded(record: Record) -> Config:
    """A run's settings, on a new encoder and without the hashes of its plugins."""
    values = {
        key: re.sub(r"@\w+", "", value)
        if isinstance(value, str)
        else tuple(value)
        if isinstance(value, list)
        else value
        for key, value in record.settings.items()
        if value is not None and field_of(key)
    }
    pair = record.settings["objective.pair_loss"]
    pair = {False: NONE, True: "nsp"}.get(pair) or pair.partition("@")[0]
    return build(values | {"objective.pair": pair, "model.init": "", "runtime.accumulate": 1})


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
