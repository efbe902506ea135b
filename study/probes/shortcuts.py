"""How far a pair task can be solved without understanding: the floor under every probe's score."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from study.config.schema import Config
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.probes.cues import Cues
from study.probes.pairs import Pairs, probe_pairs, probe_set
from study.results import Measure, StepResult

SHORTCUTS = ("majority", "length", "overlap", "bag-of-words", "openings")
TRAINING_UNITS = 16_000  # each gives two pairs
VALIDATION_UNITS = 4000
TRAINING_DOCUMENTS = 50_000
PENALTIES = (3000.0, 300.0, 30.0, 10.0, 3.0)


def shortcuts(corpus: Corpus, config: Config) -> StepResult:
    pairs = probe_set(corpus, config, VALIDATION_UNITS)
    cues, length = Cues(corpus, config.input.max_length), config.input.max_length
    measures: dict[str, Measure] = {}
    for kind, test in pairs.test.items():
        draw = partial(
            probe_pairs,
            max_length=length,
            kind=kind,
            count=TRAINING_UNITS,
            paragraphs=config.probe.paragraphs,
        )
        try:
            train = draw(training_documents(corpus, kind))
        except StudyError as error:
            pairs.notes.append(f"{kind} has no shortcuts, for want of training pairs. {error}")
            continue
        for name, calls in shortcut_calls(cues, train, pairs.validation[kind], test).items():
            measures[f"{name}/{kind}"] = test.measure(calls, corpus)
    return StepResult(measures, {"notes": pairs.notes})


def training_documents(corpus: Corpus, kind: str) -> Split:
    """The first documents of the training split, which are a random sample of it."""
    train, count = corpus.split("train"), TRAINING_DOCUMENTS
    if kind == "similar-document":  # in a larger pool than the test split, neighbours would be nearer
        count = max(len(corpus.split("test").document_starts), 100)
    documents = train.document_starts[: count + 1]
    sentences = train.sentence_starts[: documents[-1] + 1]
    return dataclasses.replace(
        train, tokens=train.tokens[: sentences[-1]], sentence_starts=sentences, document_starts=documents
    )


def shortcut_calls(cues: Cues, train: Pairs, validation: Pairs, test: Pairs) -> dict[str, np.ndarray]:
    """For each shortcut, the test pairs that it calls false."""
    # Overlap has few weights to fit, and a quarter of the pairs settles them.
    fewer = dataclasses.replace(
        train, rows=train.rows.select(np.arange(len(train)) % (len(train) // 2 or 1) % 4 == 0)
    )
    return {
        "majority": np.full(len(test), train.false.mean() > 0.5),
        "length": _calls(cues.lengths, train, validation, test),
        "overlap": _calls(cues.overlap, fewer, validation, test),
        "bag-of-words": _calls(cues.words, train, validation, test),
        "openings": _calls(cues.openings, train, validation, test),
    }


def _calls(
    cue: Callable[[Pairs], sparse.csr_array], train: Pairs, validation: Pairs, test: Pairs
) -> np.ndarray:
    """Ridge regression on the training pairs, with the penalty that does best on the validation pairs."""
    inputs, held = cue(train), cue(validation)
    centre, prior = inputs.mean(axis=0), float(2 * train.false.mean() - 1)
    moment = inputs.T @ (2 * train.false - 1 - prior).astype(np.float32)

    def predict(features: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
        return features @ weights - centre @ weights + prior

    def gram_times(weights: np.ndarray, penalty: float) -> np.ndarray:
        return inputs.T @ (inputs @ weights - centre @ weights) + penalty * weights

    path = [np.zeros_like(moment)]
    for penalty in PENALTIES:
        operator = LinearOperator((len(moment),) * 2, partial(gram_times, penalty=penalty), dtype=np.float32)
        path.append(cg(operator, moment, path[-1], rtol=1e-2, maxiter=50)[0])
    best = min(path[1:], key=lambda each: np.square(predict(held, each) - (2 * validation.false - 1)).sum())
    return predict(cue(test), best) > 0
