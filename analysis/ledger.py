"""The ledger gives a contrast one verdict, wherever it is shown and whichever way round.

A contrast is tested within its family, under Holm's correction, unless `apply_rules` withholds the test.
Where several sweeps hold it, one owns it, and the owner's family, margin and floor give the verdict for all.
The contrasts that no sweep holds, such as RoBERTa's two changes at once, are one family.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from analysis import stages
from analysis.contrasts import Contrast
from analysis.near_copies import judge_unseen
from analysis.questions import ASKED_LATE, amendments, dropped_from, was_asked_late
from analysis.stats.verdicts import BETTER, NO_VERDICT, SETTLED, WORSE, Cause, Question, Verdict
from analysis.sweeps import Sweep

_OPPOSITE = {BETTER: WORSE, WORSE: BETTER}


def apply_rules(row: Contrast, sweep: Sweep | None = None) -> None:
    """Puts a contrast under its sweep's sequential bound, and withholds its test where a rule says."""
    stage = stages.bounding_stage(sweep, row.metric) if sweep else None
    if stage and row.estimate:
        row.estimate = replace(row.estimate, error_share=stage.error_share)
    if row.withheld:
        return
    if row.obstacle or row.estimate is None:
        row.withheld = Verdict(NO_VERDICT, Cause.OBSTACLE, {"obstacle": row.obstacle})
    elif stage and row.estimate.seeds < stage.seeds:  # the bound allows no look inside a stage
        row.withheld = Verdict(NO_VERDICT, Cause.STAGE_UNFINISHED, {"stage": stage.number})


@dataclass(frozen=True)
class Family:
    """Contrasts of one sweep that are corrected together."""

    sweep: Sweep
    rows: list[Contrast]
    is_primary: bool

    def precedence(self, row: Contrast) -> tuple[Any, ...]:
        """Sorts the holders of a contrast, its owner first. No name enters it.

        A sweep that decides on it when to stop comes first, since a test without its bound would be wrong.
        Then come those that named its measure as primary beforehand, and among equals the first registered.
        """
        return not row.is_sequential, not self.is_primary, self.sweep.registered


def planned_primary(sweep: Sweep) -> str | None:
    """The name of the primary measure, if that was named before its scores could be seen."""
    return sweep.primary.measure if sweep.primary and not sweep.primary.named_late else None


def families(sweep: Sweep, tables: Iterable[Sequence[Contrast]]) -> list[Family]:
    """Makes each table a family, and its rows on a primary measure that was named beforehand another."""
    primary, found = planned_primary(sweep), list[Family]()
    for table in tables:
        split = {is_primary: Family(sweep, [], is_primary) for is_primary in (True, False)}
        for row in table:
            apply_rules(row, sweep)
            split[row.metric.undated_name == primary].rows.append(row)
        found += split.values()
    return found


class Ledger:
    """Writes verdicts into contrasts. Once a contrast has one here, it keeps it."""

    def __init__(self, judged: Iterable[Contrast] = ()) -> None:
        self._settled: dict[Hashable, Contrast] = {}
        for row in judged:
            self._enter(row)

    def judge_in_sweeps(self, held: Sequence[Family]) -> None:
        """Tests each family, and then gives every contrast the verdict of its owner."""
        for family in held:
            _test(family.rows, dropped_from(family.sweep, family.rows, is_primary=family.is_primary))
        edits = {sweep: amendments(sweep) for sweep in {family.sweep for family in held}}
        holders = [(family, row) for family in held for row in family.rows]
        for family, row in sorted(holders, key=lambda holder: holder[0].precedence(holder[1])):
            row.owner, row.amendments = family.sweep.name, edits[family.sweep]
            if row.outcome in SETTLED and was_asked_late(family.sweep, row):
                row.amendments = [*row.amendments, ASKED_LATE]
            if row.outcome is not NO_VERDICT:
                self._adopt(row)
                self._enter(row)

    def judge_across_sweeps(self, rows: Sequence[Contrast]) -> None:
        """Tests those that no sweep holds as one family, and gives the rest their owners' verdicts."""
        new: dict[Hashable, Contrast] = {}
        for row in rows:
            if not self._entry(row) and row.mirror not in new:
                new.setdefault(row.key, row)
        _test(list(new.values()))
        for row in new.values():
            self._enter(row)
        self.judge_exploratory([row for row in rows if new.get(row.key) is not row])

    def judge_exploratory(self, rows: Sequence[Contrast]) -> None:
        """Tests these as one family and records nothing. One that the ledger has keeps its verdict."""
        _test(rows)
        for row in rows:
            self._adopt(row)

    def _entry(self, row: Contrast) -> Contrast | None:
        return self._settled.get(row.key) or self._settled.get(row.mirror)

    def _enter(self, row: Contrast) -> None:
        if row.outcome is not NO_VERDICT and not self._entry(row):
            self._settled[row.key] = row

    def _adopt(self, row: Contrast) -> None:
        """Gives a contrast the verdict, margin, bound and pooled noise of its entry, if it has one."""
        if (entry := self._entry(row)) is None:
            return
        outcome = entry.outcome if row.key == entry.key else _OPPOSITE.get(entry.outcome, entry.outcome)
        row.verdict, row.margin = replace(entry.verdict, outcome=outcome), entry.margin
        row.owner, row.amendments = entry.owner, entry.amendments
        if row.estimate and entry.estimate:
            theirs = entry.estimate
            row.estimate = replace(row.estimate, error_share=theirs.error_share, pooled=theirs.pooled)


def _test(family: Sequence[Contrast], dropped: int = 0) -> None:
    questions = [_question(row) for row in family]
    for row, verdict in zip(family, judge_unseen(family, questions, dropped), strict=True):
        row.verdict = verdict


def _question(row: Contrast) -> Question | Verdict:
    if row.withheld:
        return row.withheld
    assert row.estimate and not row.obstacle, "apply_rules comes first"
    return Question(row.estimate, row.margin, row.metric.higher_is_better)
