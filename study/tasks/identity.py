"""Everything that defines a fine-tuning, apart from the pretrained model and the seed."""

import dataclasses
from typing import Any

from study.config.schema import Config
from study.tasks.catalog import get_task, locate
from study.tasks.recipe import check_length, recipe_for
from study.tasks.sources import source_digest

_COLUMNS = ("text_column", "pair_column", "label_column", "id_column", "group_column")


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
    return values
