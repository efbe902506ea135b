"""A sweep's results as sentences: its question answered in one, and what its other measures add.

Every judgement in them is a verdict from a table. Nothing reads these words again, so any may be reworded.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from analysis import caveats
from analysis.arms import Arm
from analysis.caveats import Concern
from analysis.comparability import Reason
from analysis.contrasts import Contrast, ContrastKind, mean_of
from analysis.floors import best_floor
from analysis.ladders import Agreement, Ladder
from analysis.measures import HEADS, KINDS, NSP, ORDER, Metric
from analysis.records import BEST_POSSIBLE
from analysis.report.document import Answer, Finding
from analysis.report.sweep_tables import UnderTuning, under_tuning, unlike_measures
from analysis.results import Results
from analysis.stats.crossed import ALPHA
from analysis.stats.verdicts import (
    BETTER,
    DIFFERENT,
    EQUIVALENT,
    NO_VERDICT,
    SETTLED,
    UNINFORMATIVE,
    UNRESOLVED,
    WORSE,
)
from analysis.sweeps import Sweep
from analysis.words import CHANGE, capitalised, counted, joined, listed, number

MOST_IN_AN_ANSWER = 4  # it names this many comparisons with one verdict, and counts the rest
MOST_IN_A_FINDING = 6
_VERBS = {
    BETTER: "is better",
    WORSE: "is worse",
    EQUIVALENT: "stays within ±{margin:g}",
    UNRESOLVED: "is not shown to change",
    UNINFORMATIVE: "tells nothing",
    NO_VERDICT: "has no verdict",
}
_ABOUT_PAIRS = ("objective.pair_loss", "input.negatives", "input.paragraphs", "input.construction")


def question(sweep: Sweep) -> str:
    factors = listed("each row" if factor.name == CHANGE else factor.name for factor in sweep.factors)
    title = sweep.description or f"What does {factors} change?"
    return f"With tuned settings: {title}" if sweep.variant_of else title


def answer_of(results: Results) -> Answer:
    """Answers a sweep's question on its primary measure, or on the most telling one if it names none."""
    sweep, metric = results.sweep, results.primary
    if not sweep.primary and (estimated := _estimated(results)):
        metric = min(
            estimated, key=lambda row: (row.outcome not in DIFFERENT, row.outcome not in SETTLED)
        ).metric
    rows = _answering(results, metric)
    limits = list(caveats.of_answer(sweep, metric, rows, results.floors, bool(results.confounds)))
    if metric and any(row.estimate for row in rows):
        sentence = _sentence(results, metric, rows, {caveat.concern for caveat in limits})
    else:
        sentence = _no_answer(results, metric, rows)
    floor = _floor(sweep.arms, metric) if metric else ""
    is_settled = any(row.outcome in SETTLED for row in rows)
    return Answer(question(sweep), sentence, floor, limits, caveats.extent_of(sweep, rows), is_settled)


def _answering(results: Results, metric: Metric | None) -> list[Contrast]:
    """The contrasts that answer: a factorial's effects, but a ladder's by rung, since they may cancel."""
    if results.ladder or not results.effects:
        return results.against_controls(metric)
    return [row for row in results.effects if row.metric == metric]


def _estimated(results: Results) -> list[Contrast]:
    return [row for metric in results.metrics for row in _answering(results, metric) if row.estimate]


def _stopped_by(row: Contrast, *reasons: Reason) -> bool:
    return row.obstacle is not None and row.obstacle.reason in reasons


