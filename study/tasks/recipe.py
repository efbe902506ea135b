"""The recipe that one task really gets, from its own settings, the general ones and the scale."""

import dataclasses
from typing import Any

from study.config.finetune import UNSET, FinetuneSettings, RecipeSettings, TaskSettings
from study.config.scales import TASK_RECIPES
from study.config.schema import Config
from study.errors import StudyError

_LEAST = {"learning_rate": 1e-12, "batch_size": 1, "epochs": 1e-6, "max_length": 8, "stride": 1}
_RECIPE_WIDTH = {"demo": 64, "small": 64, "base": 768}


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
