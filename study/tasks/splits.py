"""A task's three splits: what is trained on, the validation slice cut from it, and what is reported.

Every choice goes by a hash of the content, so it is the same for each seed, arm, tokenizer and machine.
A reported example that repeats a training one is left out, unless the split is a benchmark's own.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study import registry
from study.config.schema import Config
from study.errors import StudyError
from study.records import digest
from study.tasks.base import Example, Misleading, Task, fingerprint
from study.tasks.catalog import (
    OwnClassification,
    OwnRegression,
    get_task,
    locate,
    recipe_for,
    task_settings,
    warn_of_ignored,
)
from study.tasks.columns import check_one_split
from study.tasks.repeats import repeats
from study.tasks.retrieval import Retrieval
from study.tasks.sources import HubSplit, Source, source_digest
from study.tasks.tagging import Tagging

VALIDATION_SHARE = 0.1
HELD_OUT_SHARE = 0.2
_FEWEST_DOCUMENTS = 10
_KEPT_IN_MEMORY = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskSplit:
    title: str
    examples: Sequence[Example]
    is_subset: bool = False

    @property
    def name(self) -> str:
        return f"{self.title} (subset)" if self.is_subset else self.title


@dataclass(frozen=True)
class TaskData:
    task: Task
    train: TaskSplit
    validation: TaskSplit
    dev: TaskSplit
    repeated: int = 0  # the examples that `dev` lacks, since they repeat training ones

    @property
    def left_out(self) -> dict[str, int]:
        return {"repeated_examples": self.repeated, "unlabelled_examples": self.task.unlabelled}


_loaded: dict[tuple[type, str], TaskData] = {}
_dev_sizes: dict[tuple[str, str], int] = {}


def task_identity(config: Config, name: str) -> dict[str, Any]:
    """What names a fine-tuning: its settings and data, and how many rows were left out. None is unused."""
    settings = task_settings(config, name)
    if _is_a_benchmark(config, get_task(config, name)):
        return settings
    return settings | {f"task.{key}": n for key, n in load_data(config, name).left_out.items() if n}


def _is_a_benchmark(config: Config, task: Task) -> bool:
    """Whether nothing will be left out, as far as is known without reading a large training set."""
    dev = locate(config, task, "dev")
    entry = registry.entries(registry.TASK).get(task.name)
    if isinstance(dev, HubSplit) or entry is None or entry.is_plugin:
        return isinstance(dev, HubSplit)
    if dev is None:
        return locate(config, task, "train") == task.default_source("train")
    if not task.official_sizes:
        return False
    if (key := (task.name, source_digest(dev))) not in _dev_sizes:
        _dev_sizes[key] = len(task.read(dev, "dev"))
    return _dev_sizes[key] == task.official_sizes["dev"]


def load_data(config: Config, name: str) -> TaskData:
    """Read, check and split. The result is kept, so that workers forked later need not read it again."""
    task = get_task(config, name)
    recipe = recipe_for(config, task.name)
    sizes = (recipe.train_examples, recipe.validation_examples, recipe.eval_examples, recipe.epochs > 0)
    data = {
        key: value for key, value in task_settings(config, name).items() if not key.startswith("finetune.")
    }
    key = type(task), digest([data, sizes, task.title, task.settings.encoding, task.settings.kind])
    if key not in _loaded:
        if len(_loaded) >= _KEPT_IN_MEMORY:
            del _loaded[next(iter(_loaded))]
        _loaded[key] = _load(config, task, *sizes)
    return _loaded[key]


def _load(
    config: Config, task: Task, train_size: int, validation_size: int, dev_size: int, trains: bool
) -> TaskData:
    train_source, dev_source = locate(config, task, "train"), locate(config, task, "dev")
    warn_of_ignored(task, [train_source, dev_source])
    if dev_source and not trains:
        nothing = TaskSplit("nothing", [])
        return TaskData(task, nothing, nothing, subset(read_split(task, dev_source, "dev"), dev_size))
    if train_source is None:
        raise StudyError(f"tasks.{task.name}.train is not set. Set it, or else tasks.{task.name}.epochs=0.")
    train = read_split(task, train_source, "train")
    if isinstance(task, OwnClassification | OwnRegression | Tagging) and isinstance(train_source, Path):
        check_one_split(train_source, task.name, task.settings.encoding)
    if dev_source is None:
        rest, held_out = cut_off(train.examples, HELD_OUT_SHARE * len(train.examples), "dev")
        train, dev = replace(train, examples=rest), TaskSplit("held-out", held_out)
    else:
        dev = read_split(task, dev_source, "dev")
    task.check(train.examples, dev.examples)
    is_official = isinstance(dev_source, HubSplit) or len(dev.examples) == task.official_sizes.get("dev")
    if isinstance(task, Retrieval):  # so that it reports the same queries with and without training
        train, is_official = replace(train, examples=task.unreported(train.examples, dev.examples)), True
    unseen = dev.examples if is_official else _without_repeats(train.examples, dev.examples)
    wanted = min(validation_size, VALIDATION_SHARE * len(train.examples))
    rest, validation = cut_off(train.examples, wanted, "validation")
    return TaskData(
        task,
        subset(replace(train, examples=rest), train_size),
        TaskSplit("validation", subset(TaskSplit("", validation), validation_size).examples),
        subset(replace(dev, examples=unseen), dev_size),
        len(dev.examples) - len(unseen),
    )


def _without_repeats(train: Sequence[Example], dev: Sequence[Example]) -> list[Example]:
    repeated = repeats(train, dev)
    if any(repeated):
        found = f"{dev[repeated.index(True)].place}: this repeats a training example, exactly or nearly"
        if all(repeated):
            raise Misleading(f"{found}, as does every reported one. Give texts that training lacks.")
        log.info(f"{found}. Left out {sum(repeated):,} such of the {len(dev):,} reported examples.")
    return [example for example, is_repeat in zip(dev, repeated, strict=True) if not is_repeat]


def read_split(task: Task, source: Source, split: str) -> TaskSplit:
    """A whole split, named as a subset or as unofficial when its size is not the official one."""
    examples = task.read(source, split)
    if not examples:
        raise StudyError(f"{source}: holds no examples.")
    first_with: dict[str, Example] = {}
    for example in examples:
        if first_with.setdefault(example.id, example) is not example:
            raise StudyError(
                f"{example.place}: the id '{example.id}' is also at {first_with[example.id].place}."
            )
    official = task.official_sizes.get(split, len(examples))
    if len(examples) > official:
        return TaskSplit(f"{task.split_names[split]} (unofficial)", examples)
    return TaskSplit(task.split_names[split], examples, is_subset=len(examples) < official)


def cut_off(examples: Sequence[Example], wanted: float, purpose: str) -> tuple[list[Example], list[Example]]:
    """Split off at least `wanted` examples in whole documents, or passages if those are few: (rest, part)."""
    units = [example.document or example.passage for example in examples]
    if len(set(units)) < _FEWEST_DOCUMENTS:
        units = [example.passage for example in examples]
    sizes = Counter(units)
    if len(sizes) < 2:
        raise StudyError(
            f"{examples[0].place}: the training set has too few distinct texts, passages or groups to set "
            f"a {purpose} slice aside."
        )
    chosen, taken = set(), 0
    for unit in sorted(sizes, key=lambda unit: fingerprint(purpose, unit))[:-1]:
        if taken >= wanted:
            break
        chosen.add(unit)
        taken += sizes[unit]
    inside = [example for example, unit in zip(examples, units, strict=True) if unit in chosen]
    return [example for example, unit in zip(examples, units, strict=True) if unit not in chosen], inside


def subset(split: TaskSplit, size: int) -> TaskSplit:
    """A fixed random sample, in the file's order. A larger one holds every smaller one."""
    examples = split.examples
    if not 0 < size < len(examples):
        return split
    ranks = [fingerprint(example.passage, *(text[:200] for text in example.texts)) for example in examples]
    kept = sorted(sorted(range(len(examples)), key=ranks.__getitem__)[:size])
    return TaskSplit(split.title, [examples[index] for index in kept], is_subset=True)
