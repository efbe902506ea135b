"""An arm and its runs, as a manifest lists them. A run reads its records when they are first asked for."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator

from analysis.records import Measure, Record, read_json, read_record, stored

Scores = dict[int, Measure]  # one measure, by seed
_BY_TOKEN_HEAD = ("pretrain", "probe common-cloze", "probe minimal-pairs")


class Store:
    """The records under one folder. Sweeps share runs, so each record is read once."""

    def __init__(self, root: Path = Path()) -> None:
        self.root = root
        self._records: dict[str, Record | None] = {}

    def record(self, path: str) -> Record | None:
        """The record at a manifest's path, or None if it is missing."""
        if path not in self._records:
            file = self.root / path
            self._records[path] = read_record(file) if stored(file).is_file() else None
        return self._records[path]

    def wandb(self, folder: str) -> tuple[str, str]:
        """A run's W&B id and address. Either may be empty."""
        file = self.root / folder / "wandb.json"
        content = read_json(file) if file.is_file() else {}
        url = str(content.get("url") or "")
        return str(content.get("id") or ""), url if url.startswith(("https://", "http://")) else ""


def _inside(given: str) -> str:
    path = PurePosixPath(given)
    if "\\" in given:
        raise ValueError(f"'{given}' has backslashes, where a path takes /")
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"'{given}' lies outside the folder of records")
    if len(path.parts) < 3 or path.parts[0] != "runs" or path.suffix != ".json":
        raise ValueError(f"'{given}' is not the path of a record, which is runs/FOLDER/NAME.json")
    return path.as_posix()


RecordPath = Annotated[str, AfterValidator(_inside)]
# Fields with these marks are no part of the manifest's JSON. `Sweep.opened` fills them in.
_NOT_STORED = Field(exclude=True)
StoreField = Annotated[Store, PlainValidator(lambda _: Store()), _NOT_STORED]


class Saved(StrEnum):
    """What may be found beside a checkpoint's weights."""

    CONFIG = "config"
    TOKENIZER = "tokenizer"
    ARGUMENTS = "training arguments"
    STATE = "trainer state"
    SETTINGS = "settings"  # a run of ours has these in place of the others


@dataclass(frozen=True)
class Checkpoint:
    """The weights that a run starts from. `analysis.checkpoints` compares them."""

    name: str
    lineage: list[str]  # the hashes of the weights that it is known to descend from, and then its own
    parts: dict[Saved, dict[str, Any]]  # one that was not saved, or cannot be read, is left out
    training: str = ""  # a hash of its training arguments, with the seed and the output folder

    def get(self, part: Saved, name: str) -> Any:
        return self.parts.get(part, {}).get(name)

    def is_copy_of(self, other: "Checkpoint") -> bool:
        """Whether it is the same model under another name."""
        alike = all(self.parts.get(part) == other.parts.get(part) for part in (Saved.CONFIG, Saved.TOKENIZER))
        return alike and self.lineage[-1] == other.lineage[-1] and self.name != other.name


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """One seed of an arm. A path with no file is a missing step, and None is one that was not asked for."""

    seed: int
    stale: bool = False  # kept although its code has changed
    pretrain: RecordPath
    probe: RecordPath | None = None
    shortcuts: RecordPath | None = None
    tasks: dict[str, RecordPath | None]
    probes: dict[str, RecordPath] = field(default_factory=dict)  # those beside the pair probe
    checkpoint: Checkpoint | None = None  # given where the seeds or the arms start from several
    store: StoreField = field(default_factory=Store, repr=False)

    @cached_property
    def folder(self) -> str:
        return str(PurePosixPath(self.pretrain).parent)

    @cached_property
    def paths(self) -> dict[str, str]:
        """Its records' paths by step: "pretrain", "probe", "shortcuts", "probe NAME" or "task NAME"."""
        named = {"pretrain": self.pretrain, "probe": self.probe, "shortcuts": self.shortcuts}
        named |= {f"probe {name}": path for name, path in self.probes.items()}
        named |= {f"task {name}": path for name, path in self.tasks.items()}
        return {step: path for step, path in named.items() if path}

    @cached_property
    def steps(self) -> dict[str, Record | None]:
        """The record of each step, or None where it is missing."""
        return {step: self.store.record(path) for step, path in self.paths.items()}

    @cached_property
    def records(self) -> dict[str, Record]:
        """The records of the steps that gave scores. None counts if the pretraining was withdrawn."""
        if (pretraining := self.steps["pretrain"]) and pretraining.details.get("withdrawn"):
            return {}
        return {step: record for step, record in self.steps.items() if record and record.status != "failed"}

    @cached_property
    def measures(self) -> dict[str, Measure]:
        scored = (record for step, record in self.records.items() if not self.lacks_head_for(step))
        return {name: found for record in scored for name, found in record.measures.items()}

    def lacks_head_for(self, step: str) -> bool:
        """Whether a step scored a checkpoint as it came through a masked-LM head that it does not have."""
        record = self.records.get("pretrain")
        if not (self.checkpoint and record and step in _BY_TOKEN_HEAD) or record.settings["train.tokens"]:
            return False
        return record.details.get("fills_masks") is False

    @cached_property
    def weights(self) -> Hashable:
        """What names the weights that were scored, so that a copy is known under any seed or folder."""
        record = self.records.get("pretrain")
        if record and record.settings.get("model.init") and not record.settings.get("train.tokens"):
            return (record.details.get("started_from") or [record.settings["model.init"]])[-1]
        if record and record.curves and record.measures:
            return repr(record.curves), *(each.scores.tobytes() for each in record.measures.values())
        return self.folder

    def status(self, step: str) -> str:
        record = self.steps.get(step)
        return record.status if record else "missing"

    def repeats(self, other: "Run") -> bool:
        """Whether both have every step, the same curves, and the very same score on every example."""
        complete = all([self.measures, *self.steps.values(), *other.steps.values()])
        if not complete or self.measures.keys() != other.measures.keys():
            return False
        return all(
            np.array_equal(ours.scores, other.measures[name].scores) for name, ours in self.measures.items()
        ) and all(ours.curves == other.records.get(step, ours).curves for step, ours in self.records.items())


