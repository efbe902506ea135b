"""study plan: check the sweeps, and show their arms, their cost and what is already done."""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from analysis.comparability import differences, show
from analysis.results import detectable_differences
from study.cli.common import Command, Output, add_settings, positive, table
from study.config.defaults import moved_defaults
from study.config.identity import canonical, identity
from study.config.resolve import read_overrides, read_params
from study.config.schema import Config
from study.corpus.sources import locate
from study.errors import StudyError
from study.launch.checks import check_factor, check_jobs, without_verdict
from study.launch.estimate import Speed, duration, run_flops
from study.launch.gpus import visible_gpus, worker_environments
from study.launch.launches import check_name
from study.launch.manifest import damage, manifest_of, notices, with_kept_seeds
from study.launch.soundness import has_plugin_objective
from study.launch.stages import stages_for, standing_here
from study.launch.sweeps import PlannedArm, PlannedSweep, also_differs, jobs_of, load_sweeps
from study.model.starting import check_start
from study.probes.during_training import snapshot_stages

QUICKLY_PREPARED = 5_000_000  # bytes
# Whether one of these changes anything as a factor depends on the text.
_MAY_CHANGE_NOTHING = (
    *("corpus.", "finetune.", "tasks.", "formats.", "negatives."),
    *(
        "masking.unit",
        "masking.final_rate",
        "model.global_every",
        "input.paragraphs",
        "input.boundaries",
        "input.format",
    ),
)

Json = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="files or names; default: those in params.yaml"
    )
    parser.add_argument("--seeds", type=positive, metavar="N", help="say what this many seeds could detect")
    parser.add_argument(
        "--workers", type=positive, metavar="N", help="runs at once; default: fill the machine"
    )
    parser.add_argument("--until-settled", action="store_true", help="plan for `study sweep --until-settled`")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    sweeps = load_sweeps(arguments.sweeps, read_params(), read_overrides(arguments.set), may_prepare=False)
    if not sweeps:
        raise StudyError("params.yaml lists no sweeps. Name one, as in `study plan pair-objective`.")
    pasts = [_with_its_past(each, arguments.until_settled or each.control.until_settled) for each in sweeps]
    sweeps, speed = [sweep for sweep, _ in pasts], Speed()
    _check(sweeps)
    results = [_plan(sweep, speed, arguments.seeds, arguments.workers) | past for sweep, past in pasts]
    if len(arguments.sweeps) == 1:
        return Output(_describe(results[0]), results[0])
    total = _cost(sweeps, speed, arguments.workers)
    together = (
        f"Together, with shared runs counted once: {total['flops']:.1e} FLOPs of pretraining and about "
        f"{duration(total['seconds'])} with {total['workers']} at once."
    )
    return Output("\n\n".join([*map(_describe, results), together]), {"sweeps": results, **total})


def _with_its_past(sweep: PlannedSweep, until_settled: bool) -> tuple[PlannedSweep, Json]:
    """The sweep with the most seeds that `study sweep` would run, and what its manifest adds to the plan."""
    stages, standing = stages_for(sweep) if until_settled else None, standing_here(sweep)
    notes = [standing.sentence] if standing else []
    if sweep.is_prepared():
        notes += notices(sweep, stages)
        sweep = with_kept_seeds(sweep) if sweep.seeds == sweep.listed_seeds else sweep
    if damaged := damage(sweep.name):
        notes.append(f"{damaged} `study sweep` writes it anew.")
    if stages and standing and standing.has_ended:
        sweep = sweep.with_seeds(stages.seeds_of(standing.stage - 1))
    elif stages:
        sizes = ", ".join(map(str, stages.sizes))
        notes.append(
            f"It looks after {sizes} seeds and stops once it is settled, so this is the most it costs."
        )
    elif standing and standing.stage < len(standing.stages):
        notes.append("This plan is for every seed, as `study sweep` runs them without --until-settled.")
    kept = {key: list(ends) for arm in sweep.arms for key, ends in moved_defaults(arm.given).items()}
    if kept:
        values = "; ".join(f"{key} is {show(old)} (now {show(new)})" for key, (old, new) in kept.items())
        notes.append(
            f"Defaults have moved since its first launch, and it keeps those that it had: {values}. To move "
            "on, set the new values in its file or in params.yaml, or give the sweep a new name."
        )
    return sweep, {"stages": vars(standing) if standing else None, "kept_defaults": kept, "notes": notes}


