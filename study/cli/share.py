"""The commands that give results to others: `study export`, `study publish` and `study sync`."""

import argparse
import logging
from pathlib import Path

from analysis.sweeps import read_sweeps
from study.cli.common import Command, Output, add_settings, config_from
from study.errors import StudyError
from study.launch.present import as_of_now
from study.records import find_run
from study.tracking.publish import publish
from study.tracking.wandb.account import check_destination, require_login
from study.tracking.wandb.sync import sync

log = logging.getLogger(__name__)


def export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="RUN", help="a run's folder, or the start of its name")
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")


def run_export(arguments: argparse.Namespace) -> Output:
    source, target = find_run(arguments.name), arguments.folder.expanduser()
    if source is None:
        raise StudyError(f"'{arguments.name}' is not a finished run. `study status` lists the runs.")
    if (target.exists() or target.is_symlink()) and not (target.is_dir() and not any(target.iterdir())):
        raise StudyError(f"{target} exists and is not an empty folder. An export never overwrites anything.")

    from study.export.folder import export

    done = export(source, target)
    option = ", trust_remote_code=True" if done["trust_remote_code"] else ""
    text = (
        f"Wrote {target} as {done['class']}. "
        f"Its outputs are within {done['largest_difference']:.1g} of the run's.\n"
        f"Load it with transformers.AutoModel.from_pretrained({str(target)!r}{option})."
    )
    return Output(text, done)


def publish_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new folder, or one published before")


def run_publish(arguments: argparse.Namespace) -> Output:
    target = arguments.folder.expanduser()
    done = publish(target, as_of_now())
    text = f"Wrote {done['records']:,} records ({done['bytes'] / 1e6:.1f} MB) to {target}."
    if done["missing"]:
        text += f" Another {done['missing']:,} have not been run yet."
    return Output(text, done)


def sync_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="also check earlier uploads, and restore deleted runs"
    )
    add_settings(parser)


def run_sync(arguments: argparse.Namespace) -> Output:
    settings = config_from(arguments).wandb
    check_destination(settings)
    require_login("`study sync`")
    outdated = {sweep.name: sweep.outdated for sweep in map(as_of_now(), read_sweeps())}
    synced = sync(settings, outdated, everything=arguments.all)
    uploaded, busy = list(map(str, synced.uploaded)), list(map(str, synced.busy))
    failed = {str(folder): failure.message for folder, failure in synced.failed.items()}
    for folder, message in failed.items():
        log.error("%s was not uploaded: %s.", folder, message)
    if uploaded or busy or failed:
        states = {"uploaded": len(uploaded), "still running": len(busy), "failed": len(failed)}
        text = f"W&B runs: {', '.join(f'{count} {state}' for state, count in states.items() if count)}."
    else:
        text = "There is nothing new to upload. --all restores runs deleted in W&B."
    return Output(text, {"uploaded": uploaded, "busy": busy, "failed": failed}, status=1 if failed else 0)


EXPORT = Command("study export runs/0123456789ab-01234567 my-encoder", export_arguments, run_export)
PUBLISH = Command(
    "study publish ../shared-results && study report ../shared-results", publish_arguments, run_publish
)
SYNC = Command("study sync --set wandb.entity=my-team", sync_arguments, run_sync)
