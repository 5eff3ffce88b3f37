"""The cost J of the linear models, as a function for ``gradient_descent``."""

from typing import Any

import numpy as np
from scipy import sparse, special

from steepest.core.errors import SteepestError
from steepest.core.threads import row_blocks
from steepest.core.validation import check_number
from steepest.linear.descent import Descent, gradient_descent
from steepest.linear.design import design_of


class LinearCost:
    """J = (1/m) Σ loss + (λ/2m) Σ w², of parameters (outputs, n + 1) with the intercept last.

    ``targets`` are (m, outputs). ``loss`` is "squared", "logistic" or "softmax". With weights, m
    is their sum.
    """

    def __init__(
        self,
        X: Any,
        targets: np.ndarray,
        weights: np.ndarray | None,
        loss: str,
        penalty: float,
        fit_intercept: bool,
    ) -> None:
        self.X, self.targets, self.loss, self.fit_intercept = X, targets, loss, fit_intercept
        self.columns = design_of(X, False, None).moments(weights, diagonal=True)
        self.weights = np.ones((len(targets), 1)) if weights is None else weights[:, None]
        self.weights = self.weights / self.weights.mean()
        self.penalty = penalty / self.columns.weight
        self.start = np.zeros((targets.shape[1], X.shape[1] + 1))

    def __call__(self, parameters: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        X, y, weights = self.X, self.targets, self.weights
        if len(rows) < len(y):
            X, y, weights = X[rows], y[rows], weights[rows]
        w, b = parameters[:, :-1], parameters[:, -1]
        scores = X @ w.T + b
        if self.loss == "squared":
            predictions, losses = scores, 0.5 * (scores - y) ** 2
        elif self.loss == "logistic":
            predictions, losses = special.expit(scores), np.logaddexp(0, scores) - y * scores
        else:
            logs = special.log_softmax(scores, axis=1)
            predictions, losses = np.exp(logs), -y * logs
        errors = weights * (predictions - y) / len(y)
        gradient = np.empty_like(parameters)
        gradient[:, :-1] = (X.T @ errors).T + self.penalty * w
        gradient[:, -1] = errors.sum(axis=0) * self.fit_intercept
        return (weights * losses).sum() / len(y) + self.penalty / 2 * np.vdot(w, w), gradient


def descend(cost: LinearCost, model: Any, tol: float) -> Descent:
    """Descend from zero with the settings of the estimator ``model``."""
    options = {
        "method": model.solver,
        "max_iter": model.max_iter,
        "n_rows": len(cost.targets),
        "batch_size": model.batch_size,
        "random_state": model.random_state,
    }
    if not isinstance(model.learning_rate, str):
        return gradient_descent(cost, cost.start, model.learning_rate, tol=tol, **options)
    if model.learning_rate != "auto":
        raise SteepestError(
            f"learning_rate must be a number or 'auto'; got {model.learning_rate!r}."
        )
    check_number("batch_size", model.batch_size, 1, whole=True)
    scaled = _Standardised(cost)
    rate = scaled.safe_rate(model.solver, model.batch_size)
    run = gradient_descent(scaled, cost.start, rate, tol=tol, anneal=True, **options)
    path = None if run.path is None else scaled.restore(run.path)
    return Descent(scaled.restore(run.x), run.costs * scaled.unit**2, path, rate, run.status)


class _Standardised:
    """The same cost, in the parameters that z-scored features and targets would have."""

    def __init__(self, cost: LinearCost) -> None:
        self.cost = cost
        self.mean = cost.columns.mean * cost.fit_intercept
        self.curvature = {"squared": 1.0, "logistic": 0.25, "softmax": 0.5}[cost.loss]
        variance = cost.columns.about(self.mean) / cost.columns.weight
        varies = variance > (1e-11 * self.mean) ** 2
        spread = np.sqrt(variance + cost.penalty / self.curvature)
        self.scale = np.divide(1.0, spread, out=np.zeros_like(spread), where=varies)
        self.origin, self.unit = np.zeros(len(cost.start)), 1.0
        if cost.loss == "squared":
            self.origin = (cost.weights * cost.targets).mean(axis=0) * cost.fit_intercept
            self.unit = np.sqrt((cost.weights * (cost.targets - self.origin) ** 2).mean()) or 1.0

    def restore(self, parameters: np.ndarray) -> np.ndarray:
        restored = parameters * self.unit
        restored[..., :-1] *= self.scale
        restored[..., -1] += self.origin - restored[..., :-1] @ self.mean
        return restored

    def __call__(self, parameters: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.cost(self.restore(parameters), rows)
        gradient[:, :-1] = (gradient[:, :-1] - gradient[:, -1:] * self.mean) * self.scale
        return value / self.unit**2, gradient / self.unit

    def safe_rate(self, method: str, batch_size: int) -> float:
        """One over the greatest curvature, which power iteration finds; less for noisy batches."""
        cost = self.cost
        if method == "adam":
            return 0.03
        direction, largest = np.random.default_rng(0).normal(size=len(self.scale)), 1.0
        for _ in range(20):
            w = direction * self.scale
            along = (cost.X @ w - self.mean @ w) * cost.weights[:, 0] / len(cost.targets)
            direction = (cost.X.T @ along - self.mean * along.sum()) * self.scale
            largest = float(np.linalg.norm(direction))
            direction /= largest or 1.0
        # The intercept's curvature is 1, and the scaled penalty's at most 1.
        bound = max(largest + float((cost.penalty / self.curvature * self.scale**2).max()), 1.0)
        if method == "minibatch":  # The batch with the most extreme row curves more.
            bound += float((self._squared_lengths() * cost.weights[:, 0]).max()) / batch_size
        return 1 / (self.curvature * bound)

    def _squared_lengths(self) -> np.ndarray:
        X, squares = self.cost.X, self.scale**2
        if sparse.issparse(X):
            return X.power(2) @ squares - 2 * X @ (self.mean * squares) + self.mean**2 @ squares + 1
        return (
            np.concatenate(
                [(X[rows] - self.mean) ** 2 @ squares for rows in row_blocks(len(X), 4096)]
            )
            + 1
        )
