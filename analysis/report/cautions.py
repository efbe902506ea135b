"""What a reader must know about a sweep's runs before trusting its numbers."""

from collections.abc import Iterator, Sequence

from analysis.report.cells import counted, listed
from analysis.sweeps import Arm, Sweep


def confound_warnings(problems: Sequence[str]) -> list[str]:
    return [f"Confounded: {problem}." for problem in problems]


def scope_of(sweep: Sweep) -> str:
    return f"{sweep.scale} scale, corpus {sweep.corpus}, {counted(len(sweep.seeds), 'seed')}"


def sweep_cautions(sweep: Sweep) -> list[str]:
    found = arm_cautions(sweep.arms)
    if sweep.late_seeds:
        found.append(
            f"Added after a report was made: seed {listed(sweep.late_seeds)}. Adding seeds until a "
            "difference appears makes it look surer than it is."
        )
    if len(sweep.seeds) == 1:
        found.append("One seed gives no interval and no verdict.")
    return found


def arm_cautions(arms: Sequence[Arm]) -> list[str]:
    every = [member for arm in arms for member in (arm, arm.untrained) if member]
    found = [caution for arm in every for caution in _incomplete(arm)]
    if stale := [arm.name for arm in every if any(run.stale for run in arm.runs)]:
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
    if (
        len(precisions := sorted({str(given["precision"]) for given in details if given.get("precision")}))
        > 1
    ):
        found.append(f"The runs were trained at different precisions: {listed(precisions)}.")
    return list(dict.fromkeys(found))


def _incomplete(arm: Arm) -> Iterator[str]:
    total = counted(len(arm.runs), "run")
    for status in ("failed", "missing"):
        if count := arm.count("pretrain", status):
            yield f"{arm.name}: pretraining {status} in {count} of {total}."
    trained = [run for run in arm.runs if "pretrain" in run.records]
    for step in dict.fromkeys(step for run in trained for step in run.steps):
        for status in ("failed", "missing", "diverged"):
            if count := sum(step in run.steps and run.status(step) == status for run in trained):
                kept = "; the scores are kept" if status == "diverged" else ""
                yield f"{arm.name}: {step} {status} in {count} of {total}{kept}."
