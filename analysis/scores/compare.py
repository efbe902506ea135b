"""Each arm against the control on each task, with the cautions that its numbers need."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from analysis.errors import StudyError
from analysis.scores.cells import quoted, respelling, text_of
from analysis.scores.copies import without_copies
from analysis.scores.layouts import Row, SheetLayout, read_cells, without_gaps
from analysis.scores.scales import Margin, check_scale, default_margin, option_cautions
from analysis.scores.summaries import without_summaries
from analysis.scores.tasks import ScoredTask, collect
from analysis.stats.crossed import estimate
from analysis.stats.seeds import (
    ONE_SEED,
    TWO_SEEDS,
    error_over_examples,
    falls_into_two_kinds,
    two_kinds_caution,
)
from analysis.stats.verdicts import NO_VERDICT, Question, Verdict, judge

FLOAT_NOISE = 1e-12  # of the scores' size: 67.6 - 66.1 and 69.0 - 67.5 differ in their last bits
SEED_NOISE_ONLY = "With one score or cluster for each run, the interval covers seed noise only."
TIED = "The difference is the same on every seed, so nothing measures its noise. Add seeds, or more digits."
IDENTICAL = "Every score equals the control's. Are the two arms one run?"


@dataclass(frozen=True)
class Options:
    control: str
    margin: float | None = None
    lower_is_better: Collection[str] | None = None  # names tasks; an empty collection means all of them
    same_scale: bool = False
    keep_copies: bool = False


@dataclass(frozen=True)
class _Comparison:
    fields: dict[str, Any]
    question: Question | Verdict
    cautions: list[str]


def compare_scores(
    source: str, layout: SheetLayout, rows: Iterable[Row], options: Options
) -> list[dict[str, Any]]:
    tasks, notes = _read_tasks(source, layout, rows, options.control)
    arms = {arm: None for task in tasks.values() for arm in task.arms}
    control = _find(source, "arm", options.control, arms)
    if len(arms) == 1:
        problem = f"{source}: every score belongs to the control, so there is nothing to compare."
        raise StudyError(" ".join([problem, *notes]))
    lower = {_find(source, "task", name, tasks) for name in options.lower_is_better or ()}
    table = []
    for task in tasks.values():
        higher = options.lower_is_better is None or (bool(lower) and task.name not in lower)
        table += _compare_on(task, tasks.values(), control, higher, options)
        if absent := [arm for arm in arms if arm not in task.arms]:
            notes.append(f"Task '{task.name}' has no scores for {quoted(absent)}.")
    verdicts = judge([row.question for row in table])
    return [
        row.fields
        | {"verdict": verdict.word, "reason": verdict.reason, "p": verdict.p}
        | {"cautions": [*notes, *row.cautions]}
        for row, verdict in zip(table, verdicts, strict=True)
    ]


def _read_tasks(
    source: str, layout: SheetLayout, rows: Iterable[Row], control: str
) -> tuple[dict[str, ScoredTask], list[str]]:
    cells, unread = read_cells(layout, rows)
    cells, summaries = without_summaries(cells, control)
    cells, gaps = without_gaps(layout, cells)
    notes = [*([f"Columns left out: {quoted(unread)}."] if unread else []), *summaries, *gaps]
    if not cells:
        raise StudyError(" ".join([f"{source}: there are no scores below the header.", *notes]))
    return collect(cells, unread), notes


def _find(source: str, what: str, wanted: str, known: Collection[str]) -> str:
    close = [name for name in known if name.casefold() == text_of(wanted).casefold()]
    if wanted in known or len(close) == 1:
        return wanted if wanted in known else close[0]
    raise StudyError(f"{source}: there is no {what} '{wanted}'. Found: {', '.join(list(known)[:30])}.")


def _compare_on(
    task: ScoredTask, tasks: Collection[ScoredTask], control: str, higher_is_better: bool, options: Options
) -> list[_Comparison]:
    if control not in task.arms:
        place = task.runs[0].first.place
        hint = respelling(task.name, (other.name for other in tasks), "task")
        raise StudyError(f"{place}: task '{task.name}' has no scores for the control, '{control}'.{hint}")
    usual = default_margin(task, control, higher_is_better)
    margin = usual if options.margin is None else Margin(options.margin, "given")
    table = []
    for arm in (arm for arm in task.arms if arm != control):
        seeds, cautions = task.paired_seeds(arm, control)
        if not options.keep_copies:
            seeds, copies = without_copies(tasks, task, (arm, control), seeds)
            cautions += copies
        row = _compare_arms(task, arm, control, seeds, margin, higher_is_better)
        cautions += [found for name in (arm, control) for found in _two_kinds(task, name, seeds, usual.size)]
        table.append(replace(row, cautions=[*cautions, *row.cautions]))
    # Last, since a run that lacks examples would be refused here for the wrong cause.
    of_task = [] if options.same_scale else check_scale(task)
    of_task += option_cautions(task, margin.size, higher_is_better)
    return [replace(row, cautions=[*of_task, *row.cautions]) for row in table]


def _compare_arms(
    task: ScoredTask, arm: str, control: str, seeds: list[str], margin: Margin, higher_is_better: bool
) -> _Comparison:
    ours, theirs = task.matrix(arm, seeds), task.matrix(control, seeds)
    found = estimate(ours - theirs, task.clusters)
    question: Question | Verdict = Question(found, margin.size, higher_is_better)
    interval: tuple[float | None, float | None] = (None, None)
    cautions = [TWO_SEEDS] if found.seeds == 2 else []
    if found.seeds == 1:
        cautions.append(ONE_SEED)
    elif (ours == theirs).all():
        question = Verdict(NO_VERDICT, "the control's own scores")
        cautions.append(IDENTICAL)
    elif found.error <= FLOAT_NOISE * abs(ours).max():
        question = Verdict(NO_VERDICT, "the seeds tie")
        cautions.append(TIED)
    else:
        interval = found.interval
        cautions += [SEED_NOISE_ONLY] if found.clusters == 1 else []
    fields = {"task": task.name, "arm": arm, "control": control, "mean": float(ours.mean())}
    fields |= {"control_mean": float(theirs.mean()), "difference": found.mean}
    fields |= {"low": interval[0], "high": interval[1], "seeds": found.seeds, "examples": len(task.examples)}
    fields |= {"clusters": found.clusters, "margin": margin.size, "margin_basis": margin.basis}
    return _Comparison(fields, question, cautions)


def _two_kinds(task: ScoredTask, arm: str, seeds: list[str], usual_margin: float) -> list[str]:
    """One score for each run has no error over examples. The usual margin is about as large."""
    scores = task.matrix(arm, seeds)
    means = scores.mean(axis=1)
    if falls_into_two_kinds(means, error_over_examples(scores, task.clusters) or usual_margin):
        return [two_kinds_caution(f"'{arm}' on '{task.name}'", means)]
    return []
