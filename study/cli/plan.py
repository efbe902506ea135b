"""study plan: check the sweeps, and show their arms, their cost and what is already done."""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from analysis.caveats import more_changes
from analysis.checkpoints import compare
from analysis.comparability import differences, show
from analysis.results import detectable_differences
from analysis.words import duration, listed
from study.cli.common import Command, Output, add_sweeps, positive, table
from study.config.defaults import moved_defaults
from study.config.identity import canonical, identity
from study.config.resolve import read_overrides, read_params
from study.config.scales import SIZE_SETTINGS
from study.config.schema import Config
from study.corpus.sources import source_of
from study.errors import StudyError
from study.formats.mix import passes
from study.launch.checks import check_factor, check_jobs, check_settings, without_verdict
from study.launch.estimate import TRUNK, Speed, run_flops, step_flops, steps_left
from study.launch.gpus import worker_environments
from study.launch.launches import check_name
from study.launch.manifest import damage, manifest_of, notices, with_kept_seeds
from study.launch.soundness import has_plugin_objective
from study.launch.stages import stages_for, standing_here
from study.launch.sweeps import PlannedArm, PlannedSweep, also_differs, jobs_of, load_sweeps
from study.model.parameters import parameter_count
from study.model.starting import check_start, sizes_of
from study.probes.during_training import snapshot_stages
from study.training.budget import within_budget
from study.training.devices import listed_gpus

QUICKLY_PREPARED = 5_000_000  # bytes
# Whether one of these changes anything as a factor depends on the text.
_MAY_CHANGE_NOTHING = (
    *("corpus.", "finetune.", "tasks.", "formats.", "negatives."),
    *("masking.unit", "masking.final_rate", "model.global_every"),
    *("input.paragraphs", "input.boundaries", "input.format"),
)

_LEFT_OUT = {"repeated_examples": "repeats of training rows", "unlabelled_examples": "rows without a label"}

Json = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweeps(parser)
    parser.add_argument("--seeds", type=positive, metavar="N", help="say what this many seeds could detect")
    parser.add_argument("--until-settled", action="store_true", help="plan for `study sweep --until-settled`")


def run(arguments: argparse.Namespace) -> Output:
    params, overrides = read_params(), read_overrides(arguments.set)
    sweeps = load_sweeps(arguments.sweeps, params, overrides, may_prepare=False)
    check_settings(sweeps, params, overrides)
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
    """Whether a check or a figure of the plan needs the sweep's text, and that is prepared within seconds."""
    configs = [arm.config() for arm in sweep.arms]
    sources = (source_of(config.corpus).files for config in configs)
    small = all(files and sum(file.stat().st_size for file in files) < QUICKLY_PREPARED for files in sources)
    in_doubt = any(key.startswith(_MAY_CHANGE_NOTHING) for key in sweep.varied)
    in_doubt |= any(c.train.branch_at or c.train.flops or c.tasks or c.corpus.sources for c in configs)
    return small and (in_doubt or any(map(has_plugin_objective, configs)))


def _plan(sweep: PlannedSweep, speed: Speed, seeds: int | None, workers: int | None) -> Json:
    """One sweep's plan. Runs are named after their text, so without the corpus none counts as done."""
    prepared, seeds = sweep.is_prepared(), seeds or len(sweep.seeds)
    tasks = _task_facts(sweep) if prepared else [{} for _ in sweep.arms]
    arms: list[Json] = [
        _arm(sweep, arm, prepared) | {"tasks": own} for arm, own in zip(sweep.arms, tasks, strict=True)
    ]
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
        "checkpoints": _checkpoints(sweep),
        "runs": len(sweep.arms) * len(sweep.seeds),
        "done": sum(arm["done"] for arm in arms),
        "controls": not all(arm.is_checkpoint for arm in sweep.arms),
        "pretrained_again": sum(any(step.is_done() for _, step in job.work_left()) for job in pretrained),
        "branches": _branches(sweep),
        **_cost([sweep], speed, workers),
        "detectable": {"seeds": seeds, "differences": detectable},
    }


