"""Choose a linear candidate's penalty: fit each fold's whole path, and take one value for all."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, special

from steepest.linear import (
    LinearRegression,
    LogisticRegression,
    elastic_net_path,
    logistic_path,
    ridge_path,
)
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.trials import PreparedFold, Trial
from steepest.models.target_encoding import target_columns

# A penalty λ is here always against the loss summed over the rows.
_L2_PENALTIES = 10.0 ** np.arange(3.5, -3.1, -0.5)
_NGRAM_PENALTIES = np.array([10, 3, 1, 0.3, 0.1, 0.03])  # For rows of length about 1.
_L1_STEPS = 12
_WEAK_PENALTY = 1e-3  # As a share of the rows' total curvature.
_MAX_LOG = 50.0


def validation_loss(
    trial: Trial, cv: CrossValidator, rows: np.ndarray, predictions: np.ndarray
) -> float:
    if trial.y is None:
        return cv.error_on(rows, predictions)
    # The metric is not for logarithms.
    return np.average((predictions - trial.y[rows]) ** 2, weights=cv.data.weights_of(rows)) ** 0.5


def tune_penalty(
    trial: Trial, cv: CrossValidator, on_folds: Callable[[Callable[[int], Any]], list[Any]]
) -> tuple[dict[str, float], np.ndarray]:
    """The learner's parameter for the best λ, and the validation predictions there."""
    data, rows, fold = cv.data, cv.rows(cv.all_folds), cv.prepare(trial, len(cv.folds) - 1)
    total_weight, power = _total_weight(fold), getattr(fold.learner, "power", 2)
    # Under a logarithm, the loss's curvature has the target's units.
    curvature = 1.0 if power in (0, 2) else np.average(fold.y, weights=fold.weights) ** (2 - power)
    penalties = _penalties(fold, curvature, bool(data.classes))

    def path(index: int) -> np.ndarray:
        own = fold if index == len(cv.folds) - 1 else cv.prepare(trial, index)
        return own.restore(_path_predictions(own, penalties, _total_weight(own), data.n_classes))

    by_penalty = np.concatenate(on_folds(path), axis=1)
    errors = np.array([validation_loss(trial, cv, rows, one) for one in by_penalty])
    # A weak λ lets nearly collinear columns take huge opposite weights, which fail on new rows in
    # which they differ. So it must win by a clear margin; in a time series, it never wins.
    weakness = np.clip(np.log10(_WEAK_PENALTY * total_weight * curvature / penalties), 0, 1)
    margin = 1e9 if cv.is_time_series else 0.03
    if _l1_ratio(fold.learner) or sparse.issparse(fold.X):
        margin = 0
    best = int(np.argmin(np.nan_to_num(errors * (1 + margin * weakness), nan=np.inf)))
    name, value = "alpha", float(f"{penalties[best]:.2g}")
    if isinstance(fold.learner, LogisticRegression):
        name, value = "C", 1 / value
    elif not isinstance(fold.learner, LinearRegression):
        value /= total_weight
    return {name: float(f"{value:.2g}")}, by_penalty[best]


def _total_weight(fold: PreparedFold) -> float:
    return len(fold.y) if fold.weights is None else fold.weights.sum()


def _l1_ratio(learner: Any) -> float:
    params = learner.get_params()
    return 1.0 if params.get("penalty") == "l1" else params.get("l1_ratio") or 0.0


def _penalties(fold: PreparedFold, curvature: float, has_classes: bool) -> np.ndarray:
    weights = np.ones(len(fold.y)) if fold.weights is None else fold.weights
    if not (l1_ratio := _l1_ratio(fold.learner)):
        # Each λ costs least squares nothing, and any other loss some passes over the rows.
        is_squared = not has_classes and not fold.learner.get_params().get("power")
        grid = _L2_PENALTIES if is_squared else _L2_PENALTIES[3:-1:2]
        grid = _NGRAM_PENALTIES if sparse.issparse(fold.X) else grid
        return grid * weights.mean() * curvature
    # Down from the λ at which the first column enters.
    targets = target_columns(fold.y)
    means = np.average(targets, 0, weights)
    gradients = (targets - means) * weights[:, None]
    if getattr(fold.learner, "power", 0):
        gradients *= curvature / means
    top = np.abs(gradients.T @ fold.X).max() / l1_ratio or 1.0
    is_wide = fold.X.shape[1] > fold.X.shape[0]
    return top * np.geomspace(0.7, 0.02 if is_wide else 0.002, _L1_STEPS)


def _path_predictions(
    fold: PreparedFold, penalties: np.ndarray, total_weight: float, n_classes: int | None
) -> np.ndarray:
    """(penalties, rows) numbers, or (penalties, rows, classes) probabilities."""
    learner, rows = fold.learner, (fold.X, fold.y)
    if isinstance(learner, LinearRegression):
        coef, intercept = ridge_path(*rows, penalties, sample_weight=fold.weights)
        return coef @ fold.X_val.T + intercept[:, None]
    options = {
        "l1_ratio": _l1_ratio(learner),
        "sample_weight": fold.weights,
        "monotonic_cst": learner.monotonic_cst,
        "tol": 1e-2,
        "max_iter": 50,
    }
    if not n_classes:
        power = getattr(learner, "power", 0)
        coef, intercept, _ = elastic_net_path(
            *rows, penalties / total_weight, power=power, **options
        )
        raw = coef @ fold.X_val.T + intercept[:, None]
        return np.exp(np.minimum(raw, np.log(fold.y.max()) + _MAX_LOG)) if power else raw
    coef, intercept, _ = logistic_path(*rows, penalties, n_classes=n_classes, **options)
    logits = np.stack([fold.X_val @ one.T for one in coef]) + intercept[:, None]
    if n_classes == 2:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=2)
    return special.softmax(logits, axis=2)
