"""Every figure, as SVG and PDF whose bytes depend on the records alone."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from analysis.contrasts import Contrast, combine, mean_of
from analysis.doses import Lines, Reading
from analysis.measures import HEADS, KINDS, Spec
from analysis.papers.lineup import Lineup
from analysis.papers.probes import Matrix
from analysis.report.cautions import if_generated
from analysis.report.cells import bounds, mean_detail
from analysis.sweeps import Arm

WIDTH = 7.2  # inches
INK, MUTED = "#1d2430", "#667080"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
VERDICT_COLOURS = {"better": PALETTE[0], "worse": PALETTE[1], "equivalent": PALETTE[2]}
CURVES = {
    "token_loss": "Training token loss",
    "validation_token_loss": "Validation token loss",
    "pair_accuracy": "Training pair accuracy",
}
MOST_CURVES = 4  # side by side
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "text.parse_math": False,  # a dollar sign in an arm's name is a dollar sign
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # a fixed place spares the search for one
    "svg.hashsalt": "report",
}
_FLOOR: dict[str, Any] = {"color": MUTED, "linestyle": (0, (4, 2)), "linewidth": 1, "marker": "_"}
_NO_METADATA = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": dict.fromkeys(("Creator", "Producer", "CreationDate")),
}
Arguments = ParamSpec("Arguments")


def _saved(draw: Callable[Arguments, Canvas]) -> Callable[Arguments, dict[str, bytes]]:
    """Draw in our style, whatever the user's matplotlibrc says, and return the files."""

    @wraps(draw)
    def save(*arguments: Arguments.args, **options: Arguments.kwargs) -> dict[str, bytes]:
        with mpl.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            mpl.rcdefaults()
            mpl.rcParams.update(_STYLE)
            canvas = draw(*arguments, **options)
            files = {suffix: io.BytesIO() for suffix in _NO_METADATA}
            for suffix, file in files.items():
                box = "tight" if canvas.texts else None  # a label stands above the canvas
                canvas.savefig(file, format=suffix, metadata=_NO_METADATA[suffix], bbox_inches=box)
        return {suffix: file.getvalue() for suffix, file in files.items()}

    return save


def _canvas(height: float, arms: Iterable[Arm]) -> Canvas:
    """A figure travels without its caption, so it says itself if its text is generated."""
    canvas = Canvas(figsize=(WIDTH, height))
    for caution in if_generated(arms):
        canvas.text(0.5, 1, caution, ha="center", va="bottom", color=MUTED)
    return canvas


def _axes(canvas: Canvas, left: float, bottom: float, width: float, height: float) -> Axes:
    """Placed in inches: automatic layout would draw every figure twice."""
    across, up = canvas.get_size_inches()
    axes = canvas.add_axes((left / across, bottom / up, width / across, height / up))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def _short(name: str, most: int = 34) -> str:
    name = " ".join("".join(letter if letter.isprintable() else " " for letter in name).split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2 - 1) :]}"


@_saved
def forest(contrasts: Sequence[Contrast]) -> Canvas:
    """One panel for each unit. Every contrast must have an estimate."""
    panels: dict[tuple[str, bool], list[Contrast | str]] = {}
    for row in contrasts:
        lines = panels.setdefault((row.spec.unit, row.spec.higher_is_better), [])
        lines += [row] if row.spec.title in lines else [row.spec.title, row]
    labels = 0.3 + 0.085 * max(len(_short(text)) for row in contrasts for text in (row.spec.title, row.label))
    line_height, gap = 0.2, 0.65
    top = sum(len(lines) * line_height + gap for lines in panels.values())
    canvas = _canvas(top + 0.1, (row.arm for row in contrasts))
    for (unit, higher_is_better), lines in panels.items():
        top -= len(lines) * line_height + gap
        axes = _axes(canvas, labels, top + gap - 0.08, WIDTH - labels - 1.15, len(lines) * line_height)
        _forest_panel(axes, lines, -(labels - 0.05) / (WIDTH - labels - 1.15))
        axes.set_xlabel(
            f"Difference in {_short(unit)} ({'higher' if higher_is_better else 'lower'} is better)"
        )
    return canvas


def _forest_panel(axes: Axes, lines: Sequence[Contrast | str], left: float) -> None:
    beside: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
    rows = {y: line for y, line in enumerate(lines) if isinstance(line, Contrast)}
    for y, line in enumerate(lines):
        if isinstance(line, str):
            axes.text(left, y, _short(line), weight="bold", **beside)
    colours = [VERDICT_COLOURS.get(row.word, MUTED) for row in rows.values()]
    for (y, row), colour in zip(rows.items(), colours, strict=True):
        axes.text(left + 0.04, y, _short(row.label), **beside)
        axes.text(1.03, y, row.word, color=colour, **beside)
    found = [row.estimate for row in rows.values() if row.estimate]
    low, high = zip(*(e.interval if e.seeds > 1 else (e.mean, e.mean) for e in found), strict=True)
    margin = min(row.margin for row in rows.values())
    axes.axvspan(-margin, margin, color="#e6eaef", linewidth=0)
    axes.axvline(0, color=MUTED, linewidth=0.7)
    axes.hlines(list(rows), low, high, colors=colours, linewidth=1.7)
    axes.scatter([estimate.mean for estimate in found], list(rows), c=colours, s=22, zorder=3)
    axes.set(ylim=(len(lines) - 0.4, -0.4), yticks=[])
    axes.spines["left"].set_visible(False)


