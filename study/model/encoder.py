"""The one encoder that every arm trains. It needs torch alone, because exports ship this very file.

Tokens travel as one flat [slots, width] tensor, cut into blocks of rows of equal length. Only attention
looks at the blocks, so rows of similar length can share one and little is spent on padding. A row may end in
slots that attend but are never attended to: that is the query stream of permutation LM. On a
GPU the tensor holds no padding at all, and attention alone spreads the slots over one block.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

ROPE_BASE = 10_000.0
MODERN_GLOBAL_ROPE_BASE = 160_000.0
STEEPEST_DISTANCE_PENALTY = 0.5


@dataclass(frozen=True)
class Shape:
    vocab_size: int
    layers: int
    hidden_size: int
    heads: int
    ffn_size: int  # the inner width; a gated block has two matrices of it on the way up
    embedding_size: int
    max_positions: int
    classic: bool  # it starts as BERT does, and has BERT's parts where none is named below
    sharing: str = "none"
    dropout: float = 0.0
    gelu: str = "none"  # "tanh" is the approximation that ALBERT's checkpoints use
    norm_eps: float = 1e-12
    always_project: bool = False  # transformers' ALBERT projects even when the two widths are equal
    # The parts of the block, as the `model.` settings of these names describe them.
    ffn: str = ""
    norm: str = "layer"
    norm_position: str = ""
    positions: str = ""
    bias: bool = True
    window: int = 0
    global_every: int = 1
    # The rest of ModernBERT: no token types, no norm before the first attention, and its kind of RoPE.
    modern: bool = False

    def __post_init__(self) -> None:
        usual = ("gelu", "post", "learned") if self.classic else ("relu", "pre", "mixed")
        for name, part in zip(("ffn", "norm_position", "positions"), usual, strict=True):
            object.__setattr__(self, name, getattr(self, name) or part)

    @property
    def longest_row(self) -> int | None:
        """The most tokens that a row may have. Only learned positions set a limit."""
        return self.max_positions if self.positions == "learned" else None

    @property
    def gated(self) -> bool:
        return self.ffn in ("geglu", "swiglu")

    @property
    def rotary_heads(self) -> int:
        """The first so many heads have RoPE. In the mix, the others ignore position and match words."""
        return {"learned": 0, "rotary": self.heads, "mixed": self.local_heads}[self.positions]

    @property
    def local_heads(self) -> int:
        """The heads to which the mix gives RoPE and a distance penalty."""
        return (self.heads + 1) // 2

    def window_at(self, layer: int) -> int:
        """How many tokens to each side a layer sees, or 0 if it sees the whole row."""
        return 0 if self.global_every and layer % self.global_every == 0 else self.window

    def make_norm(self, width: int) -> nn.Module:
        if self.norm == "rms":
            return RMSNorm(width, eps=self.norm_eps)
        return nn.LayerNorm(width, eps=self.norm_eps, bias=self.bias)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        """In float32, which autocast gives to LayerNorm but not to this."""
        return super().forward(x.to(self.weight.dtype))


class Block(NamedTuple):
    """Rows that are padded to one length."""

    length: int  # slots in each row; the first `attention_mask.shape[2]` of them supply keys and values
    attention_mask: Tensor  # bool [rows, length or 1, keys]: who may attend to whom
    # [slots]: each one's place in a batch's only block, if the slots hold no padding. A row of that block may
    # hold several texts, which the mask keeps apart, and its shape is one of few.
    places: Tensor | None = None


@dataclass
class AttentionInputs:
    """What attention needs of a batch. It is worked out once for global layers, and once for local ones."""

    shape: Shape
    sizes: list[tuple[int, int]]  # rows and length of each block
    biases: list[Tensor]  # [rows, heads or 1, length or 1, keys]: the mask, and the distance penalty
    attends: Tensor | None  # [slots, 1]: 0 where a slot may attend to nothing
    rope: Tensor  # complex [slots, head size / 2], for the queries and keys of rotary heads
    places: Tensor | None  # as a `Block`'s

    @cached_property
    def qkv_rope(self) -> Tensor:
        """[slots, 3, heads, head size / 2]: `rope`, with ones for the values and for the other heads."""
        factors = self.rope.new_ones(len(self.rope), 3, self.shape.heads, self.rope.shape[1])
        factors[:, :2, : self.shape.rotary_heads] = self.rope[:, None, None]
        return factors


def attention_for_any_shape() -> AbstractContextManager:
    """Allow every kernel but cuDNN's. Recent GPUs prefer it, but it plans anew for each of our shapes."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def torch_attention(qkv: Tensor, inputs: AttentionInputs, dropout: float) -> Tensor:
    """RoPE, and then torch's attention in each block: [slots, 3, heads, head size] to [slots, width]."""
    if inputs.shape.rotary_heads:
        if inputs.shape.modern:  # ModernBERT pairs feature i with i + size / 2, so make those neighbours
            rotated, values = qkv.split([2, 1], 1)
            qkv = torch.cat([torch.stack(rotated.chunk(2, -1), -1).flatten(-2), values], 1)
        pairs = torch.view_as_complex(qkv.float().unflatten(-1, (-1, 2)))
        qkv = torch.view_as_real(pairs * inputs.qkv_rope).flatten(-2).to(qkv.dtype)
    inputs.biases = [bias.to(qkv.dtype) for bias in inputs.biases]  # the first layer casts them for all
    places, counts = inputs.places, [rows * length for rows, length in inputs.sizes]
    by_block, outputs = qkv.split(counts) if places is None else [spread_out(qkv, places, counts[0])], []
    with attention_for_any_shape() if places is None else nullcontext():
        for block, size, bias in zip(by_block, inputs.sizes, inputs.biases, strict=True):
            query, key, value = (each.transpose(1, 2) for each in block.unflatten(0, size).unbind(2))
            if (keys := bias.shape[-1]) < size[1]:
                key, value = key[:, :, :keys], value[:, :, :keys]
            output = functional.scaled_dot_product_attention(query, key, value, bias, dropout)
            outputs.append(output.transpose(1, 2).reshape(len(block), -1))
    return torch.cat(outputs) if places is None else outputs[0].index_select(0, places)


