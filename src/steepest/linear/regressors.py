"""Linear regression, as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from steepest.core.array_types import FloatMatrix, MatrixLike, RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.partitions import Partition, Partitions, Rows, is_partitioned
from steepest.core.validation import (
    check_choice,
)
from steepest.linear.base import LeastSquaresModel
from steepest.linear.descent import DESCENT_METHODS
from steepest.linear.descent_cost import LinearCost
from steepest.linear.descent_model import DescentModel
from steepest.linear.least_squares import fit_ridge

# The rest of both docstrings, after the line with the default of ``alpha``.
_SHARED_DOC = """The penalty λ. The intercept is not penalised.
    fit_intercept : bool, default=True
        ``False`` keeps b at 0.
    positive : bool, default=False
        Keep every coefficient at 0 or above.
    solver : str, default="auto"
        "auto" is exact, and gives the minimum norm when several fits are equally good.
        scikit-learn's names for ``Ridge`` mean the same. "gd", "minibatch" and "adam" use
        gradient descent.
    learning_rate : float or "auto", default="auto"
        For descent. A number is used on the features as they are. "auto" descends as if
        features and target were z-scored, at a safe rate that halves whenever an epoch raises J.
    tol : float, default=1e-5
        Descent stops when J changes by less than ``tol**2``. Conjugate gradients, for large
        sparse X, stop when it changes by less than that fraction of itself.
    max_iter : int, default=1000
        For descent, the maximum number of steps or, with batches, of epochs.
    batch_size : int, default=128
        The rows in a batch, for "minibatch" and "adam".
    random_state : int, RandomState or None, default=0
        Seeds the shuffling of batches.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    n_jobs : int, default=None
        The number of threads; ``None`` is every core.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weights w. It has two dimensions if y has.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    n_iter_ : int
        The steps of descent, or 1.
    cost_history_ : ndarray of shape (n_steps + 1,)
        Only after descent: J at each step.
    parameter_history_ : ndarray or None
        Only after descent: for one feature, (w, b) at each step.
    learning_rate_ : float
        Only after descent: the rate that it started with.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame."""


@estimator_dataclass()
class LinearRegression(LeastSquaresModel, DescentModel):
    __doc__ = f"""f = w·x + b, minimising J = (1/2m) Σ(f - y)² + (λ/2m) Σw².

    Parameters
    ----------
    alpha : float, default=0.0
        {_SHARED_DOC}
    """

    alpha: float = 0.0
    _: KW_ONLY
    fit_intercept: bool = True
    positive: bool = False
    solver: str = "auto"
    learning_rate: float | str = "auto"
    tol: float = 1e-5
    max_iter: int = 1000
    batch_size: int = 128
    random_state: RandomStateLike = 0
    copy_X: bool = True
    n_jobs: int | None = None

    _sklearn_solvers = ("cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")

    def fit(
        self,
        X: MatrixLike | Partitions,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        self._start_fit()
        alphas, _ = self._penalty()
        check_choice("positive", self.positive, (True, False))
        if self.positive and self.solver in DESCENT_METHODS:
            raise SteepestError(f"solver={self.solver!r} cannot keep positive=True. Use 'auto'.")
        partitions = self._training_rows(X, y, sample_weight, multi_output=True, y_numeric=True)
        if is_partitioned(X):
            partitions = partitions.derive(_with_float_targets)
        if self.solver not in DESCENT_METHODS:
            path = fit_ridge(
                partitions,
                alphas,
                fit_intercept=self.fit_intercept,
                n_jobs=self.n_jobs,
                tol=self.tol,
                positive=self.positive,
            )
            self.coef_, self.intercept_, self.n_iter_ = path.coef[0], path.intercept[0], 1
            return self
        X, targets, weights = partitions.head
        coef, intercept, self.n_iter_ = self._fit_by_descent(self._cost(X, targets, weights))
        if targets.ndim == 1:
            coef, intercept = coef[0], intercept[0]
        self.coef_, self.intercept_ = coef, intercept
        return self

    def _cost(self, X: FloatMatrix, y: np.ndarray, weights: np.ndarray | None) -> LinearCost:
        targets = np.asarray(y, np.float64).reshape(len(y), -1)
        return LinearCost(X, targets, weights, "squared", self.alpha, self.fit_intercept)


@estimator_dataclass()
class Ridge(LinearRegression):
    __doc__ = f"""``LinearRegression`` under scikit-learn's name for it, with the default
    ``alpha=1.0``.

    Parameters
    ----------
    alpha : float, default=1.0
        {_SHARED_DOC}
    """

    alpha: float = 1.0


def _with_float_targets(partition: Partition) -> Rows:
    y = check_array(partition.y, dtype=np.float64, ensure_2d=False, input_name="y")
    return Rows(X=partition.X, y=y, weights=partition.weights)
