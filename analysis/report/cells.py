"""What tables are made of: cells for scores, differences and verdicts, and the notes that go under them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from statistics import fmean

from analysis.arms import Arm
from analysis.comparability import Reason, absence
from analysis.contrasts import Contrast, combine, mean_of, score_of
from analysis.floors import FloorKind, best_floor
from analysis.measures import Metric, mean_detail
from analysis.records import Measure, Record
from analysis.report import drilldown
from analysis.report.document import Cell, DrillDown, slug
from analysis.results import Results
from analysis.stats.crossed import Estimate, Noise
from analysis.stats.verdicts import UNINFORMATIVE, Cause, Verdict
from analysis.words import CUT, bounds, confidence, counted, duration, interval, listed, number, scientific

INTERVALS = "Brackets hold 95% intervals over seeds and examples, unless marked otherwise."
CORRECTED = "Verdicts are corrected for the number of comparisons, by Holm's method; intervals are not."
_UNINFORMATIVE = (
    "Uninformative: in the sweep that gave the verdict, no arm is shown to gain from pretraining."
)
COMPARISON = ["Paired seeds", "Difference", "Verdict"]  # the columns of `comparison`
TRAINING_FACTS = {  # by a pretraining's detail: its title and format
    "tokens": ("Tokens", ",.0f"),
    "predicted_tokens": ("Predicted", ",.0f"),
    "flops": ("FLOPs", ".2e"),
    "parameters": ("Parameters", ",.0f"),
    "tokens_per_row": ("Tokens per row", ".1f"),
    "padding_share": ("Padding", ".1%"),
    "cross_document_share": ("Rows that cross documents", ".1%"),
    "false_pair_share": ("False pairs", ".1%"),
}


def runs_link(arm: Arm) -> str:
    return f"#runs_{slug(arm.key)}"


def label(text: str, detail: str = "", arm: Arm | None = None) -> Cell:
    data = {"": text, "note": detail} if detail else None
    return Cell(text, detail, data, link=runs_link(arm) if arm else "")


def titled_label(name: str, title: str, detail: str = "", arm: Arm | None = None) -> Cell:
    """A label that shows readers the title. Files for programs keep the name, and add the title."""
    cell = label(title, detail, arm)
    return replace(cell, data=(cell.data or {}) | {"": name, "title": title})


def arm_label(arm: Arm, detail: str = "", name: str = "") -> Cell:
    """An arm's label, or `name` in its place, as for a control that several arms share."""
    return titled_label(name or arm.name, arm.title if name in ("", arm.name) else name, detail, arm)


def contrast_label(row: Contrast, detail: str = "") -> Cell:
    return titled_label(row.label, row.title, detail, row.arm)


def blank(why: str = "") -> Cell:
    return Cell(why, data={"": None, "note": why} if why else {"": None}, tone="absent")


NOT_RUN = replace(blank("not run"), is_unrun=True)
REFUSED = blank("refused")


def absent_cell(arm: Arm, metric: Metric) -> Cell:
    """Says why an arm has no score."""
    why = absence(arm, metric)
    return NOT_RUN if why.reason is Reason.NOT_RUN else blank(why.label)


def count_cell(count: int, opens: DrillDown | None = None) -> Cell:
    return Cell(f"{count:,}", data={"": count}, tone="number", drill_down=opens)


def value_cell(
    value: float | None, unit: str = "points", opens: DrillDown | None = None, detail: str = ""
) -> Cell:
    if value is None:
        return blank()
    data = {"": value, "note": detail} if detail else {"": value}
    return Cell(number(value, unit), detail, data, tone="number", drill_down=opens)


def published_cell(value: float | None) -> Cell:
    """A paper's figure, to as many decimals as it printed."""
    return blank() if value is None else Cell(str(value), data={"": value}, tone="published")


def published_gap(gap: float, detail: str = "") -> Cell:
    return Cell(number(gap, "points", signed=True), detail, {"": gap}, tone="published")


def floor_cell(arm: Arm, metric: Metric, title: str, value: float | None) -> Cell:
    """A floor that is the same for every seed."""
    return (
        blank()
        if value is None
        else value_cell(value, metric.unit, drilldown.of_floor(arm, metric, title, value))
    )


def best_floor_cell(arm: Arm, metric: Metric) -> Cell:
    if (floor := best_floor(metric, arm)) is None:
        return blank()
    if floor.kind is FloorKind.UNTRAINED and arm.untrained:
        return value_cell(floor.value, metric.unit, drilldown.of_scores(metric, [arm.untrained]), floor.name)
    return replace(floor_cell(arm, metric, floor.title, floor.value), detail=floor.name)


def one_model_cell(measure: Measure, opens: DrillDown) -> Cell:
    """A given model's score. Its interval covers the examples alone."""
    found = combine([(1, {0: measure})], Noise())
    if found and found.clusters > 1:
        return _interval_cell(found, measure.unit, opens, signed=False)
    return value_cell(measure.value, measure.unit, opens)


