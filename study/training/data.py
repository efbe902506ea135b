"""Serves a run's steps to one device: rows, then examples and their targets, then packed micro-batches."""

import dataclasses
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from pytorch_lightning.core.hooks import DataHooks
from torch.utils.data import DataLoader, Dataset

from study import registry
from study.corpus.indexes import search
from study.errors import StudyError
from study.formats.batches import Batches, step_count
from study.formats.examples import Examples
from study.formats.rows import Rows
from study.model.packed import CPU_BLOCK_COST, GPU_BLOCK_COST, MicroBatch, pack
from study.objectives.base import Objective
from study.training.ranks import ignore_stop_signals, sum_on_hosts

OWN_TARGETS = "own_predicted_tokens"  # in a step's totals, until the ranks have added theirs up


class MicroBatches(Dataset[MicroBatch]):
    """One device's micro-batches for the numbered `steps`, `runtime.accumulate` of them to a step."""

    def __init__(self, objective: Objective, batches: Batches, steps: range | None = None) -> None:
        self.objective, self.batches, self.config = objective, batches, batches.config
        self.steps = range(step_count(self.config)) if steps is None else steps
        self.rank, self.world_size, self.block_cost = 0, 1, CPU_BLOCK_COST
        self._is_plugin = registry.get(registry.TOKEN, self.config.objective.token).is_plugin
        network = getattr(objective, "network", None)  # an objective `without_weights` has none
        self._is_our_encoder = network is None or network.source is None
        self._examples = lru_cache(maxsize=1)(self._build_examples)

    def __len__(self) -> int:
        return len(self.steps) * self.config.runtime.accumulate

    def __getitem__(self, index: int) -> MicroBatch:
        accumulate = self.config.runtime.accumulate
        step, place = self.steps.start + index // accumulate, index % accumulate * self.world_size + self.rank
        examples, totals, sets = self._examples(step, self.rank, self.world_size)
        return self.micro_batch(examples, totals, step, place, accumulate * self.world_size, sets)

    def _build_examples(
        self, step: int, rank: int, ranks: int
    ) -> tuple[Examples, dict[str, int], np.ndarray]:
        """A rank's examples for a step, the whole step's counts, and the set that each example's row is in.

        Every rank draws the step's rows, which is quick, and builds tokens and masks for its own alone. A
        plugin's choice of targets may depend on the other rows, so for a plugin it builds them all.
        """
        rows = self.batches.rows(step)
        sets = self._sets(len(rows), rows.labels)
        if ranks == 1 or self._is_plugin:
            examples = self.with_targets(self.batches.examples(step, rows))
            return examples, self.count(rows, examples), sets
        mine = sets % ranks == rank
        examples = self.with_targets(self.batches.examples(step, rows.select(mine), np.flatnonzero(mine)))
        totals = self.count(rows, examples)
        totals[OWN_TARGETS] = totals.pop("predicted_tokens")
        return examples, totals, sets[mine]

    def with_targets(self, examples: Examples) -> Examples:
        """The examples, with the targets that the objective chooses."""
        return dataclasses.replace(examples, is_target=self.objective.targets(examples))

    def micro_batch(
        self,
        examples: Examples,
        totals: dict[str, int],
        step: int = 0,
        index: int = 0,
        count: int = 1,
        sets: np.ndarray | None = None,
    ) -> MicroBatch:
        """Pack the rows of micro-batch `index` of `count`. Give `sets` for only part of a step."""
        sets = self._sets(len(examples.tokens.lengths), examples.labels) if sets is None else sets
        mine = sets % count == index
        if not mine.all():
            examples = examples.select(mine)
        view, apart = self.objective.view(examples), self.config.input.segments == "apart"
        padded = self.block_cost != GPU_BLOCK_COST or not self._is_our_encoder
        packed = pack(
            examples, view, self.batches.corpus.special, self.block_cost, apart=apart, padded=padded
        )
        group_count = self.config.train.pair_groups
        groups = np.eye(group_count, dtype=np.float32)[sets[mine] % group_count]
        return MicroBatch(step, index, count, packed, torch.from_numpy(groups), totals)

    def count(self, rows: Rows, examples: Examples) -> dict[str, int]:
        """A step's totals: what its losses are means over, and what the run's record reports."""
        documents = search(self._document_offsets, rows.starts, "right")
        crossings = (np.diff(documents) != 0) & (np.diff(rows.row) == 0)
        return {
            "rows": len(rows),
            "tokens": int(rows.lengths.sum()),
            "predicted_tokens": int(examples.is_target.sum()),
            "squared_lengths": int(np.square(rows.lengths).sum()),
            "cross_document_rows": len(np.unique(rows.row[1:][crossings])),
            "false_pairs": 0 if rows.labels is None else int((rows.labels > 0).sum()),
            "cut_sentences": int(rows.cut.sum()),
        }

    @cached_property
    def _document_offsets(self) -> np.ndarray:
        split = self.batches.split
        return split.sentence_starts[split.document_starts]

    def _sets(self, count: int, labels: np.ndarray | None) -> np.ndarray:
        """Number the rows in sets of one of each class, so that every group and micro-batch has them all."""
        return np.arange(count) // (1 if labels is None else self.batches.classes)


