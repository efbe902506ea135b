import argparse
import sys

from analysis.manifests import sweep_manifests
from study.cli.common import Output, add_settings, config_from
from study.errors import StudyError
from study.launch.sweeps import find_sweep, read_sweep
from study.tracking.wandb.account import check_destination, mode
from study.tracking.wandb.dashboard import GATHERED, gather_offline_runs, open_viewer, save_workspace

EXAMPLE = "study dashboard --set wandb.entity=my-team"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--local", action="store_true", help="open the offline runs even when logged in")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    if arguments.local or mode() != "online":
        return _show_offline(interactive=not arguments.json and sys.stdin.isatty() and sys.stderr.isatty())
    check_destination(config.wandb)
    sweeps = [manifest.name for manifest in sweep_manifests()]
    sweeps = sweeps or [read_sweep(find_sweep(name)).name for name in config.sweeps]
    url = save_workspace(config.wandb, sweeps)
    return Output(f"The workspace is at {url}", {"url": url, "sweeps": sweeps})


def _show_offline(*, interactive: bool) -> Output:
    if not (count := gather_offline_runs()):
        raise StudyError("there are no W&B runs in this folder yet. `study sweep` makes them.")
    data = {"url": None, "folder": str(GATHERED), "runs": count}
    if interactive:
        return Output("", data, status=open_viewer())
    return Output(f"{count} offline runs. In a terminal, `wandb leet {GATHERED}` opens them.", data)
