"""Draws the papers' claims: one line for each, and every comparison behind those."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from analysis import caveats
from analysis.caveats import Caveat
from analysis.floors import CHANCE
from analysis.measures import mean_detail
from analysis.papers.evidence import ClaimOutcome, Evidence, Support, claim_outcome
from analysis.papers.published import CLAIMED_ON, CLAIMS, GLUE_AVERAGE
from analysis.report import cells, sentences
from analysis.report.document import Cell, Section, Table
from analysis.stats.verdicts import SETTLED, UNRESOLVED
from analysis.words import counted, joined, listed, number, rounded_count

_TONES = {
    ClaimOutcome.BORNE_OUT: "agrees",
    ClaimOutcome.NOT_BORNE_OUT: "disagrees",
    ClaimOutcome.MIXED: "disagrees",
    ClaimOutcome.OPEN: "open",
    ClaimOutcome.NOT_TESTED: "absent",
}
_GAPS = "Each gap is the first arm minus the second. The papers' are at base scale, and have no intervals."


def claims_view(evidence: Sequence[Evidence], links: Sequence[str] = ()) -> Section:
    """`links` names the report's views, of which a claim may have one with the paper's whole table."""
    counts = Counter(map(claim_outcome, by_claim(evidence)))
    tally = listed(f"{n} {'is' if n == 1 else 'are'} {each}" for each in ClaimOutcome if (n := counts[each]))
    papers = listed(dict.fromkeys(claim.source.paper for claim in CLAIMS))
    lead = f"Of {len(CLAIMS)} claims in {papers}, {tally}. "
    lead += "A verdict at this size refutes no paper."
    tables = [verdicts_table(evidence, links), claims_table(evidence)]
    return Section("claims", "Do the papers' claims hold at this size?", [lead], [*tables], label="Claims")


def verdicts_table(evidence: Sequence[Evidence], links: Sequence[str] = ()) -> Table:
    notes = [
        _GAPS,
        "A claim is borne out if some comparison settles it and none goes against it. Each line shows the "
        "most telling of its comparisons, which for a mixed claim is one that goes against it.",
    ]
    shown = {most_telling(items): items for items in by_claim(evidence)}
    rows = []
    for item, items in shown.items():
        claim, outcome = item.claim, claim_outcome(items)
        says = cells.label(claim.says, claim.source.paper)
        says = replace(says, link=f"#{claim.view}") if claim.view in links else says
        verdict = replace(cells.label(outcome.value, _why(item, items)), tone=_TONES[outcome])
        ours = cells.difference_cell(item.contrast) if item.contrast else cells.blank()
        rows.append([says, verdict, _compared(item), ours, _published(item)])
    columns = ["The paper says", "Here it is", "Compared", "Our gap", "Published gap"]
    return Table("claim-verdicts", "The papers' claims", columns, rows, notes, caveats=_caveats(list(shown)))


def most_telling(items: Sequence[Evidence]) -> Evidence:
    """One that goes against the claim, or else one that bears it out, or else one that seeds may settle."""

    def rank(item: Evidence) -> tuple[bool, ...]:
        is_unresolved = bool(item.contrast and item.contrast.outcome is UNRESOLVED)
        return item.support is Support.DISAGREES, item.is_settled, is_unresolved

    return max(items, key=rank)


def _why(shown: Evidence, items: Sequence[Evidence]) -> str:
    if shown.contrast is None:
        lacking = "its arms ran, but not on the paper's measures" if all(shown.matched.arms) else ""
        return "its arms are not comparable" if any(shown.matched.refusals) else lacking
    settled = sum(item.is_settled for item in items)
    count = f"{settled} of {counted(len(items), 'comparison')} settled" if settled and items[1:] else ""
    return joined(count, "" if settled else shown.contrast.verdict.reason, *remarks(shown))


def _compared(item: Evidence) -> Cell:
    """Names both arms, and under them the measure, the scores and the budget."""
    claim, row = item.claim, item.contrast
    arms = " minus ".join([*claim.titles, "chance"][:2])
    if row is None or row.estimate is None:
        return cells.label(arms)
    tokens = rounded_count(mean_detail(row.arm, "tokens") or 0)
    cuts = caveats.pair_cuts(item.matched.found) or (["pairs cut at any boundary"] if item.other_cuts else [])
    runs = [counted(row.estimate.seeds, "seed"), f"{tokens} tokens of {item.corpus}", *cuts]
    scores = f"{row.metric.phrase}, {' against '.join(sentences.scores(row))}"
    return replace(cells.label(arms, joined(scores, ", ".join(runs), claim.unlike)), tone="prose")


def claims_table(evidence: Sequence[Evidence]) -> Table:
    arms = [arm for item in evidence if item.contrast for arm in item.matched.found]
    metrics = list(dict.fromkeys(item.contrast.metric for item in evidence if item.contrast))
    notes = [
        _GAPS,
        "The claims are paraphrased. One is tested only on a measure that its paper printed, or on the tasks "
        "of a printed average. A comparison goes against it only if its interval excludes the published gap.",
    ]
    return Table(
        "claims",
        "Every comparison that bears on a claim",
        ["The paper says", "Published gap", "Our measure", "Our gap", "Verdict", "The claim", "Compared"],
        [
            [
                cells.label(item.claim.says, str(item.claim.source)),
                _published(item),
                *_ours(item),
                _compared(item),
            ]
            for item in evidence
        ],
        notes,
        [cells.CORRECTED, *cells.task_notes(metrics, arms)],
        _caveats(evidence),
        folded=True,
        grouped=1,
    )


def _ours(item: Evidence) -> list[Cell]:
    row, support = item.contrast, item.support.value
    if row is None:
        refusal = joined(*item.matched.refusals)
        lacking = cells.blank("not scored" if all(item.matched.arms) else "not run")
        verdict = cells.label("refused", refusal) if refusal else lacking
        return [cells.blank(), cells.blank(), verdict, cells.blank(support)]
    return [
        cells.label(row.metric.title),
        cells.difference_cell(row),
        cells.verdict_cell(row),
        replace(cells.label(support, joined(*remarks(item))), tone=support),
    ]


def _published(item: Evidence) -> Cell:
    gaps = item.claim.published()
    if item.contrast or len(gaps) == 1:
        name = item.counterpart or next(iter(gaps))
        detail = f"{gaps[name] + CHANCE:.1f} against {CHANCE:.1f}" if item.claim.probe else ""
        return cells.published_gap(gaps[name], "GLUE average" if name == GLUE_AVERAGE else detail)
    each = ", ".join(f"{CLAIMED_ON[name]}: {_signed(gap)}" for name, gap in gaps.items())
    span = f"{_signed(min(gaps.values()))} to {_signed(max(gaps.values()))}"
    return Cell(span, f"on {counted(len(gaps), 'task')}", {"": None, "by task": each}, tone="published")


def remarks(item: Evidence) -> list[str]:
    """What a reader should not miss, whatever the comparison does for its claim."""
    row = item.contrast
    holds = {
        "our interval excludes the published gap": item.excludes_published,
        "our interval reaches the published gap": item.support is Support.OPEN
        and row
        and row.outcome in SETTLED,
        "amended": row and row.amendments,
        "not shown to beat the best shortcut": item.may_be_a_shortcut,
    }
    return [remark for remark, is_so in holds.items() if is_so]


def by_claim(evidence: Sequence[Evidence]) -> list[list[Evidence]]:
    return [[item for item in evidence if item.claim is claim] for claim in CLAIMS]


def _caveats(evidence: Sequence[Evidence]) -> list[Caveat]:
    """Those of each comparison's own arms and measure."""
    found = caveats.of_confounds({problem: None for item in evidence for problem in item.matched.confounds})
    for item, row in ((item, item.contrast) for item in evidence if item.contrast):
        found += [
            each for each in caveats.of_arms(item.matched.found) if each.measure in ("", row.metric.name)
        ]
    return list(dict.fromkeys(found))


def _signed(gap: float) -> str:
    return number(gap, "points", signed=True)
