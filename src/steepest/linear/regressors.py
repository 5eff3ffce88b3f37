"""Linear regression, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import (
    check_choice,
    check_number,
    check_sample_weight,
)
from steepest.linear.base import LinearModel
from steepest.linear.descent import METHODS
from steepest.linear.inputs import training_rows, with_float_targets
from steepest.linear.least_squares import fit_ridge
from steepest.linear.stepwise import LinearCost


class LinearRegression(RegressorMixin, LinearModel):
    """f = w·x + b, minimising J = (1/2m) Σ(f - y)² + (λ/2m) Σw².

    Parameters
    ----------
    alpha
        The penalty λ. The intercept is not penalised.
    fit_intercept
        ``False`` keeps b at 0.
    positive
        Keep every coefficient at 0 or above.
    solver
        "auto" is exact, and gives the least norm when several fits are equally good.
        scikit-learn's names for ``Ridge`` mean the same. "gd", "minibatch" and "adam" descend
        the gradient.
    learning_rate
        A number is used on the features as they are. "auto" descends as if features and target
        were z-scored, at a safe rate that halves whenever an epoch raises J.
    tol
        Descent stops when J changes by less than ``tol**2``; the iteration for large sparse X,
        when it changes by less than that share of itself.
    max_iter, batch_size, random_state
        Descent's most steps (or epochs of batches), the rows of a batch, and their shuffling.
    copy_X
        Has no effect: X is never changed.
    n_jobs
        Threads; ``None`` is every core.

    Attributes
    ----------
    coef_, intercept_
        (n,) and a number; for y of shape (m, k), (k, n) and (k,).
    n_iter_
        The steps of descent, or 1.
    cost_history_, parameter_history_, learning_rate_
        After gradient descent: J at each step; for one feature, (w, b) at each step; and the
        rate that it started with.
    """

    _exact_solvers = ("cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        tol: float = 1e-5,
        max_iter: int = 1000,
        batch_size: int = 128,
        random_state: Any = 0,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.solver = solver
        self.learning_rate = learning_rate
        self.tol = tol
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._prepare()
        check_number("alpha", self.alpha, 0, 1e300)
        check_choice("positive", self.positive, (True, False))
        if self.positive and self.solver in METHODS:
            raise SteepestError(f"solver={self.solver!r} cannot keep positive=True. Use 'auto'.")
        if is_partitioned(X):
            rows = self._partitions(X, y, sample_weight).derive(with_float_targets)
        else:
            X, y = training_rows(self, X, y, multi_output=True, y_numeric=True)
            rows = Partitions.of(X, y, weights := check_sample_weight(sample_weight, len(y)))
        if self.solver not in METHODS:
            penalty = np.array([self.alpha], np.float64)
            path = fit_ridge(
                rows, penalty, self.fit_intercept, self.n_jobs, self.tol, self.positive
            )
            self.coef_, self.intercept_, self.n_iter_ = path.coef[0], path.intercept[0], 1
            return self
        coef, intercept, self.n_iter_ = self._descend(self._cost(X, y, weights))
        self.coef_, self.intercept_ = (coef, intercept) if y.ndim > 1 else (coef[0], intercept[0])
        return self

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    def _cost(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        targets = np.asarray(y, np.float64).reshape(len(y), -1)
        return LinearCost(X, targets, weights, "squared", self.alpha, self.fit_intercept)


class Ridge(LinearRegression):
    """``LinearRegression`` under scikit-learn's name for it, with the default ``alpha=1.0``."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        positive: bool = False,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        tol: float = 1e-5,
        max_iter: int = 1000,
        batch_size: int = 128,
        random_state: Any = 0,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            alpha,
            fit_intercept=fit_intercept,
            positive=positive,
            solver=solver,
            learning_rate=learning_rate,
            tol=tol,
            max_iter=max_iter,
            batch_size=batch_size,
            random_state=random_state,
            copy_X=copy_X,
            n_jobs=n_jobs,
        )
