"""The code that an export ships where transformers has no class for its encoder: ours, and any plugin's."""

import ast
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from study.errors import StudyError
from study.model.network import plugin_of
from study.versions import workspace_sources

_PACKAGE = Path(__file__).parents[1]
_OURS = ("export/modeling.py", "model/encoder.py", "model/heads.py")
_SETTING = '''"""Stands in for the study's `setting`. The run's own values are in build.py."""


def setting(default, *description, **limits):
    return default
'''
_BUILD = '''"""Builds the plugin's encoder with the settings that it was trained with."""

from types import SimpleNamespace

from .plugin import ENCODER
from .protocol import Setup

SETTINGS = {settings!r}


def Encoder(shape):
    return ENCODER.build(Setup(shape, SimpleNamespace(**SETTINGS)))
'''


def shipped_code(source: Mapping[str, Any] | None) -> dict[str, str]:
    """By file name, modules that import only one another and installed libraries."""
    files = {Path(name).name: _PACKAGE / name for name in _OURS}
    if source is None:
        return {name: _made_relative(path, []) for name, path in files.items()}
    entry = plugin_of(source)
    helpers = {f"plugin_{path.name}": path for path in workspace_sources(entry.path)[1:]}
    files |= {"protocol.py": _PACKAGE / "model/protocol.py", "plugin.py": entry.path, **helpers}
    code = {name: _made_relative(path, [*helpers.values()]) for name, path in files.items()}
    code["modeling.py"] = code["modeling.py"].replace(
        "from .encoder import Encoder, Shape\n", "from .build import Encoder\nfrom .encoder import Shape\n"
    )
    return code | {"fields.py": _SETTING, "build.py": _BUILD.format(settings=dict(source["settings"]))}


def _made_relative(path: Path, helpers: list[Path]) -> str:
    """A file's text, with its imports of our files and of the plugin's `helpers` pointed at their copies."""
    copies = {f"study.model.{name}": name for name in ("encoder", "heads", "protocol")}
    copies |= {"study.config.fields": "fields"} | {each.stem: f"plugin_{each.stem}" for each in helpers}
    text = re.sub(
        r"(?m)^(\s*from )([\w.]+)(?= import )",
        lambda match: f"{match[1]}.{copies[match[2]]}" if match[2] in copies else match[0],
        path.read_text("utf-8"),
    )
    local = {"study", "analysis", *(part for each in helpers for part in (each.stem, each.parent.name))}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
        if lacking := [name for name in names if name.partition(".")[0] in local]:
            raise StudyError(
                f"{path}, line {getattr(node, 'lineno', 0)}: an export cannot ship {lacking[0]}. It ships "
                "study.model.protocol, .encoder and .heads, `setting`, and the files beside the plugin, "
                "each imported as `from NAME import ...`."
            )
    return text
