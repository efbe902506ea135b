"""From a folder of records to the report's sections, and from those to its files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from analysis.errors import StudyError
from analysis.measures import HEADS
from analysis.papers import tables as paper_tables
from analysis.papers.claims import claims_table, weigh_claims
from analysis.papers.lineup import Pool
from analysis.papers.probes import Matrix, matrix_table, probe_matrix, released_table
from analysis.papers.published import PAPERS
from analysis.report import figures, findings, ladders
from analysis.report.cautions import (
    confound_warnings,
    other_differences,
    scope_of,
    sweep_cautions,
    where_it_stopped,
)
from analysis.report.cells import counted, listed
from analysis.report.data_files import csv_table, dvc_files, json_table
from analysis.report.document import Figure, Report, Section, Table, slug
from analysis.report.latex import latex_document, latex_table
from analysis.report.markdown import markdown_report, markdown_table
from analysis.report.minimal_pairs import released_minimal_pairs
from analysis.report.notes import note_sections
from analysis.report.output import html_page, write_files
from analysis.report.runs_table import runs_table
from analysis.report.sweep_tables import CORRECTED, sweep_tables
from analysis.results import Results, analyse_study
from analysis.sweeps import Study, load_study

TITLE = "What does a pretraining objective really teach?"
ORDER = (3, 2, 4, 1)
TABLE_FORMS = {"md": markdown_table, "tex": latex_table, "csv": csv_table, "json": json_table}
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


def write_report(
    records: Path,
    out: Path,
    allow_confounded: bool = False,
    outdated: Mapping[str, str] | None = None,
    read_text: Callable[[Path], str] = lambda path: path.read_text("utf-8"),
) -> Report:
    """`outdated` says, by sweep, how the workspace has changed since its runs. `read_text` reads notes."""
    study = load_study(records)
    results = analyse_study(study, allow_confounded)
    if study.refused and not (results or study.released):
        raise StudyError("\n".join(study.refused.values()))
    study = replace(study, sweeps=[found.sweep for found in results])
    report = _compose(study, results, Pool(results, allow_confounded), note_sections(records, read_text))
    first = [f"Refused, and left out: {' '.join(why.split())}" for why in study.refused.values()]
    first += [
        f"The records of {name} are not of the present data or settings: {why}."
        for name, why in (outdated or {}).items()
    ]
    report = replace(report, cautions=[*first, *report.cautions], refused=study.refused)
    tables = [block for block in report.blocks if isinstance(block, Table)]
    texts = {"index.html": html_page(report), "report.md": markdown_report(report), **dvc_files(results)}
    texts["tables/all.tex"] = latex_document(tables)
    texts |= {f"tables/{t.name}.{suffix}": form(t) for t in tables for suffix, form in TABLE_FORMS.items()}
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for figure in (block for block in report.blocks if isinstance(block, Figure)):
        files |= {f"figures/{figure.name}.{suffix}": content for suffix, content in figure.files.items()}
    write_files(out, files)
    return report


def _compose(study: Study, results: Sequence[Results], pool: Pool, notes: list[Section]) -> Report:
    by_name = {found.sweep.name: found for found in results}
    sweeps = [(found, by_name.get(found.sweep.variant_of or "")) for found in results]
    for ask in (probe_matrix, weigh_claims, paper_tables.format_tables, paper_tables.objective_tables):
        ask(pool)  # the ledger must hear every contrast that is in no sweep before it judges any
    pool.ledger.close()
    matrix, evidence = probe_matrix(pool), weigh_claims(pool)
    lead = "Each claim beside the gap that its paper printed, and the same comparison made here."
    runs = "Under an arm's name stands how its recorded settings differ from the control's."
    sections = [
        Section("claims", "Claims", [lead], [claims_table(evidence)]),
        _cues(matrix, study),
        _formats(pool),
        _objectives(pool),
        _parameters(pool),
        *notes,
        *(_sweep_section(*pair) for pair in sweeps),
        Section("method", "Method", METHOD),
        Section("runs", "Runs", [runs], [runs_table(found, study.store) for found in results]),
    ]
    opening = [*findings.cue_finding(matrix), findings.claims_finding(evidence)]
    opening += [f for pair in sweeps for f in (findings.sweep_finding(*pair), *ladders.findings(pair[0]))]
    opening += [findings.note_finding(section) for section in notes if section.paragraphs]
    return Report(TITLE, _scope(study), opening, _cautions(results), sections)


def _scope(study: Study) -> str:
    if not study.sweeps:
        return "Released checkpoints only; no sweep has been run."
    runs = {
        run.folder for s in study.sweeps for arm in s.arms for run in arm.runs if "pretrain" in run.records
    }
    scopes = scope_of(*study.sweeps)
    return (
        f"{counted(len(runs), 'pretraining run')} in {counted(len(study.sweeps), 'sweep')} ({scopes}). "
        "Brackets hold 95% intervals, and every score in a table leads to its runs."
    )


def _cautions(results: Sequence[Results]) -> list[str]:
    """Sweeps share runs and seeds, so each caution is given once, with the sweeps that it touches."""
    where: dict[str, list[str]] = {}
    for found in results:
        for caution in [*confound_warnings(found.confounds), *sweep_cautions(found.sweep)]:
            where.setdefault(caution, []).append(found.sweep.name)
    return [f"{caution} (In {listed(names)}.)" for caution, names in where.items()]


def _cues(matrix: Matrix, study: Study) -> Section:
    text = (
        "Every encoder is asked whether segment B follows segment A, against four kinds of false B. A random "
        "document gives itself away by its topic; swapped segments do not. The own head is the one "
        "trained in pretraining; the refitted head is a linear one on frozen features, the same for "
        "every encoder. A shortcut solves the same pairs with no encoder."
    )
    blocks: list[Table | Figure] = [matrix_table(matrix, head) for head in HEADS]
    if any(arm.records("probe") for arm in matrix.lineup.found):
        caption = "Pair accuracy by the negatives trained on (rows) and tested on (columns). Chance is 50."
        warnings = confound_warnings(matrix.lineup.warnings)
        blocks.insert(0, Figure("probe-matrix", caption, figures.probe_heat_map(matrix), warnings))
    blocks += [released_table(released, index) for index, released in enumerate(study.released)]
    blocks += [t for index, each in enumerate(study.released) for t in released_minimal_pairs(each, index)]
    absent = [] if study.released else ["The released BERT and ALBERT checkpoints were not probed."]
    return Section("cues", "Topic or order", [text, *absent], blocks)


def _formats(pool: Pool) -> Section:
    text = (
        "RoBERTa's step from segment-pair with NSP to full-sentences drops a loss and changes the "
        "input at once. An arm that keeps NSP's batches and drops only its loss splits that step in two."
    )
    return Section("formats", "Input format", [text], [*paper_tables.format_tables(pool)])


def _objectives(pool: Pool) -> Section:
    text = (
        "XLNet changes the backbone together with the objective. Here both objectives train one encoder, and "
        "are scored on one cloze set, since their training losses are not comparable."
    )
    caption = (
        f"The two attention masks of permutation LM for the order {', '.join(map(str, ORDER))}. A position's "
        "content sees itself and those before it in the order; the query that predicts it never sees it."
    )
    masks = Figure("permutation-masks", caption, figures.permutation_masks(ORDER))
    return Section("objectives", "Token objective", [text], [*paper_tables.objective_tables(pool), masks])


def _parameters(pool: Pool) -> Section:
    text = "ALBERT shares layers, factorizes embeddings and trains on SOP. Here each is varied alone."
    lineups = paper_tables.parameter_lineups(pool)
    blocks: list[Table | Figure] = [*paper_tables.parameter_tables(lineups)]
    if varied := {name: found for name, found in lineups.items() if len(found[0].found) > 1}:
        warnings = confound_warnings(
            [warning for lineup, _ in varied.values() for warning in lineup.warnings]
        )
        caption = "Cloze loss against the encoder's parameters, one point for each seed."
        blocks.insert(0, Figure("parameters", caption, figures.loss_against_parameters(varied), warnings))
    return Section("parameters", "Parameters", [text], blocks)


def _sweep_section(results: Results, shared: Results | None) -> Section:
    sweep, name = results.sweep, slug(results.sweep.name)
    design = (
        f"Varies {listed(factor.name for factor in sweep.factors)}, with {sweep.control.name} as the control "
        f"({scope_of(sweep)}). The margins of equivalence are ±{sweep.margins['points']:g} in points and "
        f"±{sweep.margins['nats']:g} in nats."
    )
    warnings = confound_warnings(results.confounds)
    drawn = ladders.blocks(results)
    if estimated := [row for row in results.comparisons if row.estimate]:
        caption = f"Each arm minus {sweep.control.name}. The grey band is the margin. {CORRECTED}"
        drawn.append(Figure(f"{name}_forest", caption, figures.forest(estimated), warnings))
    if figures.curve_names(sweep.arms):
        caption = "One line for each seed. Training losses are not comparable between formats or objectives."
        drawn.append(Figure(f"{name}_curves", caption, figures.learning_curves(sweep.arms), warnings))
    scores, *others = sweep_tables(results, shared)
    paragraphs = [
        f"{sweep.description} {design}".strip(),
        *where_it_stopped(results),
        *other_differences(sweep.arms),
        *sweep_cautions(sweep),
    ]
    return Section(f"sweep_{name}", f"Sweep: {sweep.name}", paragraphs, [scores, *drawn, *others])
