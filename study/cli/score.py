"""study score: the task's metrics for a file of predictions."""

import argparse
from collections.abc import Mapping

from analysis.records import Measure
from study.cli.common import Output, add_settings, config_from, table
from study.tasks.catalog import get_task, warn_of_ignored
from study.tasks.classification import Classification
from study.tasks.scoring import measures_of, read_predictions, score_answers
from study.tasks.sources import existing
from study.tasks.splits import load_data, read_split

EXAMPLE = "study score squad1 --gold dev-v1.1.json --predictions predictions.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="sst2, cola, stsb, squad1, race, or any other task")
    parser.add_argument(
        "--gold", metavar="FILE", help="the right answers (default: the split that `study finetune` reports)"
    )
    parser.add_argument("--predictions", metavar="FILE", required=True, help="a JSON object of id to answer")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> Output:
    config = config_from(arguments)
    predictions = existing(arguments.predictions, "--predictions")
    if arguments.gold:
        gold = existing(arguments.gold, "--gold")
        task = get_task(config, arguments.task, gold)
        warn_of_ignored(task, [gold])
        if isinstance(task, Classification) and not task.labels and task.settings.train:
            task.read(existing(task.settings.train, f"tasks.{task.name}.train"), "train")  # for its labels
        split = read_split(task, gold, "dev")
    else:
        data = load_data(config, arguments.task)
        task, split = data.task, data.dev
    answers = read_predictions(predictions, task, split.examples)
    measures = measures_of(task, split, [score_answers(task, split.examples, answers)])
    values = {metric: measure.value for metric, measure in measures.items()}
    return Output(
        f"{task.title}\n{measure_table(measures)}",
        {"task": task.name, "size": len(split.examples), **values},
    )


def measure_table(measures: Mapping[str, Measure]) -> str:
    rows = []
    for metric, measure in measures.items():
        form = "z.4f" if measure.unit == "nats" else "z.2f"
        rows.append((metric, format(measure.value, form), format(measure.trivial, form), f"{measure.size:,}"))
    return table(("metric", "score", "trivial", "examples"), rows)
