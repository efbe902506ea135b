"""Each arm against the control on each task, with the cautions that its numbers need."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from analysis.caveats import ONE_SEED, TWO_SEEDS
from analysis.errors import StudyError
from analysis.scores.columns import confound
from analysis.scores.sheet import (
    Row,
    SheetCell,
    SheetLayout,
    has_failed,
    is_gap,
    read_cells,
    runs_among,
    spelling_of,
    with_settings,
)
from analysis.scores.summaries import without_summaries
from analysis.scores.tasks import Margin, ScoredTask, check_scale, collect, default_margin, direction
from analysis.scores.words import quoted, respelling
from analysis.stats.crossed import Noise, error_over_examples, estimate, pooled_noise, take_offs
from analysis.stats.verdicts import DIFFERENT, NO_VERDICT, Cause, Question, Verdict, judge

BEYOND_CHANCE = 3  # two runs that agree on this many scores, and on all that they have, are one
FLOAT_NOISE = 1e-12  # of the scores' size: 67.6 - 66.1 and 69.0 - 67.5 differ in their last bits
SEED_NOISE_ONLY = "With one score or cluster for each run, the interval covers seed noise only."
TIED = "The difference is the same on every seed, so nothing measures its noise. Add seeds, or more digits."
IDENTICAL = "Every score equals the control's. Are the two arms one run?"
EXAMPLE_NOISE_ONLY = "With one seed, the interval is over examples, and leaves out seed noise."
MISSING = "Runs that fail are seldom a random few. If these were never started, give --skip-missing."
UNKNOWN_DIRECTION = "give --higher-is-better or --lower-is-better"
_DIRECTIONS = {True: "higher", False: "lower", None: None}


@dataclass(frozen=True)
class Options:
    control: str
    margin: float | None = None
    lower_is_better: Collection[str] | None = None  # names tasks; empty means all whose metric does not say
    higher_is_better: Collection[str] | None = None
    factor: Collection[str] = ()  # the columns in which the arms are meant to differ
    skip_missing: bool = False
    same_scale: bool = False
    keep_copies: bool = False


@dataclass(frozen=True)
class _Comparison:
    fields: dict[str, Any]
    question: Question | Verdict
    cautions: list[str]


def compare_scores(
    source: str, layout: SheetLayout, rows: Sequence[Row], options: Options
) -> list[dict[str, Any]]:
    """The rows of `study compare --json`. All of them are one family for Holm's correction."""
    rows, left_out = runs_among(rows, layout)
    layout = with_settings(layout, rows)
    tasks, gaps, notes = _read_tasks(source, layout, rows, options.control)
    notes += left_out
    arms = {arm: None for task in tasks.values() for arm in task.arms}
    control = _find(source, "arm", options.control, arms)
    if len(arms) == 1:
        problem = f"{source}: every score belongs to the control, so there is nothing to compare."
        raise StudyError(" ".join([problem, *notes]))
    directions = _directions(source, tasks, options)
    table = []
    for task in tasks.values():
        if control in task.arms or not layout.is_export:  # where an arm may log a loss of its own
            own_gaps = [gap for gap in gaps if gap.task == task.name]
            table += _compare_on(task, tasks.values(), own_gaps, control, directions[task.name], options)
        if absent := [arm for arm in arms if arm not in task.arms]:
            notes.append(f"Task '{task.name}' has no scores for {quoted(absent)}.")
    if not table:
        raise StudyError(" ".join([f"{source}: no arm shares a task with the control.", *notes]))
    verdicts = [
        _withheld(UNKNOWN_DIRECTION, verdict.p)
        if verdict.outcome in DIFFERENT and not row.fields["direction"]
        else verdict
        for row, verdict in zip(table, judge([row.question for row in table]), strict=True)
    ]
    return [
        row.fields
        | {"verdict": verdict.outcome.value, "reason": verdict.reason, "p": verdict.p}
        | {"cautions": [*notes, *row.cautions]}
        for row, verdict in zip(table, verdicts, strict=True)
    ]


def _withheld(reason: str, p: float | None = None) -> Verdict:
    return Verdict(NO_VERDICT, Cause.OBSTACLE, {"obstacle": reason}, p)


