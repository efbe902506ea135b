"""A sweep's tables of scores and verdicts. Each may come out empty, and is then left out of the report."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum

from analysis.arms import Arm, distinct_untrained
from analysis.comparability import Reason, absence
from analysis.contrasts import Contrast, mean_of
from analysis.floors import none_beats_its_floor, reference_scores
from analysis.measures import Metric
from analysis.report import cells, drilldown
from analysis.report.cells import COMPARISON, CORRECTED, INTERVALS, comparison, opened, task_notes
from analysis.report.document import Cell, Table
from analysis.report.sentences import instead_of
from analysis.results import Results
from analysis.stats.verdicts import SETTLED
from analysis.sweeps import Sweep
from analysis.words import capitalised, factor_title, joined, listed


def primary_table(results: Results, metric: Metric) -> Table:
    sweep, compared = results.sweep, {row.arm: row for row in results.against_controls(metric)}
    rows = []
    for arm in sweep.arms:
        label = cells.arm_label(arm, "" if arm in compared else "control")
        score = cells.score_cell(arm, metric, opened(results, arm, metric))
        is_compared = arm in compared and arm.scores(metric.name)
        verdict = comparison(compared[arm])[1:] if is_compared else [cells.blank(), cells.blank()]
        seeds, cost = cells.seeds_cell(arm, metric), cells.cost_cell(arm)
        rows.append([label, score, cells.best_floor_cell(arm, metric), *verdict, seeds, cost])
    notes = [
        f"In {metric.unit}; {metric.direction}. A difference is the arm minus the control"
        f"{' of its rung' if results.ladder else ''}, and one within ±{metric.margin(sweep.margins):g} would "
        "not matter. An interval allows for the noise of every arm's seeds, not only for that of its own."
    ]
    context = [INTERVALS, CORRECTED, *task_notes([metric], sweep.arms)]
    if none_beats_its_floor(results.floors, metric):
        context.append("No arm is shown to beat the floor.")
    columns = ["Arm", metric.title, "Floor", "Difference", "Verdict", "Each seed", "Cost of a run"]
    return Table(
        "primary", f"{by_factor(sweep, [metric])}, against the control", columns, rows, notes, context
    )


def by_factor(sweep: Sweep, metrics: Sequence[Metric]) -> str:
    """The title of a table or figure that gives each arm's scores."""
    factors = listed(factor_title(factor.name) for factor in sweep.factors)
    return capitalised(f"{listed(metric.phrase for metric in metrics)} by {factors}")


def changes_table(results: Results) -> Table:
    """The table that papers print: the base recipe's scores, and under them what each single change does."""
    sweep, facts = results.sweep, ("parameters", "flops")
    scored = [metric for metric in results.metrics if any(arm.scores(metric.name) for arm in sweep.arms)]
    metrics = sorted(scored, key=lambda metric: metric != results.primary)
    compared = {(row.arm, row.metric): row for row in results.differences}
    rows = [
        [cells.arm_label(arm, "control" if arm is sweep.control else instead_of(arm, sweep.control))]
        + [
            _change_cell(compared[arm, m]) if (arm, m) in compared else cells.score_cell(arm, m)
            for m in metrics
        ]
        + cells.fact_cells(arm, facts)
        for arm in sweep.arms
    ]
    reasons = {
        row.verdict.reason: row.outcome for row in compared.values() if row.withheld and row.metric in scored
    }
    notes = [
        "The first row has the control's scores. Every other row makes one change to the control, and has "
        "the difference and its verdict. Verdicts on one measure are corrected together.",
        *(f"{said}." for said in _units(metrics)),
        *(f"{capitalised(outcome)}: {reason}." for reason, outcome in reasons.items()),
    ]
    columns = ["Change", *(metric.title for metric in metrics), *(cells.TRAINING_FACTS[f][0] for f in facts)]
    return Table("changes", "One change at a time", columns, rows, notes, [CORRECTED])


