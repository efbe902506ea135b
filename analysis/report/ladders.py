"""Draws a sweep along an axis: a ladder's rungs, a numeric factor's levels, and the course of a run."""

from collections.abc import Iterator, Mapping, Sequence

from analysis.caveats import scope_of
from analysis.ladders import Climb, Course, Ladder, Lines, level_lines, time_lines
from analysis.measures import Metric, foremost
from analysis.report import cells
from analysis.report.cells import COMPARISON, CORRECTED, comparison
from analysis.report.charts.curves import scores_along
from analysis.report.document import Figure, Table, slug
from analysis.report.sweep_tables import measure_label
from analysis.results import Results
from analysis.sweeps import Sweep
from analysis.words import capitalised, factor_title, listed, percent

MOST_PANELS = 4


def blocks(results: Results) -> Iterator[Table | Figure]:
    sweep, metrics = results.sweep, foremost(results.metrics, results.primary)
    for factor in sweep.factors:
        name = f"dose-{slug(factor.name.replace('.', '-').replace('_', '-'))}"
        lines = {metric: level_lines(sweep, factor, metric) for metric in metrics}
        yield from _along(name, factor_title(factor.name), lines, sweep)
    climbs = results.ladder.climbs if results.ladder else []
    if results.ladder and (climbs := [c for c in climbs if any(row.estimate for row in c.effects.values())]):
        yield from _rung_tables(results, results.ladder, climbs)
    yield from _along("timeline", "share of the run", {m: time_lines(sweep, m) for m in metrics}, sweep)
    if courses := [each for each in results.timeline if any(row.estimate for row in each.effects.values())]:
        yield _timeline_table(results, sorted(courses, key=lambda course: metrics.index(course.metric)))


def _along(name: str, axis: str, panels: Mapping[Metric, Lines], sweep: Sweep) -> Iterator[Figure]:
    def examples(lines: Lines) -> set[tuple[str, str]]:
        measures = (each for line in lines.values() for reading in line for each in reading.scores.values())
        return {(measure.examples, measure.basis) for measure in measures}

    if shown := dict([(metric, lines) for metric, lines in panels.items() if examples(lines)][:MOST_PANELS]):
        caption = (
            f"From {scope_of(sweep)}. A cross is one seed, and a dot their mean with its 95% interval. A "
            "dashed line is the floor."
        )
        if any(len(examples(lines)) > 1 for lines in shown.values()):
            caption += " The arms are not scored alike, so read each against its own floor."
        yield Figure(name, f"Scores by {axis}", caption, scores_along(shown, capitalised(axis), sweep.arms))


def _rung_tables(results: Results, ladder: Ladder, climbs: Sequence[Climb]) -> Iterator[Table]:
    effects, gaps = [], []
    for climb in climbs:
        names = [measure_label(results, climb.metric), cells.titled_label(climb.arm, climb.title)]
        for rung, row in climb.effects.items():
            at = cells.titled_label(rung, ladder.rung_titles[rung], arm=row.arm)
            effects.append([*names, at, *comparison(row)])
        for row in climb.gaps:
            at = cells.titled_label(
                f"{row.label} minus {row.against}", f"{row.title} minus {row.against_title}"
            )
            gaps.append([*names, cells.label(climb.agreement.value), at, *comparison(row)])
    title = f"Differences from {climbs[0].control_title} at each {listed(map(factor_title, ladder.factors))}"
    columns = ["Measure", "Arm", "Rung", *COMPARISON]
    yield Table("rungs", title, columns, effects, [], [CORRECTED], folded=True, grouped=2)
    note = (
        "Each row is the effect at one rung minus the effect at another; better means that the arm gains "
        "more, or loses less, at the first. The rungs differ if any two do, and agree only if every two are "
        "equivalent. An effect that is shown at one rung and unresolved at another is not thereby different."
    )
    title, columns = "Do the rungs agree?", ["Measure", "Arm", "The rungs", "Effect at", *COMPARISON]
    yield Table("rung-agreement", title, columns, gaps, [note], [CORRECTED], folded=True, grouped=3)


def _timeline_table(results: Results, courses: Sequence[Course]) -> Table:
    rows = [
        [measure_label(results, course.metric), cells.contrast_label(row, f"against {row.against_title}")]
        + [cells.label(percent(share)), *comparison(row)]
        for course in courses
        for share, row in course.effects.items()
    ]
    note = (
        "An earlier share is a point on the way to this run's end, before its learning rate has run down, "
        "and so is not a shorter run. Unresolved at a share does not mean that the effect is absent there."
    )
    title, columns = "When the differences appear", ["Measure", "Arm", "Share of the run", *COMPARISON]
    return Table("timeline", title, columns, rows, [note], [CORRECTED], folded=True, grouped=2)
