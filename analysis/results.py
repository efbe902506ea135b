"""From a sweep's records to its verdicts. All of this is finished before a table or figure is drawn.

`judge_sweeps` shows the order. The contrasts come from `analysis.contrasts` and `analysis.floors`, and
`analysis.ledger` gives them their verdicts. A ladder repeats a comparison at several sizes or budgets, and a
timeline at several points of training.
"""

import contextlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from analysis import caveats
from analysis.caveats import Caveat
from analysis.choices import Choices, with_titles
from analysis.contrasts import Contrast, difference, effects, interventions, mean_of
from analysis.errors import StudyError
from analysis.floors import none_beats_its_floor, over_floors
from analysis.guard import check_sweep
from analysis.ladders import Course, Ladder, ladder_of, timeline_of, timeline_tables
from analysis.learning import require_learning, unlearned_measures
from analysis.ledger import Ledger, families, planned_primary
from analysis.measures import GROUPS, Metric, metrics_of
from analysis.stages import Standing, standing_of
from analysis.stats.crossed import Estimate
from analysis.stats.verdicts import UNINFORMATIVE, Verdict
from analysis.sweeps import Study, Sweep, read_sweeps


@dataclass(eq=False, kw_only=True)
class Results:
    """All that is concluded from one sweep."""

    sweep: Sweep
    confounds: list[str]  # what the guard found, if that was allowed
    metrics: list[Metric]
    floors: list[Contrast]  # each arm less its floor
    differences: list[Contrast]  # each arm less the control
    effects: list[Contrast]  # of a factorial
    ladder: Ladder | None
    timeline: list[Course]
    interventions: list[Contrast]
    unlearned: dict[str, Verdict] = field(default_factory=dict)  # by measure, in place of its verdicts

    @property
    def uninformative(self) -> dict[str, Verdict]:
        """The measures on which no arm beats no pretraining, without those where that is not yet known."""
        return {name: why for name, why in self.unlearned.items() if why.outcome is UNINFORMATIVE}

    def tables(self) -> list[list[Contrast]]:
        """Its contrasts but the floors, as they are corrected together.

        One that stands in several tables has the verdict of the first, so a ladder's own come first.
        """
        return [
            *(self.ladder.tables() if self.ladder else ()),
            *by_group(self.differences).values(),
            *by_group(self.effects).values(),
            *timeline_tables(self.timeline),
            self.interventions,
        ]

    @property
    def contrasts(self) -> list[Contrast]:
        return [*self.floors, *(row for table in self.tables() for row in table)]

    @property
    def primary(self) -> Metric | None:
        named = self.sweep.primary
        return next((metric for metric in self.metrics if named and metric.name == named.measure), None)

    def against_controls(self, metric: Metric | None) -> list[Contrast]:
        """Each arm less the control on one measure. On a ladder, that is the control of its own rung."""
        rows = self.differences
        if self.ladder:
            rows = [row for climb in self.ladder.climbs for row in climb.effects.values()]
        return [row for row in rows if row.metric == metric]

    @cached_property
    def standing(self) -> Standing | None:
        """Where a sweep in stages stands. A factorial waits for its effects."""
        primary = self.primary
        return standing_of(self.sweep, [r for r in self.effects or self.differences if r.metric == primary])

    @cached_property
    def caveats(self) -> list[Caveat]:
        changes = caveats.of_changes(self.sweep, self.contrasts)
        return [*caveats.of_confounds(self.confounds), *changes, *caveats.of_sweep(self.sweep)]

    @cached_property
    def marks(self) -> dict[str, bool]:
        """Whether it is confounded, stale or amended, which every output must say."""
        concerns = {caveat.concern for caveat in self.caveats}
        return {name: concern in concerns for concern, name in caveats.MARKS.items()}

    def flat_rows(self) -> list[dict[str, Any]]:
        """`measure, arm, mean, difference, low, high, verdict, reason` and its marks, by measure and arm."""
        compared, rows = {(row.metric, row.arm): row for row in self.differences}, []
        for metric in self.metrics:
            for arm in self.sweep.arms:
                row = compared.get((metric, arm))
                found = row.estimate if row else None
                low, high = found.interval if found and found.has_interval else (None, None)
                rows.append(
                    {"measure": metric.name, "arm": arm.name, "mean": mean_of(arm.scores(metric.name))}
                    | {"difference": found.mean if found else None, "low": low, "high": high}
                    | {"verdict": row.outcome.value if row else "control"}
                    | {"reason": row.verdict.reason if row else ""}
                    | self.marks
                )
        return rows


def by_group(rows: Iterable[Contrast]) -> dict[str, list[Contrast]]:
    """Splits contrasts into a table for each group of measures."""
    tables: dict[str, list[Contrast]] = {}
    for row in rows:
        tables.setdefault(row.metric.group, []).append(row)
    return tables


