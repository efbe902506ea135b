"""A hash of the code that each step uses, without comments, docstrings or layout."""

import ast
import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_PAIRS = ("formats/controlled.py", "formats/negatives.py", "formats/neighbours.py", "formats/rows.py")
_LOADING = ("model/encoder.py", "model/loading.py", "model/checkpoints.py", "model/stock.py")
# The corpus code is absent because a run names the content of its corpus instead.
USED_BY = {
    "pretrain": (
        "formats/*.py",
        "objectives/*.py",
        *(f"model/{name}.py" for name in ("encoder", "heads", "network", "checkpoints", "stock")),
        *(f"training/{name}.py" for name in ("optimizer", "evaluation", "pretrain")),
    ),
    "probe": ("probes/*.py", "model/heads.py", *_PAIRS, *_LOADING),
    "shortcuts": ("probes/*.py", *_PAIRS),
    "task": ("tasks/**/*.py", *_LOADING),
}


def fingerprint(step: str, plugins: Iterable[Path] = ()) -> str:
    files = sorted({path for pattern in USED_BY[step] for path in PACKAGE.glob(pattern)})
    running = hashlib.sha256()
    for path in (*files, *plugins):
        running.update(essence(path.read_bytes()).encode())
    return running.hexdigest()[:8]


@lru_cache(maxsize=512)
def essence(source: bytes) -> str:
    """The syntax tree, spelled so that it is the same in every Python version that we support."""
    return _spell(ast.parse(source))


def _spell(node: object) -> str:
    if isinstance(node, list):
        return "".join(map(_spell, node))
    if not isinstance(node, ast.AST):
        return "" if node is None else repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""  # a docstring
    if isinstance(node, ast.Constant) and node.value == "":
        return ""  # some versions leave empty pieces in f-strings
    parts = (f"{name}={text}" for name, value in ast.iter_fields(node) if (text := _spell(value)))
    return f"{type(node).__name__}({','.join(parts)})"