def _sentence(results: Results, metric: Metric, rows: Sequence[Contrast], concerns: set[Concern]) -> str:
    if not results.effects:  # the table says that such an arm has no score
        rows = [row for row in rows if not _stopped_by(row, Reason.NO_PAIR_HEAD, Reason.DOES_NOT_APPLY)]
    if results.ladder:
        said = _at_each_rung(results.ladder, metric)
    else:
        said = _clauses(metric, rows, "" if results.effects else results.sweep.control.title)
    if not results.sweep.primary:
        every = _estimated(results)
        settled = sum(row.outcome in SETTLED for row in every)
        said += f"; no primary measure was named, and {settled or 'none'} of "
        said += f"{counted(len(every), 'comparison')} {'is' if settled < 2 else 'are'} settled"
    outcomes = {row.outcome for row in rows}
    marks = " and ".join(name for concern, name in caveats.MARKS.items() if concern in concerns)
    leads = {
        capitalised(marks): bool(marks),
        "Unfinished": Concern.UNFINISHED in concerns and outcomes.isdisjoint(SETTLED),
        "No difference that matters": outcomes == {EQUIVALENT},
        "Not settled": outcomes.isdisjoint(SETTLED),
    }
    return next((f"{lead}: {said}." for lead, holds in leads.items() if holds), f"{capitalised(said)}.")


def _no_answer(results: Results, metric: Metric | None, rows: Sequence[Contrast]) -> str:
    sweep = results.sweep
    if len(sweep.arms) == 1:
        return "Nothing is compared: the sweep has one arm."
    if sweep.primary and not metric:
        to_come = any(arm.awaits(step) for arm in sweep.arms for run in arm.runs[:1] for step in run.steps)
        lead = "No answer yet" if to_come else "No answer"
        return f"{lead}: no run has a score on the primary measure, {sweep.primary.measure}."
    stopped = [row for row in rows or results.differences if not _stopped_by(row, Reason.NOT_RUN)]
    if why := list(dict.fromkeys(row.verdict.reason for row in stopped))[:MOST_IN_AN_ANSWER]:
        subject = f"{metric.phrase} has no verdict" if metric else "no measure has a verdict"
        return f"No answer: {subject} ({'; '.join(why)})."
    return "No answer yet: nothing can be compared so far."


def _at_each_rung(ladder: Ladder, metric: Metric) -> str:
    climbs = [climb for climb in ladder.climbs if climb.metric == metric]
    rows = [row for climb in climbs for row in climb.effects.values()]
    if any(row.arm.given_title for row in rows):
        said = _clauses(metric, rows, "each rung's control")
    else:
        rows = [
            replace(row, title=f"{climb.title} at {ladder.rung_titles[rung]}")
            for climb in climbs
            for rung, row in climb.effects.items()
        ]
        said = _clauses(metric, rows, climbs[0].control_title)
    found = {climb.agreement for climb in climbs}
    if found == {Agreement.UNTESTED}:
        return said
    across = "is the same" if found == {Agreement.AGREE} else "is not shown to differ"
    return f"{said}; the effect {'differs' if Agreement.DIFFER in found else across} from rung to rung"


def _clauses(metric: Metric, rows: Sequence[Contrast], control: str) -> str:
    """A clause for each verdict. Without a control, the rows are a factorial's effects."""
    clauses = [
        f"{verb.format(margin=found[0].margin)} {'with' if control else 'for'} {_named(found)}"
        for outcome, verb in _VERBS.items()
        if (found := [row for row in rows if row.outcome is outcome])
    ]
    said = f"{metric.phrase} {joined(', '.join(clauses[:-1]), clauses[-1], by=', and ')}"
    return f"against {control}, {said}" if control else said


def _named(rows: Sequence[Contrast]) -> str:
    """Lists contrasts that have one verdict, each with its size and any reason."""
    shown, names = rows[:MOST_IN_AN_ANSWER], []
    reasons = [_why_untested(row) for row in shown]
    if len(reasons) > 1 and reasons[0] and len(set(reasons)) == 1:
        reasons = [*("" for _ in reasons[1:]), f"in each case, {reasons[0]}"]
    for row, reason in zip(shown, reasons, strict=True):
        if row.outcome is UNRESOLVED and row.estimate and row.estimate.p_different < ALPHA:
            reason = "lost in correcting for many comparisons"
        name = f"the interaction of {row.title}" if row.kind is ContrastKind.INTERACTION else row.title
        names.append(f"{name} ({aside})" if (aside := joined(row.size, reason)) else name)
    return listed([*names, f"{len(rows) - len(shown)} more"] if len(rows) > len(shown) else names)