def _check(sweeps: Sequence[PlannedSweep]) -> None:
    """Makes the checks of a launch, for the sweeps whose text is at hand."""
    at_hand = []
    for sweep in sweeps:
        check_name(sweep)
        for arm in [] if sweep.is_prepared() else sweep.arms:  # otherwise `check_jobs` does, for runs to come
            check_start(arm.config(sweep.seeds[0]))
        if sweep.is_prepared() or _is_worth_preparing(sweep):
            check_factor(sweep)
            at_hand.append(sweep)
    check_jobs(jobs_of(at_hand), tasks=False)


def _is_worth_preparing(sweep: PlannedSweep) -> bool:
    """Whether a check needs the sweep's text, and that is prepared within seconds."""
    configs = [arm.config() for arm in sweep.arms]
    sources = (locate(config.corpus.source).files for config in configs)
    small = all(files and sum(file.stat().st_size for file in files) < QUICKLY_PREPARED for files in sources)
    in_doubt = any(key.startswith(_MAY_CHANGE_NOTHING) for key in sweep.factors)
    return small and (in_doubt or any(map(has_plugin_objective, configs)))


def _plan(sweep: PlannedSweep, speed: Speed, seeds: int | None, workers: int | None) -> Json:
    """One sweep's plan. Runs are named after their text, so without the corpus none counts as done."""
    prepared, seeds = sweep.is_prepared(), seeds or len(sweep.seeds)
    arms = [_arm(sweep, arm, prepared) for arm in sweep.arms]
    pretrained = [job for job in jobs_of([sweep]) if job.config.train.tokens] if prepared else []
    detectable = detectable_differences(manifest_of(sweep), seeds) if arms[0]["done"] > 1 else {}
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
        "pretrained_again": sum(any(step.is_done() for _, step in job.work_left()) for job in pretrained),
        **_cost([sweep], speed, workers),
        "detectable": {"seeds": seeds, "differences": detectable},
    }


def _arm(sweep: PlannedSweep, arm: PlannedArm, prepared: bool) -> Json:
    control, own = sweep.arms[0].facts().settings, arm.facts().settings
    differs = {key: [control[key], own[key]] for key in differences(control, own, ignoring=())}
    sizes = [each.levels.get("model.size") for each in (sweep.arms[0], arm)]
    if sizes[0] != sizes[1]:
        differs = {key: ends for key, ends in differs.items() if key not in sweep.changes["model.size"]}
        differs["model.size"] = sizes
    return {
        "name": arm.name,
        "differs": differs,
        "also_differs": also_differs(sweep.control, arm.config()),
        "tokens": arm.config().train.tokens,
        "flops": run_flops(arm.config()),
        "done": sum(all(step.is_done() for step in run.steps()) for run in sweep.runs(arm))
        if prepared
        else 0,
    }


def _cost(sweeps: Sequence[PlannedSweep], speed: Speed, workers: int | None) -> Json:
    """The time and FLOPs of what is left to do. A run that sweeps share counts once."""
    prepared, control = all(sweep.is_prepared() for sweep in sweeps), sweeps[0].control
    if prepared:
        jobs = [[(run.config, step.name) for run, step in job.work_left()] for job in jobs_of(sweeps)]
    else:
        jobs = _every_step(sweeps)
    workers = len(worker_environments(control, visible_gpus(control), workers))
    seconds = [sum(speed.seconds(config, name) for config, name in steps) for steps in jobs]
    return {
        "corpus_prepared": prepared,
        "workers": workers,
        "seconds": max([sum(seconds) / workers, *seconds]),
        "flops": sum(run_flops(config) for steps in jobs for config, name in steps if name == "pretrain"),
        "basis": speed.basis,
    }


