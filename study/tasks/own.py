"""A task that settings alone define. Its file says whether it has pairs, and classes or scores."""

import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from study.config.finetune import TaskSettings
from study.errors import StudyError
from study.tasks.classification import Classification
from study.tasks.regression import Regression, as_number
from study.tasks.sources import PlacedValues, Source, source_digest
from study.tasks.table import TableTask

ROWS_SEEN = 10_000  # every plan looks, since the kind is part of the identity
MOST_GRADES = 10  # as many as half stars give
_PAIR = {"text": ("sentence1", "premise"), "pair": ("sentence2", "hypothesis")}

log = logging.getLogger(__name__)


class OwnClassification(Classification):
    def survey_labels(self, rows: Sequence[PlacedValues], source: Source) -> None:
        numbers = set(_numbers(rows))
        if not self.labels and self.settings.kind == "auto" and len(numbers) > 2:
            log.warning(
                f"{source}: its {len(numbers):,} labels, from {min(numbers):g} to {max(numbers):g}, are "
                f"taken for classes. Set tasks.{self.name}.kind to regression if they are scores, or to "
                "classification if they are not."
            )
        super().survey_labels(rows, source)


class OwnRegression(Regression):
    _said = False

    def survey_labels(self, rows: Sequence[PlacedValues], source: Source) -> None:
        if self.settings.kind == "auto" and not self._said:
            self._said = True
            log.info(
                f"{self.name}: its labels are many different fractions, so it is regression. "
                f"If they name classes, set tasks.{self.name}.kind=classification."
            )
        super().survey_labels(rows, source)


def own_task(name: str, settings: TaskSettings, gold: Path | None = None) -> TableTask:
    if settings.labels and settings.kind == "regression":
        raise StudyError(f"tasks.{name}.labels lists classes, but tasks.{name}.kind is regression. Drop one.")
    path = Path(settings.train).expanduser() if settings.train else gold
    columns, scored = (
        _look(name, settings, path, source_digest(path)) if path and path.exists() else ({}, False)
    )
    regression = settings.kind == "regression" or (settings.kind == "auto" and scored and not settings.labels)
    task = (OwnRegression if regression else OwnClassification)(name, settings)
    task.columns = columns or task.columns
    return task


@functools.cache
def _look(
    name: str, settings: TaskSettings, path: Path, digest: str
) -> tuple[Mapping[str, Sequence[str]], bool]:
    """The columns that the file has, and whether its labels are clearly scores."""
    task = Classification(name, settings)
    if not (settings.text_column or settings.pair_column or _first_rows(task, path, 1)):
        single, task.columns = task.columns, {**task.columns, **_PAIR}
        if not _first_rows(task, path, 1):
            return single, False
    rows = _first_rows(task, path, ROWS_SEEN)
    numbers = set(_numbers(rows))
    many = len(numbers) > min(MOST_GRADES, len(rows) / 2)
    return task.columns, many and not all(number.is_integer() for number in numbers)


def _first_rows(task: TableTask, path: Path, limit: int) -> list[PlacedValues]:
    try:
        return task.first_rows(path, limit)
    except StudyError:  # it is raised again when the whole file is read
        return []


def _numbers(rows: Sequence[PlacedValues]) -> list[float]:
    """The labels, if nearly all are numbers: a stray `n/a` must not turn scores into classes."""
    found = [number for _, values in rows if (number := as_number(values["label"])) is not None]
    return found if len(found) >= 0.8 * len(rows) else []
