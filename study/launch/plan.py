"""What a sweep would do: its arms, what differs between them, its cost, and what it could detect."""

from pathlib import Path
from typing import Any

from study.config.identity import differences
from study.config.schema import Config
from study.corpus.prepare import find_prepared
from study.launch.estimate import Speed, run_flops
from study.launch.jobs import SweepRuns, jobs_of, plan_sweeps
from study.launch.machine import gpus, worker_environments
from study.launch.manifest import manifest_of
from study.launch.sweeps import Sweep, compared_settings


def plan(sweep: Sweep, speed: Speed, seeds: int | None = None, workers: int | None = None) -> dict[str, Any]:
    """It prepares nothing: without its corpus, a sweep has no finished runs."""
    prepared = all(find_prepared(corpus) for corpus in {arm.config(0).corpus for arm in sweep.arms})
    planned = plan_sweeps([sweep])[0] if prepared else None
    missing = _missing_steps(sweep, planned)
    workers = len(worker_environments(sweep.control, gpus(sweep.control), workers))
    costs = [sum(speed.seconds(config, name) for config, name in steps) for steps in missing]
    arms = [_arm(sweep, index, planned) for index in range(len(sweep.arms))]
    seeds = seeds or len(sweep.seeds)
    return {
        "name": sweep.name,
        "description": sweep.description,
        "design": sweep.design,
        "factors": list(sweep.factors),
        "seeds": list(sweep.seeds),
        "arms": arms,
        "runs": len(sweep.arms) * len(sweep.seeds),
        "done": sum(arm["done"] for arm in arms),
        "corpus_prepared": prepared,
        "workers": workers,
        "seconds": max([sum(costs) / workers, *costs]),
        "basis": speed.basis,
        "detectable": {"seeds": seeds, "differences": _detectable(planned, arms, seeds)},
    }


def _arm(sweep: Sweep, index: int, planned: SweepRuns | None) -> dict[str, Any]:
    arm, seed = sweep.arms[index], sweep.seeds[0]
    control, own = compared_settings(sweep.arms[0], seed), compared_settings(arm, seed)
    runs = planned.arms[index].trained if planned else []
    return {
        "name": arm.name,
        "differs": {key: [control[key], own[key]] for key in differences(control, own)},
        "tokens": arm.config(seed).train.tokens,
        "flops": run_flops(arm.config(seed)),
        "done": sum(all(step.is_done() for step in run.steps()) for run in runs),
    }


def _missing_steps(sweep: Sweep, planned: SweepRuns | None) -> list[list[tuple[Config, str]]]:
    """For each job, the names of the steps that it has yet to do."""
    if planned:
        return [[(run.config, step.name) for run, step in job.missing()] for job in jobs_of([planned])]
    configs = [arm.config(seed) for arm in sweep.arms for seed in sweep.seeds]
    configs += map(sweep.arms[0].untrained, sweep.seeds)
    return [[(config, name) for name in ("pretrain", "probe", *config.finetune.tasks)] for config in configs]


def _detectable(planned: SweepRuns | None, arms: list[dict[str, Any]], seeds: int) -> dict[str, float]:
    if planned is None or arms[0]["done"] < 2:
        return {}
    from analysis.power import smallest_detectable

    return smallest_detectable(Path(), manifest_of(planned), seeds)
