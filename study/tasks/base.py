"""What a task is. Reading, encoding and scoring need no torch; only `head` imports it."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from analysis.stats.set_metrics import SetMetric
from study.config.finetune import FinetuneSettings, TaskSettings
from study.errors import StudyError
from study.registry import Component
from study.tasks.rows import Item, Layout
from study.tasks.sources import HubSplit, Source, source_digest

if TYPE_CHECKING:
    from study.tasks.heads import Head

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"


class Misleading(StudyError):
    """Data that can be read, but whose scores would be wrong. So are any that were recorded on it."""


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    place: str  # the file and row, for messages
    texts: tuple[str, ...]
    answers: tuple[str, ...]  # every right answer; none if the question cannot be answered
    passage: str  # examples that share this are one cluster; see `fingerprint`
    document: str = ""  # a larger unit, such as an article, that no split may cut; empty is the passage
    start: int = 0  # of the first answer in an extractive task, in characters


class Excerpt(str):
    """An answer cut from a text. Its record holds the offsets alone."""

    offsets: tuple[int, int]


class Guess(NamedTuple):
    answer: str
    doubt: float = 0.0  # a task that abstains does so when this passes the threshold


def fingerprint(*texts: str) -> str:
    """A hash of texts that ignores their spacing."""
    return hashlib.sha256("\n".join(" ".join(text.split()) for text in texts).encode()).hexdigest()[:16]


class Task(Component, ABC):
    primary = "accuracy"  # the metric that picks weights and heads the tables
    set_metrics: Mapping[str, SetMetric] = {}  # those that are no mean over examples, by name
    score_basis = ""  # in words, if a setting changes what its metrics mean
    abstains = False
    ignores: Sequence[str] = ()  # settings that its head has no use for, such as "finetune.pooling"
    hub: Mapping[str, HubSplit] = {}  # by split: "train" and "dev"
    files: Mapping[str, Sequence[str]] = {}  # by split, the official names without their endings
    folders: Sequence[str] = ()  # other names for its folder under `finetune.data`
    official_sizes: Mapping[str, int] = {}
    shares_name = False  # whether settings may define a task of the user's own under this built-in one's name
    split_names: Mapping[str, str] = {"train": "train", "dev": "dev"}
    unlabelled = 0  # the rows that `read` has left out for want of a gold label

    def __init__(self, name: str, settings: TaskSettings) -> None:
        self.name = name
        self.settings = settings
        self.title = settings.title or self.title or name

    def default_source(self, split: str) -> Source | None:
        """Where a split comes from when no setting says. Without a "dev", training data is held out."""
        return self.hub.get(split)

    def digest(self, source: Source) -> str:
        """A hash of all that is read for a split."""
        return source_digest(source)

    @abstractmethod
    def read(self, source: Source, split: str) -> list[Example]:
        """Every example, checked. The training split is read first.

        A task that opens files itself finds their encoding in `self.settings.encoding`.
        """

    def check(self, train: Sequence[Example], dev: Sequence[Example]) -> None:  # noqa: B027
        """Refuse splits that must not go together."""

    @abstractmethod
    def encode(self, examples: Sequence[Example], layout: Layout) -> Sequence[Item]:
        """One or more items for each example, in order."""

    @abstractmethod
    def head(self, width: int, recipe: FinetuneSettings) -> "Head": ...

    @abstractmethod
    def decode(self, examples: Sequence[Example], items: Sequence[Any], logits: Sequence[Any]) -> list[Guess]:
        """One guess for each example, from one array of logits for each item."""

    def parse_answer(self, given: Any, place: str) -> str:
        """An answer from a file of predictions, as `score` takes it."""
        if not isinstance(given, str):
            raise StudyError(f"{place}: an answer must be text, not {given!r}.")
        return given

    def answer_value(self, answer: str) -> Any:
        """An answer as `set_metrics` take it. If this is a number, the record holds it too."""
        return answer

    def written(self, answer: str) -> Any:
        """An answer as a file of predictions holds it, for `parse_answer` to read back."""
        return answer

    def recorded(self, answer: str) -> Any:
        """An answer as a number or as offsets. Records are shared, and a data set's text may not be."""
        if isinstance(answer, Excerpt):
            return list(answer.offsets) if answer else None
        value = self.answer_value(answer)
        if not (isinstance(value, Real) and math.isfinite(value)):
            return None
        return value if isinstance(value, int) else float(value)

    def constant_answers(self, examples: Sequence[Example]) -> list[str]:
        """What the trivial score tries for every example, beside the commonest right answers."""
        return []

    def shortcuts(self, examples: Sequence[Example]) -> dict[str, list[str]]:
        """By name, the answers of a method that needs no encoder."""
        return {}

    def score(self, example: Example, answer: str) -> dict[str, float]:
        """Each metric that applies to this example, from 0 to 100."""
        return {"accuracy": 100.0 * (answer in example.answers)}
