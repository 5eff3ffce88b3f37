"""The assigner and the seeder for a sparse matrix, such as TF-IDF.

Among so many features all centres are about equally far, so bounds would rule few out. Every
distance is measured, as |x|² - 2x·c + |c|² in float64.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from steepest.cluster.assigner import COUNT, DECREASE, JOINED, WEIGHT, Assigner, FarRow
from steepest.cluster.seeding import Seeder
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.projection import refuse_non_finite
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.partitions import Partition
from steepest.core.validation import read_only

Result = TypeVar("Result")


class SparseDistances(SparseRows):
    """Sparse rows with their norms. Centres are given in the coordinates of the original matrix."""

    def __init__(self, X: sparse.csr_array, n_jobs: int | None) -> None:
        super().__init__(X, True, n_jobs)
        self._norms = refuse_non_finite(row_norms(self.X, squared=True))
        self._is_shifted = bool(self.shift.any())

    def dense_rows(self, indices: np.ndarray) -> np.ndarray:
        return self.X[indices].toarray() + self.shift

    def shifted(self, centres: np.ndarray) -> np.ndarray:
        return centres - self.shift if self._is_shifted else centres

    def squared(self, centres: np.ndarray) -> np.ndarray:
        """All squared distances, (rows, k)."""
        return np.vstack(self.map_blocks(centres, lambda _, squares: squares))

    def nearest(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centre, and the squared distance to it."""
        blocks = self.map_blocks(centres, lambda _, squares: _nearest(squares))
        labels, distances = map(np.concatenate, zip(*blocks, strict=True))
        return labels, distances

    def map_blocks(
        self, centres: np.ndarray, use: Callable[[slice, np.ndarray], Result]
    ) -> list[Result]:
        """``use(rows, their squared distances)`` for each block of rows, on threads."""
        centres = self.shifted(centres)
        centre_norms = np.einsum("ij,ij->i", centres, centres)

        def from_products(rows: slice, products: np.ndarray) -> Result:
            norms, squares = self._norms[rows, None], -2 * products
            squares += centre_norms
            squares += norms
            squares[squares < 1e-14 * norms] = 0.0  # Rounding error, as between duplicate rows.
            return use(rows, squares)

        return self.map_products(centres.T, from_products)


def _nearest(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = squares.argmin(axis=1).astype(np.int32)
    return labels, squares[np.arange(len(labels)), labels]


class SparseAssigner(Assigner):
    def __init__(
        self, partition: Partition, n_jobs: int | None, rows: SparseDistances, weights: np.ndarray
    ) -> None:
        self._rows, self._weights, self.first_row = rows, read_only(weights), partition.first_row
        self.labels = np.full(partition.rows, -1, np.int32)

    def assign(self, centres: np.ndarray) -> np.ndarray:
        old_labels, self._k = self.labels, len(centres)

        def compare(rows: slice, squares: np.ndarray) -> tuple[np.ndarray, ...]:
            labels, distances = _nearest(squares)
            return labels, distances, squares[np.arange(len(labels)), old_labels[rows]] - distances

        blocks = self._rows.map_blocks(centres, compare)
        self.labels, self._distances, decreases = map(np.concatenate, zip(*blocks, strict=True))
        changes = np.zeros((len(centres), centres.shape[1] + 4))
        _add_changes(*self._rows.arrays, self._weights, old_labels, self.labels, decreases, changes)
        _subtract_centres(self._rows.shifted(centres), changes)
        return changes

    def inertia(self) -> float:
        return float((self._weights * self._distances).sum())

    def farthest_rows(self, count: int) -> list[FarRow]:
        distances = self._distances * (self._weights > 0)
        # With spares, because the last row of a cluster cannot leave it.
        farthest = np.argsort(-distances, kind="stable")[: count + self._k]
        return [
            FarRow(
                distance=distances[i],
                number=self.first_row + i,
                x=x,
                label=self.labels[i],
                weight=self._weights[i],
            )
            for i, x in zip(farthest, self._rows.dense_rows(farthest), strict=True)
            if distances[i] > 0
        ]


@kernel(allocates=False)
def _add_changes(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    old_labels: np.ndarray,
    labels: np.ndarray,
    decreases: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Add Σ ±w x over the rows that moved. Before the first assignment a label is -1."""
    for i in range(len(labels)):
        old, new, weight = old_labels[i], labels[i], weights[i]
        if old == new or weight == 0:
            continue
        for cluster, sign in ((new, 1.0), (old, -1.0)):
            if cluster >= 0:
                for cell in range(indptr[i], indptr[i + 1]):
                    changes[cluster, indices[cell]] += sign * weight * data[cell]
                changes[cluster, WEIGHT] += sign * weight
                changes[cluster, COUNT] += sign
        changes[new, JOINED] += 1
        changes[new, DECREASE] += weight * decreases[i] if old >= 0 else 0.0


@kernel(allocates=False)
def _subtract_centres(centres: np.ndarray, changes: np.ndarray) -> None:
    """Turn Σ ±w x into Σ ±w (x - centre)."""
    for j in range(len(centres)):
        weight = changes[j, WEIGHT]
        for f in range(centres.shape[1]):
            changes[j, f] -= weight * centres[j, f]


class SparseSeeder(Seeder):
    def __init__(
        self, partition: Partition, n_jobs: int | None, rows: SparseDistances, weights: np.ndarray
    ) -> None:
        self.number, self._rows, self._weights = partition.number, rows, weights
        self._closest = np.full((rows.rows, 1), np.inf)  # Squared distances to the nearest centre.
        self._cumulative = np.cumsum(weights)

    def potential(self) -> float:
        return float(self._cumulative[-1])

    def _rows_at(self, targets: np.ndarray) -> np.ndarray:
        last = np.searchsorted(self._cumulative, self._cumulative[-1])
        indices = np.minimum(np.searchsorted(self._cumulative, targets, side="right"), last)
        return self._rows.dense_rows(indices) * (targets >= 0)[:, None]

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        self._trials = np.minimum(self._rows.squared(candidates), self._closest)
        return np.einsum("i,ij->j", self._weights, self._closest - self._trials)

    def add_centre(self, candidates: np.ndarray, chosen: int, is_first: bool) -> float:
        trials = self._rows.squared(candidates) if is_first else self._trials
        self._closest = trials[:, chosen, None]
        self._cumulative = np.cumsum(self._weights * self._closest[:, 0])
        return self.potential()
