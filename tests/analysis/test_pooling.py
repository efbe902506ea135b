"""An interval is never narrower than the noise of all the sweep's arms asks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from analysis.report.build import write_report
from analysis.results import judge_study
from analysis.stats.crossed import ASSUMPTION, estimate, pooled_noise, take_offs
from analysis.stats.simulation import Scenario
from analysis.sweeps import load_study
from tests import subsets
from tests.analysis.synthetic import Workspace


def by_seed(table):
    return [dict(enumerate(arm)) for arm in table]


def first_less_second(table):
    own = estimate((table[0] - table[1])[:, None], np.zeros(1, int))
    return own, replace(own, pooled=pooled_noise(by_seed(table)))


def test_two_arms_keep_their_paired_interval_whatever_luck_they_share():
    random = np.random.default_rng(0)
    table = random.normal(size=(2, 4)) + random.normal(0, 50, 4)
    expected = stats.ttest_rel(*table).confidence_interval()
    assert first_less_second(table)[1].interval == pytest.approx(tuple(expected))


def test_a_noisy_third_arm_gives_the_interval_of_a_two_way_analysis_of_variance():
    table = np.array([[96.0, 95.8, 96.1], [50.0, 50.1, 49.9], [51.0, 92.0, 50.0]])
    residuals = table - table.mean(axis=0) - table.mean(axis=1)[:, None] + table.mean()
    error = np.sqrt(2 * (residuals**2).sum() / 4 / 3)
    _, found = first_less_second(table)
    assert found.interval == pytest.approx(stats.t.interval(0.95, 4, found.mean, error))
    assert found.p_different == pytest.approx(2 * stats.t.sf(found.mean / error, 4))


def test_one_arms_score_keeps_the_luck_that_all_arms_share_with_a_seed():
    noise = pooled_noise(by_seed([[0, 10, 20], [5, 15, 25]]), [1])
    assert (noise.variance, noise.freedom) == (100, 2)


def test_pooling_never_narrows_an_interval_or_moves_its_centre():
    random = np.random.default_rng(0)
    for _ in range(100):
        table = random.normal(size=random.integers(2, 7, 2))
        own, pooled = first_less_second(table * random.lognormal(size=(len(table), 1)))
        assert pooled.mean == own.mean and pooled.half_width() >= own.half_width()
        assert (pooled.p_different < 0.05) == (abs(pooled.mean) > pooled.half_width())


def test_arms_may_lack_seeds():
    pair = [{0: 1.0, 1: 4.0, 2: 2.0}, {0: 0.0, 1: 0.0, 2: 0.0, 3: 99.0}]
    assert pooled_noise([*pair, {0: 50.0}, {}]).variance == pytest.approx(np.var([1, 4, 2], ddof=1))
    for arms in ([], pair[:1], [pair[0], {7: 1.0, 8: 2.0}]):
        assert pooled_noise(arms).variance == 0


@pytest.mark.parametrize(
    ("arms", "counts"),
    [
        ([[20, 21, 20], [96, 54, 95], [95, 96, 96], [70, 75, 72], []], [0, 2, 3, None, None]),
        ([[50, 51, 50], [95, 96, 96]], [None, None]),
        ([[40, 50, 62]], [None]),
    ],
)
def test_runs_that_took_off_are_counted_where_some_arm_has_both_kinds(arms, counts):
    assert take_offs(arms, 1) == counts
    assert take_offs([[-score for score in arm] for arm in arms], 1, higher_is_better=False) == counts


@pytest.mark.parametrize(
    ("seeds", "estimates", "worst"),
    [
        (3, subsets.by_run, 70),
        pytest.param(5, subsets.by_run, 82, marks=pytest.mark.slow),
        pytest.param(3, subsets.by_example, 70, marks=pytest.mark.slow),
        pytest.param(5, subsets.by_example, 82, marks=pytest.mark.slow),
    ],
)
def test_a_few_of_the_published_seeds_cover_the_gap_of_all_ten(seeds, estimates, worst):
    found = subsets.rates(seeds, estimates)
    assert found.contrasts == 38 and found.coverage >= 94 and found.worst_coverage >= worst
    assert found.worst_false_equivalence <= 3


def test_pooling_costs_little_power_where_runs_are_of_one_kind():
    assert Scenario("both", "accuracy", 2).power_lost(4, arms=2, trials=100) == 0
    assert 0 < Scenario("seeds", "accuracy", 3).power_lost(4, arms=5, trials=1000) <= 6


def with_one_run_that_takes_off():
    """Every arm scores about 60 on the task, but for seed 0 of the third, which scores 95."""
    return Workspace(examples=400, task_score=lambda s: 95 if (s["seed"], s["my.rate"]) == (0, 3) else 60)


def test_the_report_widens_every_kind_of_interval_by_another_arms_runs():
    with_one_run_that_takes_off().sweep("rate", "my.rate", [1, 2, 3], primary={"measure": "sst2/accuracy"})
    report = write_report(Path(), Path("out"))

    def rows(name):
        return json.loads(Path(f"out/tables/rate_{name}.json").read_bytes())["rows"]

    _, calm, jumpy = rows("primary")
    over_floor = next(row for row in reversed(rows("floors")) if row["Arm"] == "2")
    for row, column in ((calm, "Difference"), (calm, "SST2 accuracy"), (over_floor, "Difference")):
        assert row[f"{column} high"] - row[f"{column} low"] > 25
    scores = [row["SST2 accuracy"] for row in rows("seeds") if row["Arm"] == "3"][:3]
    assert [float(each) for each in jumpy["Each seed"].split(",")] == pytest.approx(scores, abs=0.051)
    odd = scores.index(max(scores))
    assert f"Seed {odd} of rate 3 took off to {scores[odd]:.1f}" in report.leading[0].answer.limit
    assert Path("out/index.html").read_text("utf-8").count(ASSUMPTION) == 1
    assert not [each for each in report.cautions if "interval" in each]


def test_a_contrast_that_two_sweeps_hold_has_one_interval():
    space = with_one_run_that_takes_off()
    space.sweep("three", "my.rate", [1, 2, 3], registration=1)
    space.sweep("two", "my.rate", [1, 2], registration=2)
    three, two = (
        next(row.estimate for row in results.differences if row.metric.name == "sst2/accuracy")
        for results in judge_study(load_study(Path()))
    )
    assert two.interval == three.interval and two.half_width() > 12
