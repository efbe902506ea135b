"""Finds and reads files in W&B's sweep syntax: a sweep's grid here, and a search space in `tuning.space`."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator, model_validator

from analysis.records import parse
from analysis.words import CHANGE, NO_CHANGE, level_name
from study.config.fields import spelling
from study.config.resolve import parse_key, parse_setting
from study.errors import StudyError, suggestion
from study.files.yaml_files import read_yaml

SWEEPS = Path("sweeps")
BUILT_IN_WORKSPACE = Path(__file__).parents[1] / "workspace"
MAX_RUNS = 10_000
_RANGES = (
    *("uniform", "int_uniform", "q_uniform"),
    *("log_uniform_values", "q_log_uniform_values", "log_uniform", "q_log_uniform"),
)

log = logging.getLogger(__name__)


def snake_case(given: Any) -> str:
    return spelling(given).replace("-", "_")


def _spelt(given: Any) -> dict[str, Any]:
    """A mapping with its keys as the schema spells them. Anything else gives an empty one."""
    return {snake_case(key): value for key, value in given.items()} if isinstance(given, Mapping) else {}


Text = Annotated[str, BeforeValidator(lambda given: str(given).strip())]


class Keys(BaseModel):
    """A mapping in a file. Its keys may be spelt loosely, and an unknown one is refused with a hint."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise ValueError(f"it takes the keys {', '.join(cls.model_fields)}, not {given!r}")
        content = _spelt(given)
        for key in sorted(content.keys() - cls.model_fields.keys()):
            hint, known = suggestion(key, cls.model_fields), ", ".join(cls.model_fields)
            raise ValueError(f"'{key}' is not a key.{hint} The keys are {known}")
        return {key: value for key, value in content.items() if value is not None}


@dataclass(frozen=True)
class Parameter:
    """One entry under `parameters`: a list of values, or else a range."""

    key: str
    values: list[Any] | None = None  # typed as the setting is
    distribution: str = ""
    min: Any = None
    max: Any = None
    q: Any = None

    @classmethod
    def read(cls, key: str, entry: Any) -> "Parameter":
        form = _spelt(entry)
        kind = snake_case(form.pop("distribution", ""))
        if kind not in ("", "constant", "categorical", *_RANGES):
            raise StudyError(f"{key}: distribution takes {', '.join(_RANGES)}.{suggestion(kind, _RANGES)}")
        if list(form) == ["value"] and kind in ("", "constant"):
            return cls(key, typed_values(key, [form["value"]]))
        if list(form) == ["values"] and kind in ("", "categorical") and isinstance(form["values"], list):
            return cls(key, typed_values(key, form["values"]))
        if form.keys() - {"q"} != {"min", "max"}:
            raise StudyError(
                f"{key} must be `{{value: X}}`, `{{values: [X, Y]}}` or a range with `min` and `max`, not "
                f"{entry!r}."
            )
        return cls(key, distribution=kind, **form)

    def grid(self) -> list[Any]:
        """Its values as W&B's grid lists them, which takes a range only as int_uniform or q_uniform."""
        if self.values:
            return self.values
        given = (self.min, self.max, 1 if self.q is None else self.q)
        if all(type(each) in (int, float) and math.isfinite(each) for each in given) and given[2] > 0:
            low, high, step = (Decimal(str(each)) for each in given)
            count = 0
            if self.distribution == "q_uniform":
                count = math.ceil((high - low) / step)
                if low + count * step == high:
                    log.warning("%s: as in W&B's grid, q_uniform stops short of its max, %s.", self.key, high)
            elif (
                self.distribution in ("", "int_uniform") and self.q is None and float not in map(type, given)
            ):
                count = int(high - low) + 1
            if 0 < count <= MAX_RUNS:
                return typed_values(self.key, [str(low + index * step) for index in range(count)])
        raise StudyError(
            f"{self.key} must be `{{value: X}}` or `{{values: [X, Y]}}`, or W&B's int_uniform or q_uniform "
            f"with 1 to {MAX_RUNS:,} values, not this range from {self.min!r} to {self.max!r}."
        )


def typed_values(key: str, given: list[Any]) -> list[Any]:
    values = [read_change(value) if key == CHANGE else parse_setting(key, value)[1] for value in given]
    if not values:
        raise StudyError(f"{key} must list at least one value.")
    if len(set(values)) < len(values):
        raise StudyError(f"{key} lists the same value twice: {given}. Give none twice.")
    return values


