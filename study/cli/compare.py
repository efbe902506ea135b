"""`study compare`: the report's statistics on a file of scores."""

import argparse
import math
from typing import Any

from study.cli.common import Output, table

EXAMPLE = "study compare scores.csv --control baseline --margin 0.5"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="columns arm, seed, task, example and score, and optionally cluster")
    parser.add_argument(
        "--control", required=True, metavar="ARM", help="the arm that the others are set against"
    )
    parser.add_argument(
        "--margin",
        type=_margin,
        help="differences within this are equivalent (default: 1, or 0.01 on a task scored from 0 to 1)",
    )
    parser.add_argument(
        "--lower-is-better",
        nargs="*",
        metavar="TASK",
        help="for losses and error rates; alone, on every task",
    )


def run(arguments: argparse.Namespace) -> Output:
    from analysis.scores import COLUMNS, compare_scores
    from study.files.tables import read_rows

    rows = ((row.place, row.values) for row in read_rows(arguments.file, COLUMNS, ["cluster"]))
    found = compare_scores(
        rows, arguments.file, arguments.control, arguments.margin, arguments.lower_is_better
    )
    header = ["task", "arm", "seeds", "mean", "control", "difference", "95% interval", "margin", "verdict"]
    note = f"Differences from {found[0]['control']}. Intervals are uncorrected; verdicts are Holm-corrected."
    return Output(f"{table(header, [_line(row) for row in found])}\n\n{note}", found)


def _line(row: dict[str, Any]) -> list[object]:
    interval = "" if row["low"] is None else f"[{row['low']:+.3g}, {row['high']:+.3g}]"
    verdict = f"{row['verdict']} ({row['reason']})" if row["reason"] else row["verdict"]
    numbers = [f"{row['mean']:.4g}", f"{row['control_mean']:.4g}", f"{row['difference']:+.3g}"]
    return [row["task"], row["arm"], row["seeds"], *numbers, interval, f"{row['margin']:g}", verdict]


def _margin(text: str) -> float:
    try:
        margin = float(text.replace(",", "."))
    except ValueError:
        margin = math.nan
    if not 0 <= margin < math.inf:
        raise argparse.ArgumentTypeError(f"takes a number of at least 0, not '{text}'")
    return margin
