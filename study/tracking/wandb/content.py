"""What a W&B run shows, worked out from files alone, so that it can be sent again at any time.

Row i of a run's history is the same whenever it is worked out. A run that has n rows is sent the rest,
and so no interruption doubles or drops a point.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.manifests import MANIFESTS, Manifest, SweepManifest, read_manifest
from analysis.records import FORMAT_VERSION, Record, read_json, read_record
from study.errors import StudyError
from study.files.atomic import write_bytes
from study.records import PRETRAIN_RECORD, RECORD_NAME, digest, file_name, record_status
from study.tracking.wandb.account import TRACKING
from study.tracking.wandb.link import LINK_FILE, PUBLIC_FIELDS, Link, editing_link, read_link

POINTS = Path("wandb/points.jsonl")  # the curve of a pretraining that has no record yet
EXAMPLES = Path("wandb/examples.json")
SWEEP_FOLDERS = TRACKING / "sweeps"
RECORD_TYPE, SWEEP_TYPE = "record", "sweep-manifest"
_NOT_SCORES = ("step", "tokens", "learning_rate")

Point = dict[str, float]


@dataclass
class Content:
    artifact: str
    artifact_type: str
    files: dict[str, bytes]  # by their path under the folder of records
    history: list[Point] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    weights: Path | None = None
    failed: bool = False


def sweep_key(sweep: str) -> str:
    """A workspace cannot filter one section's runs, so each sweep has metrics of its own."""
    return file_name(sweep).replace(".", "-")


def content_of(folder: Path, link: Link) -> Content:
    return _sweep_content(folder) if folder.parent == SWEEP_FOLDERS else _run_content(folder, link)


def content_digest(folder: Path, link: Link) -> str:
    """Changes whenever the server lacks something. It is asked of every run after every sweep."""
    if folder.parent == SWEEP_FOLDERS:
        file = _manifest_file(folder)
        return digest([link.id, read_json(file), _stamps(map(Path, read_manifest(file).paths))])
    files = _record_files(folder) + ([] if _is_finished(folder / PRETRAIN_RECORD) else [folder / POINTS])
    return digest([link.id, link.sweeps, link.weights, _stamps(files)])


def note_new_blocks(folder: Path) -> Link:
    """Once the pretraining is over, give each new fine-tuning and sweep its place in the history."""
    with editing_link(folder) as link:
        if _is_finished(folder / PRETRAIN_RECORD):
            blocks = [["sweep", name] for name in link.sweeps if name not in link.first_sweeps]
            blocks += [
                ["task", path.name] for path in sorted(folder.glob("task-*.json")) if _is_finished(path)
            ]
            link.later_blocks += [block for block in blocks if block not in link.later_blocks]
    return link


def pretraining_points(folder: Path) -> list[Point]:
    if _is_finished(folder / PRETRAIN_RECORD):
        return read_record(folder / PRETRAIN_RECORD).curves
    lines = (folder / POINTS).read_text().splitlines() if (folder / POINTS).exists() else []
    return [json.loads(line) for line in lines]


def save_points(folder: Path, points: Iterable[Point]) -> None:
    write_bytes(folder / POINTS, "".join(f"{json.dumps(point)}\n" for point in points).encode())


def scores_in(point: Point) -> list[str]:
    """Whatever losses and accuracies the run's objectives name."""
    return [name for name in point if name not in _NOT_SCORES]


def pretraining_row(point: Point, link: Link) -> Point:
    curves = {f"train/{name}": value for name, value in point.items() if name != "tokens"}
    return curves | _sweep_row(point, link.first_sweeps)


def artifact_name(kind: str, name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_.-]", "-", name)
    return f"{kind}-{plain}" + ("" if plain == name else f"-{digest([name])[:6]}")


