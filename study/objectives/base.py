"""What a token objective is. It is the Lightning module of a run, and holds its pair objective, if any.

`targets`, `view` and `shown` work on NumPy arrays, before the encoder. `losses` and `token_logits` work on
tensors, after it. Every module or parameter that an objective sets in `__init__` is trained and saved.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pytorch_lightning as lightning
import torch
from torch import Tensor

from study import registry
from study.config.schema import Config
from study.errors import StudyError
from study.formats.batches import step_count
from study.formats.examples import Examples
from study.formats.views import View
from study.model import sizes
from study.model.cpu_kernels import summed_token_loss
from study.model.heads import TokenHead
from study.model.network import Network
from study.model.optimizer import on_schedule
from study.model.packed import MicroBatch, Packed
from study.objectives.losses import Encoded, Loss
from study.objectives.pair import PairSetup
from study.optimizers.base import optimizer_for
from study.rng import stream_seed


class Objective(registry.Component, lightning.LightningModule):
    predicts_tokens: ClassVar[bool] = True  # if not, the encoder gets no token head and no cloze loss
    causal: ClassVar[bool] = False  # it ends up seeing only the left, so its cloze loss does not compare
    ignores: ClassVar[tuple[str, ...]] = ()  # settings, or sections of them, that change nothing for it
    own_losses: ClassVar[bool] = False  # its `losses` reads more states than `for_token_head`
    needs: ClassVar[tuple[str, ...]] = ()  # of the encoder: `protocol.ABILITIES`, so that a plan can refuse

    # What it costs; a plugin's targets and queries are counted instead. A share is a number, or the name of
    # one of its own settings.
    two_streams: ClassVar[bool] = False  # each target takes a query slot
    dense_share: ClassVar[float | str] = 0.0  # of the steps, those that predict every token
    generator_share: ClassVar[float | str] = 0.0  # of the encoder's width, that of a generator beside it

    def __init__(self, network: Network, config: Config) -> None:
        super().__init__()
        self.network = network
        self._configure(config)
        setup = PairSetup.of(config)
        self.pair = setup.build(network.encoder.shape.hidden_size, network.pair_head) if setup else None
        self.resumed_from_step = 0

    def targets(self, examples: Examples) -> np.ndarray:
        """For each token, whether it is predicted. `view` finds the answer in `examples.is_target`."""
        return examples.is_target

    def view(self, examples: Examples) -> View:
        """What the encoder is shown, and who may see whom."""
        raise StudyError(f"the objective {self.config.objective.token} needs a method `view`.")

    def shown(self, examples: Examples) -> np.ndarray:
        """The targets that it shows on purpose, beyond what `examples.masked_ids` does."""
        return np.zeros_like(examples.is_target)

    def losses(self, encoded: Encoded) -> dict[str, Loss]:
        """Its losses on one micro-batch, by the names of their curves."""
        head, words = self.network.token_head, self.network.words
        states, targets = encoded.for_token_head, encoded.packed.target_ids
        if isinstance(head, TokenHead):
            total = summed_token_loss(head, states, words, targets)
        else:
            total = torch.nn.functional.cross_entropy(head(states, words), targets, reduction="sum")
        return {"token_loss": Loss(total, "predicted_tokens")}

    def token_logits(self, packed: Packed) -> Tensor:
        """[targets, vocabulary]: how it scores a hidden token, for the cloze loss."""
        return self.network.token_head(self(packed, packed.target_slots), self.network.words)

    def forward(self, packed: Packed, wanted: Tensor | None = None) -> Tensor:
        return packed.through(self.network.encoder, wanted)

    def on_train_batch_start(self, batch: MicroBatch, index: int) -> None:
        """Seed torch for this micro-batch, so that dropout and any other draw resume exactly."""
        seed = stream_seed(self.config.seed, f"dropout/{batch.index}", batch.step)
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)

    def training_step(self, batch: MicroBatch, index: int) -> dict[str, Any]:
        """Run the encoder on one micro-batch, and weigh the token and pair losses into `loss`.

        For the curves, `sums` holds each loss's total, and `names` what it is called and is a mean over.
        """
        targets_only = self.pair is None and not self.own_losses
        encoded = Encoded(self, batch.packed, batch.groups, targets_only=targets_only)
        losses = [(name, loss, 1.0) for name, loss in self.losses(encoded).items()]
        if self.pair is not None:
            weight = self.config.objective.pair_weight
            losses += [(name, loss, weight) for name, loss in self.pair.losses(encoded).items()]
        trained = [(weight * each.weight, each) for _, each, weight in losses if each.weight]
        loss = sum(weight * each.total / max(batch.totals[each.per], 1) for weight, each in trained)
        return {
            "loss": loss * batch.count,  # Lightning averages over micro-batches, and these must add up
            "sums": torch.stack([each.total.detach().float() for _, each, _ in losses]),
            "names": [(name, each.per) for name, each, _ in losses],
        }

    def validation_step(self, batch: MicroBatch, index: int) -> None:
        """Log the token objective's own losses. training/evaluation.py scores the cloze set and the pairs."""
        for name, each in self.losses(Encoded(self, batch.packed)).items():
            count = max(batch.totals[each.per], 1)
            self.log(name, each.total * batch.count / count, batch_size=count)

    def configure_optimizers(self) -> Any:
        optimizer = optimizer_for(self, self.config, self.resumed_from_step)
        return on_schedule(optimizer, self.config.train, step_count(self.config), self.resumed_from_step)

    def flops(self, shape: Mapping[str, Any], counts: Mapping[str, float]) -> int:
        """The FLOPs of training it on these counts of tokens, targets and queries."""
        return sizes.objective_flops(self.config, shape, counts, own_losses=self.own_losses)

    @classmethod
    def without_weights(cls, config: Config) -> Self:
        """Enough of an objective to choose and show its targets."""
        sketch = cls.__new__(cls)
        sketch._configure(config)
        return sketch

    def _configure(self, config: Config) -> None:
        self.config = config
        self.settings = registry.get(registry.TOKEN, config.objective.token).settings(config.components)
