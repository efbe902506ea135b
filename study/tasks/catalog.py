"""From a task's name to the task, its sources, the recipe that it really gets, and its identity."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from study import registry
from study.config.fields import spelling
from study.config.finetune import UNSET, FinetuneSettings, RecipeSettings, TaskSettings
from study.config.scales import TASK_RECIPES
from study.config.schema import Config
from study.errors import StudyError, suggestion
from study.tasks.base import Task
from study.tasks.classification import Classification
from study.tasks.own import OwnClassification, OwnRegression, own_task
from study.tasks.regression import Regression
from study.tasks.sources import Source, existing, find_named, source_digest, unusual_encodings
from study.tasks.table import TableTask

_LEAST = {"learning_rate": 1e-12, "batch_size": 1, "epochs": 1e-6, "max_length": 8, "stride": 1}
_RECIPE_WIDTH = {"demo": 64, "small": 64, "base": 768}
_COLUMNS = ("text_column", "pair_column", "label_column", "id_column", "group_column")
# Any other name was free in version 1, so a workspace may hold runs of a task of its own under it.
_FIRST_NAMES = ("sst2", "mnli", "squad1", "squad2", "squad2-resplit", "race", "rotten-tomatoes")

log = logging.getLogger(__name__)


def get_task(config: Config, name: str, gold: Path | None = None) -> Task:
    """A built-in task, a plugin, or one that exists only as settings and a training file, or else `gold`."""
    name = task_name(config, name)
    entry, settings = registry.entries(registry.TASK).get(name), config.tasks.get(name, TaskSettings())
    if entry is None or (_is_later(entry) and _defines_a_task(settings)):
        task: Task = own_task(name, settings, gold)
        if entry and issubclass(entry.load(), Regression) == isinstance(task, Regression):
            task.set_metrics = entry.load().set_metrics
        return task
    task = entry.load()(name, entry.settings(config.components, settings))
    if not isinstance(
        task, {"classification": Classification, "regression": Regression}.get(settings.kind, Task)
    ):
        raise StudyError(
            f"tasks.{name}.kind: {task.title} is no {settings.kind} task, and only the kind of a task that "
            "settings alone define can be chosen."
        )
    return task


def _defines_a_task(settings: TaskSettings) -> bool:
    """A file with the names of its columns stays the user's own task, although its name is now ours too."""
    columns = (settings.text_column, settings.pair_column, settings.label_column)
    return bool(settings.train) and any(column and not column.isdecimal() for column in columns)


def _is_later(entry: registry.Entry | None) -> bool:
    return entry is not None and not entry.is_plugin and entry.name not in _FIRST_NAMES


def _is_later_built_in(config: Config, name: str) -> bool:
    entry, settings = registry.entries(registry.TASK).get(name), config.tasks.get(name, TaskSettings())
    return _is_later(entry) and not _defines_a_task(settings)


def warn_of_ignored(task: Task, sources: Sequence[Source | None]) -> None:
    """Of a built-in task that settings displace, and of settings that it has no use for."""
    if isinstance(task, OwnClassification | OwnRegression) and task.name in registry.built_in(registry.TASK):
        log.info(
            f"tasks.{task.name} names a file and its columns, so it is a task of your own, whose headline "
            f"metric is {task.primary}. For the built-in task, leave the columns unset."
        )
    if type(task).__module__.startswith("study.tasks."):  # a plugin may read any
        ignored = [*_COLUMNS] * (not isinstance(task, TableTask))
        ignored += ["labels"] * (not isinstance(task, Classification))
        ignored += ["encoding"] * (not any(isinstance(source, Path) for source in sources))
        for key in ignored:
            if getattr(task.settings, key):
                log.warning(f"tasks.{task.name}.{key} does not apply to this task, so it changes nothing.")


