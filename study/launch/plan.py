"""What a sweep would do: its arms, what differs between them, its cost, and what it could detect."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study.config.identity import canonical, differences, identity
from study.config.schema import Config
from study.corpus.prepare import find_prepared
from study.launch.estimate import Speed, run_flops
from study.launch.jobs import SweepRuns, jobs_of, plan_sweeps
from study.launch.machine import gpus, worker_environments
from study.launch.manifest import manifest_of
from study.launch.sweeps import Sweep, compared_settings

Steps = list[tuple[Config, str]]  # what one job has yet to do, by name


def plan(sweep: Sweep, speed: Speed, seeds: int | None = None, workers: int | None = None) -> dict[str, Any]:
    """It prepares nothing: without its corpus, a sweep has no finished runs."""
    planned = plan_sweeps([sweep])[0] if _is_prepared(sweep) else None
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
        **cost([sweep], speed, workers),
        "detectable": {"seeds": seeds, "differences": _detectable(planned, arms, seeds)},
    }


def cost(sweeps: Sequence[Sweep], speed: Speed, workers: int | None = None) -> dict[str, Any]:
    """What is left to do. A run that sweeps share counts once."""
    prepared, control = all(map(_is_prepared, sweeps)), sweeps[0].control
    missing = _missing_steps(sweeps) if prepared else _every_step(sweeps)
    workers = len(worker_environments(control, gpus(control), workers))
    costs = [sum(speed.seconds(config, name) for config, name in steps) for steps in missing]
    return {
        "corpus_prepared": prepared,
        "workers": workers,
        "seconds": max([sum(costs) / workers, *costs]),
        "flops": sum(run_flops(config) for steps in missing for config, name in steps if name == "pretrain"),
        "basis": speed.basis,
    }


def _is_prepared(sweep: Sweep) -> bool:
    return all(find_prepared(corpus) for corpus in {arm.config(0).corpus for arm in sweep.arms})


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


def _missing_steps(sweeps: Sequence[Sweep]) -> list[Steps]:
    jobs = jobs_of(plan_sweeps(sweeps))
    return [[(run.config, step.name) for run, step in job.work_left()] for job in jobs]


def _every_step(sweeps: Sequence[Sweep]) -> list[Steps]:
    """Without their corpus runs have no names, so equal ones are told by their settings."""
    jobs: dict[object, dict[str, Config]] = defaultdict(dict)
    for sweep in sweeps:
        for arm, seed in itertools.product(sweep.arms, sweep.seeds):
            for config in (arm.config(seed), arm.untrained(seed)):
                steps = ("pretrain", "probe", *config.finetune.tasks)
                jobs[config.corpus, identity(canonical(config))] |= dict.fromkeys(steps, config)
    return [[(config, name) for name, config in steps.items()] for steps in jobs.values()]


def _detectable(planned: SweepRuns | None, arms: list[dict[str, Any]], seeds: int) -> dict[str, float]:
    if planned is None or arms[0]["done"] < 2:
        return {}
    from analysis.power import smallest_detectable

    return smallest_detectable(Path(), manifest_of(planned), seeds)