def score_cell(arm: Arm | None, metric: Metric, opens: DrillDown | None = None) -> Cell:
    if arm is None:
        return NOT_RUN
    if not (scores := arm.scores(metric.name)):
        return absent_cell(arm, metric)
    opens = opens or drilldown.of_scores(metric, [arm])
    if (found := score_of(arm, metric)) and found.has_interval:
        return _interval_cell(found, metric.unit, opens, signed=False)
    return value_cell(mean_of(scores), metric.unit, opens)


def seeds_cell(arm: Arm, metric: Metric) -> Cell:
    return label(", ".join(number(each.value, metric.unit) for each in arm.scores(metric.name).values()))


def time_cell(seconds: float, detail: str = "") -> Cell:
    return Cell(duration(seconds), detail, {"seconds": seconds}, tone="cost") if seconds else blank(detail)


def cost_cell(arm: Arm, *, with_flops: bool = True) -> Cell:
    """What one of an arm's pretrainings took."""
    flops, seconds = with_flops and mean_detail(arm, "flops"), mean_seconds(arm.records("pretrain"))
    detail = f"{scientific(flops, 2)} FLOPs" if flops else ""
    return time_cell(seconds, detail) if arm.is_pretrained else blank()


def mean_seconds(records: Sequence[Record]) -> float:
    """How long a step takes, or 0 if that is unknown. The rate of a resumed pretraining covers all of it."""
    seconds = [
        max(
            r.provenance.seconds, (r.details.get("tokens") or 0) / (r.details.get("tokens_per_second") or inf)
        )
        for r in records
    ]
    return fmean(filter(None, seconds)) if any(seconds) else 0


def difference_cell(row: Contrast) -> Cell:
    found, unit = row.estimate, row.metric.unit
    if found is None:
        return blank()
    opens = drilldown.of_contrast(row)
    if not found.has_interval:
        return replace(value_cell(found.mean, unit, opens), text=number(found.mean, unit, signed=True))
    return _interval_cell(found, unit, opens, signed=True)


def _interval_cell(found: Estimate, unit: str, opens: DrillDown, *, signed: bool) -> Cell:
    low, high = ends = bounds(found, unit, signed=signed)
    text, detail = number(found.mean, unit, signed=signed), interval(found, unit, signed=signed)
    data = {"": found.mean, "low": low, "high": high}
    notes = [f"{CUT} The interval is cut at the end of its scale."] if ends != found.interval else []
    if found.error_share < 1:
        notes.append(
            f"Where a sweep may stop early, gaps on its primary measure have {confidence(found)} intervals."
        )
    return Cell(text, detail, data, tone="number", drill_down=opens, notes=notes)


def verdict_cell(row: Contrast) -> Cell:
    word, reason = row.outcome.value, row.verdict.reason
    data = {"": word, "reason": reason, "corrected p": row.verdict.p}
    if row.outcome is UNINFORMATIVE and row.verdict.cause is Cause.FLOOR_UNBEATEN:  # many rows share it
        return Cell(word, "", data, tone=word, notes=[_UNINFORMATIVE])
    if row.obstacle and row.obstacle.reason is Reason.ONE_CHECKPOINT and row.withheld:
        return Cell(word, "", data, tone="no-verdict", notes=[f"No verdict: {reason}."])
    return Cell(word, reason, data, tone=word.replace(" ", "-"))


def comparison(row: Contrast) -> list[Cell]:
    """The last cells of a contrast's row, under the columns `COMPARISON`."""
    difference = difference_cell(row)
    seeds = count_cell(row.estimate.seeds, difference.drill_down) if row.estimate else blank()
    return [seeds, difference, verdict_cell(row)]


def fact_cells(arm: Arm | None, names: Sequence[str]) -> list[Cell]:
    """The means over an arm's seeds of some `TRAINING_FACTS`."""
    found = []
    for name in names:
        if arm is None or (value := mean_detail(arm, name)) is None:
            found.append(blank())
            continue
        title, form = TRAINING_FACTS[name]
        opens = drilldown.of_fact(arm, name, title, form)
        found.append(Cell(format(value, form), data={"": value}, tone="number", drill_down=opens))
    return found


def opened(results: Results, arm: Arm, metric: Metric) -> DrillDown:
    """What an arm's score opens: its comparison with the control, or for the control every arm."""
    row = next((row for row in results.against_controls(metric) if row.arm is arm), None)
    if row and row.estimate:
        return drilldown.of_contrast(row)
    return drilldown.of_scores(metric, results.sweep.arms if arm is results.sweep.control else [arm])


def task_notes(metrics: Sequence[Metric], arms: Sequence[Arm]) -> Iterator[str]:
    """Says what each task was scored on."""
    for metric in metrics:
        scored = (found for arm in arms for found in arm.scores(metric.name).values())
        if metric.group == "tasks" and (first := next(scored, None)):
            yield f"{metric.title}: {first.split}, {counted(first.size, 'example')}."


def uninformative_notes(metrics: Sequence[Metric], uninformative: Mapping[str, Verdict]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for metric in (metric for metric in metrics if metric.name in uninformative):
        by_reason.setdefault(uninformative[metric.name].reason, []).append(metric.phrase)
    return [f"On {listed(names)}, {reason}." for reason, names in by_reason.items()]
