"""Reads one of our objectives without importing torch or Lightning, which take six seconds.

Planning a sweep or showing its samples needs what an objective declares and what it shows the encoder. Both
are plain Python and NumPy, so its file is run with stand-ins for the rest, as Sphinx runs what it documents.
"""

import builtins
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

_NEEDS_TORCH = ("torch", "pytorch_lightning", "study.model.", "study.training.")
_DOES_NOT = ("study.model.sizes",)


class _StandIn:
    """Passes for a module, a type or a decorator. As a base class, it vanishes."""

    def _itself(self, *arguments: Any, **options: Any) -> "_StandIn":
        return self

    __call__ = __getitem__ = __or__ = __ror__ = _itself

    def __getattr__(self, name: str) -> "_StandIn":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[()]:
        return ()


@cache
def outline(name: str) -> ModuleType:
    path = Path(__file__).parents[1].joinpath(*name.split(".")).with_suffix(".py")
    module = ModuleType(name)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(name: str, *arguments: Any) -> Any:
    if name.startswith("study.objectives."):
        return outline(name)
    if name.startswith(_NEEDS_TORCH) and name not in _DOES_NOT:
        return _StandIn()
    return builtins.__import__(name, *arguments)
