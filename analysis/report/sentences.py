"""Comparisons as sentences, from the few templates at the top of this file.

Every judgement in them is a verdict from a table. Nothing reads these words again, so any may be reworded.
They are in the past tense, whose verbs fit an arm's title whether that is singular or plural.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from analysis.arms import Arm, Factor
from analysis.comparability import Obstacle, Reason
from analysis.contrasts import Contrast, ContrastKind
from analysis.floors import CHANCE, Floor, FloorKind, start_of
from analysis.measures import SHORTCUTS, Metric
from analysis.report import drilldown
from analysis.report.document import DrillDown
from analysis.stats.verdicts import Cause, Outcome
from analysis.words import CHANGE, bounds, capitalised, factor_title, level_title, listed, number

MOST_NAMED = 4  # a list names this many, and counts the rest
_SCORES = "{score} against {base}{unit} ({gap})."
# By verdict: how a comparison is told in full, and how others are named after a like and an unlike one.
_TEMPLATES = {
    "better": ("{arm} beat {control} on {measure}: " + _SCORES, "so did {arms}.", "{arms} did better."),
    "worse": (
        "{arm} did worse than {control} on {measure}: " + _SCORES,
        "so did {arms}.",
        "{arms} did worse.",
    ),
    "equivalent": (
        "{arm} matched {control} on {measure}, to within ±{margin:g}: " + _SCORES,
        "so did {arms}.",
        "{arms} came within ±{margin:g} of {other}.",
    ),
    "unresolved": (
        "too {unclear} to call on {measure}: {arm} scored {score} against {base} for {other}, and the gap "
        "may be anywhere {span}{unit}.",
        "also open: {arms}.",
        "still open: {arms}.",
    ),
    "uninformative": (
        "on {measure}, {reason}: {arm} scored {score} against {base}{unit} for {other}.",
        "the same holds for {arms}.",
        "no answer for {arms}: {cause}.",
    ),
    "no verdict": (
        "{arm} scored {score} on {measure} against {base}{unit} for {other} ({gap}), but there is no "
        "verdict: {reason}.",
        "nor is there one for {arms}.",
        "no verdict for {arms}: {cause}.",
    ),
}
_INTERACTIONS = {
    "better": "together, the changes did better than the sum of their effects ({gap}).",
    "worse": "together, the changes did worse than the sum of their effects ({gap}).",
    "unresolved": "whether the factors interact is still open.",
    "equivalent": "the factors' effects add up, to within ±{margin:g}.",
}
_SHORTCUTS = {
    "length": "comparing lengths",
    "overlap": "counting shared words",
    "bag-of-words": "a bag of words",
    "openings": "reading the opening words",
    "speakers": "knowing who speaks",
}
_UNFINISHED = "some runs have yet to finish"  # without a count, so that all such arms share a sentence
_NEAR_CHANCE = CHANCE + 3  # which shortcut is the best below this is luck


def compared(rows: Sequence[Contrast]) -> Iterator[str]:
    """Tells comparisons on one measure: the first verdict's widest gap in full, and the rest in short."""
    interactions = [row for row in rows if row.kind is ContrastKind.INTERACTION]
    ranked = [row for row in rows if row not in interactions]
    ranked.sort(key=lambda row: (row.arm.sweep_name != row.owner, -_width(row)))  # its own first
    ranked.sort(key=lambda row: (not row.estimate, list(_TEMPLATES).index(row.outcome)))
    alike: dict[tuple[Outcome, str], list[Contrast]] = {}
    for row in ranked[1:]:
        alike.setdefault((row.outcome, cause(row)), []).append(row)
    for first in ranked[:1]:
        yield _TEMPLATES[first.outcome][0].format_map(_fields(first, is_alone=not alike))
        if first.verdict.lost_in_correction:
            yield "alone that would settle it, but not after correcting for the other comparisons."
        for (outcome, why), group in alike.items():
            template = _TEMPLATES[outcome][1 if (outcome, why) == (first.outcome, cause(first)) else 2]
            yield template.format(arms=some(map(_in_short, group)), cause=why, **_fields(group[0]))
    if found := next((row for each in _INTERACTIONS for row in interactions if row.outcome == each), None):
        yield _INTERACTIONS[found.outcome].format(gap=found.size, margin=found.margin)


def _fields(row: Contrast, *, is_alone: bool = False) -> dict[str, object]:
    """What the templates may say of a contrast."""
    (arm, control, where), unit = names(row), row.metric.unit
    why = _UNFINISHED if cause(row) == _UNFINISHED else reason(row)
    found: dict[str, object] = {"arm": subject(arm), "control": subject(control), "other": control}
    found |= {"measure": f"{row.metric.phrase}{where}", "unit": "" if unit == "points" else f" {unit}"}
    found |= {"reason": why, "unclear": "noisy" if _width(row) > row.margin else "close"}
    found["margin"] = row.margin
    if is_alone and row.verdict.cause is Cause.FLOOR_UNBEATEN:
        found["reason"] = f"neither arm is shown to beat {row.verdict.facts['floor']}"
    if row.estimate:
        found |= dict(zip(("score", "base"), scores(row), strict=True), gap=row.size, span=_span(row))
    return found


