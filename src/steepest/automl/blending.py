"""From the candidates' validation predictions, a blend's weights, bounds and calibration."""

import numpy as np
from scipy import optimize, special

from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.dataset import is_right_skewed
from steepest.model_selection.metrics import Metric
from steepest.models.blend import smooth
from steepest.models.smoothing import DISTANCES

_GREEDY_STEPS = 12
_MIN_ROWS_WITHOUT_BAGGING, _BAGS, _TIME_BLOCKS = 1000, 8, 5


def choose_weights(
    predictions: list[np.ndarray],
    y: np.ndarray,
    weights: np.ndarray | None,
    metric: Metric,
    is_time_series: bool = False,
) -> np.ndarray:
    """Each candidate's share of the blend. The first stands alone unless a blend has less error.

    Few rows would reward luck, so then the shares are averaged over Bayesian bootstraps. A time
    series, however long, holds only a few independent periods, which are reweighted whole.
    """
    if len(predictions) == 1 or (len(y) >= _MIN_ROWS_WITHOUT_BAGGING and not is_time_series):
        return _ensemble_selection(predictions, y, weights, metric)
    n_units = _TIME_BLOCKS if is_time_series else len(y)
    bags = np.random.default_rng(0).exponential(size=(_BAGS, n_units))
    bags = bags[:, np.arange(len(y)) * n_units // len(y)]
    bags *= 1 if weights is None else weights
    shares = np.mean([_ensemble_selection(predictions, y, bag, metric) for bag in bags], axis=0)
    shares[shares < min(1 / _GREEDY_STEPS, shares.max())] = 0
    return shares / shares.sum()


def forecast_weights(cv: CrossValidator, predictions: list[np.ndarray]) -> np.ndarray:
    """Weights for a series' validation rows, by which each fold and each distance counts alike.

    Otherwise the far end of one stormy fold would choose the blend.
    """
    assert cv.plan.timeline
    rows, times, weights = cv.rows(cv.all_folds), cv.plan.timeline.times, []
    power = 1 if cv.metric.quantile or cv.metric.name == "mae" else 2
    errors = np.abs(np.subtract(predictions, cv.data.y[rows])) ** power
    errors += 1e-6 * np.nanmean(errors) + 1e-100
    ends = np.cumsum([len(validation) for _, validation in cv.folds])[:-1]
    for (_, validation), own in zip(cv.folds, np.split(errors, ends, axis=1), strict=True):
        ahead = np.nan_to_num(times[validation] - np.fmin.reduce(times[validation]))
        is_within = ahead <= DISTANCES[:, None] * ahead.max()
        weights.append(1 / np.nanmedian(own @ is_within.T, axis=0) @ is_within)
    return np.concatenate(weights) * (1 if cv.data.weights is None else cv.data.weights[rows])


def _ensemble_selection(
    predictions: list[np.ndarray], y: np.ndarray, weights: np.ndarray | None, metric: Metric
) -> np.ndarray:
    """Add, step by step, whichever candidate most improves the mean of those added so far."""
    counts, total = np.zeros(len(predictions)), np.zeros_like(predictions[0])
    best_error, best_counts = np.inf, np.eye(len(predictions))[0]
    for step in range(1, _GREEDY_STEPS + 1 if len(predictions) > 1 else 1):
        errors = [metric.error(y, (total + added) / step, weights) for added in predictions]
        chosen = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
        counts[chosen] += 1
        total += predictions[chosen]
        if errors[chosen] < best_error * (1 - 2e-4):
            best_error, best_counts = errors[chosen], counts.copy()
    return best_counts / best_counts.sum()


def choose_bounds(y: np.ndarray, may_extrapolate: bool) -> np.ndarray:
    """The range of a member's predictions, since one wild value can send a line anywhere.

    It is near the targets' own range, unless the model ``may_extrapolate``. Counts and amounts
    never go below zero.
    """
    margin = np.inf if may_extrapolate else np.ptp(y) / 4
    has_many_zeros = np.mean(y == 0) > 0.02
    is_amount = y.min() >= 0 and (is_right_skewed(y) or has_many_zeros or not may_extrapolate)
    return np.array([max(y.min() - margin, 0 if is_amount else -np.inf), y.max() + margin])


def fit_calibration(
    probabilities: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Platt scaling for two classes, a temperature for more; ``None`` if it gains only noise."""
    logs, rows = np.log(smooth(probabilities)), np.arange(len(y))
    scaled = np.ones(len(y)) if weights is None else weights / weights.mean()
    is_binary = logs.shape[1] == 2

    def loss_and_gradient(calibration: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logs * calibration[0]
        logits[:, -1] += calibration[1]
        fitted = special.log_softmax(logits, axis=1)
        residuals = np.exp(fitted)
        residuals[rows, y] -= 1
        gradient = scaled @ (residuals * logs).sum(axis=1), is_binary * scaled @ residuals[:, -1]
        return -scaled @ fitted[rows, y], np.array(gradient)

    identity, bounds = np.array([1.0, 0.0]), [(0.25, 2.5), (-3, 3)]
    best = optimize.minimize(loss_and_gradient, identity, jac=True, bounds=bounds, tol=1e-6)
    # Akaike's rule: each parameter must gain a unit of log likelihood.
    return best.x if loss_and_gradient(identity)[0] - best.fun > 1 + is_binary else None
