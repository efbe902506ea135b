"""Shaded grids: the probe matrix and the attention masks."""

from collections.abc import Sequence

import numpy as np

from analysis.contrasts import mean_of
from analysis.measures import HEADS, KINDS
from analysis.papers.evidence import Matrix
from analysis.report.charts.style import RULE, WRAPPED, amount, chart_of, plain
from analysis.report.document import Chart


def _grid(title: str, across: str, down: str | None, step: int) -> Chart:
    """A view of cells by `row` and `column`, each with its words in `_said` and a `_shade` from 0 to 1."""
    bare = {"ticks": False, "domain": False, "labelAngle": 0, "labelFlush": False, "labelPadding": 5}
    wrapped = bare | {
        "labelExpr": "split(replace(datum.label, ' document', ' doc.'), ' ')",
        "labelLimit": 0,
    }
    shades = {"domain": [0, 1], "range": ["#eef4fb", "#0b4a8f"], "clamp": True}
    letters = {"condition": {"test": "datum._shade > 0.7", "value": "#ffffff"}, "value": "#111111"}
    return {
        "title": title,
        "height": {"step": step},
        "encoding": {
            "x": {"field": "column", "type": "nominal", "sort": None, "title": across, "axis": wrapped},
            "y": {
                "field": "row",
                "type": "nominal",
                "sort": None,
                "title": down,
                "axis": bare | {"labelLimit": 0, "labelExpr": WRAPPED.format(24)},
            },
        },
        "layer": [
            {
                "mark": {"type": "rect", "stroke": RULE, "strokeWidth": 0.5},
                "encoding": {"color": amount("_shade", scale=shades, legend=None)},
            },
            {"mark": "text", "encoding": {"text": {"field": "_said"}, "color": letters}},
        ],
    }


def probe_heat_map(matrix: Matrix) -> Chart:
    """A panel for each head: accuracy by the negatives trained on and those tested on."""
    named = {title: arm for title, arm in zip(matrix.matched.places, matrix.matched.arms, strict=True) if arm}
    panels = []
    for head, title in HEADS.items():
        means = {
            (row, kind): mean_of(arm.scores(f"{head}/{kind}"))
            for row, arm in named.items()
            for kind in matrix.kinds
        }
        means |= {("best shortcut", kind): matrix.best_shortcut(kind) for kind in matrix.kinds}
        cells = [
            {"head": title, "row": plain(row), "column": plain(KINDS.get(kind, matrix.kinds[kind]))}
            | {"accuracy": mean, "_said": f"{mean:.1f}", "_shade": mean / 50 - 1}
            for (row, kind), mean in means.items()
            if mean is not None
        ]
        panels.append((_grid(title.capitalize(), "tested on", None, 30) | {"width": 200}, cells))
    return chart_of(panels, named.values())


def attention_masks(order: Sequence[int]) -> dict[str, np.ndarray]:
    """Who may attend to whom under a factorization order of the positions 1 to n."""
    rank = np.argsort(order)
    return {"Content stream": rank[:, None] >= rank, "Query stream": rank[:, None] > rank}


def permutation_masks(order: Sequence[int]) -> Chart:
    panels = []
    for title, mask in attention_masks(order).items():
        cells = [
            {"stream": title, "row": str(y + 1), "column": str(x + 1), "sees": int(seen)}
            | {"_said": str(int(seen)), "_shade": 0.75 if seen else 0.0}
            for (y, x), seen in np.ndenumerate(mask)
        ]
        panels.append((_grid(title, "may attend to", "position", 36), cells))
    return chart_of(panels, ())