def curve_names(arms: Sequence[Arm]) -> list[str]:
    seen = {
        name
        for arm in arms
        for record in arm.records("pretrain")
        for point in record.curves
        for name in point
    }
    own = sorted(name for name in seen - {*CURVES, "pair_loss"} if name.endswith("_loss"))
    return [*(name for name in CURVES if name in seen), *own][:MOST_CURVES]


@_saved
def learning_curves(arms: Sequence[Arm]) -> Canvas:
    names = curve_names(arms)
    columns, legend_height = _legend_layout([arm.name for arm in arms])
    canvas = _canvas(2.7 + legend_height, arms)
    styles = _line_styles(len(arms))
    for index, name in enumerate(names):
        share = WIDTH / len(names)
        axes = _axes(canvas, index * share + 0.5, legend_height + 0.5, share - 0.65, 1.9)
        for arm, (colour, dashes) in zip(arms, styles, strict=True):
            seeds = [[(p["tokens"], p[name]) for p in r.curves if name in p] for r in arm.records("pretrain")]
            lines = [points for points in seeds if points]
            axes.add_collection(
                LineCollection(lines, colors=colour, linestyles=dashes, linewidths=0.9, alpha=0.8)
            )
            if alone := [points[0] for points in lines if len(points) == 1]:
                axes.plot(*np.transpose(alone), ".", color=colour)
        axes.autoscale_view()
        axes.set(title=CURVES.get(name) or _short(name.replace("_", " ").capitalize(), 22), xlabel="Tokens")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    handles = [Line2D([], [], color=colour, linestyle=dashes) for colour, dashes in styles]
    canvas.legend(
        handles, [_short(arm.name) for arm in arms], loc="lower center", ncols=columns, frameon=False
    )
    return canvas


