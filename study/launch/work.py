"""Whether two runs would do the same work, though their settings differ. Such a factor changes nothing.

Settings that only shape a step's data are judged by that data: a pretraining's batches, or a task's rows.
"""

from collections.abc import Iterator
from typing import Any

from analysis.comparability import differences
from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.batches import Batches, step_count
from study.launch.branches import compared_steps
from study.model.sizes import shape_fields
from study.runs import PlannedRun
from study.tasks.catalog import get_task, recipe_for
from study.tasks.rows import Layout
from study.tasks.splits import load_data

EXAMPLES_AT_ONCE = 256  # the first that differ end the comparison
_SHAPE_THE_BATCHES = ("input.", "masking.", "negatives.", "formats.")
_SHAPE_THE_ROWS = {
    f"finetune.{name}"
    for name in ("max_length", "stride", "train_examples", "validation_examples", "eval_examples")
}

Planned = tuple[PlannedRun, Corpus]


def why_the_same(first: Planned, second: Planned) -> str:
    """In words, why no step of the two would differ. Empty if one may."""
    ours, theirs = first[0], second[0]
    if [step.path for step in ours.steps()] == [step.path for step in theirs.steps()]:
        return "they come to the same data and settings, and so to one run"
    if all(step.is_done() for run in (ours, theirs) for step in run.steps()):
        return ""  # the report compares their scores
    if ours.folder != theirs.folder:
        return _same_pretraining(first, second)
    if (ours.probe, ours.probes, ours.tasks.keys()) != (theirs.probe, theirs.probes, theirs.tasks.keys()):
        return ""
    changed = [name for name, step in ours.tasks.items() if step.path != theirs.tasks[name].path]
    if all(_same_finetuning(name, first, second) for name in changed):
        return (
            f"with either value, {' and '.join(changed)} would be fine-tuned on the same rows in the same way"
        )
    return ""


def _same_pretraining(first: Planned, second: Planned) -> str:
    changed = differences(first[0].pretrain.settings, second[0].pretrain.settings)
    networks = [shape_fields(run.config, 0) for run, _ in (first, second)]
    if changed == ["model.global_every"] and networks[0] == networks[1]:
        return f"the same of the {networks[0]['layers']} layers are global in both"
    in_batches = all(key.startswith(_SHAPE_THE_BATCHES) and key != "input.segments" for key in changed)
    if not changed or not in_batches or not step_count(first[0].config):
        return ""
    steps = compared_steps(first[0].config)
    left, right = (Batches(run.config, corpus) for run, corpus in (first, second))
    if all(_content(left, step) == _content(right, step) for step in steps):
        return f"on this corpus their batches are the same, in each of {len(steps)} steps across the run"
    return ""


def _content(batches: Batches, step: int) -> list[bytes]:
    examples = batches.examples(step, batches.rows(step))
    tokens = examples.tokens
    arrays = (tokens.ids, tokens.types, examples.is_target, examples.masked_ids, examples.labels)
    return [each.tobytes() for each in arrays if each is not None]


def _same_finetuning(name: str, first: Planned, second: Planned) -> bool:
    ours, theirs = (run.tasks[name].settings for run, _ in (first, second))
    changed = {key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)}
    if not changed <= _SHAPE_THE_ROWS | set(get_task(first[0].config, name).ignores):
        return False
    left, right = (_rows(name, run.config, corpus) for run, corpus in (first, second))
    return all(a == b for a, b in zip(left, right, strict=True))


def _rows(name: str, config: Config, corpus: Corpus) -> Iterator[Any]:
    """The sizes of a task's splits, and then their items, a few at a time."""
    data, special = load_data(config, name), corpus.special
    recipe = recipe_for(config, data.task.name)
    layout = Layout(corpus.tokenizer, special.cls, special.sep, recipe.max_length, recipe.stride)
    splits = [split.examples for split in (data.dev, data.validation, data.train)]
    yield [len(examples) for examples in splits]
    for examples in splits:
        for start in range(0, len(examples), EXAMPLES_AT_ONCE):
            items = data.task.encode(examples[start : start + EXAMPLES_AT_ONCE], layout)
            yield [(item.rows, item.target) for item in items]
