"""From a folder of records to the report's views: first everything is judged, and then it is drawn.

Views are plain data. The page, the live page, Markdown and LaTeX are forms of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from analysis.caveats import Caveat, Concern, SplitSeeds, of_changes, size_of
from analysis.choices import MOST_HEADLINES, Choices, names_nothing, unused_titles, with_titles
from analysis.errors import StudyError
from analysis.papers.evidence import Ablation, Papers, judge_papers
from analysis.papers.published import PAPERS
from analysis.report import claims, probes
from analysis.report.document import Block, Figure, Prose, Report, Section, Table
from analysis.report.next_steps import next_view, open_questions
from analysis.report.notes import note_sections
from analysis.report.papers import formats_view, objectives_view, parameters_view
from analysis.report.sweep_view import sweep_view
from analysis.results import Results, judge_study
from analysis.stats.crossed import ASSUMPTION
from analysis.sweeps import Study, Sweep
from analysis.words import counted

QUESTION = "What does a pretraining objective really teach?"
METHOD = [
    "Arms are paired by seed and by example. An interval covers the noise of both, and is no narrower than "
    f"the noise of all the sweep's arms allows. {ASSUMPTION}",
    "A comparison is equivalent if its interval lies within the margin, better or worse if it excludes zero, "
    "and otherwise unresolved, which does not mean equal. Verdicts are corrected by Holm's method within "
    "each group of measures, and a primary measure that was named before the runs is a group of its own. So "
    "an interval may exclude zero while its verdict stays unresolved.",
    "A comparison that several sweeps share has one verdict, from the first to name it as primary or else "
    "the first to run. Arms whose records differ in more than their factor are refused. A finding holds for "
    "this scale and corpus, and need not hold for the papers'.",
    f"Published figures are from: {'; '.join(PAPERS.values())}.",
]


def compose(
    study: Study,
    read_text: Callable[[Path], str],
    choices: Choices,
    allow_confounded: bool = False,
    as_of_now: Callable[[Sweep], Sweep] | None = None,
) -> tuple[Report, list[Results]]:
    """Judges a study and draws its report.

    `read_text` reads the notes. `as_of_now` adds to a sweep what only its workspace knows.
    """
    sweeps = map(as_of_now, study.sweeps) if as_of_now else study.sweeps
    study = replace(study, sweeps=[with_titles(sweep, choices) for sweep in sweeps])
    results = judge_study(study, allow_confounded)
    if study.refused and not (results or study.released):
        raise StudyError("\n".join(study.refused.values()))
    papers = judge_papers(results, allow_confounded)
    notes = note_sections(study.store.root, read_text, choices.corpora)
    report = _draw(study, results, papers, notes, choices)
    unused = [*unused_titles(choices, study), *_unused_columns(choices, report)]
    return replace(report, caveats=list(_caveats(study, results, unused))), results


def _draw(
    study: Study, results: Sequence[Results], papers: Papers, notes: Sequence[Section], choices: Choices
) -> Report:
    by_name = {found.sweep.name: found for found in results}
    sweeps = [sweep_view(found, by_name.get(found.sweep.variant_of or "")) for found in results]
    changes = {name: list(of_changes(found.sweep, found.contrasts)) for name, found in by_name.items()}
    released = probes.released_view(study.released, choices.corpora)
    paper_views, unshown = _paper_views(papers, released, changes)
    splits = SplitSeeds(found.sweep for found in results)
    drawn = [replace(v, blocks=[_with_splits(b, splits) for b in v.blocks]) for v in (*sweeps, *paper_views)]
    views, paper_views = dict(zip(by_name, drawn, strict=False)), drawn[len(sweeps) :]
    leading = [views[name] for name in choices.lead if name in views] or _leading(results, views)
    figures = (
        replace(block, title=f"{block.title}, in the sweep {view.label}")
        for view in leading
        for block in view.blocks
        if isinstance(block, Figure) and block.name.endswith("_primary")
    )
    return Report(
        title=choices.question or QUESTION,
        scope=_scope(results),
        results=results,
        evidence=papers.evidence,
        split_seeds=splits,
        findings=[*paper_views, *views.values(), *(note for note in notes if note.paragraphs)],
        sections=[
            *([_marked(next_view(open_questions(results, papers.evidence)), changes)] if results else []),
            *views.values(),
            *paper_views,
            *notes,
            Section("method", "Method", METHOD, group="Reference"),
        ],
        refused=study.refused,
        leading=leading,
        figure=next(figures, None),
        unshown=unshown,
    )


def _with_splits(block: Block, splits: SplitSeeds) -> Block:
    if not isinstance(block, Table):
        return block
    shown = [(arm, each.measure) for each in block.drill_downs for arm in each.arms]
    is_mixed = len({arm.sweep_name for arm, _ in shown}) > 1  # each may have an arm of one title
    found: dict[tuple[str, str], Caveat] = {}
    for arm, measure in shown:
        for caveat in splits.of([arm], measure):
            text = f"{caveat.text} (In {arm.sweep_name}.)" if is_mixed else caveat.text
            found.setdefault((arm.key, measure), replace(caveat, text=text))
    return replace(block, caveats=list(dict.fromkeys([*block.caveats, *found.values()])))


def _marked(view: Section, changes: Mapping[str, Sequence[Caveat]]) -> Section:
    """Marks a table with the `changes` of the sweeps whose numbers it holds, and a figure with its view's."""

    def marked(block: Table | Figure) -> Block:
        tables = [block] if isinstance(block, Table) else [b for b in view.blocks if isinstance(b, Table)]
        arms = (arm for table in tables for each in table.drill_downs for arm in each.arms)
        found = dict.fromkeys(caveat for arm in arms for caveat in changes.get(arm.sweep_name, ()))
        return replace(block, caveats=[*found, *block.caveats])

    return replace(view, blocks=[b if isinstance(b, Prose) else marked(b) for b in view.blocks])


