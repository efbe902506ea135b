"""What an encoder is. Ours (encoder.py) has these very names; a transformers model and a plugin inherit them.

It needs torch alone, because the export of a plugin's encoder ships this file.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from study.model.encoder import Block, Embeddings, Encoder, Shape

ABILITIES = {
    "causal": "limit which tokens of a row see which",
    "two_streams": "run a query stream beside the tokens",
    "shares_embeddings": "share its embeddings with a generator",
}


class Unable(Exception):
    """An objective has asked for one of the `ABILITIES` of an encoder that lacks it."""


class AnyEncoder(nn.Module):
    """An encoder that gives `states` for one rectangle of rows at a time."""

    causal = False  # it heeds a mask that differs from token to token
    two_streams = False  # it heeds `positions`, and takes rows that end in slots which supply no keys
    token_types = True

    shape: Shape
    source: dict[str, Any]  # JSON from which `network.parts_from` builds it again

    def states(self, ids: Tensor, types: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """Three [rows, length] tensors to [rows, length, hidden size].

        `mask` is bool [rows, 1, length], and false at padding. If the encoder is `causal`, it may also be
        [rows, length, keys]: who may attend to whom.
        """
        raise NotImplementedError("an encoder needs a method `states`")

    @property
    def words(self) -> Tensor:
        """[vocabulary, embedding size], which our token head is tied to."""
        return self.get_parameter("embeddings.words.weight")

    def hidden_matrices(self) -> dict[Tensor, int]:
        """The matrices that Muon takes, each with the number of matrices that are stacked in it."""
        found: dict[Tensor, int] = {}
        for name, module in self.named_modules():
            if isinstance(module, nn.MultiheadAttention):
                found[module.in_proj_weight] = 3
            elif isinstance(module, nn.Linear) and "embeddings" not in name:
                found[module.weight] = 3 if name.endswith("qkv") else 1
        return found

    def forward(self, input_ids: Tensor, token_type_ids: Tensor, attention_mask: Tensor) -> Tensor:
        positions = torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
        return self.states(input_ids, token_type_ids, positions, attention_mask.bool()[:, None])

    def encode(
        self,
        ids: Tensor,
        types: Tensor,
        positions: Tensor,
        blocks: Sequence[Block],
        wanted: Tensor | None = None,
    ) -> Tensor:
        """As `Encoder.encode`: packed [slots] tensors to [slots, hidden size], or to the `wanted` slots'."""
        found, start = [], 0
        for length, mask, _ in blocks:
            slots = slice(start, start := start + len(mask) * length)
            if length == 1:  # filler, which no row is as short as
                found.append(self.words.new_zeros(len(mask), self.shape.hidden_size))
                continue
            for ability, needed in (("two_streams", mask.shape[2] < length), ("causal", mask.shape[1] > 1)):
                if needed and not getattr(self, ability):
                    raise Unable(ability)
            rows = [each[slots].view(-1, length) for each in (ids, types, positions)]
            found.append(self.states(rows[0], rows[1], rows[2], mask).flatten(0, 1))
        states = torch.cat(found)
        return states if wanted is None else states.index_select(0, wanted)


@dataclass(frozen=True)
class Setup:
    """What a plugin's encoder is built from."""

    shape: Shape
    settings: Any  # its own
    draw: Callable[[nn.Module], None] = lambda module: None  # gives our parts the run's first weights


class Plugin(AnyEncoder):
    """What the two bases of a plugin share: the facts of a `registry.Component`."""

    title = ""
    version: ClassVar[int] = 1
    also_changes: ClassVar[tuple[str, ...]] = ()
    ignores: ClassVar[tuple[str, ...]] = ()  # the `model.` settings that change nothing for it

    @classmethod
    def build(cls, setup: Setup) -> Self:
        """The encoder, with every buffer among what is saved. transformers would leave the others unset."""
        kind: Any = cls
        with torch.device("cpu"):
            encoder = kind(setup)
        for module in encoder.modules():
            module._non_persistent_buffers_set.clear()
        return encoder


class OwnEncoder(Plugin):
    """Our embeddings, under layers of your own. Add them in `__init__`, and run them in `states`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.shape, self.settings = setup.shape, setup.settings
        self.embeddings = Embeddings(setup.shape)
        setup.draw(self)


class EditedEncoder(Encoder, Plugin):
    """Our whole Transformer at its first weights. Replace any of its modules in `__init__`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.shape)
        self.settings = setup.settings
        setup.draw(self)


def abilities(encoder: Encoder | AnyEncoder) -> set[str]:
    """Those of the `ABILITIES` that it has."""
    shares = isinstance(getattr(encoder, "embeddings", None), Embeddings)
    has = {"causal": encoder.causal, "two_streams": encoder.two_streams, "shares_embeddings": shares}
    return {name for name in ABILITIES if has[name]}


def encoded_apart(encoder: nn.Module, ids: Tensor, types: Tensor, attended: Tensor) -> Tensor:
    """The states of padded pairs, with each segment encoded as a row of its own."""
    in_first = attended & (types == 0)
    places, lengths = torch.arange(ids.shape[1], device=ids.device), in_first.sum(1, keepdim=True)
    forth, back = (places + lengths) % ids.shape[1], (places - lengths) % ids.shape[1]
    second = encoder(*(each.gather(1, forth) for each in (ids, types, attended & ~in_first)))
    second = second.take_along_dim(back[:, :, None], 1)
    return torch.where(in_first[:, :, None], encoder(ids, types, in_first), second)
