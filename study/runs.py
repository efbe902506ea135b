"""From a config to its run: the steps that it asks for, and where their records belong."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from study import registry
from study.config.identity import PRETRAINING_SECTIONS, canonical, identity
from study.config.resolve import parse_settings, resolve
from study.config.rules import SHAPE_SETTINGS
from study.config.schema import Config, values_of
from study.corpus.store import Corpus
from study.files.atomic import write_json
from study.files.text import file_digest
from study.probes.identity import probe_settings
from study.records import (
    FORMAT_VERSION,
    PRETRAIN_RECORD,
    RUNS,
    Step,
    StepResult,
    find_run,
    has_weights,
    read_record,
)
from study.tasks.catalog import task_settings
from study.versions import VERSIONS, plugin_hash, task_plugin_version

CONFIG_FILE = "config.json"
SHORTCUTS = RUNS / "shortcuts"


@dataclass(frozen=True)
class PlannedRun:
    config: Config
    folder: Path
    pretrain: Step
    probe: Step | None
    shortcuts: Step | None
    tasks: Mapping[str, Step]

    def steps(self) -> Iterator[Step]:
        return filter(None, (self.pretrain, self.probe, self.shortcuts, *self.tasks.values()))

    def is_stale(self) -> bool:
        """Whether `runtime.keep_stale` kept a record that older code made."""
        return any(step.code != current_code(step.kind, step.name) for step in self.steps())


@dataclass
class Job:
    """All the work in one run's folder."""

    name: str  # for messages
    runs: list[PlannedRun]  # one pretraining; sweeps may ask for different probes and tasks on it
    sweeps: list[str] = field(default_factory=list)

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def folder(self) -> Path:
        return self.runs[0].folder

    def steps(self) -> list[tuple[PlannedRun, Step]]:
        """Each step once, the pretraining first."""
        return list({step.path: (run, step) for run in self.runs for step in run.steps()}.values())

    def missing(self) -> list[tuple[PlannedRun, Step]]:
        return [(run, step) for run, step in self.steps() if not step.is_done()]

    def work_left(self) -> list[tuple[PlannedRun, Step]]:
        """The missing steps, after a finished pretraining if they need its weights and those are gone."""
        missing, first = self.missing(), self.runs[0]
        needs_weights = any(step.kind in ("probe", "task") for _, step in missing)
        if needs_weights and first.pretrain.is_done() and not has_weights(self.folder):
            return [(first, first.pretrain), *missing]
        return missing


def plan_run(config: Config, corpus: Corpus) -> PlannedRun:
    settings = canonical(config) | {
        "corpus.digest": corpus.digest,
        "corpus.tokenizer_digest": corpus.tokenizer_digest,
        "model.init": _by_content(config.model.init),
    }
    if settings["input.paragraphs"] not in (None, "ignored"):
        settings["corpus.paragraph_digest"] = corpus.paragraph_digest
    for key, kind in (("objective.token", "objectives"), ("input.format", "formats")):
        settings[key] = _with_plugin_code(kind, settings[key])
    pretrain = _step(
        "pretrain", "pretrain", settings, config, RUNS, f"{{identity}}-{{code}}/{PRETRAIN_RECORD}"
    )
    folder, probed = pretrain.path.parent, config.probe.boundaries > 0
    return PlannedRun(
        config,
        folder,
        pretrain,
        probe=probe_step(folder, config, corpus) if probed else None,
        shortcuts=shortcuts_step(config, corpus) if probed else None,
        tasks={name: task_step(folder, config, name) for name in config.finetune.tasks},
    )


def probe_step(folder: Path, config: Config, corpus: Corpus) -> Step:
    return _step(
        "probe", "probe", probe_settings(config, corpus), config, folder, "probe-{identity}-{code}.json"
    )


def shortcuts_step(config: Config, corpus: Corpus) -> Step:
    settings = probe_settings(config, corpus) | {"probe.interventions": None}
    return _step("shortcuts", "shortcuts", settings, config, SHORTCUTS, "shortcuts-{identity}-{code}.json")


def task_step(folder: Path, config: Config, name: str) -> Step:
    settings = task_settings(config, name) | {"seed": config.seed}
    return _step("task", name, settings, config, folder, f"task-{name}-{{identity}}-{{code}}.json")


def model_folder(name: str) -> Path:
    """Where the records about a model go: its run's folder, or one named after a foreign checkpoint."""
    return find_run(name) or RUNS / f"model-{identity({'model': _by_content(name)})}"


def record_task(model_name: str, config: Config, task: str, result: StepResult, seconds: float) -> Path:
    step = task_step(model_folder(model_name), config, task)
    step.record(result, seconds)
    return step.path


def save_config(run: PlannedRun) -> None:
    """Unlike a record, this holds paths, so that `study probe RUN` finds the run's corpus again."""
    sections = ("scale", "seed", "corpus.", *PRETRAINING_SECTIONS)
    values = {key: value for key, value in values_of(run.config).items() if key.startswith(sections)}
    if run.config.model.init:
        values = {key: value for key, value in values.items() if key not in SHAPE_SETTINGS}
    write_json(run.folder / CONFIG_FILE, {"format_version": FORMAT_VERSION, "settings": values}, indent=2)


def config_for_model(model_name: str, params: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """For a run of ours, the settings that it was trained with stand between params.yaml and --set."""
    run = find_run(model_name)
    if run is None or not (run / CONFIG_FILE).exists():
        return resolve(params, overrides)
    stored = parse_settings(read_record(run / CONFIG_FILE)["settings"].items(), str(run / CONFIG_FILE))
    # How the run was spread over devices does not matter here, and must not clash with its settings.
    return resolve(
        params, {"runtime.devices": 1, "runtime.nodes": 1, "runtime.accumulate": 1}, stored, overrides
    )


def _step(kind: str, name: str, settings: dict[str, Any], config: Config, folder: Path, pattern: str) -> Step:
    key = identity(settings)

    def made_by(code: str) -> Step:
        return Step(kind, name, settings, key, code, folder / pattern.format(identity=key, code=code))

    current = made_by(current_code(kind, name))
    if not config.runtime.keep_stale or current.is_done():
        return current
    paths = sorted(
        folder.glob(pattern.format(identity=key, code="*")), key=lambda path: -path.stat().st_mtime
    )
    older = (made_by(re.findall(rf"{key}-(\w+)", str(path))[-1]) for path in paths)
    return next((step for step in older if step.is_done()), current)


def current_code(kind: str, name: str) -> str:
    plugin = registry.plugin_files("tasks").get(name) if kind == "task" else None
    return task_plugin_version(plugin) if plugin else VERSIONS[kind]


def _with_plugin_code(kind: str, name: str | None) -> str | None:
    """A plugin's code counts as its arm's setting, so that adding or editing one leaves other arms alone."""
    path = registry.plugin_files(kind).get(name or "")
    return f"{name}@{plugin_hash(path)}" if path else name


def _by_content(name: str) -> str:
    return f"folder with content {file_digest(Path(name))}" if name and Path(name).is_dir() else name
