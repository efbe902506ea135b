"""A sweep's results as sentences: its question answered, and what its other measures add.

Every judgement in them is a verdict from a table. Nothing reads these words again, so any may be reworded.
They are in the past tense, whose verbs fit an arm's title whether that is singular or plural.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from analysis import caveats
from analysis.arms import Arm
from analysis.comparability import Reason
from analysis.contrasts import Contrast, ContrastKind, mean_of
from analysis.floors import Floor, FloorKind, floors_of, none_beats_its_floor
from analysis.ladders import END, Agreement
from analysis.measures import SHORTCUTS, Metric
from analysis.records import BEST_POSSIBLE
from analysis.report import drilldown
from analysis.report.cells import uninformative_notes
from analysis.report.document import Answer, DrillDown
from analysis.report.sweep_tables import UnderTuning, under_tuning
from analysis.results import Results
from analysis.stats.verdicts import (
    BETTER,
    DIFFERENT,
    EQUIVALENT,
    NO_VERDICT,
    SETTLED,
    UNINFORMATIVE,
    UNRESOLVED,
    WORSE,
    Cause,
    Outcome,
)
from analysis.sweeps import Sweep
from analysis.words import bounds, capitalised, confidence, factor_title, interval, listed, number, percent

MOST_NAMED = 4  # a list names this many, and counts the rest
# Of the comparisons with the first of these verdicts, the widest gap is told in full.
_TOLD = {
    BETTER: "{arm} beat {control} on {measure}: {score} against {base}{unit} ({gap}).",
    WORSE: "{arm} did worse than {control} on {measure}: {score} against {base}{unit} ({gap}).",
    EQUIVALENT: "{arm} matched {control} on {measure}, to within ±{margin:g}: {score} against "
    "{base}{unit} ({gap}).",
    UNRESOLVED: "too {unclear} to call on {measure}: {arm} scored {score} and {control} {base}, and the gap "
    "may be anywhere {span}{unit}.",
    UNINFORMATIVE: "on {measure}, {reason}: {arm} scored {score} and {control} {base}{unit}.",
    NO_VERDICT: "{arm} scored {score} on {measure} and {control} {base}{unit} ({gap}), but there is no "
    "verdict: {reason}.",
}
# The others are only named, in one way after a comparison with the same verdict and in another otherwise.
_NAMED = {
    BETTER: ("so did {arms}.", "{arms} did better."),
    WORSE: ("so did {arms}.", "{arms} did worse."),
    EQUIVALENT: ("so did {arms}.", "{arms} came within ±{margin:g} of {control}."),
    UNRESOLVED: ("also open: {arms}.", "still open: {arms}."),
    UNINFORMATIVE: ("nor is there an answer for {arms}: {cause}.", "no answer for {arms}: {cause}."),
    NO_VERDICT: ("nor is there one for {arms}: {cause}.", "no verdict for {arms}: {cause}."),
}
_SHORTCUTS = {
    "majority": "one constant answer",
    "length": "comparing lengths",
    "overlap": "counting shared words",
    "bag-of-words": "a bag of words",
    "openings": "reading the opening words",
}
_INTERACTION = {
    BETTER: "together, {steps} gained more than their sum ({gap}).",
    WORSE: "together, {steps} gained less than their sum ({gap}).",
    EQUIVALENT: "the factors' effects add up, to within ±{margin:g}.",
    UNRESOLVED: "whether the factors interact is still open.",
}
_RUNGS = {
    Agreement.DIFFER: "the gap changes with the {rung}.",
    Agreement.NOT_SETTLED: "these runs cannot tell whether the gap changes with the {rung}.",
    Agreement.AGREE: "the gap is the same at every {rung}.",
}


def question(sweep: Sweep) -> str:
    factors = listed(factor.name for factor in sweep.factors)
    title = sweep.description or f"Does {'any one change' if factors == 'change' else factors} matter?"
    return f"With tuned settings: {title}" if sweep.variant_of else title


def answering_metric(results: Results) -> Metric | None:
    """The primary measure, or the most telling one if the sweep names none."""
    if results.sweep.primary:
        return results.primary
    estimated = (row for metric in results.metrics for row in answering(results, metric) if row.estimate)
    return next((row.metric for row in sorted(estimated, key=_telling)), None)


def _telling(row: Contrast) -> tuple[bool, bool]:
    return row.outcome not in DIFFERENT, row.outcome not in SETTLED


def answering(results: Results, metric: Metric | None) -> list[Contrast]:
    """The contrasts that answer: a factorial's effects, but a ladder's by rung, since they may cancel."""
    rows = [row for row in results.effects if row.metric == metric]
    rows = rows if rows and not results.ladder else results.against_controls(metric)
    # The table says that such an arm has no score, and no run would give it one.
    return [row for row in rows if not stopped_by(row, Reason.NO_PAIR_HEAD, Reason.DOES_NOT_APPLY)] or rows


def stopped_by(row: Contrast, *reasons: Reason) -> bool:
    return row.verdict.obstacle is not None and row.verdict.obstacle.reason in reasons


def answer_of(results: Results) -> Answer:
    sweep, metric = results.sweep, answering_metric(results)
    rows, floor = answering(results, metric), ""
    extent = caveats.scope_of(sweep, rows)
    estimates = [row.estimate for row in rows if row.estimate and row.kind is not ContrastKind.INTERACTION]
    if metric and estimates:
        said, floor = [*compared(rows), *_along(results, metric)], _floor(results, metric)
        if levels := {confidence(each): None for each in estimates if each.has_interval}:
            extent += f"; {listed(levels)} intervals"
            extent += " over examples" if all(each.over_examples for each in estimates) else ""
        if not sweep.primary:
            extent += ". No primary measure was named, so this is the most telling one"
    else:
        said = [_no_answer(results, rows)]
    marks = [name for name, holds in results.marks.items() if holds]
    if estimates and any(stopped_by(row, Reason.UNFINISHED, Reason.NOT_RUN) for row in rows):
        marks.append("unfinished")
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
    if why := {reason(row): None for row in rows if not stopped_by(row, Reason.NOT_RUN)}:
        subject = results.primary.phrase if results.primary else "any measure"
        return f"no verdict on {subject}: {'; '.join(list(why)[:MOST_NAMED])}."
    return "no answer yet: nothing can be compared so far."


def compared(rows: Sequence[Contrast]) -> Iterator[str]:
    """Tells comparisons on one measure, of which some have an estimate. What stands out comes first."""
    interactions = [row for row in rows if row.kind is ContrastKind.INTERACTION]
    widest = sorted((row for row in rows if row not in interactions), key=lambda row: -_width(row))
    groups = [[row for row in widest if row.outcome is outcome] for outcome in _TOLD]
    first = next(row for group in groups for row in group if row.estimate)
    yield _TOLD[first.outcome].format_map(_fields(first))
    if first.verdict.lost_in_correction:
        yield "that would settle it alone, but not after correcting for the other comparisons."
    alike: dict[tuple[Outcome, str], list[Contrast]] = {}
    for row in (row for group in groups for row in group if row is not first):
        alike.setdefault((row.outcome, _cause(row)), []).append(row)
    for (outcome, cause), group in alike.items():
        named = _fields(group[0]) | {"arms": _some(map(_in_short, group)), "cause": cause}
        if cause and cause == _cause(first):
            yield f"the same holds for {named['arms']}."
        else:
            yield _NAMED[outcome][outcome is not first.outcome].format_map(named)
    for row in sorted(interactions, key=lambda row: (row.outcome not in DIFFERENT, row.outcome in SETTLED))[
        :1
    ]:
        if row.outcome in _INTERACTION:
            steps = row.title.replace(" × ", " and ")
            yield _INTERACTION[row.outcome].format(steps=steps, gap=gap(row), margin=row.margin)


def _width(row: Contrast) -> float:
    return abs(row.estimate.mean) if row.estimate else -1


def _fields(row: Contrast) -> dict[str, object]:
    """What the templates may say of a contrast."""
    (arm, control, where), unit = names(row), row.metric.unit
    found: dict[str, object] = {
        "arm": _as_subject(arm),
        "control": _as_subject(control),
        "measure": f"{row.metric.phrase}{where}",
        "unit": "" if unit == "points" else f" {unit}",
        "margin": row.margin,
        "unclear": "noisy" if _width(row) > row.margin else "close",
        "reason": reason(row),
    }
    if row.estimate:
        score, base = scores(row)
        found |= {"score": score, "base": base, "gap": gap(row), "span": _span(row)}
    return found


def names(row: Contrast) -> tuple[str, str, str]:
    """What is compared, with what, and in a factorial at which levels of the other factors."""
    ours, theirs = ([s.arm for s in row.sides if s.arm and sign * s.weight > 0] for sign in (1, -1))
    arm, control, where = row.title, row.against_title, ""
    if theirs and len(row.arm.levels) > 1 and not (row.arm.given_title and len(row.sides) == 2):
        titles = {
            f: [{each.level_titles[f] for each in side} for side in (ours, theirs)] for f in row.arm.levels
        }
        arm, control = (" / ".join(min(t[at]) for t in titles.values() if t[0] != t[1]) for at in (0, 1))
        for factor, (here, there) in titles.items():
            if here == there:
                where += f" at {min(here)}" if len(here) == 1 else f", averaged over {factor_title(factor)}"
    return arm, control, where


def subtraction(row: Contrast) -> str:
    """A gap's name in a figure or a table."""
    if row.kind is ContrastKind.INTERACTION:
        return f"interaction of {row.title}"
    return "{} minus {}{}".format(*names(row))


