"""A sweep's comparisons as flat rows, for dashboards and plots."""

from pathlib import Path
from typing import Any

from analysis.contrasts import Contrast, mean_of
from analysis.results import Results, analyse
from analysis.sweeps import load_sweep


def comparison_rows(root: Path, manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """`measure, arm, mean, difference, low, high, verdict` for every arm. Refuses a confounded sweep."""
    return flat_rows(analyse(load_sweep(root, manifest)))


def flat_rows(results: Results) -> list[dict[str, Any]]:
    compared = {(row.spec, row.arm): row for row in results.comparisons}
    return [
        {"measure": spec.name, "arm": arm.name, "mean": mean_of(arm.scores(spec.name))}
        | _comparison(compared.get((spec, arm)))
        for spec in results.specs
        for arm in results.sweep.arms
    ]


def _comparison(row: Contrast | None) -> dict[str, Any]:
    found = row.estimate if row else None
    low, high = found.interval if found and found.seeds > 1 else (None, None)
    verdict = row.word if row else "control"
    return {"difference": found.mean if found else None, "low": low, "high": high, "verdict": verdict}
