"""One searched setting: from W&B's way of writing its range to Optuna's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from study.config.fields import spelling
from study.config.resolve import parse_setting
from study.config.schema import FIELDS
from study.errors import StudyError, suggestion

EDGE = 0.1  # the outer tenth of a range, at either end
_RANGES = (
    *("uniform", "int_uniform", "q_uniform"),
    *("log_uniform_values", "q_log_uniform_values", "log_uniform", "q_log_uniform"),
)


@dataclass(frozen=True)
class Choice:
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
        """Three digits are enough to tell rates apart, and can be copied from a table."""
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
        name = "q_" * bool(self.step) + ("log_uniform_values" if self.log else "uniform")
        return {"distribution": name, "min": self.low, "max": self.high} | (
            {"q": self.step} if self.step else {}
        )


Dimension = Choice | Range


def read_dimension(key: str, entry: Any) -> Dimension:
    form = {spelling(word): value for word, value in entry.items()} if isinstance(entry, Mapping) else {}
    kind = spelling(form.pop("distribution", "")).replace("-", "_")
    if list(form) == ["value"] and kind in ("", "constant"):
        return _choice(key, [form["value"]])
    if list(form) == ["values"] and kind in ("", "categorical") and isinstance(form["values"], list):
        return _choice(key, form["values"])
    if kind and kind not in (*_RANGES, "constant", "categorical"):
        raise StudyError(f"{key}: distribution takes {', '.join(_RANGES)}.{suggestion(kind, _RANGES)}")
    if form.keys() - {"q"} != {"min", "max"}:
        raise StudyError(f"{key} takes `value`, a list of `values`, or `min` and `max`, not {entry!r}.")
    return _range(key, kind, form)


def _choice(key: str, given: list[Any]) -> Choice:
    values = [parse_setting(key, value)[1] for value in given]
    if not values or len(set(values)) < len(values):
        raise StudyError(f"{key} must list at least one value, and none twice: {given}.")
    return Choice(key, values)


def _range(key: str, kind: str, form: dict[str, Any]) -> Range:
    number = type(FIELDS[key].default)
    if number not in (int, float):
        raise StudyError(f"{key} is no number, so it takes `values` and no range.")
    ends = [form["min"], form["max"]]
    if kind.endswith("log_uniform"):
        ends = [_exponential(key, end, number) for end in ends]
    low, high = (parse_setting(key, end)[1] for end in ends)
    if low >= high or ("log" in kind and low <= 0):
        raise StudyError(
            f"{key}: min must be below max, and above 0 in a log range; they are {low} and {high}."
        )
    # W&B takes a range between two integers for one of integers.
    whole = kind == "int_uniform" or (not kind and all(isinstance(end, int) for end in ends))
    step = (
        _number(key, "q", form.get("q", 1))
        if "q" in form or kind[:2] == "q_"
        else int(whole or number is int)
    )
    if step < 0 or (number is int and (step % 1 or not step)):
        raise StudyError(f"{key}: q must be a positive {'whole ' * (number is int)}number, not {step}.")
    return Range(key, low, high, "log" in kind, number(step))


def _exponential(key: str, end: Any, number: type) -> Any:
    """The ends of W&B's `log_uniform` are logarithms, which is seldom what was meant."""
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


def _limits(key: str) -> set[Any]:
    """No range could reach past these, so an optimum there is no reason to widen it."""
    return {0, FIELDS[key].metadata["minimum"], FIELDS[key].metadata["maximum"]}
