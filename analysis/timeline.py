"""When an effect appears: each arm against its control, at the shares of the run that `probe.at` names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from analysis.contrasts import Contrast, difference
from analysis.ladders import Judge, by_rung
from analysis.measures import Spec
from analysis.moments import measure_name_at, share_in
from analysis.stats.verdicts import BETTER, WORSE
from analysis.sweeps import Sweep

END = 1.0


@dataclass(frozen=True)
class Course:
    """One arm against its control, on one measure, through the run."""

    spec: Spec
    effects: dict[float, Contrast]  # by share, in order; the last is the sweep's own comparison

    @property
    def onset(self) -> float | None:
        """The share from which the verdict at the end holds without a break, if that is a difference."""
        last, found = self.effects[END].word, None
        for share, row in reversed(self.effects.items()):
            if row.word != last or last not in (BETTER, WORSE):
                break
            found = share
        return found


def moments(sweep: Sweep, spec: Spec) -> dict[float, Spec]:
    """A measure at each share at which some run has it, and last at the end."""
    found = {END: spec}
    for run in (run for arm in sweep.arms for run in arm.runs):
        for step, record in run.records.items():
            if (share := share_in(step)) and (name := measure_name_at(spec.name, share)) in record.measures:
                found[float(share)] = replace(spec, name=name, step=step)
    return dict(sorted(found.items()))


def timeline_of(sweep: Sweep, specs: Sequence[Spec], judge: Judge) -> list[Course]:
    """All earlier shares of a group of measures are one family, since any of them could be called the onset.

    The sweep's own comparisons must have been judged: the ledger then gives the end their verdicts.
    """
    pairs = [(arm, control) for control, *arms in by_rung(sweep).values() for arm in arms]
    courses = [
        Course(spec, {share: difference(then, *pair, sweep.margins) for share, then in dated.items()})
        for spec in specs
        if len(dated := moments(sweep, spec)) > 1
        for pair in pairs
    ]
    alone = sweep.primary.measure if sweep.primary and not sweep.primary.named_late else ""
    families: dict[tuple[str, bool, bool], list[Contrast]] = {}
    for course in courses:
        for share, row in course.effects.items():
            families.setdefault((row.spec.group, course.spec.name == alone, share == END), []).append(row)
    judged = {(row.spec, row.arm): row for family in families.values() for row in judge(family)}
    return [
        Course(course.spec, {share: judged[row.spec, row.arm] for share, row in course.effects.items()})
        for course in courses
    ]
