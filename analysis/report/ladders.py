"""Draws a sweep along an axis: a ladder's rungs, a numeric factor's levels, and the course of a run."""

from collections.abc import Iterator, Mapping, Sequence

from analysis.contrasts import Contrast
from analysis.ladders import END, Agreement, Climb, Course, Ladder, Lines, level_lines, time_lines
from analysis.measures import Metric, foremost
from analysis.report import cells
from analysis.report.answers import finding
from analysis.report.cells import COMPARISON, CORRECTED, comparison
from analysis.report.charts.curves import scores_along
from analysis.report.charts.intervals import forest
from analysis.report.document import Cell, Figure, Finding, Table, slug
from analysis.results import Results
from analysis.stats.verdicts import BETTER, DIFFERENT, NO_VERDICT, WORSE
from analysis.sweeps import Sweep
from analysis.words import counted, joined, listed, percent

MOST_PANELS = 4
MOST_SENTENCES = 6
MOST_UNFOLDED_ROWS = 16


def blocks(results: Results) -> Iterator[Table | Figure]:
    sweep, metrics = results.sweep, foremost(results.metrics, results.primary)
    for factor in sweep.factors:
        name = f"dose-{slug(factor.name.replace('.', '-').replace('_', '-'))}"
        yield from _along(name, factor.name, {m: level_lines(sweep, factor, m) for m in metrics}, sweep)
    if results.ladder and (climbs := _estimated(results.ladder)):
        yield _rung_forest(results, results.ladder, climbs)
        yield from _rung_tables(results, results.ladder, climbs)
    yield from _along("timeline", "Share of the run", {m: time_lines(sweep, m) for m in metrics}, sweep)
    if courses := _compared(results):
        yield _timeline_table(results, courses)


def findings(results: Results) -> list[Finding]:
    ladder, name, said = results.ladder, results.sweep.name, {}
    if ladder:
        said[f"Does the effect in {name} hold at each {listed(ladder.factors)}?"] = _ladder(results, ladder)
    said[f"When does the effect in {name} appear?"] = _timeline(results)
    return [finding(title, sentences, results.confounds) for title, sentences in said.items() if sentences]


def _along(name: str, axis: str, panels: Mapping[Metric, Lines], sweep: Sweep) -> Iterator[Figure]:
    def examples(lines: Lines) -> set[tuple[str, str]]:
        measures = (each for line in lines.values() for reading in line for each in reading.scores.values())
        return {(measure.examples, measure.basis) for measure in measures}

    if shown := dict([(metric, lines) for metric, lines in panels.items() if examples(lines)][:MOST_PANELS]):
        caption = (
            "A cross is one seed, and a dot their mean with its 95% interval over seeds and examples. The "
            "dashed line is each arm's own floor: its best shortcut on pairs, and otherwise the better of no "
            "pretraining and the trivial answer."
        )
        if any(len(examples(lines)) > 1 for lines in shown.values()):
            caption += " The arms are not scored alike, so read each against its own floor."
        yield Figure(
            name, f"Scores by {axis[0].lower()}{axis[1:]}", caption, scores_along(shown, axis, sweep.arms)
        )


def _estimated(ladder: Ladder) -> list[Climb]:
    return [climb for climb in ladder.climbs if any(row.estimate for row in climb.effects.values())]


def _rung_forest(results: Results, ladder: Ladder, climbs: Sequence[Climb]) -> Figure:
    rows = [
        (f"{climb.title} at {ladder.rung_titles[rung]}", row)
        for metric in foremost(results.metrics, results.primary)
        for climb in climbs
        for rung, row in climb.effects.items()
        if climb.metric == metric and row.estimate
    ]
    caption = f"Each arm minus {climbs[0].control_title} at the same rung. The grey band is the margin."
    return Figure("rungs", "The effect at each rung", f"{caption} {CORRECTED}", forest(rows))


def _rung_tables(results: Results, ladder: Ladder, climbs: Sequence[Climb]) -> Iterator[Table]:
    effects, gaps = [], []
    for climb in climbs:
        names = [_measure(results, climb.metric), cells.titled_label(climb.arm, climb.title)]
        for rung, row in climb.effects.items():
            at = cells.titled_label(rung, ladder.rung_titles[rung], arm=row.arm)
            effects.append([*names, at, *comparison(row)])
        for row in climb.gaps:
            at = cells.titled_label(
                f"{row.label} minus {row.against}", f"{row.title} minus {row.against_title}"
            )
            gaps.append([*names, cells.label(climb.agreement.value), at, *comparison(row)])
    title = f"Differences from {climbs[0].control_title} at each {listed(ladder.factors)}"
    columns = ["Measure", "Arm", "Rung", *COMPARISON]
    folded = bool(results.primary) or len(effects) > MOST_UNFOLDED_ROWS
    yield Table("rungs", title, columns, effects, [], [CORRECTED], folded=folded, grouped=2)
    note = (
        "Each row is the effect at one rung minus the effect at another; better means that the arm gains "
        "more, or loses less, at the first. The rungs differ if any two do, and agree only if every two are "
        "equivalent. An effect that is shown at one rung and unresolved at another is not thereby different."
    )
    title, columns = "Do the rungs agree?", ["Measure", "Arm", "The rungs", "Effect at", *COMPARISON]
    folded = bool(results.primary) or len(gaps) > MOST_UNFOLDED_ROWS
    yield Table("rung-agreement", title, columns, gaps, [note], [CORRECTED], folded=folded, grouped=3)


