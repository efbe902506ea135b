"""`study dashboard`: the live page, the W&B workspace, or the offline runs in a terminal."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from analysis.sweeps import read_sweeps
from study.cli.common import Command, Output, add_settings, config_from
from study.errors import StudyError
from study.launch.sweep_files import find_sweep, read_sweep

PORT = 8642


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--serve", action="store_true", help="show the report and the runs live, on this machine alone"
    )
    parser.add_argument(
        "--port", type=_port, metavar="N", help=f"for --serve (default: {PORT}; 0 takes a free one)"
    )
    parser.add_argument("--local", action="store_true", help="open the offline runs even when logged in")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    if arguments.serve and (arguments.local or arguments.set):
        raise StudyError(
            "--serve shows this folder's records as they are, and takes neither --local nor --set."
        )
    if arguments.serve:
        return _serve(PORT if arguments.port is None else arguments.port, as_json=arguments.json)
    if arguments.port is not None:
        raise StudyError("--port is for the live page. Add --serve.")
    return _in_wandb(arguments)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"takes a number from 0 to 65535, not '{text}'")
    return int(text)


def _serve(port: int, *, as_json: bool) -> Output:
    from study.dashboard import DashboardServer
    from study.launch.carried import INDEX, RECORDS
    from study.records import RUNS

    only_pulled = INDEX.exists() and not RUNS.exists()
    with (
        DashboardServer(RECORDS.absolute() if only_pulled else Path.cwd(), port) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        said = f"The dashboard is at {server.url} (Ctrl-C stops it)."
        print(json.dumps({"url": server.url}) if as_json else said, file=sys.__stdout__, flush=True)
        server.serve_forever()
    return Output("", [], json_lines=True)


def _in_wandb(arguments: argparse.Namespace) -> Output:
    from study.tracking.wandb.account import check_destination, mode
    from study.tracking.wandb.dashboard import save_workspace

    config = config_from(arguments)
    if arguments.local or mode() != "online":
        return _show_offline(interactive=not arguments.json and sys.stdin.isatty() and sys.stderr.isatty())
    check_destination(config.wandb)
    sweeps = [manifest.name for manifest in read_sweeps()]
    sweeps = sweeps or [read_sweep(find_sweep(name)).name for name in config.sweeps]
    url = save_workspace(config.wandb, sweeps)
    return Output(f"The workspace is at {url}", {"url": url, "sweeps": sweeps})


def _show_offline(*, interactive: bool) -> Output:
    from study.tracking.wandb.dashboard import GATHERED, gather_offline_runs, open_viewer

    if not (count := gather_offline_runs()):
        raise StudyError("there are no W&B runs in this folder yet. `study sweep` makes them.")
    data = {"url": None, "folder": str(GATHERED), "runs": count}
    if interactive:
        return Output("", data, status=open_viewer())
    return Output(f"{count} offline runs. In a terminal, `wandb leet {GATHERED}` opens them.", data)


DASHBOARD = Command("study dashboard --serve", add_arguments, run)
