"""From a config to its run: the steps that it asks for, and where their records belong."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from analysis.absent import ABSENT, FILLED_IN, SHAPES
from analysis.measures import undated
from analysis.records import FORMAT_VERSION, read_json
from study import registry
from study.config.identity import (
    PRETRAINING_SECTIONS,
    canonical,
    components,
    identity,
    methods,
)
from study.config.resolve import parse_settings, resolve
from study.config.rules import SHAPE_SETTINGS
from study.config.schema import PAIR_PROBE, Config, values_of
from study.corpus.store import Corpus
from study.files.atomic import write_json
from study.formats.batches import branch_step, text_seed
from study.probes.base import make_probe
from study.probes.during_training import snapshot_settings
from study.reads import Digests, Reading, content_digest
from study.records import PRETRAIN_RECORD, RUNS, Step, StepResult, brief_record, digest, find_run, has_weights
from study.starts import by_content, config_file
from study.tasks.catalog import hub_commits
from study.tasks.splits import task_identity
from study.training.budget import within_budget
from study.training.checkpoints import (
    CHECKPOINTS,
    TRUNKS,
    checkpoint_path,
    reading_of,
    weights_for,
)
from study.versions import VERSIONS, plugin_hash

CONFIG_FILE = "config.json"
SHORTCUTS = RUNS / "shortcuts"


@dataclass(frozen=True)
class PlannedRun:
    """One seed of one arm, as planned: a pretraining, and the probes and tasks that score it."""

    config: Config
    folder: Path
    pretrain: Step
    probe: Step | None
    shortcuts: Step | None
    tasks: Mapping[str, Step]
    probes: Mapping[str, Step]  # those of probe.also and probe.at
    trunk: Path | None = None  # under train.branch_at, the folder of the part that its seed's arms share

    def steps(self) -> Iterator[Step]:
        return filter(
            None, (self.pretrain, self.probe, self.shortcuts, *self.probes.values(), *self.tasks.values())
        )

    def is_stale(self) -> bool:
        """Whether `runtime.keep_stale` kept a record that older code made."""
        return any(step.code != current_code(step.kind, step.name) for step in self.steps())


@dataclass
class Job:
    """All the work in one run's folder."""

    name: str  # for messages
    runs: list[PlannedRun]  # one pretraining; sweeps may ask for different probes and tasks on it
    sweeps: list[str] = field(default_factory=list)
    is_floor: bool = False  # whether it is a control without pretraining

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def folder(self) -> Path:
        return self.runs[0].folder

    @property
    def trunk(self) -> Path | None:
        """The folder of the trunk that it must train or wait for, if that is unfinished."""
        trunk = self.runs[0].trunk
        if trunk is None or checkpoint_path(trunk / CHECKPOINTS, branch_step(self.config)).exists():
            return None
        has_branched = any((self.folder / CHECKPOINTS).glob("step-*.ckpt"))
        pretrains = any(step.kind == "pretrain" for _, step in self.work_left())
        return trunk if pretrains and not has_branched else None

    def steps(self) -> list[tuple[PlannedRun, Step]]:
        """Each step once, the pretraining first."""
        return list({step.path: (run, step) for run in self.runs for step in run.steps()}.values())

    def missing(self) -> list[tuple[PlannedRun, Step]]:
        return [(run, step) for run, step in self.steps() if not step.is_done()]

    def work_left(self) -> list[tuple[PlannedRun, Step]]:
        """The missing steps, after a finished pretraining if they need its weights and those are gone."""
        missing, first = self.missing(), self.runs[0]
        needed = {weights_for(step) for _, step in missing if step.kind in ("probe", "task")}
        if first.pretrain.is_done() and not all(map(has_weights, needed)):
            return [(first, first.pretrain), *missing]
        return missing


def plan_run(config: Config, corpus: Corpus) -> PlannedRun:
    """Name a config's run after its settings and data, and list its steps. Nothing is trained."""
    registry.reload_if_changed()
    config = within_budget(config, corpus)
    pretrain, trunk = _pretraining_step(config, corpus), None
    if config.train.branch_at and config.train.tokens:
        trunk = TRUNKS / _pretraining_step(config.trunk or config, corpus).path.parent.name
    folder, probed = pretrain.path.parent, config.probe.boundaries > 0
    return PlannedRun(
        config,
        folder,
        pretrain,
        probe=probe_step(folder, config, corpus) if probed else None,
        shortcuts=shortcuts_step(config, corpus) if probed else None,
        tasks={name: task_step(folder, config, name) for name in config.finetune.tasks},
        probes={name: probe_step(folder, config, corpus, name) for name in config.probe.also}
        | {
            name: _step("probe", name, defining, config, folder, f"probe-{name}-{{identity}}-{{code}}.json")
            for name, defining in snapshot_settings(config, corpus).items()
        },
        trunk=trunk,
    )


