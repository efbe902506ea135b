"""One sweep's view: its answer, what was run, the comparison, the curves, and the rest on request."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from analysis.caveats import scope_of
from analysis.contrasts import ContrastKind
from analysis.measures import NSP, ORDER, Metric, foremost
from analysis.report import answers, detail_tables, drilldown, ladders, sweep_tables
from analysis.report.cells import CORRECTED, opened
from analysis.report.charts.curves import curve_names, curves_of, learning_curves
from analysis.report.charts.intervals import arm_scores, forest
from analysis.report.document import Block, DrillDown, Figure, Prose, Section, Table, slug
from analysis.results import Results, by_group
from analysis.words import CHANGE, listed

SWEEPS = "Sweeps"
CURVES = "One line for each seed. Training losses are not comparable between formats or objectives."


def sweep_view(results: Results, shared: Results | None) -> Section:
    """Lays out a sweep. `shared` is the same sweep under shared settings, if this one is tuned."""
    sweep, primary = results.sweep, results.primary
    stopped = [results.standing.explanation] if results.standing else []
    context = [f"Sweep {sweep.name}: {scope_of(sweep)}.", *stopped]
    figures = {figure.name: figure for figure in _figures(results)}
    tables = {table.name: table for table in _tables(results, shared) if table.rows}
    further = [*answers.beside_the_best(sweep.arms), *answers.further(results, shared)]
    further += [sentence for finding in ladders.findings(results) for sentence in finding.sentences]
    care = [caveat.text for caveat in results.caveats]

    shown: list[Block | None] = [
        Prose("What was run", [_design(results), *stopped]),
        replace(tables.pop("settings"), folded=True) if "settings" in tables else None,
        tables.pop("changes", None),
        figures.pop("primary", None),
        tables.pop("primary" if primary else "scores"),
        tables.pop(f"effects-{primary.group}", None) if primary and not results.ladder else None,
        tables.pop("take-offs", None),
        Prose("What else it shows", bullets=further) if further else None,
        Prose("Read with care", bullets=care, tone="care") if care else None,
        *ladders.blocks(results),
        figures.pop("curves", None),
        Prose("On request"),
    ]
    shown += [replace(figure, folded=True) for figure in figures.values()]
    shown += [replace(table, folded=True) for table in tables.values()]

    def of_this_sweep(block: Block) -> Block:
        if isinstance(block, Prose):
            return block
        if isinstance(block, Table):
            block = replace(block, context=[*context, *block.context])
        return replace(block, name=f"{slug(sweep.name)}_{block.name}", caveats=results.caveats)

    answer, blocks = answers.answer_of(results), [of_this_sweep(block) for block in shown if block]
    name = f"sweep_{slug(sweep.name)}"
    return Section(name, answer.question, [], blocks, SWEEPS, sweep.name, answer, _opens(results))


def _design(results: Results) -> str:
    sweep, named = results.sweep, results.sweep.primary
    arms = listed([f"{sweep.control.title} (the control)", *(arm.title for arm in sweep.arms[1:])])
    names = ("one change each" if factor.name == CHANGE else factor.name for factor in sweep.factors)
    said = f"The arms are {arms}. They differ in {listed(names)}"
    said += f". The runs: {scope_of(sweep)}."
    if named:
        said += f" The primary measure is {results.primary.phrase if results.primary else named.measure}, "
        said += f"named {'after' if named.named_late else 'before'} the runs; the others are secondary."
    points, nats = sweep.margins["points"], sweep.margins["nats"]
    return f"{said} The margin is ±{points:g} in points and ±{nats:g} in nats."


def _tables(results: Results, shared: Results | None) -> Iterator[Table]:
    sweep = results.sweep
    if results.primary:
        yield sweep_tables.primary_table(results, results.primary)
    if [factor.name for factor in sweep.factors] == [CHANGE]:
        yield sweep_tables.changes_table(results)
    yield sweep_tables.scores_table(results)
    for group, rows in by_group(results.differences).items():
        yield sweep_tables.differences_table(results, group, rows)
    for group, rows in by_group(results.effects).items():
        yield sweep_tables.effects_table(group, rows)
    if shared:
        yield sweep_tables.shared_and_tuned_table(shared, results)
    yield detail_tables.tuned_settings_table(sweep)
    for group, rows in by_group(results.floors).items():
        yield sweep_tables.floors_table(group, rows)
    yield sweep_tables.interventions_table(results.interventions)
    yield detail_tables.take_offs_table(results)
    yield detail_tables.spread_table(sweep)
    yield detail_tables.seeds_table(results)
    yield detail_tables.tasks_table(sweep)
    yield detail_tables.training_table(sweep)
    yield detail_tables.settings_table(sweep)
    yield detail_tables.runs_table(sweep)


def _figures(results: Results) -> Iterator[Figure]:
    sweep = results.sweep
    if metrics := _compared_in_the_figure(results):
        opens = {metric: {arm: opened(results, arm, metric) for arm in sweep.arms} for metric in metrics}
        caption = "A dot is an arm's mean, with its 95% interval, and a stroke is one seed."
        if {metric.kind for metric in metrics} == {NSP, ORDER}:
            caption += " Each pair holds two segments of text, A and B. A bar starts at chance."
        yield Figure("primary", "The comparison", caption, arm_scores(sweep.arms, opens))
    if estimated := [(row.title, row) for row in results.differences if row.estimate]:
        title = f"Each arm minus {sweep.control.title}, on every measure"
        yield Figure("forest", title, f"The grey band is the margin. {CORRECTED}", forest(estimated))
    if curve_names(curves := curves_of(sweep.arms)):
        yield Figure("curves", "Curves", CURVES, learning_curves(curves, sweep.arms))


def _compared_in_the_figure(results: Results) -> list[Metric]:
    """The primary measure, and beside a pair accuracy the other cue. Without one, the first two measures."""
    primary, arms = results.primary, results.sweep.arms
    scored = [m for m in foremost(results.metrics, primary) if any(arm.scores(m.name) for arm in arms)]
    if primary is None or primary not in scored:
        return scored[:2]
    cues = [m for m in scored[1:] if primary.kind and m.group == primary.group and m.kind in (NSP, ORDER)]
    return [primary, *cues[:1]]


def _opens(results: Results) -> dict[str, DrillDown]:
    """By the words that give it, the drill-down of each difference that no other could be taken for."""
    rows = [*results.differences, *results.effects, *results.contrasts]  # the first gives the title
    distinct = {
        row.key: row for row in reversed(rows) if row.estimate and row.kind is not ContrastKind.INTERVENTION
    }
    counts = Counter(row.size for row in distinct.values())
    return {row.size: drilldown.of_contrast(row) for row in distinct.values() if counts[row.size] == 1}
