"""Everything that is concluded from one sweep, before any of it is drawn."""

from dataclasses import dataclass

from analysis.contrasts import (
    Contrast,
    difference,
    effects,
    judged,
    over_shortcut,
    task_floors,
    uninformative_tasks,
)
from analysis.guard import check_sweep
from analysis.measures import GROUPS, HEADS, Spec, headline
from analysis.sweeps import Sweep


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
