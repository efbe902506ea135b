"""An input format as a LightningDataModule, which serves a run's steps to one device.

A format's own class is NumPy alone, since importing Lightning takes six seconds and `study samples` and
`study audit` do without it. It joins this class when training starts, and so may override any of its hooks.
"""

import dataclasses
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from torch.utils.data import DataLoader, Dataset

from study import registry
from study.corpus.store import Corpus
from study.formats.batches import Batches, step_count
from study.formats.examples import Examples
from study.formats.rows import Rows, documents_at, make_format
from study.model.packed import CPU_BLOCK_COST, GPU_BLOCK_COST, Batch, pack
from study.objectives.base import Objective
from study.training.ranks import ignore_stop_signals


class Parts(Dataset[Batch]):
    """One device's parts of the numbered `steps`, each as the objective wants it."""

    def __init__(self, objective: Objective, batches: Batches, steps: range | None = None) -> None:
        self.objective, self.batches, self.config = objective, batches, batches.config
        self.steps = range(step_count(self.config)) if steps is None else steps
        self.rank, self.world_size, self.block_cost = 0, 1, CPU_BLOCK_COST
        self._whole_step = lru_cache(maxsize=1)(self._build_step)

    def __len__(self) -> int:
        return len(self.steps) * self.config.runtime.accumulate

    def __getitem__(self, index: int) -> Batch:
        accumulate = self.config.runtime.accumulate
        step = self.steps.start + index // accumulate
        part, parts = index % accumulate * self.world_size + self.rank, accumulate * self.world_size
        return self.batch(*self._whole_step(step), step, part, parts)

    def batch(
        self, examples: Examples, totals: dict[str, int], step: int = 0, part: int = 0, parts: int = 1
    ) -> Batch:
        # Rows go out in sets of one of each class, so that every group and part holds every label.
        sets = np.arange(len(examples.tokens.lengths)) // (
            1 if examples.labels is None else self.batches.classes
        )
        mine = sets % parts == part
        if parts > 1:
            examples = examples.select(mine)
        view, apart = self.objective.view(examples), self.config.input.segments == "apart"
        packed = pack(examples, view, self.batches.corpus.special, self.block_cost, apart=apart)
        group_count = self.config.train.pair_groups
        groups = np.eye(group_count, dtype=np.float32)[sets[mine] % group_count]
        return Batch(step, part, parts, packed, torch.from_numpy(groups), totals)

    def count(self, rows: Rows, examples: Examples) -> dict[str, int]:
        documents = documents_at(self.batches.format.split, rows.starts)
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

    def _build_step(self, step: int) -> tuple[Examples, dict[str, int]]:
        rows = self.batches.rows(step)
        examples = self.batches.examples(step, rows)
        examples = dataclasses.replace(examples, is_target=self.objective.targets(examples))
        return examples, self.count(rows, examples)


class FormatDataModule(lightning.LightningDataModule):
    parts: Parts

    def train_dataloader(self) -> DataLoader[Batch]:
        assert self.trainer
        parts, on_gpu = self.parts, self.trainer.strategy.root_device.type == "cuda"
        parts.rank, parts.world_size = self.trainer.global_rank, self.trainer.world_size
        parts.block_cost = GPU_BLOCK_COST if on_gpu else CPU_BLOCK_COST
        if not is_worth_a_worker(parts.config.train.tokens_per_step, on_gpu):
            return DataLoader(parts, batch_size=None, collate_fn=_unchanged)
        return DataLoader(
            parts,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=1,
            multiprocessing_context="fork",
            pin_memory=on_gpu,
            worker_init_fn=lambda worker: ignore_stop_signals(),
        )

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.train_dataloader()

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)


def is_worth_a_worker(tokens_per_step: int, on_gpu: bool) -> bool:
    """A smaller step is built in less time than it takes to pass it between processes."""
    return on_gpu and tokens_per_step >= 32_768


def data_module(
    objective: Objective, corpus: Corpus, steps: range | None = None, split: str = "train"
) -> Any:
    config = objective.config
    kind = _as_data_module(registry.get(registry.FORMAT, config.input.format).load())
    module: Any = make_format(config, corpus.split(split), config.seed, kind)
    FormatDataModule.__init__(module)
    module.parts = Parts(objective, Batches(config, corpus, rows=module), steps)
    return module


@cache
def _as_data_module(kind: type) -> type:
    return type(f"{kind.__name__}DataModule", (kind, FormatDataModule), {})


def _unchanged(batch: Any) -> Any:
    return batch
