"""The linear models that can also be fitted by gradient descent, and its charts."""

import warnings
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from steepest.core.array_types import FloatMatrix, MatrixLike, RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.saved import IfSet
from steepest.core.validation import (
    check_choice,
    check_number,
    check_sample_weight,
)
from steepest.linear.base import LinearModel
from steepest.linear.descent import DESCENT_METHODS, Descent, gradient_descent
from steepest.linear.descent_cost import LinearCost, StandardisedCost
from steepest.linear.design import check_training_data
from steepest.linear.plots import plot_contours
from steepest.report import Chart
from steepest.report.descent import cost_chart


class DescentModel(LinearModel):
    _sklearn_solvers: ClassVar[tuple[str, ...]]  # Accepted as other names for "auto".

    solver: str
    learning_rate: float | str
    batch_size: int
    random_state: RandomStateLike

    cost_history_: IfSet[np.ndarray]
    parameter_history_: IfSet[np.ndarray | None]
    learning_rate_: IfSet[float]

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
        super()._start_fit()
        for stale in ("cost_history_", "parameter_history_", "learning_rate_"):
            self.__dict__.pop(stale, None)

    def _training_rows(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Partitions:
        if self.solver in DESCENT_METHODS and is_partitioned(X):
            raise SteepestError(
                f"solver={self.solver!r} needs its rows in memory. On partitions, use 'auto'."
            )
        return super()._training_rows(X, y, sample_weight, **checks)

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
