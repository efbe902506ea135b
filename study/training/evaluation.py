"""Held-out scores of a network in training: its own losses, and the cloze loss.

The cloze loss is a held-out MLM loss with one hidden token in each row, on the same rows for every arm.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from analysis.records import Measure
from study.corpus.mixture import sources_of
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.batches import Batches, step_count
from study.formats.examples import Examples, assemble
from study.formats.rows import Rows, documents_at, documents_of
from study.formats.views import causal_view, masked_view
from study.model.packed import pack
from study.objectives.base import Objective
from study.objectives.losses import Encoded
from study.records import digest
from study.rng import stream, stream_seed
from study.training.data import PretrainingData
from study.training.trainer import check_loss, make_trainer, pick_device

# One segment of this length is within what every format has trained on at length 128, so it favours none.
CLOZE_TOKENS = 62
CLOZE_ROWS_AT_ONCE = 128
CALIBRATION_PAIRS = 1000
NO_TOKEN_HEAD = "its encoder has no token head"
LEFT_ALONE = "it sees only the text to the left of a hidden token"

log = logging.getLogger(__name__)


def validate(objective: Objective, corpus: Corpus) -> dict[str, float]:
    """Scores on the validation split, after calibrating the pair objective."""
    config = objective.config
    scores: dict[str, float] = {}
    if objective.pair is not None:
        calibrate_pair_objective(objective, Batches(config, corpus))
    try:
        if objective.pair is not None:
            scores |= pair_scores(objective, Batches(config, corpus, "validation"))
        if objective.own_losses or not objective.predicts_tokens:
            scores |= _own_losses(objective, Batches(config, corpus, "validation"))
    except StudyError as error:  # the few validation documents may all be too short for this kind of pair
        log.warning("No validation pairs: %s", error)
    if objective.predicts_tokens:
        scores["token_loss"] = cloze_loss(objective, corpus, "validation", config.train.cloze_rows // 2).value
    check_loss(sum(scores.values()), "on the validation split")
    return scores


def _own_losses(objective: Objective, batches: Batches) -> dict[str, float]:
    """The token objective's losses on about as many tokens as the cloze set's, drawn as at the run's end."""
    config, end = objective.config, step_count(objective.config)
    steps = math.ceil(config.train.cloze_rows * CLOZE_TOKENS / 2 / config.train.tokens_per_step)
    data = PretrainingData(objective, batches, range(end, end + steps))
    torch.manual_seed(stream_seed(config.seed, "validation"))
    (means,) = make_trainer(config, inference_mode=False).validate(objective, datamodule=data, verbose=False)
    objective.to(pick_device(config)).eval()
    return {name: as_reported(name, mean) for name, mean in means.items()}


def cloze_rows(corpus: Corpus, split_name: str, count: int, max_length: int) -> tuple[Rows, np.ndarray]:
    """Rows of whole sentences and the position of each one's target: the same for every arm and seed.

    Each source of a mixture has equally many, whatever its share in training.
    """
    split, rng = corpus.split(split_name), stream(0, "cloze")
    offsets, room = split.sentence_starts, min(CLOZE_TOKENS, max_length - 2)
    sources, chosen = sources_of(corpus), []
    for source, its in zip(sources, np.array_split(np.arange(count), len(sources)), strict=True):
        documents = source.documents(split_name)
        start, stop = split.document_starts[[documents.start, documents.stop]]
        chosen.append(start + np.resize(rng.permutation(stop - start), len(its)))
    first = np.sort(np.concatenate(chosen))
    fitting = np.searchsorted(offsets, offsets[first] + room, "right") - 1
    stop = np.clip(fitting, first + 1, split.document_starts[documents_of(split, first) + 1])
    starts, stops = offsets[first], np.minimum(offsets[stop], offsets[first] + room)
    rows = Rows(starts, stops, np.arange(count), np.zeros(count, np.int64), stops < offsets[stop])
    return rows, 1 + rng.integers(stops - starts)


def cloze_examples(
    corpus: Corpus, split_name: str, rows: Rows, positions: np.ndarray, progress: float = 1.0
) -> Examples:
    """The rows with their targets hidden. Each is last in the order, so permutation LM sees all the rest."""
    tokens, mask = assemble(rows, corpus.split(split_name).tokens, corpus.special), corpus.special.mask
    is_target = tokens.positions == positions[tokens.row]
    hidden = np.where(is_target, mask, tokens.ids)
    return Examples(tokens, is_target, hidden, is_target.astype(float), progress=progress, mask_id=mask)


