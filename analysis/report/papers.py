"""Draws our arms in the layouts of RoBERTa's formats, XLNet's objective and ALBERT's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from analysis import caveats
from analysis.arms import distinct_untrained
from analysis.measures import Metric, task_metrics, titled
from analysis.papers.evidence import Ablation, shared_metrics
from analysis.papers.matching import MatchedArms
from analysis.papers.published import CLAIMS, TASKS, PaperTable
from analysis.report import cells, sentences
from analysis.report.cells import COMPARISON, CORRECTED, INTERVALS, task_notes
from analysis.report.charts.curves import loss_against_parameters
from analysis.report.charts.grids import permutation_masks
from analysis.report.document import Block, Cell, Figure, Prose, Section, Table
from analysis.stats.verdicts import SETTLED

# By title, the papers' arms as published.csv names them.
_ROBERTA_ARMS = {
    "segment-pair with NSP": "segment-pair-nsp",
    "sentence-pair with NSP": "sentence-pair-nsp",
    "full-sentences without NSP": "full-sentences",
    "doc-sentences without NSP": "doc-sentences",
}
_XLNET_ARMS = {
    "BERT": "bert-base",
    "masked LM on Transformer-XL": "dae-transformer-xl",
    "permutation LM on Transformer-XL": "xlnet-base-k6",
    "permutation LM on Transformer-XL, with NSP": "k6-with-nsp",
}
_FACTORIZATION_ORDER = (3, 2, 4, 1)


def of_matched(table: Table, matched: MatchedArms) -> Table:
    """The table with the scope, refusals and caveats of its matched arms."""
    scope = [f"Ours are from {caveats.scope_of(matched.sweep)}."] if matched.sweep else []
    refusals = [
        f"Refused: the runs for {place} are not comparable with the rest, since {refusal}."
        for place, refusal in zip(matched.places, matched.refusals, strict=True)
        if refusal
    ]
    found = [*caveats.of_confounds(matched.confounds), *caveats.of_arms(matched.found)]
    return replace(table, notes=[*scope, *table.notes, *refusals], caveats=found)


def formats_view(formats: Ablation) -> Section:
    matched = formats.matched
    text = (
        "RoBERTa dropped NSP and changed the input format at once. We add an arm that keeps NSP's batches "
        "and drops only its loss, which splits that step in two."
    )
    title = "From segment-pair with NSP to full-sentences, one change at a time"
    steps = _changes_table("roberta-steps", title, formats)
    title = "Input formats, beside RoBERTa's Table 2"
    tables = [steps, _beside_paper("roberta", title, matched, PaperTable("RoBERTa", 2), _ROBERTA_ARMS)]
    blocks: list[Block] = [of_matched(table, matched) for table in tables]
    return _told(Section("formats", "Input format", [text], blocks), formats)


def _told(view: Section, ablation: Ablation) -> Section:
    """Adds to a view what each change does on its most telling measure: a task, if one settles anything."""
    rows = {row: c.title for c in ablation.changes if (row := c.contrast) and row.estimate}
    first = min(rows, key=lambda row: (row.outcome not in SETTLED, row.metric.group != "tasks"), default=None)
    told = [row for row in rows if first and row.metric == first.metric]
    said = [f"{rows[row]}. {sentences.prose(sentences.compared([row]))}" for row in told]
    return replace(view, blocks=[Prose(paragraphs=said), *view.blocks], opens=sentences.opens(rows))


def objectives_view(objectives: Ablation) -> Section:
    matched = objectives.matched
    text = (
        "XLNet changes the backbone together with the objective. Here both objectives train one encoder, and "
        "are scored on one cloze set, since their training losses are not comparable."
    )
    title = "Token objectives on one encoder, beside XLNet's Table 6"
    scores = _beside_paper("token-objective", title, matched, PaperTable("XLNet", 6), _XLNET_ARMS)
    changes = _changes_table("token-objective-steps", "Permutation LM minus masked LM", objectives)
    caption = (
        f"For the order {', '.join(map(str, _FACTORIZATION_ORDER))}. A position's content sees itself and "
        "those before it in the order; the query that predicts it never sees it."
    )
    title, chart = "The two attention masks of permutation LM", permutation_masks(_FACTORIZATION_ORDER)
    masks = Figure("permutation-masks", title, caption, chart, folded=True)
    blocks: list[Block] = [of_matched(scores, matched), of_matched(changes, matched), masks]
    return _told(Section("objectives", "Token objective", [text], blocks), objectives)


def _beside_paper(
    name: str, title: str, matched: MatchedArms, source: PaperTable, theirs: Mapping[str, str]
) -> Table:
    """Our scores above the paper's, first on the papers' five tasks, whether those were run or not."""
    ours = {metric.name: metric for metric in task_metrics(matched.found)}
    metrics = [
        titled([replace(ours[task], title=said)], matched.found)[0]
        if task in ours
        else Metric(task, said, "tasks", f"task {task.split('/')[0]}")
        for task, said in TASKS.items()
    ]
    metrics += [metric for metric in shared_metrics(matched)[::-1] if metric.name not in TASKS]
    rows = _score_rows(matched, metrics)
    for place, arm in theirs.items():
        figures = (cells.published_cell(source.figure(arm, metric.name)) for metric in metrics)
        rows.append([cells.label(f"Published: {place}", str(source)), *figures])
    notes = [INTERVALS, "None of the paper's tasks was run, so its figures are only in this table's files."]
    if ours.keys() & TASKS.keys():
        notes[1:] = [
            "SQuAD is scored by F1, the papers' other tasks by accuracy.",
            "Published figures come from other models and other data: compare gaps, not levels.",
        ]
    if any(metric.step == "task squad2-resplit" for metric in metrics):
        notes.append("The SQuAD 2.0 resplit is unofficial, and not comparable with published figures.")
    notes += cells.uninformative_notes(metrics, matched.uninformative)
    columns = ["Arm", *(metric.title for metric in metrics)]
    return Table(name, title, columns, rows, notes, [*task_notes(metrics, matched.found)])


def _score_rows(
    matched: MatchedArms, metrics: Sequence[Metric], facts: Sequence[str] = ()
) -> list[list[Cell]]:
    floors = [(name, arm, "") for name, arm in distinct_untrained(matched.found, unshown_step="probe")]
    return [
        [cells.arm_label(arm, name=place) if arm and place == arm.name else cells.label(place, arm=arm)]
        + cells.fact_cells(arm, facts)
        + [cells.REFUSED if refusal else cells.score_cell(arm, metric) for metric in metrics]
        for place, arm, refusal in [
            *zip(matched.places, matched.arms, matched.refusals, strict=True),
            *floors,
        ]
    ]


def _changes_table(name: str, title: str, ablation: Ablation) -> Table:
    rows, steps = [], []
    for change in ablation.changes:
        lacking = [cells.blank(), cells.blank(), cells.REFUSED if change.is_refused else cells.NOT_RUN]
        compared = cells.comparison(change.contrast) if change.contrast else lacking
        places = tuple(ablation.matched.places[at] for at in change.places)
        gaps = ((c.published().get(change.metric.name), str(c.source)) for c in CLAIMS if c.titles == places)
        published = next((cells.published_gap(gap, of) for gap, of in gaps if gap is not None), cells.blank())
        if change.contrast or change.is_refused:
            steps.append(f"“{change.title}” is {' minus '.join(places)}.")
        rows.append([cells.label(change.metric.title), cells.label(change.title), *compared, published])
    columns = ["Measure", "Step", *COMPARISON, "Published gap"]
    return Table(name, title, columns, rows, steps, [INTERVALS, CORRECTED], grouped=1)


def parameters_view(by_setting: Mapping[str, MatchedArms]) -> Section:
    blocks: list[Block] = []
    if varied := {name: matched for name, matched in by_setting.items() if len(matched.found) > 1}:
        found = caveats.of_confounds(problem for matched in varied.values() for problem in matched.confounds)
        title, chart = "Cloze loss against the encoder's parameters", loss_against_parameters(varied)
        blocks.append(Figure("parameters", title, "One point for each seed.", chart, found))
    for name, matched in by_setting.items():
        metrics = shared_metrics(matched)
        table = Table(
            f"parameters-{name}",
            f"{name.replace('-', ' ').capitalize()} against parameters",
            ["Arm", "Parameters", *(metric.title for metric in metrics)],
            _score_rows(matched, metrics, ["parameters"]),
            ["All arms have the same pair loss.", *cells.uninformative_notes(metrics, matched.uninformative)],
            [INTERVALS, *task_notes(metrics, matched.found)],
            folded=name not in varied,
        )
        blocks.append(of_matched(table, matched))
    text = "ALBERT both shares layers and factorizes embeddings. Here each is varied alone."
    return Section("parameters", "Parameters", [text], blocks)
