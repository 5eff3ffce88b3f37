"""The cost J of the linear models, as a function for ``gradient_descent``."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import special

from steepest.core.array_types import FloatMatrix
from steepest.core.threads import row_blocks
from steepest.linear.descent import Descent
from steepest.linear.design import make_design


class LinearCost:
    """J = (1/m) Σ loss + (λ/2m) Σ w², of parameters (outputs, n + 1) with the intercept last.

    ``targets`` are (m, outputs). With weights, m is their sum.
    """

    def __init__(
        self,
        X: FloatMatrix,
        targets: np.ndarray,
        weights: np.ndarray | None,
        loss: Literal["squared", "logistic", "softmax"],
        alpha: float,
        fit_intercept: bool,
    ) -> None:
        X = X if isinstance(X, np.ndarray) else X.tocsr()  # Batches are rows.
        self.X, self.targets, self.loss, self.fit_intercept = X, targets, loss, fit_intercept
        self.moments = make_design(X, may_shift=False, n_jobs=None).moments(weights, diagonal=True)
        self.weights = np.ones((len(targets), 1)) if weights is None else weights[:, None]
        self.weights = self.weights / self.weights.mean()
        self.alpha_per_row = alpha / self.moments.weight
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
            log_probabilities = special.log_softmax(scores, axis=1)
            predictions, losses = np.exp(log_probabilities), -y * log_probabilities
        residuals = weights * (predictions - y) / len(y)
        gradient = np.empty_like(parameters)
        gradient[:, :-1] = (X.T @ residuals).T + self.alpha_per_row * w
        gradient[:, -1] = residuals.sum(axis=0) * self.fit_intercept
        return (weights * losses).sum() / len(y) + self.alpha_per_row / 2 * np.vdot(w, w), gradient


class StandardisedCost:
    """The same cost, in the parameters that z-scored features and targets would have."""

    def __init__(self, cost: LinearCost) -> None:
        self.cost = cost
        self.mean = cost.moments.mean * cost.fit_intercept
        self.max_curvature = {"squared": 1.0, "logistic": 0.25, "softmax": 0.5}[cost.loss]
        variance = cost.moments.about(self.mean) / cost.moments.weight
        varies = variance > (1e-11 * self.mean) ** 2
        scale = np.sqrt(variance + cost.alpha_per_row / self.max_curvature)
        self.inverse_scale = np.divide(1.0, scale, out=np.zeros_like(scale), where=varies)
        self.y_mean, self.y_scale = np.zeros(len(cost.start)), 1.0
        if cost.loss == "squared":
            self.y_mean = (cost.weights * cost.targets).mean(axis=0) * cost.fit_intercept
            self.y_scale = np.sqrt((cost.weights * (cost.targets - self.y_mean) ** 2).mean()) or 1.0

    def in_original_units(self, run: Descent) -> Descent:
        return replace(
            run,
            x=self._unscale(run.x),
            costs=run.costs * self.y_scale**2,
            path=None if run.path is None else self._unscale(run.path),
        )

    def _unscale(self, parameters: np.ndarray) -> np.ndarray:
        original = parameters * self.y_scale
        original[..., :-1] *= self.inverse_scale
        original[..., -1] += self.y_mean - original[..., :-1] @ self.mean
        return original

    def __call__(self, parameters: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.cost(self._unscale(parameters), rows)
        gradient[:, :-1] = (gradient[:, :-1] - gradient[:, -1:] * self.mean) * self.inverse_scale
        return value / self.y_scale**2, gradient / self.y_scale

    def safe_learning_rate(self, method: str, batch_size: int) -> float:
        """1/L, with L a bound on the Hessian's largest eigenvalue, from power iteration."""
        cost = self.cost
        if method == "adam":
            return 0.03
        direction, eigenvalue = np.random.default_rng(0).normal(size=len(self.inverse_scale)), 1.0
        for _ in range(20):
            w = direction * self.inverse_scale
            projected = (cost.X @ w - self.mean @ w) * cost.weights[:, 0] / len(cost.targets)
            direction = (cost.X.T @ projected - self.mean * projected.sum()) * self.inverse_scale
            eigenvalue = float(np.linalg.norm(direction))
            direction /= eigenvalue or 1.0
        # The intercept's curvature is 1, and the scaled penalty's at most 1.
        penalty_curvature = cost.alpha_per_row / self.max_curvature * self.inverse_scale**2
        bound = max(eigenvalue + float(penalty_curvature.max()), 1.0)
        if method == "minibatch":  # A batch that holds the longest row has more curvature.
            bound += float((self._squared_row_norms() * cost.weights[:, 0]).max()) / batch_size
        return 1 / (self.max_curvature * bound)

    def _squared_row_norms(self) -> np.ndarray:
        """Of the standardised rows, with the intercept's 1."""
        X, squares = self.cost.X, self.inverse_scale**2
        if not isinstance(X, np.ndarray):
            cross = 2 * X @ (self.mean * squares)
            return X.power(2) @ squares - cross + self.mean**2 @ squares + 1
        norms = [(X[rows] - self.mean) ** 2 @ squares for rows in row_blocks(len(X), 4096)]
        return np.concatenate(norms) + 1
