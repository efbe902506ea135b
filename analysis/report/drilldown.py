"""The drill-down that a number opens: each seed's score in every arm behind it, and how those arms differ."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from analysis.arms import Arm
from analysis.comparability import show
from analysis.contrasts import Contrast, Side
from analysis.measures import HEADS, Metric, share_in
from analysis.records import Measure
from analysis.report.document import DrillDown
from analysis.words import capitalised, confidence, counted, joined, listed, number, percent


def of_scores(metric: Metric, arms: Sequence[Arm]) -> DrillDown:
    arms = [arm for arm in arms if arm.scores(metric.name)] or list(arms)
    sides = [Side(1, arm.title, arm.scores(metric.name), arm) for arm in arms]
    return DrillDown(
        f"{metric.title}: {listed(arm.title for arm in arms)}",
        _scored_on(metric, sides),
        ["Seed", *(arm.title for arm in arms)],
        _by_seed(sides, metric.unit),
        arms,
        metric.step,
        metric.name,
    )


def of_contrast(row: Contrast) -> DrillDown:
    metric, is_plain = row.metric, [side.weight for side in row.sides] == [1, -1]
    columns = ["Seed", *(s.title if is_plain else f"{s.title} (× {s.weight:+.3g})" for s in row.sides)]
    lines, said = _by_seed(row.sides, metric.unit), _scored_on(metric, row.sides)
    if row.estimate:
        paired = set.intersection(*(set(side.scores) for side in row.sides))
        gaps = {str(s): sum(side.weight * side.scores[s].value for side in row.sides) for s in paired}
        columns.append("Difference")
        for line in lines[:-1]:
            line.append(number(gaps[line[0]], metric.unit, signed=True) if line[0] in gaps else "")
        lines[-1].append(number(row.estimate.mean, metric.unit, signed=True))
        said.insert(0, _verdict(row))
    when = f", at {percent(float(share))} of the run" if (share := share_in(metric.step)) else ""
    title = f"{metric.title}{when}: {row.title} {'against' if is_plain else 'and its'} {row.against_title}"
    return DrillDown(
        title, said, columns, lines, [s.arm for s in row.sides if s.arm], metric.step, metric.name
    )


def of_floor(arm: Arm, metric: Metric, title: str, value: float) -> DrillDown:
    """For a floor that is the same for every seed."""
    said = f"{number(value, metric.unit)} {metric.unit}, on the examples of {arm.title}."
    step = "shortcuts" if metric.group in HEADS else metric.step
    return DrillDown(f"{metric.title}: {title}, for {arm.title}", [said], arms=[arm], step=step)


def of_fact(arm: Arm, name: str, title: str, form: str) -> DrillDown:
    """For a recorded fact of the pretrainings, such as the tokens consumed."""
    details: Mapping[int, Any] = {
        r.seed: r.records["pretrain"].details for r in arm.runs if "pretrain" in r.records
    }
    rows = [[str(seed), format(d[name], form)] for seed, d in details.items() if d.get(name) is not None]
    return DrillDown(f"{title}: {arm.title}", [], ["Seed", arm.title], rows, [arm])


def of_one_model(title: str, measure: Measure, record: str) -> DrillDown:
    said = f"{number(measure.value, measure.unit)} {measure.unit} on {counted(measure.size, 'example')}."
    return DrillDown(
        title, [f"{said} It is one given model, so there are no seeds.", f"Its record is {record}."]
    )


def every_setting(arms: Sequence[Arm]) -> dict[tuple[str, str], list[str]]:
    """By step and setting, each arm's recorded value, for the steps that all of them have recorded."""
    found = {}
    for step in dict.fromkeys(step for arm in arms for run in arm.runs for step in run.steps):
        recorded = (next((r for run in arm.runs if (r := run.steps.get(step))), None) for arm in arms)
        settings = [record.settings for record in recorded if record]
        for key in sorted({key for each in settings for key in each} - {"seed"}):
            values = [each.get(key) for each in settings]
            if len(settings) == len(arms) and any(value is not None for value in values):
                found[step, key] = ["does not apply" if each is None else show(each) for each in values]
    return found


def _by_seed(sides: Sequence[Side], unit: str) -> list[list[str]]:
    """A line of scores for each seed, and then one of their means."""
    values = [{seed: measure.value for seed, measure in side.scores.items()} for side in sides]
    seeds = sorted({seed for each in values for seed in each})
    lines = [[str(s), *(number(each[s], unit) if s in each else "" for each in values)] for s in seeds]
    return [*lines, ["Mean", *(number(fmean(each.values()), unit) if each else "" for each in values)]]


def _verdict(row: Contrast) -> str:
    remarks = row.verdict.reason
    if (p := row.verdict.p) is not None:
        remarks = joined(remarks, "corrected p below 0.001" if p < 0.001 else f"corrected p {p:.3f}")
    level = f", a {confidence(row.estimate)} interval" if row.estimate and row.estimate.has_interval else ""
    return f"{capitalised(row.outcome)}{f' ({remarks})' if remarks else ''}: {row.size}{level}."


def _scored_on(metric: Metric, sides: Sequence[Side]) -> list[str]:
    first = next((measure for side in sides for measure in side.scores.values()), None)
    if first is None:
        return []
    return [
        f"In {metric.unit}; {metric.direction}. Scored on {counted(first.size, 'example')} ({first.split})."
    ]
