"""Held-out scores of a network in training: the common cloze set, and its own pair task."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from study.corpus.store import Corpus
from study.formats.batches import Batches
from study.formats.examples import Examples, assemble
from study.formats.rows import Rows, documents_at, documents_of
from study.formats.views import masked_view
from study.model.heads import SegmentsHead
from study.model.packed import pack
from study.objectives.base import Objective
from study.records import Measure, digest
from study.rng import stream

# One segment of this length is within what every format has trained on at length 128, so it favours none.
CLOZE_TOKENS = 62
CLOZE_ROWS_AT_ONCE = 128
CALIBRATION_PAIRS = 1000


def cloze_rows(corpus: Corpus, split_name: str, count: int, max_length: int) -> tuple[Rows, np.ndarray]:
    """Rows of whole sentences and the position of each one's target: the same for every arm and seed."""
    split, rng = corpus.split(split_name), stream(0, "cloze")
    offsets, room = split.sentence_starts, min(CLOZE_TOKENS, max_length - 2)
    first = np.sort(np.resize(rng.permutation(len(offsets) - 1), count))
    fitting = np.searchsorted(offsets, offsets[first] + room, "right") - 1
    stop = np.clip(fitting, first + 1, split.document_starts[documents_of(split, first) + 1])
    starts, stops = offsets[first], np.minimum(offsets[stop], offsets[first] + room)
    rows = Rows(starts, stops, np.arange(count), np.zeros(count, np.int64), stops < offsets[stop])
    return rows, 1 + rng.integers(stops - starts)


@torch.no_grad()
def cloze_loss(objective: Objective, corpus: Corpus, split_name: str, count: int) -> Measure:
    """The target comes last in the order, so permutation LM sees all the text that masked LM does."""
    split, network = corpus.split(split_name), objective.network
    rows, positions = cloze_rows(corpus, split_name, count, objective.config.input.max_length)
    losses = []
    for start in range(0, count, CLOZE_ROWS_AT_ONCE):
        keep = np.arange(count) // CLOZE_ROWS_AT_ONCE == start // CLOZE_ROWS_AT_ONCE
        tokens = assemble(rows.select(keep), split.tokens, corpus.special)
        is_target = tokens.positions == positions[keep][tokens.row]
        hidden = np.where(is_target, corpus.special.mask, tokens.ids)
        examples = Examples(tokens, is_target, hidden, order=is_target.astype(float))
        packed = pack(examples, objective.view(examples), corpus.special).to(objective.device)
        logits = network.token_head(objective(packed, packed.target_slots), network.words)
        losses += functional.cross_entropy(logits, packed.target_ids, reduction="none").tolist()
    which = digest([corpus.digest, rows.starts.tolist(), rows.stops.tolist(), positions.tolist()])
    return Measure(losses, documents_at(split, rows.starts).tolist(), which, split_name, "nats")


@torch.no_grad()
def calibrate_pair_head(objective: Objective, training: Batches) -> None:
    """Take the head's statistics from training pairs as evaluation presents them: unmasked, final weights."""
    if isinstance(head := objective.network.pair_head, SegmentsHead):
        count = min(CALIBRATION_PAIRS, objective.config.train.cloze_rows)
        head.calibrate(torch.cat([means for _, means, _ in _pair_states(objective, training, count)]))


@torch.no_grad()
def pair_scores(objective: Objective, batches: Batches) -> dict[str, float]:
    head = objective.network.pair_head
    assert head is not None
    states = _pair_states(objective, batches, objective.config.train.cloze_rows)
    first, means, labels = map(torch.cat, zip(*states, strict=True))
    logits = head(first, means)
    return {
        "pair_loss": functional.cross_entropy(logits, labels).item(),
        "pair_accuracy": 100 * (logits.argmax(1) == labels).float().mean().item(),
    }


def _pair_states(
    objective: Objective, batches: Batches, wanted: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """[CLS] states, segment means and labels of the first steps' pairs, unmasked."""
    config, special, step = objective.config, batches.corpus.special, 0
    while wanted > 0:
        rows = batches.rows(step)
        rows = rows.select(np.cumsum(rows.lengths) <= 32 * config.input.max_length)
        tokens = assemble(rows, batches.format.split.tokens, special)
        nothing = np.zeros(len(tokens.ids), bool)
        examples = Examples(tokens, nothing, tokens.ids, nothing, rows.labels)
        packed = pack(examples, masked_view(examples), special).to(objective.device)
        states = objective(packed)
        assert packed.labels is not None
        yield states[packed.first_slots], packed.segment_means(states), packed.labels
        wanted, step = wanted - len(rows), step + 1