def _ladder(results: Results, ladder: Ladder) -> list[str]:
    """Tells the primary measure in full, or without one the first few, and then the others' shown effects."""

    def by_rung(climb: Climb) -> str:
        said = "; ".join(f"{_said(row)} at {ladder.rung_titles[rung]}" for rung, row in climb.effects.items())
        return f"{_subject(results, climb.metric, climb.title, climb.control_title)}: {said}."

    climbs = _estimated(ladder)
    told = [climb for climb in climbs if climb.metric == results.primary][:MOST_SENTENCES] or climbs[:2]
    rest = [climb for climb in climbs if climb not in told]
    sentences = [f"{by_rung(climb)} {_agreement(climb)}" for climb in told]
    sentences += _at_most(
        [by_rung(c) for c in rest if any(r.outcome in DIFFERENT for r in c.effects.values())]
    )
    for agreement in (Agreement.DIFFER, Agreement.AGREE):
        if names := [
            f"{climb.metric.title} ({climb.title})" for climb in rest if climb.agreement is agreement
        ]:
            sentences.append(f"The rungs {agreement} on: {_few(names)}.")
    if count := sum(climb.agreement is Agreement.NOT_SETTLED for climb in rest):
        sentences.append(f"Whether the rungs agree is not settled in {counted(count, 'other comparison')}.")
    return sentences


def _agreement(climb: Climb) -> str:
    if climb.agreement is Agreement.UNTESTED:
        reasons = dict.fromkeys(row.verdict.reason for row in climb.gaps)
        return f"Whether the rungs agree cannot be tested ({'; '.join(reasons)})."
    gaps = [row for row in climb.gaps if row.outcome is not NO_VERDICT]
    if climb.agreement is Agreement.DIFFER:
        gaps = [row for row in gaps if row.outcome in DIFFERENT]
    lead = {
        Agreement.DIFFER: "The rungs differ",
        Agreement.AGREE: f"The rungs agree, to within ±{gaps[0].margin:g}",
        Agreement.NOT_SETTLED: "Whether the rungs agree is not settled",
    }[climb.agreement]
    sizes = _few([f"at {row.title} minus that at {row.against_title} is {row.size}" for row in gaps])
    outcomes = {row.outcome for row in climb.effects.values()}
    if outcomes in ({BETTER}, {WORSE}) and climb.agreement is not Agreement.AGREE:
        return f"{lead}: the effect {sizes}. Its direction is the same at every rung."
    return f"{lead}: the effect {sizes}."


def _compared(results: Results) -> list[Course]:
    order = foremost(results.metrics, results.primary)
    courses = [course for course in results.timeline if any(row.estimate for row in course.effects.values())]
    return sorted(courses, key=lambda course: order.index(course.metric))


def _timeline_table(results: Results, courses: Sequence[Course]) -> Table:
    rows = [
        [_measure(results, course.metric), cells.contrast_label(row, f"against {row.against_title}")]
        + [cells.label(percent(share)), *comparison(row)]
        for course in courses
        for share, row in course.effects.items()
    ]
    note = (
        "An earlier share is a point on the way to this run's end, before its learning rate has run down, "
        "and so is not a shorter run. Unresolved at a share does not mean that the effect is absent there."
    )
    title, columns = "When the differences appear", ["Measure", "Arm", "Share of the run", *COMPARISON]
    folded = len(rows) > MOST_UNFOLDED_ROWS
    return Table("timeline", title, columns, rows, [note], [CORRECTED], folded=folded, grouped=2)


def _timeline(results: Results) -> list[str]:
    """Tells the onset on the primary measure, and on any other that shows a difference at some share."""
    courses, sentences = _compared(results), []
    for course in courses:
        if course.metric == results.primary or _shown_at(course):
            end = course.effects[END]
            sentences.append(
                f"{_subject(results, course.metric, end.title, end.against_title)}: {_onset(course)}."
            )
    if courses and not sentences:
        return ["No difference is shown at any share of the run."]
    return _at_most(sentences)


def _shown_at(course: Course) -> list[float]:
    return [share for share, row in course.effects.items() if row.outcome in DIFFERENT]


def _onset(course: Course) -> str:
    shares, onset = list(course.effects), course.onset

    def at(share: float) -> str:
        return f"{_said(course.effects[share])} at {'the end' if share == END else percent(share)}"

    if onset is None:
        if passing := [at(share) for share in _shown_at(course)]:
            return f"{'; '.join(passing)}; but {at(END)}"
        return f"no difference is shown at any share of the run; {at(END)}"
    before = shares[: shares.index(onset)]
    earlier = [at(share) for share in before if share in _shown_at(course) or share == before[-1]]
    if onset == END:
        return joined(*earlier, at(END))
    first = "" if before else ", the first share measured,"
    return joined(*earlier, f"{at(onset)}{first} and from there on", f"{course.effects[END].size} at the end")


def _measure(results: Results, metric: Metric) -> Cell:
    rank = "primary" if metric == results.primary else "secondary"
    return cells.label(metric.title, rank if results.primary else "")


def _subject(results: Results, metric: Metric, arm: str, control: str) -> str:
    return f"{joined(metric.title, _measure(results, metric).aside, by=' ')}, {arm} against {control}"


def _said(row: Contrast) -> str:
    return f"{row.outcome} ({row.size})" if row.estimate else row.outcome.value


def _at_most(sentences: list[str]) -> list[str]:
    rest = len(sentences) - MOST_SENTENCES
    return [*sentences[:MOST_SENTENCES], f"The table has {rest} more."] if rest > 0 else sentences


def _few(items: list[str]) -> str:
    rest = len(items) - MOST_SENTENCES
    return joined(*items[:MOST_SENTENCES], f"and {rest} more" if rest > 0 else "")
