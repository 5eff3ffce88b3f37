"""What all linear models share: their input, raw predictions and standard errors."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from steepest.core.array_types import MatrixLike
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator
from steepest.core.linalg.projection import project, refuse_non_finite
from steepest.core.losses import SQUARED
from steepest.core.partition_inputs import check_squared_features, float_partitions
from steepest.core.partitions import Partitions, is_partitioned
from steepest.core.validation import (
    agree_on,
    check_choice,
    check_loaded_shapes,
    check_monotonic,
    check_number,
    check_predict_X,
    check_sample_weight,
)
from steepest.linear.cost import Family
from steepest.linear.covariance import Information, StandardErrors
from steepest.linear.design import check_training_data
from steepest.linear.glm import SolverOptions, one_float_target
from steepest.linear.partitioned_design import PartitionedDesign


class LinearModel(Estimator):
    fit_intercept: bool
    tol: float
    max_iter: int
    n_jobs: int | None

    n_features_in_: int
    coef_: np.ndarray
    intercept_: np.ndarray | float
    n_iter_: np.ndarray | int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def standard_errors(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> StandardErrors:
        """Those of ``coef_`` and ``intercept_``, given the rows of a fit that had no penalty.

        They assume independent rows. The dispersion is Pearson's, or 1 for Poisson and logistic
        regression, and weights are inverse variances: all as in statsmodels' ``GLM``.
        """
        errors = self.contrast_errors(np.eye(np.size(self.coef_) + 1), X, y, sample_weight)
        return StandardErrors(errors[:-1], float(errors[-1]))

    def contrast_errors(
        self,
        contrasts: np.ndarray,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """As ``standard_errors``, for each row of ``contrasts`` times ``[*coef_, intercept_]``.

        With ``groups``, a number for each row of a dense X, they are cluster-robust.
        """
        check_is_fitted(self)
        if not self.is_unpenalised():
            raise SteepestError(
                "Standard errors need one target or two classes, and a fit with no penalty or "
                "constraint: alpha=0, or C=np.inf."
            )
        other = copy.copy(self)  # Reading rows records their columns.
        rows = LinearModel._training_rows(other, X, y, sample_weight)
        if not agree_on(self, other):
            raise SteepestError("X must have the columns of the fit.")
        check_squared_features(rows, "A standard error")
        data = PartitionedDesign(self._numeric_targets(rows), False, self.n_jobs)
        family, parameters = self._family(), np.append(self.coef_, self.intercept_)
        information = Information.of(data, family, parameters, self.fit_intercept)
        if groups is None:
            return information.errors(contrasts)
        if not (
            data.in_memory and isinstance(rows.head.X, np.ndarray) and len(groups) == rows.rows
        ):
            raise SteepestError("groups needs a dense X in memory, and a number for each row.")
        codes = np.unique(groups, return_inverse=True)[1]
        return information.sandwich_errors(contrasts, data.in_memory, family, parameters, codes)

    def is_unpenalised(self) -> bool:
        """Whether it is a plain maximum of the likelihood, with one output."""
        is_constrained = getattr(self, "positive", False) or self._signs().any()
        is_single = np.size(self.coef_) == self.n_features_in_
        return is_single and not (self._penalty()[0].any() or is_constrained)

    def _family(self) -> Family:
        return Family(SQUARED)

    def _numeric_targets(self, rows: Partitions) -> Partitions:
        return rows.derive(one_float_target)

    def _penalty(self) -> tuple[np.ndarray, float]:
        """Its strength, as a path of one, and the share of it that is L1."""
        check_number("alpha", self.alpha, 0, 1e300)
        check_number("l1_ratio", l1_ratio := getattr(self, "l1_ratio", 0.0), 0, 1)
        return np.array([self.alpha], np.float64), float(l1_ratio)

    def _signs(self) -> np.ndarray:
        has_signs = hasattr(self, "monotonic_cst")
        return check_monotonic(self) if has_signs else np.zeros(self.n_features_in_, np.int8)

    def _start_fit(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("warm_start", getattr(self, "warm_start", False), (True, False))
        check_number("tol", self.tol, 0)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_jobs", self.n_jobs, whole=True, optional=True)

    def _training_rows(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Partitions:
        """Rows in memory are one partition. ``checks`` are those of ``check_X_y``."""
        if is_partitioned(X):
            return float_partitions(self, X, y, sample_weight, accept_sparse="csr")
        X, y = check_training_data(self, X, y, **checks)
        return Partitions.of(X, y, check_sample_weight(sample_weight, len(y)))

    def _solver_options(self, outputs: int) -> SolverOptions:
        start = None
        if self.warm_start and hasattr(self, "coef_"):
            if np.size(self.coef_) != outputs * self.n_features_in_:
                raise SteepestError("warm_start needs the columns and outputs of the earlier fit.")
            start = np.column_stack(
                [np.reshape(self.coef_, (outputs, -1)), np.ravel(self.intercept_)]
            )
        return SolverOptions(
            fit_intercept=self.fit_intercept,
            tol=self.tol,
            max_iter=self.max_iter,
            n_jobs=self.n_jobs,
            signs=self._signs(),
            start=start,
            verbose=getattr(self, "verbose", 0) > 0,
        )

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


class LeastSquaresModel(RegressorMixin, LinearModel):
    """One that predicts w·x + b itself, for one target or several."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @by_partition
    def predict(self, X: MatrixLike) -> np.ndarray:
        return self._raw_predict(X)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R²."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return r2_score(y, predictions, sample_weight=weights)

    def _check_loaded(self) -> None:
        if hasattr(self, "coef_"):
            n_targets = self.coef_.shape[:1] if self.coef_.ndim > 1 else ()
            check_loaded_shapes(self, coef_=(*n_targets, self.n_features_in_))
