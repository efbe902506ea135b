"""How far a pair task can be solved without understanding: the floor under every probe's score.

Each shortcut is a ridge regression on one cue, a sparse matrix with a row for each pair.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from analysis.records import BEST_POSSIBLE, Measure
from study import registry
from study.config.pretraining import EVERY_BOUNDARY
from study.config.rules import boundaries_for
from study.config.schema import Config
from study.corpus.indexes import search
from study.corpus.planted import best_possible
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.formats.rows import Draw, documents_of, make_format
from study.probes.common_text import scored_on
from study.probes.pair_sets import Pairs, negatives_stream, probe_pairs, probe_set, sample, true_then_false
from study.probes.summary import score
from study.records import StepResult
from study.rng import scramble

WORD_BUCKETS = 1 << 20
STEPS = 24
OPENING_PIECES = 3
TRAINING_UNITS = 16_000  # each gives two pairs
VALIDATION_UNITS = 4000
TRAINING_DOCUMENTS = 50_000
PENALTIES = (3000.0, 300.0, 30.0, 10.0, 3.0)


def shortcuts(corpus: Corpus, config: Config) -> StepResult:
    """Score the shortcuts on the probe's pairs."""
    corpus, config = scored_on(corpus, config)
    pairs = probe_set(corpus, config, VALIDATION_UNITS)
    cues = Cues(corpus, config)
    measures: dict[str, Measure] = {}
    for kind, test in pairs.test.items():
        if (best := best_possible(corpus, test.spans, test.false, kind)) is not None:
            measures[f"{BEST_POSSIBLE}/{kind}"] = test.measure(best, corpus)
        try:
            train = probe_pairs(_training_documents(corpus, kind), config, kind, TRAINING_UNITS)
        except StudyError as error:
            pairs.notes.append(f"{kind} has no shortcuts, for want of training pairs. {error}")
            continue
        for name, calls in _shortcut_calls(cues, train, pairs.validation[kind], test).items():
            measures[f"{name}/{kind}"] = test.measure(calls, corpus)
    return StepResult(measures, {"notes": pairs.notes})


def audit(
    corpus: Corpus, config: Config, constructions: Sequence[str], kinds: Sequence[str], count: int
) -> Iterator[dict[str, Any]]:
    """Score the shortcuts on the very pairs that a format would train on.

    There is one entry for each construction and kind: its scores, or a `note` on why it has none.
    """
    cues = Cues(corpus, config)
    for construction in constructions:
        for kind in kinds:
            rearranges = registry.get(registry.NEGATIVE, kind).declared.rearranges
            if rearranges and construction == "faithful" and len(constructions) > 1:
                continue  # the papers' code has no such pairs
            limit = boundaries_for([kind])
            boundaries = config.input.boundaries if limit == EVERY_BOUNDARY else limit
            settings = dataclasses.replace(
                config.input, construction=construction, negatives=kind, boundaries=boundaries
            )
            entry = {"construction": construction, "negatives": kind}
            try:
                yield entry | _audited(corpus, cues, dataclasses.replace(config, input=settings), count)
            except StudyError as error:
                yield entry | {"note": str(error)}


def _audited(corpus: Corpus, cues: "Cues", config: Config, count: int) -> dict[str, Any]:
    test = _draw(corpus.split("test"), config, count)
    validation = _draw(corpus.split("validation"), config, VALIDATION_UNITS)
    train = _draw(_training_documents(corpus, config.input.negatives), config, TRAINING_UNITS)
    return {
        "pairs": len(test),
        "false_share": round(100 * float(test.false.mean()), 2),
        "shortcuts": {
            name: score((100.0 * (calls == test.false)).tolist(), test.documents.tolist())
            for name, calls in _shortcut_calls(cues, train, validation, test).items()
        },
    }


def _draw(split: Split, config: Config, count: int) -> Pairs:
    """Up to twice `count` pairs of the configured format."""
    builder = make_format(config, split, 0)
    if config.input.construction == "controlled":
        units, false = true_then_false(sample(len(builder), count))
    else:  # the papers' code chooses its own labels
        units = sample(len(builder), 2 * count)
        false = np.arange(len(units)) % 2 == 1
    return Pairs(split, builder.rows(Draw(units, false, negatives_stream(config.input.negatives))))


def _training_documents(corpus: Corpus, kind: str) -> Split:
    """The first documents of the training split, which are a random sample of it."""
    train, count = corpus.split("train"), TRAINING_DOCUMENTS
    if registry.get(registry.NEGATIVE, kind).declared.depends_on_size:
        count = max(len(corpus.split("test").document_starts), 100)
    documents = train.document_starts[: count + 1]
    sentences = train.sentence_starts[: documents[-1] + 1]
    return dataclasses.replace(
        train, tokens=train.tokens[: sentences[-1]], sentence_starts=sentences, document_starts=documents
    )


def _shortcut_calls(cues: "Cues", train: Pairs, validation: Pairs, test: Pairs) -> dict[str, np.ndarray]:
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
        **({"speakers": _calls(cues.junction, train, validation, test)} if cues.speakers else {}),
    }


def _calls(
    cue: Callable[[Pairs], sparse.csr_array], train: Pairs, validation: Pairs, test: Pairs
) -> np.ndarray:
    """Fit a ridge regression, with the penalty that does best on validation, and call each test pair."""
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


