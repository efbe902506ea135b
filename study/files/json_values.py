"""Streams the values of JSON Lines, a JSON array, or objects that simply follow one another."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from study.errors import StudyError
from study.files.text import MAX_RECORD_CHARACTERS, open_text

SPACE = re.compile(r"[\s\ufeff]*")
READ_AHEAD = 1 << 18


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a repeated key, where `json` would keep the last."""
    content = dict(pairs)
    if len(content) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key '{key}' is given twice")
            seen.add(key)
    return content


def read_json_values(path: Path, encoding: str = "") -> Iterator[tuple[int, Any]]:
    """Each value with the line on which it starts. An outermost array gives its items."""
    with open_text(path, encoding) as stream:
        scanner = _Scanner(path, stream)
        while scanner.peek():
            if scanner.take("["):
                yield from _items(scanner)
            else:
                yield scanner.value()
                scanner.take(",")


def _items(scanner: "_Scanner") -> Iterator[tuple[int, Any]]:
    while not scanner.take("]"):
        if not scanner.peek():
            raise scanner.error("the array is never closed, so the file is cut off")
        yield scanner.value()
        if not scanner.take(",") and scanner.peek() not in ("]", ""):
            raise scanner.error("expected a comma between two items")


class _Scanner:
    def __init__(self, path: Path, stream: TextIO) -> None:
        self._path, self._stream = path, stream
        self._decoder = json.JSONDecoder(object_pairs_hook=unique_keys)
        self._text, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._advance(SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot mend an error that a whole line follows.
                if self._text[error.pos :].strip().count("\n") or not self._read_more():
                    raise self.error(self._describe(error)) from error
            except RecursionError as error:
                raise self.error("it is nested too deeply") from error
            except ValueError as error:
                raise self.error(str(error)) from error
            else:
                self._advance(end)
                return line, value

    def error(self, cause: str) -> StudyError:
        return StudyError(f"{self._path}, line {self._line}: not valid JSON: {cause}.")

    def _describe(self, error: json.JSONDecodeError) -> str:
        line = self._line + self._text.count("\n", self._at, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"{cause[0].lower()}{cause[1:]}" + f" (noticed on line {line})" * (line != self._line)

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MAX_RECORD_CHARACTERS:
            raise self.error(f"one value is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")
        more = self._stream.read(min(max(READ_AHEAD, held), MAX_RECORD_CHARACTERS + 1 - held))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
