"""Manifests, with the records that they name: sweeps, their arms and runs, and the released checkpoints."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from analysis.errors import StudyError
from analysis.manifests import (
    Factor,
    ListedArm,
    ListedRun,
    Primary,
    ReleasedManifest,
    Stages,
    SweepManifest,
    Tuning,
    manifest_files,
    read_manifest,
)
from analysis.records import Measure, Record, read_json, read_record, stored
from analysis.titles import level_title

Scores = dict[int, Measure]  # one measure, by seed


@dataclass(frozen=True, eq=False)
class Run:
    seed: int
    folder: str
    stale: bool
    # By "pretrain", "probe", "shortcuts", "probe NAME" or "task NAME". None is a missing step.
    steps: dict[str, Record | None]
    paths: dict[str, str]  # of their records

    @property
    def records(self) -> dict[str, Record]:
        """The steps that gave scores."""
        return {step: record for step, record in self.steps.items() if record and record.status != "failed"}

    @cached_property
    def measures(self) -> dict[str, Measure]:
        return {name: found for record in self.records.values() for name, found in record.measures.items()}

    def status(self, step: str) -> str:
        record = self.steps.get(step)
        return record.status if record else "missing"

    def repeats(self, other: "Run") -> bool:
        """Whether both have every step, the same curves, and the very same score on every example."""
        return (
            all([self.measures, *self.steps.values(), *other.steps.values()])
            and self.measures.keys() == other.measures.keys()
            and all(
                np.array_equal(ours.scores, other.measures[name].scores)
                for name, ours in self.measures.items()
            )
            and all(
                ours.curves == other.records.get(step, ours).curves for step, ours in self.records.items()
            )
        )


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    key: str  # unique in a report
    levels: dict[str, Any]
    runs: list[Run]
    untrained: "Arm | None" = None
    tuning: Tuning | None = None
    implied: list[str] = field(default_factory=list)
    also_differs: list[str] = field(default_factory=list)
    recorded: dict[str, Any] = field(default_factory=dict)
    level_titles: dict[str, str] = field(default_factory=dict)  # by factor
    given_title: str = ""
    measure_titles: Mapping[str, str] = field(default_factory=dict)  # those that the authors chose

    @property
    def title(self) -> str:
        """What a reader sees. Files for programs keep its name."""
        return self.given_title or " / ".join(self.level_titles.values()) or self.name

    def scores(self, measure: str) -> Scores:
        return {run.seed: run.measures[measure] for run in self.runs if measure in run.measures}

    def records(self, step: str) -> list[Record]:
        return [run.records[step] for run in self.runs if step in run.records]

    def count(self, step: str, status: str) -> int:
        return sum(step in run.steps and run.status(step) == status for run in self.runs)

    def awaits(self, step: str) -> bool:
        alive = (run for run in self.runs if step in run.steps and run.status("pretrain") != "failed")
        return any(run.status(step) == "missing" for run in alive)

    def is_one_run_with(self, other: "Arm") -> bool:
        pairs = [(ours, theirs) for ours in self.runs for theirs in other.runs if ours.seed == theirs.seed]
        return bool(pairs) and all(ours.repeats(theirs) for ours, theirs in pairs)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those of its pretraining; empty until a run has been recorded."""
        recorded = (run.steps["pretrain"] for run in self.runs)
        return next((record.settings for record in recorded if record), {})

    @property
    def negatives(self) -> list[str]:
        """The kinds that its rows hold, without a plugin's hash."""
        return [
            kind.partition("@")[0] for kind in (self.settings.get("input.negatives") or "").split("+") if kind
        ]

    @property
    def generated(self) -> bool:
        """Whether it was trained on generated text, or probed on it."""
        return any(record.details.get("generated") for run in self.runs for record in run.records.values())

    @property
    def pair_cut(self) -> str:
        return str(self.settings.get("input.paragraphs") or "ignored")


@dataclass(frozen=True, eq=False)
class Sweep:
    name: str
    description: str
    scale: str
    corpus: str
    factorial: bool
    factors: list[Factor]
    seeds: list[int]
    late_seeds: list[int]
    dropped_seeds: list[int]
    primary: Primary | None
    stages: Stages | None
    margins: dict[str, float]  # by unit
    variant_of: str | None
    arms: list[Arm]
    registration: int = 0

    @cached_property
    def registered(self) -> tuple[Any, ...]:
        """Sorts sweeps in the order of their first launches, whatever they are called."""
        finished = [[each.provenance.finished for each in arm.records("pretrain")] for arm in self.arms]
        first_result = max(min(times, default="never") for times in finished)
        paths = sorted({path for arm in self.arms for run in arm.runs for path in run.paths.values()})
        return self.registration, first_result, paths, repr((self.primary, self.margins, self.description))

    @property
    def control(self) -> Arm:
        return self.arms[0]

    @property
    def generated(self) -> bool:
        return any(arm.generated for arm in self.arms)


@dataclass(frozen=True)
class Released:
    corpus: str
    shortcuts: Record | None
    models: dict[str, Record | None]
    minimal_pairs: dict[str, Record | None] = field(default_factory=dict)
    paths: dict[Record | None, str] = field(default_factory=dict)


