"""What the subcommands share."""

import argparse
import contextlib
import glob
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.config.resolve import PARAMS_FILE, read_overrides, read_params, resolve
from study.config.schema import Config

_OF_A_WORKSPACE = ("sweeps", "plugins", "manifests", "corpora", "runs")


@dataclass(frozen=True)
class Output:
    text: str
    data: Any = None  # printed instead of the text under --json
    status: int = 0
    json_lines: bool = False


@dataclass(frozen=True)
class Command:
    """A subcommand. `main.COMMANDS` says which module holds it."""

    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], Output]


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a setting of params.yaml or the scale; repeats",
    )


def add_sweeps(parser: argparse.ArgumentParser, at_once: str = "runs") -> None:
    """The arguments of a command that works through sweeps."""
    parser.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="files or names; default: those in params.yaml"
    )
    parser.add_argument(
        "--workers", type=positive, metavar="N", help=f"{at_once} at once; default: fill the machine"
    )
    add_settings(parser)


def config_from(arguments: argparse.Namespace) -> Config:
    return resolve(read_params(), read_overrides(arguments.set))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"takes a whole number of at least 1, not '{text}'")
    return int(text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns for a terminal. A cell is never wrapped, cut or read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid, console = Table.grid(padding=(0, 2)), Console(width=sys.maxsize, color_system=None)
    for row in (header, *rows):
        grid.add_row(*(Text(str(cell)) for cell in row))
    return "\n".join(
        "".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False)
    )


@contextlib.contextmanager
def in_workspace(arguments: argparse.Namespace) -> Iterator[None]:
    """From a folder inside a workspace, work in the workspace, as git does. Paths keep their meaning."""
    root = None if arguments.command in ("init", "compare") else _workspace_above()
    if root is None:
        yield
        return

    def moved(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(moved, given))
        if isinstance(given, Path):
            return Path(os.path.relpath(given.expanduser(), root))
        if isinstance(given, str) and glob.glob(given):  # noqa: PTH207
            return str(moved(Path(given)))
        return given

    for name, given in vars(arguments).items():
        if name == "set":
            parts = (each.partition("=") for each in given)
            arguments.set = [key + equals + moved(value) for key, equals, value in parts]
        elif name != "command":
            setattr(arguments, name, moved(given))
    logging.getLogger(__name__).info("Working in the workspace above, %s.", root)
    with contextlib.chdir(root):
        yield


def _workspace_above() -> Path | None:
    """The nearest workspace that holds the current folder, unless that is one itself."""

    def has_work(folder: Path) -> bool:
        return any((folder / name).exists() for name in _OF_A_WORKSPACE)

    if PARAMS_FILE.exists() or has_work(Path()):
        return None
    return next((up for up in Path.cwd().parents if (up / PARAMS_FILE).exists() and has_work(up)), None)
