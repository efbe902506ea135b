"""Reads a search space: a W&B sweep file in sweeps/tuning/."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.config.fields import spelling
from study.config.identity import PRETRAINING_SECTIONS
from study.config.resolve import parse_key
from study.errors import StudyError, suggestion
from study.files.yaml_files import read_yaml
from study.launch.sweep_file import BUILT_IN_WORKSPACE, SWEEPS
from study.launch.tuning.dimensions import Dimension, read_dimension

SPACES = SWEEPS / "tuning"
METHODS = ("bayes", "random", "grid")
TASK_METRIC = "validation_score"
GOALS = {
    "validation_token_loss": "minimize",
    "validation_pair_loss": "minimize",
    "validation_pair_accuracy": "maximize",
    TASK_METRIC: "maximize",
}
_KEYS = (
    *("name", "description", "method", "metric", "parameters", "run_cap", "early_terminate"),
    *("command", "program", "project", "entity"),
)
# These are the budget, or they decide what a trial's score measures.
_NOT_SEARCHABLE = (
    *("train.tokens", "train.cloze_rows", "model.init", "objective.token", "objective.pair"),
    *("input.format", "input.negatives", "input.construction", "input.boundaries", "input.sop_fallback"),
    *(f"finetune.{name}" for name in ("tasks", "data", "repeats", "eval_examples", "validation_examples")),
)
_LAST_VALIDATION = 10_000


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
        return GOALS[self.metric]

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


def load_space(name: str) -> Space:
    """A path, or the name of a file in the workspace's sweeps/tuning/ or among the built-in spaces."""
    folders = (BUILT_IN_WORKSPACE / SPACES, SPACES)
    known = {path.stem: path for folder in folders for path in sorted(folder.glob("*.y*ml"))}
    path = Path(name) if Path(name).is_file() else known.get(name) or known.get(spelling(name))
    if path is None:
        raise StudyError(
            f"tuning.spaces: '{name}' is neither a file nor a space.{suggestion(name, known)} "
            f"Spaces: {', '.join(known)}."
        )
    content = read_yaml(path)
    try:
        return _parse(path, _section(content, "a search space", _KEYS))
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from None


def _section(given: Any, what: str, keys: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise StudyError(f"{what} takes the keys {', '.join(keys)}, not {given!r}.")
    content = {_word(key): value for key, value in given.items() if value is not None}
    for key in sorted(content.keys() - set(keys)):
        raise StudyError(f"'{key}' is not a key of {what}.{suggestion(key, keys)}")
    return content


def _word(given: Any) -> str:
    return spelling(given).replace("-", "_")


def _parse(path: Path, content: dict[str, Any]) -> Space:
    dimensions: dict[str, Dimension] = {}
    for key, entry in _entries(content.get("parameters")):
        if key in dimensions:
            raise StudyError(f"{key} is given twice.")
        if key in _NOT_SEARCHABLE or not key.startswith((*PRETRAINING_SECTIONS, "finetune.")):
            raise StudyError(f"{key} cannot be searched: a space holds settings of training or `finetune.`.")
        dimensions[key] = read_dimension(key, entry)
    method = _word(content.get("method", METHODS[0]))
    if method not in METHODS:
        raise StudyError(f"method cannot be '{method}'; it takes {', '.join(METHODS)}.")
    metric, cap = _metric(content.get("metric", {}), list(dimensions)), _count(content, "run_cap", 0)
    space = Space(path, method, metric, dict(sorted(dimensions.items())), cap, *_pruning(content))
    if method == "grid" and not space.grid():
        raise StudyError("method: grid needs `values`, or a range in steps, for every parameter.")
    return space


def _entries(parameters: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(parameters, Mapping) or not parameters:
        raise StudyError(
            f"{prefix}parameters must hold lines such as `train.warmup: {{min: 0.0, max: 0.3}}`."
        )
    for name, entry in parameters.items():
        if isinstance(entry, Mapping) and list(map(_word, entry)) == ["parameters"]:
            yield from _entries(next(iter(entry.values())), f"{prefix}{name}.")
        else:
            yield parse_key(f"{prefix}{name}"), entry


def _metric(given: Any, keys: list[str]) -> str:
    stages = {key.startswith("finetune.") for key in keys}
    if len(stages) > 1:
        raise StudyError("it mixes settings of pretraining and of fine-tuning. Give each a file of its own.")
    allowed = [name for name in GOALS if (name == TASK_METRIC) in stages]
    metric = _section(given, "metric", ("name", "goal"))
    name = _word(metric.get("name", allowed[0]))
    if name not in allowed:
        raise StudyError(f"the metric of these settings is {' or '.join(allowed)}, not '{name}'.")
    if _word(metric.get("goal", GOALS[name])).replace("ise", "ize") != GOALS[name]:
        raise StudyError(f"the goal of {name} is to {GOALS[name]} it.")
    return name


def _pruning(content: dict[str, Any]) -> tuple[list[int], float]:
    """The brackets of W&B's hyperband: up from `min_iter`, or `s` of them down from `max_iter`."""
    if "early_terminate" not in content:
        return [], 0
    rule = _section(
        content["early_terminate"], "early_terminate", ("type", "min_iter", "max_iter", "s", "eta")
    )
    eta, first, last = _count(rule, "eta", 3), _count(rule, "min_iter", 0), _count(rule, "max_iter", 0)
    if (
        _word(rule.get("type", "hyperband")) != "hyperband"
        or eta < 2
        or not (first or (last and "s" in rule))
    ):
        raise StudyError("early_terminate takes `type: hyperband`, `min_iter` and an `eta` of at least 2.")
    powers = [eta**power for power in range(14)]
    if first:
        return [first * power for power in powers if first * power <= _LAST_VALIDATION], eta
    return sorted({last // power for power in powers[1 : _count(rule, "s", 0) + 1]} - {0}), eta


def _count(content: dict[str, Any], key: str, default: int) -> int:
    if key not in content:
        return default
    text = str(content[key]).strip().removesuffix(".0")
    if not text.isdecimal() or len(text) > 9 or not int(text):
        raise StudyError(f"{key} takes a whole number of at least 1, not {content[key]!r}.")
    return int(text)