def _read_tasks(
    source: str, layout: SheetLayout, rows: Sequence[Row], control: str
) -> tuple[dict[str, ScoredTask], list[SheetCell], list[str]]:
    """The tasks, the cells without a score, and the notes."""
    cells, summaries = without_summaries(read_cells(layout, rows), control)
    gaps = [cell for cell in cells if is_gap(layout, cell)]
    notes = [*layout.notes, *summaries]
    if gaps:
        more = f", nor in {len(gaps) - 1} more of the cells" if len(gaps) > 1 else ""
        state = f" ({gaps[0].written})" if has_failed(gaps[0]) else ""
        notes.append(f"{gaps[0].place_of_score}: no score here{state}{more}.")
    if len(gaps) == len(cells):
        raise StudyError(" ".join([f"{source}: there are no scores below the header.", *notes]))
    return (
        collect([cell for cell in cells if not is_gap(layout, cell)], layout.unread, layout.across),
        gaps,
        notes,
    )


def _directions(source: str, tasks: dict[str, ScoredTask], options: Options) -> dict[str, bool | None]:
    """For each task, whether higher is better. A flag that lists the task beats its name."""
    flags = {True: options.higher_is_better, False: options.lower_is_better}
    listed = {way: {_find(source, "task", name, tasks) for name in flags[way] or ()} for way in flags}
    bare = [way for way, names in flags.items() if names is not None and not names]
    if listed[True] & listed[False] or len(bare) > 1:
        raise StudyError("--higher-is-better and --lower-is-better cover the same task. List each under one.")
    by_name = {name: direction(task, bare[0] if bare else None) for name, task in tasks.items()}
    return by_name | {name: way for way, names in listed.items() for name in names}


def _find(source: str, what: str, wanted: str, known: Collection[str]) -> str:
    close = [name for name in known if spelling_of(name).casefold() == spelling_of(wanted).casefold()]
    if wanted in known or len(close) == 1:
        return wanted if wanted in known else close[0]
    raise StudyError(f"{source}: there is no {what} '{wanted}'. Found: {', '.join(list(known)[:30])}.")


def _compare_on(
    task: ScoredTask,
    tasks: Collection[ScoredTask],
    gaps: Sequence[SheetCell],
    control: str,
    higher_is_better: bool | None,
    options: Options,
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
        lost = _missing_runs(task, gaps, (arm, control), options)
        confounded, changes = confound(task.settings(arm), task.settings(control), options.factor)
        cautions += filter(None, [lost and MISSING, changes])
        if not options.keep_copies:
            seeds, copies = _without_copies(tasks, task, (arm, control), seeds)
            cautions += copies
        row = _compare_arms(task, arm, control, seeds, margin, higher_is_better, noise)
        for name in (arm, control):
            cautions += _took_off(task, name, seeds, usual.size, higher_is_better is not False)
        question = _withheld(confounded or lost) if confounded or lost else row.question
        table.append(_Comparison(row.fields, question, [*cautions, *row.cautions]))
    # Last, since a run that lacks examples would be refused here for the wrong cause.
    if of_task := [] if options.same_scale else check_scale(task):
        table = [replace(row, question=_withheld("two scales, unless --same-scale")) for row in table]
    if 0 < task.size <= 2 * margin.size:
        of_task.append(
            f"A margin of {margin.size:g} is wide for '{task.name}', which reaches {task.size:.3g}."
        )
    return [replace(row, cautions=[*of_task, *row.cautions]) for row in table]


def _missing_runs(
    task: ScoredTask, gaps: Sequence[SheetCell], arms: tuple[str, str], options: Options
) -> str:
    """In words, the seeds that one of two arms lacks: those that failed, and those that the other has."""
    started = {gap.seed for gap in gaps if gap.arm in arms and has_failed(gap)}
    seeds = started.union(*(task.arms[arm] for arm in arms))
    lacking = {arm: len(seeds - task.arms[arm].keys()) for arm in arms}
    said = [f"'{arm}' lacks {count} of {len(seeds)} runs" for arm, count in lacking.items() if count]
    return "" if options.skip_missing else " and ".join(said)


def _compare_arms(
    task: ScoredTask,
    arm: str,
    control: str,
    seeds: list[str],
    margin: Margin,
    higher_is_better: bool | None,
    noise: Noise,
) -> _Comparison:
    ours, theirs = task.matrix(arm, seeds), task.matrix(control, seeds)
    found = replace(estimate(ours - theirs, task.clusters), pooled=noise)
    question: Question | Verdict = Question(found, margin.size, higher_is_better is not False)
    interval: tuple[float | None, float | None] = (None, None)
    cautions = [TWO_SEEDS] if found.seeds == 2 else []
    if found.seeds == 1:
        over_examples = replace(found, pooled=Noise())
        has_noise = over_examples.error > FLOAT_NOISE * abs(ours).max()
        interval = over_examples.interval if has_noise else interval
        cautions.append(EXAMPLE_NOISE_ONLY if has_noise else ONE_SEED)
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
    fields["direction"] = _DIRECTIONS[higher_is_better]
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
