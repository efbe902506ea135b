"""Scores and differences as rows of intervals."""

import re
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
    RULE,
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
from analysis.words import CUT, bounds, capitalised, confidence, difference_in_words, listed, number

_ASKS = {NSP: "is B from another document?", ORDER: "are A and B swapped?"}
_STROKE, _DIAMOND = "M0,-1L0,1", "M0,-1.2L0.8,0L0,1.2L-0.8,0Z"
_LINE, _ROW = 15, 38  # points from one line of text to the next, and from one row of a wide figure
_OWN = {"field": "_colour", "type": "nominal", "scale": None}


def _layer(mark: Chart, **encoding: Any) -> Chart:
    return {"mark": mark, "encoding": {"y": amount("_y", scale=None, axis=None)} | encoding}


def _intervals(
    title: str | Chart, axis: str, under: Sequence[Chart], rows: Sequence[dict[str, Any]], wide: bool = False
) -> Panel:
    """An interval in each row. Its name and figure stand above it, or if `wide` on either side."""
    is_tight = any(len(row["arm"]) + len(row["_said"]) > LETTERS for row in rows)
    placed, top = [], 0
    for row in rows:
        name = lines(row["arm"], LETTERS + 2)
        if wide:
            name = [line for part in re.split(" (?=instead of )", row["arm"]) for line in lines(part)]
            y = top + max(_ROW, _LINE * len(name)) // 2
            place, top = (y - 2 - _LINE * len(name) // 2, y - 9, y), 2 * y - top
        else:
            figure = top + _LINE * len(name) if is_tight else top
            place, top = (top, figure, figure + _LINE + 10), figure + _LINE + 24
        placed.append(row | {"_name": name} | dict(zip(("_top", "_figure", "_y"), place, strict=True)))
    words = {"type": "text", "baseline": "top", "lineHeight": _LINE, "dy": 3}
    dot = {"type": "circle", "size": 36 if wide else 70, "cursor": "pointer"}
    mean = amount("mean", axis, scale={"zero": False, "padding": 6})

    def text(mark: Chart, x: float | str, y: str, field: str) -> Chart:
        return _layer(words | mark, x={"value": x}, y=amount(y, scale=None, axis=None), text={"field": field})

    below: tuple[Chart, float | str] = ({"align": "left", "color": MUTED}, 0)
    at_the_end: Chart = {"align": "left", "dx": 12} if wide else {"align": "right"}
    figures, x = below if is_tight and not wide else (at_the_end, "width")
    layers = [
        _layer({"type": "rule", "strokeWidth": 2.5}, x=amount("low", axis), x2={"field": "high"}, color=_OWN),
        _layer(dot, x=mean, tooltip=tips("arm", "mean", "low", "high"), color=_OWN),
        text({"align": "right", "dx": -12} if wide else {"align": "left"}, 0, "_top", "_name"),
        text(figures | {"cursor": "pointer"}, x, "_figure", "_said"),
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


def _title(metric: Metric) -> str:
    return capitalised(metric.wording) or metric.title  # an author's title has no other wording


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
    title = _title(metric)
    heading = [*lines(f"{title}:"), _ASKS[metric.kind]] if metric.kind in _ASKS else lines(title)
    return _intervals({"text": heading, "subtitle": lines(subtitle, LETTERS + 8) or ""}, axis, under, rows)


def forest(contrasts: Sequence[tuple[str, Contrast]]) -> Chart:
    """A panel for each measure, and a row under each given name. Every contrast must have an estimate."""
    by_measure: dict[Metric, list[tuple[str, Contrast]]] = {}
    for name, row in contrasts:
        by_measure.setdefault(row.metric, []).append((name, row))
    panels = [_gaps(metric.title, rows) for metric, rows in by_measure.items()]
    return chart_of(panels, (row.arm for _, row in contrasts))


def forest_of_one_measure(what: str, contrasts: Sequence[tuple[str, Contrast]], scope: str) -> Chart:
    """A figure that needs no caption. It takes two columns, so it carries a `narrow` form for a phone."""
    rows = [row for _, row in contrasts]
    levels = listed({confidence(row.estimate): None for row in rows if row.estimate})
    key = f"{scope} Lines are {levels} intervals, and a gap inside the grey band, ±{rows[0].margin:g}, would "
    key += "not matter. Verdicts are corrected for the number of comparisons."

    def drawn(letters: int, wide: bool) -> Chart:
        title = {"text": lines(f"{_title(rows[0].metric)}: {what}", letters), "frame": "bounds"}
        panel = _gaps(title | {"subtitle": lines(key, letters + 12)}, contrasts, wide)
        return chart_of([panel], (row.arm for row in rows))

    return drawn(100, True) | {"usermeta": {"narrow": drawn(LETTERS, False)}}


def _gaps(title: str | Chart, rows: Sequence[tuple[str, Contrast]], wide: bool = False) -> Panel:
    metric, size = rows[0][1].metric, _ROW + 1 if wide else 16
    axis = f"difference in {plain(metric.unit)}, {metric.direction}"
    band = {"type": "rule", "strokeWidth": size, "color": BAND}
    under = [
        _layer(band, x=amount("_from", axis), x2={"field": "margin"}),
        _layer({"type": "tick", "color": MUTED, "size": size, "orient": "vertical"}, x=amount("_zero", axis)),
    ]
    if wide:  # leads the eye from a name to its figure
        under.insert(1, _layer({"type": "rule", "color": RULE, "strokeWidth": 0.5, "strokeDash": [1, 3]}))
    return _intervals(title, axis, under, [_difference(name, row) for name, row in rows], wide)


def _difference(name: str, row: Contrast) -> dict[str, Any]:
    gap, verdict = row.estimate, row.outcome.value
    assert gap
    low, high = bounds(gap, row.metric.unit, signed=True) if gap.has_interval else (None, None)
    named = {"measure": plain(row.metric.title), "arm": plain(name)}
    found = {"mean": gap.mean, "low": low, "high": high, "verdict": verdict, "margin": row.margin}
    said = f"{difference_in_words(gap, row.metric.unit, CUT)}, {verdict}"
    said += " once corrected" if row.verdict.lost_in_correction else ""
    drawn = {"_colour": VERDICT_COLOURS.get(row.outcome, MUTED), "_said": said}
    return named | found | drawn | {"_zero": 0, "_from": -row.margin, "_opens": drilldown.of_contrast(row)}
