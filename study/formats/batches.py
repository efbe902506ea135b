"""A step's examples as a function of (seed, step), so that resuming is instant and exact.

A unit is a place where a row can be made, such as a sentence boundary. Each step has its own stretch of the
epoch's shuffled units, a little more than it needs, and takes the rows whose total comes closest to the token
budget. The spare units wait for another epoch.
"""

import dataclasses
import math
from functools import lru_cache
from pathlib import Path

import numpy as np

from study.config.schema import Config
from study.corpus.indexes import indexed
from study.corpus.store import Corpus
from study.formats.examples import Examples, assemble, choose_targets, hide
from study.formats.rows import Draw, Rows, make_format
from study.records import PRETRAIN_RECORD, brief_record, find_run
from study.rng import scramble, stream, stream_seed, uniform
from study.starts import lineage

_ROWS_TO_ESTIMATE_LENGTH = 512


class Batches:
    """The steps of a run on one split: `rows` gives a step's spans, and `examples` its tokens and masks."""

    def __init__(self, config: Config, corpus: Corpus, split: str = "train") -> None:
        self.config, self.corpus = config, corpus
        self.seed = text_seed(config)
        self.format = make_format(config, corpus.split(split), self.seed)
        self.classes = 1 + len(config.input.kinds)
        self._ordinary_ids = np.setdiff1d(np.arange(corpus.vocab_size), dataclasses.astuple(corpus.special))
        self._shuffled = lru_cache(maxsize=2)(self._shuffle)
        self._stride = self._units_per_step()

    def rows(self, step: int) -> Rows:
        """The step's rows, as many as come closest to `train.tokens_per_step`."""
        budget, count = self.config.train.tokens_per_step, self._stride
        while (rows := self._draw(step, count)).lengths.sum() < budget:
            count *= 2
        totals = np.cumsum(rows.lengths)
        return rows.select(np.arange(count) <= np.abs(totals - budget).argmin())

    def examples(self, step: int, rows: Rows, numbers: np.ndarray | None = None) -> Examples:
        """The step's rows as tokens, with their masks. For only some rows, give their `numbers` in it."""
        masking, corpus = self.config.masking, self.corpus
        draws = step * self._stride + (np.arange(len(rows)) if numbers is None else numbers)
        tokens = assemble(rows, self.format.split.tokens, corpus.special)
        # A token's key is its place in the corpus, so a swap or another B leaves its draws alone.
        place = np.where(tokens.is_text, tokens.offsets, -1 - tokens.positions).astype(np.uint64)

        def keys_for(visits: np.ndarray) -> np.ndarray:
            salts = scramble(visits.astype(np.uint64) + np.uint64(stream_seed(self.seed, "masks")))
            return scramble(salts[tokens.row] + place)

        fresh = keys_for(draws)
        keys = keys_for(draws // len(self.format) % masking.copies) if masking.schedule == "static" else fresh
        rate = masking.rate_at(step, step_count(self.config))
        is_target = choose_targets(tokens, keys, corpus.word_start, masking.unit, rate)
        masked_ids = hide(
            tokens.ids, is_target, keys, corpus.special.mask, self._ordinary_ids, masking.shares
        )
        order, progress = uniform(fresh, "order"), step / max(step_count(self.config), 1)
        return Examples(
            tokens, is_target, masked_ids, order, rows.labels, fresh, progress, corpus.special.mask
        )

    def _draw(self, step: int, count: int) -> Rows:
        epochs, places = np.divmod(step * self._stride + np.arange(count), len(self.format))
        units = np.concatenate(
            [self._shuffled(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()],
            dtype=np.int64,
        )
        labels, rng = (np.arange(count) + step) % self.classes, stream(self.seed, "negatives", step)
        return self.format.rows(Draw(units, labels > 0, rng, int(epochs[0]), labels))

    def _shuffle(self, epoch: int) -> np.ndarray:
        """The order in which an epoch visits the units."""
        seed, count = self.seed, len(self.format)
        narrow = np.min_scalar_type(count).newbyteorder("<")

        def build() -> list[np.ndarray]:
            order = np.arange(count, dtype=narrow)
            stream(seed, "text order", epoch).shuffle(order)  # what `permutation` gives, in half the memory
            return [order]

        return indexed(self.format.split, "order", [seed, epoch, count], build, narrow, passing=True)

    def _units_per_step(self) -> int:
        """How many units a step is given: enough for its tokens, with three standard deviations to spare.

        It is judged on true pairs alone, so that arms with different negatives walk the text in step.
        """
        units = np.linspace(0, len(self.format) - 1, _ROWS_TO_ESTIMATE_LENGTH).astype(np.int64)
        lengths = self.format.rows(Draw(units, np.zeros(len(units), bool), stream(0, "estimate"))).lengths
        needed = self.config.train.tokens_per_step / lengths.mean()
        return math.ceil(needed + 3 * math.sqrt(needed) * lengths.std() / lengths.mean()) + 1


def text_seed(config: Config) -> int:
    """The seed of a run's text order, negatives and masks: its own, unless its first weights may have met it.

    Otherwise it goes by the run's generation, so that arms which continue different runs still share it.
    """
    if not (init := config.model.init):
        return config.seed
    generation, run = len(lineage(init)), find_run(init)
    record = brief_record(run / PRETRAIN_RECORD) if run else None
    is_another = record.settings["seed"] != config.seed if record else not Path(init).is_dir()
    if generation == 1 and is_another:
        return config.seed
    return stream_seed(config.seed, "continued", generation) % 2**32


def step_count(config: Config) -> int:
    """The number of optimizer steps in a run."""
    return max(1, round(config.train.tokens / config.train.tokens_per_step)) if config.train.tokens else 0
