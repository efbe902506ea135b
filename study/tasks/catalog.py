"""From a task's name to the task, its sources, the recipe that it really gets, and its identity."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from study import registry
from study.config.fields import spelling
from study.config.finetune import UNSET, FinetuneSettings, RecipeSettings, TaskSettings
from study.config.schema import Config
from study.corpus.hub import recorded
from study.errors import StudyError, suggestion
from study.files.tables import TableRow
from study.starts import width_of
from study.tasks.base import Misleading, Task
from study.tasks.classification import Classification
from study.tasks.regression import Regression, as_number
from study.tasks.retrieval import Retrieval
from study.tasks.sources import HubSplit, Source, existing, find_named, source_digest, unusual_encodings
from study.tasks.table import ROLES, TableTask
from study.tasks.tagged_files import is_tagged
from study.tasks.tagging import Tagging

_LEAST = {"learning_rate": 1e-12, "batch_size": 1, "epochs": 1e-6, "max_length": 8, "stride": 1}
_RECIPE_WIDTH = {"demo": 64, "small": 64, "base": 768}
_COLUMNS = [f"{role}_column" for role in ROLES]
ROWS_SEEN = 10_000  # every plan looks, since the kind is part of the identity
MOST_GRADES = 10  # as many as half stars give
_KINDS: Mapping[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "tagging": Tagging,
    "retrieval": Retrieval,
}
_PAIR = {"text": ("sentence1", "premise"), "pair": ("sentence2", "hypothesis")}

log = logging.getLogger(__name__)


def get_task(config: Config, name: str, gold: Path | None = None) -> Task:
    """A built-in task, a plugin, or one that exists only as settings and a training file, or else `gold`."""
    name = task_name(config, name)
    entry, settings = registry.entries(registry.TASK).get(name), config.tasks.get(name, TaskSettings())
    if entry is None or _is_displaced(config, name):
        task: Task = _own_task(name, settings, gold)
        if entry and _kind_of(entry.load()) == _kind_of(type(task)):
            task.set_metrics = entry.load().set_metrics
        return task
    task = entry.load()(name, entry.settings(config.components, settings))
    if not isinstance(task, _KINDS.get(settings.kind, Task)):
        raise StudyError(
            f"tasks.{name}.kind: {task.title} is no {settings.kind} task, and only the kind of a task that "
            "settings alone define can be chosen."
        )
    return task


def _kind_of(task: type[Task]) -> str | None:
    """The kind that a fine-tuning's name holds. Classification goes without saying."""
    kinds = (kind for kind, base in _KINDS.items() if issubclass(task, base))
    return next((kind for kind in kinds if kind != "classification"), None)


def _shares_name(name: str) -> bool:
    """Whether this is a built-in task whose name a user's own may take."""
    entry = registry.built_in(registry.TASK).get(name)
    return entry is not None and entry.load().shares_name


def _is_displaced(config: Config, name: str) -> bool:
    """Whether a file and its columns' names define a user's own task in a built-in one's place."""
    settings = config.tasks.get(name, TaskSettings())
    columns = (settings.text_column, settings.pair_column, settings.label_column)
    return (
        bool(settings.train) and any(each and not each.isdecimal() for each in columns) and _shares_name(name)
    )


def warn_of_ignored(task: Task, sources: Sequence[Source | None]) -> None:
    """Say so if settings displace a built-in task, or if the task has no use for one of them."""
    entry = registry.entries(registry.TASK).get(task.name)
    if entry and entry.is_plugin:  # which may read any setting
        return
    if entry and isinstance(task, OwnClassification | OwnRegression):
        log.info(
            f"tasks.{task.name} names a file and its columns, so it is a task of your own, whose headline "
            f"metric is {task.primary}. For the built-in task, leave the columns unset."
        )
    applies = dict.fromkeys(_COLUMNS, isinstance(task, TableTask | Tagging)) | {
        "pair_column": isinstance(task, TableTask),
        "labels": isinstance(task, Classification | Tagging),
        "encoding": any(isinstance(source, Path) for source in sources),
    }
    for key in applies:
        if getattr(task.settings, key) and not applies[key]:
            log.warning(f"tasks.{task.name}.{key} does not apply to this task, so it changes nothing.")


def task_name(config: Config, given: str) -> str:
    """The task's name as the settings spell it, from one such as `SST-2` or `rotten_tomatoes`."""
    known: dict[str, str] = {}
    entries = registry.entries(registry.TASK)
    for name in [*entries, *config.tasks]:
        if (usual := known.setdefault(_squeezed(name), name)) != name:
            if not (_shares_name(usual) and (name in entries or config.tasks[name].train)):
                raise StudyError(f"tasks.{name}: write this task's name as '{usual}'.")
            known[_squeezed(name)] = name
    if given in entries:
        return given
    if _squeezed(given) in known:
        return known[_squeezed(given)]
    raise StudyError(
        f"'{given}' is not among the tasks: {', '.join(known.values())}.{suggestion(given, known.values())} "
        f"A task of your own needs tasks.{spelling(given)}.train."
    )


