"""Features that a candidate makes from the encoded table: curves for lines, means for trees."""

import math
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import PolynomialFeatures

from steepest.core.saved import IfSet
from steepest.core.validation import check_number

_MOST_TERMS = 250
_MOST_CLASS_MEANS = 8


def _indicators(y: np.ndarray) -> np.ndarray:
    """Float targets as one column; classes as a 0/1 column for each of the commonest but one."""
    if y.dtype.kind == "f":
        return y.reshape(-1, 1)
    classes, rows = np.unique(y, return_counts=True)
    commonest = classes[np.argsort(-rows, kind="stable")][:_MOST_CLASS_MEANS]
    return (y[:, None] == (commonest if len(classes) != 2 else classes[1:])).astype(np.float64)


class _Expansion(TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True  # So nobody shares a fit between different rows.
        return tags


class Curves(_Expansion):
    """Append features that let a linear model bend. The input is standardised and has no NaN.

    Parameters
    ----------
    degree : products of up to this many of the features that follow the target most closely
    knots : hinges max(0, x - t) at this many quantiles t of each feature
    landmarks : Gaussian bumps around this many of the rows, which approximate a kernel model

    They are made from values held near the training range, so only straight terms run on far.
    """

    low_: np.ndarray
    high_: np.ndarray
    multiplied_: IfSet[np.ndarray]
    hinges_: IfSet[np.ndarray]
    scales_: IfSet[np.ndarray]
    stretch_: IfSet[np.ndarray]
    centres_: IfSet[np.ndarray]
    whitening_: IfSet[np.ndarray]
    products_: IfSet[Any]

    def __init__(self, degree: int = 1, knots: int = 0, landmarks: int = 0) -> None:
        self.degree = degree
        self.knots = knots
        self.landmarks = landmarks

    def fit(self, X: np.ndarray, y: np.ndarray, categorical: Any = None) -> Self:
        check_number("degree", self.degree, 1, 20, whole=True)
        check_number("knots", self.knots, 0, 50, whole=True)
        check_number("landmarks", self.landmarks, 0, 4000, whole=True)
        self.low_, self.high_ = X.min(axis=0), X.max(axis=0)
        if (self.degree, self.knots, self.landmarks) == (1, 0, 0):
            return self
        rows = np.random.default_rng(0).permutation(len(X))[:5000]
        X, targets = X[rows], _indicators(y)[rows]
        centred, targets = X - X.mean(axis=0), targets - targets.mean(axis=0)
        spread = np.maximum(centred.std(axis=0), 1e-12)
        relevance = np.linalg.norm(centred.T @ targets, axis=1) / spread
        varied = ((self.low_ < X) & (self.high_ > X)).any(axis=0)
        ranked = np.lexsort((-relevance, ~varied))
        tails = np.abs(np.quantile(X, [0.02, 0.98], axis=0) - [self.low_, self.high_])
        # New rows overshoot a thin tail by chance. Past a hard edge, as of time, nothing is known.
        margins = np.minimum(tails, (self.high_ - self.low_) / 4) * varied

        most = len(ranked)
        while most > 1 and math.comb(most + self.degree, most) - most > _MOST_TERMS:
            most = min(most - 1, 30)
        self.multiplied_ = ranked[: most if self.degree > 1 else 0]
        if self.degree > 1:
            self.products_ = PolynomialFeatures((2, self.degree), include_bias=False)
            self.scales_ = self.products_.fit_transform(X[:, self.multiplied_]).std(axis=0)
            self.scales_ = 2 * np.where(self.scales_ > 1e-9, self.scales_, 1.0)

        bent = ranked[: min(varied.sum(), _MOST_TERMS // self.knots if self.knots else 0)]
        shares = np.arange(1, self.knots + 1) / (self.knots + 1)
        hinges = {(j, t) for j in bent for t in np.quantile(X[:, j], shares) if t > self.low_[j]}
        self.hinges_ = np.array(sorted(hinges), np.float64).reshape(-1, 2)

        if self.landmarks:
            self._place_landmarks(X, relevance)
        self.low_, self.high_ = self.low_ - margins[0], self.high_ + margins[1]
        return self

    def _place_landmarks(self, X: np.ndarray, relevance: np.ndarray) -> None:
        # Features that follow the target count for more in a distance.
        stretch = np.sqrt(relevance + relevance.mean() + 1e-12)
        self.stretch_ = stretch / max(np.sqrt(2 * (X.var(axis=0) * stretch**2).sum()), 1e-12)
        self.centres_ = X[: self.landmarks] * self.stretch_
        self.whitening_ = np.eye(len(self.centres_))
        lower = linalg.cholesky(self._bumps(X[: self.landmarks]) + 1e-4 * self.whitening_, True)
        self.whitening_ = 8 * linalg.solve_triangular(lower, self.whitening_, lower=True).T

    def _bumps(self, X: np.ndarray) -> np.ndarray:
        X = X * self.stretch_
        exponents = 2 * X @ self.centres_.T
        exponents -= (X**2).sum(axis=1, keepdims=True)
        exponents -= (self.centres_**2).sum(axis=1)
        return np.exp(exponents, out=exponents) @ self.whitening_

    def transform(self, X: np.ndarray) -> np.ndarray:
        if (self.degree, self.knots, self.landmarks) == (1, 0, 0):
            return X
        held = np.clip(X, self.low_, self.high_)
        made = [X, np.maximum(held[:, self.hinges_[:, 0].astype(int)] - self.hinges_[:, 1], 0)]
        if self.degree > 1:
            made.append(self.products_.transform(held[:, self.multiplied_]) / self.scales_)
        if self.landmarks:
            made.append(self._bumps(held))
        return np.hstack(made)


class LevelMeans(_Expansion):
    """Replace each category of more than ``most_levels`` levels by its levels' mean target, shrunk
    toward the overall mean, and their counts.

    A training row's mean comes from other rows only, so a tree cannot read its target from it.
    """

    replaced_: np.ndarray
    categorical_: np.ndarray
    tables_: list[np.ndarray]

    def __init__(self, most_levels: int = 0) -> None:
        self.most_levels = most_levels

    def fit(self, X: np.ndarray, y: np.ndarray, categorical: Any = None) -> Self:
        self.fit_transform(X, y, categorical)
        return self

    def fit_transform(self, X: np.ndarray, y: np.ndarray, categorical: Any = None) -> np.ndarray:
        check_number("most_levels", self.most_levels, 0, whole=True)
        categorical = np.zeros(X.shape[1], bool) if categorical is None else categorical
        levels = np.fmax.reduce(X, axis=0, initial=0) + 1
        categorical = categorical & (levels > 2)  # Two levels are as good as a number.
        self.replaced_ = np.flatnonzero(categorical & (levels > self.most_levels))
        self.tables_, made = [], []
        targets = _indicators(y) if len(self.replaced_) else np.empty((len(X), 0))
        mean, folds = targets.mean(axis=0), 10
        fold, residuals = np.random.default_rng(0).permutation(len(X)) % folds, targets - mean
        for column in self.replaced_:
            size = int(levels[column]) + 1  # The last stands for missing and unseen.
            codes = self._codes(X[:, column], size)
            cells = codes * folds + fold
            rows = np.bincount(cells, minlength=size * folds).reshape(size, folds)
            all_rows, table = rows.sum(axis=1, keepdims=True), []
            for residual in residuals.T:
                sums = np.bincount(cells, residual, size * folds).reshape(size, folds)
                all_sums = sums.sum(axis=1, keepdims=True)
                prior = _prior_rows(all_sums, all_rows, residual.var())
                table.append(all_sums / (all_rows + prior))
                made.append(((all_sums - sums) / (all_rows - rows + prior)).ravel()[cells])
            self.tables_.append(np.hstack(table))
        self.categorical_ = np.append(categorical, np.zeros(len(made), bool))
        # Codes run from the commonest level down, so as a number a code stands for its count.
        self.categorical_[self.replaced_] = False
        return np.column_stack([X, *made]) if made else X

    def transform(self, X: np.ndarray) -> np.ndarray:
        pairs = zip(self.replaced_, self.tables_, strict=True)
        made = [table[self._codes(X[:, column], len(table))] for column, table in pairs]
        return np.hstack([X, *made]) if made else X

    @staticmethod
    def _codes(values: np.ndarray, size: int) -> np.ndarray:
        return np.fmin(values, size - 1).astype(np.intp)


def _prior_rows(sums: np.ndarray, rows: np.ndarray, variance: float) -> float:
    """Noise variance over the variance between levels: the shrinkage of a random-effects model."""
    between = (sums**2 / np.maximum(rows, 1)).sum() - variance * (np.count_nonzero(rows) - 1)
    between /= rows.sum()
    return float(np.clip((variance - between) / max(between, 1e-3 * variance, 1e-300), 1, 1000))
