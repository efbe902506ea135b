"""What decides whether finished work still counts: declared versions for our code, and hashes for plugins.

Raise a step's version when the same settings would give another result. The goldens in tests/goldens fail
when that is due. A plugin has no goldens, so it goes by its source and by what it imports from the workspace.
"""

import ast
import hashlib
import importlib.machinery
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from study.errors import StudyError

# Any new word will do as the next version.
VERSIONS = {
    "corpus": "756264c566a60f686c35f7d7e9e0917e6e645091e10c0dec59310400ec6006f0",
    "pretrain": "d82c0dea",
    "probe": "b4ef5298",
    "shortcuts": "c4317884",
    "task": "030fa956",
}
_NOT_SOURCE = ("runs", "corpora", "report", "site-packages")


def plugin_hash(path: Path, salt: str = "") -> str:
    """A hash of a plugin and what it imports from the workspace, without comments, docstrings or layout."""
    running = hashlib.sha256(salt.encode())
    for source in workspace_sources(path):
        running.update(_spell(_tree(source, source.read_bytes())).encode())
    return running.hexdigest()[:8]


def workspace_sources(plugin: Path) -> list[Path]:
    """A plugin's file, then those of the workspace that its import statements reach."""
    found = [plugin]
    for path in found:
        for module in _imports(_tree(path, path.read_bytes())):
            found += [file for file in _files_of(module, path.parent) if not any(map(file.samefile, found))]
    return found


def strings_in(source: Path) -> set[str]:
    """The strings in a source file that could be a path, or a part of one."""
    nodes = ast.walk(_tree(source, source.read_bytes()))
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return {text for text in strings if len(text) < 256 and text.isprintable()}


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)


def _files_of(module: str, folder: Path) -> Iterator[Path]:
    """The workspace's files that importing `a.b.c` may run: its packages, and c if it is a module."""
    parts, level = module.lstrip(".").split("."), len(module) - len(module.lstrip("."))
    for root in [folder.joinpath(*[".."] * (level - 1))] if level else _roots(parts[0], folder):
        for depth in range(1, len(parts) + 1):
            stem = root.joinpath(*parts[:depth])
            yield from filter(Path.is_file, (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))


def _roots(name: str, folder: Path) -> list[Path]:
    """The folders that hold a module of this name. A plugin may put any of the workspace's on the path."""

    def holds(root: Path) -> bool:
        return (root / f"{name}.py").is_file() or any((root / name).glob("**/*.py"))

    if name in ("study", "analysis") or _is_installed(name):
        return []
    return list(filter(holds, [folder, Path()]))[:1] or list(filter(holds, _workspace_folders()))


def _is_installed(name: str) -> bool:
    """Whether a library has this name. Plugins put their folders on the path, and their helpers are none."""
    if name in sys.stdlib_module_names:
        return True
    folders = (Path(entry).absolute() for entry in sys.path)
    libraries = [
        str(folder)
        for folder in folders
        if "site-packages" in folder.parts
        or not ("plugins" in folder.parts or folder.is_relative_to(Path.cwd()))
    ]
    spec = importlib.machinery.PathFinder.find_spec(name, libraries)  # unlike sys.modules, it has no past
    return bool(spec and spec.origin)


def _workspace_folders() -> Iterator[Path]:
    for folder, below, _ in os.walk("."):
        below[:] = sorted(name for name in below if name[0] != "." and name not in _NOT_SOURCE)
        yield Path(folder)


@lru_cache(maxsize=256)
def _tree(path: Path, source: bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise StudyError(f"{path}: cannot be imported: {type(error).__name__}: {error}") from None


@lru_cache(maxsize=256)
def _spell(tree: ast.AST) -> str:
    """A syntax tree, spelled so that it is the same in every Python version that we support."""

    def spell(node: object) -> str:
        if isinstance(node, list):
            return "".join(map(spell, node))
        if not isinstance(node, ast.AST):
            return "" if node is None else repr(node)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return ""  # a docstring
        if isinstance(node, ast.Constant) and node.value == "":
            return ""  # some versions leave empty pieces in f-strings
        parts = (f"{name}={text}" for name, value in ast.iter_fields(node) if (text := spell(value)))
        return f"{type(node).__name__}({','.join(parts)})"

    return spell(tree)