def _change_cell(row: Contrast) -> Cell:
    cell, verdict = cells.difference_cell(row), {"verdict": row.outcome.value, "reason": row.verdict.reason}
    return replace(cell, detail=joined(cell.detail, row.outcome, by=" "), data=(cell.data or {}) | verdict)


def scores_table(results: Results) -> Table:
    sweep, metrics = results.sweep, results.metrics
    rows = [
        [cells.arm_label(arm, "control" if arm is sweep.control else "", name), _seed_count(arm)]
        + [cells.score_cell(arm, metric, opened(results, arm, metric)) for metric in metrics]
        for name, arm in [(arm.name, arm) for arm in sweep.arms] + distinct_untrained(sweep.arms)
    ]
    rows += _floor_rows(sweep.arms, metrics)
    notes = [
        *(f"{said}." for said in _units(metrics)),
        INTERVALS,
        *unlike_measures(results),
    ]
    notes += [*task_notes(metrics, sweep.arms), *cells.uninformative_notes(metrics, results.uninformative)]
    columns = ["Arm", "Seeds", *(metric.title for metric in metrics)]
    return Table("scores", "Mean scores and their floors", columns, rows, notes)


def _seed_count(arm: Arm) -> Cell:
    done = len({run.weights for run in arm.runs if "pretrain" in run.records})  # copies are one run
    lost = {status: arm.count("pretrain", status) for status in ("failed", "missing")}
    detail = ", ".join(f"{count} {status}" for status, count in lost.items() if count)
    return Cell(str(done), detail, {"": done, **lost}, cells.runs_link(arm), tone="number")


def _floor_rows(arms: Sequence[Arm], metrics: Sequence[Metric]) -> Iterator[list[Cell]]:
    """One row for a floor that the arms share. Where it differs, each arm's is named as its own."""
    for title, by_arm in reference_scores(arms, metrics).items():
        columns = [[v for v in column if v is not None] for column in zip(*by_arm.values(), strict=True)]
        if all(max(column) - min(column) < 1e-9 for column in columns if column):
            lines = [(title, arms[0], tuple(column[0] if column else None for column in columns))]
        else:
            lines = [(f"{title}, for {arm.title}", arm, values) for arm, values in by_arm.items()]
        for name, arm, values in lines:
            if any(value is not None for value in values):
                floors = (cells.floor_cell(arm, m, title, v) for m, v in zip(metrics, values, strict=True))
                yield [cells.label(name), cells.blank(), *floors]


def _units(metrics: Sequence[Metric]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[str]] = {}
    for metric in metrics:
        if metric.unit != "points" or not metric.higher_is_better:
            alike.setdefault((metric.unit, metric.direction), []).append(metric.phrase)
    for (unit, direction), names in alike.items():
        yield f"{capitalised(listed(names))} {'are' if names[1:] else 'is'} in {unit}, and {direction}"


def unlike_measures(results: Results) -> Iterator[str]:
    """Says why a measure is absent for an arm, or does not compare with the others'."""
    for metric, arm in itertools.product(results.metrics, results.sweep.arms):
        bases = {each.basis for other in results.sweep.arms for each in other.scores(metric.name).values()}
        own = {measure.basis for measure in arm.scores(metric.name).values()} - {""}
        if own and len(bases) > 1:
            yield f"{metric.title} gets no verdict for {arm.title}: {min(own)}."
        elif (why := absence(arm, metric)).reason is Reason.DOES_NOT_APPLY:
            yield f"{metric.title} does not apply to {arm.title}: {why.detail}."


