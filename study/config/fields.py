"""How a setting is declared, and how what a person typed becomes its value."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

from study.errors import StudyError, suggestion

_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    minimum: float | None = None,
    maximum: float | None = None,
    plugin: str = "",
) -> Any:
    """Declare a setting of type bool, int, float, str or tuple[str, ...].

    `default` must never change once released: identities leave out settings that hold it, which is how a
    setting added later leaves old identities alone. Change a scale instead. `plugin` names the registry
    that supplies the choices.
    """
    metadata = {"help": help, "choices": choices, "minimum": minimum, "maximum": maximum, "plugin": plugin}
    return dataclasses.field(default=default, metadata=metadata)


def spelling(word: object) -> str:
    """`NSP`, `segment_pair` and `Segment Pair` as the schema spells them."""
    return re.sub(r"[\s_]+", "-", str(word).strip().lower())


def parse_value(key: str, field: dataclasses.Field[Any], given: Any, choices: Sequence[str]) -> Any:
    """The typed value of one setting, or an error that says what it takes."""
    kind = type(field.default)
    if kind is tuple:
        return tuple(_word(key, item, choices) for item in _items(given))
    if isinstance(given, list | tuple | dict):
        raise StudyError(f"{key} takes one value, not {given!r}.")
    if kind is str:
        return _word(key, given, choices)
    if kind is bool:
        if spelling(given) not in _TRUTH:
            raise StudyError(f"{key} takes true or false, not {given!r}.")
        return _TRUTH[spelling(given)]
    number = _number(key, given, whole=kind is int)
    minimum, maximum = field.metadata["minimum"], field.metadata["maximum"]
    if minimum is not None and number < minimum:
        raise StudyError(f"{key} must be at least {minimum}, not {given}.")
    if maximum is not None and number > maximum:
        raise StudyError(f"{key} must be at most {maximum}, not {given}.")
    return number


def _items(given: Any) -> list[Any]:
    if isinstance(given, list | tuple):
        return list(given)
    text = "" if given is None else str(given).strip().removeprefix("[").removesuffix("]")
    return [item.strip().strip("'\"") for item in text.split(",") if item.strip()]


def _word(key: str, given: Any, choices: Sequence[str]) -> str:
    if not choices:
        return "" if given is None else str(given)
    # YAML turns a bare on or off into a boolean, and null into None, which spells itself "none".
    word = {True: "on", False: "off"}[given] if isinstance(given, bool) else spelling(given)
    for choice in choices:
        if spelling(choice).replace("-", "") == word.replace("-", ""):
            return choice
    raise StudyError(f"{key} cannot be {given!r}; it takes {', '.join(choices)}.{suggestion(word, choices)}")


def _number(key: str, given: Any, *, whole: bool) -> int | float:
    text = re.sub(r"_|(?<=[1-9]),(?=\d{3}\b)|(?<=\d0),(?=\d{3}\b)", "", str(given).strip().lower())
    if whole and re.fullmatch(r"[-+]?\d{1,30}", text):
        return int(text)
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([kmbg]?)", text)
    number = float(match[1]) * _MULTIPLIERS[match[2]] if match else math.nan
    if not math.isfinite(number) or (whole and abs(number - round(number)) > 1e-6):
        wanted = "a whole number such as 128 or 2M" if whole else "a number such as 0.001 or 1e-3"
        raise StudyError(f"{key} takes {wanted}, not {given!r}.")
    return round(number) if whole else number
