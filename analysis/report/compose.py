"""From a folder of records to the report's views.

Views are plain data. The page, the live page, Markdown and LaTeX are forms of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from analysis.choices import MOST_HEADLINES, Choices, names_nothing, unused_titles, with_titles
from analysis.errors import StudyError
from analysis.papers import tables as paper_tables
from analysis.papers.claims import weigh_claims
from analysis.papers.lineup import Pool
from analysis.papers.probes import probe_matrix
from analysis.papers.published import PAPERS
from analysis.papers.views import paper_views
from analysis.report import findings, ladders
from analysis.report.cautions import TWO_KINDS, confound_warnings, other_differences, size_of, sweep_cautions
from analysis.report.document import Figure, Report, Section, Table
from analysis.report.notes import note_sections
from analysis.report.numbers import counted, listed
from analysis.report.sweep_view import sweep_view
from analysis.results import Results, analyse_study
from analysis.stats.seeds import TWO_KINDS_MISLEAD
from analysis.sweeps import Study

QUESTION = "What does a pretraining objective really teach?"
METHOD = [
    "Arms are paired by seed and by example. Each 95% interval covers the noise of both, and counts the "
    "examples of one document as one cluster. Verdicts are corrected by Holm's method within a family, so an "
    "interval may exclude zero while its verdict stays unresolved.",
    "A family is one table of a sweep, and a primary measure that was named before the runs is a family of "
    "its own. A comparison has one verdict wherever it is shown: that of the first sweep that holds it. "
    "Those that no sweep holds form one family.",
    "A comparison is equivalent if it lies within the margin, otherwise better or worse if it differs from "
    "zero, and otherwise unresolved. Unresolved does not mean equal. A task on which no arm beats its floor "
    "is uninformative. One seed or a failed run gives no verdict; a diverged fine-tuning keeps its score.",
    "Before a table is drawn, its records are checked for any difference but the factor: a setting, "
    "the corpus, the tokenizer, the tokens consumed, the code or the evaluation examples. A finding "
    "holds for this scale and corpus, and need not hold for the papers'.",
    f"Published figures are from: {'; '.join(PAPERS.values())}.",
]


def compose(
    study: Study,
    read_text: Callable[[Path], str],
    choices: Choices,
    allow_confounded: bool = False,
    outdated: Mapping[str, str] | None = None,
) -> tuple[Report, list[Results]]:
    """`outdated` says, by sweep, how the workspace has changed since its runs. `read_text` reads notes."""
    study = replace(study, sweeps=[with_titles(sweep, choices) for sweep in study.sweeps])
    results = analyse_study(study, allow_confounded)
    if study.refused and not (results or study.released):
        raise StudyError("\n".join(study.refused.values()))
    pool, notes = Pool(results, allow_confounded), note_sections(study.store.root, read_text)
    by_name = {found.sweep.name: found for found in results}
    sweeps = [(found, by_name.get(found.sweep.variant_of or "")) for found in results]
    for ask in (probe_matrix, weigh_claims, paper_tables.format_tables, paper_tables.objective_tables):
        ask(pool)  # the ledger must hear every contrast that is in no sweep before it judges any
    pool.ledger.close()
    matrix, evidence = probe_matrix(pool), weigh_claims(pool)
    views = {found.sweep.name: sweep_view(found, shared, study.store) for found, shared in sweeps}
    papers, unshown = paper_views(pool, matrix, evidence, study.released)
    found = [*findings.cue_finding(matrix), findings.claims_finding(evidence)]
    found += [f for pair in sweeps for f in (findings.sweep_finding(*pair), *ladders.findings(pair[0]))]
    found += [findings.note_finding(section) for section in notes if section.paragraphs]
    leading = [views[name] for name in choices.lead if name in views] or _leading(results, views)
    drawn = (block for view in leading for block in view.blocks if isinstance(block, Figure))
    report = Report(
        choices.question or QUESTION,
        _scope(results),
        found,
        [],
        [*views.values(), *papers, *notes, Section("method", "Method", METHOD, group="Reference")],
        study.refused,
        leading=leading,
        figure=next((figure for figure in drawn if figure.name.endswith("_primary")), None),
        unshown=unshown,
    )
    warnings = [f"Refused, and left out: {' '.join(why.split())}" for why in study.refused.values()]
    warnings += [
        f"The records of {name} are not of the present data or settings: {why}."
        for name, why in (outdated or {}).items()
    ]
    unused = [*unused_titles(choices, study.sweeps), *_unused_columns(choices, report)]
    cautions = [*warnings, *unused, *_cautions(results)]
    notices = [*unused, *_cautions(results, brief=True)]
    return replace(report, cautions=cautions, warnings=warnings, notices=notices), results


def _leading(results: Sequence[Results], views: Mapping[str, Section]) -> list[Section]:
    """Each factor once before any comes twice. Then what is settled, and real text before generated."""

    def rank(found: Results) -> tuple[bool, bool]:
        answer = views[found.sweep.name].answer
        return not (answer and answer.is_settled), found.sweep.generated

    ranked = [found.sweep for found in sorted(results, key=rank)]
    factors = [[factor.name for factor in sweep.factors] for sweep in ranked]
    turns = sorted(range(len(ranked)), key=lambda at: factors[:at].count(factors[at]))
    return [views[ranked[at].name] for at in turns[:MOST_HEADLINES]]


def _scope(results: Sequence[Results]) -> str:
    sweeps = [found.sweep for found in results]
    if not sweeps:
        return "No sweep has been run."
    runs = {run.folder for s in sweeps for arm in s.arms for run in arm.runs if "pretrain" in run.records}
    size = f" ({' '.join(size_of(*sweeps))})" * bool(size_of(*sweeps))
    return (
        f"{counted(len(runs), 'pretraining run')}{size} in {counted(len(sweeps), 'sweep')}. "
        "Brackets hold 95% intervals."
    )


def _cautions(results: Sequence[Results], *, brief: bool = False) -> list[str]:
    """Sweeps share runs and seeds, so each caution is given once, with the sweeps that it touches."""
    where: dict[str, list[str]] = {}
    for found in results:
        also = other_differences(found.sweep.arms) * brief  # the findings in full have these themselves
        for caution in [*confound_warnings(found.confounds), *also, *sweep_cautions(found.sweep)]:
            short = brief and caution.startswith(TWO_KINDS)
            where.setdefault(f"{TWO_KINDS}. {TWO_KINDS_MISLEAD}" if short else caution, []).append(
                found.sweep.name
            )
    return [f"{caution} (In {listed(names)}.)" for caution, names in where.items()]


def as_chosen(table: Table, choices: Choices) -> Table:
    """With the columns that the authors chose, after the first, which names the rows."""
    places = {title.casefold(): at for at, title in enumerate(table.columns)}
    chosen = [
        places[name.casefold()] for name in choices.columns.get(table.name, ()) if name.casefold() in places
    ]
    return table.only(list(dict.fromkeys([0, *chosen]))) if chosen else table


def _unused_columns(choices: Choices, report: Report) -> Iterator[str]:
    tables = {block.name: block for block in report.blocks if isinstance(block, Table)}
    for name, columns in choices.columns.items():
        if name not in tables:
            yield names_nothing(f"the table {name}", []) + " A table's name is that of its files."
            continue
        for column in columns:
            if column.casefold() not in map(str.casefold, tables[name].columns):
                yield names_nothing(f"the column {column} of {name}", tables[name].columns)
