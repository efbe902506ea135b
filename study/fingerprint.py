"""A hash of the code that each step uses, without comments, docstrings or layout."""

import ast
import hashlib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

PACKAGE = Path(__file__).parent
_ONLY_FOR_DISPLAY = ("formats/samples.py",)
_PAIRS = ("formats/controlled.py", "formats/negatives.py", "formats/neighbours.py", "formats/rows.py")
_ENCODER = ("processor.py", *(f"model/{name}.py" for name in ("encoder", "products", "checkpoints", "stock")))
_LOADING = (*_ENCODER, "model/loading.py")
# The corpus code is absent because a run names the content of its corpus instead.
USED_BY = {
    "pretrain": (
        "formats/*.py",
        "objectives/*.py",
        *_ENCODER,
        *(f"model/{name}.py" for name in ("heads", "fused_loss", "network", "sizes")),
        *(f"training/{name}.py" for name in ("evaluation", "pretrain")),
    ),
    "probe": (
        *(
            f"probes/{name}.py"
            for name in ("pairs", "segments", "interventions", "features", "refit", "probe")
        ),
        "model/heads.py",
        *_PAIRS,
        *_LOADING,
    ),
    "shortcuts": ("probes/pairs.py", "probes/cues.py", "probes/shortcuts.py", *_PAIRS),
    "task": ("tasks/**/*.py", *_LOADING),
}


def fingerprint(step: str, plugins: Sequence[Path] = ()) -> str:
    return hash_sources([*_files(step), *plugins]) if plugins else _own_fingerprint(step)


@cache
def _own_fingerprint(step: str) -> str:
    """Worked out once, since the code that this process runs does not change when its files do."""
    return hash_sources(_files(step))


def _files(step: str) -> list[Path]:
    found = {path for pattern in USED_BY[step] for path in PACKAGE.glob(pattern)}
    return sorted(found - {PACKAGE / name for name in _ONLY_FOR_DISPLAY})


def hash_sources(files: Iterable[Path]) -> str:
    running = hashlib.sha256()
    for path in files:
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