def task_name(config: Config, given: str) -> str:
    """`SST-2` and `rotten_tomatoes` as the settings spell them."""
    known: dict[str, str] = {}
    entries = registry.entries(registry.TASK)
    for name in [*entries, *config.tasks]:
        if (usual := known.setdefault(_squeezed(name), name)) != name:
            if not (_is_later(entries.get(usual)) and (name in entries or config.tasks[name].train)):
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
    """The task's own setting, else its file under `finetune.data`, else its default."""
    setting = f"tasks.{task.name}.{split}"
    if given := getattr(task.settings, split):
        return existing(given, setting)
    if config.finetune.data and task.files:
        return _in_data_folder(config.finetune.data, task, split)
    source = task.default_source(split)
    if source is None and split == "train":
        raise StudyError(f"{setting} is not set: the task '{task.name}' needs a training file.")
    return source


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
    """`config.finetune` with nothing left unset."""
    recipes = TASK_RECIPES[config.scale]
    ours = name in _FIRST_NAMES or _is_later_built_in(config, name)
    values = recipes["*"] | (recipes.get(name, {}) if ours else {})
    values["max_length"] = min(values["max_length"], config.input.max_length)
    layers = {"finetune": config.finetune, f"tasks.{name}": config.tasks.get(name, TaskSettings())}
    for field in dataclasses.fields(RecipeSettings):
        for section, layer in layers.items():
            value, least = getattr(layer, field.name), _LEAST.get(field.name, 0)
            if value == UNSET:
                continue
            if value < least:
                raise StudyError(f"{section}.{field.name} must be at least {least}, not {value}.")
            values[field.name] = value
        values[field.name] = (int if isinstance(field.default, int) else float)(values[field.name])
    return dataclasses.replace(config.finetune, **values)  # type: ignore[arg-type]


def check_length(name: str, length: int, positions: int | None) -> None:
    if positions is not None and length > positions:
        raise StudyError(
            f"{name}: rows of {length} tokens run past the encoder's {positions} learned positions. "
            f"Set finetune.max_length and tasks.{name}.max_length to {positions} or less."
        )


def fit_to_encoder(config: Config, name: str, width: int, trained_length: int) -> Config:
    """Adapt what is unset to an encoder from elsewhere: the rate that suits width 64 wrecks BERT.

    The exponent joins the small scales' rate at width 64 to the papers' rates at width 768.
    """
    recipe = recipe_for(config, name)
    rate = recipe.learning_rate * (_RECIPE_WIDTH[config.scale] / width) ** 1.6
    fitted: dict[str, Any] = {
        "learning_rate": float(f"{rate:.2g}"),
        "max_length": min(recipe.max_length, trained_length),
    }
    unset = {key: value for key, value in fitted.items() if getattr(config.finetune, key) == UNSET}
    return dataclasses.replace(config, finetune=dataclasses.replace(config.finetune, **unset))


def task_settings(config: Config, name: str) -> dict[str, Any]:
    """The recipe in force under `finetune.`, and the data under `task.`. None does not apply."""
    task = get_task(config, name)
    recipe = recipe_for(config, task.name)
    if config.model.shape == "classic" and not config.model.init:
        check_length(task.name, recipe.max_length, config.input.max_length)
    values = {
        f"finetune.{field}": value
        for field, value in dataclasses.asdict(recipe).items()
        if field not in ("tasks", "data")
    }
    values["task.name"] = task.name
    encodings: set[str] = set()
    for split in ("train", "dev"):
        source = locate(config, task, split)
        encodings |= unusual_encodings(source, task.settings.encoding) if source else set()
        values[f"task.{split}_digest"] = None if source is None else source_digest(source)
    values |= {f"task.{column}": getattr(task.settings, column) or None for column in _COLUMNS}
    values["task.labels"] = list(task.settings.labels) or None
    # These three are None wherever version 1 did the same with the same files.
    values["task.encoding"] = ", ".join(sorted(encodings)) or None
    values["task.kind"] = "regression" if isinstance(task, Regression) else None
    values["task.built_in"] = _is_later_built_in(config, task.name) or None
    entry = registry.entries(registry.TASK).get(task.name)
    return values | (entry.values(config.components) if entry else {})
