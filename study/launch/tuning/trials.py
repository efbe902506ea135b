"""Carries out one trial. It scores validation data alone: never a test split or a task's reported split."""

import itertools
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import optuna
import torch
from optuna.trial import FrozenTrial, TrialState

from study.config.schema import Config
from study.corpus.prepare import prepare
from study.errors import StudyError
from study.files.atomic import locked
from study.formats.batches import step_count
from study.launch.tuning.search import TUNING, Search
from study.launch.tuning.space import TASK_METRIC
from study.model.loading import LoadedModel, load_run
from study.records import has_weights
from study.runs import plan_run
from study.tasks.finetune import finetune
from study.training.pretrain import fit, save_model, validate
from study.training.progress import CURVE_POINTS, POINTS_BETWEEN_VALIDATIONS, is_validated
from study.training.trainer import Diverged

MODELS = TUNING / "models"
_VALIDATIONS = CURVE_POINTS // POINTS_BETWEEN_VALIDATIONS
log = logging.getLogger(__name__)

OnValidation = Callable[[int, float], None]  # a validation's number, counted from 1, and its score
TrialScores = dict[str, float]


def run_trial(search: Search, trial: FrozenTrial) -> None:
    """Scores a trial and tells its study. After an error that is not the point's fault, it stays open."""
    score, state, scores = None, TrialState.COMPLETE, {}
    try:
        scores = _scores(search, trial)
        score = scores[search.space.metric]
        outcome = f"{search.space.metric} {score:.4g}"
    except optuna.TrialPruned:
        state, outcome = TrialState.PRUNED, "pruned"
    except (Diverged, torch.OutOfMemoryError) as error:
        state, outcome = TrialState.FAIL, f"failed: {error}"
    with search.study() as study:
        optuna.Trial(study, trial._trial_id).set_user_attr("scores", scores)
        study.tell(trial.number, score, state)
    shutil.rmtree(search.trial_folder(trial.number), ignore_errors=True)
    point = ", ".join(f"{key}={value}" for key, value in search.recorded(trial.params).items())
    log.info("%s, trial %d of %d (%s): %s", search.label, trial.number + 1, search.budget, point, outcome)


def _scores(search: Search, trial: FrozenTrial) -> TrialScores:
    """The metric, and the other validation scores, which show what a gain in it costs."""

    def report(validation: int, score: float) -> None:
        if search.report(trial.number, validation, score):
            raise optuna.TrialPruned

    configs = [search.config(trial.params, seed) for seed in search.seeds]
    if search.space.finetunes:
        return _finetuning_scores(configs, report)
    folder, scores = search.trial_folder(trial.number), []
    for index, config in enumerate(configs):
        # Trials are compared along their first seed's curve.
        along = (lambda validation, score: None) if index else report
        scores.append(_pretraining_scores(config, folder / str(config.seed), search.space.metric, along))
    return _means(scores)


def _means(by_seed: list[TrialScores]) -> TrialScores:
    return {name: fmean(scores[name] for scores in by_seed) for name in by_seed[0]}


def _pretraining_scores(config: Config, folder: Path, metric: str, report: OnValidation) -> TrialScores:
    name, corpus, steps = metric.removeprefix("validation_"), prepare(config.corpus), step_count(config)

    def on_point(point: dict[str, float]) -> None:
        """Reports a validation, counted in fifths of the run. A score that it lacks is of recent batches."""
        step, score = int(point["step"]), point.get(metric, point.get(name))
        if is_validated(step, steps) and step < steps and score is not None:
            report(round(_VALIDATIONS * step / steps), score)

    scores = validate(fit(config, corpus, folder, on_point)[0], corpus)
    if name not in scores:
        cause = f"This arm has {', '.join(f'validation_{each}' for each in scores)}."
        if "pair" in name:
            cause = "The validation split has no pairs; raise corpus.held_out."
        raise StudyError(f"there is no {metric}. {cause}")
    return {f"validation_{name}": score for name, score in scores.items()}


def _finetuning_scores(configs: list[Config], report: OnValidation) -> TrialScores:
    """The mean over seeds and tasks, whose validations are counted one after another."""
    settings, counter, scores = configs[0].finetune, itertools.count(1), []
    last = len(configs) * len(settings.tasks) * settings.repeats * settings.validations

    def on_validation(index: int, score: float) -> None:
        if (number := next(counter)) < last:
            report(number, score)

    for config in configs:
        model, by_task = _pretrained(config), {}
        for task in settings.tasks:
            result = finetune(model, config, task, on_validation=on_validation, score_dev=False)
            if result.status == "diverged":
                raise Diverged(f"fine-tuning on {task} diverged")
            by_task[f"{TASK_METRIC}/{task}"] = result.details["validation_score"]
        scores.append({TASK_METRIC: fmean(by_task.values()), **by_task})
    return _means(scores)


def _pretrained(config: Config) -> LoadedModel:
    """The arm's encoder at a tuning seed, which all trials of its fine-tuning share."""
    corpus = prepare(config.corpus)
    folder = MODELS / plan_run(config, corpus).folder.name
    with locked(folder):
        if not has_weights(folder):
            try:
                save_model(fit(config, corpus, folder, lambda point: None)[0], corpus, folder)
            except Diverged as error:
                raise StudyError(f"the pretraining that these trials start from failed: {error}.") from None
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        return load_run(folder)
