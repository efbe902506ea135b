"""wandb.json, which ties a folder to its W&B run and says how that run is labelled."""

import dataclasses
import secrets
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from analysis.records import FORMAT_VERSION, read_json
from study.config.identity import canonical, identity
from study.config.pretraining import NONE, InputSettings
from study.config.resolve import resolve
from study.config.rules import pair_objective, required_by
from study.config.schema import Config, WandbSettings, field_of, is_components_own
from study.files.atomic import write_json
from study.runs import PlannedRun
from study.tracking.wandb.account import destination

LINK_FILE = "wandb.json"
PUBLIC_FIELDS = ("id", "project", "entity", "url")
LONGEST_LABEL = 64
_NAMED_ANYWAY = ("seed", "objective.token", "objective.pair_loss", "input.format", "input.negatives")


@dataclass
class Link:
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    project: str = ""
    entity: str = ""
    url: str | None = None
    name: str = ""
    group: str = ""
    job_type: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    sweeps: list[str] = field(default_factory=list)
    # History only grows: the pretraining's points, which name the first sweeps, and then each later block.
    first_sweeps: list[str] = field(default_factory=list)
    later_blocks: list[list[str]] = field(default_factory=list)
    examples: bool = True
    weights: bool = False
    uploaded: str = ""  # a digest of what the server is known to have

    def apply(self, settings: WandbSettings) -> None:
        """What was asked for once, with --set, still holds at a later `study sync`."""
        self.examples &= settings.examples > 0
        self.weights |= settings.upload_weights
        entity, project = destination(settings, (self.entity, self.project))
        if (entity, project) != (self.entity, self.project):
            self.entity, self.project, self.url, self.uploaded = entity, project, None, ""

    def renew(self) -> None:
        self.id, self.url, self.uploaded = Link().id, None, ""

    def tag(self, sweeps: Iterable[str]) -> None:
        self.sweeps = list(dict.fromkeys([*self.sweeps, *sweeps]))

    def describe(self, run: PlannedRun, sweeps: Iterable[str]) -> None:
        config = run.config
        self.apply(config.wandb)
        self.tag(sweeps)
        if self.name:
            return
        self.group, self.first_sweeps = arm_label(run), self.sweeps
        self.name = f"{self.group} seed {config.seed}"
        self.job_type = "pretrain" if config.train.tokens else "untrained"
        # The record's settings name data by content, so no path of this machine is among them.
        self.config = {key: value for key, value in run.pretrain.settings.items() if value is not None}
        self.config |= {"arm": self.group, "scale": config.scale, "run": run.folder.name}
        if config.train.tokens:
            self.config["objective.pair"] = config.objective.pair


def read_link(folder: Path) -> Link:
    if not (folder / LINK_FILE).exists():
        return Link()
    stored = read_json(folder / LINK_FILE)
    return Link(**{each.name: stored[each.name] for each in dataclasses.fields(Link) if each.name in stored})


@contextmanager
def editing_link(folder: Path) -> Iterator[Link]:
    """A job and its uploader both write the file."""
    (folder / "wandb").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "wandb" / "link.lock"):
        link = read_link(folder)
        before = dataclasses.asdict(link)
        yield link
        if (now := dataclasses.asdict(link)) != before:
            write_json(folder / LINK_FILE, {"format_version": FORMAT_VERSION, **now}, indent=1)


def arm_label(run: PlannedRun) -> str:
    """The same for every seed and sweep. Its last words may be left out; the hash tells all arms apart."""
    config, usual = run.config, canonical(resolve({"scale": run.config.scale}))
    pair = pair_objective(config)
    unsaid = (*_NAMED_ANYWAY, "model.init", *(required_by(pair) if pair else ()))
    values = {"corpus.topic_strength": config.corpus.topic_strength} | canonical(config)
    unusual = [
        f"{key.split('.')[-1]}={values[key]}"
        for key in sorted(values, key=lambda key: not (key.startswith("corpus.") or is_components_own(key)))
        if key not in unsaid and values[key] is not None and _usual(key, usual) not in (None, values[key])
    ]
    words = ["generated:"] * config.corpus.generated + [_objective_words(config)]
    words += [word for word in unusual if word != "tokens=0"]
    suffix = identity({**run.pretrain.settings, "seed": None})[:6]
    # Between words, since a cut would turn 0.25 into 0.2.
    lines = textwrap.wrap(" ".join(words), LONGEST_LABEL - len(suffix) - 1, break_on_hyphens=False)
    return f"{lines[0]} {suffix}"


def _usual(key: str, usual: dict[str, Any]) -> Any:
    field = field_of(key)
    return usual.get(key, field and field.default)


def _objective_words(config: Config) -> str:
    if not config.train.tokens:
        return "no pretraining"
    negatives = canonical(config)["input.negatives"]
    pair = "" if config.objective.pair == "none" else f"+{config.objective.pair}"
    entry = pair_objective(config)
    implied = negatives in (None, InputSettings.negatives) or bool(
        entry and entry.declared.negatives is not None
    )
    said = "" if implied else " true pairs" if negatives == NONE else f" {negatives}"
    return f"{config.objective.token}{pair} {config.input.format}{said}"
