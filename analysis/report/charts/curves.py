"""Charts along an axis: training curves, and scores against a factor's level or the encoder's size."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from analysis.arms import Arm
from analysis.ladders import Lines, Point
from analysis.measures import Metric, mean_detail
from analysis.papers.matching import MatchedArms
from analysis.report.charts.style import (
    DASHES,
    EACH_SEED,
    LETTERS,
    MUTED,
    SEED_LEGEND,
    Panel,
    amount,
    chart_of,
    colours,
    each_seed,
    plain,
    seeds_and_mean,
    tips,
)
from analysis.report.document import Chart
from analysis.sweeps import Sweep
from analysis.words import capitalised

Curve = Sequence[Mapping[str, float]]
TITLES = {
    "token_loss": "Training token loss",
    "validation_token_loss": "Validation token loss",
    "pair_accuracy": "Training pair accuracy",
    "pair_loss": "Training pair loss",
}
MOST_CURVES = 4  # in a paper's figure


def curve_titles(curves: Iterable[Curve]) -> dict[str, str]:
    """The title of each curve that some points hold, the losses first."""
    seen = {name for curve in curves for point in curve for name in point} - {"step", "tokens", "repeat"}
    others = sorted(seen - TITLES.keys(), key=lambda name: (not name.endswith("_loss"), name))
    titles = {name: title for name, title in TITLES.items() if name in seen}
    return titles | {name: capitalised(plain(name.replace("_", " "))) for name in others}


def training_curves(sweep: Sweep) -> Chart | None:
    """A paper's figure of a sweep's first curves, if it has any. The page shows Explore in its place."""
    curves = {
        (plain(arm.title), run.seed): run.records["pretrain"].curves
        for arm in sweep.arms
        for run in arm.runs
        if "pretrain" in run.records
    }
    titles = {name: title for name, title in curve_titles(curves.values()).items() if name != "pair_loss"}
    if not (names := [name for name in titles if name in TITLES or name.endswith("_loss")][:MOST_CURVES]):
        return None
    dashes = {"domain": sorted({seed for _, seed in curves}), "range": DASHES}
    by_seed = {"strokeDash": {"field": "seed", "type": "nominal", "scale": dashes, "legend": SEED_LEGEND}}
    encoding = {
        "x": amount("tokens", "tokens", axis={"format": "~s", "tickCount": 4}, scale={"zero": True}),
        "y": amount("value"),
        "color": colours("arm", [plain(arm.title) for arm in sweep.arms]),
    }
    flat, alone = {"flatten": ["tokens", "value"]}, {"filter": "length(datum.value) == 1"}
    line = {"transform": [flat], "mark": {"type": "line", "strokeWidth": 1.2}, "encoding": encoding | by_seed}
    dots = {"transform": [alone, flat], "mark": "circle", "encoding": encoding}
    panels: list[Panel] = []
    for name in names:
        rows: list[dict[str, Any]] = [
            {"curve": name, "arm": arm, "seed": seed}
            | {"tokens": [int(each["tokens"]) for each in points], "value": [each[name] for each in points]}
            for (arm, seed), curve in curves.items()
            if (points := [point for point in curve if math.isfinite(point.get(name, math.nan))])
        ]
        layers = [line, dots] if any(len(row["value"]) == 1 for row in rows) else [line]
        panels.append(({"title": titles[name], "layer": layers}, rows))
    return chart_of(panels, sweep.arms) | {"usermeta": {"explore": sweep.name}}


def scores_along(lines_by_measure: Mapping[Metric, Lines], axis: str, arms: Sequence[Arm] = ()) -> Chart:
    """A panel for each measure: every seed, the mean with its interval, and the floor."""
    names = list(dict.fromkeys(plain(name) for lines in lines_by_measure.values() for name in lines))
    colour = colours("line", names, legend=len(names) > 1)
    panels, params = [], []
    for index, (metric, lines) in enumerate(lines_by_measure.items()):
        spots = _spots([reading for line in lines.values() for reading in line])
        aside = min(0.025, 0.1 / len(lines))  # so that the lines' bars stay apart
        rows = [
            {"measure": plain(metric.title), "line": plain(name), "at": plain(reading.tick)}
            | {"floor": reading.floor, **seeds_and_mean(reading.arm, reading.metric)}
            | {"_place": (spot := spots[reading.place][0]), "_x": spot + (at - (len(lines) - 1) / 2) * aside}
            for at, (name, line) in enumerate(lines.items())
            for reading in line
        ]
        places, ticks = zip(*spots.values(), strict=True)
        params += [{"name": f"places{index}", "value": places}, {"name": f"ticks{index}", "value": ticks}]
        labels: Chart = {"values": places, "labelExpr": f"ticks{index}[indexof(places{index}, datum.value)]"}
        labels |= {"labelOverlap": "greedy", "labelFlush": False}
        x = amount("_x", plain(axis), scale={"domain": [-0.08, 1.08], "nice": False}, axis=labels)
        panels.append(({"title": plain(metric.title), "layer": _layers_along(metric, x, colour)}, rows))
    return chart_of(panels, arms, params)


def _layers_along(metric: Metric, x: Chart, colour: Chart) -> list[Chart]:
    unit = plain(metric.unit) if metric.higher_is_better else f"{plain(metric.unit)}, {metric.direction}"

    def layer(mark: Chart, y: str, **encoding: Any) -> Chart:
        return {"mark": mark, "encoding": {"x": x, "y": amount(y, unit)} | encoding}

    dashed = {"type": "line", "color": MUTED, "strokeDash": [4, 2], "strokeWidth": 1}
    line = {"type": "line", "point": True, "strokeWidth": 1.4}
    cross = {"type": "point", "shape": "M-1,-1L1,1M-1,1L1,-1", "size": 45, "strokeWidth": 1.1}
    floor = layer(dashed, "floor", x=x | {"field": "_place"}, detail={"field": "line"})
    return [
        *([floor] if metric.unit == "points" else []),  # a loss's would flatten the lines
        layer({"type": "rule", "strokeWidth": 1.6}, "low", y2={"field": "high"}, color=colour),
        layer(line, "mean", tooltip=tips("at", "mean", "low", "high"), color=colour),
        layer(cross, "score", tooltip=tips("at", "seed", "score"), color=colour) | {"transform": EACH_SEED},
    ]


def _spots(readings: Sequence[Point]) -> dict[float, tuple[float, str]]:
    """Each place's spot from 0 to 1, on a log scale if that spreads them more evenly, and its tick."""
    ticks = dict(sorted((reading.place, plain(reading.tick)) for reading in readings))
    values = np.array(list(ticks), float)
    scales = [values, np.log(values)] if values[0] > 0 and values[-1] >= 4 * values[0] else [values]
    spots = max(((each - each[0]) / np.ptp(each) for each in scales), key=lambda each: np.diff(each).min())
    return {place: (round(float(spot), 4), ticks[place]) for place, spot in zip(ticks, spots, strict=True)}