def _checkpoints(sweep: PlannedSweep) -> Json | None:
    found = compare({arm.name: list(sweep.checkpoints(arm).values()) for arm in sweep.arms})
    return asdict(found) | {"sentences": found.what_differs() + found.what_is_unknown()} if found else None


def _branches(sweep: PlannedSweep) -> Json | None:
    """Where its arms branch, and their cost as a share of that of whole runs."""
    configs = [within_budget(arm.config(), None) for arm in sweep.arms]
    if not (configs[0].train.branch_at and configs[0].train.tokens):
        return None
    cost = step_flops(configs[0], TRUNK) + sum(step_flops(config, "pretrain") for config in configs)
    return {
        "at": configs[0].train.branch_at,
        "share_of_whole_runs": round(cost / sum(map(run_flops, configs)), 4),
    }


def _arm(sweep: PlannedSweep, arm: PlannedArm, prepared: bool) -> Json:
    control, own = sweep.arms[0].facts().settings, arm.facts().settings
    differs = {key: [control[key], own[key]] for key in differences(control, own, ignoring=())}
    sizes = [each.config().model.size for each in (sweep.arms[0], arm)]
    if sizes[0] != sizes[1]:
        implied = {*SIZE_SETTINGS, "model.embedding_size"} - sweep.varied
        differs = {key: ends for key, ends in differs.items() if key not in implied}
        differs["model.size"] = sizes
    config = within_budget(arm.config(sweep.seeds[0]), arm.corpus() if prepared else None)
    vocab_size = arm.corpus().vocab_size if prepared else config.corpus.vocab_size
    return {
        "name": arm.name,
        "differs": differs,
        "also_differs": also_differs(sweep.control, arm.config()),
        "parameters": parameter_count(sizes_of(config, vocab_size)),
        "tokens": config.train.tokens,
        "flops": run_flops(config),
        "passes": passes(config, arm.corpus()) if prepared else {},
        "done": sum(all(step.is_done() for step in run.steps()) for run in sweep.runs(arm))
        if prepared
        else 0,
    }


def _task_facts(sweep: PlannedSweep) -> list[dict[str, dict[str, float]]]:
    """By arm and task, the rows that are cut or left out. Arms that encode a task alike share the work."""
    from study.tasks.finetune import task_facts

    known: dict[tuple[str, str], dict[str, float]] = {}
    found = []
    for arm in sweep.arms:
        run, corpus = arm.run(sweep.seeds[0]), arm.corpus()
        keys = {name: (step.identity, corpus.tokenizer_digest) for name, step in run.tasks.items()}
        known |= {key: task_facts(run.config, name, corpus) for name, key in keys.items() if key not in known}
        found.append({name: known[key] for name, key in keys.items()})
    return found


