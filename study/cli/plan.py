"""study plan: check the sweeps, and show their arms, their cost and what is already done."""

import argparse
from typing import Any

from analysis.comparability import show
from study.cli.common import Command, Output, add_settings, positive, table
from study.config.defaults import moved_defaults
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.launch.manifest import damage
from study.launch.plan import cost, measure_speed, plans
from study.launch.progress import duration
from study.launch.stages import stages_for, standing_here
from study.launch.sweeps import PlannedSweep, load_sweeps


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
    speed = measure_speed(sweeps[0].control)
    staged = [
        _with_its_past(sweep, arguments.until_settled or sweep.control.until_settled) for sweep in sweeps
    ]
    sweeps = [sweep for sweep, _ in staged]
    found = plans(sweeps, speed, arguments.seeds, arguments.workers)
    results = [plan | more for plan, (_, more) in zip(found, staged, strict=True)]
    if len(arguments.sweeps) == 1:
        return Output(_describe(results[0]), results[0])
    total = cost(sweeps, speed, arguments.workers)
    together = (
        f"Together, with shared runs counted once: {total['flops']:.1e} FLOPs of pretraining and about "
        f"{duration(total['seconds'])} with {total['workers']} at once."
    )
    return Output("\n\n".join([*map(_describe, results), together]), {"sweeps": results, **total})


def _with_its_past(sweep: PlannedSweep, until_settled: bool) -> tuple[PlannedSweep, dict[str, Any]]:
    """The sweep with the most seeds that `study sweep` would run, and what its manifest adds to the plan."""
    stages, standing = stages_for(sweep) if until_settled else None, standing_here(sweep)
    notes = [standing.sentence] if standing else []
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


def _without_verdict(entries: list[dict[str, str]]) -> list[str]:
    """One line for each cause, since a factorial design has it at every rung."""
    arms: dict[str, list[str]] = {}
    for each in entries:
        arms.setdefault(f"{each['measures']}: {each['reason']}", []).append(each["arm"])
    return [f"No verdict for {', '.join(names)} on {cause}." for cause, names in arms.items()]


def _describe(result: dict[str, Any]) -> str:
    rows = [
        (
            arm["name"],
            "; ".join(f"{key}: {old} -> {new}" for key, (old, new) in arm["differs"].items())
            or "(the control)",
            f"{arm['tokens']:,}",
            f"{arm['flops']:.1e}",
            f"{arm['done']} of {len(result['seeds'])}" if result["corpus_prepared"] else "?",
        )
        for arm in result["arms"]
    ]
    lines = [
        f"{result['name']}: {result['description']}".removesuffix(": "),
        f"Varies {' by '.join(result['factors'])}, on seeds {', '.join(map(str, result['seeds']))}. "
        + (
            f"Its primary measure is {result['primary']}.\n"
            if result["primary"]
            else "It names no primary measure (`metric`).\n"
        ),
        table(("arm", "differs from the control in", "tokens a run", "FLOPs a run", "done"), rows),
        *(
            f"{arm['name']} also differs: {'; '.join(arm['also_differs'])}."
            for arm in result["arms"]
            if arm["also_differs"]
        ),
        *_without_verdict(result["without_verdict"]),
        f"\n{result['done']} of {result['runs']} runs are done."
        if result["corpus_prepared"]
        else f"\nIt cannot tell yet which of the {result['runs']} runs are done, or check their batches: "
        "the corpus is not prepared. `study prepare` or `study sweep` does that.",
    ]
    if again := result["pretrained_again"]:
        lines.append(f"Finished runs to pretrain again, for weights that a new measure needs: {again}.")
    if result["seconds"]:
        lines.append(
            f"{'The rest' if result['corpus_prepared'] else 'All of it'}, with probes, tasks and the "
            f"controls without pretraining, takes about {duration(result['seconds'])} with "
            f"{result['workers']} at once, going by {result['basis']}."
        )
    lines += result["notes"]
    if len(result["seeds"]) < 2:
        lines.append("One seed gives no verdict. List three or more under `seed`.")
    if differences := result["detectable"]["differences"]:
        lines.append(f"\nWith {result['detectable']['seeds']} seeds, at 80% power:")
        found = [(name, f"{size:.3g}") for name, size in differences.items()]
        lines.append(table(("measure", "smallest detectable difference"), found))
    return "\n".join(lines)


PLAN = Command("study plan pair-objective --set scale=small --seeds 5", add_arguments, run)
