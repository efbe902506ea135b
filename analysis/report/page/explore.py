"""What Explore draws from: every arm with its settings and scores, and every curve that a record holds."""

import math
from collections.abc import Mapping
from typing import Any

from analysis.arms import Arm
from analysis.comparability import show
from analysis.contrasts import mean_of
from analysis.measures import Metric, mean_detail
from analysis.records import Record
from analysis.report.cells import TRAINING_FACTS
from analysis.report.charts.curves import Curve, curve_titles
from analysis.report.charts.style import plain, rounded
from analysis.results import Results
from analysis.words import number

_COSTS = {name: TRAINING_FACTS[name] for name in ("parameters", "tokens", "flops")}


def arm_entry(results: Results, arm: Arm) -> dict[str, Any]:
    marks = [name for name, holds in (results.marks | {"generated text": arm.generated}).items() if holds]
    paths = {
        run.seed: [run.paths[step] for step, record in run.records.items() if record.curves]
        for run in arm.runs
    }
    scores = {metric.name: _score(arm, metric) for metric in results.metrics if arm.scores(metric.name)}
    named = {"sweep": results.sweep.name, "title": plain(arm.title), "marks": marks}
    costs = {
        title: f"{mean:{form}}" for name, (title, form) in _COSTS.items() if (mean := mean_detail(arm, name))
    }
    return named | {"runs": paths, "scores": scores, "costs": costs}


def _score(arm: Arm, metric: Metric) -> dict[str, Any]:
    scores, mean = arm.scores(metric.name).values(), mean_of(arm.scores(metric.name)) or 0
    return {
        "title": f"{metric.title} ({metric.unit}, {metric.direction})",
        "value": rounded(mean),
        "mean": number(mean, metric.unit),
        "seeds": ", ".join(number(each.value, metric.unit) for each in scores),
        "on": sorted({f"{each.examples[:8]} {each.basis}" for each in scores}),  # equal where arms compare
    }


def curves_of(arm: Arm) -> dict[str, list[dict[str, Any]]]:
    """By the path of each record, its curves: once for a pretraining, and for each repeat of a task."""
    records = ((run.paths[step], step, record) for run in arm.runs for step, record in run.records.items())
    return {path: _recorded(step, record) for path, step, record in records if record.curves}


def _recorded(step: str, record: Record) -> list[dict[str, Any]]:
    details = record.details
    if step == "pretrain":
        flops, tokens, speed = details.get("flops"), details.get("tokens"), details.get("tokens_per_second")
        return [
            _columns(record.curves, "", flops / tokens if flops and tokens else None, speed and 1 / speed)
        ]
    repeats: dict[float, list[dict[str, float]]] = {}
    for point in record.curves:
        repeats.setdefault(point.get("repeat", 0), []).append(point)
    task = details.get("title") or step.partition(" ")[2] or step
    return [_columns(points, plain(task), None, None) for points in repeats.values()]


def _columns(points: Curve, task: str, flops: float | None, seconds: float | None) -> dict[str, Any]:
    """Points as columns. `flops` and `seconds` are a token's, since a point records neither."""
    values = {
        title: [point[name] if math.isfinite(point.get(name, math.nan)) else None for point in points]
        for name, title in curve_titles([points]).items()
    }
    axes = {name: [int(point[name]) for point in points] for name in ("step", "tokens")}
    costs = {name: cost and float(f"{cost:.5g}") for name, cost in (("flops", flops), ("seconds", seconds))}
    return {"task": task, **axes, **costs, "values": rounded(values)}


def underway(
    sweep: str, name: str, seed: int, folder: str, points: Curve, pace: float, arm: Arm | None = None
) -> dict[str, Any]:
    """A run that the report may not have yet, at `pace` seconds a step. Its `arm` knows a token's FLOPs."""
    flops, tokens = (arm and mean_detail(arm, each) for each in ("flops", "tokens"))
    seconds = pace * points[-1]["step"] / (points[-1]["tokens"] or 1)
    settings = {"pretrain": shown_settings(arm.recorded.get("pretrain", {}) if arm else {})}
    about = {"sweep": sweep, "title": plain(arm.title if arm else name), "settings": settings}
    run = {"key": f"{sweep}/{name}", "arm": about, "seed": seed, "path": f"{folder}/pretrain.json"}
    return run | {"curves": [_columns(points, "", flops / tokens if flops and tokens else None, seconds)]}


def shown_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """A step's settings in words, without the seed and those that do not apply."""
    return {
        key: show(value) for key, value in sorted(settings.items()) if key != "seed" and value is not None
    }
