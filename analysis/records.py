"""One step's record: its one definition, which the writer and every reader use. See docs/records.md."""

import gzip
import json
import zlib
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    BeforeValidator,
    ConfigDict,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from analysis.errors import NewerFormat, StudyError
from analysis.migrations import migrate

FORMAT_VERSION = 1
GENERATED = "The corpus is generated. It shows a mechanism, and is no evidence about language."
BEST_POSSIBLE = "best-possible"  # on generated text, recorded beside the shortcuts

Status = Literal["complete", "diverged", "failed"]
Numbers = Annotated[Any, PlainValidator(lambda given: given)]  # a list or an array; `Measure` checks it


@dataclass(frozen=True)
class Measure:
    """The score of every evaluation example on one metric; the metric is their mean.

    Its JSON adds that mean as `value`, and the number of examples as `size`.
    """

    scores: Numbers
    clusters: Numbers  # examples from one document or passage share a number
    examples: str = ""  # a hash of the examples, so that two records can be shown to score the same ones
    split: str = "test"  # as it should be printed: "dev", "dev (subset)"
    unit: str = "points"  # points run from 0 to 100
    trivial: FiniteFloat | None = None  # its floor: the score of the best answer that needs no encoder
    title: str = ""
    higher_is_better: bool | None = None  # for points it is, and for nats it is not
    margin: NonNegativeFloat | None = None  # of equivalence, where the sweep has none for its unit
    basis: str = ""  # measures of one name compare only if this is the same
    floor: str = ""  # what scores `trivial`, in words, if that is more than a constant answer
    floor_scores: list[FiniteFloat] | None = None  # on each example, so that a difference from it is paired
    # By name, each example's score by a method such as BM25. An encoder may learn, and yet not beat it.
    shortcuts: dict[str, list[FiniteFloat]] | None = None

    def __post_init__(self) -> None:
        try:
            scores, clusters = np.array(self.scores, np.float64), np.array(self.clusters, np.int64)
        except (TypeError, ValueError, OverflowError):
            scores, clusters = np.zeros(0), np.zeros(0, np.int64)
        if scores.ndim != 1 or not scores.size or not np.isfinite(scores).all():
            raise ValueError("scores and clusters must be lists of finite numbers, one for each example")
        if clusters.shape != scores.shape:
            raise ValueError(f"there are {scores.size} scores and {clusters.size} clusters")
        if self.floor_scores is not None and len(self.floor_scores) != scores.size:
            raise ValueError(f"there are {scores.size} scores and {len(self.floor_scores)} floor_scores")
        if any(len(each) != scores.size for each in (self.shortcuts or {}).values()):
            raise ValueError(f"each of the shortcuts needs {scores.size} scores")
        if self.higher_is_better is None and self.unit not in ("points", "nats"):
            raise ValueError(f"the unit is {self.unit!r}, not points or nats, so it needs higher_is_better")
        vars(self).update(scores=scores, clusters=clusters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Measure) and self.as_json() == other.as_json()

    @cached_property
    def value(self) -> float:
        return float(self.scores.mean())

    @property
    def size(self) -> int:
        return int(self.scores.size)

    def as_json(self) -> dict[str, Any]:
        digits = 4 if self.unit in ("points", "nats") else 8
        scores = [round(score, digits) for score in self.scores.tolist()]
        said = {each.name: getattr(self, each.name) for each in fields(self)[6:]}
        return {
            "value": float(np.mean(scores)),
            "unit": self.unit,
            "split": self.split,
            "size": len(scores),
            "trivial": None if self.trivial is None else float(self.trivial),
            "examples": self.examples,
            **{name: value for name, value in said.items() if value not in (None, "")},
            "scores": [int(score) if score.is_integer() else score for score in scores],
            "clusters": self.clusters.tolist(),
        }


