"""Scores a frozen encoder on held-out pairs, through its pretraining head and through a linear probe.

Records call the two `own` and `refit`. The linear probe is a ridge regression on standardised features, its
penalty chosen by held-out documents. Its floor is the same architecture and tokenizer with random weights.
"""

import dataclasses
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from analysis.measures import CONTINUOUS
from analysis.records import Measure
from study import registry
from study.config.schema import Config
from study.corpus.store import Corpus, SpecialTokens
from study.errors import StudyError
from study.model.adapter import HuggingFaceEncoder
from study.model.encoder import Block, Encoder
from study.model.heads import SegmentsHead
from study.model.loading import LoadedModel
from study.model.network import Network, initialise, parts_from
from study.model.protocol import AnyEncoder, encoded_apart
from study.objectives.pair import PairObjective, PairSetup
from study.probes.common_text import CommonText, scored_on
from study.probes.pair_sets import (
    PairIds,
    Pairs,
    distinct,
    function_words,
    hide_shared,
    is_corpus_tokenizer,
    paired,
    probe_set,
    segment_texts,
    segments_of,
    shuffle_words,
    stored_ids,
)
from study.records import StepResult
from study.training.trainer import pick_device

FEWEST_FITTED = 100  # boundaries
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32768}
SECONDS_BETWEEN_NOTICES = 60
FOLDS = 5
PENALTIES = torch.logspace(3, -4, 15, dtype=torch.float64)  # for each pair that is fitted
SEED = 0

log = logging.getLogger(__name__)


class Features(NamedTuple):
    first: Tensor  # [pairs, width]: the state of [CLS]
    means: Tensor  # [pairs, 2, width], over the text of A and of B

    def take(self, numbers: np.ndarray) -> "Features":
        index = torch.from_numpy(numbers)
        return Features(self.first[index], self.means[index])

    def flat(self) -> Tensor:
        a, b = self.means.unbind(1)
        return torch.cat([self.first, a, b, a * b], dim=1)