def _cost(sweeps: Sequence[PlannedSweep], speed: Speed, workers: int | None) -> Json:
    """The time and FLOPs of what is left to do. A run that sweeps share counts once."""
    prepared, control = all(sweep.is_prepared() for sweep in sweeps), sweeps[0].control
    jobs = steps_left(jobs_of(sweeps)) if prepared else _every_step(sweeps)
    gpus = [] if control.runtime.accelerator == "cpu" else listed_gpus()  # as far as is known without torch
    workers = len(worker_environments(control, gpus, workers))
    seconds = [sum(speed.seconds(config, name) for config, name in steps) for steps in jobs]
    return {
        "corpus_prepared": prepared,
        "workers": workers,
        "seconds": max([sum(seconds) / workers, *seconds]),
        "flops": sum(step_flops(config, name) for steps in jobs for config, name in steps),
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
                steps += (TRUNK,) if config.train.branch_at and not config.trunk else ()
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
    if len(plan["seeds"]) < 2 and not plan["checkpoints"]:
        lines.append("One seed gives no verdict. List three or more under `seed`.")
    if sizes := plan["detectable"]["differences"]:
        lines.append(f"\nWith {plan['detectable']['seeds']} seeds, at 80% power:")
        rows = [(name, f"{size:.3g}") for name, size in sizes.items()]
        lines.append(table(("measure", "smallest detectable difference"), rows))
    return "\n".join(lines)


def _arm_lines(plan: Json) -> Iterator[str]:
    rows = []
    for arm in plan["arms"]:
        differs = "; ".join(
            f"{key}: {show(old)} -> {show(new)}" for key, (old, new) in arm["differs"].items()
        )
        done = f"{arm['done']} of {len(plan['seeds'])}" if plan["corpus_prepared"] else "?"
        costs = f"{arm['parameters']:,}", f"{arm['tokens']:,}", f"{arm['flops']:.2e}"
        rows.append((arm["name"], differs or "(the control)", *costs, done))
    header = ("arm", "differs from the control in", "parameters", "tokens a run", "FLOPs a run", "done")
    yield table(header, rows)
    for arm in plan["arms"]:
        if arm["also_differs"]:
            own = {key: new for key, (_, new) in arm["differs"].items()}
            yield more_changes(arm["name"], arm["also_differs"], arm["name"].split(" / "), own)
    yield from plan["checkpoints"]["sentences"] if plan["checkpoints"] else ()
    by_passes = _arms_by_words((arm["name"], _pass_words(arm)) for arm in plan["arms"] if arm["passes"])
    for words, names in by_passes.items():
        yield f"Passes in a run{f' of {listed(names)}' if len(by_passes) > 1 else ''}: {words}."
    yield from _task_lines(plan["arms"])
    causes = ((each["arm"], f"{each['measures']}: {each['reason']}") for each in plan["without_verdict"])
    for cause, arms in _arms_by_words(causes).items():
        yield f"No verdict for {', '.join(arms)} on {cause}."


def _arms_by_words(said: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """So that what holds for several arms is said once."""
    found = defaultdict(list)
    for arm, words in said:
        found[words].append(arm)
    return found


def _pass_words(arm: Json) -> str:
    return listed(f"{times:.2f} over {name}" for name, times in arm["passes"].items())


def _task_lines(arms: Sequence[Json]) -> Iterator[str]:
    for task in dict.fromkeys(task for arm in arms for task in arm["tasks"]):
        facts = {arm["name"]: arm["tasks"][task] for arm in arms if task in arm["tasks"]}
        by_words = _arms_by_words((name, "; ".join(_losses(each))) for name, each in facts.items())
        for words, names in by_words.items():
            if words:
                yield f"{task}{f' in {listed(names)}' if len(by_words) > 1 else ''}: {words}."
        if len({(each["cut_share"], each["cut_token_share"]) for each in facts.values()}) > 1:
            yield f"No verdict on {task} between arms that lose different shares of it."


def _losses(task: Json) -> Iterator[str]:
    examples, tokens = task["cut_share"], task["cut_token_share"]
    if examples or tokens:
        yield f"{examples:.1%} of the examples are cut, which loses {tokens:.1%} of the tokens"
    yield from (f"{task[key]:,} {what} are left out" for key, what in _LEFT_OUT.items() if task.get(key))


def _cost_lines(plan: Json) -> Iterator[str]:
    if plan["corpus_prepared"]:
        yield f"{plan['done']} of {plan['runs']} runs are done."
    else:
        yield (
            f"It cannot tell yet which of the {plan['runs']} runs are done, or check their batches: "
            "the corpus is not prepared. `study prepare` or `study sweep` does that."
        )
    if branches := plan["branches"]:
        yield (
            f"The first {branches['at']:.0%} of each run is the control's, and trains once for each seed, so "
            f"pretraining costs {branches['share_of_whole_runs']:.0%} of {plan['runs']} whole runs."
        )
    if again := plan["pretrained_again"]:
        yield f"Finished runs to pretrain again, for weights that a new measure needs: {again}."
    if plan["seconds"]:
        besides = ["probes", "tasks", *(["the controls without pretraining"] if plan["controls"] else [])]
        yield (
            f"{'The rest' if plan['corpus_prepared'] else 'All of it'}, with {listed(besides)}, "
            f"takes about {duration(plan['seconds'])} with "
            f"{plan['workers']} at once, going by {plan['basis']}."
        )


PLAN = Command("study plan pair-objective --set scale=small --seeds 5", add_arguments, run)
