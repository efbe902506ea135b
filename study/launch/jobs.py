# FORWARD: this whole file goes once nothing calls plan_sweeps.
from types import SimpleNamespace
from typing import Any

from analysis.arms import control_name as control_name  # noqa: F401  # FORWARD
from analysis.arms import run_label as run_label  # noqa: F401  # FORWARD
from study.launch.sweeps import jobs_of as jobs_of  # noqa: F401  # FORWARD

SweepRuns = Any


def plan_sweeps(sweeps: Any, corpus_for: Any = None) -> list[Any]:  # FORWARD
    for arm in (arm for sweep in sweeps for arm in sweep.arms if corpus_for):
        arm.corpora[arm.config().corpus] = corpus_for(arm.config().corpus)
    return [
        SimpleNamespace(
            sweep=sweep,
            arms=[
                SimpleNamespace(trained=sweep.runs(arm), untrained=sweep.runs(arm, pretrained=False))
                for arm in sweep.arms
            ],
        )
        for sweep in sweeps
    ]
