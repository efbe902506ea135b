"""Expands a sweep into arms of resolved configs, and refuses arms that differ in more than its factor."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.config.identity import canonical, differences
from study.config.resolve import resolve
from study.config.schema import Config, values_of
from study.errors import StudyError
from study.launch.sweep_file import SweepFile, find_sweep, read_sweep
from study.tracking.store import file_name

MAX_RUNS = 10_000
_RECORDED_AS = {"corpus": ["corpus.digest", "corpus.tokenizer_digest"]}


@dataclass(frozen=True)
class Arm:
    name: str
    levels: Mapping[str, Any]  # the value of each factor
    given: Mapping[str, Any]  # every setting that someone gave, before the scale's defaults
    tuning: Mapping[str, Any] | None = None  # as in the manifest

    def config(self, seed: int) -> Config:
        return resolve(self.given, {"seed": seed})

    def untrained(self, seed: int) -> Config:
        """The same encoder without pretraining: the floor for probes and tasks."""
        return resolve(self.given, {"seed": seed, "train.tokens": 0})


@dataclass(frozen=True)
class Sweep:
    path: Path
    name: str
    description: str
    design: str
    factors: Mapping[str, Sequence[Any]]
    changes: Mapping[str, Sequence[str]]  # the recorded settings that each factor changes
    seeds: Sequence[int]
    arms: Sequence[Arm]  # the control first
    variant_of: str | None = None

    @property
    def control(self) -> Config:
        return self.arms[0].config(self.seeds[0])


def load_sweeps(names: Sequence[str], params: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[Sweep]:
    """The named sweeps, or else those that params.yaml lists."""
    names = names or resolve(params, overrides).sweeps
    sweeps: dict[str, Sweep] = {}
    for sweep in (load_sweep(name, params, overrides) for name in names):
        other = sweeps.setdefault(file_name(sweep.name), sweep)
        if other.path.resolve() != sweep.path.resolve():
            raise StudyError(f"{other.path} and {sweep.path} are both named '{sweep.name}'. Rename one.")
    return list(sweeps.values())


def load_sweep(name: str, params: Mapping[str, Any], overrides: Mapping[str, Any]) -> Sweep:
    """Settings come from params.yaml, then the sweep file, then --set."""
    file = read_sweep(find_sweep(name))
    try:
        return _expand(file, params, overrides)
    except StudyError as error:
        raise StudyError(f"{file.path}: {error}") from None


def level_name(value: Any) -> str:
    return (
        ",".join(value)
        if isinstance(value, tuple)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _expand(file: SweepFile, params: Mapping[str, Any], overrides: Mapping[str, Any]) -> Sweep:
    for key in file.factors.keys() & overrides.keys():
        raise StudyError(f"{key} is this sweep's factor, so --set cannot fix it.")
    seeds = [overrides["seed"]] if "seed" in overrides else file.seeds or [params.get("seed", 0)]
    if (runs := math.prod(map(len, file.factors.values())) * len(seeds)) > MAX_RUNS:
        raise StudyError(f"{runs:,} runs are more than the {MAX_RUNS:,} that one sweep may have.")
    shared = {**params, **file.fixed, **overrides}
    if "same-document" in file.factors.get("input.negatives", ()):
        shared.setdefault("input.boundaries", "distant")
    arms = []
    for values in itertools.product(*file.factors.values()):
        levels = dict(zip(file.factors, values, strict=True))
        arms.append(
            Arm(" / ".join(level_name(value) or "default" for value in values), levels, shared | levels)
        )
    changes = _check_arms(arms, file.factors, seeds[0])
    return Sweep(file.path, file.name, file.description, file.design, file.factors, changes, seeds, arms)


def _check_arms(arms: Sequence[Arm], factors: Mapping[str, Sequence[Any]], seed: int) -> dict[str, list[str]]:
    """Moving one factor from its control must change one resolved setting, wherever the others stand."""
    settings = {tuple(arm.levels.values()): compared_settings(arm, seed) for arm in arms}
    changes: dict[str, set[str]] = {factor: set() for factor in factors}
    for arm, (factor, values) in itertools.product(arms, factors.items()):
        if arm.levels[factor] == values[0]:
            continue
        control = settings[tuple({**arm.levels, factor: values[0]}.values())]
        own = settings[tuple(arm.levels.values())]
        changed = differences(control, own)
        step = f"going from {factor}={level_name(values[0])} to {level_name(arm.levels[factor])}"
        if not changed:
            raise StudyError(
                f"{step} changes nothing: the setting does not apply here, or both mean the same."
            )
        if len(changed) > 1:
            named = " and ".join(f"{key} ({control[key]} to {own[key]})" for key in changed)
            raise StudyError(f"{step} changes {named}. Fix all but one of them, or choose another control.")
        changes[factor].update(_RECORDED_AS.get(changed[0].split(".")[0], changed))
    return {factor: sorted(keys) for factor, keys in changes.items()}


def compared_settings(arm: Arm, seed: int) -> dict[str, Any]:
    """Everything that can change a score."""
    try:
        config = arm.config(seed)
    except StudyError as error:
        raise StudyError(f"arm '{arm.name}': {error}") from None
    later = ("corpus.", "finetune.", "tasks.", "probe.")
    return canonical(config) | {
        key: value for key, value in values_of(config).items() if key.startswith(later)
    }
