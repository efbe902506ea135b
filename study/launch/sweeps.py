"""From a W&B grid sweep file to its arms, refusing those that differ in more than its factor."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from analysis.manifests import Tuning
from analysis.measures import CONTINUOUS, HEADS
from study.config.fields import spelling
from study.config.identity import canonical, components, differences, scoring_components, warn_of_unused
from study.config.pretraining import NONE
from study.config.resolve import parse_key, parse_setting, resolve
from study.config.rules import is_plain, pair_objective, required_by, shared_by
from study.config.scales import SIZE_SETTINGS
from study.config.schema import Config, peers_among, values_of
from study.errors import StudyError, suggestion
from study.files.yaml_files import read_yaml
from study.records import file_name

SWEEPS = Path("sweeps")
BUILT_IN_WORKSPACE = Path(__file__).parents[1] / "workspace"
DESIGNS = ("one-factor", "factorial")
_KEYS = (
    *("name", "description", "method", "parameters", "design", "command", "program"),
    *("metric", "project", "entity", "run_cap", "early_terminate"),
)
MAX_RUNS = 10_000
_RECORDED_AS = {"corpus": ["corpus.digest", "corpus.tokenizer_digest"]}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepFile:
    path: Path
    name: str
    description: str
    design: str
    fixed: dict[str, Any]
    factors: dict[str, list[Any]]  # the first value is the control
    seeds: list[int]
    metric: str  # by its name in the W&B summary


def find_sweep(name: str) -> Path:
    """A path, or the name of a file in the workspace's sweeps/ folder or among the built-in sweeps."""
    known = {
        path.stem: path
        for folder in (BUILT_IN_WORKSPACE / SWEEPS, SWEEPS)
        for path in sorted(folder.glob("*.y*ml"))
    }
    if Path(name).is_file():
        return Path(name)
    stem = Path(name).stem if Path(name).parent == SWEEPS else name
    if found := known.get(stem) or known.get(spelling(stem)):
        return found
    raise StudyError(
        f"'{name}' is neither a file nor a sweep.{suggestion(stem, known)} Sweeps: {', '.join(known)}."
    )


def read_sweep(path: Path) -> SweepFile:
    content = {spelling(key).replace("-", "_"): value for key, value in read_yaml(path).items()}
    try:
        return _parse_file(path, content)
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from None


def _parse_file(path: Path, content: dict[str, Any]) -> SweepFile:
    for key in sorted(content.keys() - set(_KEYS)):
        raise StudyError(f"'{key}' is not a key of a sweep file.{suggestion(key, _KEYS)}")
    if spelling(content.get("method", "grid")) != "grid":
        raise StudyError(
            f"method is '{content['method']}', but a comparison needs `grid`. For a search, see `study tune`."
        )
    design = spelling(content.get("design", DESIGNS[0]))
    levels: dict[str, list[Any]] = {}
    for given_key, given in _parameters(content.get("parameters")):
        if spelling(given_key) == "design":  # W&B allows no keys of our own, except as parameters
            design = spelling(given[0])
            continue
        key = parse_key(given_key)
        if key in levels:
            raise StudyError(f"{key} is given twice.")
        levels[key] = [parse_setting(key, value)[1] for value in given]
        if len(set(levels[key])) < len(given):
            raise StudyError(f"{key} lists the same value twice: {given}.")
    if design not in DESIGNS:
        raise StudyError(f"design cannot be '{design}'; it takes {' or '.join(DESIGNS)}.")
    seeds = levels.pop("seed", [])
    factors = {key: values for key, values in levels.items() if len(values) > 1}
    _check_factors(list(factors), design)
    fixed = {key: values[0] for key, values in levels.items() if key not in factors}
    name, description = str(content.get("name") or path.stem), str(content.get("description") or "").strip()
    return SweepFile(path, name, description, design, fixed, factors, seeds, _metric(content.get("metric")))


