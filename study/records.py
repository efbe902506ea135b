"""The run store: what a step hands back, where its record lies, and how it is written."""

import contextlib
import hashlib
import json
import platform
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from analysis.migrations import withdrawn
from analysis.records import Measure, Provenance, Record, Status, parse_json, read_record, stored
from analysis.sweeps import MANIFESTS
from study.errors import StudyError
from study.files.atomic import write_json
from study.reads import Digests, Reading

RUNS = Path("runs")
PRETRAIN_RECORD = "pretrain.json"
RECORD_NAME = r"pretrain\.json|(?:probe|task|shortcuts)-\w[\w.-]*\.json"
_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "numpy")


@dataclass(frozen=True)
class StepResult:
    """What a pretraining, a probe or a fine-tuning hands back to be recorded."""

    measures: dict[str, Measure]
    details: Any = field(default_factory=dict)  # strict JSON, as `Details` describes it
    curves: list[dict[str, float]] = field(default_factory=list)  # points, each with "step" and "tokens"
    status: Status = "complete"
    read: Digests = field(default_factory=dict)  # beside what its step is known to read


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
    reading: Reading = field(default_factory=Reading)

    def is_done(self) -> bool:
        return is_finished(self.path)

    def carry_out(self, work: Callable[[], StepResult]) -> "Step":
        """Do the work and record it, unless that is done."""
        if not self.is_done():
            start = time.monotonic()
            result = work()
            self.record(result, time.monotonic() - start)
        return self

    def record(self, result: StepResult, seconds: float) -> None:
        finished = datetime.now(UTC).isoformat(timespec="seconds")
        record = Record(
            step=self.kind,
            name=self.name,
            identity=self.identity,
            code=self.code,
            run=self.path.parent.name,
            settings=dict(self.settings),
            provenance=Provenance(finished, round(seconds, 2), **_environment()),
            **vars(replace(result, read=self._read() | result.read)),
        )
        write_json(self.path, record.as_json())

    def record_failure(self, reason: str) -> None:
        if not self.is_done():
            with contextlib.suppress(OSError):  # a full disk must not hide the failure's own cause
                self.record(StepResult({}, {"error": reason}, status="failed"), 0.0)

    def _read(self) -> Digests:
        try:
            return self.reading.so_far()
        except (StudyError, OSError):  # a plugin was broken or removed meanwhile, which renames the step
            return {}


def withdraw(path: Path, reason: str) -> None:
    """Mark a finished record as wrong. No verdict rests on it, and its step is redone under a new name."""
    write_json(path, withdrawn(parse_json(path), reason))


def is_finished(path: Path) -> bool:
    """Whether a record is there, and is not of a failure. A fine-tuning that diverged keeps its scores."""
    record = brief_record(path)
    return record is not None and record.status != "failed"


def brief_record(path: Path) -> Record | None:
    """Read a record without its thousands of scores, and again only once its file has changed."""
    try:
        stat = stored(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _brief_record(path, (path.absolute(), stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=2**15)
def _brief_record(path: Path, stamp: object) -> Record:
    return replace(read_record(path), measures={})


def find_run(name: str) -> Path | None:
    """The run that a folder, or the start of a run's name, stands for. None if it is not one of ours."""
    if name and stored(Path(name) / PRETRAIN_RECORD).exists():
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
    """Whether a run has a whole model. Its description is written last and removed first."""
    model = folder / "model"
    try:
        json.loads((model / "network.json").read_bytes())
        for path in {model / "weights.safetensors", *model.glob("*.safetensors")}:
            with safe_open(path, "numpy"):
                pass
    except (OSError, ValueError, SafetensorError):
        return False
    return True


def file_name(name: str) -> str:
    """A safe file name for the user's text, which may hold anything."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:100] or "sweep"


def manifest_path(sweep_name: str) -> Path:
    return MANIFESTS / f"{file_name(sweep_name)}.json"


@cache
def _environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "libraries": {name: metadata.version(name) for name in _LIBRARIES},
        "commit": _commit(),
        "source": _source_hash(),
    }


def _processor() -> str | None:
    """The processor's model, which decides how a run rounds. On Linux, `platform` does not know it."""
    listing = Path("/proc/cpuinfo")
    named = (
        re.search(r"^model name\s*: (.+)", listing.read_text(), re.MULTILINE) if listing.exists() else None
    )
    return named[1].strip() if named else platform.processor() or None


def _source_hash() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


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
