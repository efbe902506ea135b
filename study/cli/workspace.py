"""`study init` writes a workspace, and `study dvc` is the steps of its pipeline that are no other command."""

import argparse
import shlex
from pathlib import Path

from study.cli.common import Command, Output
from study.errors import StudyError
from study.launch.carried import RECORDS, WEIGHTS, write_records, write_weights
from study.launch.workspace import (
    has_todays_pipeline,
    is_in_git,
    notice_git,
    upgrade_workspace,
    write_workspace,
)


def _init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="files that are already there are kept")
    parser.add_argument(
        "--upgrade", action="store_true", help="write today's dvc.yaml, and keep the old one beside it"
    )


def _init(arguments: argparse.Namespace) -> Output:
    folder, quoted = arguments.folder, shlex.quote(str(arguments.folder))
    written = upgrade_workspace(folder) if arguments.upgrade else dict.fromkeys(write_workspace(folder))
    kept = {str(path): str(copy) for path, copy in written.items() if copy}
    lines = [f"Wrote {len(written)} files. Next: cd {quoted} && dvc repro"]
    lines += [f"The old {path} is kept as {copy}." for path, copy in kept.items()]
    if kept:
        lines.append("If you had edited the pipeline, make those edits again in the new one.")
    if not has_todays_pipeline(folder):
        lines.append(f"Its dvc.yaml was kept, and differs from today's. See `study init --upgrade {quoted}`.")
    elif not is_in_git(folder):
        lines.append("Git does not keep this folder's dvc.lock. To share or compare results, `git init` it.")
    return Output("\n".join(lines), {"folder": str(folder), "written": list(map(str, written)), "kept": kept})


def _dvc_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        choices=("inputs", "records", "weights"),
        help="`dvc repro` runs the first two; `weights` copies runs' weights to weights/",
    )
    parser.add_argument("runs", nargs="*", metavar="RUN", help="whose weights; default: every sweep's")


def _dvc(arguments: argparse.Namespace) -> Output:
    if arguments.what == "weights":
        runs = [run.name for run in write_weights(arguments.runs)]
        return Output(f"Copied the weights of {len(runs):,} runs. Next: dvc add {WEIGHTS}", {"runs": runs})
    if arguments.runs:
        raise StudyError(f"`study dvc {arguments.what}` takes no runs; only `study dvc weights` does.")
    if arguments.what == "records":
        count = write_records()
        return Output(f"{RECORDS}/ holds {count:,} records, for `dvc push`.", {"records": count})
    from study.launch.inputs import write_inputs

    notice_git()
    changed = list(map(str, write_inputs()))
    text = f"Changed: {', '.join(changed)}." if changed else "The hashes of the inputs are up to date."
    return Output(text, {"changed": changed})


INIT = Command("study init my-study && cd my-study && dvc repro", _init_arguments, _init)
DVC = Command("study dvc weights && dvc add weights", _dvc_arguments, _dvc)
