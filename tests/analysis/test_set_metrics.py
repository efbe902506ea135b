import dataclasses

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from analysis.stats.set_metrics import F1, MATTHEWS, PEARSON, SPEARMAN, SetMetric
from tests.tasks.set_coverage import METRICS, Scenario


def classes(count, size=300):
    random = np.random.default_rng(0)
    gold = random.integers(count, size=size)
    return gold, np.where(random.random(size) < 0.5, gold, random.integers(count, size=size))


def tied_scores(size=400):
    random = np.random.default_rng(0)
    gold = random.integers(26, size=size) / 5
    return gold, np.round(gold**1.5 + random.normal(0, 2, size), 1)


@pytest.mark.parametrize(
    ("metric", "reference", "answers"),
    [
        (MATTHEWS, metrics.matthews_corrcoef, classes(2)),
        (MATTHEWS, metrics.matthews_corrcoef, classes(4)),
        (MATTHEWS, metrics.matthews_corrcoef, classes(2, 200_000)),
        (F1, metrics.f1_score, classes(2)),
        (PEARSON, lambda *both: stats.pearsonr(*both)[0], tied_scores()),
        (SPEARMAN, lambda *both: stats.spearmanr(*both)[0], tied_scores()),
    ],
)
def test_the_examples_mean_is_the_libraries_metric(metric, reference, answers):
    assert metric.by_example(*answers).mean() == pytest.approx(100 * reference(*answers), abs=1e-6)


@pytest.mark.parametrize("metric", [PEARSON, SPEARMAN])
def test_a_closed_form_agrees_with_leaving_each_example_out(metric):
    closed = metric.by_example(*tied_scores())
    left_out = dataclasses.replace(metric, influence=None).by_example(*tied_scores())
    assert np.std(closed - left_out) < 0.03 * np.std(left_out)


@pytest.mark.parametrize("metric", [MATTHEWS, F1, PEARSON, SPEARMAN])
def test_a_constant_answer_scores_zero(metric):
    gold = classes(2)[0]
    constant = np.full(len(gold), 0.1 if metric.influence else 0)
    assert not metric.by_example(gold, constant).any()
    assert metric.by_example(gold[:1], constant[:1]).tolist() == [0]


def test_huge_answers_do_not_overflow():
    gold, given = tied_scores()
    assert PEARSON.of(gold, given * 1e300) == pytest.approx(PEARSON.of(gold, given))


@pytest.mark.parametrize("metric", METRICS)
def test_the_interval_covers_a_score_and_a_difference(metric):
    """400 studies measure coverage to a point or so, hence the wider band."""
    coverage = Scenario(metric, "examples", seeds=3, size=400).coverage(trials=400, population=150_000)
    assert ((coverage >= 92) & (coverage <= 98)).all()


def test_a_probes_measure_of_vectors_has_the_metric_and_its_spread():
    def share_of_the_first_axis(_, vectors):
        return vectors[:, 0].var() / vectors.var(0).sum()

    metric, random = SetMetric(share_of_the_first_axis, "Share", "of the variance"), np.random.default_rng(0)
    samples = random.normal(size=(2000, 400, 3)) * [2, 1, 1]
    measure = metric.measure([0] * 400, samples[0], range(400), higher_is_better=False)
    assert measure.value == pytest.approx(share_of_the_first_axis(None, samples[0]))
    spread = np.std([share_of_the_first_axis(None, sample) for sample in samples])
    assert stats.sem(measure.scores) == pytest.approx(spread, rel=0.2)
    assert (measure.title, measure.unit, measure.higher_is_better) == ("Share", "of the variance", False)
