"""Scores the shortcuts on the very pairs that a format would train on."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from study.config.pretraining import EVERY_BOUNDARY
from study.config.rules import boundaries_for
from study.config.schema import Config
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.formats.rows import Draw, make_format
from study.probes.pair_sets import Pairs, negatives_stream, sample, true_then_false
from study.probes.shortcuts import TRAINING_UNITS, VALIDATION_UNITS, Cues, shortcut_calls, training_documents
from study.probes.summary import score


def audit(
    corpus: Corpus, config: Config, constructions: Sequence[str], kinds: Sequence[str], count: int
) -> Iterator[dict[str, Any]]:
    """One entry for each construction and kind: its scores, or a `note` on why it has none."""
    cues = Cues(corpus, config.input.max_length)
    for construction in constructions:
        for kind in kinds:
            limit = boundaries_for([kind])
            boundaries = config.input.boundaries if limit == EVERY_BOUNDARY else limit
            settings = dataclasses.replace(
                config.input, construction=construction, negatives=kind, boundaries=boundaries
            )
            entry = {"construction": construction, "negatives": kind}
            try:
                yield entry | _scores(corpus, cues, dataclasses.replace(config, input=settings), count)
            except StudyError as error:
                yield entry | {"note": str(error)}


def _scores(corpus: Corpus, cues: Cues, config: Config, count: int) -> dict[str, Any]:
    test = _draw(corpus.split("test"), config, count)
    validation = _draw(corpus.split("validation"), config, VALIDATION_UNITS)
    train = _draw(training_documents(corpus, config.input.negatives), config, TRAINING_UNITS)
    return {
        "pairs": len(test),
        "false_share": round(100 * float(test.false.mean()), 2),
        "shortcuts": {
            name: score((100.0 * (calls == test.false)).tolist(), test.documents.tolist())
            for name, calls in shortcut_calls(cues, train, validation, test).items()
        },
    }


def _draw(split: Split, config: Config, count: int) -> Pairs:
    """Up to twice `count` pairs."""
    builder = make_format(config, split, 0)
    if config.input.construction == "controlled":
        units, false = true_then_false(sample(len(builder), count))
    else:  # the papers' code chooses its own labels
        units = sample(len(builder), 2 * count)
        false = np.arange(len(units)) % 2 == 1
    return Pairs(split, builder.rows(Draw(units, false, negatives_stream(config.input.negatives))))