def _as_subject(title: str) -> str:
    """Mends a title such as "no pair loss", with which "No pair loss beat NSP" would say the opposite."""
    return f"training with {title}" if title.startswith("no ") else title


def scores(row: Contrast) -> tuple[str, str]:
    """The two means whose difference a contrast estimates, on the seeds that it pairs."""
    seeds = set.intersection(*(set(side.scores) for side in row.sides))
    means = [(side.weight, fmean(side.scores[seed].value for seed in seeds)) for side in row.sides]
    ours, theirs = (sum(abs(w) * mean for w, mean in means if sign * w > 0) for sign in (1, -1))
    return number(ours, row.metric.unit), number(theirs, row.metric.unit)


def gap(row: Contrast) -> str:
    assert row.estimate
    size = number(row.estimate.mean, row.metric.unit, signed=True)
    ends = interval(row.estimate, row.metric.unit, signed=True, if_cut=", cut at the end of the scale")
    return f"{size} {ends}" if row.estimate.has_interval else size


def _span(row: Contrast) -> str:
    assert row.estimate
    low, high = (
        number(end, row.metric.unit, signed=True)
        for end in bounds(row.estimate, row.metric.unit, signed=True)
    )
    return f"from {low} to {high}"


def _in_short(row: Contrast) -> str:
    arm, _, where = names(row)
    name = _as_subject(arm if row.kind is ContrastKind.MAIN_EFFECT else f"{arm}{where}")
    if row.outcome not in DIFFERENT:
        return name
    return f"{name} ({gap(row) if where else scores(row)[0]})"  # its control may not be the one just named