class Cues:
    """What each shortcut sees of a set of pairs."""

    def __init__(self, corpus: Corpus, config: Config) -> None:
        self.corpus, self.max_length, self.speakers = corpus, config.input.max_length, config.probe.speakers

    def lengths(self, pairs: Pairs) -> sparse.csr_array:
        """Both lengths, their sum and their difference, exactly and in bands; and a coarse table of both."""
        a, b = np.diff(pairs.spans)[..., 0].T
        limit = self.max_length
        values = [a, b, a + b, a - b + limit]
        columns = [value // width for value in values for width in (1, 4, 16)]
        columns += [np.sign(a - b) + 1, a * 16 // limit * 16 + b * 16 // limit]
        return _one_hot(np.stack(columns, axis=1), max(2 * limit, 256))

    def overlap(self, pairs: Pairs) -> sparse.csr_array:
        """The cosine of A and B, weighted towards rare terms, over pieces and over whole words.

        Each is coded as steps, so that a linear head can place its threshold anywhere.
        """
        thresholds = np.linspace(0, 0.75, STEPS) ** 2
        steps = []
        for terms, rarity in zip(self._terms(pairs), self._rarities, strict=True):
            vectors = _unit_rows(terms, rarity)
            steps.append((vectors[0::2] * vectors[1::2]).sum(axis=1)[:, None] > thresholds)
        return sparse.csr_array(np.hstack(steps).astype(np.float32))

    def words(self, pairs: Pairs) -> sparse.csr_array:
        """Which pieces A holds, and which B holds. A linear head cannot compare the two."""
        tokens, bounds = _gather(pairs.split.tokens, pairs.spans.reshape(-1, 2))
        vocabulary = self.corpus.vocab_size
        bags = _unit_rows(_presence(tokens, bounds, vocabulary), np.ones(vocabulary, np.float32))
        return sparse.hstack([bags[0::2], bags[1::2]], format="csr")

    def openings(self, pairs: Pairs) -> sparse.csr_array:
        """The bags of words, and each segment's first pieces: few paragraphs open with "However"."""
        starts, stops = pairs.spans.reshape(-1, 2, 1).transpose(1, 0, 2)
        places = np.minimum(starts + np.arange(OPENING_PIECES), stops - 1)
        for span, offsets in pairs.rows.rearranged.items():
            places[span] = offsets[places[span] - starts[span]]
        places = places.reshape(len(pairs), -1)
        firsts = _one_hot(np.asarray(pairs.split.tokens)[places], self.corpus.vocab_size)
        return sparse.hstack([self.words(pairs), firsts * OPENING_PIECES**-0.5], format="csr")

    def junction(self, pairs: Pairs) -> sparse.csr_array:
        """Who says the last turn of A and who the first of B. It is told so, and reads no word."""
        split, segments = pairs.split, pairs.segments
        ends = np.array([[a[-1] for a in segments[0::2]], [b[0] for b in segments[1::2]]])
        turns = search(split.sentence_starts, ends, "right") - 1
        last, first = (turns - split.document_starts[documents_of(split, turns)]) % self.speakers
        return _one_hot((last * self.speakers + first)[:, None], self.speakers**2)

    def _terms(self, pairs: Pairs) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self._pieces_and_words(*_gather(pairs.split.tokens, pairs.spans.reshape(-1, 2)))

    def _pieces_and_words(
        self, tokens: np.ndarray, bounds: np.ndarray
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        begins = self.corpus.word_start[tokens]
        begins[bounds[:-1]] = True
        starts = np.flatnonzero(begins)
        words = np.add.reduceat(scramble(tokens.astype(np.uint64)), starts) % np.uint64(WORD_BUCKETS)
        return (
            _presence(tokens, bounds, self.corpus.vocab_size),
            _presence(words, np.searchsorted(starts, bounds), WORD_BUCKETS),
        )

    @cached_property
    def _rarities(self) -> list[np.ndarray]:
        """Inverse frequencies over the first sentences of the training split, whose order is random."""
        train = self.corpus.split("train")
        bounds = train.sentence_starts[:50_001]
        return [
            np.log(len(bounds) / (1 + np.bincount(terms.indices, minlength=terms.shape[1]))) ** 1.5 + 1e-6
            for terms in self._pieces_and_words(np.asarray(train.tokens[: bounds[-1]]), bounds)
        ]


def _gather(tokens: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans' tokens end to end, and where each span begins among them."""
    sizes = spans[:, 1] - spans[:, 0]
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    return np.asarray(tokens)[np.arange(bounds[-1]) + np.repeat(spans[:, 0] - bounds[:-1], sizes)], bounds


def _presence(terms: np.ndarray, bounds: np.ndarray, width: int) -> sparse.csr_array:
    content = (np.ones(len(terms), np.float32), terms.astype(np.int32), bounds.astype(np.int32))
    counts = sparse.csr_array(content, shape=(len(bounds) - 1, width))
    counts.sum_duplicates()
    return counts.sign()


def _unit_rows(terms: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    values = weights[terms.indices]
    norms = np.sqrt(np.add.reduceat(values**2, terms.indptr[:-1]))
    values = values / np.repeat(norms, np.diff(terms.indptr))
    return sparse.csr_array((values, terms.indices, terms.indptr), shape=terms.shape)


def _one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows, count = columns.shape
    return _presence((columns + width * np.arange(count)).ravel(), count * np.arange(rows + 1), width * count)
