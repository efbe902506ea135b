"""Writes docs/settings.md from the schema: `python -m study.config.reference > docs/settings.md`."""

import dataclasses
import itertools
from typing import Any

from study import registry
from study.config.fields import about
from study.config.scales import SCALES
from study.config.schema import FIELDS, TASK_FIELDS

INTRODUCTION = """# Settings

This page is generated from the schema by `make docs`. `study settings` lists a workspace's values, and its
plugins' settings too.

A value comes from the first of these to give it: `--set KEY=VALUE`, the sweep file, `params.yaml`, the scale.
Case, and `_` against `-`, do not matter. Numbers may be written `1e-3` or `2M`, and lists `a,b`. A key given
twice in a file is an error. An empty cell under a larger scale means the same value as `demo`.
"""


def every_field() -> dict[str, dataclasses.Field[Any]]:
    fields = FIELDS | {f"tasks.NAME.{name}": field for name, field in TASK_FIELDS.items()}
    for kind in registry.KINDS:
        for entry in registry.entries(kind).values():
            fields |= entry.fields
    return fields


def settings_page() -> str:
    fields, lines = every_field(), [INTRODUCTION]
    for section, entries in itertools.groupby(fields.items(), lambda entry: entry[0].rpartition(".")[0]):
        lines += [f"## {section or 'General'}\n", f"| Setting | Meaning | {' | '.join(SCALES)} |"]
        lines += ["|---" * (2 + len(SCALES)) + "|", *itertools.starmap(_row, entries), ""]
    return "\n".join(lines)


def _row(key: str, field: dataclasses.Field[Any]) -> str:
    choices = about(field).listed
    meaning = about(field).help + (f" Takes {', '.join(map(_shown, choices))}." if choices else "")
    demo, *others = (scale.get(key, field.default) for scale in SCALES.values())
    cells = [f"`{key}`", meaning, _shown(demo), *("" if value == demo else _shown(value) for value in others)]
    return f"| {' | '.join(cells)} |"


def _shown(value: Any) -> str:
    if value in ("", ()):
        return "empty"
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value))
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    print(settings_page(), end="")
