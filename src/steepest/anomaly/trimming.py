"""Keep the anomalies among the training rows from shaping the density."""

import numpy as np

from steepest.anomaly.density import weighted_squares
from steepest.core.linalg.moments import moments


class Trimmed:
    """Rows in random order, with wild values pulled in, as the oddest ``share`` and the ``usual``.

    ``of_all`` and ``of_usual`` are each feature's moments. ``fair`` and ``least`` are the narrowest
    spreads of a yes-or-no feature, alone and beside others; for other features they are 0.
    """

    def __init__(self, X: np.ndarray, share: float) -> None:
        (self.fair, self.least), self.kept = _spreads_of_answers(X), np.ones(len(X), bool)
        X = _pulled_in(X, share) if share else X
        self.of_all = self.of_usual = moments(X, diagonal=True, n_jobs=1)
        floor = np.maximum(self.fair**2, 1e-300)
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


def _spreads_of_answers(X: np.ndarray) -> np.ndarray:
    """With its own variance, an answer that a share p of the rows give would cost 1/(2p).

    With the first spread it costs log((1 - p)/p), as it should. Where the other features rule it
    out, it has no variance at all: with the second it costs log m, for once in m rows.
    """
    few, spreads = X[:64], np.zeros((2, X.shape[1]))
    maybe = ((few == few.min(axis=0)) | (few == few.max(axis=0))).all(axis=0)
    if maybe.any():
        low, high = (some := X[:, maybe]).min(axis=0), some.max(axis=0)
        gap = ((some == low) | (some == high)).all(axis=0) * (high - low)
        p = np.minimum((some == low).mean(axis=0), (some == high).mean(axis=0)).clip(max=0.499)
        spreads[0, maybe] = gap * np.sqrt((0.5 - p) / np.log(1 / p - 1))
        spreads[1, maybe] = gap / np.sqrt(2 * np.log(len(X) + 2))
    return spreads
