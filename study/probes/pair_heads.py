"""Scores a frozen model on held-out pairs of every kind, with its own pair head and with a refitted one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from analysis.measures import CONTINUOUS
from analysis.records import Measure
from study import registry
from study.config.schema import Config
from study.corpus.store import Corpus
from study.errors import StudyError
from study.model.heads import SegmentsHead
from study.model.loading import LoadedModel
from study.objectives.pair import PairObjective, PairSetup
from study.probes.common_text import CommonText, scored_on
from study.probes.frozen import Features, encode, fit_head
from study.probes.interventions import (
    PairIds,
    function_words,
    hide_shared,
    is_corpus_tokenizer,
    retokenized,
    segments_of,
    shuffle_words,
    stored_ids,
    texts_of,
)
from study.probes.pair_sets import Pairs, distinct, probe_set
from study.records import StepResult
from study.training.trainer import pick_device

FEWEST_FITTED = 100  # boundaries


def probe(model: LoadedModel, corpus: Corpus, config: Config) -> StepResult:
    _check_length(model, config)
    corpus, config = scored_on(corpus, config)
    boundaries = config.probe.boundaries
    # As many boundaries to fit as to score, up to 1,000; beyond that, half as many.
    pairs = probe_set(corpus, config, max(FEWEST_FITTED, min(boundaries, 1000), boundaries // 2))
    measures: dict[str, Measure] = {}
    penalties, (own, about_own) = {}, _own_head(model)
    for intervention in (None, *sorted(set(config.probe.interventions))) if pairs.test else ():
        fitted, scored = (
            dict(_features(model, corpus, config, each, intervention))
            for each in (pairs.validation, pairs.test)
        )
        as_trained = scored
        if own is not None and model.own_attention:
            as_trained = dict(_features(model, corpus, config, pairs.test, intervention, model.own_attention))
        for kind, test in pairs.test.items():
            name, validation = f"{kind}/{intervention}" if intervention else kind, pairs.validation[kind]
            with torch.no_grad():
                calls = None if own is None else own.calls_false(*as_trained[kind], kind)
            if calls is not None:
                measures[f"own/{name}"] = test.measure(calls.numpy(), corpus)
            elif own is not None:
                about_own = "missing: its pair objective has no method `calls_false`"
            head = fit_head(fitted[kind].flat(), validation.false, validation.documents)
            measures[f"refit/{name}"] = test.measure(head.calls_false(scored[kind].flat()), corpus)
            penalties[name] = head.penalty
            if intervention is None:
                measures |= _continuous(
                    test, corpus, kind, own, as_trained[kind], head.outputs(scored[kind].flat())
                )
    lacking = [name for kind in pairs.test if (name := f"{CONTINUOUS['own']}/{kind}") not in measures]
    absent = dict.fromkeys(
        lacking, "it has no pair head" if own is None else "its head gives no probabilities"
    )
    details = {
        "model": model.name,
        "own_head": about_own,
        "negatives": {kind: registry.get(registry.NEGATIVE, kind).title for kind in pairs.test},
        "trained_on": model.trained_on,
        "fitted_boundaries": {kind: len(each) // 2 for kind, each in pairs.validation.items()},
        "penalties": penalties,
        "notes": pairs.notes,
        **({"absent": absent} if absent else {}),
    }
    return StepResult(measures, details | (corpus.details() if isinstance(corpus, CommonText) else {}))


@torch.no_grad()
def _continuous(
    test: Pairs,
    corpus: Corpus,
    kind: str,
    own: PairObjective | None,
    features: Features,
    refitted: np.ndarray,
) -> dict[str, Measure]:
    """They move before the accuracies do. The refitted head is a regression, so it has no log-loss."""
    signs = np.where(test.false, 1.0, -1.0)
    margins = test.by_boundary(
        signs * refitted, corpus, unit="label units", trivial=0.0, higher_is_better=True
    )
    found = {f"{CONTINUOUS['refit']}/{kind}": margins}
    if own is not None and (odds := own.log_odds_false(*features, kind)) is not None:
        losses = np.logaddexp(0, -signs * odds.numpy())
        found[f"{CONTINUOUS['own']}/{kind}"] = test.by_boundary(
            losses, corpus, unit="nats", trivial=np.log(2)
        )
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
    sets: Mapping[str, Pairs],
    intervention: str | None,
    attention: Sequence[str] = (),
) -> Iterator[tuple[str, Features]]:
    split, once = next(iter(sets.values())).split, distinct(sets.values())
    rows: list[PairIds]
    mixed = corpus if isinstance(corpus, CommonText) and not corpus.has_one_tokenizer else None
    if intervention is None and not mixed and is_corpus_tokenizer(model.tokenizer, corpus):
        rows = _paired(stored_ids(split, once.spans), once.pairs)
    else:
        if mixed:
            half = (mixed.max_length - 3) // 2
            segments = segments_of(mixed.fitted(texts_of(split, once.spans), half), model.tokenizer, half)
        else:
            segments = retokenized(split, once.spans, model.tokenizer, (config.input.max_length - 3) // 2)
        if intervention == "shuffle-words":
            rows = shuffle_words(segments, once.pairs)
        elif intervention == "hide-shared":
            common = function_words(corpus.split("validation"))
            rows = hide_shared(segments, once.pairs, common, model.special.mask)
        else:
            rows = _paired([segment.ids for segment in segments], once.pairs)
    return zip(sets, map(encode(model, rows, pick_device(config), attention).take, once.of_kind), strict=True)


def _paired(ids: list[np.ndarray], pairs: np.ndarray) -> list[PairIds]:
    return [(ids[a], ids[b]) for a, b in pairs.tolist()]


def _own_head(model: LoadedModel) -> tuple[PairObjective | None, str]:
    """The model's pair objective, and a few words on it or on why there is none."""
    if model.pair_setup:
        setup = PairSetup(**model.pair_setup)
        if setup.name not in registry.entries(registry.PAIR):
            return None, f"missing: this workspace lacks the pair objective {setup.name}"
        own = setup.build(model.hidden_size)
        try:
            own.load_state_dict(model.pair_weights)
        except RuntimeError:
            return None, f"missing: the pair objective {setup.name} has changed since it was trained"
        return own.eval(), f"trained, by {setup.name}"
    if model.pair_head is None:
        return None, "missing: the checkpoint holds no trained pair head"
    # Two classes, whichever negative they were trained on: NSP and SOP judge a pair alike.
    own = PairSetup("nsp", "cls", negatives=[""]).build(model.hidden_size, model.pair_head.cpu())
    return (
        own.eval(),
        f"trained, on {'the segment means' if isinstance(model.pair_head, SegmentsHead) else '[CLS]'}",
    )
