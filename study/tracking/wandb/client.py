"""The calls into the W&B client that make a run, offline or online."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from study.tracking.wandb.account import client_session
from study.tracking.wandb.content import Content, Point, artifact_name, content_of, note_new_blocks, sweep_key
from study.tracking.wandb.link import LONGEST_LABEL, Link

# No host name, paths, packages, git remote, console or system probes: the record holds the provenance.
_DISCREET = {
    "host": "",
    "program": "study",
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "label_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def start_run(link: Link, **settings: Any) -> Any:
    import wandb

    run = wandb.init(
        id=link.id,
        entity=link.entity or None,
        project=link.project,
        name=link.name,
        group=link.group or None,
        job_type=link.job_type,
        tags=[sweep[:LONGEST_LABEL] for sweep in link.sweeps],
        config=link.config,
        allow_val_change=True,
        settings=wandb.Settings(**_DISCREET, **settings),
    )
    sections = {"tokens": ["train", *map(sweep_key, link.sweeps)], "finetune_step": ["finetune"]}
    for axis, prefixes in sections.items():
        run.define_metric(axis, hidden=True)
        for prefix in prefixes:
            run.define_metric(f"{prefix}/*", step_metric=axis, step_sync=False)
    return run


def log_missing_rows(run: Any, history: Sequence[Point]) -> None:
    """A resumed run says that it is at step 0, but drops the steps that the server already has."""
    for step in range(run.step, len(history)):
        run.log(history[step], step=step, commit=True)


def log_numbers(run: Any, content: Content) -> None:
    log_missing_rows(run, content.history)
    run.summary.update(content.summary)


def log_files(run: Any, content: Content) -> list[Any]:
    """Returns the artifacts, which an online run can wait for."""
    import wandb

    for name, rows in content.tables.items():
        run.summary[name] = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
    artifacts = []
    if content.files:
        artifacts.append(records := wandb.Artifact(content.artifact, content.artifact_type))
        for name, data in content.files.items():
            with records.new_file(name, "wb") as file:
                file.write(data)
    if content.weights:
        artifacts.append(
            weights := wandb.Artifact(artifact_name("weights", content.weights.parent.name), "model")
        )
        weights.add_dir(str(content.weights), policy="immutable", skip_cache=True)
    return [run.log_artifact(artifact) for artifact in artifacts]


@contextmanager
def offline_run(folder: Path, link: Link) -> Iterator[Any]:
    """Replaces the folder's offline run, so that there is one, and it is whole.

    `wandb sync` lets each of several pieces with one id overwrite the others.
    """
    for old in [*folder.glob("wandb/offline-run-*"), folder / "wandb" / "data", folder / "wandb" / "cache"]:
        shutil.rmtree(old, ignore_errors=True)
    with client_session(folder / "wandb", "offline"):
        run, status = start_run(link, root_dir=str(folder)), 1
        try:
            yield run
            content = content_of(folder, note_new_blocks(folder))
            log_numbers(run, content)
            log_files(run, content)
            status = int(content.failed)
        finally:
            run.finish(status)


def rewrite_offline_run(folder: Path) -> None:
    with offline_run(folder, note_new_blocks(folder)):
        pass
