"""Which sweep owns a contrast, and that neither names nor words can move a verdict."""

import itertools
import re
import shutil
from pathlib import Path

import pytest
from scipy import stats

from analysis.choices import Choices
from analysis.comparability import Obstacle
from analysis.papers.evidence import judge_papers
from analysis.report.compose import compose
from analysis.results import judge_alone, judge_as_reported, judge_study
from analysis.stats.verdicts import Verdict
from analysis.sweeps import load_study
from tests.analysis.synthetic import Workspace, edit, expected_task, parsed

ROOT = Path(__file__).parents[2]
GAPS = [0.4, 0.5, 0.7]  # p is 0.026 alone, and twice that beside one more arm
LOSS = {"measure": "token_loss"}


def sweep_of(name, rates, **fields):
    """The loss at rate 2 lies `GAPS` above that at rate 1. At rate 3 it is no different, and as noisy."""
    manifest = Workspace(examples=30, tasks=()).sweep(name, "my.rate", rates, **fields)
    shifts = {"1": [0, 0, 0], "2": GAPS, "3": [-0.1, 0, 0.1]}
    for arm in manifest["arms"]:
        for run, shift in zip(arm["runs"], shifts[arm["name"]], strict=True):
            scores = [5.0 + shift] * 30
            edit(Path(run["pretrain"]), lambda r, s=scores: r["measures"]["token_loss"].update(scores=s))
    return manifest


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize(
    ("of_two_arms", "of_three_arms", "two_arms_own_it"),
    [
        ({"registration": 1}, {"registration": 2}, True),
        ({"registration": 2}, {"registration": 1}, False),
        ({"registration": 2, "primary": LOSS}, {"registration": 1}, True),
        ({"registration": 2, "primary": LOSS | {"named_late": True}}, {"registration": 1}, False),
        ({"registration": 2, "primary": LOSS}, {"registration": 1, "primary": LOSS}, False),
    ],
)
def test_the_first_to_register_owns_a_contrast_and_a_primary_measure_goes_before_a_secondary(
    names, of_two_arms, of_three_arms, two_arms_own_it
):
    manifests = sweep_of(names[0], [1, 2], **of_two_arms), sweep_of(names[1], [1, 2, 3], **of_three_arms)
    alone = stats.ttest_1samp(GAPS, 0).pvalue
    owner, outcome, p = (names[0], "worse", alone) if two_arms_own_it else (names[1], "unresolved", 2 * alone)
    one_by_one = [judge_as_reported(parsed(manifest)) for manifest in manifests]
    for results in (*judge_study(load_study(Path())), *one_by_one):
        row = results.differences[0]
        assert (row.owner, row.outcome, row.verdict.p) == (owner, outcome, pytest.approx(p))


def test_a_sequential_bound_keeps_a_contrast_from_a_sweep_that_named_it_first():
    sweep_of("first", [1, 2], registration=1, primary=LOSS)
    stages = LOSS | {"seeds": list(range(5)), "sizes": [3, 5]}
    sweep_of("staged", [1, 2], registration=2, primary=LOSS | {"named_late": True}, stages=stages)
    rows = [results.differences[0] for results in judge_study(load_study(Path()))]
    assert [(row.owner, row.outcome) for row in rows] == [("staged", "unresolved")] * 2


def overlapping_sweeps(names, numbered):
    """Three that share runs, with other controls, margins and families."""
    shutil.rmtree("manifests", ignore_errors=True)
    space = Workspace(examples=200, task_score=lambda s: expected_task(s) - 4 * (s["model.sharing"] == "ffn"))
    designs = [(["none", "ffn"], 1), (["ffn", "all", "none"], 9), (["all", "none", "ffn"], 1)]
    for number, (name, (arms, margin)) in enumerate(zip(names, designs, strict=True), 1):
        fields = {"margins": {"points": margin, "nats": 0.02}, "registration": number if numbered else 0}
        space.sweep(name, "model.sharing", arms, **fields)


def verdicts(names):
    """Every verdict of the sweeps, in the order of `names`, and then those on the papers' claims."""
    results = judge_study(load_study(Path()))
    papers, by_name = judge_papers(results), {found.sweep.name: found for found in results}
    rows = [row for name in names for row in by_name[name].contrasts] + papers.matrix.over_shortcuts
    rows += [each.contrast for each in (*papers.evidence, *papers.formats.changes) if each.contrast]
    return [(row.outcome, row.verdict.p, row.margin) for row in rows], [e.support for e in papers.evidence]


@pytest.mark.parametrize("numbered", [True, False])
def test_renaming_sweeps_changes_no_verdict(numbered):
    found = []
    for names in itertools.permutations("abc"):
        overlapping_sweeps(names, numbered)
        found.append(verdicts(names))
    assert all(each == found[0] for each in found)
    alone = [row.outcome for each in load_study(Path()).sweeps[::-1] for row in judge_alone(each).contrasts]
    assert alone != [outcome for outcome, _, _ in found[0][0][: len(alone)]], "no owner decides anything here"


def test_rewording_every_reason_changes_no_verdict_and_no_tables_shape(monkeypatch):
    def drawn():
        report = compose(load_study(Path()), Path.read_text, Choices())[0]
        answers = [view.answer for view in report.sections if view.answer]
        tables = [block.as_far_as_run() for block in report.blocks if hasattr(block, "rows")]
        return (
            [(a.sentence.partition("(")[0], a.is_settled, [c.concern for c in a.caveats]) for a in answers],
            [[[cell.text for cell in row] for row in table.rows] for table in tables],
        )

    space = Workspace(examples=60, task_score=lambda settings: 60)
    manifest = space.pair_objective(primary={"measure": "own/swapped"})
    for run in manifest["arms"][2]["runs"]:
        edit(Path(run["pretrain"]), lambda record: record["measures"]["token_loss"].update(basis="causal"))
    unrun = space.sweep("unrun", "masking.unit", ["token", "span"], primary={"measure": "sst2/accuracy"})
    for run in unrun["arms"][1]["runs"]:
        shutil.rmtree(Path(run["pretrain"]).parent)
    before = verdicts(["pair-objective", "unrun"]), drawn()
    assert {"no verdict", "uninformative", "better"} <= {outcome for outcome, _, _ in before[0][0]}
    monkeypatch.setattr(Obstacle, "__str__", lambda _: "reworded")
    monkeypatch.setattr(Verdict, "reason", "reworded")
    assert (verdicts(["pair-objective", "unrun"]), drawn()) == before


def test_drawing_leaves_every_verdict_as_it_was_judged():
    overlapping_sweeps("abc", numbered=True)
    _, drawn = compose(load_study(Path()), Path.read_text, Choices())
    for after, before in zip(drawn, judge_study(load_study(Path())), strict=True):
        assert [row.verdict for row in after.contrasts] == [row.verdict for row in before.contrasts]
    sources = (path.read_text("utf-8") for path in (ROOT / "analysis/report").rglob("*.py"))
    assert not any(re.search(r"analysis\.ledger|import .*\bledger\b", source) for source in sources)
