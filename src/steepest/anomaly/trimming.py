"""Keep the anomalies among the training rows from shaping the density."""

import numpy as np

from steepest.anomaly.density import weighted_squares
from steepest.core.moments import moments


class Trimmed:
    """Rows in random order, with wild values pulled in, as the oddest ``share`` and the ``usual``.

    ``of_all`` and ``of_usual`` are each feature's moments; ``least`` is its narrowest spread.
    """

    def __init__(self, X: np.ndarray, share: float) -> None:
        self.least, self.kept = _least_spreads(X), np.ones(len(X), bool)
        X = _pulled_in(X, share) if share else X
        self.of_all = self.of_usual = moments(X, diagonal=True, n_jobs=1)
        floor = np.maximum(self.least**2, 1e-300)
        last_kept = int(np.ceil((1 - share) * (len(X) - 1)))
        for _ in range(3 if share else 0):
            variance = self.of_usual.scatter / self.of_usual.weight
            floor = np.maximum(floor, variance / 100)
            oddness = weighted_squares(X, self.of_usual.mean, np.maximum(variance, floor) ** -0.5)
            self.kept = oddness <= np.partition(oddness, last_kept)[last_kept]
            self.of_usual = moments(X, self.kept, diagonal=True, n_jobs=1)
        self.usual, self.odd = X[self.kept], X[~self.kept]


def _pulled_in(X: np.ndarray, share: float) -> np.ndarray:
    """A typing error must not set a feature's scale."""
    ordered = X[:1000].T.astype(np.float64, order="C")
    ordered.sort()
    ends = int(share * ordered.shape[1])
    low, high = ordered[:, ends], ordered[:, -1 - ends]
    margin = np.where(high > low, 20 * (high - low), np.inf)
    pulled = np.maximum(X, low - margin, order="C")
    return np.minimum(pulled, high + margin, out=pulled)


def _least_spreads(X: np.ndarray) -> np.ndarray:
    """A yes-or-no feature has no variance where one answer is the rule. With this spread, the other
    answer costs log m, as befits what happens once in m rows. For other features it is 0.
    """
    few, spreads = X[:64], np.zeros(X.shape[1])
    maybe = ((few == few.min(axis=0)) | (few == few.max(axis=0))).all(axis=0)
    if maybe.any():
        low, high = (some := X[:, maybe]).min(axis=0), some.max(axis=0)
        spreads[maybe] = ((some == low) | (some == high)).all(axis=0) * (high - low)
    return spreads / np.sqrt(2 * np.log(len(X) + 2))
