"""Scores the shortcuts on the very pairs that a format would train on."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from study import registry
from study.config.pretraining import InputSettings
from study.config.schema import Config
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.formats.rows import Draw
from study.probes.pairs import Pairs, negatives_stream, sample, true_then_false
from study.probes.shortcuts import TRAINING_UNITS, VALIDATION_UNITS, Cues, shortcut_calls, training_documents
from study.probes.summary import score


def audit(
    corpus: Corpus, config: Config, constructions: Sequence[str], kinds: Sequence[str], count: int
) -> Iterator[dict[str, Any]]:
    """One entry for each construction and kind: its scores, or a `note` on why it has none."""
    cues = Cues(corpus, config.input.max_length)
    for construction in constructions:
        for kind in kinds:
            boundaries = "distant" if kind == "same-document" else config.input.boundaries
            settings = dataclasses.replace(
                config.input, construction=construction, negatives=kind, boundaries=boundaries
            )
            entry = {"construction": construction, "negatives": kind}
            try:
                yield entry | _scores(corpus, cues, settings, count)
            except StudyError as error:
                yield entry | {"note": str(error)}


def _scores(corpus: Corpus, cues: Cues, settings: InputSettings, count: int) -> dict[str, Any]:
    test = _draw(corpus.split("test"), settings, count)
    validation = _draw(corpus.split("validation"), settings, VALIDATION_UNITS)
    train = _draw(training_documents(corpus, settings.negatives), settings, TRAINING_UNITS)
    return {
        "pairs": len(test),
        "false_share": round(100 * float(test.false.mean()), 2),
        "shortcuts": {
            name: score((100.0 * (calls == test.false)).tolist(), test.documents.tolist())
            for name, calls in shortcut_calls(cues, train, validation, test).items()
        },
    }


def _draw(split: Split, settings: InputSettings, count: int) -> Pairs:
    """Up to twice `count` pairs."""
    builder = registry.load("formats", settings.format)(split, settings, 0)
    if settings.construction == "controlled":
        units, false = true_then_false(sample(len(builder), count))
    else:  # the papers' code chooses its own labels
        units = sample(len(builder), 2 * count)
        false = np.arange(len(units)) % 2 == 1
    return Pairs(split, builder.rows(Draw(units, false, negatives_stream(settings.negatives))))
