"""A kernel density: log p(z) falls with the distances from z to its nearest training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from steepest.anomaly.grid import conditional_std_floor
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.nearest import ItemIndex

_N_NEAREST = 8
_N_LOCAL = 5  # The neighbours whose differences from a row show the local covariance.
_MAX_LOCAL_ROWS = 1000
_MAX_WHITENED_FEATURES = 256
_RIDGE, _MIN_VARIANCE = 0.15, 1e-3
_TRUSTED_SHARE, _MAX_PENALTY = 0.6, 0.8  # The second is in distances to the fifth neighbour.
_MIN_SCALE = 0.5  # Of whitened distances, for a table in which most rows have copies.
_MAX_COORDINATE = 1e12  # The search is in float32, where its square is still finite.
_COPY_TOLERANCE = 1e-6  # Relative. The rows are rounded to float32.


@dataclass(kw_only=True)
class NeighbourDensity:
    """log p(z) = -mean(d_i / bandwidth_i) over the eight nearest of m rows, up to a constant.

    The distance d is measured after ``whitening``, which stretches the directions in which
    neighbours hardly differ. A row's ``penalty`` is one more coordinate, in which every z is 0. It
    moves a doubtful row away, so that anomalies among the rows do not vouch for others like them.
    """

    whitening: NDArray[np.float64]  # (n, n) for n features, or (n,) if it is diagonal.
    rows: NDArray[np.float32]  # (m, n), whitened.
    penalty: NDArray[np.float64]  # (m,)
    bandwidth: NDArray[np.float64]  # (m,)

    @classmethod
    def fit(cls, Z: np.ndarray, pilot: np.ndarray, weight: float, n_jobs: int | None) -> Self:
        """``pilot`` is another model's log density of each row of ``Z``, which is in random order.

        It tells which rows are doubtful. The new log density gets ``weight`` times its spread.
        """
        local = Z[:_MAX_LOCAL_ROWS]
        nearest = ItemIndex(Z, metric="distance").best(local, _N_LOCAL + 1, n_jobs=n_jobs).items
        whitening = _local_whitening(local[:, None] - Z[nearest], conditional_std_floor(Z))
        white = _whiten(Z, whitening)
        reach = np.linalg.norm(white[: len(local)] - white[nearest[:, -1]], axis=1)
        # The rounding gives equal rows equal ranks.
        rounded = (pilot - np.median(pilot)).round(6)
        share_above = 1 - np.sort(rounded).searchsorted(rounded, side="right") / len(Z)
        doubt = ((share_above - _TRUSTED_SHARE) / (1 - _TRUSTED_SHARE)).clip(0) ** 2
        density = cls(
            whitening=whitening,
            rows=white.astype(np.float32, order="C"),
            penalty=_MAX_PENALTY * np.quantile(reach, 0.9) * doubt,
            bandwidth=np.ones(len(Z)),
        )
        # Sparse regions get wider kernels, by the square root only: they may hold anomalies.
        nearest, distances, shares = density._nearest(white, n_jobs)
        radius = (shares * distances).sum(axis=1)
        density.bandwidth = np.sqrt(radius + 0.3 * max(float(np.median(radius)), _MIN_SCALE))
        scores = (shares * distances / density.bandwidth[nearest]).sum(axis=1)
        density.bandwidth *= max(_spread(scores), _MIN_SCALE) / (weight * max(_spread(pilot), 1.0))
        return density

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex(np.column_stack([self.rows, self.penalty]), metric="distance")

    def log_density(self, Z: np.ndarray) -> np.ndarray:
        nearest, distances, shares = self._nearest(_whiten(Z, self.whitening))
        return -(shares * distances / self.bandwidth[nearest]).sum(axis=1)

    def feature_contributions(self, Z: np.ndarray) -> np.ndarray:
        """Each feature's term of d = r'WW'r / d, where r is z less a nearest row."""
        W, white = self.whitening, _whiten(Z, self.whitening)
        nearest, distances, shares = self._nearest(white)
        differences = white[:, None] - self.rows[nearest]
        if W.ndim == 1:
            terms = differences**2
        else:
            terms = (differences @ np.linalg.inv(W)) * (differences @ W.T)
        weights = shares / np.maximum(distances, 1e-3) / self.bandwidth[nearest]
        return np.einsum("ikf,ik->if", terms, weights)

    def _nearest(
        self, white: np.ndarray, n_jobs: int | None = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest rows, their distances, and their shares in the mean: each (rows, k).

        One exact copy has no share, so that a training row scores as it would if it were new.
        """
        queries = np.zeros((len(white), white.shape[1] + 1))
        white.clip(-_MAX_COORDINATE, _MAX_COORDINATE, out=queries[:, :-1])
        nearest = self._index.best(queries, _N_NEAREST + 1, n_jobs=n_jobs).items
        squares = np.zeros(nearest.shape)  # The search's own are too coarse to tell a copy.
        _squared_distances(queries, self.rows, nearest, squares)
        is_skipped = squares <= _COPY_TOLERANCE**2 * (1 + np.sum(queries**2, axis=1)[:, None])
        is_skipped[:, -1] = True
        shares = np.full(nearest.shape, 1 / max(nearest.shape[1] - 1, 1))
        shares[np.arange(len(white)), is_skipped.argmax(axis=1)] = 0
        return nearest, np.sqrt(squares + self.penalty[nearest] ** 2), shares

    def _check_loaded(self) -> None:
        if self.rows.ndim != 2 or not self.rows.size:
            raise SteepestError("its neighbours are not a matrix")
        m, n = self.rows.shape
        has_rows = self.penalty.shape == self.bandwidth.shape == (m,)
        if not has_rows or self.whitening.shape not in ((n,), (n, n)):
            raise SteepestError("the shapes of its neighbours' arrays do not agree")
        arrays = (self.whitening, self.rows, self.penalty, self.bandwidth)
        is_in_range = all((np.abs(array) < _MAX_COORDINATE).all() for array in arrays)
        if not (is_in_range and (self.bandwidth > 0).all()):
            raise SteepestError("its neighbours are out of range")


def _local_whitening(differences: np.ndarray, min_std: np.ndarray) -> np.ndarray:
    """W with W W' = Σ⁻¹, for the ridged covariance Σ of differences (rows, neighbours, n)."""
    n_features = differences.shape[2]
    differences = differences.reshape(-1, n_features).clip(-6, 6)
    variances = np.einsum("ij,ij->j", differences, differences) / len(differences)
    ridge = _RIDGE * variances.mean() + _MIN_VARIANCE + min_std**2
    if n_features > _MAX_WHITENED_FEATURES:
        return (variances + ridge) ** -0.5
    covariance = differences.T @ differences / len(differences) + np.diag(ridge)
    cholesky = np.linalg.cholesky(covariance)
    return np.ascontiguousarray(solve_triangular(cholesky, np.eye(n_features), lower=True).T)


def _whiten(Z: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return Z @ whitening if whitening.ndim == 2 else Z * whitening


def _spread(scores: np.ndarray) -> float:
    return float(np.ptp(np.quantile(scores, [0.1, 0.9])))


@kernel(reorder=True, allocates=False)
def _squared_distances(
    queries: np.ndarray, rows: np.ndarray, nearest: np.ndarray, squares: np.ndarray
) -> None:
    for i in range(len(nearest)):
        for k in range(nearest.shape[1]):
            query, row, total = queries[i], rows[nearest[i, k]], 0.0
            for f in range(len(row)):
                total += (query[f] - row[f]) * (query[f] - row[f])
            squares[i, k] = total
