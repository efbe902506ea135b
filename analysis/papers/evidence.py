"""What our runs make of the papers: their claims, the probe matrix, and their ablations one change at a time.

`judge_papers` judges all of it together, after the sweeps, whose verdicts it takes where they have one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from analysis.arms import Factor
from analysis.contrasts import Contrast
from analysis.floors import floor_of, over_chance, over_floor, over_floors
from analysis.ledger import Ledger, apply_rules
from analysis.measures import (
    HEADS,
    KINDS,
    NSP,
    ORDER,
    TOKEN_LOSS,
    Metric,
    pair_metric,
    probed_kinds,
    task_metrics,
    titled,
)
from analysis.papers import published
from analysis.papers.matching import ArmPool, MatchedArms
from analysis.papers.published import CLAIMS, GLUE_AVERAGE, Claim, Wanted
from analysis.results import Results
from analysis.stats.verdicts import BETTER, EQUIVALENT, SETTLED, WORSE
from analysis.words import level_title

TRAINED_ON = {
    NSP: "random document (NSP)",
    "similar-document": "similar document",
    "same-document": "same document",
    ORDER: "swapped (SOP)",
}
FORMATS = {
    "segment-pair with NSP": published.WITH_NSP,
    "sentence-pair with NSP": published.SENTENCE_PAIR,
    "segment-pair without NSP": published.NO_PAIR_LOSS,
    "full-sentences without NSP": published.FULL_SENTENCES,
    "doc-sentences without NSP": published.DOC_SENTENCES,
}
OBJECTIVES = {
    "masked LM": published.MASKED,
    "permutation LM": published.PERMUTED,
    "masked LM with NSP": published.MASKED_WITH_NSP,
    "permutation LM with NSP": published.PERMUTED_WITH_NSP,
}
# By its title, the places of a change's arm and of its control.
FORMAT_CHANGES = {
    "1. Drop the NSP loss": (2, 0),
    "2. Pack full sentences": (3, 2),
    "Both, as RoBERTa did": (3, 0),
}
OBJECTIVE_CHANGES = {"With no pair loss": (1, 0), "With NSP": (3, 2)}
SHARING = ("none", "attention", "ffn", "all")


class Support(StrEnum):
    """What one comparison does for a claim."""

    AGREES = "agrees"
    DISAGREES = "disagrees"
    OPEN = "open"
    NOT_TESTED = "not tested"


class ClaimOutcome(StrEnum):
    BORNE_OUT = "borne out"
    NOT_BORNE_OUT = "not borne out"
    MIXED = "mixed"
    OPEN = "open"
    NOT_TESTED = "not tested"


@dataclass(frozen=True, eq=False)
class Evidence:
    """One comparison that bears on a claim."""

    claim: Claim
    matched: MatchedArms
    contrast: Contrast | None = None  # None where the claim was not tested
    over_shortcut: Contrast | None = None  # for a probe, the same score against the best shortcut
    corpus: str = ""
    other_cuts: bool = False  # whether its claim was also tested under another way of cutting pairs

    @property
    def counterpart(self) -> str:
        """The published measure that this is set beside."""
        return self.claim.counterpart(self.contrast.metric.name) if self.contrast else ""

    @property
    def published(self) -> float | None:
        return self.claim.published().get(self.counterpart)

    @property
    def support(self) -> Support:
        if self.contrast is None or self.contrast.outcome not in SETTLED:
            return Support.OPEN if self.contrast else Support.NOT_TESTED
        assert self.contrast.estimate and self.published is not None
        agrees, (low, high) = self.claim.agrees, self.contrast.estimate.interval
        if self.contrast.outcome in agrees:
            return Support.AGREES
        # Only a gap that falls short of the paper's, and that may lack its direction, speaks against it.
        if (low > self.published and high >= 0) if WORSE in agrees else (high < self.published and low <= 0):
            return Support.DISAGREES
        # "Teaches nothing" allows as much as the paper itself found, such as 2 points over chance.
        return Support.AGREES if agrees == (WORSE, EQUIVALENT) else Support.OPEN

    @property
    def is_settled(self) -> bool:
        return self.support in (Support.AGREES, Support.DISAGREES)

    @property
    def excludes_published(self) -> bool:
        """Whether our interval leaves out the paper's gap on the same task. An average is no such gap."""
        found = self.contrast.estimate if self.contrast else None
        if not found or found.seeds == 1 or self.published is None or self.counterpart == GLUE_AVERAGE:
            return False
        return not found.interval[0] <= self.published <= found.interval[1]

    @property
    def may_be_a_shortcut(self) -> bool:
        """Whether a head beats chance, and is not shown to beat the best shortcut."""
        rows = self.contrast, self.over_shortcut
        return [row.outcome is BETTER for row in rows if row] == [True, False]


def claim_outcome(evidence: Sequence[Evidence]) -> ClaimOutcome:
    """A claim is borne out if some comparison settles it and none goes against it."""
    support = {item.support for item in evidence}
    if support == {Support.NOT_TESTED}:
        return ClaimOutcome.NOT_TESTED
    if Support.AGREES in support:
        return ClaimOutcome.MIXED if Support.DISAGREES in support else ClaimOutcome.BORNE_OUT
    return ClaimOutcome.NOT_BORNE_OUT if Support.DISAGREES in support else ClaimOutcome.OPEN


@dataclass(frozen=True)
class Matrix:
    """Encoders that were trained on each kind of negative, tested on every kind."""

    matched: MatchedArms  # a place for each kind, and last for no pair loss
    kinds: dict[str, str]  # the papers' negatives and any other that an arm trained on, with their titles
    over_shortcuts: list[Contrast]
    sources: list[str]  # the sweeps that its arms ran in
    unpaired_elsewhere: bool  # an arm without a pair loss ran, but under other settings

    def best_shortcut(self, kind: str) -> float | None:
        return next((floor_of(pair_metric("own", kind), arm) for arm in self.matched.found), None)