def _every_step(sweeps: Sequence[PlannedSweep]) -> list[list[tuple[Config, str]]]:
    """Each job's steps by name. Without their corpus, equal runs are told by their settings."""
    jobs: dict[object, dict[str, Config]] = defaultdict(dict)
    for sweep in sweeps:
        for arm, seed in itertools.product(sweep.arms, sweep.seeds):
            for config in (arm.config(seed), arm.untrained(seed)):
                steps = ("pretrain", "probe", *config.probe.also, *config.finetune.tasks)
                steps += tuple(snapshot_stages(config))
                jobs[config.corpus, identity(canonical(config))] |= dict.fromkeys(steps, config)
    return [[(config, name) for name, config in steps.items()] for steps in jobs.values()]


def _describe(plan: Json) -> str:
    primary = "It names no primary measure (`metric`)."
    if plan["primary"]:
        primary = f"Its primary measure is {plan['primary']}."
    lines = [
        ": ".join(filter(None, (plan["name"], plan["description"]))),
        f"Varies {' by '.join(plan['factors'])}, on seeds {', '.join(map(str, plan['seeds']))}. {primary}\n",
        *_arm_lines(plan),
        "",
        *_cost_lines(plan),
        *plan["notes"],
    ]
    if len(plan["seeds"]) < 2:
        lines.append("One seed gives no verdict. List three or more under `seed`.")
    if sizes := plan["detectable"]["differences"]:
        lines.append(f"\nWith {plan['detectable']['seeds']} seeds, at 80% power:")
        rows = [(name, f"{size:.3g}") for name, size in sizes.items()]
        lines.append(table(("measure", "smallest detectable difference"), rows))
    return "\n".join(lines)


def _arm_lines(plan: Json) -> Iterator[str]:
    rows = []
    for arm in plan["arms"]:
        differs = "; ".join(f"{key}: {old} -> {new}" for key, (old, new) in arm["differs"].items())
        done = f"{arm['done']} of {len(plan['seeds'])}" if plan["corpus_prepared"] else "?"
        rows.append(
            (arm["name"], differs or "(the control)", f"{arm['tokens']:,}", f"{arm['flops']:.1e}", done)
        )
    yield table(("arm", "differs from the control in", "tokens a run", "FLOPs a run", "done"), rows)
    for arm in plan["arms"]:
        if arm["also_differs"]:
            yield f"{arm['name']} also differs: {'; '.join(arm['also_differs'])}."
    by_cause = defaultdict(list)  # a factorial design has each cause at every rung
    for each in plan["without_verdict"]:
        by_cause[f"{each['measures']}: {each['reason']}"].append(each["arm"])
    for cause, arms in by_cause.items():
        yield f"No verdict for {', '.join(arms)} on {cause}."


def _cost_lines(plan: Json) -> Iterator[str]:
    if plan["corpus_prepared"]:
        yield f"{plan['done']} of {plan['runs']} runs are done."
    else:
        yield (
            f"It cannot tell yet which of the {plan['runs']} runs are done, or check their batches: "
            "the corpus is not prepared. `study prepare` or `study sweep` does that."
        )
    if again := plan["pretrained_again"]:
        yield f"Finished runs to pretrain again, for weights that a new measure needs: {again}."
    if plan["seconds"]:
        yield (
            f"{'The rest' if plan['corpus_prepared'] else 'All of it'}, with probes, tasks and the "
            f"controls without pretraining, takes about {duration(plan['seconds'])} with "
            f"{plan['workers']} at once, going by {plan['basis']}."
        )


PLAN = Command("study plan pair-objective --set scale=small --seeds 5", add_arguments, run)