class Store:
    """The records under one folder. Sweeps share runs, so each is read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._records: dict[str, Record | None] = {}

    def record(self, path: str) -> Record | None:
        """None for a run that is missing."""
        if path not in self._records:
            self._records[path] = (
                read_record(self.root / path) if stored(self.root / path).is_file() else None
            )
        return self._records[path]

    def wandb(self, folder: str) -> tuple[str, str]:
        """A run's W&B id and address. Either may be empty."""
        file = self.root / folder / "wandb.json"
        content = read_json(file) if file.is_file() else {}
        url = str(content.get("url") or "")
        return str(content.get("id") or ""), url if url.startswith(("https://", "http://")) else ""


@dataclass(frozen=True)
class Study:
    store: Store
    sweeps: list[Sweep]
    released: list[Released]
    refused: dict[str, str]  # by name: why a sweep is not reported


def distinct_untrained(arms: Sequence[Arm], unshown_step: str = "") -> list[tuple[str, Arm]]:
    """Arms of one shape share their control without pretraining, which is then shown once."""
    found: dict[tuple[str, ...], Arm] = {}
    for untrained in (arm.untrained for arm in arms if arm.untrained):
        shown = (run.paths[step] for run in untrained.runs for step in run.records if step != unshown_step)
        folders = (run.folder for run in untrained.runs)  # tell apart those that have not run yet
        found.setdefault((*folders, *shown), untrained)
    return [("No pretraining" if len(found) == 1 else arm.name, arm) for arm in found.values()]


def load_study(root: Path, store: Store | None = None) -> Study:
    manifests = manifest_files(root)
    if not manifests:
        raise StudyError(
            f"{root}: there are no records here (no manifests/*.json). Run `study sweep` first, or name the "
            "folder that holds manifests/ and runs/."
        )
    study = Study(store or Store(root), [], [], {})
    for path in manifests:
        try:
            manifest = read_manifest(path)
            if isinstance(manifest, ReleasedManifest):
                study.released.append(_released(study.store, manifest))
            elif any(sweep.name == manifest.name for sweep in study.sweeps):
                raise StudyError(f"{path}: not a valid manifest: another is also named {manifest.name!r}.")
            else:
                study.sweeps.append(_sweep(study.store, manifest))
        except StudyError as error:
            study.refused[path.stem] = str(error)
    study.sweeps.sort(key=place_in_report)
    return study


def place_in_report(sweep: Sweep | SweepManifest) -> tuple[str, bool]:
    """By name. A sweep under tuned settings follows the one that it repeats."""
    return sweep.variant_of or sweep.name, bool(sweep.variant_of)


def load_sweep(root: Path, manifest: SweepManifest) -> Sweep:
    return _sweep(Store(root), manifest)


def _sweep(store: Store, manifest: SweepManifest) -> Sweep:
    return Sweep(
        name=manifest.name,
        description=manifest.description or "",
        scale=manifest.scale,
        corpus=manifest.corpus,
        factorial=manifest.design == "factorial",
        factors=manifest.factors,
        seeds=manifest.seeds,
        late_seeds=manifest.late_seeds,
        dropped_seeds=manifest.dropped_seeds,
        primary=manifest.primary,
        stages=manifest.stages,
        margins=vars(manifest.margins),
        variant_of=manifest.variant_of,
        registration=manifest.registration,
        arms=[_arm(store, manifest, arm) for arm in manifest.arms],
    )


def _arm(store: Store, manifest: SweepManifest, listed: ListedArm) -> Arm:
    sweep, controls = manifest.name, _runs(store, listed.untrained)
    # Arms of one shape share these runs, and then their key.
    paths = [run.paths[step] for run in controls for step in run.records]
    paths += [run.folder for run in controls if "pretrain" not in run.records]
    key = f"{sweep}/untrained/{hashlib.sha256(repr(paths).encode()).hexdigest()[:8]}"
    titles = {factor.name: level_title(factor, listed.levels[factor.name]) for factor in manifest.factors}
    untitled = f"{' / '.join(titles.values())}, no pretraining"
    untrained = Arm(f"{listed.name}, no pretraining", key, listed.levels, controls, given_title=untitled)
    return Arm(
        name=listed.name,
        key=f"{sweep}/{listed.name}",
        levels=listed.levels,
        runs=_runs(store, listed.runs),
        untrained=untrained if controls else None,
        tuning=listed.tuning,
        implied=listed.implied,
        also_differs=listed.also_differs,
        recorded=listed.recorded,
        level_titles=titles,
    )


def _runs(store: Store, listed: list[ListedRun]) -> list[Run]:
    return [
        Run(
            run.seed,
            run.folder,
            run.stale,
            {step: store.record(path) for step, path in run.paths.items()},
            run.paths,
        )
        for run in sorted(listed, key=lambda run: run.seed)
    ]


def _released(store: Store, manifest: ReleasedManifest) -> Released:
    shortcuts = store.record(manifest.shortcuts) if manifest.shortcuts else None
    return Released(
        manifest.corpus,
        shortcuts,
        {model.name: store.record(model.probe) for model in manifest.models},
        {model.name: store.record(model.minimal_pairs) for model in manifest.models if model.minimal_pairs},
        {store.record(path): path for path in manifest.paths},
    )
