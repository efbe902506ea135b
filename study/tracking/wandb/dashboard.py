"""The W&B workspace, with a section for each sweep; and the terminal viewer for those without an account."""

import contextlib
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from analysis.choices import read_choices, with_titles
from analysis.records import FORMAT_VERSION, read_json
from analysis.report.answers import answer, question
from analysis.report.markdown import escape, paragraph
from analysis.results import judge_study
from analysis.sweeps import Sweep, load_study, manifest_files, read_manifest, read_sweeps
from study.config.schema import WandbSettings
from study.errors import StudyError
from study.files.atomic import Busy, locked, write_json
from study.files.yaml_files import read_yaml
from study.records import manifest_path
from study.tracking.wandb.account import (
    TRACKING,
    client_environment,
    client_session,
    destination,
    reason,
    scratch_folder,
)
from study.tracking.wandb.content import pretraining_points, read_link, scores_in, sweep_key
from study.tracking.wandb.sync import logged_runs, rewrite_offline_run

SAVED_VIEWS = TRACKING / "workspaces.json"
GATHERED = TRACKING / "offline"
LONGEST_ARM = 22  # the viewer's list shows 34 characters, and the seed must be among them
_CURVES = {
    "validation_token_loss": "Token loss on the common cloze set (validation)",
    "token_loss": "Training loss (not comparable between formats or objectives)",
    "pair_accuracy": "Accuracy on the arm's own training pairs",
}


def build_workspace(entity: str, project: str, sweeps: Sequence[str]) -> Any:
    import wandb_workspaces.workspaces as workspaces

    said = _headlines()
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Encoder ablation study",
        sections=[
            workspaces.Section(name=name, panels=_panels(name, said.get(name)), is_open=True)
            for name in sweeps
        ],
        settings=workspaces.WorkspaceSettings(max_runs=100),
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Metric("Group")],
            filters="Metric('JobType') != 'copy'",  # it would count its seed twice
        ),
    )


def save_workspace(settings: WandbSettings, sweeps: Sequence[str]) -> str:
    """Saves the workspace in W&B, in place of the one saved before, and returns its address.

    Its answers and its choice of panels are fixed when it is saved; only the panels' data stay live.
    """
    known = read_json(SAVED_VIEWS)["views"] if SAVED_VIEWS.exists() else {}
    entity, project = destination(settings)
    with scratch_folder() as scratch, client_session(Path(scratch), "online"):
        import wandb

        try:
            entity = entity or wandb.Api().default_entity
            workspace = build_workspace(entity, project, sweeps)
            _reuse_view(workspace, known.get(f"{entity}/{project}"))
            url = str(workspace.save().url)
        except Exception as error:
            raise StudyError(f"W&B did not save the workspace of {project}: {reason(error)}.") from None
    write_json(SAVED_VIEWS, {"format_version": FORMAT_VERSION, "views": known | {f"{entity}/{project}": url}})
    return url


def gather_offline_runs() -> int:
    """Links every offline run into one folder for the viewer, and returns their number.

    Those that were cleaned away or killed are first written again. The viewer lists a run by its folder's
    name, which must start with `run-` and end as the client's own names do.
    """
    shutil.rmtree(GATHERED, ignore_errors=True)
    count, labels = 0, _labels()
    for folder in logged_runs():
        if not _offline_files(folder):
            with contextlib.suppress(Busy), locked(folder, wait=False):
                rewrite_offline_run(folder)
        for file in _offline_files(folder):
            label = re.sub(r"[^\w.,+=()… -]", "-", labels.get(folder) or _label_outside_sweeps(folder))
            (named := GATHERED / f"run-{label} {file.parent.name}").mkdir(parents=True)
            (named / file.name).symlink_to(file.resolve())
            count += 1
    return count


def open_viewer() -> int:
    command = [sys.executable, "-P", "-m", "wandb", "leet", "run", str(GATHERED)]
    environment = client_environment(TRACKING) | {"WANDB_MODE": "offline"}
    return subprocess.run(command, env=environment, check=False).returncode


def _labels() -> dict[Path, str]:
    """Each run's label by its folder, from the first sweep that lists it."""
    labels: dict[Path, str] = {}
    for manifest in read_sweeps(skip_damaged=True):
        for name, _, run in manifest.named_runs():
            label = f"{_shortened(name)} seed {run.seed} ({_shortened(manifest.name)})"
            labels.setdefault(Path(run.folder), label)
    return labels


def _label_outside_sweeps(folder: Path) -> str:
    link = read_link(folder)
    return f"{_shortened(link.group)} seed {link.config.get('seed')}"


def _shortened(name: str) -> str:
    """Cuts a long name in the middle, since the arms of a factorial differ at both ends."""
    half = LONGEST_ARM // 2
    return name if len(name) <= LONGEST_ARM else f"{name[: half - 1]}…{name[-half:]}"


def _headlines() -> dict[str, str]:
    """Each sweep's question and the report's answer, or its reason for refusing one, as Markdown."""
    if not manifest_files():
        return {}
    study, choices = load_study(Path()), read_choices(Path(), read_yaml)
    study.sweeps[:] = [with_titles(sweep, choices) for sweep in study.sweeps]
    answers = {found.sweep.name: " ".join(answer(found)) for found in judge_study(study)} | study.refused
    return {
        sweep.name: f"### {escape(question(sweep))}\n\n{paragraph(answers[sweep.name])}"
        for sweep in study.sweeps
    }


def _panels(sweep: str, headline: str | None) -> list[Any]:
    import wandb_workspaces.reports.v2 as panels

    key = sweep_key(sweep)
    by_arm = {"groupby": "arm", "groupby_aggfunc": "mean", "groupby_rangefunc": "minmax", "aggregate": True}
    curves = [
        panels.LinePlot(title=title, x="tokens", y=[f"{key}/{name}"], **by_arm)
        for name, title in _curves(sweep).items()
    ]
    speed = panels.BarPlot(
        title="Non-padding tokens a second", metrics=[f"{key}/tokens_per_second"], **by_arm
    )
    opening = [panels.MarkdownPanel(markdown=headline)] if headline else []
    return [*opening, *curves, panels.WeavePanelSummaryTable(table_name=f"{key}/comparison"), speed]


def _curves(sweep: str) -> dict[str, str]:
    """The titles, by name, of the curves that a sweep has logged. An arm yet to begin has the usual ones."""
    manifest = read_manifest(path) if (path := manifest_path(sweep)).exists() else None
    if not isinstance(manifest, Sweep):
        return _CURVES
    names: set[str] = set()
    for arm in manifest.arms:
        points = (point for run in arm.runs for point in pretraining_points(Path(run.folder)))
        names.update({name for point in points for name in scores_in(point)} or _CURVES)
    own = {name: name.replace("_", " ").capitalize() for name in sorted(names - _CURVES.keys())}
    return {name: title for name, title in _CURVES.items() if name in names} | own


def _reuse_view(workspace: Any, url: str | None) -> None:
    with contextlib.suppress(ValueError):  # it was deleted in the browser
        if url:
            saved = type(workspace).from_url(url)
            workspace._internal_name, workspace._internal_id = saved._internal_name, saved._internal_id


def _offline_files(folder: Path) -> list[Path]:
    """The client's files of a run, without the 7-byte header that a kill before the first flush leaves."""
    return [file for file in folder.glob("wandb/offline-run-*/*.wandb") if file.stat().st_size > 7]
