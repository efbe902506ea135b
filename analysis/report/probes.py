"""Draws which cue each encoder found: the trained-on by tested-on matrix, and the released checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from analysis import caveats
from analysis.arms import distinct_untrained
from analysis.contrasts import mean_of
from analysis.measures import HEADS, NSP, ORDER, SHORTCUTS, pair_metric
from analysis.papers.evidence import Matrix
from analysis.papers.published import PaperTable
from analysis.records import Record
from analysis.report import cells, drilldown
from analysis.report.charts.grids import probe_heat_map
from analysis.report.document import Block, Cell, Figure, Section, Table
from analysis.report.papers import of_matched
from analysis.stats.verdicts import BETTER
from analysis.sweeps import Released
from analysis.words import capitalised, counted, listed

_ALBERT = PaperTable("ALBERT", 5)
_ALBERT_ARMS = {"nsp": "NSP", "sop": "SOP", "no-pair-loss": "no pair loss"}
_MINIMAL_PAIRS = ("minimal-pairs/accuracy", "minimal-pairs/margin")


def cues_view(matrix: Matrix) -> Section:
    text = (
        "Every encoder is asked whether segment B follows segment A, against several kinds of false B. "
        "A random document gives itself away by its topic; swapped segments do not."
    )
    blocks: list[Block] = [replace(matrix_table(matrix, head), folded=head != "own") for head in HEADS]
    if any(arm.records("probe") for arm in matrix.matched.found):
        caption = "Rows are the negatives trained on, and columns those tested on. Chance is 50."
        found, chart = caveats.of_confounds(matrix.matched.confounds), probe_heat_map(matrix)
        caption += f" {_sources(matrix)}"
        blocks.insert(0, Figure("probe-matrix", "Pair accuracy by kind of negative", caption, chart, found))
    return Section("cues", "Topic or order", [text], blocks)


def matrix_table(matrix: Matrix, head: str) -> Table:
    matched, metrics = matrix.matched, [pair_metric(head, *kind) for kind in matrix.kinds.items()]
    won = {(row.arm, row.metric) for row in matrix.over_shortcuts if row.outcome is BETTER}
    rows = []
    for place, arm, refusal in zip(matched.places, matched.arms, matched.refusals, strict=True):
        scores = {metric: cells.REFUSED if refusal else cells.score_cell(arm, metric) for metric in metrics}
        rows.append(
            [cells.label(place, arm=arm), *(_starred(c) if (arm, m) in won else c for m, c in scores.items())]
        )
    if head == "refit":
        for name, untrained in distinct_untrained(matched.found):
            rows.append(
                [cells.arm_label(untrained, name=name), *(cells.score_cell(untrained, m) for m in metrics)]
            )
    for arm in matched.found[:1]:
        for name, title in SHORTCUTS.items():
            means = [
                cells.floor_cell(arm, m, title, mean_of(arm.scores(f"{name}/{m.kind}"))) for m in metrics
            ]
            if any(cell.text for cell in means):
                rows.append([cells.label(f"Shortcut: {title}"), *means])
    notes = [cells.INTERVALS, "* beats the best shortcut on the same pairs, after Holm's correction."]
    if matrix.sources:
        notes.append(_sources(matrix))
    if matrix.unpaired_elsewhere:
        notes.append("The arm without a pair loss ran only under other settings; see its own sweep.")
    if head == "own":
        rows += _albert_rows(list(matrix.kinds))
        notes.append("ALBERT scored other text, and how it scored its arm without a pair loss is not known.")
    columns = ["Trained on", *(f"Tested on {title}" for title in matrix.kinds.values())]
    title = f"Pair accuracy by kind of negative: {HEADS[head]}"
    return of_matched(Table(f"probe-matrix-{head}", title, columns, rows, notes), matched)


def _sources(matrix: Matrix) -> str:
    return f"The runs are from the sweep {' and the sweep '.join(matrix.sources)}."


def _starred(cell: Cell) -> Cell:
    return replace(cell, text=f"{cell.text}*", data={**(cell.data or {}), "beats best shortcut": True})


def _albert_rows(kinds: list[str]) -> list[list[Cell]]:
    return [
        [cells.label(f"Published: {title}", str(_ALBERT))]
        + [cells.published_cell(_ALBERT.figure(arm, f"own/{kind}")) for kind in kinds]
        for arm, title in _ALBERT_ARMS.items()
    ]


def released_view(released: Sequence[Released], corpora: Mapping[str, str]) -> Section:
    numbered = [(each, f"-{number}" if number > 1 else "") for number, each in enumerate(released, 1)]
    blocks: list[Block] = [_released_table(each, f"released{n}", corpora) for each, n in numbered]
    blocks += [
        _minimal_pairs_table(each, f"released-minimal-pairs{n}") for each, n in numbered if each.minimal_pairs
    ]
    text = "The papers' own checkpoints, on the same kind of pairs as our encoders."
    return Section("released", "Released checkpoints", [text], blocks)


def _released_table(released: Released, name: str, corpora: Mapping[str, str]) -> Table:
    metrics, rows = [pair_metric(head, kind) for head in HEADS for kind in (NSP, ORDER)], []
    for model, record in released.models.items():
        head = (
            f"its own head is {record.details['own_head']}"
            if record and record.details.get("own_head")
            else ""
        )
        scores = [_released_cell(released, record, m.name, f"{m.title}: {model}") for m in metrics]
        rows.append([cells.label(model, head), *scores])
    for shortcut, title in SHORTCUTS.items() if released.shortcuts else ():
        names = {f"{m.title}: {title}": f"{shortcut}/{m.kind}" for m in metrics}
        scores = [
            _released_cell(released, released.shortcuts, measure, said) for said, measure in names.items()
        ]
        if not all(cell.is_unrun for cell in scores):
            rows.append([cells.label(f"Shortcut: {title}"), *scores])
    rows += [[*row, cells.blank(), cells.blank()] for row in _albert_rows([NSP, ORDER])]
    recorded = {model: record for model, record in released.models.items() if record}
    sizes = sorted({found.size for record in recorded.values() for found in record.measures.values()})
    text = corpora.get(released.corpus, released.corpus)
    text += f", {listed(sizes)} sentence boundaries" if sizes else ""
    cuts = {record.settings.get("probe.paragraphs") or "ignored" for record in recorded.values()}
    notes = [
        "These checkpoints differ in more than their objective: in architecture, tokenizer, masking, "
        "optimizer and amount of training. A gap between them cannot be put down to NSP or SOP, so "
        "they get no verdict.",
        f"Brackets hold 95% intervals over examples alone. Text: {text}.",
        *(f"The pairs are cut {cut} paragraphs." for cut in sorted(cuts - {"ignored"})),
    ]
    for model, record in recorded.items():
        if trained_on := record.details.get("trained_on"):
            notes.append(f"{model} had been trained on {trained_on.rstrip('.')}.")
    return Table(name, "Released checkpoints", ["Model", *(metric.title for metric in metrics)], rows, notes)


def _minimal_pairs_table(released: Released, name: str) -> Table:
    """The released checkpoints on minimal pairs. A sweep's arms have those as measures like any other."""
    rows = []
    for model, record in released.minimal_pairs.items():
        titles = {
            n: record.measures[n].title if record and n in record.measures else "" for n in _MINIMAL_PAIRS
        }
        scores = [
            _released_cell(released, record, n, f"{title or n}: {model}") for n, title in titles.items()
        ]
        rows.append([cells.label(model), *scores])
    notes = ["Scored by word-l2r, and a tie is wrong. The margin is in log odds."]
    if scored := next(
        (record for record in released.minimal_pairs.values() if record and record.measures), None
    ):
        measures = [scored.measures[each] for each in _MINIMAL_PAIRS]
        floors = (cells.value_cell(each.trivial, each.unit) for each in measures)
        rows.append([cells.label(capitalised(measures[0].floor)), *floors])
        notes.append(f"Brackets hold 95% intervals over {counted(measures[0].size, 'pair')}.")
    return Table(name, "Released checkpoints on minimal pairs", ["Model", "Accuracy", "Margin"], rows, notes)


def _released_cell(released: Released, record: Record | None, name: str, title: str) -> Cell:
    if record is None:
        return cells.NOT_RUN
    if record.status == "failed":
        return cells.blank("failed")
    if measure := record.measures.get(name):
        opens = drilldown.of_one_model(title, measure, released.paths[record])
        return cells.one_model_cell(measure, opens)
    if name.startswith("own/"):
        return cells.blank("no pair head")
    why = record.details.get("absent", {}).get(name)
    return cells.blank(f"does not apply: {why}") if why else cells.NOT_RUN
