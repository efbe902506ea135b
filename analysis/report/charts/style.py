"""What all charts share: their look, and the pieces of a specification."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from analysis.arms import Scores
from analysis.caveats import if_generated
from analysis.contrasts import mean_of, score_of
from analysis.measures import Metric
from analysis.report.document import Chart
from analysis.stats.verdicts import BETTER, EQUIVALENT, WORSE
from analysis.sweeps import Arm
from analysis.words import bounds

Panel = tuple[Chart, list[dict[str, Any]]]  # a view, and the rows that it draws
EACH_SEED = [{"flatten": ["seed", "score"]}]  # the transform that gives a mark for each of `each_seed`
PANEL = 260  # points; two fill a paper's width, and one a column
LETTERS = 40  # that fit across it
# The page's dark theme replaces these four by their values.
INK, MUTED, RULE, BAND = "#1d2430", "#5b6573", "#c3cad4", "#e6eaef"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK]
PALETTE += ["#8c6d31", "#7b5fc7", "#8a9a00"]  # three more, for large sweeps
DASHES = [(1, 0), (6, 2), (1.5, 1.5), (7, 2, 1.5, 2), (12, 3), (3, 3), (1.5, 4), (9, 2, 3, 2), (5, 6), (9, 6)]
# The labels of an axis or a legend, in lines of at most so many letters.
WRAPPED = r"split(trim(replace(datum.label, regexp('(.{{1,{}}})( +|$)', 'g'), '$1\n')), '\n')"
ARM_LEGEND = {"title": None, "columns": 5, "symbolLimit": 0, "labelExpr": WRAPPED.format(LETTERS)}
SEED_LEGEND = {
    "title": "seed",
    "titleOrient": "left",
    "columns": 5,
    "symbolSize": 500,
    "symbolStrokeColor": INK,
}
VERDICT_COLOURS = {BETTER: PALETTE[0], WORSE: PALETTE[1], EQUIVALENT: PALETTE[2]}
_TEXT = {
    "labelColor": INK,
    "titleColor": MUTED,
    "labelFontSize": 11,
    "titleFontSize": 11,
    "titleFontWeight": "normal",
}
# One weight of one font, and nothing translucent: otherwise the bytes of a PDF differ from run to run.
CONFIG = {
    "font": "Report Sans, Liberation Sans, Arial, sans-serif",
    "aria": False,  # the library would put titles into expressions; the page describes each figure itself
    "mark": {"opacity": 1},
    "view": {"stroke": None},
    "concat": {"spacing": 22},
    "text": {"color": INK, "fontSize": 12},
    "title": {"anchor": "start", "frame": "group", "color": INK, "fontSize": 13, "fontWeight": "normal"}
    | {"subtitleColor": MUTED, "subtitleFontSize": 11, "offset": 7},
    "axis": _TEXT
    | {"grid": False, "tickCount": 5, "domainColor": RULE, "tickColor": RULE, "labelFlush": True}
    | {"labelSeparation": 6},
    "legend": _TEXT
    | {"orient": "bottom", "direction": "horizontal", "labelLimit": 0, "symbolOpacity": 1}
    | {"labelBaseline": "middle", "rowPadding": 3}
    | {"layout": {"bottom": {"direction": "vertical", "margin": 6}}},
}


def chart_of(panels: Sequence[Panel], arms: Iterable[Arm], params: Sequence[Chart] = ()) -> Chart:
    """Sets panels side by side. A figure travels without its caption, so it says if its text is generated."""
    named = {f"panel{index}": panel for index, panel in enumerate(panels)}
    chart = {
        "config": CONFIG,
        "params": [{"name": "panel", "value": PANEL}, *params],
        "datasets": {name: rounded(rows) for name, (_, rows) in named.items()},
        "columns": min(len(panels), 2),
        "concat": [
            {"width": PANEL, "height": 160, "data": {"name": name}} | view | {"title": _title(view["title"])}
            for name, (view, _) in named.items()
        ],
    }
    for caution in if_generated(arms):
        chart["title"] = {"text": caution, "color": MUTED, "fontSize": 11, "offset": 10, "frame": "bounds"}
    return chart


def _title(given: str | Chart) -> Chart:
    return {"text": lines(given)} if isinstance(given, str) else given


def rounded(value: Any) -> Any:
    """Rounds every number, so that the last bits of a sum on another processor change no file."""
    if isinstance(value, Mapping):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{round(value, 9):.5g}") + 0.0 if isinstance(value, float) else value


def plain(name: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in name).split())


def lines(text: str, letters: int = LETTERS) -> list[str]:
    """A text broken into lines, since Vega would cut it short."""
    return textwrap.wrap(plain(text), letters)


def amount(field: str, title: str | None = None, **options: Any) -> Chart:
    """A quantitative channel."""
    return {"field": field, "type": "quantitative", "title": title, "scale": {"zero": False}} | options


def colours(field: str, names: Sequence[str], legend: bool = True, room: int = 2 * LETTERS) -> Chart:
    """A colour for each name, with a legend that is at most `room` letters wide."""
    scale = {"domain": list(names), "range": [PALETTE[at % len(PALETTE)] for at in range(len(names))]}
    columns = max(1, min(4, room // (max(map(len, names), default=0) + 6)))
    shown = ARM_LEGEND | {"columns": columns} if legend else None
    return {"field": field, "type": "nominal", "scale": scale, "legend": shown}


def tips(*fields: str) -> list[Chart]:
    return [{"field": field, "type": "nominal"} for field in fields]


def seeds_and_mean(arm: Arm, metric: Metric) -> dict[str, Any]:
    """Each seed's score and their mean, with its interval if it has one."""
    scores, found = arm.scores(metric.name), score_of(arm, metric)
    low, high = bounds(found, metric.unit) if found and found.has_interval else (None, None)
    return {"mean": mean_of(scores), "low": low, "high": high} | each_seed(scores)


def each_seed(scores: Scores) -> dict[str, Any]:
    return {"seed": list(scores), "score": [measure.value for measure in scores.values()]}
