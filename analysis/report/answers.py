"""A sweep's question answered in words, and what its other measures add."""

from collections.abc import Iterator, Sequence

from analysis import caveats
from analysis.comparability import Reason
from analysis.contrasts import Contrast, mean_of, score_of
from analysis.floors import FloorKind, floors_of, none_beats_its_floor
from analysis.ladders import END, Agreement
from analysis.measures import Metric
from analysis.records import BEST_POSSIBLE
from analysis.report import sentences
from analysis.report.document import Answer
from analysis.report.sentences import cause, compared, names, prose, reason, some, subject
from analysis.report.sweep_tables import UnderTuning, under_tuning
from analysis.results import Results
from analysis.stats.verdicts import BETTER, DIFFERENT, NO_VERDICT, SETTLED, UNRESOLVED, WORSE
from analysis.sweeps import Sweep
from analysis.words import CHANGE, confidence, factor_title, listed, number, percent

_RUNGS = {
    Agreement.DIFFER: "the gap changes with the {rung}.",
    Agreement.NOT_SETTLED: "these runs cannot tell whether the gap changes with the {rung}.",
    Agreement.AGREE: "the gap is the same at every {rung}.",
}


def question(sweep: Sweep) -> str:
    factors = listed(factor.name for factor in sweep.factors)
    title = sweep.description or f"Does {'any one change' if factors == CHANGE else factors} matter?"
    return f"With tuned settings: {title}" if sweep.variant_of else title


def answering_metric(results: Results) -> Metric | None:
    """The primary measure, or the most telling one if the sweep names none."""
    if results.sweep.primary:
        return results.primary
    rows = [row for metric in results.metrics for row in answering(results, metric) if row.estimate]
    rows.sort(key=lambda row: (row.outcome not in DIFFERENT, row.outcome not in SETTLED))
    return rows[0].metric if rows else None


def answering(results: Results, metric: Metric | None) -> list[Contrast]:
    """The contrasts that answer: a factorial's effects, but a ladder's by rung, since they may cancel."""
    rows = [row for row in results.effects if row.metric == metric]
    rows = rows if rows and not results.ladder else results.against_controls(metric)
    # The table says that such an arm has no score, and no run would give it one.
    return [row for row in rows if not stopped_by(row, Reason.NO_PAIR_HEAD, Reason.DOES_NOT_APPLY)] or rows


def stopped_by(row: Contrast, *reasons: Reason) -> bool:
    return (obstacle := sentences.obstacle_of(row)) is not None and obstacle.reason in reasons


def answer_of(results: Results) -> Answer:
    sweep, metric = results.sweep, answering_metric(results)
    rows, floor = answering(results, metric), ""
    extent = caveats.scope_of(sweep, rows)
    marks = [name for name, holds in results.marks.items() if holds]
    if metric and (estimates := [row.estimate for row in rows if row.estimate]):
        said, floor = [*compared(rows), *_along(results, metric)], _floor(results, metric)
        if levels := {confidence(each): None for each in estimates if each.has_interval}:
            extent += f"; {listed(levels)} intervals"
            extent += " over examples" if all(each.over_examples for each in estimates) else ""
        if not sweep.primary:
            extent += ". No primary measure was named, so this is the most telling one"
        if any(stopped_by(row, Reason.UNFINISHED, Reason.NOT_RUN) for row in rows):
            marks.append("unfinished")
    else:
        said = [_no_answer(results, rows)]
    if marks:
        said[0] = f"{listed(marks)}: {said[0]}"
    limits = [each for each in results.caveats if each.measure in ("", metric and metric.name)]
    limits.sort(key=lambda caveat: caveat.concern.value)
    is_settled = any(row.outcome in SETTLED for row in rows)
    return Answer(question(sweep), prose(said, sweep.arms), floor, f"From {extent}.", limits, is_settled)


def answer(results: Results) -> list[str]:
    """The answer in full, with where a sweep in stages stopped."""
    return [*answer_of(results).lines, *([results.standing.sentence] if results.standing else [])]


def _no_answer(results: Results, rows: Sequence[Contrast]) -> str:
    sweep = results.sweep
    if len(sweep.arms) == 1:
        return "nothing is compared: the sweep has one arm."
    if sweep.primary and not results.primary:
        to_come = any(arm.awaits(step) for arm in sweep.arms for run in arm.runs[:1] for step in run.steps)
        lead = "no answer yet" if to_come else "no answer"
        return f"{lead}: no run has a score on the primary measure, {sweep.primary.measure}."
    rows = rows or results.differences
    if why := [reason(row) for row in rows if not stopped_by(row, Reason.NOT_RUN)]:
        return f"no verdict on {results.primary.phrase if results.primary else 'any measure'}: {some(why)}."
    return "no answer yet: nothing can be compared so far."


