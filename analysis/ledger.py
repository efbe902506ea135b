"""A contrast gets one verdict, wherever it is shown and whichever way round.

Its family for Holm's correction, its floor and its margin are those of the first sweep that holds it. The
contrasts that belong to no sweep, such as RoBERTa's two steps at once, form one family. One on which a sweep
decides when to stop is that sweep's, and carries its bound everywhere.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from analysis.contrasts import Contrast, judged
from analysis.stats.verdicts import BETTER, NO_VERDICT, WORSE

_OPPOSITE = {BETTER: WORSE, WORSE: BETTER}


class Ledger:
    def __init__(self) -> None:
        self._settled: dict[Hashable, Contrast] = {}
        self._in_no_sweep: dict[Hashable, Contrast] = {}

    def in_sweep(
        self, sweep: str, family: Sequence[Contrast], uninformative: Mapping[str, str] | None = None
    ) -> list[Contrast]:
        """One family with its verdicts. A contrast that an earlier sweep holds keeps the one that it has."""
        return [self._enter(replace(row, home=sweep)) for row in judged(family, uninformative)]

    def take_sequential(self, other: "Ledger") -> None:
        """Those of its contrasts that are under a bound, whose verdicts then stand in every sweep."""
        for row in other._settled.values():
            if row.is_sequential:
                self._enter(row)

    def across_sweeps(self, rows: Sequence[Contrast]) -> list[Contrast]:
        """Any contrasts with their verdicts. Those in no sweep are final once `close` has seen them all."""
        for row in rows:
            if row.estimate and not self._known(row) and row.mirror not in self._in_no_sweep:
                self._in_no_sweep.setdefault(row.key, row)
        return [self._known(row) or row for row in judged(rows)]

    def close(self) -> None:
        for row in judged(list(self._in_no_sweep.values())):
            self._enter(row)

    def _enter(self, row: Contrast) -> Contrast:
        if row.word == NO_VERDICT:
            return row
        return self._known(row) or self._settled.setdefault(row.key, row)

    def _known(self, row: Contrast) -> Contrast | None:
        first = self._settled.get(row.key) or self._settled.get(row.mirror)
        if first is None or first.verdict is None:
            return None
        word = first.word if row.key == first.key else _OPPOSITE.get(first.word, first.word)
        if row.estimate and first.estimate:
            row = replace(row, estimate=replace(row.estimate, error_share=first.estimate.error_share))
        return replace(row, verdict=replace(first.verdict, word=word), margin=first.margin, home=first.home)
