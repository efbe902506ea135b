"""Draws the papers' claims: one verdict for each that the runs test, and every comparison behind those."""

from collections.abc import Sequence
from dataclasses import replace

from analysis import caveats
from analysis.floors import CHANCE
from analysis.measures import mean_detail
from analysis.papers.evidence import ClaimOutcome, Evidence, Support, claim_outcome
from analysis.papers.published import CLAIMED_ON, CLAIMS, GLUE_AVERAGE
from analysis.report import cells
from analysis.report.answers import finding
from analysis.report.document import Cell, Finding, Section, Table
from analysis.stats.verdicts import SETTLED, UNRESOLVED
from analysis.words import counted, joined, listed, number, rounded_count

_TONES = {
    ClaimOutcome.BORNE_OUT: "agrees",
    ClaimOutcome.NOT_BORNE_OUT: "disagrees",
    ClaimOutcome.MIXED: "disagrees",
    ClaimOutcome.OPEN: "open",
}


def claims_view(evidence: Sequence[Evidence]) -> Section:
    verdicts = verdicts_table(evidence)
    papers = listed(dict.fromkeys(claim.source.paper for claim in CLAIMS))
    lead = (
        f"These runs test {len(verdicts.rows)} of {len(CLAIMS)} claims of {papers}, each on its paper's own "
        "arms, measure and baseline. A verdict at this size refutes no paper."
    )
    title = "Do the papers' claims hold at this size?"
    return Section("claims", title, [lead], [verdicts, claims_table(evidence)], label="Claims")


def claims_finding(evidence: Sequence[Evidence]) -> Finding:
    tested = _by_claim(evidence)
    still_open = sum(claim_outcome(items) is ClaimOutcome.OPEN for items in tested)
    count = f"These runs test {len(tested)} of the papers' {len(CLAIMS)} claims"
    sentences = [f"{count}, and leave {still_open or 'none'} of those open." if tested else f"{count}."]
    for support, lead in ((Support.AGREES, "Borne out"), (Support.DISAGREES, "Not borne out")):
        for items in tested:
            if where := [_where(item) for item in items if item.support is support]:
                claim = items[0].claim
                sentences.append(f"{lead} on {listed(where)}: {claim.says[:-1]} ({claim.source.paper}).")
    return finding("Do the papers' claims hold at this scale?", sentences, _confounds(evidence))


def _where(item: Evidence) -> str:
    assert item.contrast and item.contrast.estimate
    seeds = "two seeds only" if item.contrast.estimate.seeds == 2 else ""
    return (
        f"{item.contrast.metric.phrase} ({joined(*_text(item), item.contrast.size, *remarks(item), seeds)})"
    )


def verdicts_table(evidence: Sequence[Evidence]) -> Table:
    notes = [
        "A claim is borne out if some comparison settles it and none goes against it. None goes against it "
        "while our interval reaches the published gap. Each line shows its first settled comparison, or else "
        "its first on an informative measure.",
        "Published gaps are at base scale, with no interval.",
    ]
    columns = ["The paper says", "Here it is", "On", "Our gap", "Published gap"]
    rows = [_verdict_row(items) for items in _by_claim(evidence)]
    found = caveats.of_confounds(_confounds([item for item in evidence if item.contrast]))
    return Table("claim-verdicts", "Each claim that these runs test", columns, rows, notes, caveats=found)


def _verdict_row(items: Sequence[Evidence]) -> list[Cell]:
    settled = [item for item in items if item.is_settled]
    telling = [item for item in items if item.contrast and item.contrast.outcome is UNRESOLVED]
    shown, outcome = (settled or telling or items)[0], claim_outcome(items)
    row = shown.contrast
    assert row
    count = f"{len(settled)} of {counted(len(items), 'comparison')} settled" if items[1:] else ""
    detail = count if settled else row.outcome.value
    measure = f"{row.metric.phrase} over chance" if shown.claim.probe else row.metric.phrase
    return [
        cells.label(shown.claim.says, shown.claim.source.paper),
        replace(cells.label(outcome.value, detail), tone=_TONES[outcome]),
        cells.label(measure, ", ".join(_text(shown))),
        cells.difference_cell(row),
        _published(shown),
    ]


