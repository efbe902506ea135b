"""One sweep's view: its answer, the comparison, the other measures, the curves, and the rest on request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from analysis.arms import Arm
from analysis.caveats import scope_of
from analysis.contrasts import Contrast, ContrastKind
from analysis.measures import NSP, ORDER, Metric, foremost, mean_detail
from analysis.report import answers, detail_tables, ladders, sentences, sweep_tables
from analysis.report.cells import CORRECTED, comparison, opened
from analysis.report.charts.curves import training_curves
from analysis.report.charts.intervals import arm_scores, forest, forest_of_one_measure
from analysis.report.document import Block, Figure, Prose, Section, Table, slug
from analysis.results import Results
from analysis.words import CHANGE, capitalised, joined

SWEEPS = "Sweeps"
CURVES = (
    "One line for each seed; lines that coincide show the last arm's colour. Training losses are not "
    "comparable between formats or objectives."
)


def sweep_view(results: Results, shared: Results | None) -> Section:
    """Lays out a sweep. `shared` is the same sweep under shared settings, if this one is tuned."""
    sweep = results.sweep
    stopped = [f"The sweep runs its seeds in stages. {results.standing.sentence}"] if results.standing else []
    figures = {figure.name: figure for figure in _figures(results)}
    tables = {table.name: table for table in _tables(results, shared) if table.rows}
    further, along = list(answers.further(results, shared)), list(ladders.blocks(results))
    sizes = {mean_detail(arm, "parameters") for arm in sweep.arms}

    shown: list[Block | None] = [
        figures.pop("gaps", None),
        changes := tables.pop("changes", None),
        tables.pop("primary" if results.primary else "scores"),
        Prose(paragraphs=stopped) if stopped else None,
        figures.pop("primary", None),
        tables.pop("training", None) if not results.primary or (len(sizes) > 1 and not changes) else None,
        Prose("On the other measures", bullets=further) if further else None,
        *(block for block in along if not block.folded),
        figures.pop("curves", None),
        Prose("More figures and tables"),
    ]
    on_request: list[Figure | Table] = [*figures.values(), *(b for b in along if b.folded), *tables.values()]
    shown += [replace(block, folded=True) for block in on_request]

    def of_this_sweep(block: Block) -> Block:
        if isinstance(block, Prose):
            return block
        if isinstance(block, Table):
            block = replace(
                block, context=[f"Sweep {sweep.name}: {scope_of(sweep)}.", *stopped, *block.context]
            )
        return replace(block, name=f"{slug(sweep.name)}_{block.name}", caveats=results.caveats)

    answer, blocks = answers.answer_of(results), [of_this_sweep(block) for block in shown if block]
    told = [
        row for row in results.contrasts if row.kind not in (ContrastKind.FLOOR, ContrastKind.INTERVENTION)
    ]
    opens = sentences.opens([*results.differences, *results.effects, *told])
    return Section(
        f"sweep_{slug(sweep.name)}", answer.question, [], blocks, SWEEPS, sweep.name, answer, opens
    )


def _tables(results: Results, shared: Results | None) -> Iterator[Table]:
    sweep = results.sweep
    if results.primary:
        yield sweep_tables.primary_table(results, results.primary)
    if [factor.name for factor in sweep.factors] == [CHANGE]:
        yield sweep_tables.changes_table(results)
    yield sweep_tables.scores_table(results)
    yield sweep_tables.differences_table(results)
    yield sweep_tables.effects_table(results.effects)
    if shared:
        yield sweep_tables.shared_and_tuned_table(shared, results)
    yield detail_tables.tuned_settings_table(sweep)
    yield sweep_tables.floors_table(results.floors)
    yield sweep_tables.interventions_table(results.interventions)
    yield detail_tables.seeds_table(results)
    yield detail_tables.spread_table(sweep)
    yield detail_tables.tasks_table(sweep)
    yield detail_tables.training_table(sweep)
    yield detail_tables.settings_table(sweep)
    yield detail_tables.runs_table(sweep)


def _figures(results: Results) -> Iterator[Figure]:
    gaps = [row for row in answers.answering(results, answers.answering_metric(results)) if row.estimate]
    sweep, scope = results.sweep, f"From {scope_of(results.sweep, gaps)}."
    if metrics := _compared_in_the_figure(results):
        opens = {metric: {arm: opened(results, arm, metric) for arm in sweep.arms} for metric in metrics}
        caption = f"{scope} A dot is an arm's mean, with its 95% interval, and a stroke is one seed."
        if {metric.kind for metric in metrics} == {NSP, ORDER}:
            caption += " A and B are the two segments of a pair, and a bar starts at chance."
        yield Figure(
            "primary", sweep_tables.by_factor(sweep, metrics), caption, arm_scores(sweep.arms, opens)
        )
    if gaps[1:]:
        chart = forest_of_one_measure(*_named(gaps, sweep.control), scope)
        yield Figure("gaps", f"Each gap on {gaps[0].metric.phrase}", "", chart)
    if every := [row for m in results.metrics for row in results.against_controls(m) if row.estimate]:
        (what, named), name = _named(every, sweep.control), "rungs" if results.ladder else "forest"
        notes = dict.fromkeys(note for row in every for cell in comparison(row) for note in cell.notes)
        caption = " ".join(
            [scope, "Lines are 95% intervals, and the grey band is the margin.", CORRECTED, *notes]
        )
        yield Figure(name, f"{capitalised(what)}, on every measure", caption, forest(named))
    if curves := training_curves(sweep):
        yield Figure("curves", "Learning curves", f"{scope} {CURVES}", curves)


def _named(rows: Sequence[Contrast], control: Arm) -> tuple[str, list[tuple[str, Contrast]]]:
    """What a figure calls some gaps, and each one. A control that all of them share is named once."""
    if any([side.arm for side in row.sides[1:]] != [control] for row in rows):
        return "each gap", [(sentences.subtraction(row), row) for row in rows]
    named = [(joined(row.title, sentences.instead_of(row.arm, control), by=" "), row) for row in rows]
    return f"each arm minus {control.title}", named


def _compared_in_the_figure(results: Results) -> list[Metric]:
    """The primary measure, and beside a pair accuracy the other cue. Without one, the first two measures."""
    primary, arms = results.primary, results.sweep.arms
    scored = [m for m in foremost(results.metrics, primary) if any(arm.scores(m.name) for arm in arms)]
    if primary is None or primary not in scored:
        return scored[:2]
    cues = [m for m in scored[1:] if primary.kind and m.group == primary.group and m.kind in (NSP, ORDER)]
    return [primary, *cues[:1]]
