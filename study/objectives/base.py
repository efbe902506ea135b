"""What the objectives share: a token loss on the predicted positions, plus an optional pair loss.

The pair loss is the same for NSP and SOP. They differ in their negatives, which the input format supplies.
"""

from abc import ABC, abstractmethod

import pytorch_lightning as lightning
import torch
from torch import Tensor
from torch.nn import functional

from study.config.schema import Config
from study.formats.batches import step_count
from study.formats.examples import Examples
from study.formats.views import View
from study.model.encoder import Block
from study.model.network import Network
from study.model.packed import Packed
from study.model.products import summed_loss
from study.rng import stream_seed
from study.training.data import Batch
from study.training.optimizer import Optimizer, schedule


class Objective(lightning.LightningModule, ABC):
    def __init__(self, network: Network, config: Config) -> None:
        super().__init__()
        self.network, self.config = network, config

    @staticmethod
    @abstractmethod
    def view(examples: Examples) -> View:
        """What the encoder is shown, and who may see whom."""

    def forward(self, packed: Packed, wanted: Tensor | None = None) -> Tensor:
        blocks = [Block(*block) for block in packed.blocks()]
        return self.network.encoder.encode(packed.ids, packed.types, packed.positions, blocks, wanted)

    def training_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        """`sums` holds this part's summed token loss, summed pair loss, and pairs classified correctly."""
        config, network, packed = self.config, self.network, batch.packed
        if config.model.dropout:
            torch.manual_seed(stream_seed(config.seed, f"dropout/{batch.part}", batch.step))
        if network.pair_head is None:
            states = predicted = self(packed, packed.target_slots)
        else:
            states = self(packed)
            predicted = states.index_select(0, packed.target_slots)
        token_loss = summed_loss(network.token_head, predicted, network.words, packed.target_ids)
        loss = token_loss / max(batch.totals["predicted_tokens"], 1)
        pair_loss = correct = torch.zeros_like(token_loss)
        if network.pair_head is not None:
            assert packed.labels is not None
            first = states.index_select(0, packed.first_slots)
            logits = network.pair_head(first, packed.segment_means(states), batch.groups)
            pair_loss = functional.cross_entropy(logits, packed.labels, reduction="sum")
            correct = (logits.argmax(1) == packed.labels).float().sum()
            loss = loss + config.objective.pair_weight * pair_loss / batch.totals["rows"]
        # Lightning averages over accumulation and devices, and these parts have to add up.
        return {"loss": loss * batch.parts, "sums": torch.stack([token_loss, pair_loss, correct]).detach()}

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        self.optimizer.scale_rates(schedule(batch.step, step_count(self.config), self.config.train))

    def configure_optimizers(self) -> Optimizer:
        self.optimizer = Optimizer(self.network, self.config.train)
        return self.optimizer
