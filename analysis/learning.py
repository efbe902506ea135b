"""An effect needs learning. Without it a comparison is uninformative, on any measure.

Some arm must beat no pretraining on the measure. And where the arms already differ without pretraining, as
they do across tokenizers, each must beat the best of those scores, or the gap may be the one they began with.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from analysis.arms import Arm
from analysis.comparability import Obstacle, Reason, lost_runs
from analysis.contrasts import Contrast, ContrastKind, Margins, Side, contrast, mean_of
from analysis.floors import CHANCE, FloorKind, over_chance, over_floor, start_of
from analysis.ledger import Ledger, apply_rules
from analysis.measures import HEADS, TOKEN_LOSS, Metric
from analysis.stats.verdicts import (
    BETTER,
    DIFFERENT,
    NO_VERDICT,
    UNINFORMATIVE,
    Cause,
    Outcome,
    Question,
    Verdict,
    judge,
)

CONTROL = "the control without pretraining"


def unlearned_measures(
    metrics: Iterable[Metric], arms: Sequence[Arm], margins: Margins, floors: Sequence[Contrast] = ()
) -> dict[str, Verdict]:
    """By measure, what stands in for every verdict on it unless some arm beats no pretraining.

    `floors` are those that the sweep's tables have judged, so that the two never disagree.
    """
    found: dict[str, Verdict] = {}
    arms = [arm for arm in arms if arm.is_pretrained] or arms  # an arm with no budget is the others' floor
    for metric in metrics:
        rows = [row for row in floors if row.metric == metric and row.arm in arms]
        if not rows or metric.group in HEADS or metric.shortcuts:
            rows = [row for arm in arms if (row := _over_no_pretraining(metric, arm, margins))]
            for row in rows:
                apply_rules(row)
            Ledger().judge_exploratory(rows)
        # A measure that only a trained head can give goes by the cloze loss.
        verdict = _lacking_floor(metric, arms) or (
            _unbeaten(rows, arms) if rows else found.get(TOKEN_LOSS.name)
        )
        if verdict:
            found[metric.name] = verdict
    return found


def _over_no_pretraining(metric: Metric, arm: Arm, margins: Margins) -> Contrast | None:
    """An arm less its floor. A shortcut is no floor here, since to learn one is still to learn."""
    if metric.group not in HEADS or not arm.scores(metric.name):
        return over_floor(metric, arm, margins, but=FloorKind.REFERENCE)
    untrained = arm.untrained if arm.is_pretrained else None
    if untrained and (mean_of(untrained.scores(metric.name)) or 0) > CHANCE:
        return contrast(ContrastKind.FLOOR, metric, [(1, arm), (-1, untrained)], margins)
    return over_chance(metric, arm, margins)


def _lacking_floor(metric: Metric, arms: Sequence[Arm]) -> Verdict | None:
    """Untrained encoders run last. Until they have, nothing shows that an arm has learned."""
    controls = [arm.untrained for arm in arms if arm.untrained and metric.group != "own"]
    lost = next(filter(None, (lost_runs(control, metric) for control in controls)), None)
    return Obstacle(lost.reason, lost.detail, CONTROL).verdict if lost else None


def _unbeaten(rows: Sequence[Contrast], arms: Sequence[Arm]) -> Verdict | None:
    if any(row.outcome is BETTER and _beats_every_control(row.arm, row, arms) for row in rows):
        return None
    if not (tested := [row for row in rows if row.verdict.p is not None]):
        return next((row.verdict for row in rows if row.estimate and row.estimate.seeds > 1), None)
    metric = rows[0].metric
    constant = "chance" if metric.group in HEADS else metric.baseline or "the trivial answer"
    has_control = any(row.sides[-1].arm or row.outcome is BETTER for row in tested)
    floor = start_of(arms[0]) if has_control else constant
    return Verdict(UNINFORMATIVE, Cause.FLOOR_UNBEATEN, {"floor": floor})


def require_learning(row: Contrast, arms: Sequence[Arm], unlearned: Mapping[str, Verdict]) -> None:
    """Withholds a contrast's verdict where the rule says. `arms` are all those that it was run among."""
    if not (row.withheld or row.obstacle) and row.estimate and row.estimate.seeds > 1:
        row.withheld = unlearned.get(row.metric.undated_name) or _short_of_the_best(row, arms)


def _short_of_the_best(row: Contrast, arms: Sequence[Arm]) -> Verdict | None:
    """Where the same contrast differs without pretraining, names an arm that is below the best start."""
    controls = _controls(row, arms)
    weights = [(side.weight, controls[side.arm]) for side in row.sides if side.arm in controls]
    if len(weights) < len(row.sides):
        return None
    at_the_end = _at_the_end(row.metric, weights[0][1])
    if _alone(contrast(row.kind, at_the_end, weights, {}), row) not in DIFFERENT:
        return None
    # All must pass, so none needs a correction.
    for arm in (side.arm for side in row.sides if side.arm):
        if not _beats_every_control(arm, row, arms):
            why = Obstacle(Reason.HEAD_START, f"{arm.title} is not shown to beat the best of those scores")
            return Verdict(UNINFORMATIVE, Cause.OBSTACLE, {"obstacle": why})
    return None


def _beats_every_control(arm: Arm, row: Contrast, arms: Sequence[Arm]) -> bool:
    """Whether an arm beats the best score that any of the arms has untrained, on a contrast's measure."""
    starts = [control.scores(row.metric.undated_name) for control in _controls(row, arms).values()]
    if not starts:
        return True
    best = (max if row.metric.higher_is_better else min)(starts, key=lambda scores: mean_of(scores) or 0)
    over = contrast(ContrastKind.FLOOR, row.metric, [(1, arm)], {}, [Side(-1, CONTROL, best)])
    return _alone(over, row) is BETTER


def _at_the_end(metric: Metric, control: Arm) -> Metric:
    """A measure as a control has it, though `probe.at` may have taken it earlier in the arms."""
    records = (each for run in control.runs for each in run.records.items())
    step = next(step for step, record in records if metric.undated_name in record.measures)
    return replace(metric, name=metric.undated_name, step=step)


def _controls(row: Contrast, arms: Sequence[Arm]) -> dict[Arm, Arm]:
    """The untrained controls with the contrast's examples and checkpoint. A gap between two was learned."""
    examples = {each.examples for each in row.sides[0].scores.values()}
    start = row.arm.settings.get("model.init")
    return {
        arm: arm.untrained
        for arm in arms
        if arm.untrained and arm.is_pretrained and arm.settings.get("model.init") == start
        if {each.examples for each in arm.untrained.scores(row.metric.undated_name).values()} == examples
    }


def _alone(asked: Contrast, like: Contrast) -> Outcome:
    """The outcome of a contrast as a family of its own, at another's margin."""
    if asked.estimate is None:
        return NO_VERDICT
    return judge([Question(asked.estimate, like.margin, asked.metric.higher_is_better)])[0].outcome
