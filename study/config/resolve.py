"""From what people wrote (params.yaml, a sweep, --set) to one checked Config."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from study import registry
from study.config.corpus import one_corpus
from study.config.fields import about, parse_value, spelling
from study.config.rules import check, complete
from study.config.scales import defaults_of
from study.config.schema import FIELDS, SECTIONS, TASK_FIELDS, Config, build, field_of, flatten
from study.errors import StudyError, suggestion

PARAMS_FILE = Path("params.yaml")


def parse_setting(given_key: object, given: Any) -> tuple[str, Any]:
    """One setting's proper name and typed value."""
    key = parse_key(given_key)
    field = field_of(key)
    assert field
    return key, parse_value(key, field, given)


def parse_key(given: object) -> str:
    """A setting's proper name, however its case and hyphens were typed."""
    parts = [spelling(part).replace("-", "_") for part in str(given).split(".")]
    known = list(FIELDS)
    if len(parts) == 3:
        parts[1] = spelling(parts[1])
        if parts[0] == "tasks":
            if not re.fullmatch(r"\w[\w-]{0,63}", parts[1]):
                raise StudyError(f"'{given}': a task's name takes up to 64 letters, digits and hyphens.")
            known = [f"tasks.{parts[1]}.{name}" for name in TASK_FIELDS]
        if ".".join(parts) not in known:
            known += _own_settings(str(given), parts)
    key = ".".join(parts)
    if exact := [name for name in known if name.lower() == key]:
        return exact[0]
    same_ending = [name for name in known if name.endswith(f".{parts[-1]}")]
    hint = f" Did you mean '{same_ending[0]}'?" if len(same_ending) == 1 else suggestion(key, known)
    raise StudyError(f"'{given}' is not a setting.{hint}")


def _own_settings(given: str, parts: Sequence[str]) -> list[str]:
    """The settings of the component that a key names, even if it names the wrong section."""
    named = [
        e for kind in registry.KINDS for e in registry.entries(kind).values() if spelling(e.name) == parts[1]
    ]
    own = [key for entry in named for key in entry.fields]
    if named and not own and parts[0] != "tasks":
        raise StudyError(
            f"'{given}' is not a setting: the {named[0].kind.noun} {parts[1]} has none of its own."
        )
    return own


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
    return one_corpus(values)


def read_params() -> dict[str, Any]:
    """The settings in the current folder's params.yaml, if it has one."""
    if not PARAMS_FILE.exists():
        return {}
    from study.files.yaml_files import read_yaml

    tree = read_yaml(PARAMS_FILE)
    sections = {*SECTIONS, *(kind.section for kind in registry.KINDS)}
    # A section whose lines are all commented out reads as null.
    pairs = [pair for pair in flatten(tree) if pair[1] is not None or pair[0] not in sections]
    return parse_settings((pair for pair in pairs if not _is_left_open(*pair)), str(PARAMS_FILE))


def _is_left_open(key: str, value: Any) -> bool:
    """Whether a value is the word `default`, which lists a setting for `dvc exp run -S` and gives none."""
    field = FIELDS.get(key)
    # Free text may be that very word.
    is_text = field is None or (isinstance(field.default, str) and not about(field).choices)
    return value == "default" and not is_text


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
    """The checked Config from layers of parsed values: later ones over earlier ones, over the defaults."""
    given = {key: value for layer in layers for key, value in layer.items()}
    config = build(complete(given.get("defaults") or defaults_of(given.get("scale", "demo")), given))
    check(config)
    return config
