"""Everything that is concluded from one sweep, before it is drawn, and what more seeds could detect."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from analysis.contrasts import (
    Contrast,
    difference,
    effects,
    judged,
    mean_of,
    over_shortcut,
    task_floors,
    uninformative_tasks,
)
from analysis.guard import check_sweep
from analysis.manifests import SweepManifest
from analysis.measures import GROUPS, HEADS, Spec, headline
from analysis.stats.crossed import Estimate
from analysis.sweeps import Sweep, load_sweep


@dataclass(frozen=True)
class Results:
    """The dictionaries map a group of measures to one table, within which verdicts are corrected."""

    sweep: Sweep
    confounds: list[str]
    specs: list[Spec]
    differences: dict[str, list[Contrast]]
    effects: dict[str, list[Contrast]]
    floors: dict[str, list[Contrast]]
    uninformative: dict[str, str]

    @property
    def comparisons(self) -> list[Contrast]:
        return [row for table in self.differences.values() for row in table]


def analyse(sweep: Sweep, allow_confounded: bool = False) -> Results:
    confounds = check_sweep(sweep, allow_confounded)
    specs = headline(sweep.arms)
    groups = {group: [spec for spec in specs if spec.group == group] for group in GROUPS}
    floors = {head: _probe_floors(sweep, groups[head]) for head in HEADS}
    floors["probes"] = task_floors(specs, sweep.arms, sweep.margins, "probes")
    floors["tasks"] = task_floors(specs, sweep.arms, sweep.margins)
    uninformative = uninformative_tasks(floors["tasks"])
    differences, factorial = {}, {}
    for group, members in groups.items():
        rows = [difference(s, arm, sweep.control, sweep.margins) for s in members for arm in sweep.arms[1:]]
        differences[group] = judged(rows, uninformative)
        if sweep.factorial:
            factorial[group] = judged([row for s in members for row in effects(sweep, s)], uninformative)
    tables = (
        {group: rows for group, rows in kind.items() if rows} for kind in (differences, factorial, floors)
    )
    return Results(sweep, confounds, specs, next(tables), next(tables), next(tables), uninformative)


def _probe_floors(sweep: Sweep, specs: list[Spec]) -> list[Contrast]:
    found = (over_shortcut(spec, arm, sweep.margins) for spec in specs for arm in sweep.arms)
    return judged([row for row in found if row])


def comparison_rows(root: Path, manifest: SweepManifest) -> list[dict[str, Any]]:
    """`measure, arm, mean, difference, low, high, verdict` for every arm. Refuses a confounded sweep."""
    return flat_rows(analyse(load_sweep(root, manifest)))


def flat_rows(results: Results) -> list[dict[str, Any]]:
    compared = {(row.spec, row.arm): row for row in results.comparisons}
    return [
        {"measure": spec.name, "arm": arm.name, "mean": mean_of(arm.scores(spec.name))}
        | _comparison(compared.get((spec, arm)))
        for spec in results.specs
        for arm in results.sweep.arms
    ]


def _comparison(row: Contrast | None) -> dict[str, Any]:
    found = row.estimate if row else None
    low, high = found.interval if found and found.seeds > 1 else (None, None)
    verdict = row.word if row else "control"
    return {"difference": found.mean if found else None, "low": low, "high": high, "verdict": verdict}


def smallest_detectable(root: Path, manifest: SweepManifest, seeds: int) -> dict[str, float]:
    """By measure, the smallest difference from the control that `seeds` seeds find with 80% power.

    It needs the control and one other arm on two seeds. The noise is averaged over the arms that have them.
    """
    sweep = load_sweep(root, manifest)
    found = {}
    for spec in headline(sweep.arms) if seeds > 1 else []:
        estimates = (difference(spec, arm, sweep.control, sweep.margins).estimate for arm in sweep.arms[1:])
        if usable := [estimate for estimate in estimates if estimate and estimate.seeds > 1]:
            seed_variance = fmean(estimate.seed_variance for estimate in usable)
            example_variance = fmean(estimate.example_variance for estimate in usable)
            pooled = Estimate(0, seeds, usable[0].clusters, seed_variance, example_variance)
            found[spec.name] = pooled.detectable()
    return found
