"""study export: write a run as a folder that transformers loads."""

import argparse
from pathlib import Path

from study.cli.common import Output
from study.errors import StudyError
from study.records import find_run

EXAMPLE = "study export runs/0123456789ab-01234567 my-encoder"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="RUN", help="a run's folder, or the start of its name")
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")


def run(arguments: argparse.Namespace) -> Output:
    source, target = find_run(arguments.name), arguments.folder.expanduser()
    if source is None:
        raise StudyError(f"'{arguments.name}' is not a finished run. `study status` lists the runs.")
    if (target.exists() or target.is_symlink()) and not (target.is_dir() and not any(target.iterdir())):
        raise StudyError(f"{target} exists and is not an empty folder. An export never overwrites anything.")

    from study.export.folder import export

    done = export(source, target)
    option = ", trust_remote_code=True" * done["trust_remote_code"]
    text = (
        f"Wrote {target} as {done['class']}. "
        f"Its outputs are within {done['largest_difference']:.1g} of the run's.\n"
        f"Load it with transformers.AutoModel.from_pretrained({str(target)!r}{option})."
    )
    return Output(text, done)
