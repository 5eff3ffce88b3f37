"""What linear and logistic regression share: raw predictions, gradient descent and its charts."""

import warnings
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from steepest.core.array_types import FloatMatrix, MatrixLike, RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.linalg.projection import project, refuse_non_finite
from steepest.core.partition_inputs import float_partitions
from steepest.core.partitions import Partitions
from steepest.core.saved import IfSet
from steepest.core.settings import UsesDefaultSettings
from steepest.core.validation import (
    check_choice,
    check_number,
    check_predict_X,
    check_sample_weight,
)
from steepest.linear.descent import DESCENT_METHODS, Descent, gradient_descent
from steepest.linear.descent_cost import LinearCost, StandardisedCost
from steepest.linear.design import check_training_data
from steepest.linear.plots import plot_contours
from steepest.report import Chart
from steepest.report.descent import cost_chart


class LinearModel(UsesDefaultSettings, BaseEstimator):
    _sklearn_solvers: ClassVar[tuple[str, ...]]  # Accepted as other names for "auto".

    fit_intercept: bool
    solver: str
    learning_rate: float | str
    tol: float
    max_iter: int
    batch_size: int
    random_state: RandomStateLike
    n_jobs: int | None

    n_features_in_: int
    coef_: np.ndarray
    intercept_: np.ndarray | float
    n_iter_: np.ndarray | int
    cost_history_: IfSet[np.ndarray]
    parameter_history_: IfSet[np.ndarray | None]
    learning_rate_: IfSet[float]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def plot_cost(self) -> Chart:
        """The cost J at each step of gradient descent."""
        check_is_fitted(self)
        if not hasattr(self, "cost_history_"):
            raise SteepestError("The exact solver keeps no history. Fit with solver='gd' for one.")
        return cost_chart(self.cost_history_, self.learning_rate_)

    def plot_path(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Chart:
        """For one feature, the path of descent on the contours of J(w, b) over these rows."""
        check_is_fitted(self)
        X, y = check_training_data(None, X, y, multi_output=True)
        if X.shape[1] != self.n_features_in_:
            raise SteepestError(f"X has {X.shape[1]} features; give the rows that were fitted.")
        cost, rows = self._cost(X, y, check_sample_weight(sample_weight, len(y))), np.arange(len(y))
        path = getattr(self, "parameter_history_", None)
        return plot_contours(lambda parameters: cost(parameters, rows)[0], path, ("w", "b"))

    def _cost(self, X: FloatMatrix, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        raise NotImplementedError

    def _start_fit(self) -> None:
        """Check the shared parameters, and drop the history of an earlier descent."""
        check_choice("solver", self.solver, ("auto", *DESCENT_METHODS, *self._sklearn_solvers))
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_number("tol", self.tol, 0)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_jobs", self.n_jobs, whole=True, optional=True)
        for stale in ("cost_history_", "parameter_history_", "learning_rate_"):
            self.__dict__.pop(stale, None)

    def _check_partitions(
        self, X: MatrixLike | Partitions, y: ArrayLike | None, sample_weight: ArrayLike | None
    ) -> Partitions:
        if self.solver in DESCENT_METHODS:
            raise SteepestError(
                f"solver={self.solver!r} needs its rows in memory. On partitions, use 'auto'."
            )
        return float_partitions(self, X, y, sample_weight, accept_sparse="csr")

    def _fit_by_descent(self, cost: LinearCost) -> tuple[np.ndarray, np.ndarray, int]:
        """The coefficients, the intercepts and the number of steps. It records the history."""
        run = self._descend(cost)
        self.cost_history_, self.learning_rate_ = run.costs, run.learning_rate
        self.parameter_history_ = run.path if run.x.size == 2 else None
        tail = run.costs[len(run.costs) * 4 // 5 :]
        decrease = tail[: len(tail) // 2 or 1].mean() - tail[len(tail) // 2 :].mean()
        if run.status == "max_iter" and (len(tail) < 2 or decrease > 1e-3 * tail[-1]):
            warnings.warn(
                f"The cost was still falling after {self.max_iter} steps. "
                "Raise max_iter or learning_rate, or use solver='auto'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return run.x[:, :-1].copy(), run.x[:, -1].copy(), len(run.costs) - 1

    def _descend(self, cost: LinearCost) -> Descent:
        descend = partial(
            gradient_descent,
            start=cost.start,
            method=self.solver,
            max_iter=self.max_iter,
            tol=self.tol**2,  # Near the minimum, the cost is quadratic in the parameters' error.
            n_rows=len(cost.targets),
            batch_size=self.batch_size,
            random_state=self.random_state,
        )
        if not isinstance(self.learning_rate, str):
            return descend(cost, learning_rate=self.learning_rate)
        if self.learning_rate != "auto":
            raise SteepestError(
                f"learning_rate must be a number or 'auto'; got {self.learning_rate!r}."
            )
        check_number("batch_size", self.batch_size, 1, whole=True)
        standardised = StandardisedCost(cost)
        rate = standardised.safe_learning_rate(self.solver, self.batch_size)
        run = descend(standardised, learning_rate=rate, anneal=True)
        return standardised.in_original_units(run)

    def _raw_predict(self, X: MatrixLike) -> np.ndarray:
        """w·x + b, in float64."""
        X = check_predict_X(self, X, accept_sparse="csr", ensure_all_finite=False)
        if isinstance(X, np.ndarray):
            coef = np.array(self.coef_, np.float64, copy=None, ndmin=2)
            scores = project(X, coef, n_jobs=self.n_jobs).reshape(len(X), *self.coef_.shape[:-1])
        else:
            scores = X @ self.coef_.T
        scores += self.intercept_
        return refuse_non_finite(scores)
