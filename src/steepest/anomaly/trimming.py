"""Keep the anomalies among the training rows from shaping the density."""

import numpy as np

from steepest.anomaly.density import sum_squared_z_scores
from steepest.anomaly.grid import marginal_std_floor
from steepest.core.linalg.moments import moments


class TrimmedSample:
    """Winsorised rows, split into the share ``trim`` with the largest z-scores and the rest.

    ``X`` must be in random order.

    Attributes
    ----------
    rows, inliers, outliers : ndarray of shape (rows, n_features)
        The whole, and its two parts. ``is_inlier`` marks the first among the rows of ``X``.
    moments, inlier_moments : Moments
        Each feature's, over all rows and over the inliers.
    min_marginal_std : ndarray of shape (n_features,)
        A lower bound on the deviation of a feature that has one usual value; 0 for the rest.
    """

    def __init__(self, X: np.ndarray, trim: float) -> None:
        self.min_marginal_std = marginal_std_floor(X)
        self.is_inlier = np.ones(len(X), bool)
        self.rows = X = _winsorise(X, trim) if trim else X
        self.moments = self.inlier_moments = moments(X, diagonal=True, n_jobs=1)
        min_variance = np.maximum(self.min_marginal_std**2, 1e-300)
        cutoff_rank = int((1 - trim) * (len(X) - 1))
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
