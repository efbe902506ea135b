"""Defaults are free to move, so a sweep's manifest notes those that it was launched with, and keeps them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from analysis.absent import ABSENT, goes_without_saying
from analysis.records import parse
from study import registry
from study.config.identity import applying_settings
from study.config.resolve import resolve
from study.config.scales import Defaults, defaults_of
from study.config.schema import FIELDS, Config, values_of
from study.errors import StudyError


def defaults_in_force(scale: str) -> dict[str, Any]:
    """Today's defaults that bear on a result, as JSON for a manifest."""
    own = (entry for kind in registry.KINDS for entry in registry.built_in(kind).values())
    fields = FIELDS | {key: field for entry in own for key, field in entry.fields.items()}
    defaults = defaults_of(scale)
    values = {key: field.default for key, field in fields.items()} | dict(defaults.settings)
    telling = {key: values[key] for key in ABSENT if not goes_without_saying(key, values[key])}
    return dict(json.loads(json.dumps(asdict(replace(defaults, settings=telling)))))


def keeping(noted: Mapping[str, Any], scale: str) -> dict[str, Any]:
    """The layer for `resolve` that restores a manifest's defaults. It is empty if none has moved."""
    if noted == defaults_in_force(scale):
        return {}
    today = defaults_of(scale)
    kept = parse(Defaults, vars(today) | dict(noted), "A manifest", "note of defaults")
    listed = {key: tuple(value) if isinstance(value, list) else value for key, value in kept.settings.items()}
    return {"defaults": replace(kept, settings={**today.settings, **ABSENT, **listed})}


def moved_defaults(given: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The settings whose values come from kept defaults and are not today's, each as (kept, today's)."""
    kept: Defaults | None = given.get("defaults")
    if kept is None:
        return {}
    config = resolve(given)
    try:
        today = resolve({key: value for key, value in given.items() if key != "defaults"})
    except StudyError:  # today's defaults clash with what it sets, so only its own can run
        return {}
    before, now = (applying_settings(each) | _recipes_left_open(each) for each in (config, today))
    return {key: (value, now[key]) for key, value in before.items() if now.get(key, value) != value}


def _recipes_left_open(config: Config) -> dict[str, Any]:
    """What the scale's recipes say for each task, wherever no setting says otherwise."""
    given = values_of(config)
    return {
        f"tasks.{task}.{name}": value
        for task in config.finetune.tasks
        for name, value in {**config.recipes["*"], **config.recipes.get(task, {})}.items()
        if max(given[f"finetune.{name}"], given.get(f"tasks.{task}.{name}", -1)) < 0
    }
