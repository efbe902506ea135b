"""A sweep as recorded. Its manifest is this class as JSON, and names its records. See docs/records.md."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, TypeAdapter

from analysis.arms import Arm, Factor, RecordPath, Run, Store, StoreField, control_name
from analysis.errors import StudyError
from analysis.migrations import migrate
from analysis.records import FORMAT_VERSION, Record, parse, read_json
from analysis.words import level_title

MANIFESTS = Path("manifests")


@dataclass(frozen=True)
class Primary:
    measure: str
    named_late: bool = False  # after its scores could be seen, so it gets no family of its own


@dataclass(frozen=True)
class Stages:
    """What `study sweep --until-settled` fixed beforehand. Stages count from 0."""

    measure: str  # it keeps the bound even if another is made primary
    seeds: list[int]  # all that it may run, in order
    sizes: list[int]  # how many of them have run by the end of each stage

    def __post_init__(self) -> None:
        if self.sizes != sorted({*self.sizes}) or self.sizes[-1:] != [len(self.seeds)] or self.sizes[0] < 1:
            raise ValueError("the stages' sizes must rise to the number of their seeds")

    def seeds_of(self, stage: int) -> list[int]:
        """The seeds of a stage and of those before it."""
        return self.seeds[: self.sizes[stage]]

    def holding(self, seeds: Collection[int]) -> int:
        """The first stage after which none of these seeds is still to come."""
        return next(stage for stage, size in enumerate(self.sizes) if {*seeds}.isdisjoint(self.seeds[size:]))


@dataclass(frozen=True, kw_only=True)
class Registration:
    """A sweep's question at one time, with what had been scored by then. Equal ones ask the same."""

    name: str
    scale: str
    factors: list[str]
    control: str
    arms: dict[str, dict[str, str]]  # each with its pretraining's identity by seed
    steps: dict[str, list[str]]  # the identities of the control's probes and tasks
    seeds: list[int]
    primary: Primary | None
    stages: Stages | None
    margins: dict[str, float]
    time: int = field(default=0, compare=False)  # in microseconds since 1970
    scored_seeds: list[int] = field(default_factory=list, compare=False)  # on which arms could be compared
    seen: dict[str, list[str]] = field(default_factory=dict, compare=False)  # the steps scored, by arm
    measures: dict[str, str] = field(default_factory=dict, compare=False)  # those reported, with their groups

    @property
    def runs_by_arm(self) -> dict[str, set[str]]:
        return {arm: {*runs.values()} for arm, runs in self.arms.items()}

    @property
    def runs_by_step(self) -> dict[str, set[str]]:
        return {step: {*identities} for step, identities in self.steps.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep:
    """One comparison: its arms, the seeds that they ran on, and what was fixed before they did."""

    kind: Literal["sweep"] = "sweep"
    name: str
    description: Annotated[str, BeforeValidator(lambda given: given or "")] = ""
    scale: str
    corpus: str
    design: str  # one-factor, or factorial with an arm for each combination
    factors: list[Factor]
    seeds: list[int]
    late_seeds: list[int] = field(default_factory=list)  # added after it had scores
    dropped_seeds: list[int] = field(default_factory=list)  # asked for until then, and left out
    joined_seeds: list[int] = field(default_factory=list)  # those that the sweep's file does not list
    primary: Primary | None = None
    stages: Stages | None = None  # with them, `seeds` and the arms go only as far as the sweep has
    margins: dict[str, float]  # of equivalence, by unit
    variant_of: str | None = None  # the sweep that this one repeats under tuned settings
    registration: int = 0  # the time of its first launch, as in `history`
    comparison: str = ""  # a hash of the arms' settings without their seeds
    finished_steps: int = 0  # it changes as work is done, which is how DVC learns that the report is due
    outdated: str = ""  # in a copy: what had changed in the workspace since its runs
    arms: list[Arm]  # the control first
    defaults: dict[str, dict[str, Any]]  # those in force at its first launch, which it keeps
    history: list[Registration] = field(default_factory=list, repr=False)  # see `analysis.questions`
    store: StoreField = field(default_factory=Store, repr=False)

    def __post_init__(self) -> None:
        if not self.arms or len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("it needs at least one arm, and a different name for each")
        if self.finished_steps and not self.comparison:
            raise ValueError("it lacks the field 'comparison'")
        for unit in sorted({"points", "nats"} - self.margins.keys()):
            raise ValueError(f"it lacks the field 'margins.{unit}'")
        for arm in self.arms:
            if lacking := [factor.name for factor in self.factors if factor.name not in arm.levels]:
                raise ValueError(f"the levels of the arm {arm.name} lack '{lacking[0]}'")

    def opened(self, store: Store) -> "Sweep":
        """The sweep with runs that read their records from `store`, and with its arms' keys and titles."""

        def reading(runs: list[Run]) -> list[Run]:
            return [replace(run, store=store) for run in sorted(runs, key=lambda run: run.seed)]

        arms = [
            replace(
                arm,
                runs=reading(arm.runs),
                untrained_runs=reading(arm.untrained_runs),
                key=f"{self.name}/{arm.name}",
                level_titles={each.name: level_title(each, arm.levels[each.name]) for each in self.factors},
            )
            for arm in self.arms
        ]
        peers = [arm.runs for arm in arms]
        return replace(self, arms=[replace(arm, peers=peers) for arm in arms], store=store)

    @property
    def control(self) -> Arm:
        return self.arms[0]

    def corpus_title(self, arm: Arm | None = None) -> str:
        """What a reader calls its corpus, or that of one arm."""
        name = (arm and arm.corpus) or self.corpus
        return self.control.corpus_titles.get(name, name)

    @property
    def factorial(self) -> bool:
        return self.design == "factorial"

    @property
    def generated(self) -> bool:
        return any(arm.generated for arm in self.arms)

    @property
    def planned_seeds(self) -> list[int]:
        """Its seeds, with those of the stages that it has not reached."""
        return list(dict.fromkeys([*self.seeds, *(self.stages.seeds if self.stages else ())]))

    @property
    def runs(self) -> list[Run]:
        """Every arm's runs, with and without pretraining."""
        return [run for arm in self.arms for run in arm.runs + arm.untrained_runs]

    @property
    def paths(self) -> list[str]:
        return sorted({path for run in self.runs for path in run.paths.values()})

    def named_runs(self) -> list[tuple[str, bool, Run]]:
        """Its runs, each after what messages call its arm and whether it is a control without pretraining."""
        shared = len({run.folder for arm in self.arms for run in arm.untrained_runs[:1]}) == 1
        return [(arm.name, False, run) for arm in self.arms for run in arm.runs] + [
            (control_name(arm.name, shared), True, run) for arm in self.arms for run in arm.untrained_runs
        ]

    @cached_property
    def registered(self) -> tuple[Any, ...]:
        """A key that sorts sweeps by the times of their first launches, whatever they are called.

        One that repeats another under a new name comes right after it. Without a time, a sweep goes by when
        it first had a run of every arm, and then by content.
        """
        named = next((each.time for each in self.history if each.name == self.name), 0)
        arms = [arm.name for arm in self.arms]
        question = repr((self.primary, self.margins, self.stages, arms, self.description))
        return self.registration or self._first_result(), named, self.paths, question

    def _first_result(self) -> int:
        finished = [[each.provenance.finished for each in arm.records("pretrain")] for arm in self.arms]
        try:
            return int(datetime.fromisoformat(max(min(times) for times in finished)).timestamp() * 1e6)
        except ValueError:  # an arm has no run, or a record no time
            return 0


@dataclass(frozen=True)
class ListedModel:
    name: str
    probe: RecordPath
    minimal_pairs: RecordPath | None = None


@dataclass(frozen=True, kw_only=True)
class ReleasedManifest:
    """The other kind of manifest, which lists the probes of released checkpoints."""

    kind: Literal["released"] = "released"
    name: str
    corpus: str
    shortcuts: RecordPath | None = None
    models: list[ListedModel]

    @property
    def paths(self) -> list[str]:
        probes = (path for model in self.models for path in (model.probe, model.minimal_pairs))
        return sorted(filter(None, {self.shortcuts, *probes}))


class Released:
    """The records that a `ReleasedManifest` names, by model."""

    def __init__(self, manifest: ReleasedManifest, store: Store) -> None:
        self.corpus = manifest.corpus
        self.shortcuts = store.record(manifest.shortcuts) if manifest.shortcuts else None
        self.models = {model.name: store.record(model.probe) for model in manifest.models}
        self.minimal_pairs = {
            model.name: store.record(model.minimal_pairs) for model in manifest.models if model.minimal_pairs
        }
        self.paths: dict[Record | None, str] = {store.record(path): path for path in manifest.paths}


Manifest = Sweep | ReleasedManifest


def as_json(manifest: Manifest) -> dict[str, Any]:
    content = TypeAdapter(type(manifest)).dump_python(manifest, by_alias=True)
    return {"format_version": FORMAT_VERSION, **content}


def parse_manifest(content: dict[str, Any], source: object, store: Store | None = None) -> Manifest:
    """A manifest from its JSON. Without a store, a sweep's records are those of the current folder."""
    if content.get("kind") == "released":
        return parse(ReleasedManifest, content, source, "manifest")
    if "kind" not in content:
        raise StudyError(f"{source}: this manifest lacks the field 'kind'.")
    return parse(Sweep, migrate(content), source, "manifest").opened(store or Store())


def read_manifest(path: Path, store: Store | None = None) -> Manifest:
    return parse_manifest(read_json(path), path, store or Store(path.parent.parent))


def manifest_files(root: Path = Path()) -> list[Path]:
    return sorted((root / MANIFESTS).glob("[!.]*.json"))


def read_manifests(root: Path = Path()) -> dict[Path, Manifest]:
    return {path: read_manifest(path) for path in manifest_files(root)}


def read_sweeps(
    root: Path = Path(), *, skip_damaged: bool = False, store: Store | None = None
) -> list[Sweep]:
    """A folder's sweeps, with no record read yet. `skip_damaged` is for a command that names those itself."""
    found, store = [], store or Store(root)
    for path in manifest_files(root):
        try:
            found.append(read_manifest(path, store))
        except StudyError:
            if not skip_damaged:
                raise
    return [each for each in found if isinstance(each, Sweep)]


@dataclass(frozen=True)
class Study:
    """All that a folder's manifests name."""

    store: Store
    sweeps: list[Sweep]
    released: list[Released]
    refused: dict[str, str]  # by name: why a sweep is not reported


def load_study(root: Path, store: Store | None = None) -> Study:
    """Reads every manifest and record. A sweep with a damaged file is refused, and the others are kept."""
    if not manifest_files(root):
        raise StudyError(
            f"{root}: there are no records here (no manifests/*.json). Run `study sweep` first, or name the "
            "folder that holds manifests/ and runs/."
        )
    study = Study(store or Store(root), [], [], {})
    for path in manifest_files(root):
        try:
            manifest = read_manifest(path, study.store)
            if isinstance(manifest, ReleasedManifest):
                study.released.append(Released(manifest, study.store))
                continue
            if any(sweep.name == manifest.name for sweep in study.sweeps):
                raise StudyError(f"{path}: not a valid manifest: another is also named {manifest.name!r}.")
            for run in manifest.runs:
                _ = run.steps  # now, so that a damaged record refuses this sweep alone
            study.sweeps.append(manifest)
        except StudyError as error:
            study.refused[path.stem] = str(error)
    # By name, with a tuned sweep after the one that it repeats.
    study.sweeps.sort(key=lambda sweep: (sweep.variant_of or sweep.name, bool(sweep.variant_of)))
    return study
