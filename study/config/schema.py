"""Every setting, in one typed tree with dotted names.

Those that define a corpus, a pretraining or a fine-tuning have files of their own. Of the rest, only the
probe's are part of any identity.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from study import registry
from study.config.corpus import CorpusSettings
from study.config.fields import choose, items, parse_value, setting, spelling
from study.config.finetune import FinetuneSettings, TaskSettings
from study.config.pretraining import (
    PARAGRAPHS,
    InputSettings,
    MaskingSettings,
    ModelSettings,
    ObjectiveSettings,
    TrainSettings,
    names_of,
    read_moments,
)
from study.config.scales import Defaults, defaults_of
from study.errors import StudyError, suggestion

PAIR_PROBE = "pairs"  # every run gets it, unless probe.boundaries is 0
MINIMAL_PAIRS = "minimal-pairs"
CLOZE_PROBE = "common-cloze"  # probe.source brings it
INTERVENTIONS = ("shuffle-words", "hide-shared")
DEFAULT_SWEEPS = ("pair-objective", "format-with-nsp", "format-without-pair-loss", "token-objective")


def _read_probes(key: str, given: Any) -> tuple[str, ...]:
    chosen = [choose(key, name, list(registry.entries(registry.PROBE))) for name in items(given)]
    return tuple(name for name in dict.fromkeys(chosen) if name != PAIR_PROBE)


def _corpus_values(key: str, given: Any) -> dict[str, Any]:
    known, values = {each.name: each for each in dataclasses.fields(CorpusSettings)[1:]}, {}
    for item in items(given):
        name, equals, value = str(item).partition("=")
        name = spelling(name).replace("-", "_").removeprefix("corpus.")
        if not equals or name not in known:
            hint = suggestion(name, known)
            raise StudyError(f"{key} takes `corpus.` settings, such as layout=lines, not '{item}'.{hint}")
        values[name] = parse_value(f"{key}: {name}", known[name], value.strip())
    return values


def _read_source_settings(key: str, given: Any) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in _corpus_values(key, given).items())


@dataclass(frozen=True)
class ProbeSettings:
    boundaries: int = setting(
        2000, "Held-out sentence boundaries; each gives a true and a false pair. 0 skips probing.", minimum=0
    )
    negatives: tuple[str, ...] = setting(
        ("random-document", "similar-document", "same-document", "swapped"),
        "The kinds of false pair that are scored. Fewer take less time. Unless it is set, those that an arm "
        "trains on are added.",
        choices=names_of(registry.NEGATIVE),
    )
    paragraphs: str = setting(
        "ignored", "As `input.paragraphs`, for the pairs that every arm is probed on.", choices=PARAGRAPHS
    )
    interventions: tuple[str, ...] = setting(
        (), "Changes to the probe's text that remove one cue.", choices=INTERVENTIONS
    )
    speakers: int = setting(
        0,
        "In dialogues with a turn on each line, how many speakers take turns. It adds a shortcut that knows "
        "who speaks.",
        minimum=0,
        maximum=16,
    )
    also: tuple[str, ...] = setting(
        (), "Further probes: `minimal-pairs`, or any in plugins/probes/.", read=_read_probes
    )
    at: tuple[str, ...] = setting(
        (),
        "Shares of the run, such as `0.25,0.5`, at which the cloze loss and the probes are also taken.",
        read=read_moments,
    )
    continuous: bool = setting(
        False, "Report the own head's log-loss and the refitted head's margin beside their accuracies."
    )
    source: str = setting(
        "",
        "Held-out text on which every arm is scored, named like `corpus.source`. Empty takes each arm's own.",
    )
    source_settings: tuple[str, ...] = setting(
        (),
        "`corpus.` settings for reading `probe.source`, such as `layout=lines`.",
        read=_read_source_settings,
    )

    def __post_init__(self) -> None:
        if self.source_settings and not self.source:
            raise StudyError("probe.source_settings needs probe.source, and would change nothing without it.")
        if self.source and CLOZE_PROBE not in self.also:
            vars(self)["also"] = (CLOZE_PROBE, *self.also)

    @property
    def for_source(self) -> dict[str, Any]:
        return _corpus_values("probe.source_settings", self.source_settings)


@dataclass(frozen=True)
class Peer:
    """What `probe.source` must suit in an arm of the same sweep."""

    corpus: CorpusSettings
    max_length: int


@dataclass(frozen=True)
class RuntimeSettings:
    accelerator: str = setting(
        "auto",
        "Where to train. `auto` is a GPU on which a trial step works.",
        choices=("auto", "cpu", "cuda"),
    )
    devices: int = setting(1, "Processes for one run on each node.", minimum=1, maximum=64)
    nodes: int = setting(1, "Nodes for one run.", minimum=1, maximum=1024)
    accumulate: int = setting(
        0,
        "Passes in which a device takes its share of a step, in fine-tuning too. "
        "0 takes as few as `runtime.tokens_per_pass` allows.",
        minimum=0,
        maximum=4096,
    )
    tokens_per_pass: int = setting(
        16_384,
        "Tokens that a device takes at once. Lower it if memory runs out. 0, as when only "
        "`runtime.accumulate` is set, is no limit.",
        minimum=0,
    )
    threads: int = setting(
        1, "CPU threads for one process. Results are exact only at equal threads.", minimum=1
    )
    precision: str = setting("auto", "`auto` is bf16 on a GPU that has it.", choices=("auto", "fp32", "bf16"))
    compile: str = setting(
        "auto", "`torch.compile`; `auto` compiles on a GPU.", choices=("auto", "on", "off")
    )
    checkpoint_seconds: float = setting(20.0, "Time between checkpoints.", minimum=0)
    keep_stale: bool = setting(
        False, "Use runs made by older code instead of redoing them. The report says so."
    )


@dataclass(frozen=True)
class ReportSettings:
    margin: float = setting(1.0, "Scores within this many points are equivalent.", minimum=0)
    loss_margin: float = setting(0.02, "Token losses within this many nats are equivalent.", minimum=0)


@dataclass(frozen=True)
class ReleasedSettings:
    enabled: str = setting(
        "auto", "Probe released checkpoints; `auto` does above the demo scale.", choices=("auto", "on", "off")
    )
    models: tuple[str, ...] = setting(
        ("google-bert/bert-base-uncased", "albert/albert-base-v2"), "The checkpoints to probe."
    )
    boundaries: int = setting(300, "Sentence boundaries for each of them.", minimum=10)


@dataclass(frozen=True)
class SlurmSettings:
    partition: str = setting("", "The partition. Empty takes the cluster's default.")
    account: str = setting("", "The account that is charged.")
    qos: str = setting("", "The quality of service.")
    constraint: str = setting("", "Features that the nodes must have.")
    exclude: str = setting("", "Nodes to keep away from.")
    gpu_type: str = setting("", "With `runtime.accelerator=cuda`, the kind of GPU, such as h100.")
    cpus: int = setting(
        0, "CPUs for each process. 0 is `runtime.threads`, and one more beside a GPU.", minimum=0
    )
    memory_gb: int = setting(0, "Memory on each node. 0 asks for what the job needs.", minimum=0)
    minutes: int = setting(240, "Time limit of a job. A run that needs longer is requeued.", minimum=5)
    requeues: int = setting(100, "Restarts after which a job no longer requeues itself.", minimum=0)
    wait: bool = setting(True, "Stay until the jobs end. If false, leave them in the queue.")


@dataclass(frozen=True)
class WandbSettings:
    project: str = setting("encoder-ablation", "The W&B project.")
    entity: str = setting("", "The W&B team or user. Empty takes the account's default.")
    examples: int = setting(
        0,
        "Rows in each run's table of examples. They hold corpus text, so none is logged unless you ask.",
        minimum=0,
        maximum=1000,
    )
    upload_weights: bool = setting(False, "Also upload each run's weights.")
    timeout_seconds: float = setting(
        30.0, "How long to wait for W&B before leaving an upload to `study sync`.", minimum=1, maximum=86400
    )


@dataclass(frozen=True)
class TuningSettings:
    enabled: bool = setting(False, "Whether `dvc repro` tunes, and repeats each sweep under tuned settings.")
    spaces: tuple[str, ...] = setting(
        ("pretraining", "finetuning"),
        "Files in sweeps/tuning/, searched in turn, each from the last one's best.",
    )
    trials: int = setting(0, "Trials for each arm and space. 0 takes the space's `run_cap`.", minimum=0)
    seeds: int = setting(1, "Seeds that a trial's score is the mean of.", minimum=1, maximum=100)


@dataclass(frozen=True)
class Config:
    scale: str = setting("demo", "A set of defaults for size and budget.", choices=("demo", "small", "base"))
    seed: int = setting(0, "Seeds every random stream of a run.", minimum=0, maximum=2**32 - 1)
    sweeps: tuple[str, ...] = setting(DEFAULT_SWEEPS, "The sweeps that `dvc repro` runs.")
    until_settled: bool = setting(False, "Run a sweep's seeds in stages, and stop once it is settled.")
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
    components: Mapping[str, Any] = field(default_factory=dict)  # their own settings, by their full names
    # No settings: a sweep fills them in.
    peers: tuple[Peer, ...] = ()
    trunk: "Config | None" = None  # under train.branch_at, the control's on this seed, unless this is it
    defaults: Defaults | None = None  # those that it was launched with, if any has moved since

    @property
    def recipes(self) -> Mapping[str, Mapping[str, float]]:
        """The default fine-tuning recipes, by task; "*" is every task."""
        return (self.defaults or defaults_of(self.scale)).recipes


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


def is_components_own(key: str) -> bool:
    """Whether a key has the form `SECTION.NAME.KEY` of one component's own setting."""
    section, *rest = key.split(".")
    return len(rest) == 2 and not (section == "tasks" and rest[1] in TASK_FIELDS)