@torch.no_grad()
def cloze_loss(
    objective: Objective, corpus: Corpus, split_name: str, count: int, progress: float = 1.0
) -> Measure:
    """The loss of each of `count` cloze rows, under the view that the objective has at `progress`."""
    rows, positions = cloze_rows(corpus, split_name, count, objective.config.input.max_length)
    losses, hidden = [], []
    for start in range(0, count, CLOZE_ROWS_AT_ONCE):
        keep = np.arange(count) // CLOZE_ROWS_AT_ONCE == start // CLOZE_ROWS_AT_ONCE
        examples = cloze_examples(corpus, split_name, rows.select(keep), positions[keep], progress)
        packed = pack(examples, objective.view(examples), corpus.special).to(objective.device)
        logits = objective.token_logits(packed)
        losses += functional.cross_entropy(logits, packed.target_ids, reduction="none").tolist()
        hidden += packed.target_ids.tolist()
    check_loss(sum(losses), f"on the {split_name} split")
    which = digest([corpus.digest, rows.starts.tolist(), rows.stops.tolist(), positions.tolist()])
    documents = documents_at(corpus.split(split_name), rows.starts)
    basis = LEFT_ALONE if objective.causal else ""
    loss = Measure(losses, documents, which, split_name, "nats", basis=basis)
    if objective.config.train.tokens or not objective.config.model.init:
        return loss
    # A checkpoint as it came has no untrained encoder to beat, so it must beat a guess without context.
    counts = corpus.token_counts + 1
    guessed = -np.log(counts[hidden] / counts.sum()).round(4)
    return replace(loss, trivial=guessed.mean(), floor="token frequencies", floor_scores=guessed.tolist())


def losses_by_source(loss: Measure, corpus: Corpus) -> dict[str, Measure]:
    """A mixture's cloze loss on the rows of each source."""
    found = {}
    for source in sources_of(corpus) if corpus.sources else ():
        its = np.isin(loss.clusters, source.documents(loss.split))
        guessed = loss.floor_scores and np.array(loss.floor_scores)[its].tolist()
        found[f"token_loss/{source.name}"] = replace(
            loss,
            scores=loss.scores[its],
            clusters=loss.clusters[its],
            title=f"Cloze loss on {source.name}",
            trivial=float(np.mean(guessed)) if guessed else None,
            floor_scores=guessed,
        )
    return found


@torch.no_grad()
def calibrate_pair_objective(objective: Objective, training: Batches) -> None:
    """Calibrate it on training pairs as evaluation presents them: unmasked, and with the final weights."""
    assert objective.pair is not None
    count = min(CALIBRATION_PAIRS, objective.config.train.cloze_rows)
    states = ((each.first, each.means, each.labels) for each in _unmasked_pairs(objective, training, count))
    objective.pair.calibrate(*map(torch.cat, zip(*states, strict=True)))


@torch.no_grad()
def pair_scores(objective: Objective, batches: Batches) -> dict[str, float]:
    """The means of the pair objective's losses on unmasked pairs."""
    assert objective.pair is not None
    sums, counts = defaultdict[str, float](float), Counter[str]()
    for encoded in _unmasked_pairs(objective, batches, objective.config.train.cloze_rows):
        sizes = {"rows": len(encoded.labels), "tokens": encoded.packed.token_count}
        for name, loss in objective.pair.losses(encoded).items():
            sums[name] += loss.total.item()
            counts[name] += sizes.get(loss.per, 0)
    return {name: as_reported(name, sums[name] / count) for name, count in counts.items() if count}


def as_reported(name: str, mean: float) -> float:
    """A loss's mean, or an accuracy's as a percentage."""
    return 100 * mean if name.endswith("_accuracy") else mean


def _unmasked_pairs(objective: Objective, batches: Batches, wanted: int) -> Iterator[Encoded]:
    """The first steps' pairs, under the attention that the pair objective was trained with."""
    config, special, step = objective.config, batches.corpus.special, 0
    while wanted > 0:
        rows = batches.rows(step)
        rows = rows.select(np.cumsum(rows.lengths) <= 32 * config.input.max_length)
        tokens = assemble(rows, batches.split.tokens, special)
        nothing = np.zeros(len(tokens.ids), bool)
        examples = Examples(tokens, nothing, tokens.ids, nothing, rows.labels)
        view = (causal_view if objective.causal else masked_view)(examples)
        packed = pack(examples, view, special, apart=config.input.segments == "apart")
        yield Encoded(objective, packed.to(objective.device))
        wanted, step = wanted - len(rows), step + 1
