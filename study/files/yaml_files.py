"""YAML that is only ever data: no tags that build objects, no repeated keys, and bounded size."""

import re
from pathlib import Path
from typing import Any

import yaml

from study.errors import StudyError
from study.files.text import read_text

MAX_CHARACTERS = 500_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out
TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Measures the tree while it is composed, before anything is built from it."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._measures: dict[int, tuple[int, int]] = {}  # values and height of each finished node

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if self._depth > MAX_DEPTH:
            raise _refusal(f"nested deeper than the limit of {MAX_DEPTH} levels", event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._measure(node)
        elif id(node) not in self._measures:
            raise _refusal(f"the alias '{event.anchor}' contains itself", event.start_mark)
        return node

    def _measure(self, node: Any) -> None:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [child for pair in node.value for child in pair]
        values = 1 + sum(self._measures[id(child)][0] for child in children)
        height = 1 + max((self._measures[id(child)][1] for child in children), default=-1)
        if values > MAX_VALUES:
            raise _refusal(f"expands to more than the limit of {MAX_VALUES:,} values", node.start_mark)
        if height > MAX_DEPTH:
            raise _refusal(f"nested deeper than the limit of {MAX_DEPTH} levels", node.start_mark)
        self._measures[id(node)] = values, height

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError) as error:
            kind = node.tag.removeprefix(TAG)
            raise _refusal(f"'{str(node.value)[:40]}' is not a valid {kind}", node.start_mark) from error


def _text(loader: _Loader, node: Any) -> str:
    return str(loader.construct_scalar(node))


def _integer(loader: _Loader, node: Any) -> int | str:
    """YAML 1.1 reads 010 as eight and 1:30 as ninety, which nobody means."""
    text = _text(loader, node)
    if ":" in text:
        return text
    return int(text) if text.lstrip("+-").isdecimal() else loader.construct_yaml_int(node)


_Loader.add_constructor(f"{TAG}int", _integer)
_Loader.add_constructor(f"{TAG}timestamp", _text)
_Loader.add_constructor(f"{TAG}value", _text)
_Loader.add_implicit_resolver(f"{TAG}float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789"))
for _name in ("binary", "set", "omap", "pairs"):
    _Loader.add_constructor(f"{TAG}{_name}", yaml.SafeLoader.yaml_constructors[None])


def read_yaml(path: Path | str) -> dict[Any, Any]:
    text = read_text(path, limit=MAX_CHARACTERS).replace("\xa0", " ")  # as pasted from a web page
    try:
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise StudyError(_describe(path, error)) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise StudyError(f"{path}, line {line}: holds a control character.") from error
    if content is None:
        return {}
    if not isinstance(content, dict):
        found = "a list" if isinstance(content, list) else "one value (is a space missing after a colon?)"
        raise StudyError(f"{path}, line 1: expected a mapping, with lines such as `key: value`, not {found}.")
    return content


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    first_lines: dict[str, int] = {}
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _refusal("a key must be a plain name", key.start_mark)
        if key.value in first_lines:
            lines = f"on line {first_lines[key.value]} and on line {key.start_mark.line + 1}"
            raise _refusal(f"the key '{key.value}' is given twice, {lines}", key.start_mark)
        first_lines[key.value] = key.start_mark.line + 1


def _describe(path: Path | str, error: yaml.MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        problem = "YAML takes spaces here, not a tab"
    elif "could not determine a constructor" in problem:
        problem = f"only plain values are allowed, not {problem.partition(' for ')[2]}"
    elif error.context and error.context_mark:
        problem = f"{problem} ({error.context}, from line {error.context_mark.line + 1})"
    return f"{path}, line {error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}."