def component_of(key: str) -> registry.Entry | None:
    """The component that `SECTION.NAME.KEY` belongs to."""
    section, name, *_ = *key.split("."), ""
    found = (registry.entries(kind).get(name) for kind in registry.KINDS if kind.section == section)
    return next(filter(None, found), None)


def field_of(key: str) -> dataclasses.Field[Any] | None:
    """The declaration of a setting, or None if there is no such setting."""
    if not is_components_own(key):
        return TASK_FIELDS[key.split(".")[2]] if key.count(".") == 2 else FIELDS.get(key)
    return entry.fields.get(key) if (entry := component_of(key)) else None


def build(values: Mapping[str, Any]) -> Config:
    """The tree that holds these parsed values, and the schema's default elsewhere."""
    tree: dict[str, Any] = {"components": {}}
    for key, value in values.items():
        *parents, name = key.split(".")
        if is_components_own(key):
            parents, name = ["components"], key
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
    sections = {name: vars(getattr(config, name)) for name in SECTIONS}
    tasks = {name: vars(settings) for name, settings in config.tasks.items()}
    general = {key: getattr(config, key) for key in FIELDS if "." not in key}
    return dict(flatten({**general, **sections, "tasks": tasks, **config.components}))


def peers_among(configs: Sequence[Config]) -> dict[str, Any]:
    """What each of a sweep's arms must be given, so that `probe.source` has the same examples in all."""
    if len({(each.probe.source, each.probe.source_settings) for each in configs}) > 1:
        raise StudyError("probe.source is the text that all arms share, so it cannot be a factor.")
    text, corpora = configs[0].probe.source, [each.corpus for each in configs]
    if any(text not in corpus.exclude for corpus in corpora):  # it is one arm's own, so none leaves it out
        corpora = [replace(each, exclude=tuple(x for x in each.exclude if x != text)) for each in corpora]
    peers = (Peer(corpus, each.input.max_length) for corpus, each in zip(corpora, configs, strict=True))
    return {"peers": tuple(dict.fromkeys(peers))} if text else {}
