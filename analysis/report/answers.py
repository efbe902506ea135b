"""A sweep's question answered in one sentence, with the floor and the limit that go with it.

Every judgement in it is a verdict from a table.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from analysis.contrasts import INTERACTION, Contrast, mean_of
from analysis.doses import named_floor
from analysis.ladders import AGREE, DIFFER, UNTESTED, Climb
from analysis.measures import Spec, capitalised
from analysis.report.cautions import pair_cuts, seeds_of_two_kinds, size_of
from analysis.report.common_text import corpora_of
from analysis.report.document import NOT_RUN, Answer, slug
from analysis.report.numbers import counted, in_words, listed, number
from analysis.results import Results
from analysis.stats.crossed import ALPHA
from analysis.stats.verdicts import (
    BETTER,
    EQUIVALENT,
    NO_VERDICT,
    SETTLED,
    UNINFORMATIVE,
    UNRESOLVED,
    WORSE,
)
from analysis.sweeps import Sweep

MOST_NAMED = 4  # a sentence names this many comparisons with one verdict, and counts the rest
_VERBS = {
    BETTER: "is better",
    WORSE: "is worse",
    EQUIVALENT: "stays within ±{margin:g}",
    UNRESOLVED: "is not shown to change",
    UNINFORMATIVE: "tells nothing",
    NO_VERDICT: "has no verdict",
}


def question(sweep: Sweep) -> str:
    title = sweep.description or f"What does {listed(factor.name for factor in sweep.factors)} change?"
    return f"With tuned settings: {title}" if sweep.variant_of else title


def section_name(sweep: Sweep) -> str:
    return f"sweep_{slug(sweep.name)}"


def answer_of(results: Results) -> Answer:
    spec, rows = _subject(results)
    return Answer(
        section_name(results.sweep),
        question(results.sweep),
        _sentence(results),
        _floor(results, spec) if spec else "",
        _limit(results, spec, rows),
        any(row.word in SETTLED for row in rows),
    )


def size(row: Contrast) -> str:
    """The words by which a sentence gives a difference, and by which the page knows what they open."""
    assert row.estimate
    return in_words(row.estimate, row.spec.unit)


def _answering(results: Results, spec: Spec | None) -> list[Contrast]:
    """A factorial is answered by its effects, but a ladder rung by rung, since its effects may cancel."""
    if results.ladder or not results.effects:
        return results.against_controls(spec)
    return [row for table in results.effects.values() for row in table if row.spec == spec]


def _estimated(results: Results) -> list[Contrast]:
    return [row for spec in results.specs for row in _answering(results, spec) if row.estimate]


def _subject(results: Results) -> tuple[Spec | None, list[Contrast]]:
    """The primary measure. Without one, the first on which a difference is settled, or else the first."""
    spec = results.primary
    if not results.sweep.primary and (rows := _estimated(results)):
        spec = min(rows, key=lambda row: (row.word not in (BETTER, WORSE), row.word not in SETTLED)).spec
    return spec, _answering(results, spec)


def _sentence(results: Results) -> str:
    spec, rows = _subject(results)
    if not (spec and any(row.estimate for row in rows)):
        return _no_answer(results, spec, rows)
    if not results.effects:  # the table says that such an arm has no score
        rows = [row for row in rows if not why_not(row).startswith(("no pair head", "does not apply"))]
    if results.ladder:
        said = _at_each_rung(spec, [climb for climb in results.ladder.climbs if climb.spec == spec])
    else:
        said = _verdicts(spec, rows, "" if results.effects else results.sweep.control.title)
    if not results.sweep.primary:
        every = _estimated(results)
        settled = sum(row.word in SETTLED for row in every)
        said += f"; no primary measure was named, and {settled or 'none'} of "
        said += f"{counted(len(every), 'comparison')} {'is' if settled < 2 else 'are'} settled"
    words = {row.word for row in rows}
    leads = {
        "Confounded": bool(results.confounds),
        "Provisional": _is_unfinished(results, spec, rows),
        "No difference that matters": words == {EQUIVALENT},
        "Not settled": words.isdisjoint(SETTLED),
    }
    return next((f"{lead}: {said}." for lead, holds in leads.items() if holds), f"{capitalised(said)}.")


def _is_unfinished(results: Results, spec: Spec | None, rows: Sequence[Contrast]) -> bool:
    step = spec.step if spec else "pretrain"
    return any(arm.awaits(step) for arm in results.sweep.arms) or any(row.is_provisional for row in rows)


def _no_answer(results: Results, spec: Spec | None, rows: Sequence[Contrast]) -> str:
    sweep = results.sweep
    if len(sweep.arms) == 1:
        return "Nothing is compared: the sweep has one arm."
    if sweep.primary and not spec:
        to_come = any(arm.awaits(step) for arm in sweep.arms for run in arm.runs[:1] for step in run.steps)
        lead = "No answer yet" if to_come else "No answer"
        return f"{lead}: no run has a score on the primary measure, {sweep.primary.measure}."
    reasons = dict.fromkeys(row.verdict.reason for row in rows or results.comparisons if row.verdict)
    if why := [each for each in reasons if not each.endswith(f": {NOT_RUN}")][:MOST_NAMED]:
        subject = f"{spec.phrase} has no verdict" if spec else "no measure has a verdict"
        return f"No answer: {subject} ({'; '.join(why)})."
    return "No answer yet: nothing can be compared so far."


def _at_each_rung(spec: Spec, climbs: Sequence[Climb]) -> str:
    is_retitled = any(row.arm.given_title for climb in climbs for row in climb.effects.values())
    rows = [
        row
        if is_retitled
        else replace(row, titles={row.label: f"{climb.titles[0]} at {climb.rung_titles[rung]}"})
        for climb in climbs
        for rung, row in climb.effects.items()
    ]
    found = {climb.agreement for climb in climbs}
    across = "differs" if DIFFER in found else "is the same" if found == {AGREE} else "is not shown to differ"
    return _verdicts(
        spec, rows, "each rung's control" if is_retitled else climbs[0].titles[1]
    ) + f"; the effect {across} from rung to rung" * (found != {UNTESTED})


def _verdicts(spec: Spec, rows: Sequence[Contrast], control: str) -> str:
    """A clause for each verdict. Without a control, the rows are a factorial's effects."""
    clauses = [
        f"{verb.format(margin=found[0].margin)} {_with(found, 'with' if control else 'for')}"
        for word, verb in _VERBS.items()
        if (found := [row for row in rows if row.word == word])
    ]
    joined = ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
    return f"against {control}, " * bool(control) + f"{spec.phrase} {joined}"