def _along(results: Results, metric: Metric) -> Iterator[str]:
    """Says whether a measure's gaps change from rung to rung, and when in the run they appear."""
    if results.ladder:
        found = {climb.agreement for climb in results.ladder.climbs if climb.metric == metric}
        rung = listed(dict.fromkeys(map(factor_title, results.ladder.factors)))
        agreement = next((each for each in _RUNGS if each in found), None)
        if agreement and (metric == answering_metric(results) or agreement is not Agreement.NOT_SETTLED):
            yield _RUNGS[agreement].format(rung=rung)
    for course in (course for course in results.timeline if course.metric == metric):
        (arm, _, where), onset = names(course.effects[END]), course.onset
        for outcome, verb in ((BETTER, "led"), (WORSE, "trailed")):
            shares = [share for share, row in course.effects.items() if row.outcome is outcome]
            if earlier := [percent(share) for share in shares if share < (onset or END)]:
                yield f"{subject(arm)}{where} {verb} at {listed(earlier)} of the run."
            if onset in shares:
                when = "only at the end" if onset == END else f"from {percent(onset)} of the run onwards"
                yield f"{subject(arm)}{where} {verb} {when}."


def _floor(results: Results, metric: Metric) -> str:
    """Sets a measure's scores beside the best that needs no pretraining, and the best possible."""
    arms = [arm for arm in results.sweep.arms if arm.scores(metric.name)]
    floors = [floor for arm in arms for floor in floors_of(metric, arm)]
    if not floors:
        return ""
    best = (max if metric.higher_is_better else min)(floors, key=lambda floor: floor.value)
    if metric.group == "loss":  # that floor is news only where an arm has barely left it
        scores = {subject(arm.title): score_of(arm, metric) for arm in arms}
        near = [name for name, s in scores.items() if s and s.has_interval and s.interval[1] >= best.value]
        scored = sentences.floor_scored(best, metric, arms[0])
        return prose([f"{scored}, which {some(near)} did not clearly beat."]) if near else ""
    references = {floor.name: floor for floor in floors if floor.kind is FloorKind.REFERENCE}
    named = [best, *(floor for name, floor in references.items() if name != best.name)]
    said = [sentences.floor_scored(floor, metric, arms[0]) for floor in named]
    if none_beats_its_floor(results.floors, metric) and metric.name not in results.unlearned:
        said[0] += ", and no arm is shown to beat that"
    if possible := {mean_of(arm.scores(f"{BEST_POSSIBLE}/{metric.kind}")) or 0 for arm in arms} - {0}:
        said.append(f"the best possible is about {number(max(possible), metric.unit)}")
    return prose(f"{each}." for each in said)


def further(results: Results, shared: Results | None) -> Iterator[str]:
    """What the other measures settle, and what they leave open. `shared` is the same sweep, untuned."""
    answered, left = answering_metric(results), dict[tuple[str, str], list[str]]()
    said = {reason(row) for row in answering(results, answered) if row.outcome is NO_VERDICT}
    for metric in (metric for metric in results.metrics if metric != answered):
        rows, along = answering(results, metric), list(_along(results, metric))
        told = [row for row in rows if row.outcome in SETTLED] or [r for r in rows if along and r.estimate]
        if told:
            floor = _floor(results, metric) if none_beats_its_floor(results.floors, metric) else ""
            yield prose([*compared(told), *along, floor], results.sweep.arms)
        is_open = any(row.outcome is UNRESOLVED for row in rows)
        if is_open and not told:
            is_lost = any(row.verdict.lost_in_correction for row in rows)  # such a gap may be wide
            why = " once corrected for the number of comparisons" if is_lost else ""
            left.setdefault(("Still open{1}: {0}.", why), []).append(metric.phrase)
        for row in (row for row in results.against_controls(metric) if reason(row) not in said):
            if row.outcome is NO_VERDICT and not stopped_by(row, Reason.NO_PAIR_HEAD):
                is_its_own = cause(row) != reason(row)
                why = f" for {row.title}: {cause(row)}" if is_its_own else f": {reason(row)}"
                left.setdefault(("No verdict on {}{}.", why), []).append(metric.phrase)
            elif reason(row) and row.outcome is not NO_VERDICT and not (told or is_open):
                left.setdefault(("On {}, {}.", reason(row)), []).append(metric.phrase)
    yield from (template.format(some(measures), why) for (template, why), measures in left.items())
    if shared:
        changed = [
            f"{new.title} on {new.metric.phrase} from {old.outcome} to {new.outcome}"
            for old, new, fate in under_tuning(shared, results)
            if fate not in (UnderTuning.HOLDS, UnderTuning.OPEN)
        ]
        yield f"Tuning moved {some(changed)}." if changed else "Tuning changed no verdict."
