import numpy as np
import pytest
from sklearn import metrics as peer

from steepest import SteepestError
from steepest.model_selection.metrics import METRICS, get_metric


def classes(count, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    probabilities = rng.multinomial(20, np.ones(count) / count, rows) + 1.0  # With ties.
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    y = (probabilities.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    return y, probabilities, rng.random(rows)


@pytest.mark.parametrize(
    ("name", "truth"),
    {
        "rmse": peer.root_mean_squared_error,
        "mse": peer.mean_squared_error,
        "mae": peer.mean_absolute_error,
        "mape": peer.mean_absolute_percentage_error,
        "rmsle": peer.root_mean_squared_log_error,
        "r2": peer.r2_score,
    }.items(),
)
def test_regression_metrics_match_scikit_learn(name, truth):
    y, noise, weights = np.random.default_rng(0).random((3, 200))
    y, predictions = 1e6 + y, 1e6 + y + noise
    expected = truth(y, predictions, sample_weight=weights)
    assert get_metric(name, "regression").score(y, predictions, weights) == pytest.approx(expected)


@pytest.mark.parametrize("count", [2, 4])
def test_classification_metrics_match_scikit_learn(count):
    y, probabilities, weights = classes(count)
    labels, average = probabilities.argmax(axis=1), "binary" if count == 2 else "macro"
    given = {"sample_weight": weights}
    expected = {
        "log_loss": peer.log_loss(y, probabilities, **given),
        "brier": peer.brier_score_loss(y, probabilities, **given),
        "accuracy": peer.accuracy_score(y, labels, **given),
        "balanced_accuracy": peer.balanced_accuracy_score(y, labels, **given),
        "f1": peer.f1_score(y, labels, average=average, **given),
        "precision": peer.precision_score(y, labels, average=average, **given),
        "recall": peer.recall_score(y, labels, average=average, **given),
    }
    if count == 2:
        expected["roc_auc"] = peer.roc_auc_score(y, probabilities[:, 1], **given)
        expected["average_precision"] = peer.average_precision_score(
            y, probabilities[:, 1], **given
        )
    scores = {name: METRICS[name].score(y, probabilities, weights) for name in expected}
    assert scores == pytest.approx(expected)


def test_threshold_and_positive_class():
    y, first = np.array([0, 0, 1, 1]), np.array([0.9, 0.3, 0.3, 0.1])
    probabilities = np.column_stack([first, 1 - first])
    precision = get_metric("precision", "classification", 2, positive=0)
    assert precision.score(y, probabilities) == 1
    assert precision.with_threshold(0.3).score(y, probabilities) == pytest.approx(2 / 3)
    assert precision.with_threshold(0.95).score(y, probabilities) == 0


def test_the_trivial_model_ignores_the_threshold():
    y = np.array([0] * 9 + [1])
    accuracy = METRICS["accuracy"].with_threshold(0.05)
    assert accuracy.trivial_score(accuracy.trivial(y), y) == pytest.approx(0.9)
    rmse = METRICS["rmse"]
    assert rmse.trivial_score(rmse.trivial(y), y) == pytest.approx(0.3)


def test_intervals_cover_the_truth_when_errors_come_in_groups():
    rng, mae = np.random.default_rng(0), METRICS["mae"]
    units, covered, covered_by_rows = np.repeat(np.arange(15), 10), 0, 0
    for _ in range(100):
        errors = rng.random(15)[units]
        _, low, high = mae.interval(np.zeros(150), errors, units=units)
        covered += low <= 0.5 <= high
        _, low, high = mae.interval(np.zeros(150), errors)
        covered_by_rows += low <= 0.5 <= high
    assert 89 <= covered <= 99 and covered_by_rows < 65


def test_interval_width_on_many_rows_is_the_textbook_one():
    errors = np.random.default_rng(0).random(20_000)
    _, low, high = METRICS["mae"].interval(np.zeros(20_000), errors)
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 20_000**0.5, rel=0.15)


def test_a_perfect_score_on_few_rows_still_has_an_interval():
    y = np.arange(30) % 2
    assert METRICS["accuracy"].interval(y, np.eye(2)[y]) == pytest.approx((1, 0.8843, 1), abs=1e-4)


@pytest.mark.parametrize("name", ["log_loss", "roc_auc", "f1"])
def test_a_paired_gain(name):
    y, probabilities, _ = classes(2, 2000)
    metric = METRICS[name]
    assert metric.gain(y, probabilities, probabilities) == (0, 0, 0)
    gain = metric.gain(y, probabilities[:, ::-1], probabilities)
    assert 0 < gain.low < gain.value < gain.high


def test_names():
    assert get_metric("neg_root_mean_squared_error", "regression").name == "rmse"
    with pytest.raises(SteepestError, match="Did you mean 'accuracy'"):
        get_metric("acuracy", "classification")
    with pytest.raises(SteepestError, match="is for regression"):
        get_metric("rmse", "classification")
    with pytest.raises(SteepestError, match="two classes"):
        get_metric("auc", "classification", 3)


def test_few_rows_with_a_long_tail_are_still_covered():
    rng = np.random.default_rng(0)
    errors = rng.laplace(size=(200, 25))  # The true RMSE is √2.
    intervals = [METRICS["rmse"].interval(one, np.zeros(25)) for one in errors]
    assert np.mean([low <= 2**0.5 <= high for _, low, high in intervals]) > 0.9


def test_scikit_learns_functions_name_their_metrics():
    y, probabilities, _ = classes(3)
    expected = peer.f1_score(y, probabilities.argmax(axis=1), average="weighted")
    assert METRICS["f1_weighted"].score(y, probabilities) == pytest.approx(expected)
    assert get_metric(peer.roc_auc_score, "classification").name == "roc_auc"
    assert get_metric(peer.mean_absolute_error, "regression").name == "mae"
