"""What a W&B run shows, worked out from files alone, so that it can be sent again at any time.

A folder's `Link`, in wandb.json, names its W&B run and holds its labels. Its records give its `Content`.
Row i of a run's history is the same whenever it is worked out. A run that has n rows is sent the rest, and so
no interruption doubles or drops a point.
"""

import dataclasses
import json
import re
import secrets
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from analysis.records import FORMAT_VERSION, Record, read_json, read_record
from analysis.sweeps import MANIFESTS, Manifest, Sweep, as_json, read_manifest
from study.config.corpus import PLANTED
from study.config.identity import canonical, identity
from study.config.pretraining import NONE, InputSettings
from study.config.resolve import resolve
from study.config.rules import pair_objective, required_by
from study.config.schema import Config, WandbSettings, field_of, is_components_own
from study.errors import StudyError
from study.files.atomic import write_bytes, write_json
from study.records import PRETRAIN_RECORD, RECORD_NAME, digest, file_name, is_finished
from study.runs import PlannedRun
from study.tracking.wandb.account import TRACKING, destination

LINK_FILE = "wandb.json"
POINTS = Path("wandb/points.jsonl")  # the curve of a pretraining that has no record yet
EXAMPLES = Path("wandb/examples.json")
SWEEP_FOLDERS = TRACKING / "sweeps"
RECORD_TYPE, SWEEP_TYPE = "record", "sweep-manifest"
LONGEST_LABEL = 64
_NAMED_ANYWAY = ("seed", "objective.token", "objective.pair_loss", "input.format", "input.negatives")
_NOT_SCORES = ("step", "tokens", "learning_rate", "gradient_norm")

Point = dict[str, float]


@dataclass
class Link:
    """A folder's W&B run: its address, its labels, and how much of it the server has."""

    id: str = field(default_factory=lambda: secrets.token_hex(6))
    project: str = ""
    entity: str = ""
    url: str | None = None
    name: str = ""
    group: str = ""
    job_type: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    sweeps: list[str] = field(default_factory=list)
    # History only grows: the pretraining's points, which name the first sweeps, and then each later block.
    first_sweeps: list[str] = field(default_factory=list)
    later_blocks: list[list[str]] = field(default_factory=list)
    examples: bool = True
    weights: bool = False
    outdated: str = ""  # of a sweep: how the workspace has changed since its runs
    uploaded: str = ""  # a digest of what the server is known to have

    def apply(self, settings: WandbSettings) -> None:
        """Takes on the settings. What was asked for once, with --set, still holds at a later `study sync`."""
        self.examples &= settings.examples > 0
        self.weights |= settings.upload_weights
        entity, project = destination(settings, (self.entity, self.project))
        if (entity, project) != (self.entity, self.project):
            self.entity, self.project, self.url, self.uploaded = entity, project, None, ""

    def as_public(self) -> bytes:
        """The wandb.json that others may see, which holds the address alone."""
        address = {"id": self.id, "project": self.project, "entity": self.entity, "url": self.url}
        return json.dumps({"format_version": FORMAT_VERSION, **address}).encode()

    def renew(self) -> None:
        self.id, self.url, self.uploaded = Link().id, None, ""

    def tag(self, sweeps: Iterable[str]) -> None:
        self.sweeps = list(dict.fromkeys([*self.sweeps, *sweeps]))

    def describe(self, run: PlannedRun, sweeps: Iterable[str]) -> None:
        config = run.config
        self.apply(config.wandb)
        self.tag(sweeps)
        if self.name:
            return
        self.group, self.first_sweeps = arm_label(run), self.sweeps
        self.name = f"{self.group} seed {config.seed}"
        self.job_type = (
            "pretrain" if config.train.tokens else "checkpoint" if config.model.init else "untrained"
        )
        # The record's settings name data by content, so no path of this machine is among them.
        self.config = {key: value for key, value in run.pretrain.settings.items() if value is not None}
        self.config |= {"arm": self.group, "scale": config.scale, "run": run.folder.name}
        if config.train.tokens:
            self.config["objective.pair"] = config.objective.pair


def read_link(folder: Path) -> Link:
    if not (folder / LINK_FILE).exists():
        return Link()
    stored = read_json(folder / LINK_FILE)
    return Link(**{each.name: stored[each.name] for each in dataclasses.fields(Link) if each.name in stored})


@contextmanager
def editing_link(folder: Path) -> Iterator[Link]:
    """Reads a folder's link and saves any change, under a lock, since a job and its uploader both edit it."""
    (folder / "wandb").mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "wandb" / "link.lock"):
        link = read_link(folder)
        before = dataclasses.asdict(link)
        yield link
        if (now := dataclasses.asdict(link)) != before:
            write_json(folder / LINK_FILE, {"format_version": FORMAT_VERSION, **now}, indent=1)


def arm_label(run: PlannedRun) -> str:
    """A run's group: its objective, the unusual settings that fit, and a hash of all but the seed."""
    config, usual = run.config, canonical(resolve({"scale": run.config.scale}))
    pair = pair_objective(config)
    unsaid = {*_NAMED_ANYWAY, "model.init", *(required_by(pair) if pair else ())}
    if not config.train.tokens:
        unsaid.add("train.tokens")
    values = {"corpus.topic_strength": config.corpus.topic_strength} | canonical(config)
    unusual = [
        f"{key.split('.')[-1]}={values[key]}"
        for key in sorted(values, key=lambda key: not (key.startswith("corpus.") or is_components_own(key)))
        if key not in unsaid and values[key] is not None and _usual(key, usual) not in (None, values[key])
    ]
    words = [_objective_words(config), *unusual]
    if PLANTED in map(str.strip, config.corpus.named):
        words.insert(0, "generated:")
    suffix = identity({**run.pretrain.settings, "seed": None})[:6]
    # Between words, since a cut would turn 0.25 into 0.2.
    lines = textwrap.wrap(" ".join(words), LONGEST_LABEL - len(suffix) - 1, break_on_hyphens=False)
    return f"{lines[0]} {suffix}"


