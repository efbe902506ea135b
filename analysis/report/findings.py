"""The report's opening sentences. Every word of judgement in them is a verdict from a table."""

from collections.abc import Sequence

from analysis.contrasts import Contrast, mean_of
from analysis.measures import KINDS, NSP, ORDER
from analysis.report.cells import counted, interval, listed, number
from analysis.report.claims import CLAIMS, Evidence
from analysis.report.document import Finding, slug
from analysis.report.probe_tables import ROWS, Matrix
from analysis.report.sweep_tables import holds, paired_verdicts
from analysis.results import Results
from analysis.stats.verdicts import BETTER, EQUIVALENT, NO_VERDICT, UNRESOLVED, WORSE
from analysis.sweeps import Arm

MOST_NAMED = 6  # a finding names this many comparisons and counts the rest


def cue_finding(matrix: Matrix) -> list[Finding]:
    named = {arm: title for arm, title in zip(matrix.lineup.arms, ROWS, strict=True) if arm}
    sentences = [
        f"Trained on {title} negatives, the pair head scores {_both(arm)}."
        for arm, title in named.items()
        if all(arm.scores(f"own/{kind}") for kind in (NSP, ORDER))
    ]
    if not sentences:
        return []
    nsp, order = matrix.best_shortcut(NSP), matrix.best_shortcut(ORDER)
    if nsp is not None and order is not None:
        sentences.append(f"With no encoder at all, the best shortcuts score {nsp:.1f} and {order:.1f}.")
    tested = [row for rows in matrix.wins.values() for row in rows if row.word != NO_VERDICT]
    if wins := [
        f"{named[row.arm]} on {_lower(row.spec.title)} {_size(row)}" for row in tested if row.word == BETTER
    ]:
        sentences.append(f"Better than the best shortcut: {_some(wins)}.")
    elif tested:
        sentences.append(
            "No head, own or refitted, is shown to beat the best shortcut, so these runs are no "
            "evidence that an encoder learned order or coherence."
        )
    return [
        Finding("Which cue does each pair loss teach?", _warned(sentences, matrix.lineup.warnings), "cues")
    ]


def _both(arm: Arm) -> str:
    return listed(f"{mean_of(arm.scores(f'own/{kind}')):.1f} on {KINDS[kind]}" for kind in (NSP, ORDER))


def sweep_finding(results: Results, shared: Results | None) -> Finding:
    sweep, rows = results.sweep, [row for row in results.comparisons if row.estimate]
    sentences = [
        f"Against {sweep.control.name}, {arm.name} is {verdicts}."
        for arm in sweep.arms[1 : MOST_NAMED + 1]
        if (verdicts := _verdicts([row for row in rows if row.arm is arm]))
    ]
    sentences.append(_tally(results.comparisons))
    sentences += _interactions([row for table in results.effects.values() for row in table])
    sentences += [
        f"{spec.title} is uninformative: {results.uninformative[spec.name]}."
        for spec in results.specs
        if spec.name in results.uninformative
    ]
    if shared:
        sentences.append(_under_tuning(shared, results))
    title = sweep.description or f"What does {listed(factor.name for factor in sweep.factors)} change?"
    title = f"With tuned settings: {title}" if sweep.variant_of else title
    return Finding(title, _warned(sentences, results.confounds), f"sweep_{slug(sweep.name)}")


def _verdicts(rows: Sequence[Contrast]) -> str:
    parts = []
    for word in (BETTER, WORSE, EQUIVALENT):
        if named := [f"{_lower(row.spec.title, row)} {_size(row)}" for row in rows if row.word == word]:
            parts.append(f"{word} on {_some(named)}")
    return "; ".join(parts)