def claims_table(evidence: Sequence[Evidence]) -> Table:
    arms = list(dict.fromkeys(arm for item in evidence if item.contrast for arm in item.matched.found))
    metrics = list(dict.fromkeys(item.contrast.metric for item in evidence if item.contrast))
    notes = [
        "The claims are paraphrased. Published gaps are at base scale and have no error bars; for a "
        "probe they are over chance.",
        "A claim is tested only on a measure that its paper printed, or on the tasks of a printed average. "
        "Our tasks are never averaged.",
        cells.CORRECTED,
        *cells.task_notes(metrics, arms, {}),
    ]
    return Table(
        "claims",
        "Every comparison that bears on a claim",
        ["The paper says", "Published gap", "Our measure", "Our gap", "Verdict", "The claim", "Our scale"],
        [[_says(item), _published(item), *_ours(item)] for item in evidence],
        notes,
        caveats=[*caveats.of_confounds(_confounds(evidence)), *caveats.of_arms(arms)],
        folded=True,
        grouped=1,
    )


def _says(item: Evidence) -> Cell:
    claim = item.claim
    return cells.label(claim.says, f"{joined(str(claim.source), claim.compared, claim.unlike, by='. ')}.")


def _ours(item: Evidence) -> list[Cell]:
    row, sweep, support = item.contrast, item.matched.sweep, item.support.value
    if row is None or row.estimate is None or sweep is None:
        refusal = joined(*item.matched.refusals)
        verdict = cells.label("refused", refusal) if refusal else cells.NOT_RUN
        return [cells.blank(), cells.blank(), verdict, cells.blank(support), cells.blank()]
    compared = "minus chance" if item.claim.probe else f"{row.title} minus {row.against_title}"
    size = [
        f"{rounded_count(mean_detail(row.arm, 'tokens') or 0)} tokens",
        counted(row.estimate.seeds, "seed"),
    ]
    return [
        replace(cells.label(row.metric.title, compared), tone="prose"),
        cells.difference_cell(row),
        cells.verdict_cell(row),
        replace(cells.label(support, joined(*remarks(item))), tone=support),
        cells.label(sweep.scale, ", ".join([*size, *_text(item)])),
    ]


def _published(item: Evidence) -> Cell:
    gaps = item.claim.published()
    if item.contrast or len(gaps) == 1:
        name = item.counterpart or next(iter(gaps))
        detail = f"{gaps[name] + CHANCE:.1f} minus chance" if item.claim.probe else ""
        detail = "GLUE average" if name == GLUE_AVERAGE else detail
        return Cell(_signed(gaps[name]), detail, {"": gaps[name]}, tone="published")
    each = ", ".join(f"{CLAIMED_ON[name]}: {_signed(gap)}" for name, gap in gaps.items())
    span = f"{_signed(min(gaps.values()))} to {_signed(max(gaps.values()))}"
    return Cell(span, each, {"": None, "by task": each}, tone="published")


def remarks(item: Evidence) -> list[str]:
    """What a reader should not miss, whatever the comparison does for its claim."""
    found = []
    if item.excludes_published and item.published is not None:
        found.append(f"our interval excludes the published {_signed(item.published)}")
    if item.support is Support.OPEN and item.contrast and item.contrast.outcome in SETTLED:
        found.append("our interval allows as much as the paper found")
    if item.contrast and item.contrast.amendments:
        found.append("amended")
    if item.may_be_a_shortcut:
        found.append("not shown to beat the best shortcut")
    return found


def _text(item: Evidence) -> list[str]:
    """What tells this evidence from that for the same claim on other text."""
    cuts = caveats.pair_cuts(item.matched.found)
    if item.other_cuts and not cuts:
        cuts = ["pairs cut at any boundary"]
    return [item.corpus, *cuts] if item.corpus else cuts


def _by_claim(evidence: Sequence[Evidence]) -> list[list[Evidence]]:
    """The comparisons for each claim that has any."""
    found = ([item for item in evidence if item.contrast and item.claim is claim] for claim in CLAIMS)
    return [items for items in found if items]


def _confounds(evidence: Sequence[Evidence]) -> list[str]:
    return list(dict.fromkeys(problem for item in evidence for problem in item.matched.confounds))


def _signed(gap: float) -> str:
    return number(gap, "points", signed=True)
