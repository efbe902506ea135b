"""YAML that is only ever data: no tags that build objects, no repeated keys, and bounded size.

It is YAML 1.2, in which 010 is ten and `on`, `off`, `yes` and `no` are words for the settings to interpret.
"""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from study.errors import StudyError
from study.files.text import read_text

MAX_CHARACTERS = 500_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


def read_yaml(path: Path | str) -> dict[Any, Any]:
    """The mapping that a file holds."""
    text = read_text(path, limit=MAX_CHARACTERS).replace("\xa0", " ")  # as pasted from a web page
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _PlainValues, MAX_DEPTH + 1
    try:
        content = yaml.load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise StudyError(f"{path}, line {line}: {_describe(error, text)}.") from error
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise StudyError(f"{path}, line {line}: holds a control character.") from error
    except AssertionError as error:  # how ruamel.yaml refuses `%YAML 1.3`
        raise StudyError(f"{path}: cannot be read as YAML: {error}.") from error
    if not isinstance(content, dict | None):
        found = "a list" if isinstance(content, list) else "one value (is a space missing after a colon?)"
        raise StudyError(f"{path}, line 1: expected a mapping, with lines such as `key: value`, not {found}.")
    return content or {}


class _PlainValues(SafeConstructor):
    """Builds JSON's types alone. A date stays text."""

    def construct_document(self, node: Any) -> Any:
        _count_values(node, ())
        return super().construct_document(node)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind in ("timestamp", "value"):
            return self.construct_scalar(node)
        if kind not in ("map", "seq", "str", "int", "float", "bool", "null"):
            raise _refusal(f"only plain values are allowed, not the tag '{node.tag}'", node)
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError) as error:
            raise _refusal(f"'{node.value[:40]}' is not a valid {kind}", node) from error


def _count_values(node: Any, parents: tuple[Any, ...]) -> int:
    """Count a node's values within the limits. ruamel.yaml's own checks follow neither aliases nor merges."""
    if node in parents:
        raise _refusal(f"the alias '{node.anchor}' contains itself", node)
    if len(parents) > MAX_DEPTH:
        raise _refusal(TOO_DEEP, node)
    children = node.value if node.id == "sequence" else []
    if node.id == "mapping":
        children = [child for pair in node.value for child in pair]
        first_with: dict[str, Any] = {}
        for key, _ in node.value:
            if key.id != "scalar":
                raise _refusal("a key must be a plain name", key)
            if first := first_with.get(key.value):
                lines = f"on line {first.start_mark.line + 1} and on line {key.start_mark.line + 1}"
                raise _refusal(f"the key '{key.value}' is given twice, {lines}", key)
            first_with[key.value] = key
    count = 1
    for child in children:
        if (count := count + _count_values(child, (*parents, node))) > MAX_VALUES:
            raise _refusal(f"expands to more than the limit of {MAX_VALUES:,} values", node)
    return count


def _refusal(problem: str, node: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _describe(error: MarkedYAMLError, text: str) -> str:
    if isinstance(error, MaxDepthExceededError):
        return TOO_DEEP
    if error.problem_mark and text.startswith("\t", error.problem_mark.index):
        return "YAML takes spaces here, not a tab"
    if error.context and error.context_mark:
        return f"{error.problem} ({error.context}, from line {error.context_mark.line + 1})"
    return str(error.problem)