@with_config(ConfigDict(extra="allow"))
class Details(TypedDict, total=False):
    """Facts about a step, without any text from a data set. The fields are those that are read back.

    A pretraining also has `predicted_tokens`, `parameters` (the encoder's), `rows`, `tokens_per_row`,
    `padding_share`, `cross_document_share`, `false_pair_share` (or None) and `cut_sentences`.
    The pair probe has its refitted heads' `fitted_boundaries` and `penalties`, and a task its `example_ids`.
    Minimal pairs have `scored_as`, `ties` and `paradigms`, each with its `pairs`, `accuracy`, `margin` and
    `word_frequency`. `generated` marks planted text.
    """

    error: str
    withdrawn: bool  # it finished, and is now known to be wrong: its status is "failed", and `error` says why
    absent: dict[str, str]  # why a measure does not apply
    pretrained_again: dict[str, float]  # `loss` of the weights that were scored, and `recorded_loss`
    # pretrain
    corpus: str
    steps: NonNegativeInt | None  # in a probe of probe.at, the step at which it was taken
    tokens: NonNegativeInt | None  # really consumed, without padding
    flops: NonNegativeFloat | None
    tokens_per_second: NonNegativeFloat | None
    device: str
    precision: str
    validation: dict[str, float]  # token_loss, and with a pair head pair_loss and pair_accuracy
    init: dict[str, str] | None  # `name` and `trained_on` of the starting checkpoint
    width: int  # the hidden size, where no setting gives it
    started_from: list[str]  # digests of that checkpoint's ancestors and then of itself, equal for copies
    # probe
    model: str
    own_head: str  # a few words on the head, or on why there is none
    trained_on: str
    negatives: dict[str, str]  # the title of each kind
    notes: list[str]  # the kinds that were left out, and why
    text: str  # the name of probe.source
    caveats: list[str]  # what the report must say beside scores on it
    bytes_per_token: float
    cased: bool
    # task
    title: str
    primary: str  # the name of its headline measure
    train_split: str
    train_size: NonNegativeInt | None
    validation_score: float | None  # none for an encoder that is scored as it is
    diverged_repeats: NonNegativeInt | None
    cut_share: float  # of the reported examples, those that lose tokens to the length of a row
    cut_token_share: float
    repeated_examples: NonNegativeInt  # left out, as are the unlabelled
    unlabelled_examples: NonNegativeInt


@dataclass(frozen=True)
class Provenance:
    finished: str = ""  # in UTC
    seconds: float = 0.0
    python: str = ""
    platform: str = ""
    processor: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    commit: str | None = None
    source: str | None = None  # a hash of the package's source


def _point(given: Any) -> Any:
    if isinstance(given, dict) and (lacking := {"step", "tokens"} - given.keys()):
        raise ValueError(f"a point lacks the field '{min(lacking)}'")
    return (
        {key: value for key, value in given.items() if value is not None}
        if isinstance(given, dict)
        else given
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """What one step was asked to do, and the scores that it gave.

    A pretraining's `settings` are those of `study.config.identity.canonical`; None does not apply.
    Its data appears as hashes: `corpus.digest`, `corpus.tokenizer_digest` and, where pairs heed paragraphs,
    `corpus.paragraph_digest`. A step that scores probe.source has that text's, with `probe.source_digest`
    and `probe.max_length`. A plugin is NAME@HASH, and a component's own version appears once it is above 1.
    A run with `train.tokens` 0 is the control without pretraining.
    """

    step: str = ""  # pretrain, probe, task or shortcuts
    name: str = ""
    identity: str = ""
    code: str  # the step's version
    run: str = ""  # the name of its folder
    status: Status
    settings: dict[str, Any]
    # By name, the digests of the starting weights and of the files that plugins read. None if not recorded.
    read: dict[str, str | None] | None = None
    details: Details
    provenance: Provenance
    # A pretraining's points add learning_rate, each named loss, and now and then validation_token_loss.
    curves: list[Annotated[dict[str, int | float], BeforeValidator(_point)]] = field(default_factory=list)
    measures: dict[str, Measure]

    def as_json(self) -> dict[str, Any]:
        measures = {name: measure.as_json() for name, measure in self.measures.items()}
        return {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "provenance": vars(self.provenance),
            "measures": measures,
        }


def read_record(path: Path) -> Record:
    record: Record = parse(Record, read_json(path), stored(path), "record")
    return record


def parse(kind: Any, content: Any, source: object, what: str) -> Any:
    """Validate `content` as a `kind`. A missing or mistyped field becomes a message that names it."""
    try:
        return _adapter(kind).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"])
        if first["type"] == "missing":
            raise StudyError(f"{source}: this {what} lacks the field '{place}'.") from None
        cause = first["msg"].removeprefix("Value error, ")
        given = "" if first["type"] == "value_error" else f", not {first['input']!r:.60}"
        where = f"{place}: " if place else ""
        raise StudyError(f"{source}: not a valid {what}: {where}{cause}{given}.") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def read_json(path: Path) -> dict[str, Any]:
    """Read any of our versioned JSON files, in today's form."""
    content = parse_json(path)
    check_version(path, content)
    return migrate(content)


def parse_json(path: Path) -> Any:
    try:
        return json.loads(stored_bytes(path), parse_constant=_refuse_constant)
    except (ValueError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise StudyError(
            f"{stored(path)} is damaged: not valid JSON: {error}. Restore it, or remove it to redo its step."
        ) from None


def check_version(path: Path, content: Any) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise StudyError(f"{path} is damaged: it has no format_version, so it is not a record or a manifest.")
    if version > FORMAT_VERSION:
        raise NewerFormat(f"{path} has format version {version}, from a newer release. Upgrade to open it.")


def compressed(path: Path) -> Path:
    """Where `study publish` puts a record."""
    return path.with_name(f"{path.name}.gz")


def stored(path: Path) -> Path:
    """The file that holds a record, which may not exist."""
    return path if path.exists() or not compressed(path).exists() else compressed(path)


def stored_bytes(path: Path) -> bytes:
    file = stored(path)
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")
