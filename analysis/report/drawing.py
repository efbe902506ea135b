"""A chart as SVG, as PDF and as its values, and the script that draws it in a browser."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from analysis.report.document import Cell, Chart, Figure, Table

VEGA_LITE = "6.4"
# The font has a name that no machine's own can take the place of, so a figure has the same bytes anywhere.
FONTS = Path(__file__).with_name("font")
# Vega hides a crowded label by making it translucent, which would make a PDF's bytes vary.
_HIDDEN_LABEL = re.compile(r'<text [^<>]*opacity="0">[^<]*</text>')


@cache
def _converter() -> Any:
    import vl_convert

    vl_convert.register_font_directory(str(FONTS))
    return vl_convert


def svg(chart: Chart) -> str:
    drawn = _converter().vegalite_to_svg(json.dumps(bare(chart)), vl_version=VEGA_LITE, allowed_base_urls=[])
    return _HIDDEN_LABEL.sub("", drawn)


def bare(chart: Chart) -> Chart:
    """A chart without the drill-downs, which hold whole arms."""
    return dict(json.loads(json.dumps(chart, default=lambda opens: None)))


def svg_and_pdf(chart: Chart) -> tuple[bytes, bytes]:
    return (drawn := svg(chart)).encode(errors="replace"), pdf(drawn)


def pdf(drawn: str) -> bytes:
    return bytes(_converter().svg_to_pdf(drawn))


@cache
def script() -> str:
    """The script that draws charts on the page: Vega, Vega-Lite and Vega-Embed, from the library itself."""
    return str(_converter().javascript_bundle(vl_version=VEGA_LITE))


def drawn_values(figure: Figure) -> Table:
    """The values that a figure shows, with a row for each seed or point."""
    points = []
    for row in (row for rows in figure.chart["datasets"].values() for row in rows):
        shown = {name: value for name, value in row.items() if not name.startswith("_")}
        lists = {name: value for name, value in shown.items() if isinstance(value, list)}
        each_point = zip(*lists.values(), strict=True) if lists else [()]
        points += [shown | dict(zip(lists, values, strict=True)) for values in each_point]
    columns = list(dict.fromkeys(name for point in points for name in point))
    rows = [[Cell("", data={"": point.get(name)}) for name in columns] for point in points]
    return Table(figure.name, figure.title, columns, rows)