def _why_untested(row: Contrast) -> str:
    if row.obstacle and row.obstacle.arm == row.arm.title:  # the sentence has just named it
        return row.obstacle.cause
    return row.verdict.reason if row.outcome in (NO_VERDICT, UNINFORMATIVE) else ""


def _floor(every_arm: Sequence[Arm], metric: Metric) -> str:
    def span(values: Sequence[float]) -> str:
        return " to ".join(dict.fromkeys(number(end(values), metric.unit) for end in (min, max)))

    if not (arms := [arm for arm in every_arm if arm.scores(metric.name)]):
        return ""
    scores = f"The arms score {span([mean_of(arm.scores(metric.name)) or 0 for arm in arms])}"
    if not (floors := [floor for arm in arms if (floor := best_floor(metric, arm))]):
        return f"{scores}; no floor was recorded."
    names = listed(dict.fromkeys(floor.title for floor in floors), "or")
    return f"{scores}; the floor is {span([floor.value for floor in floors])} ({names})."


def answer(results: Results) -> list[str]:
    """The answer, with where a sweep in stages stopped, and on generated text how near it is to the best."""
    arms = results.sweep.arms
    stopped = [results.standing.explanation] if results.standing else []
    return [*caveats.if_generated(arms), answer_of(results).sentence, *stopped, *beside_the_best(arms)]


def sweep_finding(results: Results, shared: Results | None) -> Finding:
    """All that a sweep finds. `shared` is the same sweep under shared settings, if this one is tuned."""
    also = caveats.texts(results.caveats, Concern.ALSO_DIFFERS)
    return finding(
        question(results.sweep), [*answer(results), *further(results, shared), *also], results.confounds
    )


def finding(title: str, sentences: list[str], confounds: Sequence[str]) -> Finding:
    warning = "Confounded: the arms differ in more than their factor, so no difference can be put down to it."
    return Finding(title, [warning, *sentences] if confounds else sentences)


def further(results: Results, shared: Results | None) -> list[str]:
    """What the other measures settle, and what they cannot."""
    differences = [row for row in results.differences if row.estimate]
    subjects: dict[str, list[Contrast]] = {}
    for row in results.effects or differences:
        if row.kind is not ContrastKind.INTERACTION and row.metric != results.primary:
            with_arm = f"With {row.title}, against {row.against_title}"
            subjects.setdefault(f"Main effect of {row.title}" if results.effects else with_arm, []).append(
                row
            )
    sentences = [f"{subject}: {said}." for subject, rows in subjects.items() if (said := _settled(rows))]
    if len(sentences) > MOST_IN_A_FINDING:
        sentences[MOST_IN_A_FINDING:] = [
            f"The tables have verdicts for {len(sentences) - MOST_IN_A_FINDING} more."
        ]
    unlike = [row for row in results.differences if row.obstacle and row.obstacle.not_comparable]
    if tallied := [row for row in results.effects if row.estimate] or differences or unlike:
        sentences.append(_tally(tallied))
    sentences += [*_interactions(results.effects), *_over_shortcuts(results)]
    sentences += [*_uninformative(results), *unlike_measures(results)]
    return [*sentences, _tuned(shared, results)] if shared else sentences


def beside_the_best(arms: Sequence[Arm]) -> list[str]:
    """On generated text, sets the pair head's scores beside the best possible."""
    scored = [arm for arm in arms if on_both_cues(arm) and on_both_cues(arm, BEST_POSSIBLE)]
    by_best: dict[str, list[str]] = {}
    for arm in scored[:MOST_IN_A_FINDING]:
        by_best.setdefault(on_both_cues(arm, BEST_POSSIBLE), []).append(
            f"{on_both_cues(arm)} with {arm.title}"
        )
    return [
        f"The pair head scores {'; '.join(own)}. The best possible is {best}."
        for best, own in by_best.items()
    ]


