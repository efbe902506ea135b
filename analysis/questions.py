"""A sweep's question is fixed once it has scores: its arms, measures, margins and seeds.

A later edit is carried out, and never passes for the first question. The sweep's history shows it as an
amendment, which goes with every verdict, and what was dropped still counts in the correction.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from analysis.arms import Run
from analysis.contrasts import Contrast
from analysis.errors import StudyError
from analysis.measures import metrics_of
from analysis.sweeps import Manifest, Registration, ReleasedManifest, Sweep
from analysis.words import listed

ASKED_LATE = "a comparison was asked for after its scores existed"


def question_of(sweep: Sweep) -> Registration:
    """What a manifest asks, with no word of when, or of what had been scored."""
    steps: dict[str, dict[str, None]] = {}
    for run in sweep.control.runs:
        for step, path in run.paths.items():
            if step not in ("pretrain", "shortcuts"):
                steps.setdefault(step, {})[PurePosixPath(path).stem.split("-")[-2:][0]] = None
    return Registration(
        name=sweep.name,
        scale=sweep.scale,
        factors=[factor.name for factor in sweep.factors],
        control=sweep.control.name,
        arms={arm.name: {str(run.seed): _identity(run) for run in arm.runs} for arm in sweep.arms},
        steps={step: list(identities) for step, identities in steps.items()},
        seeds=sorted(sweep.planned_seeds),
        primary=sweep.primary,
        stages=sweep.stages,
        margins=sweep.margins,
    )


def _identity(run: Run) -> str:
    """A pretraining's settings and data, without the version of its code."""
    return PurePosixPath(run.folder).name.partition("-")[0]


def in_order(history: Iterable[Registration]) -> list[Registration]:
    """Each registration once, the oldest first."""
    return [each for _, each in sorted({(each.time, repr(each)): each for each in history}.items())]


def with_history(sweep: Sweep, history: Iterable[Registration]) -> Sweep:
    """The sweep with a history, and with its place and its late and dropped seeds as that gives them."""
    sweep = replace(sweep, history=in_order(history))
    binding, own = _binding(sweep), _of_its_runs(sweep)
    late = {*sweep.late_seeds, *({*sweep.seeds} - {*binding[0].seeds} if binding else ())}
    # One seed gives no verdict, so a trial of one leaves nothing out.
    asked = {*sweep.dropped_seeds, *(seed for each in binding if sweep.seeds[1:] for seed in each.seeds)}
    return replace(
        sweep,
        registration=own[0].time if own else sweep.registration,
        late_seeds=sorted(late & {*sweep.seeds}),
        dropped_seeds=sorted(asked - {*sweep.planned_seeds}),
    )


def amendments(sweep: Sweep) -> list[str]:
    """As clauses, how the question differs from the one that stood when its first scores came."""
    own, binding = _of_its_runs(sweep), _binding(sweep)
    found = list(_edits(binding, question_of(sweep))) if binding else []
    found += _those("seed", sweep.late_seeds, "added") + _those("seed", sweep.dropped_seeds, "left out")
    if any(each.scored_seeds and each not in own for each in sweep.history):
        found.append("the sweep was run anew on other data or settings")
    return found


def _edits(binding: Sequence[Registration], now: Registration) -> Iterator[str]:
    first = binding[0]
    for unit, margin in first.margins.items():
        if now.margins.get(unit, margin) != margin:
            yield f"the margin in {unit} went from {margin:g} to {now.margins[unit]:g}"
    before, after = (each.primary.measure if each.primary else "none" for each in (first, now))
    if before != after:
        yield f"the primary measure went from {before} to {after}"
    if first.control != now.control:
        yield f"the control went from {first.control} to {now.control}"
    yield from _those("arm", [arm for arm in now.arms if arm not in first.arms], "added")
    for noun, ours, theirs in (
        ("arm", now.runs_by_arm, [each.runs_by_arm for each in binding]),
        ("step", now.runs_by_step, [each.runs_by_step for each in binding]),
    ):
        earliest = {name: found for each in reversed(theirs) for name, found in each.items()}
        changed = [name for name in ours if name in earliest and earliest[name].isdisjoint(ours[name])]
        yield from _those(noun, changed, "run again with other settings or data")
        yield from _those(noun, sorted(earliest.keys() - ours.keys()), "dropped")
    # Where each seed has a checkpoint of its own, one can be exchanged while the rest of its arm stays.
    for arm, runs in now.arms.items():
        then = {seed: run for each in reversed(binding) for seed, run in each.arms.get(arm, {}).items()}
        swapped = [seed for seed, run in runs.items() if then.get(seed, run)[:12] != run[:12]]
        if {*then.values()} & {*runs.values()}:
            yield from _those("seed", swapped, f"given another checkpoint in {arm}")