def reason(row: Contrast) -> str:
    """Why a verdict is withheld, if it is."""
    obstacle = row.verdict.obstacle
    if obstacle and obstacle.arm and not obstacle.not_comparable:
        return f"for {obstacle.arm}, {obstacle.cause}"
    if row.verdict.cause is Cause.ONE_SEED:
        return "there is only one seed"
    return row.verdict.reason if row.outcome in (NO_VERDICT, UNINFORMATIVE) else ""


def _cause(row: Contrast) -> str:
    """The same, for a sentence that has just named the arm."""
    obstacle = row.verdict.obstacle
    return obstacle.cause if obstacle and obstacle.arm == row.arm.title else reason(row)


def _along(results: Results, metric: Metric, *, in_full: bool = True) -> Iterator[str]:
    """Says whether a measure's gaps change from rung to rung, and when in the run they appear."""
    if results.ladder:
        found = {climb.agreement for climb in results.ladder.climbs if climb.metric == metric}
        rung = listed(dict.fromkeys(map(factor_title, results.ladder.factors)))
        agreement = next((each for each in _RUNGS if each in found), None)
        if agreement and (in_full or agreement is not Agreement.NOT_SETTLED):
            yield _RUNGS[agreement].format(rung=rung)
    for course in [each for each in results.timeline if each.metric == metric][:MOST_NAMED]:
        (arm, _, where), onset = names(course.effects[END]), course.onset
        for outcome, verb in ((BETTER, "led"), (WORSE, "trailed")):
            shares = [share for share, row in course.effects.items() if row.outcome is outcome]
            earlier = [percent(share) for share in shares if share < (onset or END)]
            when = [f"at {listed(earlier)} of the run"] if earlier else []
            if onset in shares:
                when.append(
                    "only at the end" if onset == END else f"from {percent(onset)} of the run onwards"
                )
            if when:
                yield f"{_as_subject(arm)}{where} {verb} {listed(when)}."


