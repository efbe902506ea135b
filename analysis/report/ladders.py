"""What a sweep shows along an axis: a ladder's rungs, a numeric factor's values, and the course of a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from analysis.contrasts import Contrast
from analysis.doses import Lines, dose_lines, foremost, percent, time_lines
from analysis.ladders import AGREE, DIFFER, NOT_SETTLED, UNTESTED, Climb, Ladder
from analysis.measures import Spec
from analysis.report import cells
from analysis.report.answers import size
from analysis.report.cautions import confound_warnings
from analysis.report.charts.along import scores_along
from analysis.report.charts.intervals import forest
from analysis.report.document import Cell, Figure, Finding, Table, slug
from analysis.report.numbers import counted, listed
from analysis.report.table_parts import CORRECTED, OUTCOME, of_sweep, outcome
from analysis.results import Results
from analysis.stats.verdicts import BETTER, NO_VERDICT, WORSE
from analysis.sweeps import Sweep
from analysis.timeline import END, Course

MOST_PANELS = 4
MOST_SENTENCES = 6
MOST_UNFOLDED_ROWS = 16
_MARKS = (
    "A cross is one seed, and a dot their mean with its 95% interval over seeds and examples. The dashed "
    "line is each arm's own floor: its best shortcut on pairs, and otherwise the better of no pretraining "
    "and the trivial answer."
)


def findings(results: Results) -> list[Finding]:
    ladder, name, said = results.ladder, results.sweep.name, {}
    if ladder:
        title = f"Does the effect in {name} hold at each {listed(ladder.factors)}?"
        said[title] = _ladder(results, ladder)
    said[f"When does the effect in {name} appear?"] = _timeline(results)
    warning = ["Confounded: the arms differ in more than their factor."] * bool(results.confounds)
    return [Finding(title, warning + text, f"sweep_{slug(name)}") for title, text in said.items() if text]


def blocks(results: Results) -> list[Table | Figure]:
    sweep, ladder = results.sweep, results.ladder
    specs = foremost(results.specs, results.primary)
    found: list[Table | Figure] = []
    for factor in sweep.factors:
        panels = {spec: dose_lines(sweep, factor, spec) for spec in specs}
        found += _along(
            f"dose-{slug(factor.name.replace('.', '-').replace('_', '-'))}", factor.name, panels, sweep
        )
    if ladder:
        found += [*_rung_forest(results, ladder), *_rung_tables(results, ladder)]
    found += _along("timeline", "Share of the run", {spec: time_lines(sweep, spec) for spec in specs}, sweep)
    if courses := _compared(results):
        found.append(_timeline_table(results, courses))
    warnings = confound_warnings(results.confounds)
    return [
        of_sweep(block, results)
        if isinstance(block, Table)
        else replace(block, name=f"{slug(sweep.name)}_{block.name}", warnings=warnings)
        for block in found
    ]


def _along(name: str, axis: str, panels: Mapping[Spec, Lines], sweep: Sweep) -> Iterator[Figure]:
    shown = dict([(spec, lines) for spec, lines in panels.items() if _examples(lines)][:MOST_PANELS])
    if shown:
        unlike = any(len(_examples(lines)) > 1 for lines in shown.values())
        caveat = " The arms are not scored alike, so read each against its own floor." * unlike
        title = f"Scores by {axis[0].lower()}{axis[1:]}"
        yield Figure(name, title, f"{_MARKS}{caveat}", scores_along(shown, axis, sweep.arms))


def _examples(lines: Lines) -> set[tuple[str, str]]:
    measures = (each for line in lines.values() for reading in line for each in reading.scores.values())
    return {(measure.examples, measure.basis) for measure in measures}


def _estimated(ladder: Ladder) -> list[Climb]:
    return [climb for climb in ladder.climbs if any(row.estimate for row in climb.effects.values())]


def _rung_forest(results: Results, ladder: Ladder) -> Iterator[Figure]:
    climbs = _estimated(ladder)
    rows = [
        (f"{climb.titles[0]} at {climb.rung_titles[rung]}", row)
        for spec in foremost(list(dict.fromkeys(climb.spec for climb in climbs)), results.primary)
        for climb in climbs
        for rung, row in climb.effects.items()
        if climb.spec == spec and row.estimate
    ]
    if rows:
        caption = f"Each arm minus {climbs[0].titles[1]} at the same rung. The grey band is the margin."
        yield Figure("rungs", "The effect at each rung", f"{caption} {CORRECTED}", forest(rows))


def _rung_tables(results: Results, ladder: Ladder) -> Iterator[Table]:
    if not (climbs := _estimated(ladder)):
        return
    effects = [
        [
            _measure(results, climb.spec),
            cells.titled_label(climb.arm, climb.titles[0]),
            cells.titled_label(rung, climb.rung_titles[rung], arm=row.arm),
            *outcome(row),
        ]
        for climb in climbs
        for rung, row in climb.effects.items()
    ]
    gaps = [
        [
            _measure(results, climb.spec),
            cells.titled_label(climb.arm, climb.titles[0]),
            cells.label(climb.agreement),
        ]
        + [
            cells.titled_label(f"{row.label} minus {row.against}", f"{row.title} minus {row.against_title}"),
            *outcome(row),
        ]
        for climb in climbs
        for row in climb.gaps
    ]
    note = (
        "Each row is the effect at one rung minus the effect at another; better means that the arm gains "
        "more, or loses less, at the first. The rungs differ if any two do, and agree only if every two are "
        "equivalent. An effect that is shown at one rung and unresolved at another is not thereby different."
    )
    yield Table(
        "rungs",
        f"Differences from {climbs[0].titles[1]} at each {listed(ladder.factors)}",
        ["Measure", "Arm", "Rung", *OUTCOME],
        effects,
        context=[CORRECTED],
        folded=bool(results.primary) or len(effects) > MOST_UNFOLDED_ROWS,
        grouped=2,
    )
    yield Table(
        "rung-agreement",
        "Do the rungs agree?",
        ["Measure", "Arm", "The rungs", "Effect at", *OUTCOME],
        gaps,
        [note],
        context=[CORRECTED],
        folded=bool(results.primary) or len(gaps) > MOST_UNFOLDED_ROWS,
        grouped=3,
    )


def _ladder(results: Results, ladder: Ladder) -> list[str]:
    """In full for the primary measure, or without one for the first few. Then the rest's shown effects."""
    climbs = _estimated(ladder)
    told = [climb for climb in climbs if climb.spec == results.primary][:MOST_SENTENCES] or climbs[:2]
    sentences = [
        f"{_subject(results, climb.spec, *climb.titles)}: {_by_rung(climb)}. {_agreement(climb)}"
        for climb in told
    ]
    shown = [
        f"{_subject(results, climb.spec, *climb.titles)}: {_by_rung(climb)}."
        for climb in climbs
        if climb not in told and any(row.word in (BETTER, WORSE) for row in climb.effects.values())
    ]
    sentences += _at_most(shown)
    rest = {
        word: [f"{c.spec.title} ({c.titles[0]})" for c in climbs if c.agreement == word and c not in told]
        for word in (DIFFER, AGREE, NOT_SETTLED)
    }
    sentences += [f"The rungs {word} on: {_few(rest[word])}." for word in (DIFFER, AGREE) if rest[word]]
    if count := len(rest[NOT_SETTLED]):
        sentences.append(f"Whether the rungs agree is not settled in {counted(count, 'other comparison')}.")
    return sentences


