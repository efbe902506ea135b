"""The one encoder that every arm trains. It needs torch alone, because exports ship this very file.

Tokens travel as one flat [slots, width] tensor, cut into blocks of rows of equal length. Only attention
looks at the blocks, so rows of similar length can share one and little is spent on padding. A row may end in
slots that attend but are never attended to: that is the query stream of permutation LM.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

ROPE_BASE = 10_000.0
STEEPEST_DISTANCE_PENALTY = 0.5


@dataclass(frozen=True)
class Shape:
    vocab_size: int
    layers: int
    hidden_size: int
    heads: int
    ffn_size: int
    embedding_size: int
    max_positions: int
    classic: bool  # BERT's: learned positions and LayerNorm last. Otherwise RoPE, LayerNorm first
    sharing: str = "none"
    dropout: float = 0.0
    gelu: str = "none"  # "tanh" is the approximation that ALBERT's checkpoints use
    norm_eps: float = 1e-12
    always_project: bool = False  # transformers' ALBERT projects even when the two widths are equal

    @property
    def local_heads(self) -> int:
        """Heads with RoPE and a distance penalty. The others ignore position and match words."""
        return 0 if self.classic else (self.heads + 1) // 2


class Block(NamedTuple):
    """Rows that are padded to one length."""

    length: int  # slots in each row; the first `attention_mask.shape[2]` of them supply keys and values
    attention_mask: Tensor  # bool [rows, length or 1, keys]: who may attend to whom


@dataclass
class AttentionInputs:
    """What attention needs of a batch. It is the same in every layer, so it is worked out once."""

    shape: Shape
    sizes: list[tuple[int, int]]  # rows and length of each block
    biases: list[Tensor]  # [rows, heads or 1, length or 1, keys]: the mask, and the distance penalty
    attends: Tensor | None  # [slots, 1]: 0 where a slot may attend to nothing
    rope: Tensor  # complex [slots, head size / 2], for the queries and keys of local heads

    @cached_property
    def qkv_rope(self) -> Tensor:
        """[slots, 3, heads, head size / 2]: `rope`, with ones for the values and for the other heads."""
        factors = self.rope.new_ones(len(self.rope), 3, self.shape.heads, self.rope.shape[1])
        factors[:, :2, : self.shape.local_heads] = self.rope[:, None, None]
        return factors


def attention_for_any_shape() -> AbstractContextManager:
    """Allow every kernel but cuDNN's. Recent GPUs prefer it, but it plans anew for each of our shapes."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def torch_attention(qkv: Tensor, inputs: AttentionInputs, dropout: float) -> Tensor:
    """RoPE, and then torch's attention in each block: [slots, 3, heads, head size] to [slots, width]."""
    if inputs.shape.local_heads:
        pairs = torch.view_as_complex(qkv.float().unflatten(-1, (-1, 2)))
        qkv = torch.view_as_real(pairs * inputs.qkv_rope).flatten(-2).to(qkv.dtype)
    by_block, outputs = qkv.split([rows * length for rows, length in inputs.sizes]), []
    with attention_for_any_shape():
        for block, size, bias in zip(by_block, inputs.sizes, inputs.biases, strict=True):
            query, key, value = (each.transpose(1, 2) for each in block.unflatten(0, size).unbind(2))
            if (keys := bias.shape[-1]) < size[1]:
                key, value = key[:, :, :keys], value[:, :, :keys]
            output = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype), dropout)
            outputs.append(output.transpose(1, 2).reshape(len(block), -1))
    return torch.cat(outputs)


class Embeddings(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.embedding_size
        self.words = nn.Embedding(shape.vocab_size, width)
        self.types = nn.Embedding(2, width)
        self.positions = nn.Embedding(shape.max_positions, width) if shape.classic else None
        self.norm = nn.LayerNorm(width, eps=shape.norm_eps)
        self.dropout = nn.Dropout(shape.dropout)
        projected = shape.always_project or width != shape.hidden_size
        self.projection = nn.Linear(width, shape.hidden_size) if projected else nn.Identity()

    def forward(self, ids: Tensor, types: Tensor, positions: Tensor) -> Tensor:
        summed = self.words(ids) + self.types(types)
        if self.positions is not None:
            summed = summed + self.positions(positions)
        # Under autocast a projection gives bf16, and every residual sum after it would stay so.
        return self.projection(self.dropout(self.norm(summed))).to(summed.dtype)


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.norm_last = shape.heads, shape.classic
        self.qkv = nn.Linear(shape.hidden_size, 3 * shape.hidden_size)
        self.output = nn.Linear(shape.hidden_size, shape.hidden_size)
        self.norm = nn.LayerNorm(shape.hidden_size, eps=shape.norm_eps)
        self.dropout = nn.Dropout(shape.dropout)
        self.kernel = torch_attention  # or any function of the same arguments and result

    def forward(self, states: Tensor, inputs: AttentionInputs) -> Tensor:
        if self.norm_last:
            return self.norm(states + self._attend(states, inputs))
        return states + self._attend(self.norm(states), inputs)

    def _attend(self, states: Tensor, inputs: AttentionInputs) -> Tensor:
        qkv = self.qkv(states).unflatten(1, (3, self.heads, -1))
        attended = self.kernel(qkv, inputs, self.dropout.p if self.training else 0.0)
        if inputs.attends is not None:
            attended = attended * inputs.attends
        return self.dropout(self.output(attended))


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm_last = shape.classic
        self.up = nn.Linear(shape.hidden_size, shape.ffn_size)
        # In a narrow model GELU alone takes a twentieth of a step on a CPU.
        self.activation = nn.GELU(shape.gelu) if shape.classic else nn.ReLU(inplace=True)
        self.down = nn.Linear(shape.ffn_size, shape.hidden_size)
        self.norm = nn.LayerNorm(shape.hidden_size, eps=shape.norm_eps)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, states: Tensor) -> Tensor:
        inputs = states if self.norm_last else self.norm(states)
        update = self.dropout(self.down(self.activation(self.up(inputs))))
        return self.norm(states + update) if self.norm_last else states + update


class Encoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        attentions = 1 if shape.sharing in ("attention", "all") else shape.layers
        feed_forwards = 1 if shape.sharing in ("ffn", "all") else shape.layers
        self.embeddings = Embeddings(shape)
        self.attentions = nn.ModuleList(Attention(shape) for _ in range(attentions))
        self.feed_forwards = nn.ModuleList(FeedForward(shape) for _ in range(feed_forwards))
        self.norm = nn.Identity() if shape.classic else nn.LayerNorm(shape.hidden_size, eps=shape.norm_eps)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The usual padded interface: three [rows, length] tensors to [rows, length, hidden size]."""
        rows, length = input_ids.shape
        positions = torch.arange(length, device=input_ids.device).repeat(rows)
        block = Block(length, attention_mask.bool()[:, None])
        states = self.encode(input_ids.flatten(), token_type_ids.flatten(), positions, [block])
        return states.unflatten(0, (rows, length))

    def encode(
        self,
        ids: Tensor,
        types: Tensor,
        positions: Tensor,
        blocks: Sequence[Block],
        wanted: Tensor | None = None,
    ) -> Tensor:
        """Three [slots] tensors, laid out block after block and row after row, to [slots, hidden size].

        With `wanted`, only those slots are returned, and the others skip the last feed-forward block.
        """
        states = self.embeddings(ids, types, positions)
        inputs = self._attention_inputs(positions, blocks)
        for layer in range(self.shape.layers):
            states = self.attentions[layer % len(self.attentions)](states, inputs)
            if wanted is not None and layer == self.shape.layers - 1:
                states = states.index_select(0, wanted)
            states = self.feed_forwards[layer % len(self.feed_forwards)](states)
        return self.norm(states)

    def _attention_inputs(self, positions: Tensor, blocks: Sequence[Block]) -> AttentionInputs:
        sizes = [(len(block.attention_mask), block.length) for block in blocks]
        by_block = positions.split([rows * length for rows, length in sizes])
        biases, attends = [], []
        for (_, mask), size, block_positions in zip(blocks, sizes, by_block, strict=True):
            # A softmax over nothing is NaN, or spreads over the answer. Let it run, then zero its result.
            sees = mask.view(torch.uint8).amax(-1, keepdim=True).bool()
            bias = torch.where(mask | ~sees, 0.0, -torch.inf)[:, None]
            biases.append(self._with_distance_penalty(bias, block_positions.view(size)))
            attends.append(sees.expand(*size, 1).flatten(0, 1))
        restricted = any(block.attention_mask.shape[1] > 1 for block in blocks)
        rope = self._rope(max(length for _, length in sizes), positions)
        return AttentionInputs(self.shape, sizes, biases, torch.cat(attends) if restricted else None, rope)

    def _with_distance_penalty(self, bias: Tensor, positions: Tensor) -> Tensor:
        """`bias` less each local head's slope times the distance from query to key, as in ALiBi."""
        if self.shape.classic:
            return bias
        heads = torch.arange(self.shape.heads, device=bias.device)
        slopes = STEEPEST_DISTANCE_PENALTY * 0.5**heads * (heads < self.shape.local_heads)
        keys = torch.arange(bias.shape[-1], device=bias.device, dtype=torch.float32)
        # Keys stand in natural order in every row; only query-stream slots have positions of their own.
        queries = keys[None] if len(keys) == positions.shape[1] else positions.float()
        distance = (queries[:, None, :, None] - keys).abs_()
        return torch.addcmul(bias, distance, slopes[:, None, None], value=-1)

    def _rope(self, length: int, positions: Tensor) -> Tensor:
        """Complex [slots, head size / 2]: the rotation of each pair of features at each slot's position."""
        if self.shape.classic:
            return torch.empty(len(positions), 0, device=positions.device)
        half, device = self.shape.hidden_size // self.shape.heads // 2, positions.device
        frequencies = ROPE_BASE ** -(torch.arange(half, device=device) / half)
        angles = torch.arange(length, device=device)[:, None] * frequencies
        return torch.complex(angles.cos(), angles.sin()).index_select(0, positions)