def _paper_views(
    papers: Papers, released: Section, changes: Mapping[str, Sequence[Caveat]]
) -> tuple[list[Section], list[Block]]:
    """The views that some arms match, and the blocks of the others, whose files are written all the same."""

    def varies(ablation: Ablation, setting: str) -> bool:
        return len({arm.settings.get(setting) for arm in ablation.matched.found}) > 1

    probed = [arm for arm in papers.matrix.matched.found if arm.records("probe")]
    is_matched = {
        probes.cues_view(papers.matrix): len(probed) > 1,
        released: bool(released.blocks),
        formats_view(papers.formats): varies(papers.formats, "input.format"),
        objectives_view(papers.objectives): varies(papers.objectives, "objective.token"),
        parameters_view(papers.parameters): any(len(each.found) > 1 for each in papers.parameters.values()),
    }
    links = [view.name for view, matched in is_matched.items() if matched]
    is_tested = any(item.contrast for item in papers.evidence)
    is_matched = {claims.claims_view(papers.evidence, links): is_tested} | is_matched
    is_matched = {_marked(view, changes): matched for view, matched in is_matched.items()}
    shown = [replace(view, group="The papers") for view, matched in is_matched.items() if matched]
    return shown, [block for view, matched in is_matched.items() if not matched for block in view.blocks]


def _leading(results: Sequence[Results], views: Mapping[str, Section]) -> list[Section]:
    """Picks the first screen: each factor once, the settled first, real text first, and then as launched."""

    def rank(found: Results) -> tuple[object, ...]:
        answer = views[found.sweep.name].answer
        return not (answer and answer.is_settled), found.sweep.generated, found.sweep.registered

    ranked = [found.sweep for found in sorted(results, key=rank)]
    factors = [[factor.name for factor in sweep.factors] for sweep in ranked]
    turns = sorted(range(len(ranked)), key=lambda at: factors[:at].count(factors[at]))
    return [views[ranked[at].name] for at in turns[:MOST_HEADLINES]]


def _scope(results: Sequence[Results]) -> str:
    if not results:
        return "No sweep has been run."
    arms = [arm for found in results for arm in found.sweep.arms]
    runs = counted(len({run.folder for arm in arms for run in arm.runs if "pretrain" in run.records}), "run")
    size = size_of(arms)
    return f"{counted(len(results), 'sweep')} with {runs}{f' ({size})' if size else ''}."


def _caveats(study: Study, results: Sequence[Results], unused: Sequence[str]) -> Iterator[Caveat]:
    for why in study.refused.values():
        yield Caveat(Concern.LEFT_OUT, f"Refused, and left out: {' '.join(why.split())}")
    yield from (Caveat(Concern.UNUSED_CHOICE, text) for text in unused)
    for found in results:
        yield from (replace(caveat, sweep=found.sweep.name) for caveat in found.caveats)


def _unused_columns(choices: Choices, report: Report) -> Iterator[str]:
    tables = {block.name: block for block in report.blocks if isinstance(block, Table)}
    for name, columns in choices.columns.items():
        if name not in tables:
            yield names_nothing(f"the table {name}", []) + " A table's name is that of its files."
            continue
        for column in columns:
            if column.casefold() not in map(str.casefold, tables[name].columns):
                yield names_nothing(f"the column {column} of {name}", tables[name].columns)
