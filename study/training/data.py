"""The input formats as Lightning data modules.

The formats themselves are plain NumPy, so that `study samples` and `study audit` need not import Lightning.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch.utils.data import DataLoader, Dataset

from study.config.schema import Config
from study.corpus.store import Corpus
from study.formats.batches import Batches, step_count
from study.formats.examples import Examples
from study.formats.rows import Rows, documents_at
from study.formats.views import View
from study.model.packed import CPU_BLOCK_COST, GPU_BLOCK_COST, Packed, pack

# A smaller step is built in less time than it takes to pass it between processes.
TOKENS_WORTH_A_LOADER = 32_768


@dataclass
class Batch:
    """One device's part of a step, for one pass of accumulation."""

    step: int
    part: int
    parts: int
    packed: Packed
    groups: torch.Tensor  # one-hot [rows, groups], for the segments head
    totals: dict[str, int]  # over the whole step, so that the loss does not depend on how it is shared

    def pin_memory(self) -> "Batch":
        return apply_to_collection(self, torch.Tensor, torch.Tensor.pin_memory)


class FormatDataModule(lightning.LightningDataModule, Dataset[Batch]):
    """Serves the format that the config names, from `first_step` on."""

    def __init__(self, config: Config, corpus: Corpus, view: Callable[[Examples], View]) -> None:
        super().__init__()
        self.config, self.special, self.view = config, corpus.special, view
        self.batches = Batches(config, corpus)
        self.first_step = 0
        self.rank, self.world_size, self.block_cost = 0, 1, CPU_BLOCK_COST
        self._whole_step = lru_cache(maxsize=1)(self._build_step)

    def train_dataloader(self) -> DataLoader[Batch]:
        assert self.trainer
        self.rank, self.world_size = self.trainer.global_rank, self.trainer.world_size
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        self.block_cost = GPU_BLOCK_COST if on_gpu else CPU_BLOCK_COST
        if not on_gpu or self.config.train.tokens_per_step < TOKENS_WORTH_A_LOADER:
            return DataLoader(self, batch_size=None, collate_fn=_unchanged)
        return DataLoader(
            self,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=1,
            multiprocessing_context="fork",
            pin_memory=True,
        )

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        if device.type == "cpu":
            return batch
        return dataclasses.replace(batch, packed=batch.packed.to(device), groups=batch.groups.to(device))

    def __len__(self) -> int:
        return (step_count(self.config) - self.first_step) * self.config.runtime.accumulate

    def __getitem__(self, index: int) -> Batch:
        accumulate = self.config.runtime.accumulate
        step = self.first_step + index // accumulate
        part, parts = index % accumulate * self.world_size + self.rank, accumulate * self.world_size
        examples, totals = self._whole_step(step)
        # Rows go out in twos, a true and a false one, so that every group and part holds both labels.
        couple = np.arange(totals["rows"]) // (1 if examples.labels is None else 2)
        mine = couple % parts == part
        if parts > 1:
            examples = examples.select(mine)
        packed = pack(examples, self.view(examples), self.special, self.block_cost)
        group_count = self.config.train.pair_groups
        groups = np.eye(group_count, dtype=np.float32)[couple[mine] % group_count]
        return Batch(step, part, parts, packed, torch.from_numpy(groups), totals)

    def _build_step(self, step: int) -> tuple[Examples, dict[str, int]]:
        rows = self.batches.rows(step)
        examples = self.batches.examples(step, rows)
        return examples, self._count(rows) | {"predicted_tokens": int(examples.is_target.sum())}

    def _count(self, rows: Rows) -> dict[str, int]:
        documents = documents_at(self.batches.format.split, rows.starts)
        crossings = (np.diff(documents) != 0) & (np.diff(rows.row) == 0)
        return {
            "rows": len(rows),
            "tokens": int(rows.lengths.sum()),
            "squared_lengths": int(np.square(rows.lengths).sum()),
            "cross_document_rows": len(np.unique(rows.row[1:][crossings])),
            "false_pairs": 0 if rows.labels is None else int(rows.labels.sum()),
            "cut_sentences": int(rows.cut.sum()),
        }


def _unchanged(batch: Any) -> Any:
    return batch
