"""What only its workspace knows of a recorded sweep: whether it is stale, and which test text was seen."""

from collections.abc import Callable
from dataclasses import replace

from analysis.arms import Arm
from analysis.sweeps import Sweep
from study.corpus.overlap import seen_documents
from study.corpus.prepare import stores_at_hand
from study.launch.launches import outdated


def as_of_now() -> Callable[[Sweep], Sweep]:
    """Looks at the workspace once, and gives what adds those facts to any of its sweeps."""
    stores = stores_at_hand()  # first, since it withdraws the scores of a damaged one
    changed = {name: cause for name, (cause, _) in outdated().items()}

    def searched(arm: Arm) -> Arm:
        corpus = stores.get(arm.settings.get("corpus.digest", ""))
        return replace(arm, seen_documents=seen_documents(corpus)) if corpus else arm

    def marked(sweep: Sweep) -> Sweep:
        cause = changed.get(sweep.variant_of or sweep.name, sweep.outdated)
        return replace(sweep, outdated=cause, arms=[searched(arm) for arm in sweep.arms])

    return marked
