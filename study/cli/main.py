"""Parses the command line, imports only the subcommand asked for, and turns errors into messages."""

import argparse
import contextlib
import errno
import importlib
import io
import json
import logging
import os
import sys
from collections.abc import Sequence

from study.errors import StudyError

# Each command's module in this package, and its summary. The module holds it under its name in capitals.
COMMANDS = {
    "init": ("setup", "Write a workspace: sweeps, params.yaml and dvc.yaml"),
    "settings": ("settings", "List the settings, with their values here"),
    "doctor": ("setup", "Say what this machine will train on, and check that it can"),
    "prepare": ("prepare", "Read, split and tokenize the corpus"),
    "samples": ("samples", "Show training examples exactly as the model gets them"),
    "audit": ("probe", "Score the shortcuts that solve a pair task without understanding"),
    "plan": ("plan", "Check a sweep; show its arms, its cost and what is already done"),
    "sweep": ("sweep", "Run what is missing from sweeps"),
    "train": ("train", "Pretrain, probe and fine-tune one run, resuming if it was interrupted"),
    "probe": ("probe", "Probe a run or a transformers model for topic and order"),
    "released": ("probe", "Probe the released BERT and ALBERT checkpoints"),
    "finetune": ("finetune", "Fine-tune and score a model on a task"),
    "score": ("finetune", "Score a file of predictions"),
    "tune": ("tune", "Search settings with the same budget for every arm"),
    "status": ("runs", "Show the state, step and loss of each run"),
    "clean": ("runs", "List what can be removed to free space, and remove it on request"),
    "dashboard": ("runs", "Watch the runs in a browser, or save the W&B workspace"),
    "sync": ("share", "Upload offline runs to W&B"),
    "compare": ("compare", "Run the study's statistics on any file of scores"),
    "report": ("report", "Write tables, figures and the page from run records"),
    "publish": ("share", "Copy the records, without weights or text, to a folder that can be shared"),
    "dvc": ("setup", "Steps of the DVC pipeline, and weights for its remote"),
    "export": ("share", "Write a folder that transformers loads"),
    "bench": ("bench", "Measure speed and memory beside the peers"),
}
QUIET_LIBRARIES = {
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # otherwise datasets contacts the Hub even for local files
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}


class _ShowVersion(argparse.Action):
    """Prints the release. argparse's own action would look it up before every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        print(f"study {metadata.version('encoder-ablation-study')}")
        parser.exit()


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="study",
        description="What does a pretraining objective really teach? One encoder, one factor at a time.",
        epilog="example: study sweep pair-objective && study report",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the release, and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=f"{summary}.")
        if name == chosen:
            command = getattr(importlib.import_module(f"study.cli.{module}"), name.upper())
            command.add_arguments(subparser)
            subparser.add_argument("--json", action="store_true", help="print JSON, and nothing else")
            subparser.epilog = f"example: {command.example}"
            subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    for name, value in QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    arguments = build_parser(argv[0] if argv else None).parse_args(argv)
    from study import registry  # not before --help has had its turn
    from study.cli.common import in_workspace
    from study.launch.carried import take_in
    from study.launch.workers import log_to_standard_error

    log_to_standard_error()
    try:
        # Libraries print as they please; standard output is for the result alone.
        with contextlib.redirect_stdout(sys.stderr), in_workspace(arguments):
            if not getattr(arguments, "serve", False):  # the live page only reads
                take_in()
            for stray in registry.strays():
                logging.getLogger(__name__).warning(stray)
            output = arguments.run(arguments)
        if arguments.json:
            for item in output.data if output.json_lines else [output.data]:
                print(json.dumps(item, ensure_ascii=False))
        elif output.text:
            print(output.text)
        sys.stdout.flush()
    except StudyError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _fail(f"{error}. Free some space (`study clean`) and run the command again.", 2)
        return _fail(f"{error}.", 2)
    except KeyboardInterrupt:
        return _fail("interrupted. The same command resumes.", 130)
    except Exception as error:
        if in_a_plugin := registry.blame(error):
            return _fail(in_a_plugin, 2)
        raise
    return int(output.status)


def _fail(message: str, status: int) -> int:
    print(f"study: {message}", file=sys.stderr)
    return status