def on_both_cues(arm: Arm, head: str = "own") -> str:
    """A head's scores on NSP and on order, or nothing if it lacks either."""
    means = {kind: mean_of(arm.scores(f"{head}/{kind}")) for kind in (NSP, ORDER)}
    return (
        ""
        if None in means.values()
        else listed(f"{mean:.1f} on {KINDS[kind]}" for kind, mean in means.items())
    )


def on_measures(rows: Sequence[Contrast]) -> str:
    """Lists the measures of some contrasts, with a size where there is a difference to speak of."""
    return _some(
        [r.metric.phrase if r.outcome is EQUIVALENT else f"{r.metric.phrase} ({r.size})" for r in rows]
    )


def _some(items: Sequence[str]) -> str:
    rest = len(items) - MOST_IN_A_FINDING
    return listed([*items[:MOST_IN_A_FINDING], f"{rest} more"] if rest > 0 else items)


def _settled(rows: Sequence[Contrast]) -> str:
    by_outcome = {outcome: [row for row in rows if row.outcome is outcome] for outcome in SETTLED}
    return "; ".join(f"{outcome} on {on_measures(found)}" for outcome, found in by_outcome.items() if found)


def _tally(rows: Sequence[Contrast]) -> str:
    counts = Counter(row.outcome for row in rows)
    reasons = sorted({row.verdict.reason for row in rows if row.outcome is NO_VERDICT})[:MOST_IN_A_FINDING]
    named = {
        "settled": sum(counts[outcome] for outcome in SETTLED),
        "unresolved": counts[UNRESOLVED],
        "uninformative": counts[UNINFORMATIVE],
        f"without a verdict ({'; '.join(reasons)})": counts[NO_VERDICT],
    }
    return (
        f"{counted(len(rows), 'comparison')}: {', '.join(f'{n} {name}' for name, n in named.items() if n)}."
    )


def _interactions(effects: Sequence[Contrast]) -> Iterator[str]:
    tested = [
        row for row in effects if row.kind is ContrastKind.INTERACTION and row.outcome is not NO_VERDICT
    ]
    if found := [f"{row.metric.phrase} for {row.title}" for row in tested if row.outcome in DIFFERENT]:
        yield f"The factors interact on {_some(found)}."
    elif tested:
        yield f"No interaction is established, of {len(tested)} tested."


def _over_shortcuts(results: Results) -> Iterator[str]:
    """Says which heads beat the best shortcut, in a sweep about pairs. Any other would only repeat that."""
    if not any(key in _ABOUT_PAIRS for factor in results.sweep.factors for key in factor.settings):
        return
    tested = [row for row in results.floors if row.metric.group in HEADS and row.outcome is not NO_VERDICT]
    if wins := [
        f"{row.title} on {row.metric.phrase} ({row.size})" for row in tested if row.outcome is BETTER
    ]:
        yield f"Above the best shortcut: {_some(wins)}."
    elif tested:
        yield "No arm is shown to beat the best shortcut on any probe."


def _uninformative(results: Results) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for metric in results.metrics:
        if metric.name in results.uninformative:
            by_reason.setdefault(results.uninformative[metric.name].reason, []).append(metric.title)
    for reason, titles in by_reason.items():
        yield f"{listed(titles)} {'is' if len(titles) == 1 else 'are'} uninformative: {reason}."


def _tuned(shared: Results, tuned: Results) -> str:
    fates = list(under_tuning(shared, tuned))
    kept = sum(fate is UnderTuning.HOLDS for _, _, fate in fates)
    changed = [
        f"{new.title} on {new.metric.phrase} goes from {old.outcome} to {new.outcome}"
        for old, new, fate in fates
        if fate not in (UnderTuning.HOLDS, UnderTuning.OPEN)
    ]
    said = (
        f"{counted(kept, 'verdict')} {'holds' if kept == 1 else 'hold'} under both shared and tuned settings"
    )
    return f"{said}; with tuning, {_some(changed)}." if changed else f"{said}, and none changes."
