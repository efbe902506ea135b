"""A probe's scores as the commands print them, with 95% intervals that treat a document as one cluster."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from analysis.stats.crossed import estimate

KIND_NAMES = {
    "random-document": "nsp",
    "swapped": "sop",
    "similar-document": "similar-document",
    "same-document": "same-document",
}
Score = dict[str, Any]


def score(scores: Sequence[float], clusters: Sequence[int]) -> Score:
    found = estimate(np.array([scores], float), np.array(clusters))
    # One document says nothing of how documents differ.
    low, high = found.interval if found.clusters > 1 else (0.0, 100.0)
    values = {"accuracy": found.mean, "low": max(low, 0.0), "high": min(high, 100.0)}
    return {name: round(value, 2) for name, value in values.items()}


def scores_by_kind(record: Mapping[str, Any], head: str, intervention: str = "") -> dict[str, Score] | None:
    """None if the record has no such head."""
    measures = {
        name: record["measures"].get(f"{head}/{kind}/{intervention}".rstrip("/"))
        for kind, name in KIND_NAMES.items()
    }
    return {
        name: score(measure["scores"], measure["clusters"]) | {"boundaries": measure["size"]}
        for name, measure in measures.items()
        if measure
    } or None


def heads(record: Mapping[str, Any], intervention: str = "") -> dict[str, dict[str, Score] | None]:
    return {head: scores_by_kind(record, head, intervention) for head in ("own", "refit")}


def shortcut_scores(record: Mapping[str, Any]) -> dict[str, dict[str, Score] | None]:
    names = dict.fromkeys(measure.partition("/")[0] for measure in record["measures"])
    return {name: scores_by_kind(record, name) for name in names}


def cell(found: Score) -> str:
    return f"{found['accuracy']:.1f} [{found['low']:.1f}, {found['high']:.1f}]"


def score_rows(rows: Mapping[str, dict[str, Score] | None]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table, with a column for each kind that some row has."""
    kinds = [name for name in KIND_NAMES.values() if any(name in (row or ()) for row in rows.values())]
    return ["", *kinds], [
        [title, *(cell(row[kind]) if row and kind in row else "missing" for kind in kinds)]
        for title, row in rows.items()
    ]
