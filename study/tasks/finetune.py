"""Fine-tune a pretrained encoder on a task, and shape the result for its record."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.records import StepResult
from study.tasks.catalog import hub_commits, recipe_for
from study.tasks.exposure import exposure
from study.tasks.pooling import embedding_for
from study.tasks.retrieval import Retrieval
from study.tasks.rows import Layout, cut_shares
from study.tasks.scoring import LOG_LOSS, MetricScores, answers_at, measures_of, score_answers, trivial_scores
from study.tasks.splits import TaskData, load_data

if TYPE_CHECKING:
    from study.model.loading import LoadedModel
    from study.tasks.training import Fitted


def check_task(config: Config, name: str) -> None:
    """Read and check the task's data, so that a bad row is found before any pretraining."""
    data = load_data(config, name)
    if isinstance(data.task, Retrieval):
        data.task.check_recipe(recipe_for(config, data.task.name), data.train.examples, data.dev.examples)
        if config.model.init:
            embedding_for(config.model.init, data.task.name)
    if data.task.set_metrics:
        trivial_scores(data.task, data.dev.examples)  # a metric may fail on a constant answer


def task_facts(config: Config, name: str, corpus: Corpus) -> dict[str, float]:
    """What a record will say of the task's rows, for an encoder with this corpus's tokenizer."""
    data = load_data(config, name)
    recipe, special = recipe_for(config, data.task.name), corpus.special
    return _facts(data, Layout(corpus.tokenizer, special.cls, special.sep, recipe.max_length, recipe.stride))


def _facts(data: TaskData, layout: Layout) -> dict[str, float]:
    return cut_shares(data.task.encode(data.dev.examples, layout)) | data.left_out


def finetune(
    model: "LoadedModel",
    config: Config,
    name: str,
    *,
    on_validation: Callable[[int, float], None] | None = None,
    score_dev: bool = True,
    on_predictions: Callable[[dict[str, Any]], None] | None = None,
) -> StepResult:
    """Fine-tune copies of `model`, which stays as it is.

    `on_validation(index, score)` may raise to stop. Without `score_dev` the model never sees the reported
    split and there are no measures. `on_predictions` gets the first repeat's answers by id.
    """
    data = load_data(config, name)
    if not (score_dev or data.validation.examples):
        raise StudyError(f"{name} is scored at epochs=0, so it has no validation slice to tune on.")
    from study.tasks.dual_encoder import Searcher
    from study.tasks.training import Finetuner

    kind = Searcher if isinstance(data.task, Retrieval) else Finetuner
    finetuner = kind(model, config, data, on_validation)
    count = config.finetune.repeats if finetuner.recipe.epochs else 1
    repeats = [finetuner.fit(repeat, score_dev) for repeat in range(count)]
    measures, details = {}, _details(data, repeats, score_dev) | _facts(data, finetuner.layout)
    if score_dev:
        measures = measures_of(data.task, data.dev, [_dev_scores(data, fitted) for fitted in repeats])
        if isinstance(data.task, Retrieval):
            trained = data.train.examples if details["train_size"] else []
            details |= exposure(data.task, data.dev.examples, trained, model.name)
            details |= {"pooling": finetuner.recipe.pooling, "prompts": finetuner.layout.prompts._asdict()}
        if on_predictions:
            ids = [example.id for example in data.dev.examples]
            on_predictions(dict(zip(ids, map(data.task.written, _dev_answers(repeats[0])), strict=True)))
    return StepResult(
        measures={f"{data.task.name}/{metric}": measure for metric, measure in measures.items()},
        details=details,
        curves=_curves(repeats),
        status="diverged" if any(fitted.diverged for fitted in repeats) else "complete",
        read=hub_commits(config, name),
    )


def _dev_answers(fitted: "Fitted") -> list[str]:
    assert fitted.guesses is not None
    return answers_at(fitted.guesses, fitted.threshold)


def _dev_scores(data: TaskData, fitted: "Fitted") -> MetricScores:
    """One repeat's scores. A task that abstains is scored at the validated threshold, and at BERT's 0."""
    task, examples = data.task, data.dev.examples
    scores = score_answers(task, examples, _dev_answers(fitted))
    if task.abstains and fitted.guesses:
        at_zero = score_answers(task, examples, answers_at(fitted.guesses, 0.0))
        scores[f"{task.primary}-at-zero"] = at_zero[task.primary]
    if fitted.log_losses:
        scores.setdefault(LOG_LOSS, dict(enumerate(fitted.log_losses)))
    return scores


def _details(data: TaskData, repeats: Sequence["Fitted"], score_dev: bool) -> dict[str, Any]:
    answers = [_dev_answers(fitted) for fitted in repeats] if score_dev else [[]]
    first, *later = ([data.task.recorded(answer) for answer in each] for each in answers)
    validated = [fitted.validation.score for fitted in repeats if fitted.validation]
    return {
        "title": data.task.title,
        "primary": f"{data.task.name}/{data.task.primary}",
        "train_split": data.train.name if validated else "nothing",
        "train_size": len(data.train.examples) if validated else 0,
        "validation_size": len(data.validation.examples),
        "validation_score": fmean(validated) if validated else None,
        "thresholds": [fitted.threshold for fitted in repeats] if data.task.abstains else None,
        "diverged_repeats": sum(fitted.diverged for fitted in repeats),
        "example_ids": [example.id for example in data.dev.examples] if score_dev else [],
        "predictions": first,
        "later_predictions": later,
    }


def _curves(repeats: Sequence["Fitted"]) -> list[dict[str, float]]:
    return [point | {"repeat": number} for number, fitted in enumerate(repeats) for point in fitted.curve]
