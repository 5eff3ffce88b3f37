"""Basis expansion: polynomial, hinge and radial features, with which a linear model can bend."""

import functools
import itertools
import math
from typing import Self

import numpy as np
from scipy import linalg

from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator
from steepest.core.validation import check_number
from steepest.models.target_encoding import target_columns

MAX_TERMS = 250  # Of each kind.
_ROWS_TO_FIT = 5000


class BasisExpansion(Estimator):
    """Append non-linear features to a matrix that is standardised and has no NaN.

    They are made of values clipped near the training range, so only linear terms extrapolate.

    Parameters
    ----------
    degree : int, default=1
        Products of up to this many of the features that follow the target most closely.
    knots : int, default=0
        Hinges max(0, x - t) at this many quantiles t of each feature.
    landmarks : int, default=0
        Gaussian kernels at this many rows: Nystroem's approximation of a kernel model.
    """

    low_: np.ndarray  # The range to which each feature is clipped.
    high_: np.ndarray
    polynomial_columns_: np.ndarray
    polynomial_scales_: np.ndarray
    hinges_: np.ndarray  # (hinges, 2): a column and its knot.
    kernel_scales_: np.ndarray  # Each feature's weight in a distance.
    landmarks_: np.ndarray
    whitening_: np.ndarray  # The inverse square root of the landmarks' own kernel matrix.

    def __init__(self, degree: int = 1, knots: int = 0, landmarks: int = 0) -> None:
        self.degree = degree
        self.knots = knots
        self.landmarks = landmarks

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self._check_parameters()
        self.polynomial_columns_, self.hinges_ = np.empty(0, np.int64), np.empty((0, 2))
        self.low_ = self.high_ = self.polynomial_scales_ = self.kernel_scales_ = np.empty(0)
        self.landmarks_ = self.whitening_ = np.empty((0, 0))
        if self.is_identity:
            return self
        self.low_, self.high_ = X.min(axis=0), X.max(axis=0)
        rows = np.random.default_rng(0).permutation(len(X))[:_ROWS_TO_FIT]
        X, targets = X[rows], target_columns(y)[rows]
        centred, targets = X - X.mean(axis=0), targets - targets.mean(axis=0)
        spread = np.maximum(centred.std(axis=0), 1e-12)
        relevance = np.linalg.norm(centred.T @ targets, axis=1) / spread
        is_continuous = ((self.low_ < X) & (self.high_ > X)).any(axis=0)
        ranked = np.lexsort((-relevance, ~is_continuous))
        if self.degree > 1:
            self._fit_polynomial(X, ranked)
        if self.knots:
            self._fit_hinges(X, ranked[: min(is_continuous.sum(), MAX_TERMS // self.knots)])
        if self.landmarks:
            self._fit_kernel(X, relevance)
        # New rows overshoot a thin tail by chance, so the range widens by the tail's length. A hard
        # edge, such as the last date, has no tail and is kept.
        tails = np.abs(np.quantile(X, [0.02, 0.98], axis=0) - [self.low_, self.high_])
        margins = np.minimum(tails, (self.high_ - self.low_) / 4) * is_continuous
        self.low_, self.high_ = self.low_ - margins[0], self.high_ + margins[1]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        if self.is_identity:
            return X
        clipped = np.clip(X, self.low_, self.high_)
        columns, knots = self.hinges_.T
        features = [X, np.maximum(clipped[:, columns.astype(int)] - knots, 0)]
        if self.degree > 1:
            features.append(self._products(clipped) / self.polynomial_scales_)
        if self.landmarks:
            features.append(self._kernel(clipped) @ self.whitening_)
        return np.hstack(features)

    @property
    def is_identity(self) -> bool:
        return (self.degree, self.knots, self.landmarks) == (1, 0, 0)

    def row_bytes(self, width: int) -> int:
        """About what a row of the new matrix takes, for ``width`` features."""
        return 0 if self.is_identity else 8 * (width + MAX_TERMS)

    def _fit_polynomial(self, X: np.ndarray, ranked: np.ndarray) -> None:
        count = len(ranked)
        while count > 1 and math.comb(count + self.degree, count) - count > MAX_TERMS:
            count = min(count - 1, 30)
        self.polynomial_columns_ = ranked[:count]
        scales = self._products(X).std(axis=0)
        self.polynomial_scales_ = 2 * np.where(scales > 1e-9, scales, 1.0)

    def _products(self, X: np.ndarray) -> np.ndarray:
        factors = np.column_stack([X[:, self.polynomial_columns_], np.ones_like(X[:, 0])])
        terms = _polynomial_terms(len(self.polynomial_columns_), self.degree)
        return functools.reduce(np.multiply, (factors.take(one, axis=1) for one in terms.T[::-1]))

    def _fit_hinges(self, X: np.ndarray, columns: np.ndarray) -> None:
        shares = np.arange(1, self.knots + 1) / (self.knots + 1)
        hinges = {(j, t) for j in columns for t in np.quantile(X[:, j], shares) if t > self.low_[j]}
        self.hinges_ = np.array(sorted(hinges), np.float64).reshape(-1, 2)

    def _fit_kernel(self, X: np.ndarray, relevance: np.ndarray) -> None:
        # Features that follow the target count for more in a distance.
        scales = np.sqrt(relevance + relevance.mean() + 1e-12)
        self.kernel_scales_ = scales / max(np.sqrt(2 * (X.var(axis=0) * scales**2).sum()), 1e-12)
        self.landmarks_ = X[: self.landmarks] * self.kernel_scales_
        identity = np.eye(len(self.landmarks_))
        lower = linalg.cholesky(self._kernel(X[: self.landmarks]) + 1e-4 * identity, lower=True)
        self.whitening_ = 8 * linalg.solve_triangular(lower, identity, lower=True).T

    def _kernel(self, X: np.ndarray) -> np.ndarray:
        """exp(-|x - landmark|²), (rows, landmarks)."""
        X = X * self.kernel_scales_
        exponents = 2 * X @ self.landmarks_.T
        exponents -= (X**2).sum(axis=1, keepdims=True)
        exponents -= (self.landmarks_**2).sum(axis=1)
        return np.exp(exponents, out=exponents)

    def _check_parameters(self) -> None:
        check_number("degree", self.degree, 1, 20, whole=True)
        check_number("knots", self.knots, 0, 50, whole=True)
        check_number("landmarks", self.landmarks, 0, 4000, whole=True)

    def _check_loaded(self) -> None:
        self._check_parameters()
        count = len(vars(self).get("polynomial_columns_", ()))
        if math.comb(count + self.degree, count) - count > MAX_TERMS:
            raise SteepestError("its polynomial has too many terms")


@functools.cache
def _polynomial_terms(n_columns: int, degree: int) -> np.ndarray:
    """(terms, degree): the columns in each product of two or more, padded with ``n_columns``."""
    return np.array(
        [
            (n_columns,) * (degree - size) + columns
            for size in range(2, degree + 1)
            for columns in itertools.combinations_with_replacement(range(n_columns), size)
        ]
    )
