"""Sweeps as tidy DataFrames. Each has its named columns even when it has no rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.contrasts import Contrast, mean_of
from analysis.results import Results
from analysis.sweeps import Arm, Released, Run, Store, Sweep, distinct_untrained

UNTRAINED = "no pretraining"
_RUN = ["sweep", "arm", "seed"]
_COSTS = ["steps", "tokens", "parameters", "flops", "tokens_per_second", "device", "precision"]
_ESTIMATE = ["difference", "low", "high", "p", "verdict", "reason", "seeds", "unit"]
CONTRAST = ["measure", "arm", "against", "mean", *_ESTIMATE]


def named_arms(sweep: Sweep) -> dict[str, Arm]:
    """With its controls without pretraining, one for each shape of encoder."""
    distinct = [control for _, control in distinct_untrained(sweep.arms)]
    named = {
        UNTRAINED if len(distinct) == 1 else f"{arm.name} without pretraining": arm.untrained
        for arm in sweep.arms
        if arm.untrained and arm.untrained in distinct
    }
    arms = {arm.name: arm for arm in sweep.arms}
    return arms | {name: arm for name, arm in named.items() if name not in arms}


def frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Any other columns that the rows have follow the named ones."""
    listed = list(rows)
    return pd.DataFrame(
        listed, columns=list(dict.fromkeys([*columns, *(key for row in listed for key in row)]))
    )


def scores(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    rows = (
        place | {"measure": name, "value": measure.value}
        for place, _, run in _runs(sweeps)
        for name, measure in run.measures.items()
    )
    return frame(rows, [*_RUN, "measure", "value"])


def curves(sweeps: Sequence[Sweep]) -> pd.DataFrame:
    rows = (
        place | point | place  # a plugin may log a value under any name
        for place, _, run in _runs(sweeps)
        if "pretrain" in run.records
        for point in run.records["pretrain"].curves
    )
    return frame(rows, [*_RUN, "step", "tokens"])


def runs(results: Sequence[Results], store: Store) -> pd.DataFrame:
    rows = []
    for found in results:
        for place, arm, run in _runs([found.sweep]):
            record = run.records.get("pretrain")
            facts = {
                "run": Path(run.folder).name,
                "folder": str(store.root / run.folder),
                "state": _state(run),
                "stale": run.stale,
                "generated": arm.generated,
                "confounded": bool(found.confounds),
                "seconds": record.provenance.seconds if record else None,
                **{name: record.details.get(name) if record else None for name in _COSTS},
                "wandb": store.wandb(run.folder)[1] or None,
            }
            rows.append(place | facts | (record.settings if record else {}) | place)
    return frame(rows, [*_RUN, "run", "folder", "state"])


def comparisons(results: Sequence[Results]) -> pd.DataFrame:
    return _contrasts(results, "differences", "effects")


def floors(results: Sequence[Results]) -> pd.DataFrame:
    return _contrasts(results, "floors").drop(columns="primary")


def released(listed: Sequence[Released]) -> pd.DataFrame:
    rows = (
        {"corpus": each.corpus, "model": model, "measure": name, "value": measure.value}
        for each in listed
        for model, record in (*each.models.items(), *each.minimal_pairs.items())
        if record
        for name, measure in record.measures.items()
    )
    return frame(rows, ["corpus", "model", "measure", "value"])


def contrast_row(row: Contrast) -> dict[str, Any]:
    """One seed gives a difference, but no interval."""
    found, verdict, nan = row.estimate, row.verdict, float("nan")
    low, high = found.interval if found and found.seeds > 1 else (nan, nan)
    mean = mean_of(row.arm.scores(row.spec.name)) if row.label == row.arm.name else None
    return {
        "measure": row.spec.name,
        "arm": row.label,
        "against": row.against,
        "mean": nan if mean is None else mean,
        "difference": found.mean if found else nan,
        "low": low,
        "high": high,
        "p": verdict.p if verdict and verdict.p is not None else nan,
        "verdict": row.word,
        "reason": verdict.reason if verdict else "",
        "seeds": found.seeds if found else 0,
        "unit": row.spec.unit,
    }


def _contrasts(results: Sequence[Results], *kinds: str) -> pd.DataFrame:
    rows = []
    for found in results:
        generated = found.sweep.generated
        about = {"sweep": found.sweep.name, "generated": generated, "confounded": bool(found.confounds)}
        listed = (row for kind in kinds for table in getattr(found, kind).values() for row in table)
        rows += [contrast_row(row) | about | {"primary": row.spec == found.primary} for row in listed]
    return frame(rows, ["sweep", *CONTRAST, "primary", "generated", "confounded"])


def _runs(sweeps: Sequence[Sweep]) -> Iterator[tuple[dict[str, Any], Arm, Run]]:
    for sweep in sweeps:
        for name, arm in named_arms(sweep).items():
            yield from (({"sweep": sweep.name, "arm": name, "seed": run.seed}, arm, run) for run in arm.runs)


def _state(run: Run) -> str:
    statuses = {run.status(step) for step in run.steps if step != "shortcuts"}
    worst = next((status for status in ("failed", "missing", "diverged") if status in statuses), "done")
    return "unfinished" if worst == "missing" else worst
