"""Every setting, in one typed tree with dotted names."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from study.config.corpus import CorpusSettings
from study.config.fields import setting
from study.config.finetune import FinetuneSettings, TaskSettings
from study.config.pretraining import (
    InputSettings,
    MaskingSettings,
    ModelSettings,
    ObjectiveSettings,
    TrainSettings,
)
from study.config.probe import ProbeSettings
from study.config.runtime import ReleasedSettings, ReportSettings, RuntimeSettings
from study.config.slurm import SlurmSettings
from study.config.tracking import WandbSettings
from study.config.tuning import TuningSettings

DEFAULT_SWEEPS = ("pair-objective", "format-with-nsp", "format-without-pair-loss", "token-objective")


@dataclass(frozen=True)
class Config:
    scale: str = setting("demo", "A set of defaults for size and budget.", choices=("demo", "small", "base"))
    seed: int = setting(0, "Seeds every random stream of a run.", minimum=0, maximum=2**32 - 1)
    sweeps: tuple[str, ...] = setting(DEFAULT_SWEEPS, "The sweeps that `dvc repro` runs.")
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    input: InputSettings = field(default_factory=InputSettings)
    masking: MaskingSettings = field(default_factory=MaskingSettings)
    objective: ObjectiveSettings = field(default_factory=ObjectiveSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    probe: ProbeSettings = field(default_factory=ProbeSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    released: ReleasedSettings = field(default_factory=ReleasedSettings)
    report: ReportSettings = field(default_factory=ReportSettings)
    runtime: RuntimeSettings = field(default_factory=RuntimeSettings)
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    tuning: TuningSettings = field(default_factory=TuningSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)
    tasks: Mapping[str, TaskSettings] = field(default_factory=dict)


SECTIONS: dict[str, Any] = {
    entry.name: entry.type for entry in dataclasses.fields(Config) if dataclasses.is_dataclass(entry.type)
}
FIELDS: dict[str, dataclasses.Field[Any]] = {
    **{entry.name: entry for entry in dataclasses.fields(Config) if entry.metadata},
    **{
        f"{name}.{entry.name}": entry for name, kind in SECTIONS.items() for entry in dataclasses.fields(kind)
    },
}
TASK_FIELDS = {entry.name: entry for entry in dataclasses.fields(TaskSettings)}


def build(values: Mapping[str, Any]) -> Config:
    """The tree that holds these parsed values, and the schema's default elsewhere."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, name = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    tasks = {name: TaskSettings(**given) for name, given in tree.pop("tasks", {}).items()}
    sections = {name: kind(**tree.pop(name, {})) for name, kind in SECTIONS.items()}
    return Config(**tree, **sections, tasks=tasks)


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """Nested mappings as dotted keys. A list of pairs, so that a key given in two spellings shows twice."""
    pairs: list[tuple[str, Any]] = []
    for name, value in tree.items():
        if isinstance(value, Mapping):
            pairs += flatten(value, f"{prefix}{name}.")
        else:
            pairs.append((f"{prefix}{name}", value))
    return pairs


def values_of(config: Config) -> dict[str, Any]:
    """Every setting by its dotted name; `build` is the inverse."""
    return dict(flatten(dataclasses.asdict(config)))
