"""What a sweep would do: its arms, what differs between them, its cost, and what it could detect."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study.config.identity import canonical, differences, identity
from study.config.schema import Config
from study.corpus.prepare import find_prepared
from study.corpus.sources import locate
from study.launch.checks import check_factor, check_jobs, has_plugin_objective, without_verdict
from study.launch.estimate import Speed, run_flops
from study.launch.gpus import visible_gpus, worker_environments
from study.launch.jobs import SweepRuns, jobs_of, plan_sweeps
from study.launch.launches import check_name
from study.launch.manifest import manifest_of
from study.launch.sweeps import SweepDefinition, also_differs, compared_settings
from study.probes.earlier import earlier_names
from study.runs import Job

QUICKLY_PREPARED = 5_000_000  # bytes
_MAY_CHANGE_NOTHING = (
    "corpus.",
    "finetune.",
    "tasks.",
    "masking.unit",
    "input.paragraphs",
    "input.boundaries",
    "input.format",
    "formats.",
    "negatives.",
)
Steps = list[tuple[Config, str]]  # what one job has yet to do, by name


def measure_speed(config: Config) -> Speed:  # FORWARD
    return Speed()


def plans(
    sweeps: Sequence[SweepDefinition], speed: Speed, seeds: int | None = None, workers: int | None = None
) -> list[dict[str, Any]]:
    planned = list(map(_checked_runs, sweeps))
    check_jobs(jobs_of([runs for runs in planned if runs]), tasks=False)
    return [_plan(*each, speed, seeds, workers) for each in zip(sweeps, planned, strict=True)]


def _checked_runs(sweep: SweepDefinition) -> SweepRuns | None:
    """Runs are named after their text, so without the corpus it cannot tell which are done."""
    check_name(sweep)
    planned = plan_sweeps([sweep])[0] if _is_prepared(sweep) or _is_worth_preparing(sweep) else None
    if planned:
        check_factor(planned)
    return planned


def _plan(
    sweep: SweepDefinition, planned: SweepRuns | None, speed: Speed, seeds: int | None, workers: int | None
) -> dict[str, Any]:
    arms = [_arm(sweep, index, planned) for index in range(len(sweep.arms))]
    seeds = seeds or len(sweep.seeds)
    return {
        "name": sweep.name,
        "description": sweep.description,
        "design": sweep.design,
        "factors": list(sweep.factors),
        "seeds": list(sweep.seeds),
        "arms": arms,
        "primary": sweep.primary or None,
        "without_verdict": without_verdict(sweep),
        "runs": len(sweep.arms) * len(sweep.seeds),
        "done": sum(arm["done"] for arm in arms),
        "pretrained_again": sum(map(_is_pretrained_again, jobs_of([planned]))) if planned else 0,
        **cost([sweep], speed, workers),
        "detectable": {"seeds": seeds, "differences": _detectable(planned, arms, seeds)},
    }


def cost(sweeps: Sequence[SweepDefinition], speed: Speed, workers: int | None = None) -> dict[str, Any]:
    """What is left to do. A run that sweeps share counts once."""
    prepared, control = all(map(_is_prepared, sweeps)), sweeps[0].control
    missing = _missing_steps(sweeps) if prepared else _every_step(sweeps)
    workers = len(worker_environments(control, visible_gpus(control), workers))
    costs = [sum(speed.seconds(config, name) for config, name in steps) for steps in missing]
    return {
        "corpus_prepared": prepared,
        "workers": workers,
        "seconds": max([sum(costs) / workers, *costs]),
        "flops": sum(run_flops(config) for steps in missing for config, name in steps if name == "pretrain"),
        "basis": speed.basis,
    }


def _is_prepared(sweep: SweepDefinition) -> bool:
    return all(find_prepared(corpus) for corpus in {arm.config(0).corpus for arm in sweep.arms})


def _is_worth_preparing(sweep: SweepDefinition) -> bool:
    """For a check that needs the text, if that takes only seconds."""
    configs = [arm.config(0) for arm in sweep.arms]
    sources = [locate(config.corpus.source) for config in configs]
    small = all(
        each.files and sum(file.stat().st_size for file in each.files) < QUICKLY_PREPARED for each in sources
    )
    return small and (
        any(key.startswith(_MAY_CHANGE_NOTHING) for key in sweep.factors)
        or any(map(has_plugin_objective, configs))
    )


def _arm(sweep: SweepDefinition, index: int, planned: SweepRuns | None) -> dict[str, Any]:
    arm, seed = sweep.arms[index], sweep.seeds[0]
    control, own = compared_settings(sweep.arms[0], seed), compared_settings(arm, seed)
    runs = planned.arms[index].trained if planned else []
    differs = {key: [control[key], own[key]] for key in differences(control, own)}
    sizes = [each.levels.get("model.size") for each in (sweep.arms[0], arm)]
    if sizes[0] != sizes[1]:
        differs = {key: ends for key, ends in differs.items() if key not in sweep.changes["model.size"]}
        differs["model.size"] = sizes
    return {
        "name": arm.name,
        "differs": differs,
        "also_differs": also_differs(sweep.control, arm.config(seed)),
        "tokens": arm.config(seed).train.tokens,
        "flops": run_flops(arm.config(seed)),
        "done": sum(all(step.is_done() for step in run.steps()) for run in runs),
    }


def _is_pretrained_again(job: Job) -> bool:
    return bool(job.config.train.tokens) and any(step.is_done() for _, step in job.work_left())


def _missing_steps(sweeps: Sequence[SweepDefinition]) -> list[Steps]:
    jobs = jobs_of(plan_sweeps(sweeps))
    return [[(run.config, step.name) for run, step in job.work_left()] for job in jobs]


def _every_step(sweeps: Sequence[SweepDefinition]) -> list[Steps]:
    """Without their corpus runs have no names, so equal ones are told by their settings."""
    jobs: dict[object, dict[str, Config]] = defaultdict(dict)
    for sweep in sweeps:
        for arm, seed in itertools.product(sweep.arms, sweep.seeds):
            for config in (arm.config(seed), arm.untrained(seed)):
                steps = ("pretrain", "probe", *config.probe.also, *config.finetune.tasks)
                steps += tuple(earlier_names(config))
                jobs[config.corpus, identity(canonical(config))] |= dict.fromkeys(steps, config)
    return [[(config, name) for name, config in steps.items()] for steps in jobs.values()]


def _detectable(planned: SweepRuns | None, arms: list[dict[str, Any]], seeds: int) -> dict[str, float]:
    if planned is None or arms[0]["done"] < 2:
        return {}
    from analysis.results import smallest_detectable

    return smallest_detectable(Path(), manifest_of(planned), seeds)
