"""A manifest says which records make up a sweep. This is its one definition. See docs/records.md."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from analysis.arms import Factor
from analysis.errors import StudyError
from analysis.records import FORMAT_VERSION, parse, read_json

MANIFESTS = Path("manifests")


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


@dataclass(frozen=True, kw_only=True)
class ListedRun:
    """A path that names no file is a missing run; None is a step that was not asked for."""

    seed: int
    stale: bool = False  # kept although its code has changed
    pretrain: RecordPath
    probe: RecordPath | None = None
    shortcuts: RecordPath | None = None
    tasks: dict[str, RecordPath | None]
    probes: dict[str, RecordPath] = field(default_factory=dict)  # those beside the pair probe

    @property
    def paths(self) -> dict[str, str]:
        """By step: "pretrain", "probe", "shortcuts", "probe NAME" or "task NAME"."""
        named = {"pretrain": self.pretrain, "probe": self.probe, "shortcuts": self.shortcuts}
        named |= {f"probe {name}": path for name, path in self.probes.items()}
        named |= {f"task {name}": path for name, path in self.tasks.items()}
        return {step: path for step, path in named.items() if path}

    @property
    def folder(self) -> str:
        return str(PurePosixPath(self.pretrain).parent)


@dataclass(frozen=True)
class Tuning:
    search: str  # an id that all arms share, as they must the space, the trials and the seeds
    space: dict[str, Any]  # in W&B's syntax
    trials: int
    seeds: list[int]
    settings: dict[str, Any]  # the best values, by their names in the records
    at_edge: list[str] = field(default_factory=list)  # those whose optimum lies at the edge of its range


@dataclass(frozen=True, kw_only=True)
class ListedArm:
    name: str
    levels: dict[str, Any]  # its value of each factor
    tuning: Tuning | None = None
    implied: list[str] = field(default_factory=list)  # settings that its factor's value fixes as well
    also_differs: list[str] = field(default_factory=list)  # from the control, in words
    # By step, the factors' settings as its records must hold them.
    recorded: dict[str, dict[str, Any]] = field(default_factory=dict)
    runs: list[ListedRun]
    untrained: list[ListedRun]  # its encoder without pretraining

    def __post_init__(self) -> None:
        if any(len({run.seed for run in runs}) < len(runs) for runs in (self.runs, self.untrained)):
            raise ValueError("an arm lists one seed twice")


@dataclass(frozen=True)
class Margins:
    points: float
    nats: float


@dataclass(frozen=True)
class Primary:
    measure: str
    named_late: bool = False  # after its scores could be seen, so it gets no family of its own


@dataclass(frozen=True)
class Stages:
    """What `study sweep --until-settled` fixed beforehand."""

    measure: str  # it keeps the bound even if another is made primary
    seeds: list[int]  # all that it may run, in order
    sizes: list[int]  # how many of them have run by the end of each stage

    def __post_init__(self) -> None:
        if self.sizes != sorted({*self.sizes}) or self.sizes[-1:] != [len(self.seeds)] or self.sizes[0] < 1:
            raise ValueError("the stages' sizes must rise to the number of their seeds")

    def seeds_of(self, stage: int) -> list[int]:
        """With those of the stages before it. They count from 0."""
        return self.seeds[: self.sizes[stage]]

    def holding(self, seeds: Collection[int]) -> int:
        """The first stage after which none of these is still to come."""
        return next(stage for stage, size in enumerate(self.sizes) if {*seeds}.isdisjoint(self.seeds[size:]))


@dataclass(frozen=True, kw_only=True)
class SweepManifest:
    kind: Literal["sweep"] = "sweep"
    name: str
    description: str | None = ""
    scale: str
    corpus: str
    design: str  # one-factor, or factorial with an arm for each combination
    factors: list[Factor]
    seeds: list[int]
    late_seeds: list[int] = field(default_factory=list)  # added after a report was made
    dropped_seeds: list[int] = field(default_factory=list)  # they were run, and are no longer listed
    joined_seeds: list[int] = field(default_factory=list)  # from --set or a co-author, not the sweep's file
    primary: Primary | None = None
    stages: Stages | None = None  # with them, `seeds` and the arms go only as far as the sweep has
    margins: Margins
    variant_of: str | None = None  # the sweep that this one repeats under tuned settings
    registration: int = 0  # counts up with each first launch in a workspace
    comparison: str = ""  # a hash of the arms' settings without their seeds
    finished_steps: int = 0  # it changes as work is done, which is how DVC learns that the report is due
    arms: list[ListedArm]  # the control first

    def __post_init__(self) -> None:
        if not self.arms or len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("it needs at least one arm, and a different name for each")
        if self.finished_steps and not self.comparison:
            raise ValueError("it lacks the field 'comparison'")
        for arm in self.arms:
            if lacking := [factor.name for factor in self.factors if factor.name not in arm.levels]:
                raise ValueError(f"the levels of the arm {arm.name} lack '{lacking[0]}'")

    @property
    def planned_seeds(self) -> list[int]:
        """Also those of the stages that it has not reached."""
        return list(dict.fromkeys([*self.seeds, *(self.stages.seeds if self.stages else ())]))

    @property
    def runs(self) -> Iterator[ListedRun]:
        return (run for arm in self.arms for run in arm.runs + arm.untrained)

    @property
    def paths(self) -> list[str]:
        return sorted({path for run in self.runs for path in run.paths.values()})


@dataclass(frozen=True)
class ListedModel:
    name: str
    probe: RecordPath
    minimal_pairs: RecordPath | None = None


@dataclass(frozen=True, kw_only=True)
class ReleasedManifest:
    kind: Literal["released"] = "released"
    name: str
    corpus: str
    shortcuts: RecordPath | None = None
    models: list[ListedModel]

    @property
    def paths(self) -> list[str]:
        probes = (path for model in self.models for path in (model.probe, model.minimal_pairs))
        return sorted(filter(None, {self.shortcuts, *probes}))


Manifest = SweepManifest | ReleasedManifest


def as_json(manifest: Manifest) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **asdict(manifest)}


def read_manifest(path: Path) -> Manifest:
    return parse_manifest(read_json(path), path)


def parse_manifest(content: dict[str, Any], source: object) -> Manifest:
    if content.get("kind") == "released":
        return parse(ReleasedManifest, content, source, "manifest")
    if "kind" not in content:
        raise StudyError(f"{source}: this manifest lacks the field 'kind'.")
    return parse(SweepManifest, content, source, "manifest")


def manifest_files(root: Path = Path()) -> list[Path]:
    return sorted((root / MANIFESTS).glob("[!.]*.json"))


def read_manifests(root: Path = Path()) -> dict[Path, Manifest]:
    return {path: read_manifest(path) for path in manifest_files(root)}


def sweep_manifests(root: Path = Path(), *, skip_damaged: bool = False) -> list[SweepManifest]:
    """`skip_damaged` is for a command that names those itself."""
    found = []
    for path in manifest_files(root):
        with contextlib.suppress(*[StudyError] * skip_damaged):
            found.append(read_manifest(path))
    return [each for each in found if isinstance(each, SweepManifest)]


def merged(kept: Manifest, arriving: Manifest, where: object) -> Manifest:
    """The union of two manifests' seeds. Where both list a run, the arriving one says what its steps are."""
    if isinstance(kept, ReleasedManifest) and isinstance(arriving, ReleasedManifest):
        return arriving
    if not (isinstance(kept, SweepManifest) and isinstance(arriving, SweepManifest)):
        raise StudyError(f"{where} is another kind of manifest of the same name. Rename the sweep.")
    if kept.comparison != arriving.comparison or [arm.name for arm in kept.arms] != [
        arm.name for arm in arriving.arms
    ]:
        if {run.folder for run in kept.runs} <= {run.folder for run in arriving.runs}:
            return arriving
        raise StudyError(
            f"{where} holds another comparison named {kept.name!r}, whose runs would leave the report. "
            "Rename one of the sweeps, or remove that file."
        )
    seeds = [*arriving.seeds, *(seed for seed in kept.seeds if seed not in arriving.seeds)]

    def union(ours: list[ListedRun], theirs: list[ListedRun]) -> list[ListedRun]:
        runs = {run.seed: run for run in [*ours, *theirs]}
        return [runs[seed] for seed in seeds if seed in runs]

    arms = [
        replace(new, runs=union(old.runs, new.runs), untrained=union(old.untrained, new.untrained))
        for old, new in zip(kept.arms, arriving.arms, strict=True)
    ]
    return replace(
        arriving,
        seeds=seeds,
        late_seeds=sorted({*kept.late_seeds, *arriving.late_seeds}),
        dropped_seeds=sorted({*kept.dropped_seeds, *arriving.dropped_seeds} - {*seeds}),
        joined_seeds=[seed for seed in seeds if seed in kept.joined_seeds or seed not in kept.seeds],
        stages=kept.stages or arriving.stages,
        arms=arms,
    )
