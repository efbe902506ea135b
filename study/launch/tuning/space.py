"""Reads a search space, a W&B sweep file in sweeps/tuning/, into Optuna's distributions."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import AfterValidator, BeforeValidator, model_validator

from study.config.fields import about
from study.config.identity import PRETRAINING_SECTIONS
from study.config.resolve import parse_setting
from study.config.schema import field_of
from study.errors import StudyError
from study.launch.sweep_files import SWEEPS, Keys, Parameter, WandbFile, find_file, naming, snake_case

EDGE = 0.1  # the outer tenth of a range, at either end
SPACES = SWEEPS / "tuning"
TASK_METRIC = "validation_score"
PRETRAINING_METRICS = ("validation_token_loss", "validation_pair_loss", "validation_pair_accuracy")
# These are the budget, or they decide what a trial's score measures.
_NOT_SEARCHABLE = (
    *("train.tokens", "train.cloze_rows", "objective.token", "objective.pair"),
    *(f"model.{name}" for name in ("init", "config", "encoder", "size")),
    *("input.format", "input.negatives", "input.construction", "input.boundaries", "input.sop_fallback"),
    "input.segments",
    *(f"finetune.{name}" for name in ("tasks", "data", "repeats", "eval_examples", "validation_examples")),
)
_LAST_VALIDATION = 10_000


@dataclass(frozen=True)
class Choice:
    """A dimension whose values are listed."""

    key: str
    values: Sequence[Any]

    def distribution(self) -> BaseDistribution:
        return CategoricalDistribution(self.values)

    def listed(self) -> Sequence[Any] | None:
        return self.values

    def rounded(self, value: Any) -> Any:
        return value

    def holds(self, value: Any) -> bool:
        return value in self.values

    def at_edge(self, value: Any) -> bool:
        if len(self.values) < 2 or isinstance(value, str | bool):
            return False
        return value in {min(self.values), max(self.values)} - _limits(self.key)

    def as_wandb(self) -> dict[str, Any]:
        return {"values": list(self.values)}


@dataclass(frozen=True)
class Range:
    """A dimension between two numbers."""

    key: str
    low: float
    high: float
    log: bool
    step: float  # values are its multiples; 0 allows any

    def distribution(self) -> BaseDistribution:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return IntDistribution(self.low, self.high, log=self.log)
        return FloatDistribution(self.low, self.high, log=self.log)

    def listed(self) -> Sequence[Any] | None:
        if not self.step or (count := round((self.high - self.low) / self.step) + 2) > 10_000:
            return None
        return sorted({self.rounded(self.low + index * self.step) for index in range(count)})

    def rounded(self, value: Any) -> Any:
        """The nearest step, or three digits: enough to tell rates apart, and few enough to copy."""
        near = float(f"{round(value / self.step) * self.step:.12g}" if self.step else f"{value:.3g}")
        return type(self.low)(min(max(near, self.low), self.high))

    def holds(self, value: Any) -> bool:
        return value is not None and self.low <= value <= self.high

    def at_edge(self, value: Any) -> bool:
        low, high, at = map(math.log if self.log else float, (self.low, self.high, value))
        near = [
            end for end, to in ((self.low, low), (self.high, high)) if abs(at - to) <= EDGE * (high - low)
        ]
        return bool(set(near) - _limits(self.key))

    def as_wandb(self) -> dict[str, Any]:
        name = "log_uniform_values" if self.log else "uniform"
        if self.step:
            return {"distribution": f"q_{name}", "min": self.low, "max": self.high, "q": self.step}
        return {"distribution": name, "min": self.low, "max": self.high}


Dimension = Choice | Range


def dimension_of(parameter: Parameter) -> Dimension:
    key, kind = parameter.key, parameter.distribution
    if parameter.values:
        return Choice(key, parameter.values)
    number = type(_field(key).default)
    if number not in (int, float):
        raise StudyError(f"{key} is no number, so it takes `values` and no range.")
    ends = [parameter.min, parameter.max]
    if kind.endswith("log_uniform"):
        ends = [_exponential(key, end, number) for end in ends]
    low, high = (parse_setting(key, end)[1] for end in ends)
    if low >= high or ("log" in kind and low <= 0):
        raise StudyError(
            f"{key}: min must be below max, and above 0 in a log range; they are {low} and {high}."
        )
    # W&B takes a range between two integers for one of integers.
    whole = kind == "int_uniform" or (not kind and all(isinstance(end, int) for end in ends))
    if parameter.q is None:
        step = 1.0 if whole or number is int or kind.startswith("q_") else 0.0
    else:
        step = _number(key, "q", parameter.q)
    if step < 0 or (number is int and (step % 1 or not step)):
        wanted = "whole number" if number is int else "number"
        raise StudyError(f"{key}: q must be a positive {wanted}, not {step:g}.")
    return Range(key, low, high, "log" in kind, number(step))


def _exponential(key: str, end: Any, number: type) -> Any:
    """An end of W&B's `log_uniform`, which is given as a logarithm, though that is seldom what was meant."""
    power = _number(key, "min and max", end)
    if 0 < power < 1 or power > 50:
        raise StudyError(f"{key}: log_uniform takes the logarithms of its ends. Use log_uniform_values.")
    return round(math.exp(power)) if number is int else math.exp(power)


