"""A step's examples as a function of (seed, step), so that resuming is instant and exact.

A unit is a place where a row can be made, such as a sentence boundary. Each step has its own stretch of the
epoch's shuffled units, a little more than it needs, and takes the rows whose total comes closest to the token
budget. The spare units wait for another epoch.
"""

import dataclasses
from pathlib import Path

import numpy as np

from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.examples import Examples, assemble, choose_targets, hide
from study.formats.mix import Mixed, Unmixed
from study.formats.rows import Rows
from study.records import PRETRAIN_RECORD, brief_record, find_run
from study.rng import scramble, stream_seed, uniform
from study.starts import lineage


class Batches:
    """The steps of a run on one split: `rows` gives a step's spans, and `examples` its tokens and masks."""

    def __init__(self, config: Config, corpus: Corpus, split: str = "train") -> None:
        self.config, self.corpus = config, corpus
        self.seed = text_seed(config)
        self.split, text = corpus.split(split), (config, corpus, split, self.seed)
        self._text = Mixed(*text, branch_step(config)) if corpus.sources else Unmixed(*text)
        self.format = next(iter(self._text.formats.values()))  # in a mixture, the first source's
        self.classes = 1 + len(config.input.kinds)
        self._ordinary_ids = np.setdiff1d(np.arange(corpus.vocab_size), dataclasses.astuple(corpus.special))

    def notes(self) -> list[str]:
        """What the format cuts or leaves out, in sentences for the user."""
        formats = self._text.formats
        return [f"{name}: {note}" if name else note for name in formats for note in formats[name].notes()]

    def rows(self, step: int) -> Rows:
        """The step's rows, as many as come closest to `train.tokens_per_step`."""
        budget, count = self.config.train.tokens_per_step, self._text.stride
        while (
            rows := self._text.rows(step, (np.arange(count) + step) % self.classes)
        ).lengths.sum() < budget:
            count *= 2
        totals = np.cumsum(rows.lengths)
        return rows.select(np.arange(count) <= np.abs(totals - budget).argmin())

    def examples(self, step: int, rows: Rows, numbers: np.ndarray | None = None) -> Examples:
        """The step's rows as tokens, with their masks. For only some rows, give their `numbers` in it."""
        masking, corpus = self.config.masking, self.corpus
        numbers = np.arange(len(rows)) if numbers is None else numbers
        tokens = assemble(rows, self.split.tokens, corpus.special)
        # A token's key is its place in the corpus, so a swap or another B leaves its draws alone.
        place = np.where(tokens.is_text, tokens.offsets, -1 - tokens.positions).astype(np.uint64)

        def keys_for(visits: np.ndarray) -> np.ndarray:
            salts = scramble(visits.astype(np.uint64) + np.uint64(stream_seed(self.seed, "masks")))
            return scramble(salts[tokens.row] + place)

        keys = fresh = keys_for(step * self._text.stride + numbers)
        if masking.schedule == "static":
            keys = keys_for(self._text.epochs(step, rows, numbers) % masking.copies)
        rate = masking.rate_at(step, step_count(self.config))
        is_target = choose_targets(tokens, keys, corpus.word_start, masking.unit, rate)
        masked_ids = hide(
            tokens.ids, is_target, keys, corpus.special.mask, self._ordinary_ids, masking.shares
        )
        order, progress = uniform(fresh, "order"), step / max(step_count(self.config), 1)
        return Examples(
            tokens, is_target, masked_ids, order, rows.labels, fresh, progress, corpus.special.mask
        )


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


def branch_step(config: Config) -> int:
    """The number of steps that a run has in common with its control."""
    return round(config.train.branch_at * step_count(config))