def _squeezed(name: str) -> str:
    return spelling(name).replace("-", "")


def locate(config: Config, task: Task, split: str) -> Source | None:
    """Where a split comes from: its own setting, else `finetune.data`, else the task's default."""
    setting = f"tasks.{task.name}.{split}"
    if given := getattr(task.settings, split):
        return existing(given, setting)
    if config.finetune.data and task.files:
        return _in_data_folder(config.finetune.data, task, split)
    source = task.default_source(split)
    if source is None and split == "train" and not (isinstance(task, Retrieval) and task.settings.dev):
        raise StudyError(f"{setting} is not set: the task '{task.name}' needs a training file.")
    return source


def hub_commits(config: Config, name: str) -> dict[str, str | None]:
    """The commit of each Hub data set that a task reads, which is None until the workspace has pinned one."""
    task = get_task(config, name)
    sources = (locate(config, task, split) for split in ("train", "dev"))
    return {
        each.repository: recorded(each.repository) or None for each in sources if isinstance(each, HubSplit)
    }


def _in_data_folder(given: str, task: Task, split: str) -> Source:
    data = existing(given, "finetune.data")
    folder = find_named(data, [task.name, *task.folders]) if data.is_dir() else None
    found = find_named(folder, task.files[split]) if folder and folder.is_dir() else None
    if found is None:
        raise StudyError(
            f"finetune.data: there is no {(folder or data / task.name) / task.files[split][0]}.* for "
            f"the task '{task.name}'. Put the file there, or set tasks.{task.name}.{split}."
        )
    return found


def recipe_for(config: Config, name: str) -> FinetuneSettings:
    """The task's recipe: `config.finetune` with nothing left unset."""
    particular = {} if _is_displaced(config, name) else config.recipes.get(name, {})
    if name in config.tasks and isinstance(get_task(config, name), Tagging):
        particular = config.recipes.get("kind=tagging", {})
    values = {**config.recipes["*"], **particular}
    values["max_length"] = min(values["max_length"], config.input.max_length)
    if config.finetune.rate_by_width:
        start = config.model.init or config.model.config
        width = max(width_of(start) if start else config.model.hidden_size, min(_RECIPE_WIDTH.values()))
        values["learning_rate"] = _rate_at(width, values["learning_rate"], config)
    own = config.tasks.get(name, TaskSettings())
    layers, limits = {"finetune": config.finetune, f"tasks.{name}": own}, _LEAST
    if own.kind == "retrieval":  # it can score an encoder as it is, and without `train` it must
        limits, values["epochs"] = _LEAST | {"epochs": 0}, values["epochs"] if own.train else 0
    for field in dataclasses.fields(RecipeSettings):
        for section, layer in layers.items():
            value, least = getattr(layer, field.name), limits.get(field.name, 0)
            if value == UNSET:
                continue
            if value < least:
                raise StudyError(f"{section}.{field.name} must be at least {least}, not {value}.")
            values[field.name] = value
        values[field.name] = (int if isinstance(field.default, int) else float)(values[field.name])
    return dataclasses.replace(config.finetune, **values)  # type: ignore[arg-type]


def check_length(name: str, length: int, positions: int | None) -> None:
    """Refuse rows that are longer than an encoder's learned positions."""
    if positions is not None and length > positions:
        raise StudyError(
            f"{name}: rows of {length} tokens run past the encoder's {positions} learned positions. "
            f"Set finetune.max_length and tasks.{name}.max_length to {positions} or less."
        )


def _rate_at(width: int, rate: float, config: Config) -> float:
    """The scale's `rate` for another width, since the one that suits width 64 wrecks BERT.

    The exponent joins the small scales' rate at width 64 to the papers' rates at width 768.
    """
    return float(f"{rate * (_RECIPE_WIDTH[config.scale] / width) ** 1.6:.2g}")


def fit_to_encoder(config: Config, name: str, width: int, trained_length: int) -> Config:
    """Adapt what is unset to an encoder from elsewhere, which `config` does not describe."""
    config = dataclasses.replace(config, finetune=dataclasses.replace(config.finetune, rate_by_width=False))
    recipe = recipe_for(config, name)
    fitted: dict[str, Any] = {
        "learning_rate": _rate_at(width, recipe.learning_rate, config),
        "max_length": min(recipe.max_length, trained_length),
    }
    unset = {key: value for key, value in fitted.items() if getattr(config.finetune, key) == UNSET}
    return dataclasses.replace(config, finetune=dataclasses.replace(config.finetune, **unset))


