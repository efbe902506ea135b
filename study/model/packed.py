"""Packs examples into the encoder's tensors, in one of two layouts.

A slot is a place in those tensors. It holds a token, padding, or a query of permutation LM's second stream.

- Rows are sorted by length into a few blocks, to keep padding small. Any encoder takes this.
- For our encoder on a GPU, the slots hold no padding. Attention spreads them over a single block, in which
  short rows share a line. Its sizes are rounded, since cuDNN plans anew for each shape.
"""

from dataclasses import dataclass

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from study.corpus.store import SpecialTokens
from study.formats.examples import Examples
from study.formats.views import View, places_within
from study.model import cpu_kernels
from study.model.encoder import Block, Encoder, spread_out

# One more block costs about as much as this many slots, in calls to the attention kernel.
CPU_BLOCK_COST = 40
GPU_BLOCK_COST = 2048
LINE_MULTIPLE = 128
_NEVER_SEEN = 2**30


@dataclass
class Packed:
    """The encoder's input, as [slots] tensors, and the slots that the heads read."""

    ids: Tensor
    types: Tensor
    positions: Tensor
    # The attention mask, in short: a slot may attend to those of its row whose key rank is at most its query
    # rank. Without query ranks, every token sees its whole row.
    key_ranks: Tensor
    query_ranks: Tensor | None
    sizes: list[tuple[int, int, int]]  # rows, slots in a row, and keys in a row, for each block
    segments: Tensor  # 2 * row + token type for text; 2 * rows for any other slot
    first_slots: Tensor  # [rows]
    token_slots: Tensor  # [tokens]: every slot but padding and queries
    target_slots: Tensor  # [targets]: where each is predicted from
    target_ids: Tensor
    labels: Tensor | None
    token_count: int
    extra: dict[str, Tensor]
    # Without padding: each slot's place in the only block, and the row that it is of.
    places: Tensor | None = None
    rows: Tensor | None = None

    @property
    def padding(self) -> int:
        """The slots that pad rows of tokens."""
        padded = sum(rows * keys for rows, _, keys in self.sizes)
        return padded - self.token_count if self.places is None else 0

    def to(self, device: torch.device) -> "Packed":
        return apply_to_collection(self, Tensor, Tensor.to, device, non_blocking=True)

    def blocks(self) -> list[Block]:
        """Each block's row length and attention mask."""
        if self.places is not None and self.rows is not None:
            return [self._shared_block(self.places, self.rows)]
        blocks, start = [], 0
        for rows, length, keys in self.sizes:
            slots = slice(start, start + rows * length)
            key_ranks = self.key_ranks[slots].view(rows, 1, length)[:, :, :keys]
            query_ranks = 0 if self.query_ranks is None else self.query_ranks[slots].view(rows, length, 1)
            blocks.append(Block(length, key_ranks <= query_ranks))
            start = slots.stop
        return blocks

    def _shared_block(self, places: Tensor, rows: Tensor) -> Block:
        ((lines, length, _),) = self.sizes

        def in_lines(values: Tensor) -> Tensor:
            return spread_out(values, places, lines * length).view(lines, 1, length)

        owners = in_lines(rows + 1)  # so the gaps, at 0, see only one another
        mask = owners.mT == owners
        if self.query_ranks is not None:
            mask &= in_lines(self.key_ranks) <= in_lines(self.query_ranks).mT
        return Block(length, mask, places)

    def through(self, encoder: Encoder, wanted: Tensor | None = None) -> Tensor:
        """Run `encoder`: [slots, width] states, or [wanted, width] for the slots that are `wanted`."""
        return encoder.encode(self.ids, self.types, self.positions, self.blocks(), wanted)

    def segment_means(self, states: Tensor) -> Tensor:
        """[rows, 2, width]: the mean state of the text of A and of B."""
        bins = 2 * len(self.first_slots) + 1
        sums = states.new_zeros(bins, states.shape[1], dtype=torch.float32)
        sums = sums.index_add(0, self.segments, states.float())
        # bincount would wait for the GPU, to learn the size of its result.
        counts = sums.new_zeros(bins).index_add(0, self.segments, sums.new_ones(len(states))).clamp(min=1)
        return (sums / counts[:, None])[:-1].unflatten(0, (-1, 2))


@dataclass
class MicroBatch:
    """The rows of a step that one device takes in one forward and backward pass."""

    step: int
    index: int  # among the step's micro-batches, on all devices
    count: int  # of those
    packed: Packed
    groups: Tensor  # one-hot [rows, train.pair_groups]: a loss that compares rows stays within a group
    totals: dict[str, int]  # over the whole step, so that the loss does not depend on how it is shared

    def to(self, device: torch.device) -> "MicroBatch":
        if device.type == "cpu":
            return self
        return apply_to_collection(self, Tensor, Tensor.to, device, non_blocking=True)

    def pin_memory(self) -> "MicroBatch":
        return apply_to_collection(self, Tensor, Tensor.pin_memory)


