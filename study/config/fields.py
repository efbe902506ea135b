"""How a setting is declared, and how what a person typed becomes its value.

pydantic converts a value and checks its range. Ours are only the spellings that it does not know, such as
`2M` and `Segment_Pair`, and messages that say what a setting takes.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from study.errors import StudyError, suggestion

Choices = Sequence[str] | Callable[[], Sequence[str]]
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_WANTED = {
    bool: "true or false",
    int: "a whole number such as 128 or 2M",
    float: "a number such as 0.001 or 1e-3",
}


@dataclasses.dataclass(frozen=True)
class About:
    help: str = ""
    choices: Choices = ()
    minimum: float | None = None
    maximum: float | None = None
    read: Callable[[str, Any], Any] | None = None  # for a value with a form of its own

    @property
    def listed(self) -> Sequence[str]:
        return self.choices() if callable(self.choices) else self.choices


def setting(
    default: Any,
    help: str = "",
    *,
    choices: Choices = (),
    minimum: float | None = None,
    maximum: float | None = None,
    read: Callable[[str, Any], Any] | None = None,
) -> Any:
    """Declare a setting of type bool, int, float, str or tuple[str, ...]."""
    return dataclasses.field(
        default=default, metadata={"about": About(help, choices, minimum, maximum, read)}
    )


def about(field: dataclasses.Field[Any]) -> About:
    return field.metadata.get("about") or About()


def spelling(word: object) -> str:
    """`NSP`, `segment_pair` and `Segment Pair` as the schema spells them."""
    return re.sub(r"[\s_]+", "-", str(word).strip().lower())


def parse_value(key: str, field: dataclasses.Field[Any], given: Any) -> Any:
    """The typed value of one setting, or an error that says what it takes."""
    kind: Any = type(field.default)
    rules = about(field)
    if rules.read:
        return rules.read(key, given)
    if kind is tuple:
        return tuple(choose(key, item, rules.listed) for item in items(given))
    if isinstance(given, list | tuple | dict):
        raise StudyError(f"{key} takes one value, not {given!r}.")
    if kind is str:
        return choose(key, given, rules.listed)
    try:
        typed = spelling(given) if kind is bool else _number(given)
        return _adapter(kind, rules.minimum, rules.maximum).validate_python(typed)
    except ValidationError as error:
        bounds = {"greater_than_equal": f"least {rules.minimum}", "less_than_equal": f"most {rules.maximum}"}
        if bound := bounds.get(error.errors()[0]["type"]):
            raise StudyError(f"{key} must be at {bound}, not {given}.") from None
        raise StudyError(f"{key} takes {_WANTED[kind]}, not {given!r}.") from None


def items(given: Any, separators: str = ",") -> list[Any]:
    if isinstance(given, list | tuple):
        return list(given)
    text = "" if given is None else str(given).strip().removeprefix("[").removesuffix("]")
    return [item.strip().strip("'\"") for item in re.split(f"[{separators}]", text) if item.strip()]


def choose(key: str, given: Any, choices: Sequence[str]) -> str:
    if not choices:
        return "" if given is None else str(given)
    word = spelling(given)  # YAML's null spells itself "none"
    if "on" in choices:
        word = {"true": "on", "yes": "on", "false": "off", "no": "off"}.get(word, word)
    for choice in choices:
        if spelling(choice).replace("-", "") == word.replace("-", ""):
            return choice
    raise StudyError(f"{key} cannot be {given!r}; it takes {', '.join(choices)}.{suggestion(word, choices)}")


@cache
def _adapter(kind: Any, minimum: float | None, maximum: float | None) -> TypeAdapter[Any]:
    finite: dict[str, Any] = {"allow_inf_nan": False} if kind is float else {}
    return TypeAdapter(Annotated[kind, Field(ge=minimum, le=maximum, **finite)])


def _number(given: Any) -> Decimal | None:
    text = re.sub(r"_|(?<=[1-9]),(?=\d{3}\b)|(?<=\d0),(?=\d{3}\b)", "", str(given).strip().lower())
    match = re.fullmatch(r"([-+]?(?:\d{1,30}\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*([kmbg]?)", text)
    return Decimal(match[1]) * _MULTIPLIERS[match[2]] if match else None