def _parameters(parameters: Any, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    if not isinstance(parameters, Mapping) or not parameters:
        raise StudyError(
            f"{prefix}parameters must hold lines such as `objective.pair: {{values: [nsp, sop]}}`."
        )
    for name, entry in parameters.items():
        key = f"{prefix}{name}"
        form = {spelling(word): value for word, value in entry.items()} if isinstance(entry, Mapping) else {}
        if list(form) == ["parameters"]:
            yield from _parameters(form["parameters"], f"{key}.")
        else:
            yield key, _grid_values(key, entry, form)


def _grid_values(key: str, entry: Any, form: dict[str, Any]) -> list[Any]:
    """The four ways in which W&B lets a grid give a parameter."""
    kind = spelling(form.pop("distribution", ""))
    if list(form) == ["value"] and kind in ("", "constant"):
        return [form["value"]]
    if (
        list(form) == ["values"]
        and kind in ("", "categorical")
        and isinstance(form["values"], list)
        and form["values"]
    ):
        return form["values"]
    numbers = all(isinstance(each, int | float) and math.isfinite(each) for each in form.values())
    if numbers and form.keys() - {"q"} == {"min", "max"} and form.get("q", 1) > 0:
        low, high, step = (Decimal(str(form.get(name, 1))) for name in ("min", "max", "q"))
        whole = (
            kind in ("", "int-uniform")
            and "q" not in form
            and all(isinstance(end, int) for end in form.values())
        )
        count = int(high - low) + 1 if whole else math.ceil((high - low) / step) * (kind == "q-uniform")
        if 0 < count <= MAX_RUNS:
            if not whole and low + count * step == high:
                log.warning("%s: as in W&B's grid, q_uniform stops short of its max, %s.", key, high)
            return [str(low + index * step) for index in range(count)]
    raise StudyError(
        f"{key} must be `{{value: X}}` or `{{values: [X, Y]}}`, or W&B's int_uniform or q_uniform, not "
        f"{entry!r}."
    )


def _metric(given: Any) -> str:
    named = (
        {spelling(word): value for word, value in given.items()}.get("name")
        if isinstance(given, Mapping)
        else given
    )
    return str(named or "").strip()


def _primary(file: SweepFile, config: Config) -> str:
    """The measure that `metric` names. W&B takes any name there, so another is no error."""
    probed = config.probe.negatives if config.probe.boundaries else ()
    heads = [*HEADS, *(CONTINUOUS.values() if config.probe.continuous else ())]
    exact = ["test/token_loss", *(f"probe/{head}/{kind}" for head in heads for kind in probed)]
    owners = [
        *(f"probe/{name}/" for name in config.probe.also),
        *(f"task/{name}/" for name in config.finetune.tasks),
    ]
    if file.metric in exact or file.metric.startswith(tuple(owners)):
        return file.metric.partition("/")[2]
    if file.metric:
        known = [*exact, *(f"{owner}NAME" for owner in owners)]
        log.warning(
            "%s: its metric, %s, is not measured here, so it has no primary measure.%s",
            file.path,
            file.metric,
            suggestion(file.metric, known) or f" It takes {', '.join(known)}.",
        )
    return ""


def _check_factors(factors: list[str], design: str) -> None:
    if not factors:
        raise StudyError("no parameter besides seed has several `values`, so there is nothing to compare.")
    if len(factors) > 1 and design != "factorial":
        raise StudyError(
            f"this sweep changes {' and '.join(factors)} together, so no difference could be put down to "
            "one of them. Give all but one a single `value`, or cross them on purpose with "
            "`design: factorial`."
        )
    if len(factors) == 1 and design == "factorial":
        raise StudyError(f"a factorial design needs two factors, and only {factors[0]} varies.")


@dataclass(frozen=True)
class ArmDefinition:
    name: str
    levels: Mapping[str, Any]  # the value of each factor
    given: Mapping[str, Any]  # every setting that someone gave, before the scale's defaults
    tuning: Tuning | None = None

    def config(self, seed: int) -> Config:
        return resolve(self.given, {"seed": seed})

    def untrained(self, seed: int) -> Config:
        """The same encoder without pretraining: the floor for probes and tasks."""
        return resolve(self.given, {"seed": seed, "train.tokens": 0})


@dataclass(frozen=True)
class SweepDefinition:
    path: Path
    name: str
    description: str
    design: str
    factors: Mapping[str, Sequence[Any]]
    changes: Mapping[str, Sequence[str]]  # the recorded settings that each factor changes
    seeds: Sequence[int]
    arms: Sequence[ArmDefinition]  # the control first
    listed_seeds: Sequence[int]  # the file's, which --set seed does not change
    primary: str = ""  # a measure
    variant_of: str | None = None

    @property
    def control(self) -> Config:
        return self.arms[0].config(self.seeds[0])


def load_sweeps(
    names: Sequence[str], params: Mapping[str, Any], overrides: Mapping[str, Any]
) -> list[SweepDefinition]:
    """The named sweeps, or else those that params.yaml lists."""
    names = names or resolve(params, overrides).sweeps
    sweeps: dict[str, SweepDefinition] = {}
    for sweep in (load_sweep(name, params, overrides) for name in names):
        other = sweeps.setdefault(file_name(sweep.name), sweep)
        if other.path.resolve() != sweep.path.resolve():
            raise StudyError(f"{other.path} and {sweep.path} are both named '{sweep.name}'. Rename one.")
    return list(sweeps.values())


def load_sweep(name: str, params: Mapping[str, Any], overrides: Mapping[str, Any]) -> SweepDefinition:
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


def _expand(file: SweepFile, params: Mapping[str, Any], overrides: Mapping[str, Any]) -> SweepDefinition:
    for key in file.factors.keys() & overrides.keys():
        raise StudyError(f"{key} is this sweep's factor, so --set cannot fix it.")
    listed = file.seeds or [params.get("seed", 0)]
    seeds = [overrides["seed"]] if "seed" in overrides else listed
    if (runs := math.prod(map(len, file.factors.values())) * len(seeds)) > MAX_RUNS:
        raise StudyError(f"{runs:,} runs are more than the {MAX_RUNS:,} that one sweep may have.")
    shared = {**params, **file.fixed, **overrides}
    arms = []
    for values in itertools.product(*file.factors.values()):
        levels = dict(zip(file.factors, values, strict=True))
        arms.append(
            ArmDefinition(
                " / ".join(level_name(value) or "default" for value in values), levels, shared | levels
            )
        )
    needed = shared_by(_config(arm, seeds[0]).input.negatives for arm in arms)
    needed |= peers_among([_config(arm, seeds[0]) for arm in arms])
    arms = [replace(arm, given=needed | dict(arm.given)) for arm in arms]
    changes = _check_arms(arms, file.factors, seeds[0])
    warn_of_unused({**file.fixed, **overrides}, [arm.config(seeds[0]) for arm in arms])
    return SweepDefinition(
        file.path,
        file.name,
        file.description,
        file.design,
        file.factors,
        changes,
        seeds,
        arms,
        listed,
        _primary(file, arms[0].config(seeds[0])),
    )


def _check_arms(
    arms: Sequence[ArmDefinition], factors: Mapping[str, Sequence[Any]], seed: int
) -> dict[str, list[str]]:
    """Moving one factor from its control must change one resolved setting, wherever the others stand."""
    by_levels = {tuple(arm.levels.values()): arm for arm in arms}
    settings = {levels: compared_settings(arm, seed) for levels, arm in by_levels.items()}
    changes: dict[str, set[str]] = {factor: set() for factor in factors}
    for arm, (factor, values) in itertools.product(arms, factors.items()):
        if arm.levels[factor] == values[0]:
            continue
        control = settings[at_control := tuple({**arm.levels, factor: values[0]}.values())]
        own = settings[tuple(arm.levels.values())]
        changed = differences(control, own)
        implied = {
            key for each in (arm, by_levels[at_control]) for key in _fixed_by_the_pair(each.config(seed))
        }
        following = [key for key in changed if key in implied and "objective.pair_loss" in changed]
        following += ["corpus.tokenizer_digest"] * ("model.init" in changed)
        if factor == "model.size":  # an embedding size that equals one rung's width is recorded as 0 there
            following += [key for key in changed if key in (*SIZE_SETTINGS, "model.embedding_size")][1:]
        changed = [key for key in changed if key not in following]
        step = f"going from {factor}={level_name(values[0])} to {level_name(arm.levels[factor])}"
        if not changed:
            raise StudyError(
                f"{step} changes nothing: the setting does not apply here, or both mean the same."
            )
        if len(changed) > 1:
            named = " and ".join(f"{key} ({control[key]} to {own[key]})" for key in changed)
            raise StudyError(f"{step} changes {named}. Fix all but one of them, or choose another control.")
        changes[factor].update(_RECORDED_AS.get(changed[0].split(".")[0], changed), following)
    return {factor: sorted(keys) for factor, keys in changes.items()}


def compared_settings(arm: ArmDefinition, seed: int) -> dict[str, Any]:
    """Everything that can change a score."""
    config, later = _config(arm, seed), ("corpus.", "finetune.", "tasks.", "probe.")
    values = {key: value for key, value in values_of(config).items() if key.startswith(later)}
    del values["probe.at"]  # it adds measures, and changes none
    if config.model.init and not arm.given.get("corpus.tokenizer"):
        values["corpus.tokenizer"] = None  # it comes with the checkpoint
    for entry in scoring_components(config):
        values |= entry.values(config.components)
    return values | canonical(config)


def implied_settings(config: Config) -> list[str]:
    """Those that its pair objective or its size fixes, which the guard takes for one change."""
    return [*_fixed_by_the_pair(config), *(SIZE_SETTINGS if config.model.size != NONE else ())]


def _fixed_by_the_pair(config: Config) -> list[str]:
    """SOP's negative is no side effect: it is what SOP is."""
    pair = pair_objective(config)
    return sorted(required_by(pair)) if pair and not is_plain(pair) else []


def also_differs(control: Config, config: Config) -> list[str]:
    """In words, what an arm cannot help changing along with its factor."""
    theirs, ours, before, after = (
        components(control),
        components(config),
        canonical(control),
        canonical(config),
    )
    implied = {*_fixed_by_the_pair(control), *_fixed_by_the_pair(config)}
    found = [
        f"{key} is {after[key]}, not {before[key]}" for key in differences(before, after) if key in implied
    ]
    for entry in (each for each in [*ours, *theirs] if (each in ours) != (each in theirs)):
        words = entry.declared.also_changes
        found += [f"{entry.name} {change}" for change in ([words] if isinstance(words, str) else words)]
    return found


def _config(arm: ArmDefinition, seed: int) -> Config:
    try:
        return arm.config(seed)
    except StudyError as error:
        raise StudyError(f"arm '{arm.name}': {error}") from None
