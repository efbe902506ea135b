"""`study finetune` trains and scores one model on one task. `study score` scores a file of predictions."""

import argparse
import dataclasses
import json
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from analysis.records import Measure
from study import registry
from study.cli.common import Command, Output, add_settings, config_from, table
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.files.atomic import write_bytes
from study.records import StepResult, find_run
from study.runs import config_for_model, record_task
from study.tasks.base import Example, Task
from study.tasks.catalog import fit_to_encoder, get_task, task_name, warn_of_ignored
from study.tasks.classification import Classification
from study.tasks.finetune import check_task, finetune
from study.tasks.scoring import measures_of, read_predictions, score_answers
from study.tasks.sources import existing
from study.tasks.splits import load_data, read_split
from study.tasks.tagging import Tagging


def _finetune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a transformers folder or a Hub name")
    built_in = ", ".join(registry.built_in(registry.TASK))
    parser.add_argument("--task", required=True, help=f"{built_in}, or one of your own")
    parser.add_argument(
        "--predictions", metavar="FILE", type=Path, help="write the answers here, for `study score`"
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="run code that the model ships")
    add_settings(parser)


def _finetune(arguments: argparse.Namespace) -> Output:
    config = config_for_model(arguments.model, read_params(), read_overrides(arguments.set))
    name = task_name(config, arguments.task)
    if arguments.predictions and arguments.predictions.is_dir():
        raise StudyError(f"--predictions: {arguments.predictions} is a folder; name a file.")
    check_task(config, name)

    from study.training.reloading import load_sound_model

    model = load_sound_model(arguments.model, trust_remote_code=arguments.trust_remote_code)
    if not find_run(arguments.model):
        config = fit_to_encoder(config, name, model.hidden_size, model.trained_length)
    predictions: dict[str, Any] = {}
    started = time.monotonic()
    given = dataclasses.replace(model, name=arguments.model)  # retrieval reads more of its files
    result = finetune(given, config, name, on_validation=_log_validation, on_predictions=predictions.update)
    record = record_task(arguments.model, config, name, result, time.monotonic() - started)
    if arguments.predictions:
        encoding = get_task(config, name).settings.encoding
        # `study score` will read it in the task's encoding, which may lack some characters.
        text = json.dumps(predictions, indent=1, ensure_ascii=bool(encoding))
        write_bytes(arguments.predictions, f"{text}\n".encode(encoding or "utf-8"))
    return _output(model.name, name, result, record)


def _log_validation(index: int, score: float) -> None:
    logging.getLogger(__name__).info(f"Validation {index + 1}: {score:.2f}")


def _output(model: str, task: str, result: StepResult, record: Path) -> Output:
    details = result.details
    measures = {name.partition("/")[2]: measure for name, measure in result.measures.items()}
    primary = result.measures[details["primary"]]
    remark = f", with {details['pooling']} pooling" if "pooling" in details else ""
    remark += ", DIVERGED" if result.status == "diverged" else ""
    cut = f"{details['cut_share']:.1%} of these examples are cut to fit finetune.max_length.\n"
    trained = "As it is, without fine-tuning"
    if details["train_size"]:
        trained = (
            f"Trained on {details['train_size']:,} examples of {details['train_split']}; "
            f"{details['validation_score']:.2f} on the validation slice"
        )
    text = (
        f"{model} on {details['title']}{remark}\n{trained}. Scores on {primary.split}:\n"
        f"{_measure_table(measures)}\n{cut if details['cut_share'] else ''}Record: {record}"
    )
    data = {
        "model": model,
        "task": task,
        "status": result.status,
        **{metric: measure.value for metric, measure in measures.items()},
        "trivial": primary.trivial,
        **{name.lower(): fmean(scores) for name, scores in (primary.shortcuts or {}).items()},
        "split": primary.split,
        "size": len(primary.scores),
        **{key: details[key] for key in ("train_split", "train_size", "validation_score")},
        **{key: details[key] for key in ("cut_share", "repeated_examples", "unlabelled_examples")},
        "record": str(record),
    }
    return Output(text, data)


def _score_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="sst2, cola, stsb, squad1, race, or any other task")
    parser.add_argument(
        "--gold", metavar="FILE", help="the right answers (default: the split that `study finetune` reports)"
    )
    parser.add_argument("--predictions", metavar="FILE", required=True, help="a JSON object of id to answer")
    parser.add_argument(
        "--rows", nargs=2, metavar=("ARM", "SEED"), help="print each example's score, for `study compare`"
    )
    add_settings(parser)


def _score(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    predictions = existing(arguments.predictions, "--predictions")
    if arguments.gold:
        gold = existing(arguments.gold, "--gold")
        task = get_task(config, arguments.task, gold)
        warn_of_ignored(task, [gold])
        if isinstance(task, Classification | Tagging) and not task.labels and task.settings.train:
            task.read(existing(task.settings.train, f"tasks.{task.name}.train"), "train")  # for its labels
        split = read_split(task, gold, "dev")
    else:
        data = load_data(config, arguments.task)
        task, split = data.task, data.dev
    answers = read_predictions(predictions, task, split.examples)
    measures = measures_of(task, split, [score_answers(task, split.examples, answers)])
    if arguments.rows:
        return _rows(arguments.rows, task, split.examples, measures[task.primary])
    values = {metric: measure.value for metric, measure in measures.items()}
    return Output(
        f"{task.title}\n{_measure_table(measures)}",
        {"task": task.name, "size": len(split.examples), **values},
    )


def _rows(labels: Sequence[str], task: Task, examples: Sequence[Example], measure: Measure) -> Output:
    """JSON Lines, so that the output of many runs can be joined."""
    run = {"arm": labels[0], "seed": labels[1], "task": f"{task.name}/{task.primary}"}
    sign = "%" if measure.unit == "points" else ""  # since a whole-set metric's values stray beyond 0 to 100
    rows = [
        run | {"example": example.id, "cluster": example.passage, "score": f"{score:.6f}{sign}"}
        for example, score in zip(examples, measure.scores.tolist(), strict=True)
    ]
    return Output("\n".join(map(json.dumps, rows)), rows)


def _measure_table(measures: Mapping[str, Measure]) -> str:
    rows = []
    for metric, measure in measures.items():
        form = "z.4f" if measure.unit == "nats" else "z.2f"
        values = [measure.value, measure.trivial, *map(fmean, (measure.shortcuts or {}).values())]
        rows.append((metric, *(format(value, form) for value in values), f"{measure.size:,}"))
    return table(("metric", "score", "trivial", *(measure.shortcuts or ()), "examples"), rows)


FINETUNE = Command(
    "study finetune google/bert_uncased_L-2_H-128_A-2 --task rotten-tomatoes", _finetune_arguments, _finetune
)
SCORE = Command(
    "study score squad1 --gold dev-v1.1.json --predictions predictions.json", _score_arguments, _score
)