def loss_against_parameters(by_setting: Mapping[str, MatchedArms]) -> Chart:
    """A panel for each setting that changes the encoder's size, with a point for each seed."""
    roomy = {"zero": False, "padding": 12}
    y = amount("score", "cloze loss in nats", scale=roomy)
    x = amount("parameters", "parameters", axis={"format": "~s"}, scale=roomy)
    panels = []
    for name, matched in by_setting.items():
        rows = [
            {"arm": plain(place), "parameters": round(size), **each_seed(scores)}
            for place, arm in zip(matched.places, matched.arms, strict=True)
            if arm and (size := mean_detail(arm, "parameters")) and (scores := arm.scores("token_loss"))
        ]
        colour = colours("arm", [str(row["arm"]) for row in rows], room=LETTERS)
        seeds = {"x": x, "y": y, "color": colour, "tooltip": tips("arm", "seed", "score")}
        layer = {"transform": EACH_SEED, "mark": {"type": "circle", "size": 45}, "encoding": seeds}
        panels.append(({"title": name.replace("-", " ").capitalize(), "layer": [layer]}, rows))
    arms = (arm for matched in by_setting.values() for arm in matched.found)
    return chart_of(panels, arms) | {
        "resolve": {"scale": {"color": "independent", "x": "shared", "y": "shared"}}
    }