def spread_out(values: Tensor, places: Tensor, count: int) -> Tensor:
    """[slots, ...] to [count, ...], with zeros wherever no slot has its place."""
    return values.new_zeros(count, *values.shape[1:]).index_copy_(0, places, values)


class Embeddings(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.embedding_size
        self.words = nn.Embedding(shape.vocab_size, width)
        self.types = None if shape.modern else nn.Embedding(2, width)
        self.positions = nn.Embedding(shape.max_positions, width) if shape.positions == "learned" else None
        self.norm = shape.make_norm(width)
        self.dropout = nn.Dropout(shape.dropout)
        projected = shape.always_project or width != shape.hidden_size
        self.projection = nn.Linear(width, shape.hidden_size, shape.bias) if projected else nn.Identity()

    def forward(self, ids: Tensor, types: Tensor, positions: Tensor) -> Tensor:
        summed = self.words(ids)
        if self.types is not None:
            summed = summed + self.types(types)
        if self.positions is not None:
            summed = summed + self.positions(positions)
        # Under autocast a projection gives bf16, and every residual sum after it would stay so.
        return self.projection(self.dropout(self.norm(summed))).to(summed.dtype)


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.norm_last = shape.heads, shape.norm_position == "post"
        self.qkv = nn.Linear(shape.hidden_size, 3 * shape.hidden_size, shape.bias)
        self.output = nn.Linear(shape.hidden_size, shape.hidden_size, shape.bias)
        self.norm = shape.make_norm(shape.hidden_size)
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


class Gated(nn.Module):
    """Activates the first half of the features, and multiplies it by the second."""

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        first, second = features.chunk(2, -1)
        return self.activation(first.contiguous()) * second  # on a CPU, the copy pays for itself


def torch_feed_forward(block: "FeedForward", inputs: Tensor) -> Tensor:
    return block.down(block.activation(block.up(inputs)))


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm_last = shape.norm_position == "post"
        self.up = nn.Linear(shape.hidden_size, (1 + shape.gated) * shape.ffn_size, shape.bias)
        # In a narrow model GELU alone takes a twentieth of a step on a CPU.
        plain = {"relu": nn.ReLU(inplace=True), "swiglu": nn.SiLU()}.get(shape.ffn, nn.GELU(shape.gelu))
        self.activation = Gated(plain) if shape.gated else plain
        self.down = nn.Linear(shape.ffn_size, shape.hidden_size, shape.bias)
        self.norm = shape.make_norm(shape.hidden_size)
        self.dropout = nn.Dropout(shape.dropout)
        self.kernel = torch_feed_forward

    def forward(self, states: Tensor) -> Tensor:
        inputs = states if self.norm_last else self.norm(states)
        update = self.dropout(self.kernel(self, inputs))
        return self.norm(states + update) if self.norm_last else states + update


class Encoder(nn.Module):
    causal = two_streams = True  # what it can do

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.token_types = shape, not shape.modern
        attentions = 1 if shape.sharing in ("attention", "all") else shape.layers
        feed_forwards = 1 if shape.sharing in ("ffn", "all") else shape.layers
        self.embeddings = Embeddings(shape)
        self.attentions = nn.ModuleList(Attention(shape) for _ in range(attentions))
        self.feed_forwards = nn.ModuleList(FeedForward(shape) for _ in range(feed_forwards))
        self.norm = shape.make_norm(shape.hidden_size) if shape.norm_position == "pre" else nn.Identity()
        if shape.modern and shape.norm_position == "pre" and attentions == shape.layers:
            self.attentions[0].norm = nn.Identity()  # the embeddings have just been through theirs

    @property
    def words(self) -> Tensor:
        return self.embeddings.words.weight

    def hidden_matrices(self) -> dict[Tensor, int]:
        """The blocks' matrices, each with the number of matrices that are stacked in it."""
        parts = {"qkv.weight": 3, "up.weight": 1 + self.shape.gated}
        blocks = (*self.attentions, *self.feed_forwards)
        named = (pair for block in blocks for pair in block.named_parameters())
        return {weight: parts.get(name, 1) for name, weight in named if weight.ndim == 2}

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
        windows = [self.shape.window_at(layer) for layer in range(self.shape.layers)]
        inputs = {window: self._attention_inputs(positions, blocks, window) for window in set(windows)}
        for layer, window in enumerate(windows):
            states = self.attentions[layer % len(self.attentions)](states, inputs[window])
            if wanted is not None and layer == self.shape.layers - 1:
                states = states.index_select(0, wanted)
            states = self.feed_forwards[layer % len(self.feed_forwards)](states)
        return self.norm(states)

    def _attention_inputs(self, positions: Tensor, blocks: Sequence[Block], window: int) -> AttentionInputs:
        sizes = [(len(block.attention_mask), block.length) for block in blocks]
        counts, places = [rows * length for rows, length in sizes], blocks[0].places
        by_block = positions.split(counts) if places is None else [spread_out(positions, places, counts[0])]
        biases, attends, restricted = [], [], False
        for block, size, block_positions in zip(blocks, sizes, by_block, strict=True):
            mask, block_positions = block.attention_mask, block_positions.view(size)
            if window:
                mask = mask & (_distances(block, block_positions) <= window)
            # A softmax over nothing is NaN, or spreads over the answer. Let it run, then zero its result.
            sees = mask.view(torch.uint8).amax(-1, keepdim=True).bool()
            bias = torch.where(mask | ~sees, 0.0, -torch.inf)[:, None]
            if self.shape.positions == "mixed":
                bias = self._with_distance_penalty(bias, _distances(block, block_positions))
            biases.append(bias)
            attends.append(sees.expand(*size, 1).flatten(0, 1))
            restricted |= mask.shape[1] > 1
        base = MODERN_GLOBAL_ROPE_BASE if self.shape.modern and not window else ROPE_BASE
        rope = self._rope(max(length for _, length in sizes), positions, base)
        heard = torch.cat(attends)[slice(None) if places is None else places] if restricted else None
        return AttentionInputs(self.shape, sizes, biases, heard, rope, places)

    def _with_distance_penalty(self, bias: Tensor, distances: Tensor) -> Tensor:
        """`bias` less each local head's slope times the distance from query to key, as in ALiBi."""
        heads = torch.arange(self.shape.heads, device=bias.device)
        slopes = STEEPEST_DISTANCE_PENALTY * 0.5**heads * (heads < self.shape.local_heads)
        return torch.addcmul(bias, distances[:, None], slopes[:, None, None], value=-1)

    def _rope(self, length: int, positions: Tensor, base: float) -> Tensor:
        """Complex [slots, head size / 2]: the rotation of each pair of features at each slot's position."""
        if not self.shape.rotary_heads:
            return torch.empty(len(positions), 0, device=positions.device)
        half, device = self.shape.hidden_size // self.shape.heads // 2, positions.device
        frequencies = base ** -(torch.arange(half, device=device) / half)
        angles = torch.arange(length, device=device)[:, None] * frequencies
        return torch.complex(angles.cos(), angles.sin()).index_select(0, positions)


def _distances(block: Block, positions: Tensor) -> Tensor:
    """[rows or 1, length, keys]: from each slot of [rows, length] `positions` to each key of its row."""
    keys = block.attention_mask.shape[-1]
    if keys == block.length and block.places is None:  # no query stream, so every row is in natural order
        positions = torch.arange(keys, device=positions.device)[None]
    return (positions.float()[:, :, None] - positions.float()[:, None, :keys]).abs_()
