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
    LETTERS,
    MUTED,
    PALETTE,
    VERDICT_COLOURS,
    Panel,
    amount,
    chart_of,
    lines,
    plain,
    seeds_and_mean,
    tips,
)
from analysis.report.document import Chart, DrillDown
from analysis.sweeps import Arm
from analysis.words import bounds, capitalised, interval, number

_ASKS = {NSP: "is B from another document?", ORDER: "are A and B swapped?"}
_STROKE, _DIAMOND = "M0,-1L0,1", "M0,-1.2L0.8,0L0,1.2L-0.8,0Z"
_LINE = 15  # points from one line of text to the next
_OWN = {"field": "_colour", "type": "nominal", "scale": None}


def _layer(mark: Chart, **encoding: Any) -> Chart:
    return {"mark": mark, "encoding": {"y": amount("_y", scale=None, axis=None)} | encoding}


def _intervals(
    title: str | Chart, axis: str, under: Sequence[Chart], rows: Sequence[dict[str, Any]]
) -> Panel:
    """A view with an interval in each row. Its name and figure stand above it, to read at any width."""
    is_tight = any(len(row["arm"]) + len(row["_said"]) > LETTERS for row in rows)
    placed, top = [], 0
    for row in rows:
        name = lines(row["arm"], LETTERS + 2)
        figure = top + _LINE * len(name) if is_tight else top
        placed.append(row | {"_name": name, "_top": top, "_figure": figure, "_y": figure + _LINE + 10})
        top = figure + _LINE + 24
    words = {"type": "text", "baseline": "top", "lineHeight": _LINE, "dy": 3}
    beside = {"align": "left", "color": MUTED} if is_tight else {"align": "right"}
    dot = {"type": "circle", "size": 70, "cursor": "pointer"}
    mean = amount("mean", axis, scale={"zero": False, "padding": 6})

    def text(mark: Chart, x: float | str, y: str, field: str) -> Chart:
        return _layer(words | mark, x={"value": x}, y=amount(y, scale=None, axis=None), text={"field": field})

    layers = [
        _layer({"type": "rule", "strokeWidth": 2.5}, x=amount("low", axis), x2={"field": "high"}, color=_OWN),
        _layer(dot, x=mean, tooltip=tips("arm", "mean", "low", "high"), color=_OWN),
        text({"align": "left"}, 0, "_top", "_name"),
        text(beside | {"cursor": "pointer"}, 0 if is_tight else "width", "_figure", "_said"),
    ]
    return {"title": title, "height": top, "layer": [*under, *layers]}, placed


def arm_scores(arms: Sequence[Arm], opened: Mapping[Metric, Mapping[Arm, DrillDown]]) -> Chart:
    """A panel for each measure: each arm's seeds, their mean with its interval, and its floor."""
    panels = []
    for metric, opens in opened.items():
        rows = [_score(metric, arm, at, opens[arm]) for at, arm in enumerate(arms) if arm.scores(metric.name)]
        panels.append(_score_panel(metric, arms, rows))
    one_scale = {"resolve": {"scale": {"x": "shared"}}} if all(metric.kind for metric in opened) else {}
    return chart_of(panels, arms) | one_scale


def _score(metric: Metric, arm: Arm, at: int, opens: DrillDown) -> dict[str, Any]:
    scores = arm.scores(metric.name)
    name = arm.title
    if metric.kind and list(arm.levels) == ["objective.pair"]:  # NSP names both an arm and a measure
        name = f"trained with {name}"
    drawn = {
        "_colour": PALETTE[at % len(PALETTE)],
        "_said": number(mean_of(scores) or 0, metric.unit),
    }
    named = {"measure": plain(metric.title), "arm": plain(name), "floor": floor_of(metric, arm)}
    return named | seeds_and_mean(arm, metric) | drawn | {"_opens": opens}


def _score_panel(metric: Metric, arms: Sequence[Arm], rows: Sequence[dict[str, Any]]) -> Panel:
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
    title = capitalised(metric.wording) or metric.title  # an author's title has no other wording
    heading = [*lines(f"{title}:"), _ASKS[metric.kind]] if metric.kind in _ASKS else lines(title)
    return _intervals({"text": heading, "subtitle": lines(subtitle, LETTERS + 8) or ""}, axis, under, rows)


def forest(contrasts: Sequence[tuple[str, Contrast]]) -> Chart:
    """A panel for each measure, and a row under each given name. Every contrast must have an estimate."""
    by_measure: dict[Metric, list[tuple[str, Contrast]]] = {}
    for name, row in contrasts:
        by_measure.setdefault(row.metric, []).append((name, row))
    panels = []
    for metric, rows in by_measure.items():
        axis = f"difference in {plain(metric.unit)}, {metric.direction}"
        under = [
            _layer(
                {"type": "rule", "strokeWidth": 16, "color": BAND},
                x=amount("_from", axis),
                x2={"field": "margin"},
            ),
            _layer(
                {"type": "tick", "color": MUTED, "size": 16, "orient": "vertical"}, x=amount("_zero", axis)
            ),
        ]
        panels.append(_intervals(metric.title, axis, under, [_difference(name, row) for name, row in rows]))
    return chart_of(panels, (row.arm for _, row in contrasts))


def _difference(name: str, row: Contrast) -> dict[str, Any]:
    gap = row.estimate
    assert gap
    unit, verdict = row.metric.unit, row.outcome.value
    low, high = bounds(gap, unit, signed=True) if gap.has_interval else (None, None)
    size = number(gap.mean, unit, signed=True)
    if gap.has_interval:
        size += f" {interval(gap, unit, signed=True)}{' over examples' if gap.over_examples else ''}"
    named = {"measure": plain(row.metric.title), "arm": plain(name)}
    found = {"mean": gap.mean, "low": low, "high": high, "verdict": verdict, "margin": row.margin}
    drawn = {"_colour": VERDICT_COLOURS.get(row.outcome, MUTED), "_said": f"{size}, {verdict}"}
    return named | found | drawn | {"_zero": 0, "_from": -row.margin, "_opens": drilldown.of_contrast(row)}