def _by_rung(climb: Climb) -> str:
    return "; ".join(f"{_said(row)} at {climb.rung_titles[rung]}" for rung, row in climb.effects.items())


def _agreement(climb: Climb) -> str:
    if climb.agreement == UNTESTED:
        reasons = dict.fromkeys(row.verdict.reason for row in climb.gaps if row.verdict)
        return f"Whether the rungs agree cannot be tested ({'; '.join(reasons)})."
    gaps = [row for row in climb.gaps if row.estimate and row.word != NO_VERDICT]
    if climb.agreement == DIFFER:
        gaps = [row for row in gaps if row.word in (BETTER, WORSE)]
    sizes = _few([f"at {row.title} minus that at {row.against_title} is {size(row)}" for row in gaps])
    lead = {
        DIFFER: "The rungs differ",
        AGREE: f"The rungs agree, to within ±{gaps[0].margin:g}",
        NOT_SETTLED: "Whether the rungs agree is not settled",
    }[climb.agreement]
    words = {row.word for row in climb.effects.values()}
    alike = words in ({BETTER}, {WORSE}) and climb.agreement != AGREE
    return f"{lead}: the effect {sizes}." + " Its direction is the same at every rung." * alike


def _compared(results: Results) -> list[Course]:
    order = foremost(results.specs, results.primary)
    courses = [course for course in results.timeline if any(row.estimate for row in course.effects.values())]
    return sorted(courses, key=lambda course: order.index(course.spec))


def _timeline_table(results: Results, courses: Sequence[Course]) -> Table:
    rows = [
        [_measure(results, course.spec), cells.contrast_label(row, f"against {row.against_title}")]
        + [cells.label(percent(share)), *outcome(row)]
        for course in courses
        for share, row in course.effects.items()
    ]
    note = (
        "An earlier share is a point on the way to this run's end, before its learning rate has run down, "
        "and so is not a shorter run. Unresolved at a share does not mean that the effect is absent there."
    )
    return Table(
        "timeline",
        "When the differences appear",
        ["Measure", "Arm", "Share of the run", *OUTCOME],
        rows,
        [note],
        context=[CORRECTED],
        folded=len(rows) > MOST_UNFOLDED_ROWS,
        grouped=2,
    )


def _timeline(results: Results) -> list[str]:
    """For the primary measure, and for any other on which a difference is shown at some share."""
    courses = _compared(results)
    told = [course for course in courses if course.spec == results.primary or _shown_at(course)]
    sentences = [
        f"{_subject(results, course.spec, row.title, row.against_title)}: {_onset(course)}."
        for course in told
        for row in [course.effects[END]]
    ]
    return _at_most(sentences) or ["No difference is shown at any share of the run."] * bool(courses)


def _at_most(sentences: Sequence[str]) -> list[str]:
    rest = len(sentences) - MOST_SENTENCES
    return [*sentences[:MOST_SENTENCES], *[f"The table has {rest} more."] * (rest > 0)]


def _shown_at(course: Course) -> list[float]:
    return [share for share, row in course.effects.items() if row.word in (BETTER, WORSE)]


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
        return "; ".join([*earlier, at(END)])
    first = "" if before else ", the first share measured,"
    return "; ".join(
        [*earlier, f"{at(onset)}{first} and from there on", f"{size(course.effects[END])} at the end"]
    )


def _measure(results: Results, spec: Spec) -> Cell:
    rank = "primary" if spec == results.primary else "secondary"
    return cells.label(spec.title, rank * bool(results.primary))


def _subject(results: Results, spec: Spec, arm: str, control: str) -> str:
    return f"{spec.title} {_measure(results, spec).aside}".rstrip() + f", {arm} against {control}"


def _said(row: Contrast) -> str:
    return f"{row.word} ({size(row)})" if row.estimate else row.word


def _few(items: Sequence[str]) -> str:
    rest = len(items) - MOST_SENTENCES
    return "; ".join([*items[:MOST_SENTENCES], *[f"and {rest} more"] * (rest > 0)])
