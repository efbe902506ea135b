import itertools

import numpy as np
import pytest
from scipy import stats

from analysis.stats.crossed import Estimate, error_over_examples, estimate, is_bimodal
from analysis.stats.simulation import NOISE, SCORES, SEED_COUNTS, Scenario
from analysis.stats.verdicts import NO_VERDICT, Question, Verdict, holm, judge, seeds_to_settle


def known(mean, error, seeds=5):
    """An estimate whose only noise is the seeds'."""
    return Estimate(mean, seeds, 100, error**2 * seeds, 0)


def test_without_example_noise_it_is_the_paired_t_test():
    gaps = np.array([1.2, 0.4, 2.0, 0.9])
    found = estimate(np.repeat(gaps[:, None], 30, axis=1), np.arange(30))
    reference = stats.ttest_1samp(gaps, 0)
    assert found.interval == pytest.approx(tuple(reference.confidence_interval()))
    assert found.p_different == pytest.approx(reference.pvalue)


def test_without_seed_noise_it_is_the_t_test_on_examples():
    gaps = np.random.default_rng(0).normal(size=40)
    found = estimate(np.tile(gaps, (3, 1)), np.arange(40))
    assert found.interval == pytest.approx(tuple(stats.ttest_1samp(gaps, 0).confidence_interval()))


def test_the_variance_is_that_of_a_two_way_analysis_of_variance():
    found = estimate(np.array([[0.0, 2, 7], [2, 6, 7]]), np.arange(3))
    seeds, examples, residual = 6, 18, 2  # the mean squares
    assert found.error**2 == pytest.approx((seeds + examples - residual) / 6)


def test_seeds_that_tie_by_chance_do_not_close_the_interval():
    first = np.repeat([100.0, -100, 0], [22, 18, 60])
    scores = np.stack([first, np.roll(first, 25), np.roll(first, 50)])
    low, high = estimate(scores, np.arange(100)).interval
    assert (high - low) / 2 > scores.std() / np.sqrt(scores.size)  # the error of 300 independent scores


def test_copies_within_a_cluster_add_no_certainty():
    scores = np.random.default_rng(1).normal(size=(3, 20)) + np.arange(20)
    copied = estimate(np.repeat(scores, 5, axis=1), np.repeat(np.arange(20), 5))
    assert copied.interval == pytest.approx(estimate(scores, np.arange(20)).interval)


def test_examples_weigh_equally_whatever_their_cluster():
    assert estimate(np.array([[0.0, 0, 0, 100]] * 2), np.array([0, 0, 0, 1])).mean == 25


@pytest.mark.parametrize(("noise", "scores", "seeds"), list(itertools.product(NOISE, SCORES, SEED_COUNTS)))
@pytest.mark.slow
def test_intervals_cover_the_truth(noise, scores, seeds):
    coverage, _ = Scenario(noise, scores, seeds).measure(gap=4, trials=1500)
    assert 93 <= coverage <= 98


def test_three_runs_of_one_kind_hide_the_other_kind():
    # Three fair coins agree once in four, and only then is the interval narrow enough to miss.
    coverage, _ = Scenario("residual", "accuracy", 3, take_off=(0.5, 0)).measure(gap=4, trials=1500)
    assert coverage == pytest.approx(75, abs=5)


@pytest.mark.parametrize("take_off", [(0, 0), (0.5, 0.2)])
@pytest.mark.parametrize("scores", ["accuracy", "F1, clustered"])
def test_the_simulated_gap_is_the_stated_one(scores, take_off):
    scenario, random = Scenario("both", scores, 10, take_off), np.random.default_rng(0)
    ability = scenario.ability_for(4)
    assert np.mean([scenario.draw(ability, random)[0].mean() for _ in range(400)]) == pytest.approx(
        4, abs=0.2
    )


@pytest.mark.parametrize("seeds", [3, 10])
def test_the_detectable_difference_is_found_four_times_in_five(seeds):
    random, size = np.random.default_rng(0), 50
    gap = Estimate(0, seeds, size, 1, 4 / size).detectable()
    studies = (gap + random.normal(size=(seeds, 1)) + random.normal(0, 2, size) for _ in range(1500))
    power = np.mean([estimate(scores, np.arange(size)).p_different < 0.05 for scores in studies])
    assert power == pytest.approx(0.8, abs=0.05)


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize(
    ("question", "word"),
    [
        (Question(known(5, 0.5), 1), "better"),
        (Question(known(-5, 0.5), 1), "worse"),
        (Question(known(-5, 0.5), 1, higher_is_better=False), "better"),
        (Question(known(0.5, 0.01), 1), "equivalent"),
        (Question(known(0, 0), 0), "equivalent"),
        (Question(known(2, 0), 1), "better"),
        (Question(known(0.5, 1), 1), "unresolved"),
        (Question(known(50, 0, seeds=1), 1), "no verdict"),
    ],
)
def test_verdicts(question, word):
    assert judge([question])[0].outcome == word


def test_a_table_corrects_for_its_questions_and_not_for_its_withheld_rows():
    marginal, null = Question(known(3, 1), 0.1), Question(known(0, 1), 0.1)
    assert judge([marginal, Verdict(NO_VERDICT)])[0].outcome == "better"
    corrected = judge([marginal, null])[0]
    assert corrected.outcome == "unresolved"
    assert corrected.reason.startswith("better only before correction")


def test_the_seeds_that_would_settle_it_are_the_fewest_that_do():
    needed = seeds_to_settle(Question(Estimate(1, 3, 100, 4, 0), 0), 0.05)
    assert needed == next(n for n in range(4, 99) if stats.t.ppf(0.975, n - 1) * 2 / n**0.5 < 1)


def test_no_number_of_seeds_makes_up_for_few_examples():
    (verdict,) = judge([Question(Estimate(0.5, 3, 100, 1, example_variance=1), 1)])
    assert "evaluation set is too small" in verdict.reason


@pytest.mark.parametrize(
    ("means", "error", "expected"),
    [
        ([12.0, 34.5, 11.2], 0.6, True),
        ([60, 81, 80, 61, 82], 0.8, True),
        ([12.0, 34.5, 11.2], 5, False),  # so few examples could give that gap
        ([70.0, 70.01, 71.5], 0.8, False),
        ([40, 50, 62], 0.5, False),  # far apart, but evenly
        ([12.0, 34.5], 0.6, False),
        ([12.0, 34.5, 11.2], 0, False),
    ],
)
def test_two_kinds_of_seed(means, error, expected):
    assert is_bimodal(means, error) is expected


def test_the_error_over_examples_ignores_how_far_apart_the_seeds_are():
    run = np.random.default_rng(0).normal(size=50)
    assert error_over_examples(np.stack([run, run + 30]), np.arange(50)) == pytest.approx(stats.sem(run))


def test_two_kinds_are_seldom_seen_in_noise_and_mostly_where_they_are():
    assert Scenario("seeds", "accuracy", 3).bimodal_rate(500) < 3
    assert Scenario("both", "accuracy", 3, take_off=(0.5, 0)).bimodal_rate(500) > 60  # 75 show both kinds