class PretrainingData(lightning.LightningDataModule):
    """Hands Lightning the micro-batches of this process's rank, built in a worker where that pays."""

    def __init__(self, objective: Objective, batches: Batches, steps: range | None = None) -> None:
        super().__init__()
        if hooks := [name for name in vars(DataHooks) if name[0] != "_" and hasattr(batches.format, name)]:
            raise StudyError(
                f"the format {batches.config.input.format} defines Lightning's hook `{hooks[0]}`, which is "
                "never called on a format. Do that work in its `__init__` or `rows`, or in an objective."
            )
        self.micro_batches = MicroBatches(objective, batches, steps)
        self._targets = -1, 0  # the last step whose targets were added up, and their number

    def train_dataloader(self) -> DataLoader[MicroBatch]:
        assert self.trainer
        data, on_gpu = self.micro_batches, self.trainer.strategy.root_device.type == "cuda"
        data.rank, data.world_size = self.trainer.global_rank, self.trainer.world_size
        data.block_cost = GPU_BLOCK_COST if on_gpu else CPU_BLOCK_COST
        if not is_worth_a_worker(data.config.train.tokens_per_step, on_gpu):
            return DataLoader(data, batch_size=None, collate_fn=_unchanged, pin_memory=on_gpu)
        return DataLoader(
            data,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=1,
            multiprocessing_context="fork",
            pin_memory=on_gpu,
            worker_init_fn=lambda worker: ignore_stop_signals(),
        )

    def val_dataloader(self) -> DataLoader[MicroBatch]:
        return self.train_dataloader()

    def on_before_batch_transfer(self, batch: MicroBatch, dataloader_idx: int) -> MicroBatch:
        """Add up the ranks' targets, since the token loss is a mean over all of the step's."""
        if OWN_TARGETS not in batch.totals:
            return batch
        totals = dict(batch.totals)
        own = totals.pop(OWN_TARGETS)
        if self._targets[0] != batch.step:
            self._targets = batch.step, sum_on_hosts(own)[0]
        return dataclasses.replace(batch, totals=totals | {"predicted_tokens": self._targets[1]})

    def transfer_batch_to_device(
        self, batch: MicroBatch, device: torch.device, dataloader_idx: int
    ) -> MicroBatch:
        return batch.to(device)


def is_worth_a_worker(tokens_per_step: int, on_gpu: bool) -> bool:
    """Whether to build steps in another process. A small one is built in less time than it takes to send."""
    return on_gpu and tokens_per_step >= 32_768


def _unchanged(batch: Any) -> Any:
    return batch
