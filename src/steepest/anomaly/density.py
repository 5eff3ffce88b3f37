"""A density over the features as given: a weighted mean of the log densities of some mixtures."""

from dataclasses import dataclass

import numpy as np

from steepest.anomaly.mixture import Mixture
from steepest.anomaly.skew import Unskew
from steepest.core.threads import map_threads, row_blocks

_FARTHEST = 1e100  # In standard deviations. Squares of this are still finite.


@dataclass
class View:
    """One way to standardise the rows, and the mixtures that were fitted to the result."""

    unskew: Unskew | None
    mean: np.ndarray
    scale: np.ndarray
    mixtures: list[Mixture]
    weights: list[float]

    def standardised(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Z, and what to add to a log density of Z to get that of X."""
        with np.errstate(over="ignore"):
            X, log_jacobian = self.unskew.apply(X) if self.unskew else (X, 0.0)
            Z = np.subtract(X, self.mean, order="C")
            Z /= self.scale
        return np.clip(Z, -_FARTHEST, _FARTHEST, out=Z), log_jacobian - np.log(self.scale).sum()


def log_density(views: list[View], X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    def of_block(block: slice) -> np.ndarray:
        total = np.zeros(block.stop - block.start)
        for view in views:
            Z, correction = view.standardised(X[block])
            for mixture, weight in zip(view.mixtures, view.weights, strict=True):
                total += weight * (mixture.log_density(Z) + correction)
        return total

    return np.concatenate(map_threads(of_block, row_blocks(len(X), 1000), n_jobs))


def blame(views: list[View], X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    def of_block(block: slice) -> np.ndarray:
        total = np.zeros(X[block].shape)
        for view in views:
            Z = view.standardised(X[block])[0]
            for mixture, weight in zip(view.mixtures, view.weights, strict=True):
                total += weight * mixture.blame(Z)
        return total

    return np.concatenate(map_threads(of_block, row_blocks(len(X), 1000), n_jobs))