def judge_sweeps(checked: Mapping[Sweep, list[str]]) -> list[Results]:
    """Judges sweeps together. Each comes with the confounds that `check_sweep` allowed it."""
    results = [_estimated(sweep, confounds) for sweep, confounds in checked.items()]
    ledger, of_floors, of_the_rest = Ledger(), [], []
    # The floors come first, since they decide which measures can tell anything.
    for found in results:
        of_floors += families(found.sweep, by_group(found.floors).values())
    ledger.judge_in_sweeps(of_floors)
    for found in results:
        sweep, tables = found.sweep, found.tables()
        found.unlearned = unlearned_measures(found.metrics, sweep.arms, sweep.margins, found.floors)
        for row in itertools.chain(*tables):
            require_learning(row, sweep.arms, found.unlearned)
        of_the_rest += families(sweep, tables)
    ledger.judge_in_sweeps(of_the_rest)
    for found in results:
        unbeaten = {metric.name for metric in found.metrics if none_beats_its_floor(found.floors, metric)}
        for row in (row for row in found.contrasts if row.metric.undated_name in unbeaten):
            row.verdict = row.verdict.below_the_floor()
    return results


def _estimated(sweep: Sweep, confounds: list[str]) -> Results:
    """Every contrast of a sweep, with its estimate and as yet no verdict."""
    metrics = metrics_of(sweep)
    groups, planned = list(GROUPS), planned_primary(sweep)
    # As its tables list them: by group, and there the primary measure first.
    in_order = sorted(metrics, key=lambda metric: (groups.index(metric.group), metric.name != planned))
    return Results(
        sweep=sweep,
        confounds=confounds,
        metrics=metrics,
        floors=over_floors(in_order, sweep.arms, sweep.margins),
        differences=[
            difference(m, arm, sweep.control, sweep.margins) for m in in_order for arm in sweep.arms[1:]
        ],
        effects=[row for metric in in_order for row in effects(sweep, metric)] if sweep.factorial else [],
        ladder=ladder_of(sweep, metrics),
        timeline=timeline_of(sweep, metrics),
        interventions=interventions(sweep, metrics),
    )


def judge_study(study: Study, allow_confounded: bool = False) -> list[Results]:
    """Judges every sweep. One that the guard refuses joins `study.refused`, and the others are judged."""
    checked = {}
    for sweep in study.sweeps:
        try:
            checked[sweep] = check_sweep(sweep, allow_confounded)
        except StudyError as error:
            study.refused[sweep.name] = str(error)
    return judge_sweeps(checked)


def judge_alone(sweep: Sweep, allow_confounded: bool = False) -> Results:
    """Judges a sweep as if there were no other."""
    return judge_sweeps({sweep: check_sweep(sweep, allow_confounded)})[0]


def judge_as_reported(sweep: Sweep, choices: Choices | None = None) -> Results:
    """Judges one sweep as the report does, with those of its folder that could own one of its verdicts."""
    own = with_titles(sweep, choices or Choices())
    checked = {own: check_sweep(own, False)}
    others = read_sweeps(sweep.store.root, skip_damaged=True, store=sweep.store)
    for other in _linked_by_runs(own, [other for other in others if other.name != own.name]):
        with contextlib.suppress(StudyError):
            checked[other] = check_sweep(other, False)
    return judge_sweeps(checked)[0]


def _linked_by_runs(sweep: Sweep, others: Sequence[Sweep]) -> list[Sweep]:
    """Those that share a pretraining with a sweep or with one that does: an owner's floor has an owner."""
    folders = {each: {run.folder for arm in each.arms for run in arm.runs} for each in (sweep, *others)}
    linked = [sweep]
    for reached in linked:
        linked += [other for other in others if other not in linked and folders[other] & folders[reached]]
    return linked[1:]


def standing_now(sweep: Sweep) -> Standing | None:
    """Where a sweep in stages stands. A confound is left to the report, which refuses it at any stage."""
    return judge_alone(sweep, allow_confounded=True).standing


def detectable_differences(sweep: Sweep, seeds: int) -> dict[str, float]:
    """By measure, the smallest difference from the control that `seeds` seeds find with 80% power.

    It needs the control and one other arm on two seeds. The noise is averaged over the arms that have them.
    """
    found = {}
    for metric in metrics_of(sweep) if seeds > 1 else []:
        estimates = (difference(metric, arm, sweep.control, sweep.margins).estimate for arm in sweep.arms[1:])
        if usable := [estimate for estimate in estimates if estimate and estimate.seeds > 1]:
            seed_variance = fmean(estimate.seed_variance for estimate in usable)
            example_variance = fmean(estimate.example_variance for estimate in usable)
            pooled = Estimate(0, seeds, usable[0].clusters, seed_variance, example_variance)
            found[metric.name] = pooled.detectable()
    return found