def _legend_layout(names: Sequence[str]) -> tuple[int, float]:
    """Its columns, and its height in inches."""
    columns = max(1, min(len(names), 84 // (max(len(_short(name)) for name in names) + 8)))
    return columns, 0.22 * -(-len(names) // columns) + 0.1


def _line_styles(count: int) -> list[tuple[str, Any]]:
    return [(PALETTE[i % len(PALETTE)], ("-", "--", ":")[i // len(PALETTE) % 3]) for i in range(count)]


@_saved
def scores_along(panels: Mapping[Spec, Lines], axis: str, arms: Sequence[Arm] = ()) -> Canvas:
    """A panel for each measure: every seed, the mean with its interval, and the floor."""
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    styles = dict(zip(names, _line_styles(len(names)), strict=True))
    legend = {
        _short(name) or "mean and 95% interval": Line2D([], [], color=colour, linestyle=dashes, marker="o")
        for name, (colour, dashes) in styles.items()
    }
    legend["one seed"] = Line2D([], [], color=MUTED, linestyle="", marker="x", markersize=4)
    legend["floor"] = Line2D([], [], **_FLOOR)
    columns, legend_height = _legend_layout(list(legend))
    across, rows, height = min(len(panels), 2), -(-len(panels) // 2), 2.55
    canvas = _canvas(rows * height + legend_height, arms)
    for index, (spec, lines) in enumerate(panels.items()):
        left, bottom = index % 2 * WIDTH / 2, legend_height + (rows - 1 - index // 2) * height
        axes = _axes(canvas, left + 0.7, bottom + 0.5, WIDTH / across - 0.85, height - 0.8)
        places = _dose_axis(axes, [reading for line in lines.values() for reading in line])
        for number, (name, line) in enumerate(lines.items()):
            aside = (number - (len(lines) - 1) / 2) * min(0.02, 0.1 / len(lines))  # so that bars stay apart
            _dose_line(axes, line, places, aside, spec.unit, styles[name])
        direction = "" if spec.higher_is_better else ", lower is better"
        axes.set(title=_short(spec.title, 40), xlabel=_short(axis, 40), ylabel=_short(spec.unit) + direction)
    canvas.legend(legend.values(), legend, loc="lower center", ncols=columns, frameon=False)
    return canvas


def _dose_axis(axes: Axes, readings: Sequence[Reading]) -> dict[float, float]:
    """Where each place lies, from 0 to 1: on a log scale if that spreads them more evenly."""
    ticks = dict(sorted((reading.place, reading.tick) for reading in readings))
    values = np.array(list(ticks), float)
    scales = [values, np.log(values)] if values[0] > 0 and values[-1] >= 4 * values[0] else [values]
    spots = max(((each - each[0]) / np.ptp(each) for each in scales), key=lambda each: np.diff(each).min())
    labels, free_from = [], -np.inf
    for spot, tick in zip(spots, ticks.values(), strict=True):
        half = 0.018 * len(tick) + 0.005
        fits = spot - half >= free_from
        labels.append(tick if fits else "")
        free_from = spot + half if fits else free_from
    axes.set_xticks(spots, labels)
    axes.set_xlim(-0.09, 1.09)
    return dict(zip(ticks, spots.tolist(), strict=True))


def _dose_line(
    axes: Axes,
    line: Sequence[Reading],
    places: Mapping[float, float],
    aside: float,
    unit: str,
    style: tuple[str, Any],
) -> None:
    colour, dashes = style
    spots = np.array([places[reading.place] for reading in line])
    axes.plot(spots, np.array([reading.floor for reading in line], float), **_FLOOR)
    means = np.array([mean_of(reading.scores) for reading in line], float)
    axes.plot(spots + aside, means, color=colour, linestyle=dashes, linewidth=1.2, marker="o", markersize=4)
    for spot, reading in zip(spots + aside, line, strict=True):
        seeds = [measure.value for measure in reading.scores.values()]
        axes.scatter([spot] * len(seeds), seeds, color=colour, marker="x", s=16, linewidths=0.7, alpha=0.7)
        if len(seeds) > 1 and (found := combine([(1, reading.scores)])):
            axes.vlines(spot, *bounds(found, unit), color=colour, linewidth=3.5, alpha=0.3)


def _grid(
    axes: Axes,
    shades: np.ndarray,
    texts: Sequence[Sequence[str]],
    rows: Sequence[str],
    columns: Sequence[str],
) -> None:
    """`shades` run from 0 to 1; NaN leaves a cell empty."""
    axes.pcolormesh(np.ma.masked_invalid(shades), cmap="Blues", vmin=-0.08, vmax=1.1, edgecolors="white")
    for (y, x), shade in np.ndenumerate(shades):
        axes.text(
            x + 0.5, y + 0.5, texts[y][x], ha="center", va="center", color="white" if shade > 0.6 else INK
        )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set(xlim=(0, shades.shape[1]), ylim=(shades.shape[0], 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


@_saved
def probe_heat_map(matrix: Matrix) -> Canvas:
    named = {title: arm for title, arm in zip(matrix.rows, matrix.lineup.arms, strict=True) if arm}
    height = 0.38 * (len(named) + 1)
    canvas = _canvas(height + 0.95, named.values())
    for index, (head, title) in enumerate(HEADS.items()):
        means = [[mean_of(arm.scores(f"{head}/{kind}")) for kind in matrix.kinds] for arm in named.values()]
        means.append([matrix.best_shortcut(kind) for kind in matrix.kinds])
        texts = [["–" if mean is None else f"{mean:.1f}" for mean in row] for row in means]
        axes = _axes(canvas, 1.85 + index * 2.7, 0.65, 2.55, height)
        columns = [_column_name(KINDS.get(kind, name)) for kind, name in matrix.kinds.items()]
        rows = [] if index else [*(_short(name, 24) for name in named), "best shortcut"]
        _grid(axes, np.array(means, dtype=float) / 50 - 1, texts, rows, columns)
        axes.set(title=title.capitalize(), xlabel="Tested on")
    return canvas


def _column_name(kind: str) -> str:
    return "\n".join(textwrap.wrap(kind.replace(" document", " doc."), 8, max_lines=2, placeholder="…"))


def attention_masks(order: Sequence[int]) -> dict[str, np.ndarray]:
    """Who may attend to whom under a factorization order of the positions 1 to n."""
    rank = np.argsort(order)
    return {"Content stream": rank[:, None] >= rank, "Query stream": rank[:, None] > rank}


@_saved
def permutation_masks(order: Sequence[int]) -> Canvas:
    canvas = Canvas(figsize=(WIDTH, 2.6))
    positions = [str(position) for position in sorted(order)]
    for index, (title, mask) in enumerate(attention_masks(order).items()):
        axes = _axes(canvas, 1.5 + index * 2.7, 0.5, 1.8, 1.8)
        _grid(axes, mask * 0.75, mask.astype(int).astype(str).tolist(), positions, positions)
        axes.set(title=title, xlabel="may attend to", ylabel="Position")
    return canvas


@_saved
def loss_against_parameters(lineups: Mapping[str, tuple[Lineup, list[str]]]) -> Canvas:
    canvas = Canvas(figsize=(WIDTH, 3.1))
    share = WIDTH / len(lineups)
    for index, (name, (lineup, places)) in enumerate(lineups.items()):
        axes = _axes(canvas, index * share + 0.75, 0.5, share - 0.95, 2.3)
        for place, arm in zip(places, lineup.arms, strict=True):
            if arm and (size := mean_detail(arm, "parameters")) and (scores := arm.scores("token_loss")):
                losses = [measure.value for measure in scores.values()]
                axes.scatter([size] * len(losses), losses, color=PALETTE[0], s=16, alpha=0.7)
                label = place.partition(": ")[2]
                axes.annotate(label, (size, max(losses)), (0, 5), textcoords="offset points", ha="center")
        axes.margins(0.18)
        axes.set(title=name.replace("-", " ").capitalize(), xlabel="Parameters", ylabel="Cloze loss (nats)")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return canvas
