"""study finetune: fine-tune and score one model on one task."""

import argparse
import json
import logging
import time
from pathlib import Path
from typing import Any

from study import registry
from study.cli.common import Output, add_settings
from study.cli.score import measure_table
from study.config.resolve import read_overrides, read_params
from study.errors import StudyError
from study.files.atomic import write_bytes
from study.records import StepResult

EXAMPLE = "study finetune google/bert_uncased_L-2_H-128_A-2 --task rotten-tomatoes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a transformers folder or a Hub name")
    parser.add_argument(
        "--task",
        required=True,
        help=f"{', '.join(registry.built_in(registry.TASK))}, or one of your own",
    )
    parser.add_argument(
        "--predictions", metavar="FILE", type=Path, help="write the answers here, for `study score`"
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="run code that the model ships")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    from study.records import find_run
    from study.runs import config_for_model, record_task
    from study.tasks.catalog import fit_to_encoder, get_task, task_name
    from study.tasks.finetune import check_task, finetune

    config = config_for_model(arguments.model, read_params(), read_overrides(arguments.set))
    name = task_name(config, arguments.task)
    if arguments.predictions and arguments.predictions.is_dir():
        raise StudyError(f"--predictions: {arguments.predictions} is a folder; name a file.")
    check_task(config, name)

    from study.model.loading import load_model

    model = load_model(arguments.model, trust_remote_code=arguments.trust_remote_code)
    if not find_run(arguments.model):
        config = fit_to_encoder(config, name, model.hidden_size, model.trained_length)
    predictions: dict[str, Any] = {}
    started = time.monotonic()
    result = finetune(model, config, name, on_validation=_log_validation, on_predictions=predictions.update)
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
    text = (
        f"{model} on {details['title']}{', DIVERGED' * (result.status == 'diverged')}\n"
        f"Trained on {details['train_size']:,} examples of {details['train_split']}; "
        f"{details['validation_score']:.2f} on the validation slice. Scores on {primary.split}:\n"
        f"{measure_table(measures)}\nRecord: {record}"
    )
    data = {
        "model": model,
        "task": task,
        "status": result.status,
        **{metric: measure.value for metric, measure in measures.items()},
        "trivial": primary.trivial,
        "split": primary.split,
        "size": len(primary.scores),
        **{key: details[key] for key in ("train_split", "train_size", "validation_score")},
        "record": str(record),
    }
    return Output(text, data)
