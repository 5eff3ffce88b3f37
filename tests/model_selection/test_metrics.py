import numpy as np
import pytest
from sklearn import metrics as peer

from steepest import SteepestError
from steepest.model_selection.metrics import METRICS, cost_metric, find_metric, get_metric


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


def test_names():
    assert get_metric("neg_root_mean_squared_error", "regression").name == "rmse"
    with pytest.raises(SteepestError, match="Did you mean 'accuracy'"):
        get_metric("acuracy", "classification")
    with pytest.raises(SteepestError, match="is for regression"):
        get_metric("rmse", "classification")
    with pytest.raises(SteepestError, match="two classes"):
        get_metric("auc", "classification", 3)


def test_scikit_learns_functions_name_their_metrics():
    y, probabilities, _ = classes(3)
    expected = peer.f1_score(y, probabilities.argmax(axis=1), average="weighted")
    assert METRICS["f1_weighted"].score(y, probabilities) == pytest.approx(expected)
    assert get_metric(peer.roc_auc_score, "classification").name == "roc_auc"
    assert get_metric(peer.mean_absolute_error, "regression").name == "mae"


@pytest.mark.parametrize("name", ["rmse", "mae", "mape", "rmsle", "quantile:0.9"])
def test_no_constant_beats_the_best_constant(name):
    rng = np.random.default_rng(0)
    y, weights, metric = rng.lognormal(size=101), rng.random(101), find_metric(name)

    def error(constant):
        return metric.error(y, np.full(101, constant), weights)

    assert error(metric.best_constant(y, weights)) <= min(map(error, np.r_[y, 0:5:0.01])) + 1e-12


def test_quantile_loss_matches_scikit_learn():
    y, predictions = np.random.default_rng(0).normal(size=(2, 50))
    expected = peer.mean_pinball_loss(y, predictions, alpha=0.2)
    assert find_metric("quantile:.2").score(y, predictions) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        (METRICS["accuracy"].with_threshold(0.05), 0.9),
        (METRICS["f1"], 2 / 11),
        (cost_metric((1, 5), 1), 0.5),
        (cost_metric((1, 20), 1), 0.9),
    ],
)
def test_the_best_constant_label_depends_on_the_metric(metric, score):
    y = np.array([0] * 9 + [1])
    constant = metric.constant_from_shares(np.array([0.9, 0.1]))
    assert metric.score(y, np.tile(constant, (10, 1))) == pytest.approx(score)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie:1.2", 1.2), ("gamma", 2)])
def test_deviances_match_scikit_learn(name, power):
    y, predictions, weights = np.random.default_rng(0).exponential(3, (3, 200))
    y = y if power == 2 else y.round()
    expected = peer.mean_tweedie_deviance(y, predictions, sample_weight=weights, power=power)
    assert get_metric(name, "regression").score(y, predictions, weights) == pytest.approx(expected)
