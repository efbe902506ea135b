"""`study compare`: the report's statistics on a file of scores."""

import argparse
import logging
import math
from pathlib import Path
from typing import Any

from study.cli.common import Command, Output, table

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        help="columns arm, seed and score, and optionally task, example and cluster; or a wide table, with "
        "a column for each task, seed or arm",
    )
    parser.add_argument(
        "--control", required=True, metavar="ARM", help="the arm that the others are set against"
    )
    parser.add_argument(
        "--margin",
        type=_margin,
        help="differences within this are equivalent (default: one point, 0.02 on a loss, or else 2%%)",
    )
    for way in ("lower", "higher"):
        parser.add_argument(
            f"--{way}-is-better",
            nargs="*",
            metavar="TASK",
            help="on these tasks; alone, on all but those that name a known metric",
        )
    for label in ("arm", "seed"):
        parser.add_argument(
            f"--{label}", metavar="COLUMN", help=f"the column of the {label}, if not '{label}'"
        )
    parser.add_argument(
        "--factor",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="settings that make up the change under study",
    )
    parser.add_argument(
        "--skip-missing",
        action="store_true",
        help="runs without a score were never started, and did not fail",
    )
    parser.add_argument("--encoding", default="", help="the file's, such as cp1250 (default: detected)")
    parser.add_argument(
        "--same-scale", action="store_true", help="scores such as 0.9 and 80 are truly on one scale"
    )
    parser.add_argument(
        "--keep-copies", action="store_true", help="seeds with the same scores are truly separate runs"
    )


def run(arguments: argparse.Namespace) -> Output:
    from analysis.scores.columns import Role, role_of
    from analysis.scores.compare import Options, compare_scores
    from analysis.scores.sheet import find_layout
    from study.files.tables import match_columns, read_header, read_rows

    likely = (arguments.arm or "arm", arguments.seed or "seed")
    place, columns = read_header(Path(arguments.file), arguments.encoding, likely)
    given = {label: name for label in ("arm", "seed") if (name := getattr(arguments, label))}
    spelled = match_columns(place, columns, [*given.values(), *arguments.factor])
    is_setting = role_of(likely[0], is_export=False) is not Role.OTHER
    factor = [*arguments.factor, arguments.arm] if is_setting else arguments.factor
    options = Options(
        arguments.control,
        arguments.margin,
        arguments.lower_is_better,
        arguments.higher_is_better,
        factor=[spelled[name] for name in factor],
        skip_missing=arguments.skip_missing,
        same_scale=arguments.same_scale,
        keep_copies=arguments.keep_copies,
    )
    layout = find_layout(place, columns, options.control, {label: spelled[given[label]] for label in given})
    optional = [name for name in layout.optional if name in layout.scores or columns.count(name) == 1]
    rows = read_rows(arguments.file, layout.required, optional, encoding=arguments.encoding)
    found = compare_scores(arguments.file, layout, list(rows), options)
    if arguments.json:
        for caution in _cautions(found):
            log.warning("%s", caution)
    return Output(_text(found, options.margin), found)


def _text(found: list[dict[str, Any]], given_margin: float | None) -> str:
    from analysis.stats.crossed import ASSUMPTION

    header = [
        "task",
        "direction",
        "arm",
        "seeds",
        "mean",
        "control",
        "difference",
        "95% interval",
        "margin",
        "verdict",
    ]
    notes = [
        f"Differences from {found[0]['control']}. Intervals are uncorrected; verdicts are Holm-corrected.",
        ASSUMPTION,
    ]
    if given_margin is None:
        bases = dict.fromkeys(f"{row['margin']:g}, {row['margin_basis']}" for row in found)
        notes.append(f"Default margin: {'; '.join(bases)}. --margin sets another.")
    return "\n".join([table(header, [_line(row) for row in found]), "", *notes, *_cautions(found)])


def _cautions(found: list[dict[str, Any]]) -> list[str]:
    """Each caution once, with the rows that it concerns unless that is all of them."""
    concerned: dict[str, list[str]] = {}
    for row in found:
        for caution in row["cautions"]:
            concerned.setdefault(caution, []).append(f"{row['arm']} on {row['task']}")
    return [
        f"Caution: {caution}" if len(rows) == len(found) else f"Caution ({', '.join(rows)}): {caution}"
        for caution, rows in concerned.items()
    ]


def _line(row: dict[str, Any]) -> list[object]:
    interval = "" if row["low"] is None else f"[{row['low']:+.3g}, {row['high']:+.3g}]"
    verdict = f"{row['verdict']} ({row['reason']})" if row["reason"] else row["verdict"]
    numbers = [f"{row['mean']:.4g}", f"{row['control_mean']:.4g}", f"{row['difference']:+.3g}"]
    task = [row["task"], row["direction"] or "unknown"]
    return [*task, row["arm"], row["seeds"], *numbers, interval, f"{row['margin']:g}", verdict]


def _margin(text: str) -> float:
    try:
        margin = float(text.replace(",", "."))
    except ValueError:
        margin = math.nan
    if not 0 <= margin < math.inf:
        raise argparse.ArgumentTypeError(f"takes a number of at least 0, not '{text}'")
    return margin


COMPARE = Command("study compare scores.csv --control baseline --margin 0.5", add_arguments, run)
