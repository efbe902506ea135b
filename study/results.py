"""What a step (pretraining, a probe, a fine-tuning) hands back to be recorded."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Measure:
    """The score of every evaluation example on one metric; the metric is their mean."""

    scores: Sequence[float]
    clusters: Sequence[int]  # examples from one document or passage share a number
    examples: str  # `digest` of the examples, so that two records can be shown to score the same ones
    split: str  # as it should be printed: "dev", "dev (subset)"
    unit: Literal["points", "nats"] = "points"  # points run from 0 to 100 and higher is better
    trivial: float | None = None  # the score of the best constant answer

    @property
    def value(self) -> float:
        return float(sum(self.scores) / len(self.scores))

    def as_json(self) -> dict[str, Any]:
        scores = [round(float(score), 4) for score in self.scores]
        return {
            "value": sum(scores) / len(scores),
            "unit": self.unit,
            "split": self.split,
            "size": len(scores),
            "trivial": self.trivial,
            "examples": self.examples,
            "scores": [int(score) if score.is_integer() else score for score in scores],
            "clusters": [int(cluster) for cluster in self.clusters],
        }


@dataclass(frozen=True)
class StepResult:
    measures: dict[str, Measure]
    details: dict[str, Any] = field(default_factory=dict)  # strict JSON, without any text from a data set
    curves: list[dict[str, float]] = field(default_factory=list)  # points, each with "step" and "tokens"
    status: Literal["complete", "diverged", "failed"] = "complete"


def digest(items: Iterable[Any]) -> str:
    """A short hash of JSON values, in order."""
    running = hashlib.sha256()
    for item in items:
        running.update(json.dumps(item, sort_keys=True).encode() + b"\n")
    return running.hexdigest()[:16]
