"""From what people wrote (params.yaml, a sweep, --set) to one checked Config."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from study import registry
from study.config.fields import parse_value, spelling
from study.config.rules import check, complete
from study.config.scales import SCALES
from study.config.schema import FIELDS, SECTIONS, TASK_FIELDS, Config, build, flatten
from study.errors import StudyError, suggestion

PARAMS_FILE = Path("params.yaml")


def parse_setting(given_key: object, given: Any) -> tuple[str, Any]:
    """One setting's proper name and typed value."""
    key = parse_key(given_key)
    field = TASK_FIELDS[key.split(".")[2]] if key.startswith("tasks.") else FIELDS[key]
    plugin = field.metadata["plugin"]
    return key, parse_value(
        key, field, given, registry.names(plugin) if plugin else field.metadata["choices"]
    )


def parse_key(given: object) -> str:
    parts = [spelling(part).replace("-", "_") for part in str(given).split(".")]
    known = list(FIELDS)
    if parts[0] == "tasks" and len(parts) == 3:
        parts[1] = spelling(parts[1])
        if not re.fullmatch(r"\w[\w-]{0,63}", parts[1]):
            raise StudyError(f"'{given}': a task's name takes up to 64 letters, digits and hyphens.")
        known = [f"tasks.{parts[1]}.{name}" for name in TASK_FIELDS]
    key = ".".join(parts)
    if key in known:
        return key
    same_ending = [name for name in known if name.endswith(f".{parts[-1]}")]
    hint = f" Did you mean '{same_ending[0]}'?" if len(same_ending) == 1 else suggestion(key, known)
    raise StudyError(f"'{given}' is not a setting.{hint}")


def parse_settings(pairs: Iterable[tuple[Any, Any]], origin: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for given_key, given in pairs:
        try:
            key, value = parse_setting(given_key, given)
        except StudyError as error:
            raise StudyError(f"{origin}: {error}") from None
        if key in values:
            raise StudyError(f"{origin}: {key} is given twice.")
        values[key] = value
    return values


def read_params() -> dict[str, Any]:
    """The settings in the current folder's params.yaml, if it has one."""
    if not PARAMS_FILE.exists():
        return {}
    from study.files.yaml_files import read_yaml

    tree = read_yaml(PARAMS_FILE)
    # A section whose lines are all commented out reads as null.
    pairs = [pair for pair in flatten(tree) if pair[1] is not None or pair[0] not in (*SECTIONS, "tasks")]
    return parse_settings(pairs, str(PARAMS_FILE))


def read_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """The values of repeated `--set KEY=VALUE`. As with other flags, the last one wins."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise StudyError(f"--set takes KEY=VALUE, not '{assignment}'.")
        values |= parse_settings([(key, value)], "--set")
    return values


def resolve(*layers: Mapping[str, Any]) -> Config:
    """Parsed values, later layers over earlier ones, over the scale's defaults."""
    given = {key: value for layer in layers for key, value in layer.items()}
    config = build(complete(SCALES[given.get("scale", "demo")], given))
    check(config)
    return config