def _usual(key: str, usual: dict[str, Any]) -> Any:
    field = field_of(key)
    return usual.get(key, field and field.default)


def _objective_words(config: Config) -> str:
    if not config.train.tokens:
        return f"{Path(config.model.init).name} as it came" if config.model.init else "no pretraining"
    objective = config.objective.token
    if config.objective.pair != NONE:
        objective += f"+{config.objective.pair}"
    negatives, pair = canonical(config)["input.negatives"], pair_objective(config)
    if negatives in (None, InputSettings.negatives) or (pair and pair.declared.negatives is not None):
        return f"{objective} {config.input.format}"
    return f"{objective} {config.input.format} {'true pairs' if negatives == NONE else negatives}"


@dataclass
class Content:
    """Everything that is sent to one W&B run."""

    artifact: str
    artifact_type: str
    files: dict[str, bytes]  # by their path under the folder of records
    history: list[Point] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    weights: Path | None = None
    failed: bool = False


def sweep_key(sweep: str) -> str:
    """The prefix of a sweep's own metrics, since a workspace cannot filter one section's runs."""
    return file_name(sweep).replace(".", "-")


def content_of(folder: Path, link: Link) -> Content:
    return _sweep_content(folder, link) if folder.parent == SWEEP_FOLDERS else _run_content(folder, link)


def content_digest(folder: Path, link: Link) -> str:
    """A hash that changes whenever there is more to send. It is cheap, as each sweep asks it of every run."""
    if folder.parent == SWEEP_FOLDERS:
        file = _manifest_file(folder)
        return digest(
            [link.id, link.outdated, read_json(file), _stamps(map(Path, read_manifest(file).paths))]
        )
    files = _record_files(folder) + ([] if is_finished(folder / PRETRAIN_RECORD) else [folder / POINTS])
    return digest([link.id, link.sweeps, link.weights, _stamps(files)])


def note_new_blocks(folder: Path) -> Link:
    """Once the pretraining is over, give each new fine-tuning and sweep its place in the history."""
    with editing_link(folder) as link:
        if is_finished(folder / PRETRAIN_RECORD):
            blocks = [["sweep", name] for name in link.sweeps if name not in link.first_sweeps]
            blocks += [
                ["task", path.name] for path in sorted(folder.glob("task-*.json")) if is_finished(path)
            ]
            link.later_blocks += [block for block in blocks if block not in link.later_blocks]
    return link


def pretraining_points(folder: Path) -> list[Point]:
    if is_finished(folder / PRETRAIN_RECORD):
        return read_record(folder / PRETRAIN_RECORD).curves
    lines = (folder / POINTS).read_text().splitlines() if (folder / POINTS).exists() else []
    return [json.loads(line) for line in lines]


def save_points(folder: Path, points: Iterable[Point]) -> None:
    write_bytes(folder / POINTS, "".join(f"{json.dumps(point)}\n" for point in points).encode())


def scores_in(point: Point) -> list[str]:
    """The names of a point's losses and accuracies."""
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
        files[f"runs/{folder.name}/{LINK_FILE}"] = link.as_public()
    examples = read_json(folder / EXAMPLES)["rows"] if (folder / EXAMPLES).exists() else []
    has_weights = is_finished(folder / PRETRAIN_RECORD) and (folder / "model").is_dir()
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
    """Every stage's scores and status. Where one was redone under other settings, the newest counts."""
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


def _sweep_content(folder: Path, link: Link) -> Content:
    """The manifest, with the records that no W&B run carries: shortcuts, and probes of released models."""
    path = _manifest_file(folder)
    manifest = read_manifest(path)
    loose = [
        record
        for record in map(Path, manifest.paths)
        if record.exists() and not read_link(record.parent).name
    ]
    files = {file.as_posix(): file.read_bytes() for file in (path, *loose)}
    if link.outdated and isinstance(manifest, Sweep):
        manifest = dataclasses.replace(manifest, outdated=link.outdated)
        files[path.as_posix()] = json.dumps(as_json(manifest), indent=1).encode()
    tables = {f"{sweep_key(manifest.name)}/comparison": rows} if (rows := _comparison(manifest)) else {}
    return Content(artifact_name("sweep", folder.name), SWEEP_TYPE, files, tables=tables)


def _comparison(manifest: Manifest) -> list[dict[str, Any]]:
    from analysis.results import judge_as_reported

    try:
        return judge_as_reported(manifest).flat_rows() if isinstance(manifest, Sweep) else []
    except StudyError as error:
        return [{"no comparison": str(error)}]


def _manifest_file(folder: Path) -> Path:
    return MANIFESTS / f"{folder.name}.json"


def _record_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if re.fullmatch(RECORD_NAME, path.name))


def _stamps(files: Iterable[Path]) -> list[tuple[str, int]]:
    return [(path.name, path.stat().st_size) for path in files if path.exists()]
