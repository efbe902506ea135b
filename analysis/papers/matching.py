"""Matches our arms to a paper's by their recorded settings, in whichever sweeps they ran.

No score and no sweep's name enters the choice.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from analysis import guard
from analysis.arms import Arm, Factor
from analysis.comparability import differences
from analysis.contrasts import Contrast, difference
from analysis.learning import require_learning, unlearned_measures
from analysis.measures import Metric
from analysis.papers.published import Wanted
from analysis.results import Results
from analysis.stats.verdicts import UNINFORMATIVE, Verdict
from analysis.sweeps import Sweep


@dataclass(frozen=True)
class MatchedArms:
    """One of our arms for each place in a paper's comparison, or None where none ran or it was refused."""

    places: list[str]  # their titles
    arms: list[Arm | None]
    refusals: list[str]  # for each place, what the guard found against its arm
    confounds: list[str]  # the same, where that was allowed
    sweep: Sweep | None  # that of the arm which the others had to match; it supplies the margins
    uninformative: dict[str, Verdict]

    @property
    def found(self) -> list[Arm]:
        return [arm for arm in self.arms if arm]


class ArmPool:
    """The arms of every sweep under shared settings. Those on generated text only if there are no others."""

    def __init__(self, results: Sequence[Results], allow_confounded: bool) -> None:
        shared = [found for found in results if not any(arm.tuning for arm in found.sweep.arms)]
        shared.sort(key=lambda found: found.sweep.registered)  # of equal matches, the first is taken
        self._results = {arm: found for found in shared for arm in found.sweep.arms if _is_whole(arm)}
        self.arms = [arm for arm in self._results if not arm.generated] or list(self._results)
        self._allow_confounded = allow_confounded
        self._uses = Counter(arm.runs[0].folder for arm in self.arms)

    def sweep_of(self, arm: Arm) -> Sweep:
        return self._results[arm].sweep

    def corpus_of(self, arm: Arm) -> str:
        return self.sweep_of(arm).corpus_title(arm)

    def match(
        self, wanted: Sequence[Wanted], places: Sequence[str] = (), among: Sequence[Arm] | None = None
    ) -> MatchedArms:
        """Finds the fullest set of arms that differ only in the settings by which the wanted ones differ."""
        free = {key for place in wanted for key in place if any(p.get(key) != place[key] for p in wanted)}
        candidates = [[a for a in (self.arms if among is None else among) if _fits(a, p)] for p in wanted]
        anchors = [arm for arms in candidates for arm in arms]
        if not anchors:
            return MatchedArms(list(places), [None] * len(wanted), [""] * len(wanted), [], None, {})
        options = [(anchor, [self._nearest(anchor, arms, free) for arms in candidates]) for anchor in anchors]
        anchor, arms = max(options, key=lambda option: self._merit(option[0], option[1], free))
        return self._guarded(list(places), anchor, arms, Factor("", [], sorted(free)))

    def match_on_each_text(self, wanted: Sequence[Wanted], places: Sequence[str] = ()) -> list[MatchedArms]:
        """A match for each real corpus and cut of pairs that has every arm, since both change the task."""
        texts: dict[tuple[str, str], list[Arm]] = {}
        real = [arm for arm in self.arms if not arm.generated]
        for arm in real:
            texts.setdefault((str(arm.settings.get("corpus.digest")), arm.pair_cut), []).append(arm)
        groups = sorted(texts.values(), key=lambda arms: (self.corpus_of(arms[0]), arms[0].pair_cut))
        found = (self.match(wanted, places, arms) for arms in groups)
        return [matched for matched in found if all(matched.arms)] or [self.match(wanted, places, real)]

    def difference(self, matched: MatchedArms, metric: Metric, place: int, against: int) -> Contrast | None:
        """The arm in one place less that in another, ready for the ledger. None unless both are there."""
        arm, control = matched.arms[place], matched.arms[against]
        if not (arm and control and matched.sweep):
            return None
        row = difference(metric, arm, control, matched.sweep.margins)
        unlearned = self._unlearned([arm, control])
        if metric not in self._results[arm].metrics:  # a task's second metric, which the paper printed
            unlearned = unlearned_measures([metric], [arm, control], matched.sweep.margins)
        require_learning(row, matched.found, unlearned)
        return row

    def _unlearned(self, arms: Sequence[Arm]) -> dict[str, Verdict]:
        """The measures that none of these arms' own sweeps finds informative."""
        own = [self._results[arm] for arm in arms]
        informative = {m.name for found in own for m in found.metrics if m.name not in found.unlearned}
        return {
            name: why for found in own for name, why in found.unlearned.items() if name not in informative
        }

    def _nearest(self, anchor: Arm, arms: Sequence[Arm], free: set[str]) -> Arm | None:
        def distance(arm: Arm) -> tuple[int, bool, int]:
            return _strays(anchor, arm, free), self.sweep_of(arm) is not self.sweep_of(anchor), -_size(arm)

        return min(arms, key=distance, default=None)

    def _merit(self, anchor: Arm, arms: Sequence[Arm | None], free: set[str]) -> tuple[int, ...]:
        """Ranks a match by its fitting arms, then by how many sweeps share them, as with a base recipe."""
        fitting = [arm for arm in arms if arm and not _strays(anchor, arm, free)]
        uses = max(self._uses[arm.runs[0].folder] for arm in fitting)
        sweeps = len({self.sweep_of(arm) for arm in fitting})
        return len(fitting), uses, min(map(_size, fitting)), -sweeps, -len(self.sweep_of(anchor).factors)

    def _guarded(
        self, places: list[str], anchor: Arm, arms: Sequence[Arm | None], factor: Factor
    ) -> MatchedArms:
        """Admits each arm in turn, unless the guard finds it confounded with those before it."""
        matched = MatchedArms(places, [], [], [], self.sweep_of(anchor), {})
        for arm in arms:
            group = dict.fromkeys([anchor, *matched.found, arm] if arm else [])
            problems = guard.confounds([replace(member, name=member.key) for member in group], [factor])
            refused = bool(problems) and not self._allow_confounded
            matched.arms.append(None if refused else arm)
            matched.refusals.append("; ".join(problems) if refused else "")
            if not refused:
                matched.confounds.extend(problem for problem in problems if problem not in matched.confounds)
        unlearned = self._unlearned(matched.found).items()
        uninformative = {name: why for name, why in unlearned if why.outcome is UNINFORMATIVE}
        titled = [arm and self._titled(arm, place) for arm, place in zip_longest(matched.arms, places)]
        return replace(matched, arms=titled, uninformative=uninformative)

    def _titled(self, arm: Arm, place: str | None) -> Arm:
        """The arm under its place's title, since its own says only what sets it apart within its sweep."""
        titled = replace(arm, given_title=place or arm.given_title)
        self._results[titled] = self._results[arm]
        return titled


def _is_whole(arm: Arm) -> bool:
    """Whether it has run, and under its own settings from the first step, as the papers' arms did."""
    return bool(arm.settings) and not arm.settings.get("train.branch_at")


def _fits(arm: Arm, wanted: Wanted) -> bool:
    values = ((arm.settings.get(key), test) for key, test in wanted.items())
    return all(test(value) if callable(test) else value == test for value, test in values)


def _strays(anchor: Arm, arm: Arm, free: set[str]) -> int:
    """How many other settings differ, in the pretraining or in a later step that both arms have."""
    ours, theirs = anchor.runs[0].records, arm.runs[0].records
    steps = [(ours[step].settings, theirs[step].settings) for step in ours.keys() & theirs.keys()]
    return len(
        {key for pair in [(anchor.settings, arm.settings), *steps] for key in differences(*pair)} - free
    )


def _size(arm: Arm) -> int:
    return sum(len(run.records) for run in arm.runs)