def names(row: Contrast) -> tuple[str, str, str]:
    """What is compared, with what, and in a factorial at which levels of the other factors."""
    ours, theirs = ([s.arm for s in row.sides if s.arm and sign * s.weight > 0] for sign in (1, -1))
    if not theirs or len(row.arm.levels) == 1 or (row.arm.given_title and len(row.sides) == 2):
        return row.title, row.against_title, ""
    arm, control, where = list[str](), list[str](), ""
    for factor in row.arm.levels:
        here, there = ({each.level_titles[factor] for each in side} for side in (ours, theirs))
        if here != there:
            arm, control = [*arm, *here], [*control, *there]
        else:
            where += f", averaged over {factor_title(factor)}" if len(here) > 1 else f" at {min(here)}"
    return " / ".join(arm), " / ".join(control), where


def subtraction(row: Contrast, minus: str = "minus") -> str:
    """A gap's name in a figure or a table."""
    (arm, control, where), is_interaction = names(row), row.kind is ContrastKind.INTERACTION
    return f"interaction of {row.title}" if is_interaction else f"{arm} {minus} {control}{where}"


def instead_of(arm: Arm, control: Arm) -> str:
    """In a sweep of single changes, what an arm's change replaces."""
    key = str(arm.levels.get(CHANGE, "")).partition("=")[0]
    was = control.settings.get(key)
    return "" if was is None else f"instead of {level_title(Factor(key, [], []), was)}"


def subject(title: str) -> str:
    """Mends a title such as "no pair loss", with which "No pair loss beat NSP" would say the opposite."""
    return f"training with {title}" if title.startswith("no ") else title


def scores(row: Contrast) -> list[str]:
    """The two means whose difference a contrast estimates, on the seeds that it pairs."""
    seeds = set.intersection(*(set(side.scores) for side in row.sides))
    means = [(side.weight, fmean(side.scores[seed].value for seed in seeds)) for side in row.sides]
    return [number(sum(abs(w) * m for w, m in means if sign * w > 0), row.metric.unit) for sign in (1, -1)]


def _width(row: Contrast) -> float:
    return abs(row.estimate.mean) if row.estimate else 0


def _span(row: Contrast) -> str:
    assert row.estimate
    ends = bounds(row.estimate, row.metric.unit, signed=True)
    return "from {} to {}".format(*(number(end, row.metric.unit, signed=True) for end in ends))


def _in_short(row: Contrast) -> str:
    arm, _, where = names(row)
    name = subject(arm if row.kind is ContrastKind.MAIN_EFFECT else f"{arm}{where}")
    # In a factorial, its control may not be the one whose score was just given.
    return f"{name} ({row.size if where else scores(row)[0]})" if row.estimate else name


def obstacle_of(row: Contrast) -> Obstacle | None:
    """What withholds its verdict, which may lie with a control and not with the contrast's own arms."""
    found = row.verdict.facts.get("obstacle")
    return found if isinstance(found, Obstacle) else None


def reason(row: Contrast) -> str:
    """Why a verdict is withheld, if it is."""
    if (obstacle := obstacle_of(row)) is None:
        said = "there is only one seed" if row.verdict.cause is Cause.ONE_SEED else row.verdict.reason
        return said if row.outcome in (Outcome.NO_VERDICT, Outcome.UNINFORMATIVE) else ""
    return f"for {obstacle.arm}, {obstacle.cause}" if obstacle.arm else obstacle.cause


def cause(row: Contrast) -> str:
    """The same, for a sentence that has just named the arm."""
    if (obstacle := obstacle_of(row)) is None or obstacle.arm != row.arm.title:
        return reason(row)
    return _UNFINISHED if obstacle.reason is Reason.UNFINISHED else obstacle.detail or obstacle.label


def floor_scored(floor: Floor, metric: Metric, arm: Arm) -> str:
    score = number(floor.value, metric.unit)
    if floor.kind is FloorKind.SHORTCUT:
        how = {SHORTCUTS[key]: words for key, words in _SHORTCUTS.items()}.get(floor.name, floor.name)
        return f"with no encoder, {how if floor.value > _NEAR_CHANCE else 'the best shortcut'} scored {score}"
    scorers = {FloorKind.UNTRAINED: start_of(arm), FloorKind.TRIVIAL: metric.baseline or "a trivial answer"}
    return f"{scorers.get(floor.kind, floor.name)} scored {score}"


def some(items: Iterable[str]) -> str:
    names = list(dict.fromkeys(items))
    rest = len(names) - MOST_NAMED
    return listed([*names[:MOST_NAMED], f"{rest} more"] if rest > 1 else names)


def prose(sentences: Iterable[str], arms: Sequence[Arm] = ()) -> str:
    """Joins sentences. One that starts with a title of the authors' keeps it as they typed it."""
    kept = tuple(arm.given_title for arm in arms if arm.given_title)
    return " ".join(said if said.startswith(kept) else capitalised(said) for said in sentences if said)


def opens(rows: Iterable[Contrast]) -> dict[str, DrillDown]:
    """By the words that give it, the drill-down of each gap that no other could be taken for."""
    distinct = {row.key: row for row in reversed(list(rows)) if row.estimate}  # the first gives the title
    worded = [(words, row) for row in distinct.values() for words in (row.size, _span(row))]
    counts = Counter(words for words, _ in worded)
    return {words: drilldown.of_contrast(row) for words, row in worded if counts[words] == 1}
