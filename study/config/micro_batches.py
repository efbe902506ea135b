"""In how many micro-batches a device takes its share of a step. The settings call each one a pass.

The GPU's memory plays no part. Their number decides the dropout masks, so a run that resumes on another GPU
must come to the same.
"""

import math
from collections.abc import Mapping
from typing import Any

from study import registry
from study.config.pretraining import NONE, InputSettings
from study.config.schema import Config


def fewest_micro_batches(values: Mapping[str, Any]) -> int:
    """How many keep a device within `runtime.tokens_per_pass`, as far as rows and groups can be split."""
    devices, limit = values["runtime.devices"] * values["runtime.nodes"], values["runtime.tokens_per_pass"]
    tokens = values["train.tokens_per_step"] / devices
    needed = math.ceil(tokens / limit) if limit else 1
    if is_grouped(values["objective.pair"], values["model.pair_head"]):
        groups = max(1, values["train.pair_groups"] // devices)
        return next((count for count in range(needed, groups) if not groups % count), groups)
    rows = rows_in_a_set(values["input.format"], values["input.negatives"])
    return max(1, min(needed, int(tokens // (rows * values["input.max_length"]))))


def is_grouped(pair: str, head: str) -> bool:
    """Whether a micro-batch must hold whole groups of `train.pair_groups`."""
    if pair == NONE:
        return False
    declared = registry.get(registry.PAIR, pair).declared
    return bool(declared.across_rows or (head == "segments" and not declared.has_own_head))


def rows_in_a_set(format_name: str, negatives: str) -> int:
    """The fewest rows in a micro-batch, which needs one of each class."""
    paired = registry.get(registry.FORMAT, format_name).declared.paired
    return max(2, 1 + len(InputSettings(negatives=negatives).kinds)) if paired else 1


def micro_batch_tokens(config: Config) -> int:
    return math.ceil(config.train.tokens_per_step / micro_batches(config))


def out_of_memory_advice(config: Config, *, finetuning: bool = False) -> str:
    """A sentence that names the setting which makes micro-batches smaller."""
    runtime, groups = config.runtime, config.train.pair_groups
    if (
        not finetuning
        and is_grouped(config.objective.pair, config.model.pair_head)
        and groups == micro_batches(config)
    ):
        return (
            f"A pass holds whole groups, so for smaller ones raise train.pair_groups={groups} in every arm."
        )
    if not runtime.tokens_per_pass:
        return f"For smaller passes raise runtime.accumulate={runtime.accumulate}."
    return f"For smaller passes lower runtime.tokens_per_pass={runtime.tokens_per_pass}."


def micro_batches(config: Config) -> int:
    """How many make up one step, over all devices."""
    return config.runtime.devices * config.runtime.nodes * config.runtime.accumulate
