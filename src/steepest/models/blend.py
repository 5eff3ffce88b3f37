"""The model that the search gives: a weighted mean of candidates, with calibrated probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from steepest.model_selection.metrics import Metric
from steepest.models.pipeline import TablePipeline, outputs

_STEPS = 12
_FEW_ROWS, _STRETCHES = 1000, 5
# No probability is stated below this: nothing in a finite table is that certain.
_FLOOR = 1e-6


@dataclass(frozen=True)
class LogScale:
    """A skewed target learned as its logarithm."""

    offset: float
    highest: float  # A linear model can run away on a strange row, and exp would magnify that.
    factor: float = 1.0  # The mean lies above the exponential of the mean logarithm.

    def forward(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(y, 0) + self.offset)

    def back(self, logs: np.ndarray) -> np.ndarray:
        return self.factor * np.exp(np.minimum(logs, self.highest)) - self.offset


@dataclass
class Member:
    pipeline: TablePipeline
    weight: float
    scale: LogScale | None = None


@dataclass
class Blend:
    members: list[Member]
    n_classes: int | None
    calibration: np.ndarray | None = None  # See ``recalibrated``.
    limits: np.ndarray | None = None  # The least and the most that a member may predict.

    def predict(self, frame: pl.DataFrame) -> np.ndarray:
        total: Any = 0.0
        for member in self.members:
            pipeline = member.pipeline
            found = outputs(pipeline.learner, pipeline.matrix(frame), self.n_classes)
            found = member.scale.back(found) if member.scale else found
            total = total + member.weight * self.within_limits(found)
        return total

    def within_limits(self, found: np.ndarray) -> np.ndarray:
        return found if self.limits is None else found.clip(*self.limits)

    def predict_proba(self, frame: pl.DataFrame) -> np.ndarray:
        return recalibrated(self.predict(frame), self.calibration)


def has_long_right_tail(y: np.ndarray) -> bool:
    return bool(y.min() >= 0 and np.mean((y - y.mean()) ** 3) > y.std() ** 3)


def choose_limits(y: np.ndarray, may_run_on: bool) -> np.ndarray:
    """One wild value in a column can send a linear member anywhere. Unless it has earned the right
    to run on, it stays near the targets that it has seen. Counts and amounts are never negative.
    """
    reach = np.inf if may_run_on else np.ptp(y) / 4
    is_amount = has_long_right_tail(y) or (y.min() == 0 and np.mean(y == 0) > 0.02)
    is_amount |= y.min() >= 0 and not may_run_on
    return np.array([max(y.min() - reach, 0 if is_amount else -np.inf), y.max() + reach])


def floored(probabilities: np.ndarray) -> np.ndarray:
    return probabilities * (1 - _FLOOR * probabilities.shape[1]) + _FLOOR


def recalibrated(probabilities: np.ndarray, calibration: np.ndarray | None) -> np.ndarray:
    """Softmax of the log probabilities times a sharpness, with a shift for the last class."""
    if calibration is None:
        return floored(probabilities)
    logits = np.log(floored(probabilities)) * calibration[0]
    logits[:, -1] += calibration[1]
    return floored(special.softmax(logits, axis=1))


def fit_calibration(probabilities: np.ndarray, y: np.ndarray, weights: Any) -> np.ndarray | None:
    """Platt scaling for two classes, a temperature for more; ``None`` if it gains only noise."""
    from scipy import optimize  # Prediction needs this module, but not that one.

    logs, rows = np.log(floored(probabilities)), np.arange(len(y))
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    is_binary = logs.shape[1] == 2

    def cost(change: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logs * change[0]
        logits[:, -1] += change[1]
        fitted = special.log_softmax(logits, axis=1)
        residuals = np.exp(fitted)
        residuals[rows, y] -= 1
        slopes = weights @ (residuals * logs).sum(axis=1), is_binary * weights @ residuals[:, -1]
        return -weights @ fitted[rows, y], np.array(slopes)

    unchanged = np.array([1.0, 0.0])
    found = optimize.minimize(cost, unchanged, jac=True, bounds=[(0.25, 2.5), (-3, 3)], tol=1e-6)
    # Akaike's rule: each parameter must gain a unit of log likelihood.
    return found.x if cost(unchanged)[0] - found.fun > 1 + is_binary else None


def choose_weights(
    predictions: list[np.ndarray],
    y: np.ndarray,
    weights: Any,
    metric: Metric,
    in_time: bool = False,
) -> np.ndarray:
    """Each candidate's share of the blend. The best stands alone unless a blend has less error.

    Few rows would reward luck, so then the shares are averaged over resamples of the rows. A time
    series, however long, holds only a few stretches that differ, and these are resampled whole.
    """
    if len(predictions) == 1 or (len(y) >= _FEW_ROWS and not in_time):
        return _greedy_weights(predictions, y, weights, metric)
    units = _STRETCHES if in_time else len(y)
    resamples = np.random.default_rng(0).exponential(size=(8, units))
    resamples = resamples[:, np.arange(len(y)) * units // len(y)]
    resamples *= 1 if weights is None else weights
    shares = np.mean([_greedy_weights(predictions, y, each, metric) for each in resamples], axis=0)
    shares[shares < min(1 / _STEPS, shares.max())] = 0
    return shares / shares.sum()


def _greedy_weights(
    predictions: list[np.ndarray], y: np.ndarray, weights: Any, metric: Metric
) -> np.ndarray:
    """Add, step by step, whichever candidate most improves the mean of those added so far."""
    counts, total = np.zeros(len(predictions)), np.zeros_like(predictions[0])
    best_error, best_counts = np.inf, np.eye(len(predictions))[0]
    for step in range(1, _STEPS + 1 if len(predictions) > 1 else 1):
        errors = [metric.error(y, (total + found) / step, weights) for found in predictions]
        chosen = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
        counts[chosen] += 1
        total += predictions[chosen]
        if errors[chosen] < best_error * (1 - 2e-4):
            best_error, best_counts = errors[chosen], counts.copy()
    return best_counts / best_counts.sum()
