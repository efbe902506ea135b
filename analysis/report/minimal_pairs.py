"""The released checkpoints on minimal pairs. A sweep's arms have them as measures like any other."""

from analysis.measures import capitalised
from analysis.records import Record
from analysis.report import cells
from analysis.report.document import Cell, Table
from analysis.sweeps import Released

MEASURES = ("minimal-pairs/accuracy", "minimal-pairs/margin")


def released_minimal_pairs(released: Released, index: int) -> list[Table]:
    """Empty unless `probe.also` asked for them."""
    records = released.minimal_pairs
    if not records:
        return []
    rows = [
        [cells.label(name), *(_cell(record, each) for each in MEASURES)] for name, record in records.items()
    ]
    notes = ["Scored by word-l2r, and a tie is wrong. The margin is in log odds."]
    if scored := next((record for record in records.values() if record and record.measures), None):
        measures = [scored.measures[name] for name in MEASURES]
        floors = (cells.value_cell(each.trivial, each.unit) for each in measures)
        rows.append([cells.label(capitalised(measures[0].floor)), *floors])
        notes.append(f"Brackets hold 95% intervals over {cells.counted(measures[0].size, 'pair')}.")
    name = "released-minimal-pairs" + f"-{index + 1}" * bool(index)
    return [
        Table(name, "Released checkpoints on minimal pairs", ["Model", "Accuracy", "Margin"], rows, notes)
    ]


def _cell(record: Record | None, name: str) -> Cell:
    if record and (measure := record.measures.get(name)):
        return cells.scores_cell({0: measure}, measure.unit, fixed=True)
    why = record and record.details.get("absent", {}).get(name)
    return cells.blank(f"does not apply: {why}" if why else "not run")
