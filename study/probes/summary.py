"""A probe's scores as the commands print them, with 95% intervals that treat a document as one cluster."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from analysis.measures import CONTINUOUS
from analysis.records import BEST_POSSIBLE, Record
from analysis.stats.crossed import estimate
from study import registry
from study.config.schema import MINIMAL_PAIRS

Score = dict[str, Any]


def score(scores: Sequence[float], clusters: Sequence[int]) -> Score:
    """An accuracy with its interval."""
    found = estimate(np.array([scores], float), np.array(clusters))
    # One document says nothing of how documents differ.
    low, high = found.interval if found.clusters > 1 else (0.0, 100.0)
    values = {"accuracy": found.mean, "low": max(low, 0.0), "high": min(high, 100.0)}
    return {name: round(value, 2) for name, value in values.items()}


def columns() -> dict[str, str]:
    """What the commands call each kind of negative: NSP's and SOP's first."""
    entries = registry.entries(registry.NEGATIVE).values()
    named = {
        entry.name: entry.declared.column
        for entry in entries
        if not entry.is_plugin and entry.declared.column
    }
    return named | {entry.name: entry.name for entry in entries if entry.name not in named}


def scores_by_kind(record: Record | None, head: str, intervention: str = "") -> dict[str, Score] | None:
    """One head's score on each kind of negative, or None if the record has no such head."""
    recorded = record.measures if record else {}
    measures = {
        name: recorded.get(f"{head}/{kind}/{intervention}".rstrip("/")) for kind, name in columns().items()
    }
    return {
        name: score(measure.scores, measure.clusters) | {"boundaries": measure.size}
        for name, measure in measures.items()
        if measure
    } or None


def heads(record: Record, intervention: str = "") -> dict[str, dict[str, Score] | None]:
    return {head: scores_by_kind(record, head, intervention) for head in ("own", "refit")}


def continuous_scores(record: Record) -> dict[str, dict[str, float]]:
    """The mean margin and log-loss on each kind of negative, as far as the record has them."""
    found = {
        score: {
            name: round(record.measures[f"{score}/{kind}"].value, 4)
            for kind, name in columns().items()
            if f"{score}/{kind}" in record.measures
        }
        for score in CONTINUOUS.values()
    }
    return {score: by_kind for score, by_kind in found.items() if by_kind}


def minimal_pair_scores(record: Record) -> dict[str, Any]:
    accuracy, margin = (record.measures.get(f"{MINIMAL_PAIRS}/{name}") for name in ("accuracy", "margin"))
    if accuracy is None or margin is None:
        return {"accuracy": None, "absent": next(iter(record.details["absent"].values()))}
    return score(accuracy.scores, accuracy.clusters) | {
        "margin": round(margin.value, 4),
        "word_frequency": round(accuracy.trivial or 0.0, 2),
        "pairs": accuracy.size,
        "absent": None,
        **{key: record.details.get(key) for key in ("ties", "scored_as", "paradigms")},
    }


def shortcut_scores(record: Record) -> dict[str, dict[str, Score] | None]:
    names = dict.fromkeys(measure.partition("/")[0] for measure in record.measures)
    return {name: scores_by_kind(record, name) for name in names if name != BEST_POSSIBLE}


def cell(found: Score) -> str:
    return f"{found['accuracy']:.1f} [{found['low']:.1f}, {found['high']:.1f}]"


def score_rows(rows: Mapping[str, dict[str, Score] | None]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table, with a column for each kind that some row has."""
    kinds = [name for name in columns().values() if any(name in (row or ()) for row in rows.values())]
    return ["", *kinds], [
        [title, *(cell(row[kind]) if row and kind in row else "missing" for kind in kinds)]
        for title, row in rows.items()
    ]