def _floor(results: Results, metric: Metric) -> str:
    """Sets a measure's scores beside the best that needs no pretraining, and the best possible."""
    arms = [arm for arm in results.sweep.arms if arm.scores(metric.name)]
    floors = [floor for arm in arms for floor in floors_of(metric, arm)]
    if not floors or metric.group == "loss":  # a run is far from that floor, or else is uninformative
        return ""
    best = (max if metric.higher_is_better else min)(floors, key=lambda floor: floor.value)
    references = {floor.name: floor for floor in floors if floor.kind is FloorKind.REFERENCE}
    named = [best, *(floor for name, floor in references.items() if name != best.name)]
    said = [floor_scored(floor, metric, arms[0]) for floor in named]
    if none_beats_its_floor(results.floors, metric) and metric.name not in results.unlearned:
        said[0] += ", and no arm is shown to beat that"
    if possible := {mean_of(arm.scores(f"{BEST_POSSIBLE}/{metric.kind}")) or 0 for arm in arms} - {0}:
        said.append(f"the best possible is about {number(max(possible), metric.unit)}")
    return prose(f"{each}." for each in said)


def floor_scored(floor: Floor, metric: Metric, arm: Arm) -> str:
    shortcuts = {SHORTCUTS[key]: words for key, words in _SHORTCUTS.items()}
    scorers = {
        FloorKind.SHORTCUT: f"with no encoder, {shortcuts.get(floor.name, f'the {floor.name} alone')}",
        FloorKind.UNTRAINED: "the starting checkpoint"
        if arm.settings.get("model.init")
        else "an untrained encoder",
        FloorKind.TRIVIAL: metric.baseline or "a trivial answer",
    }
    return f"{scorers.get(floor.kind, floor.name)} scored {number(floor.value, metric.unit)}"


def further(results: Results, shared: Results | None) -> Iterator[str]:
    """What the other measures settle, and what they leave open. `shared` is the same sweep, untuned."""
    answered = answering_metric(results)
    others = [metric for metric in results.metrics if metric != answered]
    left: dict[str, list[str]] = {}
    for metric in others:
        rows = answering(results, metric)
        if any(row.outcome in SETTLED for row in rows) or (
            _differed_earlier(results, metric) and any(row.estimate for row in rows)
        ):
            told = [row for row in rows if row.outcome in SETTLED]
            told = told if any(row.kind is not ContrastKind.INTERACTION for row in told) else rows
            said = [*compared(told), *_along(results, metric, in_full=False)]
            if none_beats_its_floor(results.floors, metric):
                said.append(_floor(results, metric))
            yield prose(filter(None, said), results.sweep.arms)
        elif any(row.outcome is UNRESOLVED for row in rows):
            left.setdefault("", []).append(metric.phrase)
        elif metric.name not in results.uninformative:
            for why in {reason(row): None for row in rows if row.outcome is UNINFORMATIVE}:
                left.setdefault(why, []).append(metric.phrase)
        withheld = (row for row in results.against_controls(metric) if row.outcome is NO_VERDICT)
        for why in {reason(row): None for row in withheld if not stopped_by(row, Reason.NO_PAIR_HEAD)}:
            left.setdefault(why, []).append(metric.phrase)
    for why, measures in sorted(left.items()):
        yield f"No verdict on {_some(measures)}: {why}." if why else f"Still open: {_some(measures)}."
    yield from uninformative_notes(others, results.uninformative)
    if shared:
        yield _tuned(shared, results)


def _differed_earlier(results: Results, metric: Metric) -> bool:
    courses = (course for course in results.timeline if course.metric == metric)
    return any(row.outcome in DIFFERENT for course in courses for row in course.effects.values())


def _tuned(shared: Results, tuned: Results) -> str:
    changed = [
        f"{new.title} on {new.metric.phrase} from {old.outcome} to {new.outcome}"
        for old, new, fate in under_tuning(shared, tuned)
        if fate not in (UnderTuning.HOLDS, UnderTuning.OPEN)
    ]
    return f"Tuning moved {_some(changed)}." if changed else "Tuning changed no verdict."


def _some(items: Iterable[str]) -> str:
    items = list(items)
    return listed(
        [*items[:MOST_NAMED], f"{len(items) - MOST_NAMED} more"] if items[MOST_NAMED + 1 :] else items
    )


def prose(sentences: Iterable[str], arms: Sequence[Arm] = ()) -> str:
    """Joins sentences. One that starts with a title of the authors' keeps it as they typed it."""
    kept = tuple(arm.given_title for arm in arms if arm.given_title)
    return " ".join(said if said.startswith(kept) else capitalised(said) for said in sentences)


def opens(rows: Iterable[Contrast]) -> dict[str, DrillDown]:
    """By the words that give it, the drill-down of each gap that no other could be taken for."""
    distinct = {row.key: row for row in reversed(list(rows)) if row.estimate}  # the first gives the title
    worded = [(words, row) for row in distinct.values() for words in (gap(row), _span(row))]
    counts = Counter(words for words, _ in worded)
    return {words: drilldown.of_contrast(row) for words, row in worded if counts[words] == 1}
