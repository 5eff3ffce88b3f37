"""A density over the features as given: a weighted mean of the log densities of some mixtures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest.anomaly.mixture import Mixture
from steepest.anomaly.skew import Unskew
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.moments import MatrixView
from steepest.core.threads import map_threads, row_blocks, serial_blas

_FARTHEST = 1e100  # In standard deviations. Squares of this are still finite.
_BLOCK_CELLS = 2**16


@dataclass
class View:
    """One way to standardise the rows, and the mixtures that were fitted to the result."""

    unskew: Unskew | None
    mean: np.ndarray
    scale: np.ndarray
    mixtures: list[Mixture]
    weights: list[float]

    def add(self, mixture: Mixture, weight: float = 1.0) -> None:
        self.mixtures.append(mixture)
        self.weights.append(weight)

    def standardised(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Z, and what to add to a log density of Z to get that of X."""
        with np.errstate(over="ignore"):
            X, log_jacobian = self.unskew.apply(X) if self.unskew else (X, 0.0)
            Z = X - self.mean
            Z *= 1 / self.scale
        return Z.clip(-_FARTHEST, _FARTHEST, out=Z), log_jacobian - np.log(self.scale).sum()


def log_density(views: list[View], X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    view, first = views[0], views[0].mixtures[0]
    if len(view.mixtures) == 1 and first.whiteners.ndim == 1 and view.unskew is None:
        # The per-feature model alone needs one pass over X, and no copy.
        squares = np.minimum(weighted_squares(X, view.mean, 1 / view.scale), _FARTHEST**2)
        return -0.5 * squares - np.log(np.sqrt(2 * np.pi) * view.scale).sum()
    return _mean_over_members(
        lambda mixture, Z, correction: mixture.log_density(Z) + correction, views, X, n_jobs
    )


def blame(views: list[View], X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    return _mean_over_members(lambda mixture, Z, _: mixture.blame(Z), views, X, n_jobs)


def _mean_over_members(
    measure: Callable[[Mixture, np.ndarray, np.ndarray], np.ndarray],
    views: list[View],
    X: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    def of_block(block: slice) -> np.ndarray:
        total: Any = 0.0
        rows = np.asfortranarray(X[block], np.float64)  # So that every loop runs along the rows.
        for view in views:
            Z, correction = view.standardised(rows)
            for mixture, weight in zip(view.mixtures, view.weights, strict=True):
                total += weight * measure(mixture, Z, correction)
        return total

    if len(X) == 1:  # BLAS uses no threads for it, and limiting them takes longer than the row.
        return of_block(slice(None))
    blocks = row_blocks(len(X), min(max(_BLOCK_CELLS // X.shape[1], 128), 2048))
    with serial_blas():
        return np.concatenate(map_threads(of_block, blocks, n_jobs))


def weighted_squares(X: np.ndarray, mean: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Σ ((x - mean) · factor)² for each row."""
    sums = np.zeros(len(X))
    _add_squares(*MatrixView.of(X), np.array([mean, factors], np.float64), sums)
    return sums


@kernel(reorder=True, allocates=False)
def _add_squares(
    values: np.ndarray, stride: int, by_rows: bool, by_feature: np.ndarray, sums: np.ndarray
) -> None:
    mean, factors = by_feature[0], by_feature[1]
    for i in range(len(sums) if by_rows else 0):
        row, total = values[i * stride :], 0.0
        for f in range(len(mean)):
            z = (row[f] - mean[f]) * factors[f]
            total += z * z
        sums[i] = total
    for f in range(0 if by_rows else len(mean)):
        column, centre, factor = values[f * stride :], mean[f], factors[f]
        for i in range(len(sums)):
            z = (column[i] - centre) * factor
            sums[i] += z * z
