"""The canonical form of a run's settings, and the hash that names it."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from analysis.absent import FILLED_IN, GOES_WITH, goes_without_saying, parts_of_its_shape
from study import registry
from study.config.micro_batches import is_grouped
from study.config.pretraining import OURS
from study.config.rules import SHAPE_SETTINGS, is_paired, pair_objective
from study.config.schema import FIELDS, Config, component_of, is_components_own, values_of
from study.records import digest

PRETRAINING_SECTIONS = (
    *("input.", "masking.", "objective.", "model.", "train."),
    *("negatives.", "formats.", "optimizers.", "encoders."),
)
_DEFINE_AN_UNTRAINED_RUN = {
    *(*SHAPE_SETTINGS, "model.config", "model.encoder"),
    *("seed", "model.dropout", "model.init", "input.max_length", "train.tokens", "train.cloze_rows"),
}

log = logging.getLogger(__name__)


def components(config: Config) -> list[registry.Entry]:
    """The objectives, format, negatives, optimizer and any plugin's encoder that a pretraining uses."""
    encoder = [] if config.model.encoder == OURS else [registry.get(registry.ENCODER, config.model.encoder)]
    if not config.train.tokens:
        return encoder
    rows, pair = config.input, pair_objective(config)
    used = [registry.get(registry.TOKEN, config.objective.token), registry.get(registry.FORMAT, rows.format)]
    used.append(registry.get(registry.OPTIMIZER, config.train.optimizer))
    if is_paired(rows.format):
        used += [*(registry.get(registry.NEGATIVE, kind) for kind in rows.kinds), *rows.limited_by]
    return list(dict.fromkeys([*used, *filter(None, [pair]), *encoder]))


def scoring_components(config: Config) -> list[registry.Entry]:
    """The probes, their negatives and the tasks that score a run."""
    named = [(registry.NEGATIVE, kind) for kind in config.probe.negatives if config.probe.boundaries]
    named += [(registry.PROBE, name) for name in config.probe.also]
    named += [
        (registry.TASK, name) for name in config.finetune.tasks if name in registry.entries(registry.TASK)
    ]
    return [registry.get(kind, name) for kind, name in named]


def applying_settings(config: Config) -> dict[str, Any]:
    """The values of a run's settings, without those that its format or its components have no use for."""
    pretraining = canonical(config)
    found = {
        key: value
        for key, value in values_of(config).items()
        if not is_components_own(key) and (key not in pretraining or pretraining[key] is not None)
    }
    for entry in scoring_components(config):
        idle = entry.declared.training_only if entry.kind is registry.NEGATIVE else ()
        own = entry.values(config.components)
        found |= {key: value for key, value in own.items() if key.rpartition(".")[2] not in idle}
    return found | {key: value for key, value in pretraining.items() if value is not None}


def unused_settings(given: Iterable[str], configs: Sequence[Config]) -> list[str]:
    """The settings that were given for these very runs, and that apply to none of them."""
    if not any(config.train.tokens for config in configs):
        return []
    used = {key for config in configs for key in applying_settings(config)}
    judged = (key for key in given if is_components_own(key) or key.startswith(PRETRAINING_SECTIONS))
    return [key for key in judged if key not in used]


def warn_of_unused(given: Iterable[str], config: Config) -> None:
    for key in unused_settings(given, [config]):
        log.warning("%s does not apply to this run, so it changes nothing.", key)


