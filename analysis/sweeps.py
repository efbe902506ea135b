"""Manifests, with the records that they name: sweeps, their arms and runs, and the released checkpoints."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from analysis.errors import AnalysisError
from analysis.records import Measure, Record, Store, read_json, reading

Scores = dict[int, Measure]  # one measure, by seed


@dataclass(frozen=True, eq=False)
class Run:
    seed: int
    folder: str
    stale: bool
    steps: dict[str, Record | None]  # "pretrain", "probe", "shortcuts", "task NAME"; None is missing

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


@dataclass(frozen=True)
class Tuning:
    search: dict[str, Any]  # what all arms must share: the id, space, trials and seeds
    settings: dict[str, Any]
    at_edge: list[str]


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    key: str  # unique in a report
    levels: dict[str, Any]
    runs: list[Run]
    untrained: "Arm | None" = None
    tuning: Tuning | None = None

    def scores(self, measure: str) -> Scores:
        return {run.seed: run.measures[measure] for run in self.runs if measure in run.measures}

    def records(self, step: str) -> list[Record]:
        return [run.records[step] for run in self.runs if step in run.records]

    def count(self, step: str, status: str) -> int:
        return sum(step in run.steps and run.status(step) == status for run in self.runs)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those of its pretraining; empty until a run has been recorded."""
        recorded = (run.steps["pretrain"] for run in self.runs)
        return next((record.settings for record in recorded if record), {})

    @property
    def pair_cut(self) -> str:
        return str(self.settings.get("input.paragraphs") or "ignored")


@dataclass(frozen=True)
class Factor:
    name: str
    values: list[Any]
    settings: list[str]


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
    margins: dict[str, float]  # by unit
    variant_of: str | None
    arms: list[Arm]

    @property
    def control(self) -> Arm:
        return self.arms[0]


@dataclass(frozen=True)
class Released:
    corpus: str
    shortcuts: Record | None
    models: dict[str, Record | None]


@dataclass(frozen=True)
class Study:
    store: Store
    sweeps: list[Sweep]
    released: list[Released]


def distinct_untrained(arms: Sequence[Arm], unshown_step: str = "") -> list[tuple[str, Arm]]:
    """Arms of one shape share their control without pretraining, which is then shown once."""
    found: dict[tuple[str, ...], Arm] = {}
    for untrained in (arm.untrained for arm in arms if arm.untrained):
        shown = (
            record for run in untrained.runs for step, record in run.records.items() if step != unshown_step
        )
        folders = (run.folder for run in untrained.runs)  # tell apart those that have not run yet
        found.setdefault((*folders, *(record.path for record in shown)), untrained)
    return [("No pretraining" if len(found) == 1 else arm.name, arm) for arm in found.values()]


def load_study(root: Path) -> Study:
    paths = sorted((root / "manifests").glob("[!.]*.json"))
    if not paths:
        raise AnalysisError(
            f"{root}: there are no records here (no manifests/*.json). Run `study sweep` first, or name the "
            "folder that holds manifests/ and runs/."
        )
    study = Study(Store(root), [], [])
    for path in paths:
        manifest = read_json(path)
        with reading(path, "manifest"):
            if manifest["kind"] == "released":
                study.released.append(_released(study.store, manifest))
            elif any(sweep.name == manifest["name"] for sweep in study.sweeps):
                raise ValueError(f"another manifest is also named {manifest['name']!r}")
            else:
                study.sweeps.append(_sweep(study.store, manifest))
    # A sweep under tuned settings follows the one that it repeats.
    study.sweeps.sort(key=lambda sweep: (sweep.variant_of or sweep.name, bool(sweep.variant_of)))
    return study


def load_sweep(root: Path, manifest: dict[str, Any]) -> Sweep:
    with reading(f"sweep {manifest.get('name')}", "manifest"):
        return _sweep(Store(root), manifest)


def _sweep(store: Store, manifest: dict[str, Any]) -> Sweep:
    name = str(manifest["name"])
    factors = [Factor(str(f["name"]), list(f["values"]), list(f["settings"])) for f in manifest["factors"]]
    arms = [_arm(store, name, arm, factors) for arm in manifest["arms"]]
    if not arms or len({arm.name for arm in arms}) < len(arms):
        raise ValueError("it needs at least one arm, and a different name for each")
    return Sweep(
        name=name,
        description=str(manifest.get("description") or ""),
        scale=str(manifest["scale"]),
        corpus=str(manifest["corpus"]),
        factorial=manifest["design"] == "factorial",
        factors=factors,
        seeds=[int(seed) for seed in manifest["seeds"]],
        late_seeds=[int(seed) for seed in manifest.get("late_seeds") or []],
        margins={unit: float(manifest["margins"][unit]) for unit in ("points", "nats")},
        variant_of=str(manifest["variant_of"]) if manifest.get("variant_of") else None,
        arms=arms,
    )


def _arm(store: Store, sweep: str, given: dict[str, Any], factors: list[Factor]) -> Arm:
    name, levels = str(given["name"]), {factor.name: given["levels"][factor.name] for factor in factors}
    untrained_runs = _runs(store, given.get("untrained") or [])
    # Arms of one shape share these runs, and then their key.
    paths = [record.path for run in untrained_runs for record in run.records.values()]
    paths += [run.folder for run in untrained_runs if "pretrain" not in run.records]
    untrained_key = f"{sweep}/untrained/{hashlib.sha256(repr(paths).encode()).hexdigest()[:8]}"
    untrained = Arm(f"{name}, no pretraining", untrained_key, levels, untrained_runs)
    tuning = _tuning(given["tuning"]) if given.get("tuning") else None
    return Arm(
        name,
        f"{sweep}/{name}",
        levels,
        _runs(store, given["runs"]),
        untrained if untrained_runs else None,
        tuning,
    )


def _tuning(given: dict[str, Any]) -> Tuning:
    search = {name: given[name] for name in ("search", "space", "trials", "seeds")}
    return Tuning(search, dict(given["settings"]), list(given.get("at_edge") or []))


def _runs(store: Store, given: list[dict[str, Any]]) -> list[Run]:
    runs = sorted((_run(store, entry) for entry in given), key=lambda run: run.seed)
    if len({run.seed for run in runs}) < len(runs):
        raise ValueError("an arm lists one seed twice")
    return runs


def _run(store: Store, given: dict[str, Any]) -> Run:
    paths = {step: given[step] for step in ("probe", "shortcuts") if given.get(step)}
    paths |= {f"task {name}": path for name, path in (given.get("tasks") or {}).items() if path}
    steps = {step: store.record(path) for step, path in {"pretrain": given["pretrain"], **paths}.items()}
    folder = str(PurePosixPath(given["pretrain"]).parent)
    return Run(int(given["seed"]), folder, bool(given.get("stale")), steps)


def _released(store: Store, manifest: dict[str, Any]) -> Released:
    shortcuts = store.record(manifest["shortcuts"]) if manifest.get("shortcuts") else None
    models = {str(model["name"]): store.record(model["probe"]) for model in manifest["models"]}
    return Released(str(manifest["corpus"]), shortcuts, models)
