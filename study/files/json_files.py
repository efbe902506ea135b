"""JSON and JSON Lines, with the line of every value and of every fault."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from study.errors import StudyError
from study.files.text import read_lines, read_start, read_text

_SPANS_LINES = re.compile(r"\s*(\[|\{(.*[^}],)?\s*\n)")  # an array or an indented object, so not JSON Lines
_NEXT_VALUE = re.compile(r"[^\s\ufeff,]")


def read_json_values(path: Path, encoding: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its place; an outermost array gives its items. Only JSON Lines is streamed."""
    whole = _SPANS_LINES.match(read_start(path, encoding))
    line, in_array = 0, False
    for text in [read_text(path, encoding)] if whole else read_lines(path, encoding):
        line, start, end = line + 1, 0, 0
        while found := _NEXT_VALUE.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            if found[0] == ("]" if in_array else "["):
                in_array, end = not in_array, found.end()
                continue
            with _json_errors(path, line, start):
                value, end = _DECODER.raw_decode(text, start)
            yield f"{path}, line {line}", value
    if in_array:
        raise StudyError(f"{path}, line {line}: not valid JSON: the array is never closed, so it is cut off.")


def read_json_file(path: Path, encoding: str = "") -> Any:
    """The one JSON value that a file holds."""
    text = read_text(path, encoding)
    with _json_errors(path):
        return _DECODER.decode(text)


@contextmanager
def _json_errors(path: Path, line: int = 1, start: int = 0) -> Iterator[None]:
    """Explain an error in the value that begins on `line`, at the offset `start` of the decoded text."""
    try:
        yield
    except json.JSONDecodeError as error:
        end = len(error.doc.rstrip())
        line += error.doc.count("\n", start, min(error.pos, end))
        if error.pos >= end:
            raise StudyError(f"{path}, line {line}: not valid JSON: it is cut off.") from None
        raise StudyError(
            f"{path}, line {line}, column {error.colno}: not valid JSON: {error.msg.removesuffix(' at')}."
        ) from None
    except RecursionError:
        raise StudyError(f"{path}, line {line}: not valid JSON: it is nested too deeply.") from None
    except ValueError as error:
        raise StudyError(f"{path}, line {line}: not valid JSON: from here on, {error}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, where `json` would keep the last."""
    if len(content := dict(pairs)) < len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' is given twice")
    return content


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)
