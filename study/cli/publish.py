"""study publish: copy the records to a folder that can be committed or shared."""

import argparse
from pathlib import Path

from study.cli.common import Output
from study.tracking.publish import publish

EXAMPLE = "study publish ../shared-results && study report ../shared-results"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new folder, or one published before")


def run(arguments: argparse.Namespace) -> Output:
    target = arguments.folder.expanduser()
    done = publish(target)
    text = f"Wrote {done['records']:,} records ({done['bytes'] / 1e6:.1f} MB) to {target}."
    if done["missing"]:
        text += f" Another {done['missing']:,} have not been run yet."
    return Output(text, done)
