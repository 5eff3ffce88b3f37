"""Target encoding: a category's levels as their mean targets, for trees."""

import functools

import numpy as np

from steepest.core.estimator import Estimator
from steepest.core.validation import check_number

_MAX_CLASSES_ENCODED = 8
N_FOLDS = 10


class TargetEncoder(Estimator):
    """Append each category's mean target by level, shrunk toward the overall mean.

    The training rows are cross-fitted: a row's mean comes from other rows only, so that a tree
    cannot read the row's own target from it.

    Parameters
    ----------
    most_levels : int, default=0
        A category with no more levels than this is left to the learner.
    """

    columns_: np.ndarray  # Those that are encoded.
    encodings_: list[np.ndarray]  # Each is (levels + 1, targets). The last row: missing or unseen.
    categorical_: np.ndarray  # Whether each output feature is still a category.

    def __init__(self, most_levels: int = 0) -> None:
        self.most_levels = most_levels

    def fit_transform(
        self,
        X: np.ndarray,
        y: np.ndarray,
        categorical: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """``categorical`` marks the columns of ``X`` that hold level codes."""
        check_number("most_levels", self.most_levels, 0, whole=True)
        n_levels = np.fmax.reduce(X, axis=0, initial=0) + 1
        categorical = categorical & (n_levels > 2)  # Two levels are as good as a number.
        self.columns_ = np.flatnonzero(categorical & (n_levels > self.most_levels))
        targets = target_columns(y) if len(self.columns_) else np.empty((len(X), 0))
        weights = np.ones(len(X)) if weights is None else weights / np.mean(weights)
        residuals = targets - weights @ targets / len(X)
        fold = np.random.default_rng(0).permutation(len(X)) % N_FOLDS
        self.encodings_, features = [], []
        self.__dict__.pop("_stacked_encodings", None)
        for column in self.columns_:
            size = int(n_levels[column]) + 1
            cells = _codes(X[:, column], size) * N_FOLDS + fold  # A cell is a level in one fold.
            fold_counts = np.bincount(cells, weights, size * N_FOLDS).reshape(size, N_FOLDS)
            counts, means = fold_counts.sum(axis=1, keepdims=True), []
            for residual in residuals.T:
                weighted = weights * residual
                fold_sums = np.bincount(cells, weighted, size * N_FOLDS).reshape(size, N_FOLDS)
                sums = fold_sums.sum(axis=1, keepdims=True)
                smoothing = _smoothing(sums, counts, weighted @ residual / len(X))
                means.append(sums / (counts + smoothing))
                out_of_fold = (sums - fold_sums) / (counts - fold_counts + smoothing)
                features.append(out_of_fold.ravel()[cells])
            self.encodings_.append(np.hstack(means))
        self.categorical_ = np.append(categorical, np.zeros(len(features), bool))
        # Codes run from the commonest level down, so as a number a code is a frequency encoding.
        self.categorical_[self.columns_] = False
        return np.column_stack([X, *features]) if features else X

    def transform(self, X: np.ndarray) -> np.ndarray:
        if not len(self.columns_):
            return X
        means, sizes, starts = self._stacked_encodings
        features = means[_codes(X[:, self.columns_], sizes) + starts]
        return np.hstack([X, features.reshape(len(X), len(sizes) * means.shape[1])])

    def row_bytes(self, width: int) -> int:
        """Its few columns are not counted."""
        return 0

    @functools.cached_property
    def _stacked_encodings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One table for all columns, since a look-up for each would be most of one row's time."""
        sizes = np.array([len(means) for means in self.encodings_])
        return np.vstack(self.encodings_), sizes, sizes.cumsum() - sizes


def target_columns(y: np.ndarray) -> np.ndarray:
    """Numbers as one column; classes as an indicator for each of the commonest, or one for two."""
    if y.dtype.kind == "f":
        return y.reshape(-1, 1)
    classes, counts = np.unique(y, return_counts=True)
    commonest = classes[np.argsort(-counts, kind="stable")][:_MAX_CLASSES_ENCODED]
    return (y[:, None] == (commonest if len(classes) != 2 else classes[1:])).astype(np.float64)


def _codes(values: np.ndarray, size: int | np.ndarray) -> np.ndarray:
    return np.fmin(values, size - 1).astype(np.intp)


def _smoothing(sums: np.ndarray, counts: np.ndarray, variance: float) -> float:
    """The prior's weight in rows: variance within levels over that between (empirical Bayes)."""
    between = (sums**2 / np.where(counts > 0, counts, 1)).sum() - variance * (
        np.count_nonzero(counts) - 1
    )
    between /= counts.sum()
    return float(np.clip((variance - between) / max(between, 1e-3 * variance, 1e-300), 1, 1000))
