"""One step's record, read and checked. docs/records.md describes the format."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.errors import AnalysisError

FORMAT_VERSION = 1
STATUSES = ("complete", "diverged", "failed")
_COUNTS = ("steps", "tokens", "train_size", "diverged_repeats")


@dataclass(frozen=True, eq=False)
class Measure:
    scores: NDArray[np.float64]
    clusters: NDArray[np.int64]
    examples: str
    split: str = ""
    unit: str = "points"
    trivial: float | None = None

    @property
    def value(self) -> float:
        return float(self.scores.mean())


@dataclass(frozen=True, eq=False)
class Record:
    path: str
    code: str
    status: str
    settings: dict[str, Any]
    measures: dict[str, Measure]
    curves: list[dict[str, float]]
    details: dict[str, Any]


@contextmanager
def reading(source: object, what: str) -> Iterator[None]:
    """Turn a missing or mistyped field into a message that names the file."""
    try:
        yield
    except KeyError as error:
        raise AnalysisError(f"{source}: this {what} lacks the field {error}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise AnalysisError(f"{source}: not a valid {what}: {error}.") from None


def read_json(path: Path) -> dict[str, Any]:
    content = parse_json(path)
    check_version(path, content)
    return dict(content)


def parse_json(path: Path) -> Any:
    try:
        stored = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return json.loads(stored, parse_constant=_refuse_constant)
    except (ValueError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise AnalysisError(f"{path}: not valid JSON: {error}.") from None


def check_version(path: Path, content: Any) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise AnalysisError(f"{path}: has no format_version, so it is not a record or a manifest.")
    if version > FORMAT_VERSION:
        raise AnalysisError(
            f"{path}: has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade it."
        )


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


class Store:
    """The records under one folder. Sweeps share runs, so each is read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._records: dict[str, Record | None] = {}

    def record(self, path: str) -> Record | None:
        """None for a run that is missing."""
        if path not in self._records:
            file = self._inside(path)
            file = file if file.is_file() else self._inside(f"{path}.gz")  # as `study publish` leaves it
            with reading(file, "record"):
                self._records[path] = _record(path, read_json(file)) if file.is_file() else None
        return self._records[path]

    def wandb(self, folder: str) -> tuple[str, str]:
        """A run's W&B id and address. Either may be empty."""
        file = self._inside(f"{folder}/wandb.json")
        content = read_json(file) if file.is_file() else {}
        url = str(content.get("url") or "")
        return str(content.get("id") or ""), url if url.startswith(("https://", "http://")) else ""

    def _inside(self, path: str) -> Path:
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise ValueError(f"'{path}' lies outside the folder of records")
        return self.root / path


def _record(path: str, content: dict[str, Any]) -> Record:
    if content["status"] not in STATUSES:
        raise ValueError(f"its status is {content['status']!r}, not one of {', '.join(STATUSES)}")
    details = dict(content.get("details") or {})
    for name in _COUNTS:
        if not (details.get(name) is None or isinstance(details[name], int | float) and details[name] >= 0):
            raise ValueError(f"details.{name} is {details[name]!r}, not a count")
    return Record(
        path=path,
        code=str(content["code"]),
        status=content["status"],
        settings=dict(content["settings"]),
        measures={name: _measure(name, given) for name, given in content["measures"].items()},
        curves=[_point(point) for point in content.get("curves") or []],
        details=details,
    )


def _point(given: dict[str, Any]) -> dict[str, float]:
    values = {name: float(value) for name, value in given.items() if value is not None}
    return values | {name: float(given[name]) for name in ("step", "tokens")}


def _measure(name: str, given: dict[str, Any]) -> Measure:
    scores = np.array(given["scores"], dtype=np.float64)
    clusters = np.array(given["clusters"], dtype=np.int64)
    if scores.ndim != 1 or not scores.size or not np.isfinite(scores).all():
        raise ValueError(f"the scores of {name} must be a list of numbers")
    if clusters.shape != scores.shape:
        raise ValueError(f"{name} has {scores.size} scores and {clusters.size} clusters")
    if given["unit"] not in ("points", "nats"):
        raise ValueError(f"the unit of {name} is {given['unit']!r}, not points or nats")
    trivial = None if given.get("trivial") is None else float(given["trivial"])
    return Measure(scores, clusters, str(given["examples"]), str(given["split"]), given["unit"], trivial)
