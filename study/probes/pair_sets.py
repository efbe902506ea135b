"""The pairs that every probe and every shortcut is scored on. They depend on no arm and no seed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from analysis.records import Measure
from study.config.rules import boundaries_for
from study.config.schema import Config
from study.corpus.store import Corpus, Split
from study.errors import StudyError
from study.formats.controlled import ControlledPairs
from study.formats.rows import Rows, RowSettings, documents_at
from study.records import digest
from study.rng import stream

# The closest in length of only a few draws is too seldom very short or very long, which tells the label.
LENGTH_MATCHING_TRIES = 64


@dataclass(frozen=True)
class Pairs:
    """Rows of two spans. In the probe's, the true pair of each boundary comes first, then the false ones."""

    split: Split
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def false(self) -> np.ndarray:
        assert self.rows.labels is not None
        return self.rows.labels.astype(bool)

    @cached_property
    def spans(self) -> np.ndarray:
        """Token offsets: [pairs, A or B, start or stop]."""
        return np.stack([self.rows.starts, self.rows.stops], axis=1).reshape(-1, 2, 2)

    @cached_property
    def documents(self) -> np.ndarray:
        """The document that each A comes from."""
        return documents_at(self.split, self.spans[:, 0, 0])

    def measure(self, called_false: np.ndarray, corpus: Corpus) -> Measure:
        """The accuracy of these calls, in percent."""
        return self.by_boundary(100 * (called_false == self.false), corpus, trivial=50.0)

    def by_boundary(self, of_pairs: np.ndarray, corpus: Corpus, **about: Any) -> Measure:
        """One score for each boundary: the mean over its true and its false pair."""
        scores = of_pairs.reshape(2, -1).mean(0)
        examples = digest([corpus.digest, corpus.tokenizer_digest, self.spans.tolist()])
        clusters = self.documents[: len(scores)]
        return Measure(scores.tolist(), clusters.tolist(), examples, "test", **about)


def sample(size: int, count: int) -> np.ndarray:
    """Up to `count` of `size` units, without repeats. A smaller sample is part of a larger one."""
    return np.sort(stream(0, "probe boundaries").permutation(size)[:count])


def true_then_false(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.tile(units, 2), np.repeat([False, True], len(units))


def negatives_stream(kind: str) -> np.random.Generator:
    return stream(0, f"probe negatives/{kind}")


def probe_pairs(split: Split, config: Config, kind: str, count: int) -> Pairs:
    """A true and a false pair of one kind, at each of up to `count` boundaries."""
    paragraphs = config.probe.paragraphs
    settings = RowSettings(
        negatives=kind,
        max_length=config.input.max_length,
        paragraphs=paragraphs,
        length_tries=LENGTH_MATCHING_TRIES,
        components=config.components,
    )
    builder = ControlledPairs(split, settings)
    boundaries = builder.boundaries[sample(len(builder), count)]
    if not len(boundaries):
        needed = {
            "ignored": "two sentences",
            "within": "a paragraph of two sentences",
            "between": "two paragraphs",
        }
        raise StudyError(f"No held-out document has {needed[paragraphs]}.")
    boundaries = boundaries[builder.usable(boundaries, replace(settings, boundaries=boundaries_for([kind])))]
    if not len(boundaries):
        raise StudyError("No drawn boundary lies in a document that is long enough for this negative.")
    return Pairs(split, builder.at(*true_then_false(boundaries), negatives_stream(kind)))


@dataclass(frozen=True)
class ProbeSet:
    validation: dict[str, Pairs]  # by kind of negative; heads are fitted on these
    test: dict[str, Pairs]
    notes: list[str]


def probe_set(corpus: Corpus, config: Config, fitting_count: int) -> ProbeSet:
    """The pairs of every kind of negative that is asked for and that both held-out splits allow."""
    found = ProbeSet({}, {}, [])
    counts = {"validation": fitting_count, "test": config.probe.boundaries}
    for kind in sorted(set(config.probe.negatives)):
        try:
            found.validation[kind], found.test[kind] = (
                probe_pairs(corpus.split(name), config, kind, count) for name, count in counts.items()
            )
        except StudyError as error:
            found.notes.append(f"{kind} is left out. {error}")
    return found


@dataclass(frozen=True)
class Distinct:
    """The segments and pairs of several kinds, each once: all kinds share their A and their true pair."""

    spans: np.ndarray  # [segments, start or stop]
    pairs: np.ndarray  # [pairs, A or B], numbers of segments
    of_kind: list[np.ndarray]  # for each set of pairs, numbers of pairs


def distinct(sets: Iterable[Pairs]) -> Distinct:
    every = [pairs.spans for pairs in sets]
    spans, segments = np.unique(np.concatenate(every).reshape(-1, 2), axis=0, return_inverse=True)
    pairs, numbers = np.unique(segments.reshape(-1, 2), axis=0, return_inverse=True)
    return Distinct(spans, pairs, np.split(numbers.ravel(), np.cumsum([len(each) for each in every])[:-1]))