def _with(rows: Sequence[Contrast], joint: str) -> str:
    shown, rest = rows[:MOST_NAMED], len(rows) - MOST_NAMED
    reasons = [why_not(row) if row.word in (NO_VERDICT, UNINFORMATIVE) else "" for row in shown]
    if len(reasons) > 1 and reasons[0] and len(set(reasons)) == 1:
        reasons = [*[""] * (len(reasons) - 1), f"in each case, {reasons[0]}"]
    return f"{joint} {listed([*map(_named, shown, reasons), *[f'{rest} more'] * (rest > 0)])}"


def _named(row: Contrast, reason: str) -> str:
    if row.word == UNRESOLVED and row.estimate and row.estimate.p_different < ALPHA:
        reason = "lost in correcting for many comparisons"
    aside = "; ".join(filter(None, [size(row) if row.estimate else "", reason]))
    return "the interaction of " * (row.against == INTERACTION) + row.title + f" ({aside})" * bool(aside)


def why_not(row: Contrast) -> str:
    return row.verdict.reason.removeprefix(f"{row.arm.title}: ") if row.verdict else ""


def _floor(results: Results, spec: Spec) -> str:
    arms = [arm for arm in results.sweep.arms if arm.scores(spec.name)]
    if not arms:
        return ""
    floors = [floor for arm in arms if (floor := named_floor(spec, arm))]
    scores = f"The arms score {_range([mean_of(arm.scores(spec.name)) or 0 for arm in arms], spec)}"
    if not floors:
        return f"{scores}; no floor was recorded."
    names = listed(dict.fromkeys(name for name, _ in floors), "or")
    return f"{scores}; the floor is {_range([value for _, value in floors], spec)} ({names})."


def _range(values: Sequence[float], spec: Spec) -> str:
    return " to ".join(dict.fromkeys(number(end(values), spec.unit) for end in (min, max)))


def _limit(results: Results, spec: Spec | None, rows: Sequence[Contrast]) -> str:
    """The gravest, and then the size of the runs, which limits every finding."""
    sweep = results.sweep
    generated = sweep.generated
    text = "generated text, which is no evidence about language" if generated else listed(corpora_of(sweep))
    extent = " ".join([*size_of(sweep), "of", text]) if size_of(sweep) else text
    paired = _paired(sweep, rows)
    seeds = f"{paired} of " * (paired < len(sweep.seeds)) + counted(len(sweep.seeds), "seed")
    parts = [seeds, extent, *pair_cuts(sweep.arms)]
    gravest = next(_limits(results, spec, rows), "")
    return "; ".join(filter(None, [gravest, ", ".join(parts)])) + "."


def _paired(sweep: Sweep, rows: Sequence[Contrast]) -> int:
    return min((row.estimate.seeds for row in rows if row.estimate), default=len(sweep.seeds))


def _limits(results: Results, spec: Spec | None, rows: Sequence[Contrast]) -> Iterator[str]:
    sweep = results.sweep
    if results.confounds:
        yield "the arms differ in more than their factor"
    if any(
        arm.count(step, "failed") for arm in sweep.arms for step in ("pretrain", spec.step if spec else "")
    ):
        yield "some runs failed"
    if _is_unfinished(results, spec, rows):
        yield "some runs have yet to finish"
    if _paired(sweep, rows) < 3:
        yield "too few seeds for an interval to be trusted"
    if sweep.late_seeds or sweep.dropped_seeds:
        yield "the seeds were changed after scores had been seen"
    if results.none_beats_the_floor(spec):
        yield "no arm is shown to beat the floor"
    if split := [arm.title for arm in sweep.arms if spec in seeds_of_two_kinds(arm)]:
        yield f"the seeds of {listed(split)} fall into two kinds"
    if any(arm.also_differs for arm in sweep.arms):
        yield "the factor cannot help changing other things too"
    if sweep.primary and sweep.primary.named_late:
        yield "the measure was named after the runs"