def _pretraining_step(config: Config, corpus: Corpus) -> Step:
    settings = _pretraining_settings(config, corpus)
    if settings["train.branch_at"]:  # what its first steps were, in a form that all arms and seeds share
        control = _pretraining_settings(config.trunk or config, corpus)
        settings["train.trunk"] = identity(control | {"seed": None, "model.init": None})
    return _step("pretrain", "pretrain", settings, config, RUNS, f"{{identity}}-{{code}}/{PRETRAIN_RECORD}")


def _pretraining_settings(config: Config, corpus: Corpus) -> dict[str, Any]:
    settings = canonical(config) | {
        "corpus.digest": corpus.digest,
        "corpus.tokenizer_digest": corpus.tokenizer_digest,
        "train.tokens": config.train.tokens,
        "model.init": by_content(config.model.init),
        "model.config": (name := config.model.config)
        and f"config with content {content_digest(config_file(name))}",
    }
    if settings["input.paragraphs"] not in (None, "ignored"):
        settings["corpus.paragraph_digest"] = corpus.paragraph_digest
    settings |= _with_plugin_code(settings, config)
    return settings | methods(config, corpus)


def probe_step(folder: Path, config: Config, corpus: Corpus, name: str = PAIR_PROBE) -> Step:
    settings = make_probe(name, config, corpus).defined_by()
    if name == PAIR_PROBE:
        return _step("probe", "probe", settings, config, folder, "probe-{identity}-{code}.json")
    return _step("probe", name, settings, config, folder, f"probe-{name}-{{identity}}-{{code}}.json")


def shortcuts_step(config: Config, corpus: Corpus) -> Step:
    settings = make_probe(PAIR_PROBE, config, corpus).defined_by() | {"probe.interventions": None}
    settings.pop("probe.continuous", None)
    settings |= {"probe.speakers": config.probe.speakers} if config.probe.speakers else {}
    return _step("shortcuts", "shortcuts", settings, config, SHORTCUTS, "shortcuts-{identity}-{code}.json")


def task_step(folder: Path, config: Config, name: str) -> Step:
    settings = task_identity(config, name) | {"seed": config.seed}
    return _step("task", name, settings, config, folder, f"task-{name}-{{identity}}-{{code}}.json")


def model_folder(name: str) -> Path:
    """Where the records about a model go: its run's folder, or one named after a foreign checkpoint."""
    return find_run(name) or RUNS / f"model-{identity({'model': by_content(name)})}"


def record_task(model_name: str, config: Config, task: str, result: StepResult, seconds: float) -> Path:
    step = task_step(model_folder(model_name), config, task)
    step.record(result, seconds)
    return step.path


def save_config(run: PlannedRun) -> None:
    """Store a run's settings with their paths, so that `study probe RUN` finds its corpus again."""
    sections = ("scale", "seed", "corpus.", *PRETRAINING_SECTIONS)
    values = {key: value for key, value in values_of(run.config).items() if key.startswith(sections)}
    if run.config.model.init or run.config.model.config:
        values = {key: value for key, value in values.items() if key not in SHAPE_SETTINGS}
    write_json(run.folder / CONFIG_FILE, {"format_version": FORMAT_VERSION, "settings": values}, indent=2)


