"""YAML that is only ever data: no tags that build objects, no repeated keys, and bounded size.

It is YAML 1.2, in which 010 is ten and `on`, `off`, `yes` and `no` are words for the settings to interpret.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from study.errors import StudyError
from study.files.text import read_text

MAX_CHARACTERS = 500_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TAG = "tag:yaml.org,2002:"


def read_yaml(path: Path | str) -> dict[Any, Any]:
    text = read_text(path, limit=MAX_CHARACTERS).replace("\xa0", " ")  # as pasted from a web page
    try:
        content = _load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise StudyError(f"{path}, line {line}: {_describe(error)}.") from error
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise StudyError(f"{path}, line {line}: holds a control character.") from error
    except AssertionError as error:  # how ruamel.yaml refuses `%YAML 1.3`
        raise StudyError(f"{path}: cannot be read as YAML: {error}.") from error
    if content is None:
        return {}
    if not isinstance(content, dict):
        found = "a list" if isinstance(content, list) else "one value (is a space missing after a colon?)"
        raise StudyError(f"{path}, line 1: expected a mapping, with lines such as `key: value`, not {found}.")
    return content


def _load(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1
    if (root := yaml.compose(text)) is None:
        return None
    for count, node in enumerate(_written_out(root, ()), 1):
        kind = node.tag.removeprefix(TAG)
        if count > MAX_VALUES:
            raise _refusal(f"expands to more than the limit of {MAX_VALUES:,} values", root)
        if kind in ("timestamp", "value"):
            node.tag = f"{TAG}str"
        elif kind in ("int", "float", "bool"):
            try:
                yaml.constructor.construct_object(node)
            except (ValueError, LookupError) as error:
                raise _refusal(f"'{node.value[:40]}' is not a valid {kind}", node) from error
        elif kind not in ("map", "seq", "str", "null", "merge"):
            raise _refusal(f"only plain values are allowed, not the tag '{node.tag}'", node)
    return yaml.constructor.construct_document(root)


def _written_out(node: Any, parents: tuple[Any, ...]) -> Iterator[Any]:
    """Every node, as often as aliases repeat it. The library's limit on depth does not follow aliases."""
    if node in parents:
        raise _refusal(f"the alias '{node.anchor}' contains itself", node)
    if len(parents) > MAX_DEPTH:
        raise _refusal(TOO_DEEP, node)
    yield node
    children = node.value if node.id == "sequence" else []
    if node.id == "mapping":
        _refuse_repeated_keys(node)
        children = [child for pair in node.value for child in pair]
    for child in children:
        yield from _written_out(child, (*parents, node))


def _refuse_repeated_keys(mapping: Any) -> None:
    """The library lets them pass in a mapping that has a `<<` merge."""
    first_lines: dict[str, int] = {}
    for key, _ in mapping.value:
        if key.id != "scalar":
            raise _refusal("a key must be a plain name", key)
        if key.value in first_lines:
            lines = f"on line {first_lines[key.value]} and on line {key.start_mark.line + 1}"
            raise _refusal(f"the key '{key.value}' is given twice, {lines}", key)
        first_lines[key.value] = key.start_mark.line + 1


def _refusal(problem: str, node: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _describe(error: MarkedYAMLError) -> str:
    if isinstance(error, MaxDepthExceededError):
        return TOO_DEEP
    if "'\\t'" in str(error.problem):
        return "YAML takes spaces here, not a tab"
    if error.context and error.context_mark:
        return f"{error.problem} ({error.context}, from line {error.context_mark.line + 1})"
    return str(error.problem)
