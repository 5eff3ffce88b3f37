"""Keep the anomalies among the training rows from shaping the density."""

import numpy as np

from steepest.anomaly.density import sum_squared_z_scores
from steepest.core.linalg.moments import moments


class TrimmedSample:
    """Winsorised rows, split into the share ``trim`` with the largest z-scores and the rest.

    ``X`` must be in random order.

    Attributes
    ----------
    inliers, outliers : ndarray of shape (rows, n_features)
        The two parts. ``is_inlier`` marks the first among the rows of ``X``.
    moments, inlier_moments : Moments
        Each feature's, over all rows and over the inliers.
    min_marginal_std, min_conditional_std : ndarray of shape (n_features,)
        Lower bounds on a binary feature's deviation, alone and given the others; 0 for the rest.
    """

    def __init__(self, X: np.ndarray, trim: float) -> None:
        self.min_marginal_std, self.min_conditional_std = _binary_std_floors(X)
        self.is_inlier = np.ones(len(X), bool)
        X = _winsorise(X, trim) if trim else X
        self.moments = self.inlier_moments = moments(X, diagonal=True, n_jobs=1)
        min_variance = np.maximum(self.min_marginal_std**2, 1e-300)
        cutoff_rank = int(np.ceil((1 - trim) * (len(X) - 1)))
        for _ in range(3 if trim else 0):
            variance = self.inlier_moments.scatter / self.inlier_moments.weight
            min_variance = np.maximum(min_variance, variance / 100)
            inverse_std = np.maximum(variance, min_variance) ** -0.5
            distances = sum_squared_z_scores(X, self.inlier_moments.mean, inverse_std)
            self.is_inlier = distances <= np.partition(distances, cutoff_rank)[cutoff_rank]
            self.inlier_moments = moments(X, self.is_inlier, diagonal=True, n_jobs=1)
        self.inliers, self.outliers = X[self.is_inlier], X[~self.is_inlier]


def _winsorise(X: np.ndarray, trim: float) -> np.ndarray:
    """Clip values far outside a feature's central range, so that a typo cannot set its scale."""
    ascending = X[:1000].T.astype(np.float64, order="C")
    ascending.sort()
    n_tail = int(trim * ascending.shape[1])
    low, high = ascending[:, n_tail], ascending[:, -1 - n_tail]
    margin = np.where(high > low, 20 * (high - low), np.inf)
    clipped = np.maximum(X, low - margin, order="C")
    return np.minimum(clipped, high + margin, out=clipped)


def _binary_std_floors(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deviations with which a Gaussian gives a binary feature about its Bernoulli likelihood.

    With the feature's own variance, a value of frequency p would lower the log density by about
    1/(2p). The first deviation makes that log((1 - p)/p). Where other features determine the
    value, its conditional variance is 0; the second makes an exception cost log m, for m rows.
    """
    marginal, conditional = np.zeros((2, X.shape[1]))
    head = X[:64]
    may_be_binary = ((head == head.min(axis=0)) | (head == head.max(axis=0))).all(axis=0)
    if may_be_binary.any():
        values = X[:, may_be_binary]
        low, high = values.min(axis=0), values.max(axis=0)
        is_low, is_high = values == low, values == high
        step = (is_low | is_high).all(axis=0) * (high - low)
        p = np.minimum(is_low.mean(axis=0), is_high.mean(axis=0)).clip(max=0.499)
        marginal[may_be_binary] = step * np.sqrt((0.5 - p) / np.log(1 / p - 1))
        conditional[may_be_binary] = step / np.sqrt(2 * np.log(len(X) + 2))
    return marginal, conditional
