"""What a reader must know about a sweep's runs before trusting its numbers."""

from collections.abc import Iterator, Sequence

from analysis.report.cells import counted, listed, mean_detail, rounded_count
from analysis.sweeps import Arm, Sweep, distinct_untrained

_OUTCOMES = {  # said of one step, and of several
    "failed": ("failed", "failed"),
    "missing": ("is missing", "are missing"),
    "diverged": ("diverged, and keeps its scores,", "diverged, and keep their scores,"),
}
_MIXED = {"precision": "at different precisions", "device": "on different kinds of device"}


def confound_warnings(problems: Sequence[str]) -> list[str]:
    return [f"Confounded: {problem}." for problem in problems]


def scope_of(*sweeps: Sweep) -> str:
    """What all the sweeps share, and then what holds only in some."""
    where: dict[str, list[str]] = {}
    for sweep in sweeps:
        for fact in _facts(sweep):
            where.setdefault(fact, []).append(sweep.name)
    shared = [fact for fact, names in where.items() if len(names) == len(sweeps)]
    partial = [f"{fact} in {_some_of(sweeps, names)}" for fact, names in where.items() if fact not in shared]
    return "; ".join(filter(None, [", ".join(shared), *partial]))


def _some_of(sweeps: Sequence[Sweep], names: list[str]) -> str:
    others = [sweep.name for sweep in sweeps if sweep.name not in names]
    return f"all but {listed(others)}" if 2 * len(others) < len(names) else listed(names)


def _facts(sweep: Sweep) -> list[str]:
    """With the budget, since a scale's defaults can be overridden."""
    budgets = {mean_detail(arm, "tokens") for arm in sweep.arms}
    sizes = list(dict.fromkeys(rounded_count(tokens) for tokens in sorted(filter(None, budgets))))
    budget = [f"{' to '.join(dict.fromkeys((sizes[0], sizes[-1])))} tokens a run"] if sizes else []
    text = [f"corpus {sweep.corpus}", *pair_cuts(sweep.arms)]
    return [f"{sweep.scale} scale", *budget, *text, counted(len(sweep.seeds), "seed")]


def pair_cuts(arms: Sequence[Arm]) -> list[str]:
    """A phrase if all arms trained on pairs that heed paragraphs, which makes order a different task."""
    cuts = {arm.pair_cut for arm in arms if arm.settings}
    return [f"pairs cut {cut} paragraphs" for cut in cuts if len(cuts) == 1 and cut != "ignored"]


def other_differences(arms: Sequence[Arm]) -> list[str]:
    """What an arm's objective cannot help changing too. A difference may be due to any of it."""
    return [f"{arm.name} also differs: {'; '.join(arm.also_differs)}." for arm in arms if arm.also_differs]


def sweep_cautions(sweep: Sweep) -> list[str]:
    found = arm_cautions(sweep.arms)
    if sweep.late_seeds:
        found.append(
            f"Added after a report was made: seed {listed(sweep.late_seeds)}. Adding seeds until a "
            "difference appears makes it look surer than it is."
        )
    if len(sweep.seeds) == 1:
        found.append("One seed gives no interval and no verdict.")
    if any(len(arm.records("pretrain")) == 2 for arm in sweep.arms):
        found.append("Two seeds can agree by chance, so an interval from two may be too narrow.")
    return found


def arm_cautions(arms: Sequence[Arm]) -> list[str]:
    every = [(arm.name, arm) for arm in arms]
    every += [(_in_a_list(name), arm) for name, arm in distinct_untrained(arms)]
    affected: dict[str, list[str]] = {}
    for name, arm in every:
        for problem in _incomplete(arm):
            affected.setdefault(problem, []).append(name)
    found = [f"{problem} of {listed(names)}." for problem, names in affected.items()]
    if stale := [name for name, arm in every if any(run.stale for run in arm.runs)]:
        found.append(f"Kept although the code has changed since: runs of {listed(stale)}.")
    for arm in arms:
        if arm.tuning and arm.tuning.at_edge:
            found.append(
                f"{arm.name}: the best {listed(arm.tuning.at_edge)} lies at the edge of the searched range, "
                "so a wider search might do better."
            )
    details = [record.details for arm in arms for record in arm.records("pretrain")]
    found += [
        f"Pretraining continued from {init.get('name')}, which had been trained on "
        f"{str(init.get('trained_on') or 'unknown data').rstrip('.')}. The control without "
        "pretraining is that checkpoint as it came."
        for init in (given.get("init") for given in details)
        if isinstance(init, dict)
    ]
    for key, how in _MIXED.items():
        if len(used := sorted({str(given.get(key)) for given in details if given.get(key)})) > 1:
            found.append(f"The runs were trained {how}: {listed(used)}.")
    return list(dict.fromkeys(found))


def _in_a_list(control: str) -> str:
    """The comma in a control's name would read as the list's own."""
    if control == "No pretraining":
        return "the untrained control"
    return f"{control.removesuffix(', no pretraining')} without pretraining"


def _incomplete(arm: Arm) -> Iterator[str]:
    """A step after a pretraining that gave nothing is not counted again, and steps alike share a sentence."""
    trained = [run for run in arm.runs if "pretrain" in run.records]
    alike: dict[tuple[bool, str, int], list[str]] = {}
    for step in dict.fromkeys(step for run in arm.runs for step in run.steps):
        runs = arm.runs if step == "pretrain" else trained
        for status in _OUTCOMES:
            if count := sum(step in run.steps and run.status(step) == status for run in runs):
                alike.setdefault((step == "pretrain", status, count), []).append(step.removeprefix("task "))
    for (pretraining, status, count), steps in alike.items():
        several = len(steps) > 1
        what = "Pretraining" if pretraining else f"The {listed(steps)} step{'s' * several}"
        yield f"{what} {_OUTCOMES[status][several]} in {count} of {counted(len(arm.runs), 'run')}"
