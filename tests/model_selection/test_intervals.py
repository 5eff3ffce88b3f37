import numpy as np
import pytest
from scipy import signal, stats

from steepest.model_selection.intervals import paired_gain, score_interval
from steepest.model_selection.metrics import METRICS
from steepest.model_selection.timeline import time_blocks


def test_intervals_cover_the_truth_when_errors_come_in_groups():
    rng, mae = np.random.default_rng(0), METRICS["mae"]
    units, covered, covered_by_rows = np.repeat(np.arange(15), 10), 0, 0
    for _ in range(100):
        errors = rng.random(15)[units]
        _, low, high = score_interval(mae, np.zeros(150), errors, units=units)
        covered += low <= 0.5 <= high
        _, low, high = score_interval(mae, np.zeros(150), errors)
        covered_by_rows += low <= 0.5 <= high
    assert 89 <= covered <= 99 and covered_by_rows < 65


def test_interval_width_on_many_rows_is_the_textbook_one():
    errors = np.random.default_rng(0).random(20_000)
    _, low, high = score_interval(METRICS["mae"], np.zeros(20_000), errors)
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 20_000**0.5, rel=0.15)


def test_a_perfect_score_on_few_rows_still_has_an_interval():
    y = np.arange(30) % 2
    assert score_interval(METRICS["accuracy"], y, np.eye(2)[y]) == pytest.approx(
        (1, 0.8843, 1), abs=0.015
    )


@pytest.mark.parametrize("name", ["log_loss", "roc_auc", "f1"])
def test_a_paired_gain(name):
    rng = np.random.default_rng(0)
    said = rng.random(2000)
    y, probabilities = 1 * (rng.random(2000) < said), np.c_[1 - said, said]
    metric = METRICS[name]
    assert paired_gain(metric, y, probabilities, probabilities) == (0, 0, 0)
    gain = paired_gain(metric, y, probabilities[:, ::-1], probabilities)
    assert 0 < gain.low < gain.value < gain.high


def test_few_rows_with_a_long_tail_are_still_covered():
    rng = np.random.default_rng(0)
    errors = rng.laplace(size=(200, 25))  # The true RMSE is √2.
    intervals = [score_interval(METRICS["rmse"], one, np.zeros(25)) for one in errors]
    assert np.mean([low <= 2**0.5 <= high for _, low, high in intervals]) > 0.9


@pytest.mark.parametrize(("found", "positives"), [(0, 2), (1, 3), (5, 5), (7, 20)])
def test_recall_has_the_exact_binomial_interval(found, positives):
    y, said = (1 * (np.arange(300) < count) for count in (positives, found))
    exact = stats.binomtest(found, positives).proportion_ci()
    _, low, high = score_interval(METRICS["recall"], y, np.eye(2)[said])
    assert (low, high) == pytest.approx(tuple(exact), abs=0.04)


def test_one_well_ranked_positive_proves_little():
    said = np.linspace(0, 1, 200)
    value, low, _ = score_interval(METRICS["roc_auc"], 1 * (said == 1), np.c_[1 - said, said])
    assert value == 1 and low < 0.3


def test_log_normal_errors_are_covered():
    errors = np.random.default_rng(0).lognormal(size=(150, 200))  # The true RMSE is e.
    intervals = [score_interval(METRICS["rmse"], one, np.zeros(200)) for one in errors]
    assert np.mean([low <= np.e <= high for _, low, high in intervals]) >= 0.9


def test_errors_with_a_long_memory_get_long_blocks_and_are_covered():
    rng, period, covered = np.random.default_rng(0), np.arange(120), []
    assert len(set(time_blocks(np.arange(2000), rng.normal(size=(2000, 1))))) == 20
    for noise in rng.normal(size=(120, 220)):
        errors = signal.lfilter([1], [1, -0.9], noise)[100:] * 0.19**0.5  # Their variance is 1.
        units = time_blocks(period, errors[:, None])
        _, low, high = score_interval(METRICS["rmse"], errors, np.zeros(120), units=units)
        covered.append(0 < low <= 1 <= high)
    assert np.mean(covered) >= 0.9


def test_a_steady_share_of_unlike_groups_errors_is_a_clear_gain():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(6), 10)
    before = np.array([1, 1, 2, 3, 9, 30])[units] * rng.uniform(0.9, 1.1, 60)
    gain = paired_gain(METRICS["mae"], np.zeros(60), before, before / 2, units=units)
    assert 0 < gain.low < gain.value
