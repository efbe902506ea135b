"""Scores and differences as rows of intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

from analysis.contrasts import Contrast, mean_of
from analysis.floors import CHANCE, best_floor, floor_of
from analysis.measures import NSP, ORDER, Metric
from analysis.report import drilldown
from analysis.report.charts.style import (
    BAND,
    EACH_SEED,
    INK,
    MUTED,
    PALETTE,
    RULE,
    VERDICT_COLOURS,
    amount,
    chart_of,
    plain,
    seeds_and_mean,
    tips,
)
from analysis.report.document import Chart, DrillDown
from analysis.sweeps import Arm
from analysis.words import bounds, capitalised, number

_ASKS = {NSP: "is B from another document?", ORDER: "are A and B swapped?"}
_STROKE, _DIAMOND = "M0,-1L0,1", "M0,-1.2L0.8,0L0,1.2L-0.8,0Z"
_OWN_COLOUR = {"field": "_colour", "type": "nominal", "scale": None}


def _layer(mark: Chart, **encoding: Any) -> Chart:
    row = {"field": "_row", "type": "ordinal", "axis": None, "bandPosition": 0.72}
    return {"mark": mark, "encoding": {"y": row} | encoding}


def _intervals(title: Chart, axis: str, under: Sequence[Chart]) -> Chart:
    """A view with an interval in each row. Its name and figure stand above it, to read at any width."""
    words, room = {"type": "text", "dy": -16}, {"expr": "panel - 7 * length(datum._said) - 6"}
    dot = {"type": "circle", "size": 70, "cursor": "pointer"}
    mean = amount("mean", axis, scale={"zero": False, "padding": 6})
    layers = [
        _layer(
            {"type": "rule", "strokeWidth": 2.5},
            x=amount("low", axis),
            x2={"field": "high"},
            color=_OWN_COLOUR,
        ),
        _layer(dot, x=mean, tooltip=tips("arm", "mean", "low", "high"), color=_OWN_COLOUR),
        _layer(words | {"align": "left", "limit": room}, x={"value": 0}, text={"field": "arm"}),
        _layer(
            words | {"align": "right", "cursor": "pointer"}, x={"value": "width"}, text={"field": "_said"}
        ),
    ]
    return {"title": title, "height": {"step": 40}, "layer": [*under, *layers]}


def arm_scores(arms: Sequence[Arm], opened: Mapping[Metric, Mapping[Arm, DrillDown]]) -> Chart:
    """A panel for each measure: each arm's seeds, their mean with its interval, and its floor."""
    panels = []
    for metric, opens in opened.items():
        rows = [_score(metric, arm, at, opens[arm]) for at, arm in enumerate(arms) if arm.scores(metric.name)]
        panels.append((_score_view(metric, arms), rows))
    one_scale = {"resolve": {"scale": {"x": "shared"}}} if all(metric.kind for metric in opened) else {}
    return chart_of(panels, arms) | one_scale


def _score(metric: Metric, arm: Arm, at: int, opens: DrillDown) -> dict[str, Any]:
    scores = arm.scores(metric.name)
    name = arm.title
    if metric.kind and list(arm.levels) == ["objective.pair"]:  # NSP names both an arm and a measure
        name = f"trained with {name}"
    drawn = {
        "_row": at,
        "_colour": PALETTE[at % len(PALETTE)],
        "_said": number(mean_of(scores) or 0, metric.unit),
    }
    named = {"measure": plain(metric.title), "arm": plain(name), "floor": floor_of(metric, arm)}
    return named | seeds_and_mean(arm, metric) | drawn | {"_opens": opens}


def _score_view(metric: Metric, arms: Sequence[Arm]) -> Chart:
    axis = f"{plain(metric.unit)}, {metric.direction}"
    thin = {"type": "point", "color": INK, "strokeWidth": 1, "size": 150}
    under, subtitle = [], ""
    if metric.kind:
        bar = {"type": "rule", "strokeWidth": 14, "color": BAND}
        under.append(_layer(bar, x=amount("mean", axis), x2={"datum": CHANCE}))
    seeds = _layer(thin | {"shape": _STROKE}, x=amount("score", axis), tooltip=tips("arm", "seed", "score"))
    under.append(seeds | {"transform": EACH_SEED})
    if floors := [floor for arm in arms if arm.scores(metric.name) and (floor := best_floor(metric, arm))]:
        ends = dict.fromkeys(number(end(floor.value for floor in floors), metric.unit) for end in (min, max))
        subtitle = f"Floor: {' to '.join(ends)}, {' or '.join(dict.fromkeys(each.title for each in floors))}"
        if metric.unit == "points":  # a loss lies so far from its floor that the arms would merge
            under.append(_layer(thin | {"shape": _DIAMOND}, x=amount("floor", axis), tooltip=tips("floor")))
            subtitle = f"◊ {subtitle}"
    title = capitalised(metric.phrase) + (f": {_ASKS[metric.kind]}" if metric.kind in _ASKS else "")
    heading = [plain(part) for part in title.replace(": ", ":\n").split("\n")]
    return _intervals({"text": heading, "subtitle": plain(subtitle)}, axis, under)


def forest(contrasts: Sequence[tuple[str, Contrast]]) -> Chart:
    """A panel for each measure, and a row under each given name. Every contrast must have an estimate."""
    by_measure: dict[Metric, list[tuple[str, Contrast]]] = {}
    for name, row in contrasts:
        by_measure.setdefault(row.metric, []).append((name, row))
    panels = []
    for metric, rows in by_measure.items():
        axis = f"difference in {plain(metric.unit)}, {metric.direction}"
        margin = min(row.margin for _, row in rows)
        band = {"x": amount("from", axis), "x2": {"field": "to"}}
        data = {"values": [{"from": -margin, "zero": 0, "to": margin}]}
        under = [
            {"mark": {"type": "rect", "color": BAND}, "encoding": band, "data": data},
            {"mark": {"type": "rule", "color": RULE}, "encoding": {"x": amount("zero", axis)}, "data": data},
        ]
        differences = [_difference(name, row, at) for at, (name, row) in enumerate(rows)]
        panels.append((_intervals({"text": plain(metric.title)}, axis, under), differences))
    return chart_of(panels, (row.arm for _, row in contrasts))


def _difference(name: str, row: Contrast, at: int) -> dict[str, Any]:
    assert row.estimate
    low, high = bounds(row.estimate, row.metric.unit, signed=True) if row.estimate.seeds > 1 else (None, None)
    verdict = row.outcome.value
    named = {"measure": plain(row.metric.title), "arm": plain(name)}
    found = {"mean": row.estimate.mean, "low": low, "high": high, "verdict": verdict, "margin": row.margin}
    drawn = {"_row": at, "_colour": VERDICT_COLOURS.get(row.outcome, MUTED), "_said": verdict}
    return named | found | drawn | {"_opens": drilldown.of_contrast(row)}
