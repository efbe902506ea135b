"""The run store: what a step hands back, where its record lies, and how it is written."""

import gzip
import hashlib
import json
import platform
import re
import subprocess
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from study.errors import StudyError
from study.files.atomic import write_json

FORMAT_VERSION = 1
RUNS, MANIFESTS = Path("runs"), Path("manifests")
PRETRAIN_RECORD = "pretrain.json"
REPORTED = RUNS / "reported.json"
RECORD_NAME = r"pretrain\.json|(?:probe|task|shortcuts)-\w[\w.-]*\.json"
RECORD_PATH = re.compile(rf"runs/\w[\w.-]*/(?:{RECORD_NAME})")
_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "numpy")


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


@dataclass(frozen=True)
class Step:
    """One unit of work, and the place of its record."""

    kind: str  # pretrain, probe, task or shortcuts
    name: str
    settings: Mapping[str, Any]
    identity: str
    code: str
    path: Path

    def is_done(self) -> bool:
        return record_status(self.path) in ("complete", "diverged")

    def record(self, result: StepResult, seconds: float) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "step": self.kind,
            "name": self.name,
            "identity": self.identity,
            "code": self.code,
            "run": self.path.parent.name,
            "status": result.status,
            "settings": dict(self.settings),
            "details": result.details,
            "provenance": _provenance(seconds),
            "curves": result.curves,
            "measures": {name: measure.as_json() for name, measure in result.measures.items()},
        }
        write_json(self.path, content)

    def record_failure(self, reason: str) -> None:
        if not self.is_done():
            self.record(StepResult({}, {"error": reason}, status="failed"), 0.0)


def compressed(path: Path) -> Path:
    """Where `study publish` puts a record."""
    return path.with_name(f"{path.name}.gz")


def _stored(path: Path) -> Path:
    return path if path.exists() or not compressed(path).exists() else compressed(path)


def stored_bytes(path: Path) -> bytes:
    file = _stored(path)
    return file.read_bytes() if file == path else gzip.decompress(file.read_bytes())


def read_record(path: Path) -> dict[str, Any]:
    """Any of our versioned JSON files."""
    try:
        record = json.loads(stored_bytes(path))
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise StudyError(
            f"{_stored(path)} is damaged ({error!r}). Restore it, or remove it to redo its step."
        ) from error
    if version > FORMAT_VERSION:
        raise StudyError(f"{path} has format version {version}, from a newer release. Upgrade to open it.")
    return dict(record)


def record_status(path: Path) -> str:
    """The record's status, or "missing"."""
    if not (file := _stored(path)).exists():
        return "missing"
    stat = file.stat()
    return _status(path.absolute(), stat.st_mtime_ns, stat.st_size)


@cache
def _status(path: Path, modified: int, size: int) -> str:
    """Planning asks many times, and a record holds thousands of scores."""
    return str(read_record(path).get("status"))


def find_run(name: str) -> Path | None:
    """The run that a folder, or the start of a run's name, stands for. None if it is not one of ours."""
    if (Path(name) / PRETRAIN_RECORD).exists():
        return Path(name)
    if Path(name).exists() or len(name) < 4:
        return None
    found = sorted(
        path.parent for path in RUNS.glob(f"*/{PRETRAIN_RECORD}") if path.parent.name.startswith(name)
    )
    if len(found) > 1:
        raise StudyError(f"'{name}' could be any of the runs {', '.join(run.name for run in found)}.")
    return found[0] if found else None


def has_weights(folder: Path) -> bool:
    """A model's description is written last and removed first, so it marks the weights as whole."""
    return (folder / "model" / "network.json").exists()


def file_name(name: str) -> str:
    """A sweep's name is the user's text, which may hold anything."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:100] or "sweep"


def manifest_path(sweep_name: str) -> Path:
    return MANIFESTS / f"{file_name(sweep_name)}.json"


def named_records(manifest: Any) -> list[str]:
    """The paths of records in a manifest of any kind. Nothing else is taken for a path."""
    if isinstance(manifest, str):
        return [manifest] if RECORD_PATH.fullmatch(manifest) else []
    parts = (
        manifest.values() if isinstance(manifest, dict) else manifest if isinstance(manifest, list) else ()
    )
    return sorted({path for part in parts for path in named_records(part)})


def _provenance(seconds: float) -> dict[str, Any]:
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(seconds, 2),
        **_environment(),
    }


@cache
def _environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "libraries": {name: metadata.version(name) for name in _LIBRARIES},
        "commit": _commit(),
    }


def _processor() -> str | None:
    """Its kernels decide how a run rounds. On Linux, `platform` gives no more than the architecture."""
    listing = Path("/proc/cpuinfo")
    named = (
        re.search(r"^model name\s*: (.+)", listing.read_text(), re.MULTILINE) if listing.exists() else None
    )
    return named[1].strip() if named else platform.processor() or None


def _commit() -> str | None:
    """The commit of this package's checkout, or the one that pip installed it from."""
    checkout = Path(__file__).parents[1]
    try:
        if (checkout / ".git").exists():
            command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        origin = metadata.distribution("encoder-ablation-study").read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
