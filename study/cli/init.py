import argparse
import shlex
from pathlib import Path

from study.cli.common import Output
from study.launch.workspace import write_workspace

EXAMPLE = "study init my-study && cd my-study && dvc repro"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="files that are already there are kept")


def run(arguments: argparse.Namespace) -> Output:
    written = write_workspace(arguments.folder)
    text = f"Wrote {len(written)} files. Next: cd {shlex.quote(str(arguments.folder))} && dvc repro"
    return Output(text, {"folder": str(arguments.folder), "written": list(map(str, written))})
