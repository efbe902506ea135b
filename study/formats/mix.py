"""How a step's rows are drawn: from one text, or from several sources in the shares of `train.mix`.

Each source has its own format and order, so a row and its negative come from one source. A step gives each a
stretch of its order in proportion to its share, and shuffles the sources over its rows. A source's place is a
function of the step, so nothing is carried from one step to the next.
"""

import math

import numpy as np

from study.config.schema import Config
from study.corpus.mixture import Source, sources_of
from study.corpus.store import Corpus
from study.errors import StudyError
from study.formats.rows import Rows, make_format
from study.formats.walk import Walk, units_for
from study.rng import stream

# Rows whose lengths are measured. In a mixture, an error in their mean is one in the shares.
_MEASURED, _MEASURED_IN_A_MIXTURE = 512, 8192


class Unmixed:
    def __init__(self, config: Config, corpus: Corpus, split: str, seed: int) -> None:
        self._walk, self._seed = Walk(make_format(config, corpus.split(split), seed)), seed
        self.formats = {"": self._walk.format}
        lengths = self._walk.lengths(_MEASURED)
        self.stride = units_for(config.train.tokens_per_step, lengths.mean(), lengths.std())

    def rows(self, step: int, labels: np.ndarray) -> Rows:
        """A row for each label. Those beyond the `stride` are the next step's."""
        return self._walk.rows(step * self.stride, labels, stream(self._seed, "negatives", step))

    def epochs(self, step: int, rows: Rows, numbers: np.ndarray) -> np.ndarray:
        return (step * self.stride + numbers) // len(self._walk.format)


class Mixed:
    """The same for a mixture. Up to step `branch`, the places move as the trunk's do."""

    def __init__(self, config: Config, corpus: Corpus, split: str, seed: int, branch: int) -> None:
        own, trunk = shares(config, corpus), shares(config.trunk or config, corpus)
        used = np.flatnonzero(own + trunk)
        sources = [sources_of(corpus)[number] for number in used]
        self._walks = [_walk(config, source, split, seed) for source in sources]
        self.formats = {source.name: walk.format for source, walk in zip(sources, self._walks, strict=True)}
        self._offsets = np.array([source.token_offset(split) for source in sources])
        lengths = np.array([walk.lengths(_MEASURED_IN_A_MIXTURE) for walk in self._walks])
        self._rates, self._trunk_rates = (_rates(config, each[used], lengths) for each in (own, trunk))
        self._seed, self._branch = seed, branch
        self.stride = round(self._rates.sum())

    def rows(self, step: int, labels: np.ndarray) -> Rows:
        origins, ahead = np.empty(0, np.int64), step
        while len(origins) < len(labels):
            dealt = np.arange(len(self._walks)).repeat(self._places(ahead + 1) - self._places(ahead))
            origins = np.append(origins, stream(self._seed, "mix", ahead).permutation(dealt))
            ahead += 1
        spans, found = [], np.zeros_like(labels)
        for number, (walk, offset) in enumerate(zip(self._walks, self._offsets, strict=True)):
            if len(its := np.flatnonzero(origins[: len(labels)] == number)):
                rng = stream(self._seed, f"negatives/{offset}", step)
                rows = walk.rows(self._places(step)[number], labels[its], rng)
                spans.append([rows.starts + offset, rows.stops + offset, its[rows.row], rows.types, rows.cut])
                found[its] = 0 if rows.labels is None else rows.labels
        joined = np.hstack(spans)
        starts, stops, row, types, cut = joined[:, np.argsort(joined[2], kind="stable")]
        return Rows(starts, stops, row, types, cut.astype(bool), None if rows.labels is None else found)

    def epochs(self, step: int, rows: Rows, numbers: np.ndarray) -> np.ndarray:
        """For each row, the epoch that its source is in as the step begins."""
        firsts = rows.starts[np.searchsorted(rows.row, np.arange(len(rows)))]
        sizes = [len(walk.format) for walk in self._walks]
        return (self._places(step) // sizes)[np.searchsorted(self._offsets, firsts, "right") - 1]

    def _places(self, step: int) -> np.ndarray:
        """How many units of each source the earlier steps were given."""
        common = min(step, self._branch)
        return (common * self._trunk_rates + (step - common) * self._rates).astype(np.int64)


def shares(config: Config, corpus: Corpus) -> np.ndarray:
    """Each source's share of the tokens."""
    sizes = [source.training_tokens for source in sources_of(corpus)]
    given = np.array(config.train.mix.split("/") if config.train.mix else sizes, float)
    return given / given.sum()


def passes(config: Config, corpus: Corpus) -> dict[str, float]:
    """By source, the tokens that a run reads of it over those that it has for training."""
    common = config.train.branch_at
    whole = common * shares(config.trunk or config, corpus) + (1 - common) * shares(config, corpus)
    return {
        source.name: share * config.train.tokens / source.training_tokens
        for source, share in zip(sources_of(corpus), whole.tolist(), strict=True)
    }


def _walk(config: Config, source: Source, split: str, seed: int) -> Walk:
    try:
        return Walk(make_format(config, source.split(split), seed), f"text order/{source.number}")
    except StudyError as error:
        raise StudyError(f"corpus.sources: {source.name}: {error}") from None


def _rates(config: Config, of_tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The units that a step gives each source. One with shorter rows needs more for its share."""
    of_rows = of_tokens / lengths.mean(1)
    of_rows /= of_rows.sum()
    mean, square = of_rows @ lengths.mean(1), of_rows @ np.square(lengths).mean(1)
    return of_rows * units_for(config.train.tokens_per_step, mean, math.sqrt(max(square - mean**2, 0)))