def config_for_model(model_name: str, params: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """The config for scoring a model. A run's own settings stand between params.yaml and --set."""
    run = find_run(model_name)
    if run is None or not (run / CONFIG_FILE).exists():
        return resolve(params, overrides)
    stored = parse_settings(read_json(run / CONFIG_FILE)["settings"].items(), str(run / CONFIG_FILE))
    if stored.get("model.init") and has_weights(run):  # what it started from may be gone
        stored |= {"model.init": str(run), "corpus.tokenizer": str(run / "model" / "tokenizer")}
    # How the run was spread over devices does not matter here, and must not clash with its settings.
    plain = {"runtime.devices": 1, "runtime.nodes": 1, "runtime.accumulate": 0, "model.size": "none"}
    # A setting that the run's file lacks did not exist yet, so today's default is not what it had.
    absent = FILLED_IN | {key: value for key, value in ABSENT.items() if key.startswith("corpus.")}
    return resolve(params, absent, SHAPES.get(stored.get("model.shape", ""), {}), plain, stored, overrides)


def _step(kind: str, name: str, settings: dict[str, Any], config: Config, folder: Path, pattern: str) -> Step:
    """The step whose finished record still holds, or else the one to do.

    What a plugin reads is known only once it has run. So a record holds if the files that it lists are
    unchanged, and it is not known to be wrong. Otherwise it stays, and the identity gets another ending.
    """
    key, today, reading = identity(settings), current_code(kind, name), _reading(kind, name, config)

    def named(identity: str, code: str) -> Step:
        path = folder / pattern.format(identity=identity, code=code)
        return Step(kind, name, settings, identity, code, path, reading)

    step = named(key, today)
    while faults := _objections(step, config):
        step = named(key + digest([step.identity, faults])[:6], today)
    if step.is_done():
        return step
    # The record that pushed an earlier step aside may be gone, as in a copy of only those that sweeps list.
    paths = folder.glob(
        pattern.format(identity=f"{key}*", code="*" if config.runtime.keep_stale else today) + "*"
    )
    newest = sorted(paths, key=lambda path: -path.stat().st_mtime)
    others = (named(*re.findall(rf"({key}\w*)-(\w+)", str(path))[-1]) for path in newest)
    held = [other for other in others if other.is_done() and not _objections(other, config)]
    return min(held, key=lambda other: other.code != today, default=step)


def _objections(step: Step, config: Config) -> Digests:
    """Why a finished record cannot stand for its step: what has changed, each with its present digest."""
    record = brief_record(step.path)
    if record and record.details.get("withdrawn"):
        return {record.details["error"]: None}
    if not (record and step.is_done()):
        return {}
    continues = step.kind == "pretrain" and config.train.tokens and find_run(config.model.init)
    if continues and "started_from" not in record.details and text_seed(config) != config.seed:
        return {"it met the text in the order that its starting weights had": None}
    return step.reading.changed(record.read)


def _reading(kind: str, name: str, config: Config) -> Reading:
    if kind == "pretrain":
        return reading_of(config)
    if undated(name) in ("probe", "shortcuts", PAIR_PROBE) and kind != "task":
        used = [registry.get(registry.NEGATIVE, each) for each in config.probe.negatives]
        return registry.reading(used, config.components)
    entry = _entry(kind, name)
    reading = registry.reading(filter(None, [entry]), config.components)
    if kind == "task":
        return replace(reading, known=hub_commits(config, name))
    return replace(
        reading, known=entry.load().hub_commits(entry.settings(config.components)) if entry else {}
    )


def _entry(kind: str, name: str) -> registry.Entry | None:
    """The task or the probe that a step carries out."""
    known = {"task": registry.TASK, "probe": registry.PROBE}.get(kind)
    return registry.entries(known).get(undated(name)) if known else None


def current_code(kind: str, name: str) -> str:
    """The `code` in a record's name, as it is today. A plugin's task or probe goes by its source too."""
    entry = _entry(kind, name)
    return plugin_hash(entry.path, VERSIONS[kind]) if entry and entry.is_plugin else VERSIONS[kind]


def _with_plugin_code(settings: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The settings that name a plugin, with the hash of its code."""
    named = {
        registry.TOKEN: ["objective.token"],
        registry.PAIR: ["objective.pair_loss"],
        registry.FORMAT: ["input.format"],
        registry.OPTIMIZER: ["train.optimizer"],
        registry.ENCODER: ["model.encoder"],
        registry.NEGATIVE: ["input.negatives", "input.boundaries"],
    }
    found: dict[str, Any] = {}
    for entry in (each for each in components(config) if each.is_plugin):
        for key in named[entry.kind]:
            names = found.get(key, settings[key]).split("+")
            found[key] = "+".join(entry.recorded_name if name == entry.name else name for name in names)
        if entry.kind is registry.TOKEN and _has_weights_of_its_own(entry, config):
            found["objective.trains_own_weights"] = True
    return found


def _has_weights_of_its_own(entry: registry.Entry, config: Config) -> bool:
    """Whether a token objective trains parameters beside the network's, which its record says."""
    from study.model.network import Network, shape_of

    network = Network(shape_of(config, vocab_size=8), None)
    objective = entry.load()(network, replace(config, objective=replace(config.objective, pair="none")))
    return any(not name.startswith("network.") for name, _ in objective.named_parameters())
