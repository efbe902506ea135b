import argparse
import dataclasses
import logging

from study.cli.common import Output, add_settings, config_from
from study.tracking.wandb.account import check_destination, require_login
from study.tracking.wandb.sync import sync

EXAMPLE = "study sync --set wandb.entity=my-team"
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help="also check earlier uploads, and restore deleted runs"
    )
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    settings = config_from(arguments).wandb
    check_destination(settings)
    require_login("`study sync`")
    synced = sync(settings, everything=arguments.all)
    for folder, error in synced.failed.items():
        log.error("%s was not uploaded: %s.", folder, error)
    counts = {"uploaded": synced.uploaded, "still running": synced.busy, "failed": synced.failed}
    text = ", ".join(f"{len(folders)} {word}" for word, folders in counts.items() if folders)
    return Output(
        f"W&B runs: {text}."
        if text
        else "There is nothing new to upload. --all restores runs deleted in W&B.",
        dataclasses.asdict(synced),
        status=1 if synced.failed else 0,
    )