def differences_table(results: Results) -> Table:
    sweep, contrasts = results.sweep, results.differences
    rows = [[measure_label(results, r.metric), cells.contrast_label(r), *comparison(r)] for r in contrasts]
    owners = dict.fromkeys(row.owner for row in contrasts if row.owner != sweep.name)
    notes = (
        [f"Comparisons that are also in {listed(owners)} keep their verdicts from there."] if owners else []
    )
    title, context = f"Each arm minus {sweep.control.title}", [*task_notes(results.metrics, sweep.arms)]
    columns = ["Measure", "Arm", *COMPARISON]
    return Table("differences", title, columns, rows, notes, [INTERVALS, CORRECTED, *context], grouped=1)


def measure_label(results: Results, metric: Metric) -> Cell:
    return cells.label(metric.title, "primary" if metric == results.primary else "")


def effects_table(contrasts: Sequence[Contrast]) -> Table:
    rows = [
        [cells.label(r.metric.title), cells.contrast_label(r, r.against), *comparison(r)] for r in contrasts
    ]
    note = (
        "A main effect is averaged over the other factor. An interaction is how much one step's "
        "effect changes once the other is taken: better means that the two together do better than their sum."
    )
    title, columns = "Main effects and interactions", ["Measure", "Effect", *COMPARISON]
    return Table("effects", title, columns, rows, [note], [CORRECTED], grouped=1)


def floors_table(contrasts: Sequence[Contrast]) -> Table:
    rows = [
        [cells.label(row.metric.title), cells.contrast_label(row), cells.label(row.against), *comparison(row)]
        for row in contrasts
    ]
    columns = ["Measure", "Arm", "Floor", *COMPARISON]
    return Table("floors", "Each arm minus its floor", columns, rows, context=[CORRECTED], grouped=1)


def interventions_table(contrasts: Sequence[Contrast]) -> Table:
    rows = []
    for row in contrasts:
        names, opens = (row.label, row.metric.name), drilldown.of_contrast(row)
        scores = [cells.value_cell(mean_of(row.arm.scores(name)), opens=opens) for name in names]
        labels = [cells.label(row.metric.title), cells.label(row.against), cells.arm_label(row.arm)]
        rows.append([*labels, *scores, *comparison(row)])
    note = (
        "shuffle-words keeps the topic and removes coherence; hide-shared hides the content words that the "
        "segments share. A score that falls depended on what was removed."
    )
    columns = ["Measure", "Intervention", "Arm", "Before", "After", *COMPARISON]
    return Table("interventions", "Interventions", columns, rows, [note], [CORRECTED], grouped=2)


class UnderTuning(StrEnum):
    """What becomes of a verdict when each arm is tuned."""

    HOLDS = "holds"
    CHANGES = "changes"
    ONLY_SHARED = "only when shared"
    ONLY_TUNED = "only when tuned"
    OPEN = "open under both"


def under_tuning(shared: Results, tuned: Results) -> Iterator[tuple[Contrast, Contrast, UnderTuning]]:
    """Each difference under shared and under tuned settings, and what becomes of its verdict."""
    before = {(row.metric.name, row.label): row for row in shared.differences}
    for new in tuned.differences:
        if not ((old := before.get((new.metric.name, new.label))) and old.estimate and new.estimate):
            continue
        if old.outcome not in SETTLED:
            yield old, new, UnderTuning.ONLY_TUNED if new.outcome in SETTLED else UnderTuning.OPEN
        elif new.outcome not in SETTLED:
            yield old, new, UnderTuning.ONLY_SHARED
        else:
            yield old, new, UnderTuning.HOLDS if old.outcome is new.outcome else UnderTuning.CHANGES


def shared_and_tuned_table(shared: Results, tuned: Results) -> Table:
    rows = [
        [cells.label(new.metric.title), cells.contrast_label(new)]
        + [*comparison(old)[1:], *comparison(new)[1:], cells.label(fate.value)]
        for old, new, fate in under_tuning(shared, tuned)
    ]
    columns = ["Measure", "Arm", "Shared settings", "Shared verdict", "Tuned settings", "Tuned verdict"]
    title = "Under shared and tuned settings"
    return Table("shared-and-tuned", title, [*columns, "The verdict"], rows, grouped=1)
