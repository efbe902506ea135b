"""What the subcommands share. Each has EXAMPLE, `add_arguments(parser)` and `run(arguments) -> Output`."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from study.config.resolve import read_overrides, read_params, resolve
from study.config.schema import Config


@dataclass(frozen=True)
class Output:
    text: str
    data: Any = None  # printed instead of the text under --json
    status: int = 0
    json_lines: bool = False


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a setting of params.yaml or the scale; repeats",
    )


def config_from(arguments: argparse.Namespace) -> Config:
    return resolve(read_params(), read_overrides(arguments.set))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"takes a whole number of at least 1, not '{text}'")
    return int(text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns for a terminal."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
