"""An arm of a recorded sweep."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Factor:
    name: str
    values: list[Any]
    settings: list[str]  # the recorded ones that it may change; outside a factorial, an arm changes one
    titles: dict[str, str] = field(default_factory=dict)  # of the components that its values name
