"""Fine-tunes copies of one pretrained encoder on one task's data."""

import copy
import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import nn

from study.config.schema import Config
from study.formats.randomness import stream, stream_seed
from study.model.loading import LoadedModel
from study.tasks.base import Guess
from study.tasks.heads import TaskModel, predict
from study.tasks.module import Finetuning
from study.tasks.recipe import check_length, recipe_for
from study.tasks.rows import Item, Layout
from study.tasks.scoring import answers_at, best_threshold, score_answers
from study.tasks.splits import TaskData
from study.training.devices import pick_device, tune_process
from study.training.trainer import make_trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    score: float
    threshold: float | None


@dataclass(frozen=True)
class Fitted:
    """One repeat, at its best weights. A diverged one has the best that it reached, or its first."""

    validation: Validation
    guesses: list[Guess] | None  # on the reported split
    curve: list[dict[str, float]]
    diverged: bool


class Finetuner:
    def __init__(
        self,
        pretrained: LoadedModel,
        config: Config,
        data: TaskData,
        on_validation: Callable[[int, float], None] | None,
    ) -> None:
        self.pretrained, self.config, self.data, self.on_validation = pretrained, config, data, on_validation
        self.recipe = recipe = recipe_for(config, data.task.name)
        check_length(data.task.name, recipe.max_length, pretrained.max_positions)
        tune_process(config.runtime.threads)
        special = pretrained.special
        self.layout = Layout(pretrained.tokenizer, special.cls, special.sep, recipe.max_length, recipe.stride)
        self._items = functools.cache(self._encode)
        self._validations: list[Validation] = []

    def fit(self, repeat: int, score_dev: bool) -> Fitted:
        device, earlier = pick_device(self.config), len(self._validations)
        # Layers and dropout draw from torch's global generator, so it is seeded here and put back after.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(stream_seed(self.config.seed, "finetune/head", repeat))
            module = self._module(repeat)
            torch.manual_seed(stream_seed(self.config.seed, "finetune/dropout", repeat))
            make_trainer(self.config, single_device=True, max_epochs=1).fit(module)
        module.model.load_state_dict(module.best_weights)
        model = module.model.to(device)
        seen = self._validations[earlier:] or [self._validate(model)]
        best = max(reversed(seen), key=lambda validation: validation.score)
        if module.diverged:
            logger.warning(
                f"{self.data.task.name}: fine-tuning diverged. Try a lower finetune.learning_rate."
            )
        return Fitted(best, self._guess(model, "dev") if score_dev else None, module.curve, module.diverged)

    def _module(self, repeat: int) -> Finetuning:
        head = self.data.task.head(self.pretrained.hidden_size, self.recipe)
        model = TaskModel(copy.deepcopy(self.pretrained.encoder), head).train().requires_grad_()
        for layer in model.encoder.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = self.recipe.dropout
        return Finetuning(
            model,
            self._items("train"),
            self.recipe,
            pad=self.pretrained.special.pad,
            parts=self.config.runtime.accumulate,
            order=stream(self.config.seed, "finetune/order", repeat),
            validate=self._validate_and_report,
        )

    def _encode(self, split: str) -> Sequence[Item]:
        return self.data.task.encode(getattr(self.data, split).examples, self.layout)

    def _guess(self, model: TaskModel, split: str) -> list[Guess]:
        items = self._items(split)
        logits = predict(model, items, self.pretrained.special.pad, self.recipe.batch_size)
        return self.data.task.decode(getattr(self.data, split).examples, items, logits)

    def _validate(self, model: TaskModel) -> Validation:
        task, examples = self.data.task, self.data.validation.examples
        guesses = self._guess(model, "validation")
        threshold = best_threshold(task, examples, guesses)
        scores = score_answers(task, examples, answers_at(guesses, threshold))
        return Validation(fmean(scores[task.primary].values()), threshold)

    def _validate_and_report(self, model: TaskModel) -> float:
        validation = self._validate(model)
        if self.on_validation:
            self.on_validation(len(self._validations), validation.score)
        self._validations.append(validation)
        return validation.score
