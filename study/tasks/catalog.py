"""From a task's name to the task, its sources, the recipe that it really gets, and its identity."""

import dataclasses
from typing import Any

from study import registry
from study.config.fields import spelling
from study.config.finetune import UNSET, FinetuneSettings, RecipeSettings, TaskSettings
from study.config.scales import TASK_RECIPES
from study.config.schema import Config
from study.errors import StudyError, suggestion
from study.tasks.base import Task
from study.tasks.classification import Classification
from study.tasks.sources import Source, existing, find_named, source_digest

_LEAST = {"learning_rate": 1e-12, "batch_size": 1, "epochs": 1e-6, "max_length": 8, "stride": 1}
_RECIPE_WIDTH = {"demo": 64, "small": 64, "base": 768}
_COLUMNS = ("text_column", "pair_column", "label_column", "id_column", "group_column")


def get_task(config: Config, name: str) -> Task:
    """A built-in task, a plugin, or a classification task that exists only as `tasks.NAME` settings."""
    name = task_name(config, name)
    entry, settings = registry.entries(registry.TASK).get(name), config.tasks.get(name, TaskSettings())
    return (
        entry.load()(name, entry.settings(config.components, settings))
        if entry
        else Classification(name, settings)
    )


def task_name(config: Config, given: str) -> str:
    """`SST-2` and `rotten_tomatoes` as the settings spell them."""
    known: dict[str, str] = {}
    for name in [*registry.entries(registry.TASK), *config.tasks]:
        if (usual := known.setdefault(_squeezed(name), name)) != name:
            raise StudyError(f"tasks.{name}: write this task's name as '{usual}'.")
    if _squeezed(given) in known:
        return known[_squeezed(given)]
    raise StudyError(
        f"'{given}' is not among the tasks: {', '.join(known.values())}.{suggestion(given, known.values())} "
        f"A classification task of your own needs tasks.{spelling(given)}.train."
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
    values = recipes["*"] | recipes.get(name, {})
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
    for split in ("train", "dev"):
        source = locate(config, task, split)
        values[f"task.{split}_digest"] = None if source is None else source_digest(source)
    values |= {f"task.{column}": getattr(task.settings, column) or None for column in _COLUMNS}
    values["task.labels"] = list(task.settings.labels) or None
    entry = registry.entries(registry.TASK).get(task.name)
    return values | (entry.values(config.components) if entry else {})
