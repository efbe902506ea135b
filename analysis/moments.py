"""How a step and a measure that `probe.at` took before the end of a run are named."""

import re

_SHARE_OF_A_STEP = re.compile(r"-at-(0\.\d+)$")


def step_name_at(probe: str, share: str) -> str:
    return f"{probe}-at-{share}"


def measure_name_at(measure: str, share: str) -> str:
    return f"{measure}@{share}"


def share_in(step: str) -> str:
    """Empty for a step at the end of the run."""
    return found[1] if (found := _SHARE_OF_A_STEP.search(step)) else ""


def undated(step: str) -> str:
    return _SHARE_OF_A_STEP.sub("", step)
