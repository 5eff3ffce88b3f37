"""What linear and logistic regression share: the scores, gradient descent and its charts."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import even_blocks
from steepest.core.linalg.projection import FEW_CELLS, project, refuse_non_finite
from steepest.core.partition_inputs import float_partitions
from steepest.core.partitions import Partitions
from steepest.core.saved import IfSet
from steepest.core.threads import map_threads, serial_blas
from steepest.core.validation import (
    check_choice,
    check_number,
    check_predict_X,
    check_sample_weight,
)
from steepest.linear.descent import METHODS
from steepest.linear.inputs import training_rows
from steepest.linear.plots import plot_contours
from steepest.linear.stepwise import LinearCost, descend
from steepest.report import Chart
from steepest.report.descent import cost_chart


class LinearModel(BaseEstimator):
    coef_: np.ndarray
    intercept_: Any
    fit_intercept: bool
    solver: str
    tol: float
    max_iter: int
    n_jobs: int | None
    _exact_solvers: ClassVar[tuple[str, ...]]  # scikit-learn's names, which all stand for "auto".
    n_features_in_: int
    n_iter_: Any
    cost_history_: IfSet[np.ndarray]
    parameter_history_: IfSet[np.ndarray | None]
    learning_rate_: IfSet[float]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def plot_cost(self) -> Chart:
        """The cost J at each step of gradient descent."""
        check_is_fitted(self)
        if not hasattr(self, "cost_history_"):
            raise SteepestError("The exact solver keeps no history. Fit with solver='gd' for one.")
        return cost_chart(self.cost_history_, self.learning_rate_)

    def plot_path(self, X: Any, y: Any, sample_weight: Any = None) -> Chart:
        """For one feature, the path of descent on the contours of J(w, b) over these rows."""
        check_is_fitted(self)
        X, y = training_rows(None, X, y, multi_output=True)
        if X.shape[1] != self.n_features_in_:
            raise SteepestError(f"X has {X.shape[1]} features; give the rows that were fitted.")
        cost, rows = self._cost(X, y, check_sample_weight(sample_weight, len(y))), np.arange(len(y))
        path = getattr(self, "parameter_history_", None)
        return plot_contours(lambda parameters: cost(parameters, rows)[0], path, ("w", "b"))

    def _cost(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        raise NotImplementedError

    def _prepare(self) -> None:
        check_choice("solver", self.solver, ("auto", *METHODS, *self._exact_solvers))
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_number("tol", self.tol, 0)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_jobs", self.n_jobs, whole=True, optional=True)
        for stale in ("cost_history_", "parameter_history_", "learning_rate_"):
            self.__dict__.pop(stale, None)

    def _partitions(self, X: Any, y: Any, sample_weight: Any) -> Partitions:
        if self.solver in METHODS:
            raise SteepestError(
                f"solver={self.solver!r} needs its rows in memory. On partitions, use 'auto'."
            )
        return float_partitions(self, X, y, sample_weight, accept_sparse="csr")

    def _descend(self, cost: LinearCost) -> tuple[np.ndarray, np.ndarray, int]:
        # Near the minimum the cost changes with the square of the parameters' error.
        run = descend(cost, self, self.tol**2)
        self.cost_history_, self.learning_rate_ = run.costs, run.learning_rate
        self.parameter_history_ = run.path if run.x.size == 2 else None
        tail = run.costs[len(run.costs) * 4 // 5 :]
        fall = tail[: len(tail) // 2 or 1].mean() - tail[len(tail) // 2 :].mean()
        if run.status == "max_iter" and (len(tail) < 2 or fall > 1e-3 * tail[-1]):
            warnings.warn(
                f"The cost was still falling after {self.max_iter} steps. "
                "Raise max_iter or learning_rate, or use solver='auto'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return run.x[:, :-1].copy(), run.x[:, -1].copy(), len(run.costs) - 1

    def _scores(self, X: Any) -> np.ndarray:
        """w·x + b in float64."""
        X = check_predict_X(self, X, accept_sparse="csr", ensure_all_finite=False)
        coef, is_dense = self.coef_, isinstance(X, np.ndarray)
        with np.errstate(invalid="ignore", over="ignore"):
            if is_dense and X.size > FEW_CELLS and (X.dtype == np.float32 or coef.size > len(X.T)):
                scores = project(
                    X, np.zeros(X.shape[1]), np.array(coef, float, ndmin=2), self.n_jobs
                )
                scores = scores.reshape(len(X), *coef.shape[:-1])
            elif is_dense and X.size > 1_000_000:
                scores = np.empty((len(X), *coef.shape[:-1]))
                blocks = even_blocks(len(X), max(750_000 // X.shape[1], len(X) // 64, 1))
                with serial_blas():
                    map_threads(
                        lambda rows: np.matmul(X[rows], coef.T, scores[rows]), blocks, self.n_jobs
                    )
            else:
                scores = X @ coef.T
        scores += self.intercept_
        return refuse_non_finite(scores)
