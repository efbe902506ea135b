"""ELECTRA's replaced-token detection (Clark et al., 2020).

A narrow masked LM, the generator, fills each target with a draw of its own. The encoder reads the result, and
says of every token whether it was replaced. A draw that equals the original counts as original. The generator
shares the encoder's embeddings, learns from its own loss alone, and is no part of the model that is scored.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from study.config.fields import setting
from study.config.schema import Config
from study.formats.examples import Examples
from study.formats.views import View
from study.model.encoder import Encoder, Shape
from study.model.heads import TokenHead
from study.model.network import Network
from study.model.sizes import narrowed
from study.objectives.base import Objective
from study.objectives.losses import Encoded, Loss


class ReplacedTokenDetection(Objective):
    title = "replaced-token detection"
    place = 5
    predicts_tokens = False
    own_losses = True
    needs = ("shares_embeddings",)
    generator_share = "generator_width"
    ignores = ("masking.shares",)
    also_changes = (
        "trains a generator too, whose FLOPs are counted",
        "has a loss at every token",
        "never shows the encoder [MASK]",
    )

    class Settings:
        generator_width: float = setting(
            0.25, "The generator's width over the encoder's.", minimum=0.01, maximum=1
        )
        mask_share: float = setting(
            0.85,
            "Targets that the generator sees as [MASK]; it sees the rest as they are.",
            minimum=0,
            maximum=1,
        )
        detection_weight: float = setting(
            50.0, "Weight of detection beside the generator's loss.", minimum=1e-6
        )

    def __init__(self, network: Network, config: Config) -> None:
        super().__init__(network, config)
        shape = Shape(**narrowed(vars(network.encoder.shape), self.settings.generator_width))
        self.generator, self.generator_head = Encoder(shape), TokenHead(shape)
        for name in ("words", "types", "positions", "norm"):
            setattr(self.generator.embeddings, name, getattr(network.encoder.embeddings, name))
        width = network.encoder.shape.hidden_size
        self.detector = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))

    def shown(self, examples: Examples) -> np.ndarray:
        return examples.is_target & (examples.draw("kept") >= self.settings.mask_share)

    def view(self, examples: Examples) -> View:
        """The generator's input. The encoder's is made from it in `losses`."""
        ids = np.where(examples.is_target & ~self.shown(examples), examples.mask_id, examples.tokens.ids)
        return View(ids, extra={"lots": examples.draw("replacement")[examples.is_target].astype(np.float32)})

    def losses(self, encoded: Encoded) -> dict[str, Loss]:
        packed = encoded.packed
        logits = self.generator_head(packed.through(self.generator, packed.target_slots), self.network.words)
        with torch.no_grad():  # sample by the inverse of the distribution function
            drawn = torch.searchsorted(logits.softmax(1).cumsum(1), packed.extra["lots"][:, None])[:, 0]
            drawn = drawn.clamp(max=logits.shape[1] - 1)
            replaced = torch.zeros_like(packed.ids, dtype=torch.bool)
            replaced[packed.target_slots] = drawn != packed.target_ids
            replaced = replaced[packed.token_slots]
        encoded.show(packed.ids.index_put((packed.target_slots,), drawn))
        scores = self.detector(encoded.states).index_select(0, packed.token_slots)[:, 0].float()
        generation = functional.cross_entropy(logits, packed.target_ids, reduction="sum")
        detection = functional.binary_cross_entropy_with_logits(scores, replaced.float(), reduction="sum")
        return {
            "generator_loss": Loss(generation, "predicted_tokens"),
            "detection_loss": Loss(detection, "tokens", self.settings.detection_weight),
            "detection_accuracy": Loss(((scores > 0) == replaced).sum(), "tokens", weight=0),
        }


OBJECTIVE = ReplacedTokenDetection
