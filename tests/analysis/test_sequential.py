"""The sequential bound: its arithmetic, its error rate, and what the report does with it."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from analysis.errors import StudyError
from analysis.questions import merged
from analysis.report.build import write_report
from analysis.results import judge_as_reported, judge_study, standing_now
from analysis.stages import error_shares, stage_sizes
from analysis.stats.sequential_simulation import MARGIN, SEEDS, simulate
from analysis.stats.simulation import Scenario
from analysis.sweeps import load_study
from tests.analysis.synthetic import Workspace, edit, parsed

# As an earlier release fixed them. Their small looks keep these tests quick.
STAGES = {"measure": "token_loss", "seeds": list(range(10)), "sizes": [3, 5, 7, 10]}
STAGED = {"stages": STAGES, "primary": {"measure": "token_loss"}}


def with_gaps(gaps, name="rate", **fields):
    """Two arms whose losses differ by these amounts on each seed, alike on every example."""
    manifest = Workspace(examples=30).sweep(name, "my.rate", [1, 2], seeds=range(len(gaps)), **fields)
    for arm, shifts in zip(manifest["arms"], (0 * np.array(gaps), gaps), strict=True):
        for run, shift in zip(arm["runs"], shifts, strict=True):
            scores = [5.0 + shift] * 30
            edit(Path(run["pretrain"]), lambda r, s=scores: r["measures"]["token_loss"].update(scores=s))
    return manifest


def loss_row(manifest):
    return judge_as_reported(parsed(manifest)).flat_rows()[1]


def test_stages_rise_from_seven_to_the_listed_seeds_and_spend_the_error_rate_at_most_once():
    assert [stage_sizes(seeds) for seeds in (5, 8, 10, 20)] == [[5], [8], [7, 10], [7, 10, 15, 20]]
    assert error_shares([7, 10]) == pytest.approx([0.75 * 0.343, 0.75 * 0.657])
    assert error_shares([3, 5, 7, 10]) == pytest.approx([0.09, 0.16, 0.24, 0.51])
    for seeds in range(7, 200):
        sizes = stage_sizes(seeds)
        assert sizes[0] >= 7 and sizes[-1] == seeds and all(np.diff(sizes) >= 2)
        assert sum(error_shares(sizes)) == pytest.approx(0.75)


@pytest.mark.parametrize("gaps", [(0,), (0, MARGIN)])
def test_false_verdicts_stay_within_five_percent(gaps):
    found = simulate(Scenario("seeds", "accuracy", SEEDS), gaps, trials=500)
    assert 0 < found["staged"].false <= min(5, found["unbounded"].false - 1)


@pytest.mark.parametrize("trials", [600, pytest.param(4000, marks=pytest.mark.slow)])
def test_they_do_so_where_half_of_one_arms_runs_take_off_and_plain_looking_does_not(trials):
    found = simulate(Scenario("both", "accuracy", SEEDS, take_off=(0.5, 0)), (0,), trials)
    assert found["staged"].false <= 5 < found["unbounded"].false


def test_false_equivalence_stays_within_its_half_and_a_large_gap_saves_runs():
    assert 0 < simulate(Scenario("residual", "accuracy", SEEDS), (MARGIN,), trials=400)["staged"].false <= 2.5
    large = simulate(Scenario("both", "accuracy", SEEDS), (16,), trials=100)["staged"]
    assert large.settled == 100 and large.seeds == 7


@pytest.mark.parametrize(
    ("gaps", "level", "state", "verdict"),
    [
        ([0.50, 0.51, 0.52], 0.0045, "settled", "worse"),
        ([0.4, 0.5, 0.6], 0.0045, "open", "unresolved"),
        ([0.4, 0.5, 0.6, 0.4, 0.6], 0.008, "settled", "worse"),
        ([0.001, 0.002, 0.001], 0.0045, "settled", "equivalent"),
        ([0.1, -0.1] * 5, 0.0255, "exhausted", "unresolved"),
    ],
)
def test_the_interval_is_the_t_interval_at_the_stages_level(gaps, level, state, verdict):
    manifest = with_gaps(gaps, **STAGED)
    row, standing = loss_row(manifest), standing_now(parsed(manifest))
    expected = stats.ttest_1samp(gaps, 0).confidence_interval(1 - level)
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected))
    assert (row["verdict"], standing.state, standing.level) == (verdict, state, pytest.approx(level))


def test_an_earlier_sweep_of_the_same_runs_does_not_judge_them_without_the_bound():
    plain = with_gaps([0.4, 0.5, 0.6], "a-plain", primary=STAGED["primary"])
    alone = loss_row(plain)
    staged = with_gaps([0.4, 0.5, 0.6], "staged", **STAGED)
    assert alone["verdict"] == "worse" and loss_row(plain) == loss_row(staged)
    for results in judge_study(load_study(Path())):
        row, *others = results.differences
        assert row.outcome == "unresolved" and row.estimate.interval[0] < 0 < alone["low"]
        assert all(each.estimate.error_share == 1 for each in others if each.estimate)


def test_the_measure_that_it_stopped_on_keeps_the_bound():
    assert loss_row(with_gaps([0.4, 0.5, 0.6], stages=STAGES))["verdict"] == "unresolved"


def test_a_factorial_waits_for_its_interaction():
    factors, levels = ["objective.token", "model.sharing"], [["mlm", "plm"], ["none", "all"]]
    manifest = Workspace(examples=300).sweep("crossed", factors, levels, **STAGED)
    assert {row["verdict"] for row in judge_as_reported(parsed(manifest)).flat_rows()[1:4]} == {"worse"}
    standing = standing_now(parsed(manifest))
    assert standing.state == "open" and "×" in standing.reason


def test_there_is_no_look_inside_a_stage_or_past_a_failed_run():
    gaps = [0.50, 0.51, 0.52, 0.5, 0.5]
    assert loss_row(with_gaps(gaps[:4], **STAGED))["verdict"] == "no verdict"
    manifest = with_gaps(gaps, **STAGED)
    last = Path(manifest["arms"][1]["runs"][-1]["pretrain"])
    edit(last, lambda record: record.update(status="failed"))
    assert "failed" in standing_now(parsed(manifest)).reason
    last.unlink()
    assert loss_row(manifest)["verdict"] == "no verdict"
    assert standing_now(parsed(manifest)).state == "unfinished"


def test_every_arm_that_can_be_judged_must_be_settled():
    space = Workspace(examples=2000)

    def standing(measure, arms):
        fields = {"stages": STAGES, "primary": {"measure": measure}}
        return standing_now(parsed(space.sweep("pairs", "objective.pair", arms, **fields)))

    assert standing("own/swapped", ["nsp", "none", "sop"]).state == "settled"
    assert standing("own/swapped", ["nsp", "none"]).state == "undecidable"
    both = standing("refit/swapped", ["nsp", "none", "sop"])
    assert (
        both.state == "open"
        and "still unresolved for no pair loss" in both.reason
        and "SOP" not in both.reason
    )


def test_the_report_says_where_it_stopped_and_why():
    with_gaps([0.50, 0.51, 0.52], **STAGED)
    report = write_report(Path(), Path("report"))
    said = (
        "stopped after stage 1 of 4, with 3 of 10 seeds: every comparison on the primary measure is settled"
    )
    assert said in " ".join(report.findings[-1].sentences) and not report.cautions
    table = json.loads(Path("report/tables/rate_differences.json").read_bytes())
    assert (
        "99.55%" in report.leading[0].answer.extent
        and "99.55%" in " ".join(table["notes"])
        and table["rows"][0]["Difference low"] < 0.43
    )


def test_stages_survive_a_merge_and_impossible_ones_are_refused():
    staged = with_gaps([0.5, 0.6, 0.7], **STAGED)
    assert merged(parsed(staged), parsed(staged | {"stages": None}), "there").stages.sizes == STAGES["sizes"]
    for sizes in ([], [5, 3, 10], [3, 5], [0, 10]):
        with pytest.raises(StudyError, match="sizes must rise"):
            parsed(staged | {"stages": STAGES | {"sizes": sizes}})