def _number(key: str, name: str, given: Any) -> float:
    try:
        if math.isfinite(float(given)):
            return float(given)
    except (TypeError, ValueError):
        pass
    raise StudyError(f"{key}: {name} must be a number, not {given!r}.")


def _field(key: str) -> Field[Any]:
    field = field_of(key)
    assert field
    return field


def _limits(key: str) -> set[Any]:
    """The values past which no range could reach, so that an optimum there is no reason to widen it."""
    return {0, about(_field(key)).minimum, about(_field(key)).maximum}


@dataclass(frozen=True)
class Space:
    path: Path
    method: str
    metric: str
    dimensions: Mapping[str, Dimension]
    run_cap: int  # 0 if there is none
    rungs: Sequence[int]  # the validations, counted from 1, at which a trial may be pruned
    eta: float  # it must then be among the best 1 / eta

    @property
    def goal(self) -> str:
        return _goal(self.metric)

    @property
    def finetunes(self) -> bool:
        return self.metric == TASK_METRIC

    def grid(self) -> list[Sequence[Any]] | None:
        """Each dimension's values, unless one is continuous."""
        listed = [each.listed() for each in self.dimensions.values()]
        return None if None in listed else list(filter(None, listed))

    def size(self) -> float:
        return math.prod(map(len, grid)) if (grid := self.grid()) else math.inf

    def parameters(self) -> dict[str, Any]:
        return {key: each.as_wandb() for key, each in self.dimensions.items()}


def _at_least_one(count: int) -> int:
    if count < 1:
        raise ValueError(f"it takes a whole number of at least 1, not {count}")
    return count


Count = Annotated[int, BeforeValidator(str), AfterValidator(_at_least_one)]  # as text, `true` is no 1
Word = Annotated[str, BeforeValidator(snake_case)]


class _Metric(Keys):
    name: Word = ""
    goal: Word = ""


class _Hyperband(Keys):
    type: Word = "hyperband"
    min_iter: Count = 0
    max_iter: Count = 0
    s: Count = 0
    eta: Count = 3

    @model_validator(mode="after")
    def _is_complete(self) -> "_Hyperband":
        if self.type != "hyperband" or self.eta < 2 or not (self.min_iter or (self.max_iter and self.s)):
            raise ValueError("it takes `type: hyperband`, `min_iter` and an `eta` of at least 2")
        return self

    def rungs(self) -> list[int]:
        """The brackets of W&B's hyperband: up from `min_iter`, or `s` of them down from `max_iter`."""
        powers = [self.eta**power for power in range(14)]
        if self.min_iter:
            return [self.min_iter * power for power in powers if self.min_iter * power <= _LAST_VALIDATION]
        return sorted({self.max_iter // power for power in powers[1 : self.s + 1]} - {0})


class _SpaceFile(WandbFile):
    noun = "search space"
    method: Annotated[Literal["bayes", "random", "grid"], BeforeValidator(snake_case)] = "bayes"
    metric: _Metric = _Metric()
    run_cap: Count = 0
    early_terminate: _Hyperband | None = None


def load_space(name: str) -> Space:
    """The space at a path, or of a name in the workspace's sweeps/tuning/ or among the built-in ones."""
    with naming("tuning.spaces"):
        path = find_file(name, SPACES, "space")
    file = _SpaceFile.read(path)
    with naming(path):
        parameters = dict(sorted(file.entries().items()))
        for key in parameters:
            if key in _NOT_SEARCHABLE or not key.startswith((*PRETRAINING_SECTIONS, "finetune.")):
                raise StudyError(
                    f"{key} cannot be searched: a space holds settings of training or `finetune.`."
                )
        dimensions = {key: dimension_of(parameter) for key, parameter in parameters.items()}
        metric, pruning = _metric(file.metric, list(dimensions)), file.early_terminate
        rungs, eta = (pruning.rungs(), pruning.eta) if pruning else ([], 0)
        space = Space(path, file.method, metric, dimensions, file.run_cap, rungs, eta)
        if space.method == "grid" and not space.grid():
            raise StudyError("method: grid needs `values`, or a range in steps, for every parameter.")
    return space


def _metric(given: _Metric, keys: list[str]) -> str:
    """The metric's name, which must suit the settings that are searched."""
    finetunes = [key.startswith("finetune.") for key in keys]
    if any(finetunes) != all(finetunes):
        raise StudyError("it mixes settings of pretraining and of fine-tuning. Give each a file of its own.")
    if all(finetunes):
        name, pattern, allowed = given.name or TASK_METRIC, TASK_METRIC, TASK_METRIC
    else:
        name, pattern = given.name or PRETRAINING_METRICS[0], r"validation_\w+_(loss|accuracy)"
        allowed = " or ".join(PRETRAINING_METRICS)
        allowed += ", or validation_NAME for an objective's own NAME_loss or NAME_accuracy"
    if not re.fullmatch(pattern, name):
        raise StudyError(f"the metric of these settings is {allowed}, not '{name}'.")
    if given.goal.replace("ise", "ize") not in ("", _goal(name)):
        raise StudyError(f"the goal of {name} is to {_goal(name)} it.")
    return name


def _goal(metric: str) -> str:
    return "minimize" if metric.endswith("_loss") else "maximize"
