"""The running means of a pretraining's curves. Their sums stay on the device, and the host seldom waits."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from study.training.evaluation import as_reported


class RunningMeans:
    """Each curve's sum since its last point, and the count that it is a mean over."""

    def __init__(self, sums: Mapping[str, Tensor], counts: Mapping[str, int]) -> None:
        self.sums, self.counts = dict(sums), Counter(counts)
        self._arrived: dict[str, float] = {}
        self._under_way: tuple[Any, dict[str, Tensor], Counter[str]] | None = None

    def add(self, name: str, total: Tensor) -> None:
        self.sums[name] = self.sums[name] + total if name in self.sums else total

    def wait(self) -> dict[str, float]:
        """The means, once the device has done all that is queued."""
        return _means(self.sums, self.counts)

    def peek(self, device: torch.device) -> dict[str, float]:
        """The means as they last reached the host, which on a GPU is a step or two ago."""
        if self._under_way is None:
            copies = {name: total.to("cpu", non_blocking=True) for name, total in self.sums.items()}
            (copied := torch.get_device_module(device).Event()).record()
            self._under_way = copied, copies, self.counts.copy()
        if self._under_way[0].query():
            self._arrived, self._under_way = _means(*self._under_way[1:]), None
        return self._arrived


def _means(sums: Mapping[str, Tensor], counts: Counter[str]) -> dict[str, float]:
    totals = torch.stack(list(sums.values())).tolist() if sums else []
    pairs = zip(sums, totals, strict=True)
    return {name: as_reported(name, total / max(counts[name], 1)) for name, total in pairs}