def canonical(config: Config) -> dict[str, Any]:
    """What defines the pretraining, apart from its corpus. A setting that does not apply is None.

    `objective.pair` becomes `objective.pair_loss`: false, true for NSP and SOP, which then differ in their
    negatives alone, or the name of any other. `model.size` is left out, since its shape says it all.
    """
    values = {
        k: v for k, v in values_of(config).items() if k in FIELDS and k.startswith(PRETRAINING_SECTIONS)
    }
    rows, pair, paired = config.input, pair_objective(config), is_paired(config.input.format)
    del values["objective.pair"], values["model.size"]
    values["objective.pair_loss"] = pair is not None and (pair.plain or pair.name)
    values["seed"] = config.seed
    for entry in components(config):
        values |= entry.values(config.components)
    negatives = [registry.get(registry.NEGATIVE, kind).declared for kind in rows.kinds]
    controlled = paired and rows.construction == "controlled"
    model = config.model
    has_local_layers = not model.global_every or min(model.global_every, model.layers) > 1
    applies = {
        **dict.fromkeys(
            ("input.negatives", "input.construction", "input.boundaries", "input.segments"), paired
        ),
        "input.paragraphs": controlled,
        "input.length_tries": controlled and not all(each.swaps or each.rearranges for each in negatives),
        "input.sop_fallback": paired and not controlled and any(each.swaps for each in negatives),
        "train.tokens": not (config.train.flops and config.train.tokens),
        "masking.copies": config.masking.schedule == "static",
        "objective.pair_weight": pair,
        "model.pair_head": pair and not pair.declared.has_own_head,
        "train.pair_groups": is_grouped(config.objective.pair, config.model.pair_head),
        "model.window": not model.window or (has_local_layers and model.window < rows.max_length - 1),
        "model.global_every": 0 < model.window < rows.max_length - 1,
        **dict.fromkeys(SHAPE_SETTINGS if model.init or model.config else (), False),
    }
    ignored = tuple(registry.get(registry.TOKEN, config.objective.token).declared.ignores)
    ignored += tuple(registry.get(registry.OPTIMIZER, config.train.optimizer).declared.ignores)
    if model.encoder != OURS:
        ignored += tuple(registry.get(registry.ENCODER, model.encoder).declared.ignores)
    applies |= {key: False for key in values if key.startswith(ignored)}
    applies |= {
        key: False for key, other in GOES_WITH.items() if not (values[other] and applies.get(other, True))
    }
    if not config.train.tokens:
        idle = values.keys() - _DEFINE_AN_UNTRAINED_RUN
        applies |= {key: False for key in idle if not key.startswith("encoders.")}
    return {key: values[key] if applies.get(key, True) else None for key in sorted(values)}


def methods(config: Config, corpus: Any) -> dict[str, Any]:
    """What a pretraining's record says in place of its negatives' own settings, once the corpus is known."""
    return {
        f"{entry.kind.section}.{entry.name}.{name}": value
        for entry in components(config)
        if entry.kind is registry.NEGATIVE and entry.name in config.input.kinds
        for name, value in entry.declared.recorded_on(corpus, entry.settings(config.components)).items()
    }


def identity(settings: Mapping[str, Any]) -> str:
    """A hash of the settings that apply, without those whose absence would mean the same."""
    parts = parts_of_its_shape(settings)
    telling = {
        key: value
        for key, value in settings.items()
        if value not in (None, parts.get(key)) and not _is_implied(key, value)
    }
    return hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()[:12]


def _is_implied(key: str, value: Any) -> bool:
    """Whether a name can do without this value. A plugin's defaults are in the hash of its source."""
    entry = component_of(key) if is_components_own(key) else None
    if entry and entry.is_plugin and key in entry.fields:
        return bool(entry.fields[key].default == (tuple(value) if isinstance(value, list) else value))
    return goes_without_saying(key, value)


def comparison_identity(arms: Iterable[Mapping[str, Any]]) -> str:
    """A hash of the recorded settings of each arm's pretraining, which no seed or new setting changes."""

    def telling(settings: Mapping[str, Any]) -> dict[str, Any]:
        newer = FILLED_IN | parts_of_its_shape(settings) | {"model.global_every": None}
        return {k: value for k, value in settings.items() if k not in newer or value not in (None, newer[k])}

    return digest(telling(settings) | {"seed": None} for settings in arms)
