"""Fine-tune a pretrained encoder on a task, and shape the result for its record."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from study.config.schema import Config
from study.records import StepResult
from study.tasks.scoring import MetricScores, answers_at, measures_of, score_answers
from study.tasks.splits import TaskData, load_data

if TYPE_CHECKING:
    from study.model.loading import LoadedModel
    from study.tasks.training import Fitted


def check_task(config: Config, name: str) -> None:
    """Read and check the task's data, so that a bad row is found before any pretraining."""
    load_data(config, name)


def finetune(
    model: "LoadedModel",
    config: Config,
    name: str,
    *,
    on_validation: Callable[[int, float], None] | None = None,
    score_dev: bool = True,
    on_predictions: Callable[[dict[str, str]], None] | None = None,
) -> StepResult:
    """Fine-tune copies of `model`, which stays as it is.

    `on_validation(index, score)` may raise to stop. Without `score_dev` the model never sees the reported
    split and there are no measures. `on_predictions` gets the first repeat's answers by id.
    """
    data = load_data(config, name)
    from study.tasks.training import Finetuner

    finetuner = Finetuner(model, config, data, on_validation)
    repeats = [finetuner.fit(repeat, score_dev) for repeat in range(config.finetune.repeats)]
    measures = {}
    if score_dev:
        measures = measures_of(data.task, data.dev, [_dev_scores(data, fitted) for fitted in repeats])
        if on_predictions:
            ids = [example.id for example in data.dev.examples]
            on_predictions(dict(zip(ids, _dev_answers(repeats[0]), strict=True)))
    return StepResult(
        measures={f"{data.task.name}/{metric}": measure for metric, measure in measures.items()},
        details=_details(data, repeats, score_dev),
        curves=_curves(repeats),
        status="diverged" if any(fitted.diverged for fitted in repeats) else "complete",
    )


def _dev_answers(fitted: "Fitted") -> list[str]:
    assert fitted.guesses is not None
    return answers_at(fitted.guesses, fitted.validation.threshold)


def _dev_scores(data: TaskData, fitted: "Fitted") -> MetricScores:
    """A task that abstains is scored at the validation slice's threshold, and again at BERT's 0."""
    task, examples = data.task, data.dev.examples
    scores = score_answers(task, examples, _dev_answers(fitted))
    if task.abstains and fitted.guesses:
        at_zero = score_answers(task, examples, answers_at(fitted.guesses, 0.0))
        scores[f"{task.primary}-at-zero"] = at_zero[task.primary]
    return scores


def _details(data: TaskData, repeats: Sequence["Fitted"], score_dev: bool) -> dict[str, Any]:
    return {
        "title": data.task.title,
        "primary": f"{data.task.name}/{data.task.primary}",
        "train_split": data.train.name,
        "train_size": len(data.train.examples),
        "validation_size": len(data.validation.examples),
        "validation_score": fmean(fitted.validation.score for fitted in repeats),
        "thresholds": [fitted.validation.threshold for fitted in repeats] if data.task.abstains else None,
        "diverged_repeats": sum(fitted.diverged for fitted in repeats),
        "example_ids": [example.id for example in data.dev.examples] if score_dev else [],
    }


def _curves(repeats: Sequence["Fitted"]) -> list[dict[str, float]]:
    return [point | {"repeat": number} for number, fitted in enumerate(repeats) for point in fitted.curve]