def probe(model: LoadedModel, corpus: Corpus, config: Config) -> StepResult:
    """Score both heads on each kind of negative, on the pairs as they are and under each intervention."""
    _check_length(model, config)
    corpus, config = scored_on(corpus, config)
    boundaries = config.probe.boundaries
    # As many boundaries to fit as to score, up to 1,000; beyond that, half as many.
    pairs = probe_set(corpus, config, max(FEWEST_FITTED, min(boundaries, 1000), boundaries // 2))
    head, about_head = _pretraining_head(model)
    measures: dict[str, Measure] = {}
    penalties = {}
    for intervention in (None, *sorted(set(config.probe.interventions))) if pairs.test else ():
        features = partial(_features, model, corpus, config, intervention)
        fitted, scored = features(pairs.validation), features(pairs.test)
        as_trained = features(pairs.test, model.own_attention) if head and model.own_attention else scored
        for kind, test in pairs.test.items():
            name, validation = f"{kind}/{intervention}" if intervention else kind, pairs.validation[kind]
            with torch.no_grad():
                calls = head.calls_false(*as_trained[kind], kind) if head else None
            if calls is not None:
                measures[f"own/{name}"] = test.measure(calls.numpy(), corpus)
            elif head:
                about_head = "missing: its pair objective has no method `calls_false`"
            linear = fit_linear_probe(fitted[kind].flat(), validation.false, validation.documents)
            outputs, penalties[name] = linear.outputs(scored[kind].flat()), linear.penalty
            measures[f"refit/{name}"] = test.measure(outputs > 0, corpus)
            if intervention is None:
                measures |= _continuous(test, corpus, kind, head, as_trained[kind], outputs)
    details = {
        "model": model.name,
        "own_head": about_head,
        "negatives": {kind: registry.get(registry.NEGATIVE, kind).title for kind in pairs.test},
        "trained_on": model.trained_on,
        "fitted_boundaries": {kind: len(each) // 2 for kind, each in pairs.validation.items()},
        "penalties": penalties,
        "notes": pairs.notes,
    }
    if lacking := [name for kind in pairs.test if (name := f"{CONTINUOUS['own']}/{kind}") not in measures]:
        why = "its head gives no probabilities" if head else "it has no pair head"
        details["absent"] = dict.fromkeys(lacking, why)
    return StepResult(measures, details | (corpus.details() if isinstance(corpus, CommonText) else {}))


@torch.no_grad()
def _continuous(
    test: Pairs,
    corpus: Corpus,
    kind: str,
    head: PairObjective | None,
    features: Features,
    outputs: np.ndarray,
) -> dict[str, Measure]:
    """The linear probe's margin and the pretraining head's log-loss, which move before the accuracies do."""
    signs, measure = np.where(test.false, 1.0, -1.0), partial(test.by_boundary, corpus=corpus)
    margins = measure(signs * outputs, unit="label units", trivial=0.0, higher_is_better=True)
    found = {f"{CONTINUOUS['refit']}/{kind}": margins}
    if head and (odds := head.log_odds_false(*features, kind)) is not None:
        losses = np.logaddexp(0, -signs * odds.numpy())
        found[f"{CONTINUOUS['own']}/{kind}"] = measure(losses, unit="nats", trivial=np.log(2))
    return found


def _check_length(model: LoadedModel, config: Config) -> None:
    if model.max_positions is not None and config.input.max_length > model.max_positions:
        raise StudyError(
            f"input.max_length={config.input.max_length} is past the {model.max_positions} positions that "
            f"'{model.name}' has learned. Use --set input.max_length={model.max_positions}."
        )


def _features(
    model: LoadedModel,
    corpus: Corpus,
    config: Config,
    intervention: str | None,
    sets: Mapping[str, Pairs],
    attention: Sequence[str] = (),
) -> dict[str, Features]:
    """By kind of negative, the features of its pairs. A pair that several kinds share is encoded once."""
    split, once = next(iter(sets.values())).split, distinct(sets.values())
    mixed = corpus if isinstance(corpus, CommonText) and not corpus.has_one_tokenizer else None
    if intervention is None and not mixed and is_corpus_tokenizer(model.tokenizer, corpus):
        rows = paired(stored_ids(split, once.segments), once.pairs)
    else:
        texts, half = segment_texts(split, once.segments), ((mixed or config.input).max_length - 3) // 2
        segments = segments_of(mixed.fitted(texts, half) if mixed else texts, model.tokenizer, half)
        if intervention == "shuffle-words":
            rows = shuffle_words(segments, once.pairs)
        elif intervention == "hide-shared":
            common = function_words(corpus.split("validation"))
            rows = hide_shared(segments, once.pairs, common, model.special.mask)
        else:
            rows = paired([segment.ids for segment in segments], once.pairs)
    features = encode(model, rows, pick_device(config), attention)
    return dict(zip(sets, map(features.take, once.of_kind), strict=True))


def _pretraining_head(model: LoadedModel) -> tuple[PairObjective | None, str]:
    """The model's pair objective, and a few words on it or on why there is none."""
    if model.pair_setup:
        setup = PairSetup(**model.pair_setup)
        if setup.name not in registry.entries(registry.PAIR):
            return None, f"missing: this workspace lacks the pair objective {setup.name}"
        head = setup.build(model.hidden_size)
        try:
            head.load_state_dict(model.pair_weights)
        except RuntimeError:
            return None, f"missing: the pair objective {setup.name} has changed since it was trained"
        return head.eval(), f"trained, by {setup.name}"
    if model.pair_head is None:
        return None, "missing: the checkpoint holds no trained pair head"
    # Two classes, whichever negative they were trained on: NSP and SOP judge a pair alike.
    head = PairSetup("nsp", "cls", negatives=[""]).build(model.hidden_size, model.pair_head.cpu())
    reads = "the segment means" if isinstance(model.pair_head, SegmentsHead) else "[CLS]"
    return head.eval(), f"trained, on {reads}"


@torch.no_grad()
def encode(
    model: LoadedModel, rows: Sequence[PairIds], device: torch.device, attention: Sequence[str] = ()
) -> Features:
    """The features of each pair. `attention` limits who sees whom, for a head that was trained so."""
    encoder = model.encoder.to(device).eval()
    states = torch.empty(len(rows), 3, model.hidden_size)
    lengths = np.array([len(a) + len(b) + 3 for a, b in rows])
    batches = _similar_lengths(lengths, TOKENS_AT_ONCE[device.type])
    for batch in with_progress(batches, lengths, "this split's pairs"):
        arrays = _collate([rows[number] for number in batch], model.special)
        ids, types, attended, pooling = (torch.from_numpy(array).to(device) for array in arrays)
        states[batch] = (pooling @ _states(encoder, ids, types, attended, attention).float()).cpu()
    if not states.isfinite().all():
        raise StudyError(f"'{model.name}' gives states that are NaN or infinite, so it cannot be probed.")
    return Features(states[:, 0], states[:, 1:])


def _states(
    encoder: nn.Module, ids: Tensor, types: Tensor, attended: Tensor, attention: Sequence[str]
) -> Tensor:
    """The encoder's last states, [pairs, length, width], under the attention mask that `attention` names."""
    if not attention:
        return encoder(ids, types, attended)
    assert isinstance(encoder, Encoder | AnyEncoder)
    if not encoder.two_streams and "causal" not in attention:  # it may heed neither positions nor masks
        return encoded_apart(encoder, ids, types, attended)
    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    allowed = attended[:, None].expand(-1, ids.shape[1], -1)
    if "causal" in attention:
        allowed = allowed.tril()
    if "apart" in attention:
        allowed = allowed & (types[:, :, None] == types[:, None])
        positions = positions - types * (attended & (types == 0)).sum(1, keepdim=True)
    blocks = [Block(ids.shape[1], allowed.contiguous())]
    return encoder.encode(ids.flatten(), types.flatten(), positions.flatten(), blocks).unflatten(0, ids.shape)


def _similar_lengths(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Batches of about `budget` tokens, the longest rows first."""
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        stop = start + max(budget // int(lengths[order[start]]), 1)
        yield order[start:stop]
        start = stop


def with_progress(batches: Iterable[np.ndarray], lengths: np.ndarray, what: str) -> Iterator[np.ndarray]:
    """Pass on batches of row numbers, and log the share of the tokens that is done about once a minute."""
    done, noticed = 0, time.monotonic()
    for batch in batches:
        if time.monotonic() - noticed > SECONDS_BETWEEN_NOTICES:
            log.info("Scored %.0f%% of %s.", 100 * done / lengths.sum(), what)
            noticed = time.monotonic()
        yield batch
        done += lengths[batch].sum()


def _collate(rows: Sequence[PairIds], special: SpecialTokens) -> tuple[np.ndarray, ...]:
    """Token ids, token types, the attention mask, and the weights that pool [CLS], A and B."""
    sizes = np.array([(len(a), len(b)) for a, b in rows])
    middle, last = sizes[:, :1] + 1, sizes.sum(1, keepdims=True) + 2  # where the separators stand
    place = np.broadcast_to(np.arange(last.max() + 1), (len(rows), last.max() + 1))
    parts = np.stack([place == 0, (place > 0) & (place < middle), (place > middle) & (place < last)], axis=1)
    attended = place <= last
    ids = np.where(attended, special.sep, special.pad)
    ids[:, 0] = special.cls
    ids[parts[:, 1] | parts[:, 2]] = np.concatenate([segment for row in rows for segment in row])
    pooling = (parts / parts.sum(2, keepdims=True).clip(min=1)).astype(np.float32)
    return ids, (attended & (place > middle)).astype(np.int64), attended, pooling


@dataclass(frozen=True)
class LinearProbe:
    centre: Tensor
    weights: Tensor
    penalty: float

    def outputs(self, features: Tensor) -> np.ndarray:
        """A number for each pair, fitted to 1 for a false one and to -1 for a true one."""
        return ((features.double() - self.centre) @ self.weights).numpy()


def fit_linear_probe(features: Tensor, false: np.ndarray, documents: np.ndarray) -> LinearProbe:
    """Fit the ridge regression, choosing its penalty by cross-validation over documents.

    Every document must give as many true pairs as false ones, since there is no intercept.
    """
    features = features.double()
    centre, spread = features.mean(0), features.std(0).clamp(min=1e-6)
    inputs, targets = (features - centre) / spread, torch.from_numpy(2.0 * false - 1)
    # With more features than pairs, work in the space that the pairs span.
    basis = torch.linalg.qr(inputs.T).Q if inputs.shape[1] > len(inputs) else None
    inputs = inputs if basis is None else inputs @ basis
    folds = torch.from_numpy(np.unique(documents, return_inverse=True)[1] % FOLDS)
    gram, moment, penalties = inputs.T @ inputs, inputs.T @ targets, PENALTIES * len(inputs)
    errors = torch.zeros_like(penalties)
    for fold in folds.unique():
        held, truth = inputs[folds == fold], targets[folds == fold]
        fitted = _ridge(gram - held.T @ held, moment - held.T @ truth, penalties)
        errors += (held @ fitted - truth[:, None]).square().sum(0)
    best = int(errors.argmin())
    weights = _ridge(gram, moment, penalties)[:, best]
    weights = weights if basis is None else basis @ weights
    return LinearProbe(centre, weights / spread, float(PENALTIES[best]))


def _ridge(gram: Tensor, moment: Tensor, penalties: Tensor) -> Tensor:
    """The ridge weights under each penalty: [features, penalties]."""
    values, vectors = torch.linalg.eigh(gram)
    return vectors @ ((vectors.T @ moment)[:, None] / (values[:, None] + penalties))


def untrained(model: LoadedModel) -> LoadedModel:
    """The same architecture and tokenizer with fresh weights and no heads: the floor of a probe."""
    return dataclasses.replace(
        model,
        name=f"{model.name} (untrained)",
        encoder=_fresh(model.encoder).eval(),
        trained_on="no pretraining",
        pair_head=None,
        pair_setup=None,
        network=None,
    )


def _fresh(encoder: Any) -> nn.Module:
    def draw(module: nn.Module) -> None:
        initialise(nn.ModuleDict({"encoder": module}), SEED, np.zeros(encoder.shape.vocab_size))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        if isinstance(encoder, HuggingFaceEncoder):
            return HuggingFaceEncoder(type(encoder.model)(encoder.model.config))
        parts = parts_from(getattr(encoder, "source", None), encoder.shape, draw)
    draw(fresh := Network(encoder.shape, None, parts=parts).encoder)
    return fresh
