"""Finds the arms that a paper's table needs by their recorded settings, in whichever sweeps they ran."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from analysis import guard
from analysis.contrasts import Contrast, difference, withheld
from analysis.ledger import Ledger
from analysis.manifests import Factor
from analysis.measures import Spec
from analysis.results import Results
from analysis.sweeps import Arm, Sweep

Wanted = Mapping[str, Any]  # a setting's value, or a test of it


@dataclass(frozen=True)
class Lineup:
    """One arm for each place, or None where none ran or the guard refused it."""

    arms: list[Arm | None]
    refusals: list[str]  # for each place; empty unless it was refused
    warnings: list[str]
    sweep: Sweep | None  # that of the arm which the others had to match; it supplies the margins
    pool: "Pool"

    @property
    def found(self) -> list[Arm]:
        return [arm for arm in self.arms if arm]

    def difference(self, spec: Spec, place: int, control_place: int) -> Contrast | None:
        arm, control = self.arms[place], self.arms[control_place]
        if not (arm and control and self.sweep):
            return None
        row = difference(spec, arm, control, self.sweep.margins)
        # A name tells an arm only from the others of its own sweep.
        if arm.key.partition("/")[0] != control.key.partition("/")[0]:
            row = replace(row, label=arm.key, against=control.key)
        return withheld(row, self.pool.uninformative([arm, control]))

    @cached_property
    def uninformative(self) -> dict[str, str]:
        return self.pool.uninformative(self.found)


class Pool:
    """The arms of every sweep under shared settings. Those on generated text only if there are no others."""

    def __init__(self, results: Sequence[Results], allow_confounded: bool) -> None:
        shared = [found for found in results if not any(arm.tuning for arm in found.sweep.arms)]
        every = {arm: found.sweep for found in shared for arm in found.sweep.arms if arm.settings}
        self.sweeps = {arm: sweep for arm, sweep in every.items() if not arm.generated} or every
        self.allow_confounded = allow_confounded
        self.ledger = results[0].ledger if results else Ledger()
        self._results = {found.sweep: found for found in shared}
        self._lineups: dict[Any, Lineup] = {}
        self._uses = Counter(arm.runs[0].folder for arm in self.sweeps)

    def line_up(self, places: Sequence[Wanted]) -> Lineup:
        """The fullest set of arms that differ only in the settings by which the places differ."""
        return self._line_up(places, list(self.sweeps))

    def line_up_by_text(self, places: Sequence[Wanted]) -> list[Lineup]:
        """One lineup for each corpus and cut of its pairs that fills every place: both change the task.

        Generated text tests no paper's claim.
        """
        texts: dict[tuple[str, str], list[Arm]] = {}
        real = [arm for arm in self.sweeps if not arm.generated]
        for arm in real:
            digest = str(arm.settings.get("corpus.digest"))
            texts.setdefault((digest, arm.pair_cut), []).append(arm)
        groups = sorted(texts.values(), key=lambda arms: (self.corpus_of(arms[0]), arms[0].pair_cut))
        lineups = (self._line_up(places, arms) for arms in groups)
        return [lineup for lineup in lineups if all(lineup.arms)] or [self._line_up(places, real)]

    def uninformative(self, arms: Sequence[Arm]) -> dict[str, str]:
        """The tasks that none of these arms' own sweeps finds informative, with the reason."""
        homes = [self._results[self.sweeps[arm]] for arm in arms]
        informative = {s.name for home in homes for s in home.specs if s.name not in home.uninformative}
        return {
            task: why for home in homes for task, why in home.uninformative.items() if task not in informative
        }

    def corpus_of(self, arm: Arm) -> str:
        """Its records know best, since the corpus may be its sweep's factor."""
        named = (record.details.get("corpus") for record in arm.records("pretrain"))
        return str(next(named, None) or self.sweeps[arm].corpus)

    def _line_up(self, places: Sequence[Wanted], among: Sequence[Arm]) -> Lineup:
        if (key := (repr(places), *among)) not in self._lineups:
            self._lineups[key] = self._fullest(places, among)
        return self._lineups[key]

    def _fullest(self, places: Sequence[Wanted], among: Sequence[Arm]) -> Lineup:
        free = {key for place in places for key in place if any(p.get(key) != place[key] for p in places)}
        candidates = [[arm for arm in among if _matches(arm, place)] for place in places]
        anchors = [arm for arms in candidates for arm in arms]
        if not anchors:
            return Lineup([None] * len(places), [""] * len(places), [], None, self)
        options = [(anchor, [self._nearest(anchor, arms, free) for arms in candidates]) for anchor in anchors]
        anchor, arms = max(options, key=lambda option: self._merit(option[0], option[1], free))
        return self._guarded(anchor, arms, Factor("", [], sorted(free)))

    def _nearest(self, anchor: Arm, arms: Sequence[Arm], free: set[str]) -> Arm | None:
        def distance(arm: Arm) -> tuple[int, bool, int]:
            return _strays(anchor, arm, free), self.sweeps[arm] is not self.sweeps[anchor], -_size(arm)

        return min(arms, key=distance, default=None)

    def _merit(self, anchor: Arm, arms: Sequence[Arm | None], free: set[str]) -> tuple[int, ...]:
        """No score enters the choice. The arms that most sweeps share are the study's base recipe."""
        fitting = [arm for arm in arms if arm and not _strays(anchor, arm, free)]
        uses = max(self._uses[arm.runs[0].folder] for arm in fitting)
        homes = len({self.sweeps[arm] for arm in fitting})
        return len(fitting), uses, min(map(_size, fitting)), -homes, -len(self.sweeps[anchor].factors)

    def _guarded(self, anchor: Arm, arms: Sequence[Arm | None], factor: Factor) -> Lineup:
        lineup = Lineup([], [], [], self.sweeps[anchor], self)
        for arm in arms:
            group = list(dict.fromkeys([anchor, *lineup.found, arm])) if arm else []
            problems = guard.confounds([replace(member, name=member.key) for member in group], [factor])
            refused = bool(problems) and not self.allow_confounded
            lineup.arms.append(None if refused else arm)
            lineup.refusals.append("; ".join(problems) if refused else "")
            if not refused:
                lineup.warnings.extend(problem for problem in problems if problem not in lineup.warnings)
        return lineup


def _matches(arm: Arm, wanted: Wanted) -> bool:
    values = ((arm.settings.get(key), test) for key, test in wanted.items())
    return all(test(value) if callable(test) else value == test for value, test in values)


def _strays(anchor: Arm, arm: Arm, free: set[str]) -> int:
    """How many other settings differ, in the pretraining or in a later step that both arms have."""
    ours, theirs = anchor.runs[0].records, arm.runs[0].records
    steps = [(ours[step].settings, theirs[step].settings) for step in ours.keys() & theirs.keys()]
    found = {key for pair in [(anchor.settings, arm.settings), *steps] for key in guard.differences(*pair)}
    return len(found - free)


def _size(arm: Arm) -> int:
    return sum(len(run.records) for run in arm.runs)
