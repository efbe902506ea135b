"""Fine-tunes copies of one encoder, keeping the weights that score best on the validation slice."""

import copy
import functools
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from study.config.finetune import FinetuneSettings
from study.config.schema import Config, RuntimeSettings
from study.model.loading import LoadedModel
from study.model.optimizer import scheduled_optimizer
from study.rng import stream, stream_seed
from study.tasks.base import Guess
from study.tasks.catalog import check_length, recipe_for
from study.tasks.heads import (
    BATCHES_IN_A_POOL,
    TaskModel,
    collate,
    item_lengths,
    log_losses,
    predict,
    shuffled_batches,
)
from study.tasks.rows import Item, Layout
from study.tasks.scoring import answers_at, best_threshold, primary_score
from study.tasks.splits import TaskData
from study.training.trainer import (
    Diverged,
    StopOnDivergence,
    check_loss,
    make_trainer,
    pick_device,
    tune_process,
)

# LayerNorm keeps many a wrecked run finite, so a mean loss this many times the first one also counts.
_DIVERGED_ABOVE = 5.0

log = logging.getLogger(__name__)


class Finetuning(lightning.LightningModule):
    """One repeat's training. A step's number of micro-batches varies, so it drives the optimizer itself."""

    batches_in_a_pool = BATCHES_IN_A_POOL

    def __init__(
        self,
        model: TaskModel,
        items: Sequence[Item],
        recipe: FinetuneSettings,
        *,
        pad: int,
        runtime: RuntimeSettings,
        order: np.random.Generator,
        validate: Callable[[TaskModel], float],
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.items, self.recipe = model, items, recipe
        self.pad, self.runtime, self.order, self.validate = pad, runtime, order, validate
        self.steps = max(1, round(recipe.epochs * math.ceil(len(items) / recipe.batch_size)))
        self.validated_after = {
            math.ceil(self.steps * number / recipe.validations) for number in range(1, recipe.validations + 1)
        }
        self.curve: list[dict[str, float]] = []
        self.best_score, self.best_weights = -math.inf, self._copy_of_weights()
        self._losses: list[float] = []
        self._tokens = 0

    def train_dataloader(self) -> Any:
        drawn = shuffled_batches(self.items, self.recipe.batch_size, self.order, self.batches_in_a_pool)
        batches: Any = list(itertools.islice(drawn, self.steps))
        return DataLoader(batches, batch_size=None, collate_fn=_Step)

    def configure_optimizers(self) -> Any:
        return scheduled_optimizer(self.model, self.recipe, self.steps)

    def training_step(self, batch: "_Step", index: int) -> dict[str, torch.Tensor]:
        optimizer: Any = self.optimizers()
        scheduler: Any = self.lr_schedulers()
        optimizer.zero_grad()
        size = math.ceil(len(batch.items) / micro_batches_for(batch.items, self.runtime))
        micro_batches = [batch.items[start : start + size] for start in range(0, len(batch.items), size)]
        self._losses.append(self.add_gradients(micro_batches))
        self._tokens += sum(len(row.ids) for item in batch.items for row in item.rows)
        optimizer.step()
        scheduler.step()
        return {"loss": torch.tensor(self._losses[-1])}

    def add_gradients(self, micro_batches: Sequence[Sequence[Item]]) -> float:
        """Run one step's forward and backward passes, and return its loss."""
        losses, size = [], sum(map(len, micro_batches))
        for items in micro_batches:
            batch = collate(items, self.pad, self.device)
            loss = self.model.head.loss(self.model(batch), batch.targets) * (len(items) / size)
            self.manual_backward(loss)
            losses.append(loss.item())
        return sum(losses)

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        """Validate when that is due, and keep the weights if they are the best so far."""
        if index + 1 not in self.validated_after:
            return
        loss = fmean(self._losses[int(self.curve[-1]["step"]) if self.curve else 0 :])
        first = max(self._losses[0], getattr(self.model.head, "untrained_loss", 0.0))
        finite = all(weights.isfinite().all() for weights in self.model.parameters())
        check_loss(loss if finite else math.nan, f"by step {index + 1}", limit=_DIVERGED_ABOVE * first)
        score = self.validate(self.model)
        self.curve.append(
            {"step": index + 1, "tokens": self._tokens, "loss": loss, "validation_score": score}
        )
        if score >= self.best_score:
            self.best_score, self.best_weights = score, self._copy_of_weights()

    def _copy_of_weights(self) -> dict[str, torch.Tensor]:
        return {name: weights.to("cpu", copy=True) for name, weights in self.model.state_dict().items()}


class _Step:
    """A step's items, in a box that Lightning does not search for tensors."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items


def micro_batches_for(items: Sequence[Item], runtime: RuntimeSettings) -> int:
    """How many micro-batches a step takes, by its padded size.

    A `runtime.accumulate` that was derived from `runtime.tokens_per_pass` is about pretraining's steps.
    """
    if not runtime.tokens_per_pass:
        return runtime.accumulate
    padded = int(item_lengths(items).max()) * max(len(item.rows) for item in items)
    return math.ceil(len(items) / max(1, runtime.tokens_per_pass // padded))


@dataclass(frozen=True)
class Validation:
    score: float
    threshold: float | None


@dataclass(frozen=True)
class Fitted:
    """One repeat, at its best weights. A diverged one has the best that it reached, or its first."""

    validation: Validation | None  # none for an encoder that is scored as it is
    guesses: list[Guess] | None  # on the reported split
    log_losses: list[float] | None
    curve: list[dict[str, float]]
    diverged: bool

    @property
    def threshold(self) -> float | None:
        return self.validation.threshold if self.validation else None


class Finetuner:
    """Fine-tunes copies of one pretrained encoder on one task, a repeat at a time."""

    training = Finetuning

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
        """Train one repeat, go back to its best weights and, with `score_dev`, predict the reported split."""
        device, earlier = pick_device(self.config), len(self._validations)
        if not self.recipe.epochs:
            model = self._model().to(device)
            validation = None if score_dev else self._validate(model)
            return Fitted(validation, self._guess(model, "dev")[0] if score_dev else None, None, [], False)
        # Layers and dropout draw from torch's global generator, so it is seeded here and put back after.
        # Arms with one seed share the head's first weights and the order of the batches.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(stream_seed(self.config.seed, "finetune/head", repeat))
            module = self._module(repeat)
            torch.manual_seed(stream_seed(self.config.seed, "finetune/dropout", repeat))
            diverged = self._train(module)
        module.model.load_state_dict(module.best_weights)
        model = module.model.to(device)
        seen = self._validations[earlier:] or [self._validate(model)]
        best = max(reversed(seen), key=lambda validation: validation.score)
        guesses, losses = None, None
        if score_dev:
            guesses, logits = self._guess(model, "dev")
            losses = log_losses(model.head, self._items("dev"), logits, len(guesses))
        return Fitted(best, guesses, losses, module.curve, diverged)

    def _train(self, module: Finetuning) -> bool:
        """Train the module, and say whether it diverged."""
        check = StopOnDivergence(range(module.steps), every=1)
        try:
            make_trainer(self.config, callbacks=[check], max_epochs=1).fit(module)
        except Diverged:
            log.warning(f"{self.data.task.name}: fine-tuning diverged. Try a lower finetune.learning_rate.")
            return True
        return False

    def _model(self) -> TaskModel:
        head = self.data.task.head(self.pretrained.hidden_size, self.recipe)
        return TaskModel(copy.deepcopy(self.pretrained.encoder), head)

    def _module(self, repeat: int) -> Finetuning:
        model = self._model().train().requires_grad_()
        for layer in model.encoder.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = self.recipe.dropout
        return self.training(
            model,
            self._items("train"),
            self.recipe,
            pad=self.pretrained.special.pad,
            runtime=self.config.runtime,
            order=stream(self.config.seed, "finetune/order", repeat),
            validate=self._validate_and_report,
        )

    def _encode(self, split: str) -> Sequence[Item]:
        return self.data.task.encode(getattr(self.data, split).examples, self.layout)

    def _guess(self, model: TaskModel, split: str) -> tuple[list[Guess], list[Any]]:
        items = self._items(split)
        logits = predict(model, items, self.pretrained.special.pad, self.recipe.batch_size)
        return self.data.task.decode(getattr(self.data, split).examples, items, logits), logits

    def _validate(self, model: TaskModel) -> Validation:
        task, examples = self.data.task, self.data.validation.examples
        guesses, _ = self._guess(model, "validation")
        threshold = best_threshold(task, examples, guesses)
        return Validation(primary_score(task, examples, answers_at(guesses, threshold)), threshold)

    def _validate_and_report(self, model: TaskModel) -> float:
        validation = self._validate(model)
        if self.on_validation:
            self.on_validation(len(self._validations), validation.score)
        self._validations.append(validation)
        return validation.score