def _those(noun: str, names: Sequence[object], fate: str) -> list[str]:
    if not names:
        return []
    return [f"{noun}s {listed(names)} were {fate}" if names[1:] else f"{noun} {names[0]} was {fate}"]


def dropped_from(sweep: Sweep, family: Sequence[Contrast], *, is_primary: bool) -> int:
    """How many more comparisons a family would hold, had no arm or measure been dropped."""
    binding = _binding(sweep)
    if not (binding and family):
        return 0
    arms = {arm.name for arm in sweep.arms}
    growth = (len(arms.union(*(each.arms for each in binding))) - 1) / max(len(arms) - 1, 1)
    if not is_primary:
        groups, reported = {row.metric.group for row in family}, {each.name for each in metrics_of(sweep)}
        gone = {
            name for each in binding for name, group in each.measures.items() if group in groups
        } - reported
        growth *= 1 + len(gone) / len({row.metric.name for row in family})
    return max(math.ceil(len(family) * growth - 1e-9) - len(family), 0)


def was_asked_late(sweep: Sweep, row: Contrast) -> bool:
    """Whether a contrast between arms could be read off other runs' records before the sweep asked for it."""
    arms = [side.arm.name for side in row.sides if side.arm in sweep.arms and side.arm]
    return any(
        first.scored_seeds and arms[1:] and all(row.metric.step in first.seen.get(arm, ()) for arm in arms)
        for first in _binding(sweep)[:1]
    )


def _of_its_runs(sweep: Sweep) -> list[Registration]:
    """Its history, without what was asked under its name of other data or settings."""
    runs = {_identity(run) for arm in sweep.arms for run in arm.runs}
    return [each for each in sweep.history if any(runs & theirs for theirs in each.runs_by_arm.values())]


def _binding(sweep: Sweep) -> list[Registration]:
    """The question that stood when the first scores came, and all since. Without scores, none binds."""
    own = _of_its_runs(sweep)
    return next((own[max(at - 1, 0) :] for at, each in enumerate(own) if each.scored_seeds), [])


def merged(kept: Manifest, arriving: Manifest, where: object) -> Manifest:
    """The union of two manifests' seeds and histories. The arriving one says what a run's steps are."""
    if isinstance(kept, ReleasedManifest) and isinstance(arriving, ReleasedManifest):
        if kept.corpus != arriving.corpus:
            raise StudyError(
                f"{where} lists checkpoints that were probed on another corpus. Remove that file."
            )
        models = {model.name: model for model in (*kept.models, *arriving.models)}
        return replace(arriving, models=list(models.values()))
    if not (isinstance(kept, Sweep) and isinstance(arriving, Sweep)):
        raise StudyError(f"{where} is another kind of manifest of the same name. Rename the sweep.")
    history = [*kept.history, *arriving.history]
    if _terms(question_of(kept)) not in map(_terms, [*arriving.history, question_of(arriving)]):
        raise StudyError(
            f"{where} asks {kept.name!r} with other measures or margins than it ever had here. Agree on one "
            "sweep file, rename one of the sweeps, or remove that file."
        )
    same_arms = [arm.name for arm in kept.arms] == [arm.name for arm in arriving.arms]
    if kept.comparison != arriving.comparison or not same_arms:
        if {run.folder for run in kept.runs} <= {run.folder for run in arriving.runs}:
            return with_history(arriving, history)
        raise StudyError(
            f"{where} holds another comparison named {kept.name!r}, whose runs would leave the report. "
            "Rename one of the sweeps, or remove that file."
        )
    seeds = list(dict.fromkeys([*arriving.seeds, *kept.seeds]))

    def union(ours: list[Run], theirs: list[Run]) -> list[Run]:
        return list({run.seed: run for run in [*ours, *theirs] if run.seed in seeds}.values())

    arms = [
        replace(
            new, runs=union(old.runs, new.runs), untrained_runs=union(old.untrained_runs, new.untrained_runs)
        )
        for old, new in zip(kept.arms, arriving.arms, strict=True)
    ]
    both = replace(
        arriving,
        seeds=seeds,
        late_seeds=[*kept.late_seeds, *arriving.late_seeds],
        dropped_seeds=[*kept.dropped_seeds, *arriving.dropped_seeds],
        joined_seeds=[seed for seed in seeds if seed in kept.joined_seeds or seed not in kept.seeds],
        stages=kept.stages or arriving.stages,
        arms=arms,
    )
    return with_history(both, history).opened(kept.store)


def _terms(question: Registration) -> object:
    return question.primary and question.primary.measure, question.margins, question.steps.keys()