@dataclass(frozen=True)
class Change:
    """One change between two matched arms, on one measure."""

    title: str
    places: tuple[int, int]  # of its arm and its control
    metric: Metric
    contrast: Contrast | None
    is_refused: bool


@dataclass(frozen=True)
class Ablation:
    matched: MatchedArms
    changes: list[Change]


@dataclass(frozen=True)
class Papers:
    matrix: Matrix
    evidence: list[Evidence]
    formats: Ablation
    objectives: Ablation
    parameters: dict[str, MatchedArms]  # by the setting in which they differ


def judge_papers(results: Sequence[Results], allow_confounded: bool = False) -> Papers:
    """Matches arms to the papers', and judges every contrast between them."""
    pool = ArmPool(results, allow_confounded)
    matrix, evidence = _matrix(pool), _evidence(pool)
    formats, objectives = (
        _ablation(pool, FORMATS, FORMAT_CHANGES),
        _ablation(pool, OBJECTIVES, OBJECTIVE_CHANGES),
    )
    asked = [*matrix.over_shortcuts, *(item.over_shortcut for item in evidence)]
    asked += [item.contrast for item in evidence]
    asked += [change.contrast for change in (*formats.changes, *objectives.changes)]
    rows = [row for row in asked if row]
    for row in rows:
        apply_rules(row)
    Ledger(row for found in results for row in found.contrasts).judge_across_sweeps(rows)
    return Papers(matrix, evidence, formats, objectives, _parameters(pool))


def shared_metrics(matched: MatchedArms) -> list[Metric]:
    """What arms with different objectives and formats can all be compared on."""
    return [*titled([TOKEN_LOSS], matched.found), *task_metrics(matched.found)]


def _evidence(pool: ArmPool) -> list[Evidence]:
    found = []
    for claim in CLAIMS:
        matches = pool.match_on_each_text(claim.ours, claim.titles)
        tested = [item for matched in matches for item in _test_claim(pool, claim, matched)]
        cuts = {item.contrast.arm.pair_cut for item in tested if item.contrast}
        found += [replace(item, other_cuts=len(cuts) > 1) for item in tested] or [Evidence(claim, matches[0])]
    return found


def _test_claim(pool: ArmPool, claim: Claim, matched: MatchedArms) -> list[Evidence]:
    """Compares matched arms on the paper's own measures and against its own baseline, or not at all."""
    found = []
    if not claim.probe:
        metrics = [m for m in task_metrics(matched.found, every_metric=True) if claim.counterpart(m.name)]
        found = [Evidence(claim, matched, pool.difference(matched, metric, 0, 1)) for metric in metrics]
    elif matched.found and matched.sweep:
        (metric,), arm = titled([pair_metric("own", claim.probe)], matched.found), matched.found[0]
        if over_shortcut := over_floor(metric, arm, matched.sweep.margins):
            found = [Evidence(claim, matched, over_chance(metric, arm, matched.sweep.margins), over_shortcut)]
    return [
        replace(item, corpus=pool.corpus_of(item.contrast.arm))
        for item in found
        if item.contrast and item.contrast.estimate
    ]


def _matrix(pool: ArmPool) -> Matrix:
    used = {arm.negatives[0]: arm.settings["input.negatives"] for arm in pool.arms if len(arm.negatives) == 1}
    kinds = TRAINED_ON | {
        k: title for k, title in probed_kinds(pool.arms).items() if k in used and k not in KINDS
    }
    wanted = [published.WITH_NSP | {"input.negatives": used.get(kind, kind)} for kind in kinds]
    matched = pool.match([*wanted, published.NO_PAIR_LOSS], [*kinds.values(), "no pair loss"])
    # This is no refusal: the sweep over negatives draws from fewer boundaries, and has no such arm.
    unpaired_elsewhere = bool(matched.refusals[-1])
    matched = replace(matched, refusals=[*matched.refusals[:-1], ""])
    metrics = [pair_metric(head, *kind) for head in HEADS for kind in kinds.items()]
    over_shortcuts = over_floors(metrics, matched.found, matched.sweep.margins) if matched.sweep else []
    sources = list(dict.fromkeys(pool.sweep_of(arm).name for arm in matched.found))
    return Matrix(matched, kinds, over_shortcuts, sources, unpaired_elsewhere)


def _ablation(pool: ArmPool, arms: Mapping[str, Wanted], changes: Mapping[str, tuple[int, int]]) -> Ablation:
    matched = pool.match(list(arms.values()), list(arms))
    found = [
        Change(
            title,
            places,
            metric,
            pool.difference(matched, metric, *places),
            any(matched.refusals[p] for p in places),
        )
        for metric in shared_metrics(matched)
        for title, places in changes.items()
    ]
    return Ablation(matched, found)


def _parameters(pool: ArmPool) -> dict[str, MatchedArms]:
    """The arms that differ in sharing alone, and those that differ in the embeddings' width alone."""
    widths = {arm.settings.get("model.embedding_size") or 0 for arm in pool.arms}
    sizes = [0, *sorted(widths - {0}, reverse=True)]
    return {
        "sharing": pool.match(
            [{"model.sharing": mode} for mode in SHARING], _titles("model.sharing", SHARING)
        ),
        "embedding-size": pool.match(
            [{"model.embedding_size": size} for size in sizes], _titles("model.embedding_size", sizes)
        ),
    }


def _titles(setting: str, levels: Sequence[object]) -> list[str]:
    return [level_title(Factor(setting, [], []), level) for level in levels]
