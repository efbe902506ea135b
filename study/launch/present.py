"""What only its workspace knows of a recorded sweep: whether it is stale, and which test text was seen."""

from collections.abc import Callable
from dataclasses import replace

from analysis.sweeps import Sweep
from study.launch.launches import outdated


def as_of_now() -> Callable[[Sweep], Sweep]:
    """Looks at the workspace once, and gives what adds those facts to any of its sweeps."""
    changed = {name: cause for name, (cause, _) in outdated().items()}

    def marked(sweep: Sweep) -> Sweep:
        return replace(sweep, outdated=changed.get(sweep.variant_of or sweep.name, sweep.outdated))

    return marked