def _run_content(folder: Path, link: Link) -> Content:
    records = {path.name: read_record(path) for path in _record_files(folder)}
    files = {f"runs/{folder.name}/{name}": (folder / name).read_bytes() for name in records}
    if files:
        public = {"format_version": FORMAT_VERSION} | {name: getattr(link, name) for name in PUBLIC_FIELDS}
        files[f"runs/{folder.name}/{LINK_FILE}"] = json.dumps(public).encode()
    examples = read_json(folder / EXAMPLES)["rows"] if (folder / EXAMPLES).exists() else []
    has_weights = _is_finished(folder / PRETRAIN_RECORD) and (folder / "model").is_dir()
    return Content(
        artifact_name(RECORD_TYPE, folder.name),
        RECORD_TYPE,
        files,
        list(_history(pretraining_points(folder), records, link)),
        _summary(records, link),
        {"examples": examples} if examples and link.examples else {},
        folder / "model" if link.weights and has_weights else None,
        failed=any(record.status == "failed" for record in records.values()),
    )


def _history(points: list[Point], records: Mapping[str, Record], link: Link) -> Iterator[Point]:
    yield from (pretraining_row(point, link) for point in points)
    seen = Counter[str]()
    for kind, name in link.later_blocks:
        if kind == "sweep":
            yield from (_sweep_row(point, [name]) for point in points)
        elif name in records:
            seen[task := records[name].name] += 1
            label = task if seen[task] == 1 else f"{task}-{seen[task]}"
            yield from (_finetuning_row(point, label) for point in records[name].curves)


def _sweep_row(point: Point, sweeps: Iterable[str]) -> Point:
    curves = {f"{sweep_key(sweep)}/{name}": point[name] for sweep in sweeps for name in scores_in(point)}
    return {"tokens": point["tokens"]} | curves


def _finetuning_row(point: Point, task: str) -> Point:
    prefix = f"finetune/{task}/" + (f"repeat-{point['repeat']}/" if point.get("repeat") else "")
    curves = {prefix + name: value for name, value in point.items() if name not in ("step", "repeat")}
    return {"finetune_step": point["step"]} | curves


def _summary(records: Mapping[str, Record], link: Link) -> dict[str, Any]:
    """Where a step was redone under other settings, the newest record speaks."""
    summary: dict[str, Any] = {}
    for record in sorted(records.values(), key=lambda record: record.provenance.finished):
        prefix = "test" if record.step == "pretrain" else record.step
        summary |= {f"{prefix}/{name}": measure.value for name, measure in record.measures.items()}
        summary[f"status/{record.name}"] = record.status
    details = records[PRETRAIN_RECORD].details if PRETRAIN_RECORD in records else {}
    summary |= {
        f"pretrain/{name}": value for name, value in details.items() if isinstance(value, int | float)
    }
    summary |= {f"validation/{name}": value for name, value in details.get("validation", {}).items()}
    if speed := details.get("tokens_per_second"):
        summary |= {f"{sweep_key(sweep)}/tokens_per_second": speed for sweep in link.sweeps}
    return summary


def _sweep_content(folder: Path) -> Content:
    """The manifest, with the records that no W&B run carries: shortcuts, and probes of released models."""
    path = _manifest_file(folder)
    manifest = read_manifest(path)
    loose = [
        record
        for record in map(Path, manifest.paths)
        if record.exists() and not read_link(record.parent).name
    ]
    files = {file.as_posix(): file.read_bytes() for file in (path, *loose)}
    tables = {f"{sweep_key(manifest.name)}/comparison": rows} if (rows := _comparison(manifest)) else {}
    return Content(artifact_name("sweep", folder.name), SWEEP_TYPE, files, tables=tables)


def _comparison(manifest: Manifest) -> list[dict[str, Any]]:
    from analysis.results import comparison_rows

    try:
        return comparison_rows(Path(), manifest) if isinstance(manifest, SweepManifest) else []
    except StudyError as error:
        return [{"no comparison": str(error)}]


def _manifest_file(folder: Path) -> Path:
    return MANIFESTS / f"{folder.name}.json"


def _record_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if re.fullmatch(RECORD_NAME, path.name))


def _is_finished(record: Path) -> bool:
    return record_status(record) in ("complete", "diverged")


def _stamps(files: Iterable[Path]) -> list[tuple[str, int]]:
    return [(path.name, path.stat().st_size) for path in files if path.exists()]