def _tally(rows: Sequence[Contrast]) -> str:
    rows = [row for row in rows if row.estimate]
    if not rows:
        return "Nothing can be compared yet."
    words = [row.word for row in rows]
    parts = [
        f"{count} {phrase[count > 1]}"
        for word, phrase in {
            UNRESOLVED: ("is unresolved", "are unresolved"),
            NO_VERDICT: ("gets no verdict", "get no verdict"),
        }.items()
        if (count := words.count(word))
    ]
    settled = sum(word in (BETTER, WORSE, EQUIVALENT) for word in words)
    parts.insert(0, f"{settled or 'none'} {'are' if settled > 1 else 'is'} settled")
    return f"Of {counted(len(rows), 'comparison')}, {listed(parts)}."


def _interactions(effects: Sequence[Contrast]) -> list[str]:
    tested = [row for row in effects if row.against == "interaction" and row.word != NO_VERDICT]
    found = [f"{_lower(r.spec.title, r)} ({r.label})" for r in tested if r.word in (BETTER, WORSE)]
    if found:
        return [f"The factors interact on {_some(found)}."]
    return [f"No interaction is established, of {len(tested)} tested."] if tested else []


def _under_tuning(shared: Results, tuned: Results) -> str:
    outcomes = [(holds(old, new), old, new) for old, new in paired_verdicts(shared, tuned)]
    kept = sum(outcome == "holds" for outcome, _, _ in outcomes)
    changed = [
        f"{new.label} on {_lower(new.spec.title, new)} goes from {old.word} to {new.word}"
        for outcome, old, new in outcomes
        if outcome not in ("holds", "open under both")
    ]
    sentence = (
        f"{counted(kept, 'verdict')} {'holds' if kept == 1 else 'hold'} under both shared and tuned settings"
    )
    return f"{sentence}; with tuning, {_some(changed)}." if changed else f"{sentence}, and none changes."


def claims_finding(evidence: Sequence[Evidence]) -> Finding:
    tested = {id(item.claim) for item in evidence if item.contrast}
    sentences = [f"These runs bear on {len(tested)} of the papers' {len(CLAIMS)} claims."]
    for reading, lead in (("agrees", "They agree with"), ("disagrees", "They disagree with")):
        if named := _claims_that([item for item in evidence if item.reading == reading]):
            sentences.append(f"{lead} {listed(named)}.")
    settled = {id(item.claim) for item in evidence if item.reading in ("agrees", "disagrees")}
    if still_open := len(tested - settled):
        sentences.append(f"{still_open} {'stays' if still_open == 1 else 'stay'} open.")
    warnings = [warning for item in evidence for warning in item.lineup.warnings]
    return Finding("Do the papers' claims hold at this scale?", _warned(sentences, warnings), "claims")


def _claims_that(evidence: Sequence[Evidence]) -> list[str]:
    measures: dict[str, list[str]] = {}
    for item in evidence:
        if item.contrast:
            title = _lower(item.contrast.spec.title, item.contrast)
            where = title if item.on_its_measure else f"{title}, not a task of the paper's"
            measures.setdefault(f"{item.claim.source.paper}'s “{item.claim.says[:-1]}”", []).append(where)
    return [f"{claim} ({'; '.join(titles)})" for claim, titles in measures.items()]


def _size(row: Contrast) -> str:
    assert row.estimate
    unit = row.spec.unit
    return f"({number(row.estimate.mean, unit, signed=True)} {interval(row.estimate, unit, signed=True)})"


def _lower(title: str, row: Contrast | None = None) -> str:
    """A measure's title inside a sentence. A task's title is a name, and stays as it is."""
    if row and row.spec.group == "tasks":
        return title
    words = title.replace(", ", " with the ")
    return words if words.startswith("NSP") else words[0].lower() + words[1:]


def _some(items: Sequence[str]) -> str:
    rest = len(items) - MOST_NAMED
    return listed([*items[:MOST_NAMED], f"{rest} more"] if rest > 0 else items)


def _warned(sentences: list[str], confounds: Sequence[str]) -> list[str]:
    warning = "Confounded: the arms differ in more than their factor, so no difference can be put down to it."
    return [warning, *sentences] if confounds else sentences