@dataclass(frozen=True)
class Factor:
    name: str
    values: list[Any]  # its levels, the control's first
    settings: list[str]  # the recorded ones that it may change; outside a factorial, an arm changes one
    titles: dict[str, str] = field(default_factory=dict)  # of the components that its values name
    follows: list[str] = field(default_factory=list)  # recorded settings that the plan derived from those


@dataclass(frozen=True)
class Tuning:
    """The search that chose a tuned arm's settings."""

    search: str  # an id that all arms share, as they must the space, the trials and the seeds
    space: dict[str, Any]  # in W&B's syntax
    trials: int
    seeds: list[int]
    settings: dict[str, Any]  # the best values, by their names in the records
    at_edge: list[str] = field(default_factory=list)  # those whose optimum lies at the edge of its range


@dataclass(frozen=True, eq=False, kw_only=True)
class Arm:
    """One level of each factor, with a run for each seed."""

    name: str
    levels: dict[str, Any]  # by factor
    tuning: Tuning | None = None
    implied: list[str] = field(default_factory=list)  # settings that its factor's value fixes as well
    also_differs: list[str] = field(default_factory=list)  # from the control, in words
    # By step, the factors' settings as its records must hold them.
    recorded: dict[str, dict[str, Any]] = field(default_factory=dict)
    seen_documents: list[int] = field(default_factory=list)  # of its test split, with a near-copy in another
    runs: list[Run]
    untrained_runs: Annotated[list[Run], Field(alias="untrained")]  # of its encoder without pretraining

    key: Annotated[str, _NOT_STORED] = ""  # unique in a report
    level_titles: Annotated[dict[str, str], _NOT_STORED] = field(default_factory=dict)  # by factor
    given_title: Annotated[str, _NOT_STORED] = ""
    measure_titles: Annotated[Mapping[str, str], _NOT_STORED] = field(default_factory=dict)  # the authors'
    corpus_titles: Annotated[Mapping[str, str], _NOT_STORED] = field(default_factory=dict)
    # The runs of each arm of its sweep, its own among them. Together they show how much a run can vary.
    peers: Annotated[Sequence[Sequence[Run]], _NOT_STORED] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if any(len({run.seed for run in runs}) < len(runs) for runs in (self.runs, self.untrained_runs)):
            raise ValueError("an arm lists one seed twice")

    @property
    def title(self) -> str:
        """What a reader sees. Files for programs keep its name."""
        return self.given_title or " / ".join(self.level_titles.values()) or self.name

    @property
    def sweep_name(self) -> str:
        return self.key.partition("/")[0]

    @property
    def corpus(self) -> str:
        """The corpus that its records name, if any. That may be its sweep's factor."""
        return next(filter(None, (record.details.get("corpus") for record in self.records("pretrain"))), "")

    @cached_property
    def untrained(self) -> "Arm | None":
        """Its encoder without pretraining, as an arm. Arms of one shape share these runs, and so the key."""
        if not self.untrained_runs or self.is_checkpoint:  # which would be its own floor
            return None
        paths = [run.paths[step] for run in self.untrained_runs for step in run.records]
        paths += [run.folder for run in self.untrained_runs if "pretrain" not in run.records]
        return Arm(
            name=f"{self.name}, no pretraining",
            levels=self.levels,
            runs=self.untrained_runs,
            untrained_runs=[],
            key=f"{self.key.removesuffix(self.name)}untrained/{_short_hash(paths)}",
            given_title=f"{self.title}, no pretraining",
        )

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings of its pretraining, which are empty until a run has been recorded."""
        recorded = (run.steps["pretrain"] for run in self.runs)
        return next((record.settings for record in recorded if record), {})

    @property
    def is_pretrained(self) -> bool:
        """Whether it has a budget of its own. Without one it is its checkpoint, or its initial weights."""
        return self.settings.get("train.tokens") != 0

    @property
    def is_checkpoint(self) -> bool:
        """Whether it is scored as it came from some other training."""
        return bool(self.settings.get("model.init")) and not self.is_pretrained

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [run.checkpoint for run in self.runs if run.checkpoint]

    @property
    def negatives(self) -> list[str]:
        """The kinds of negative that its rows hold, without a plugin's hash."""
        kinds = (self.settings.get("input.negatives") or "").split("+")
        return [kind.partition("@")[0] for kind in kinds if kind]

    @property
    def generated(self) -> bool:
        """Whether it was trained on generated text, or probed on it."""
        return any(record.details.get("generated") for run in self.runs for record in run.records.values())

    @property
    def pair_cut(self) -> str:
        """Where its pairs are cut with respect to paragraphs: the value of `input.paragraphs`."""
        return str(self.settings.get("input.paragraphs") or "ignored")

    def scores(self, measure: str) -> Scores:
        return {run.seed: run.measures[measure] for run in self.runs if measure in run.measures}

    def distinct_scores(self, measure: str) -> Scores:
        """Its scores without those of copies. A checkpoint counts again only where its scores vary."""
        found: dict[Hashable, Run] = {}
        for run in (run for run in self.runs if measure in run.measures):
            scores = None if self.is_pretrained else run.measures[measure].scores.tobytes()
            found.setdefault((run.weights, scores), run)
        return {run.seed: run.measures[measure] for run in found.values()}

    def seen_in(self, step: str) -> list[int]:
        """Its `seen_documents`, if this step scores its own test split and no other text."""
        records = (each for each in self.records(step) if "text" not in each.details)
        return self.seen_documents if any(each.settings.get("corpus.digest") for each in records) else []

    def records(self, step: str) -> list[Record]:
        return [run.records[step] for run in self.runs if step in run.records]

    def count(self, step: str, status: str) -> int:
        """How many of its runs have this status in a step."""
        return sum(step in run.steps and run.status(step) == status for run in self.runs)

    def awaits(self, step: str) -> bool:
        """Whether a run whose pretraining has not failed has yet to record this step."""
        alive = (run for run in self.runs if step in run.steps and run.status("pretrain") != "failed")
        return any(run.status(step) == "missing" for run in alive)

    def is_one_run_with(self, other: "Arm") -> bool:
        """Whether the two arms repeat one another on every seed that both have."""
        pairs = [(ours, theirs) for ours in self.runs for theirs in other.runs if ours.seed == theirs.seed]
        return bool(pairs) and all(ours.repeats(theirs) for ours, theirs in pairs)


def distinct_untrained(arms: Sequence[Arm], unshown_step: str = "") -> list[tuple[str, Arm]]:
    """The arms' controls without pretraining, with a label each. One that arms share is given once."""
    found: dict[tuple[str, ...], Arm] = {}
    for untrained in (arm.untrained for arm in arms if arm.untrained):
        shown = (run.paths[step] for run in untrained.runs for step in run.records if step != unshown_step)
        folders = (run.folder for run in untrained.runs)  # tell apart those that have not run yet
        found.setdefault((*folders, *shown), untrained)
    return [("No pretraining" if len(found) == 1 else arm.name, arm) for arm in found.values()]


def control_name(arm: str, shared: bool) -> str:
    """What messages call an arm's control without pretraining, which all arms share or each has."""
    return "no pretraining" if shared else f"{arm} without pretraining"


def run_label(sweep: str, arm: str, seed: int) -> str:
    return f"{sweep}: {arm}, seed {seed}"


def _short_hash(paths: list[str]) -> str:
    return hashlib.sha256(repr(paths).encode()).hexdigest()[:8]
