"""Each arm against the control on each task, with the cautions that its numbers need."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from analysis.caveats import ONE_SEED, TWO_SEEDS
from analysis.errors import StudyError
from analysis.scores.sheet import Row, SheetLayout, quoted, read_cells, respelling, text_of, without_gaps
from analysis.scores.summaries import without_summaries
from analysis.scores.tasks import Margin, ScoredTask, check_scale, collect, default_margin, option_cautions
from analysis.stats.crossed import Noise, error_over_examples, estimate, pooled_noise, take_offs
from analysis.stats.verdicts import NO_VERDICT, Cause, Question, Verdict, judge

BEYOND_CHANCE = 3  # two runs that agree on this many scores, and on all that they have, are one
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
    """The rows of `study compare --json`. All of them are one family for Holm's correction."""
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
        | {"verdict": verdict.outcome.value, "reason": verdict.reason, "p": verdict.p}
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
    noise = pooled_noise({seed: run.mean for seed, run in runs.items()} for runs in task.arms.values())
    table = []
    for arm in (arm for arm in task.arms if arm != control):
        seeds, cautions = task.paired_seeds(arm, control)
        if not options.keep_copies:
            seeds, copies = _without_copies(tasks, task, (arm, control), seeds)
            cautions += copies
        row = _compare_arms(task, arm, control, seeds, margin, higher_is_better, noise)
        for name in (arm, control):
            cautions += _took_off(task, name, seeds, usual.size, higher_is_better)
        table.append(replace(row, cautions=[*cautions, *row.cautions]))
    # Last, since a run that lacks examples would be refused here for the wrong cause.
    of_task = [] if options.same_scale else check_scale(task)
    of_task += option_cautions(task, margin.size, higher_is_better)
    return [replace(row, cautions=[*of_task, *row.cautions]) for row in table]


def _compare_arms(
    task: ScoredTask,
    arm: str,
    control: str,
    seeds: list[str],
    margin: Margin,
    higher_is_better: bool,
    noise: Noise,
) -> _Comparison:
    ours, theirs = task.matrix(arm, seeds), task.matrix(control, seeds)
    found = replace(estimate(ours - theirs, task.clusters), pooled=noise)
    question: Question | Verdict = Question(found, margin.size, higher_is_better)
    interval: tuple[float | None, float | None] = (None, None)
    cautions = [TWO_SEEDS] if found.seeds == 2 else []
    if found.seeds == 1:
        cautions.append(ONE_SEED)
    elif (ours == theirs).all():
        question = Verdict(NO_VERDICT, Cause.SAME_AS_CONTROL)
        cautions.append(IDENTICAL)
    elif found.error <= FLOAT_NOISE * abs(ours).max():
        question = Verdict(NO_VERDICT, Cause.SEEDS_TIE)
        cautions.append(TIED)
    else:
        interval = found.interval
        cautions += [SEED_NOISE_ONLY] if found.clusters == 1 else []
    fields = {"task": task.name, "arm": arm, "control": control, "mean": float(ours.mean())}
    fields |= {"control_mean": float(theirs.mean()), "difference": found.mean}
    fields |= {"low": interval[0], "high": interval[1], "seeds": found.seeds, "examples": len(task.examples)}
    fields |= {"clusters": found.clusters, "margin": margin.size, "margin_basis": margin.basis}
    return _Comparison(fields, question, cautions)


def _took_off(task: ScoredTask, arm: str, seeds: list[str], usual_margin: float, higher: bool) -> list[str]:
    """Says so if only some runs took off. With one score a run, the usual margin stands in for its error."""
    scores = task.matrix(arm, seeds)
    means = scores.mean(axis=1).tolist()
    (count,) = take_offs([means], error_over_examples(scores, task.clusters) or usual_margin, higher)
    each = ", ".join(f"{mean:.4g}" for mean in means)
    return [f"{count} of {len(seeds)} runs of '{arm}' on '{task.name}' took off: {each}."] if count else []


def _without_copies(
    tasks: Collection[ScoredTask], task: ScoredTask, arms: tuple[str, str], seeds: list[str]
) -> tuple[list[str], list[str]]:
    """The seeds that are distinct runs in both arms, and the cautions.

    One run may be pasted as several seeds, but seeds also tie by chance, as rounded accuracies often do.
    """
    pairs = list(itertools.combinations(seeds, 2))
    ties = {arm: [pair for pair in pairs if _tie(task, arm, pair)] for arm in arms}
    ties_are_shared = ties[arms[0]] == ties[arms[1]]  # a tie in one arm alone shows that chance makes them
    copies: dict[str, str] = {}
    cautions = []
    for arm in arms:
        for pair in ties[arm]:
            agreed = _scores_in_agreement(tasks, arm, pair)
            throughout = len(ties[arm]) == len(pairs) and len(seeds) > 2
            if ties_are_shared and (agreed or throughout):
                copies.setdefault(pair[1], f"seed {pair[1]} repeats seed {pair[0]} in both arms")
            elif agreed >= BEYOND_CHANCE or agreed and throughout:
                copies.setdefault(pair[1], f"seed {pair[1]} repeats seed {pair[0]} in '{arm}'")
            elif agreed or len(task.examples) > 1:
                cautions.append(f"{pair[0]} and {pair[1]} of '{arm}'")
    if cautions:
        cautions = [f"Seeds with the same scores are taken to tie by chance: {'; '.join(cautions)}."]
    if copies:
        cautions.append(
            f"Copies are one seed: {'; '.join(copies.values())}. If they are separate runs, or a method "
            "that draws nothing at random, give --keep-copies."
        )
    return [seed for seed in seeds if seed not in copies], cautions


def _tie(task: ScoredTask, arm: str, pair: tuple[str, str]) -> bool:
    return task.arms[arm][pair[0]].scores == task.arms[arm][pair[1]].scores


def _scores_in_agreement(tasks: Collection[ScoredTask], arm: str, pair: tuple[str, str]) -> int:
    """How many scores two runs have in common, over all tasks; none if they differ anywhere."""
    shared = [task for task in tasks if set(pair) <= task.arms.get(arm, {}).keys()]
    return sum(len(task.examples) for task in shared) if all(_tie(task, arm, pair) for task in shared) else 0