def task_settings(config: Config, name: str) -> dict[str, Any]:
    """What settings and files say of a fine-tuning: recipe under `finetune.`, data under `task.`."""
    task = get_task(config, name)
    recipe = recipe_for(config, task.name)
    if config.model.positions == "learned" and not (config.model.init or config.model.config):
        check_length(task.name, recipe.max_length, config.input.max_length)
    values = {
        f"finetune.{field}": value
        for field, value in dataclasses.asdict(recipe).items()
        if field not in ("tasks", "data", "rate_by_width")
    }
    values["task.name"] = task.name
    encodings: set[str] = set()
    for split in ("train", "dev"):
        source = locate(config, task, split)
        encodings |= unusual_encodings(source, task.settings.encoding) if source else set()
        values[f"task.{split}_digest"] = None if source is None else task.digest(source)
    values |= {f"task.{column}": getattr(task.settings, column) or None for column in _COLUMNS}
    values["task.labels"] = list(task.settings.labels) or None
    values["task.encoding"] = ", ".join(sorted(encodings)) or None
    values["task.kind"] = _kind_of(type(task))
    values["task.built_in"] = (_shares_name(task.name) and not _is_displaced(config, task.name)) or None
    entry = registry.entries(registry.TASK).get(task.name)
    return values | (entry.values(config.components) if entry else {})


# A task that settings alone define


class OwnClassification(Classification):
    def survey_labels(self, rows: Sequence[TableRow], source: Source) -> None:
        numbers, is_first = set(_numbers(rows)), not self.labels
        super().survey_labels(rows, source)
        if is_first and self.settings.kind == "auto" and len(numbers) > 2:
            found = f"{source}: its {len(numbers):,} labels, from {min(numbers):g} to {max(numbers):g},"
            advice = f"Set tasks.{self.name}.kind to regression if they are scores"
            are_numbered = min(numbers) in (0, 1) and max(numbers) - min(numbers) == len(numbers) - 1
            if len(numbers) > MOST_GRADES and not are_numbered:
                raise Misleading(f"{found} may be classes or scores. {advice}, or else to classification.")
            log.info(f"{found} are taken for classes. {advice}.")


class OwnRegression(Regression):
    _said = False

    def survey_labels(self, rows: Sequence[TableRow], source: Source) -> None:
        if self.settings.kind == "auto" and not self._said:
            self._said = True
            log.info(
                f"{self.name}: its labels are many different fractions, so it is regression. "
                f"If they name classes, set tasks.{self.name}.kind=classification."
            )
        super().survey_labels(rows, source)


def _own_task(name: str, settings: TaskSettings, gold: Path | None = None) -> Task:
    """Make a task from settings. Its file says whether it has pairs, and classes, scores or tags."""
    if settings.labels and settings.kind == "regression":
        raise StudyError(f"tasks.{name}.labels lists classes, but tasks.{name}.kind is regression. Drop one.")
    path = Path(settings.train).expanduser() if settings.train else gold
    kind, columns = settings.kind, None
    if path and path.exists() and kind not in ("tagging", "retrieval"):
        columns, found = _look(name, settings, path, source_digest(path))
        kind = found if kind == "auto" else kind
    if kind in ("tagging", "retrieval"):
        return _KINDS[kind](name, settings)
    task = (OwnRegression if kind == "regression" else OwnClassification)(name, settings)
    task.columns = columns or task.columns
    return task


@functools.cache
def _look(
    name: str, settings: TaskSettings, path: Path, digest: str
) -> tuple[Mapping[str, Sequence[str]], str]:
    """The columns that the file has, and the kind of task that it looks like."""
    task = Classification(name, settings)
    if not (settings.text_column or settings.pair_column or _first_rows(task, path, 1)):
        single, task.columns = task.columns, {**task.columns, **_PAIR}
        if not _first_rows(task, path, 1):
            task.columns = single
    rows = _first_rows(task, path, ROWS_SEEN)
    if is_tagged(path, settings, has_classes=bool(rows)):
        return task.columns, "tagging"
    numbers = set(_numbers(rows))
    many = len(numbers) > min(MOST_GRADES, len(rows) / 2)
    scored = many and not (settings.labels or all(map(float.is_integer, numbers)) or _are_listed(rows))
    return task.columns, "regression" if scored else "classification"


def _are_listed(rows: Sequence[TableRow]) -> bool:
    """Whether `3,17` is two classes: most rows have a whole number, and others mostly join such numbers."""
    cells = [values["label"] for _, values in rows]
    lone = {cell for cell in cells if cell.isdecimal()}
    joined = [set(cell.split(",")) <= lone for cell in cells if cell not in lone and cell[-2:] != ",5"]
    return len(cells) > 2 * len(joined) and sum(joined) > 0.8 * len(joined)


def _first_rows(task: TableTask, path: Path, limit: int) -> list[TableRow]:
    try:
        return task.first_rows(path, limit)
    except StudyError:  # it is raised again when the whole file is read
        return []


def _numbers(rows: Sequence[TableRow]) -> list[float]:
    """The labels, if nearly all are numbers: a stray `n/a` must not turn scores into classes."""
    found = [number for _, values in rows if (number := as_number(values["label"])) is not None]
    return found if len(found) >= 0.8 * sum(bool(values["label"]) for _, values in rows) else []