def read_change(given: Any) -> str:
    """A value of `change`, in one spelling."""
    if given is None or spelling(given) == NO_CHANGE:
        return NO_CHANGE
    if not isinstance(given, str) or "=" not in given:
        raise StudyError(f"{CHANGE} takes {NO_CHANGE}, or one setting as in model.ffn=gelu, not {given!r}.")
    name, _, text = given.partition("=")
    if others := re.findall(r"[\s,;+&]([\w-]+\.[\w.-]+)\s*=", text):
        raise StudyError(
            f"the row '{given}' changes {' and '.join([name.strip(), *others])} together, so no difference "
            "could be put down to one of them. Give each a row of its own."
        )
    key, value = parse_setting(name.strip(), text.strip())
    if key == "seed":
        raise StudyError(f"the row '{given}' changes nothing: every arm runs on the seeds that `seed` lists.")
    return f"{key}={level_name('', value) if text.strip() else ''}"


def settings_of(levels: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that some parameters' values give, with `change` replaced by the one that it names."""
    settings = {key: value for key, value in levels.items() if key != CHANGE}
    if (change := levels.get(CHANGE, NO_CHANGE)) != NO_CHANGE:
        key, value = parse_setting(*change.split("=", 1))
        if key in settings:
            raise StudyError(f"{key} is given twice: as a parameter, and in the row {change}.")
        settings[key] = value
    return settings


class WandbFile(Keys):
    """What a sweep file and a search space have in common."""

    noun: ClassVar[str]
    name: Text = ""
    description: Text = ""
    parameters: Any = None
    # For W&B alone.
    command: Any = None
    program: Any = None
    project: Any = None
    entity: Any = None

    @classmethod
    def read(cls, path: Path) -> Self:
        return parse(cls, read_yaml(path), path, cls.noun)

    def entries(self) -> dict[str, Parameter]:
        """Its parameters, by their settings' proper names."""
        found: dict[str, Parameter] = {}
        for name, entry in _flattened(self.parameters):
            if (key := CHANGE if spelling(name) == CHANGE else parse_key(name)) in found:
                raise StudyError(f"{key} is given twice.")
            found[key] = Parameter.read(key, entry)
        return found


def _flattened(parameters: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each entry under its dotted name. W&B nests a section's settings under `parameters` of its own."""
    if not isinstance(parameters, Mapping) or not parameters:
        raise StudyError(f"{prefix}parameters must hold lines such as `model.layers: {{values: [2, 4]}}`.")
    for name, entry in parameters.items():
        if list(form := _spelt(entry)) == ["parameters"]:
            yield from _flattened(form["parameters"], f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", entry


class GridFile(WandbFile):
    """A sweep's file, as it was written."""

    noun = "sweep file"
    method: Annotated[str, BeforeValidator(spelling)] = "grid"
    design: Annotated[Literal["one-factor", "factorial"], BeforeValidator(spelling)] = "one-factor"
    metric: Text = ""  # by its name in the W&B summary
    # For W&B alone.
    run_cap: Any = None
    early_terminate: Any = None

    @model_validator(mode="before")
    @classmethod
    def _design_among_parameters(cls, given: Any) -> Any:
        """W&B allows no keys of our own, so `design` may stand among the parameters."""
        content = _spelt(given)
        if entry := _spelt(content.get("parameters")).get("design"):
            match _spelt(entry):
                case {"value": design} | {"values": [design]}:
                    others = {k: v for k, v in content["parameters"].items() if spelling(k) != "design"}
                    return content | {"design": design, "parameters": others}
            raise ValueError(f"design must be `{{value: X}}`, not {entry!r}")
        return content

    @field_validator("metric", mode="before")
    @classmethod
    def _metric_name(cls, given: Any) -> Any:
        return (_spelt(given).get("name") or "") if isinstance(given, Mapping) else given

    @field_validator("method")
    @classmethod
    def _is_grid(cls, method: str) -> str:
        if method != "grid":
            raise ValueError(f"a comparison needs `grid`, not '{method}'. For a search, see `study tune`")
        return method


def read_sweep(path: Path) -> GridFile:
    """A sweep's file. Without a `name`, the sweep takes the file's."""
    file = GridFile.read(path)
    return file.model_copy(update={"name": file.name or path.stem})


def find_sweep(name: str) -> Path:
    return find_file(name, SWEEPS, "sweep")


def find_file(name: str, folder: Path, noun: str) -> Path:
    """The file that a path or a name stands for, in a folder of the workspace or among the built-in ones."""
    if Path(name).is_file():
        return Path(name)
    paths = (path for each in (BUILT_IN_WORKSPACE / folder, folder) for path in sorted(each.glob("*.y*ml")))
    known = {path.stem: path for path in paths}
    stem = Path(name).stem if Path(name).parent == folder else name
    if found := known.get(stem) or known.get(spelling(stem)):
        return found
    raise StudyError(
        f"'{name}' is neither a file nor a {noun}.{suggestion(stem, known)} "
        f"{noun.capitalize()}s: {', '.join(known)}."
    )


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts a file, an arm or a run before the message of any error in the block."""
    try:
        yield
    except StudyError as error:
        raise StudyError(f"{place}: {error}") from None