def pack(
    examples: Examples,
    view: View,
    special: SpecialTokens,
    block_cost: int = CPU_BLOCK_COST,
    *,
    apart: bool = False,
    padded: bool = True,
) -> Packed:
    """Lay out `examples` as `view` shows them.

    With `apart`, each segment is laid out as a row of its own, and its positions start at 0.
    """
    tokens = examples.tokens
    line, positions, lengths = tokens.row, tokens.positions, tokens.lengths
    if apart:
        line = np.cumsum((positions == 0) | (np.diff(tokens.types, prepend=0) != 0)) - 1
        positions, lengths = places_within(line), np.bincount(line)
    targets, ranks = np.flatnonzero(examples.is_target), view.ranks
    two_streams = ranks is not None and view.read_at is None
    queried = targets if two_streams else targets[:0]
    queries, shared = np.bincount(line[queried], minlength=len(lengths)), {}
    sizes, starts, widths = (
        _lay_out(lengths, queries, block_cost) if padded else _share_lines(lengths, queries)
    )
    slots = starts[line] + positions
    query_slots = (starts + widths)[line[queried]] + places_within(line[queried])
    count = sum(rows * length for rows, length, _ in sizes)
    if not padded:
        shared = {"places": np.append(slots, query_slots), "rows": np.append(line, line[queried])}
        count = len(line) + len(queried)
        slots, query_slots = np.split(np.arange(count), [len(line)])

    def spread(
        padding: int, content: np.ndarray | int, query: np.ndarray | int, dtype: type = np.int64
    ) -> Tensor:
        values: np.ndarray = np.full(count, padding, dtype)
        values[slots], values[query_slots] = content, query
        return torch.from_numpy(values)

    outside, read_at = 2 * len(tokens.lengths), targets if view.read_at is None else view.read_at
    return Packed(
        # The query stream starts from the [MASK] embedding, so both objectives have the same parameters.
        ids=spread(special.pad, view.input_ids, special.mask),
        types=spread(0, tokens.types, tokens.types[queried]),
        positions=spread(0, positions, positions[queried]),
        key_ranks=spread(_NEVER_SEEN, 0 if ranks is None else ranks, _NEVER_SEEN, np.int32),
        query_ranks=None if ranks is None else spread(0, ranks, ranks[queried] - 1, np.int32),
        sizes=sizes,
        segments=spread(outside, np.where(tokens.is_text, 2 * tokens.row + tokens.types, outside), outside),
        first_slots=torch.from_numpy(slots[tokens.row_starts]),
        token_slots=torch.from_numpy(slots),
        target_slots=torch.from_numpy(query_slots if two_streams else slots[read_at]),
        target_ids=torch.from_numpy(tokens.ids[targets]),
        labels=None if examples.labels is None else torch.from_numpy(examples.labels),
        token_count=len(tokens.ids),
        extra={name: torch.from_numpy(np.ascontiguousarray(values)) for name, values in view.extra.items()},
        **{name: torch.from_numpy(values) for name, values in shared.items()},
    )


def _lay_out(
    lengths: np.ndarray, queries: np.ndarray, block_cost: int
) -> tuple[list[tuple[int, int, int]], np.ndarray, np.ndarray]:
    """Each block's size, and each row's first slot and padded width."""
    order = np.argsort(lengths, kind="stable")
    first_slots, widths = np.empty_like(lengths), np.empty_like(lengths)
    sizes, start = [], 0
    for rows in np.split(order, _cuts(lengths[order], block_cost)):
        width = int(lengths[rows[-1]])
        length = width + int(queries[rows].max())
        first_slots[rows], widths[rows] = start + length * np.arange(len(rows)), width
        sizes.append((len(rows), length, width))
        start += len(rows) * length
    through_onednn = cpu_kernels.ONEDNN_IS_FASTER and block_cost == CPU_BLOCK_COST
    multiple = cpu_kernels.ROW_MULTIPLE
    if through_onednn and start > 32 * multiple and (filler := -start % multiple):
        sizes.append((filler, 1, 1))  # rounding up once here saves every layer a copy
    return sizes, first_slots, widths


def _share_lines(
    lengths: np.ndarray, queries: np.ndarray
) -> tuple[list[tuple[int, int, int]], np.ndarray, np.ndarray]:
    """As `_lay_out`, for one block. From the longest row on, each goes to the first line that has room."""
    needed = lengths + queries
    length = _rounded_up(int(needed.max()), LINE_MULTIPLE)
    starts, room = np.empty_like(lengths), np.full(len(lengths), length)
    for row in np.argsort(-needed, kind="stable"):
        line = np.argmax(room >= needed[row])
        starts[row] = (line + 1) * length - room[line]
        room[line] -= needed[row]
    return [(_rounded_up(int((room < length).sum()), 1), length, length)], starts, lengths


def _rounded_up(number: int, multiple: int) -> int:
    """The next `multiple`, of which a doubling has at most eight."""
    multiple = max(multiple, (1 << number.bit_length()) // 16)
    return number + -number % multiple


def _cuts(lengths: np.ndarray, block_cost: int) -> list[int]:
    """Halve sorted lengths where that saves most padding, for as long as it pays for the extra block."""
    savings = np.arange(1, len(lengths) + 1) * (lengths[-1] - lengths)
    cut = int(savings.argmax()) + 1
    if savings[cut - 1] <= block_cost:
        return []
    return [*_cuts(lengths[:cut], block_cost), cut, *(cut + at for at in _cuts(lengths[cut:], block_cost))]
