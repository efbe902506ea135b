"""The order in which a run visits one text: each epoch shuffles its units, and places count through them."""

import math
from functools import lru_cache

import numpy as np

from study.corpus.indexes import indexed
from study.formats.rows import Draw, Format, Rows
from study.rng import stream


class Walk:
    def __init__(self, format: Format, name: str = "text order") -> None:
        self.format, self._name = format, name
        self._shuffled = lru_cache(maxsize=2)(self._shuffle)

    def rows(self, place: int, labels: np.ndarray, rng: np.random.Generator) -> Rows:
        """A row for each label, from the units that begin at `place`."""
        epochs, places = np.divmod(place + np.arange(len(labels)), len(self.format))
        units = np.concatenate(
            [self._shuffled(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()],
            dtype=np.int64,
        )
        return self.format.rows(Draw(units, labels > 0, rng, int(epochs[0]), labels))

    def lengths(self, count: int) -> np.ndarray:
        """Those of some rows. They are true pairs, so that arms with different negatives walk in step."""
        units = np.linspace(0, len(self.format) - 1, count).astype(np.int64)
        return self.format.rows(Draw(units, np.zeros(count, bool), stream(0, "estimate"))).lengths

    def _shuffle(self, epoch: int) -> np.ndarray:
        seed, count = self.format.seed, len(self.format)
        narrow = np.min_scalar_type(count).newbyteorder("<")

        def build() -> list[np.ndarray]:
            order = np.arange(count, dtype=narrow)
            stream(seed, self._name, epoch).shuffle(order)  # what `permutation` gives, in half the memory
            return [order]

        return indexed(self.format.split, "order", [seed, epoch, count], build, narrow, passing=True)


def units_for(tokens: int, mean: float, deviation: float) -> int:
    """How many units a step is given: enough for its tokens, with three standard deviations to spare."""
    needed = tokens / mean
    return math.ceil(needed + 3 * math.sqrt(needed) * deviation / mean) + 1
