"""k-means on a sparse matrix, such as TF-IDF.

Among so many features all centres are about equally far, so bounds would rule few out. Each step
measures every distance, as |x|² - 2x·c + |c|², with the centres held as columns: (features, k).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms

from steepest.cluster.lloyd import Run
from steepest.cluster.seeding import CANDIDATES
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.projection import refuse_non_finite
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.validation import read_only


class SparseTable(SparseRows):
    def __init__(self, X: Any, weights: np.ndarray | None, n_jobs: int | None) -> None:
        super().__init__(X, True, n_jobs)
        self.dtype = X.dtype
        self.weights = np.ones(self.rows) if weights is None else weights
        self.norms = refuse_non_finite(row_norms(self.X, squared=True))

    def as_columns(self, points: np.ndarray) -> np.ndarray:
        return np.subtract(points.T, self.shift[:, None], order="C")

    def distances(self, columns: np.ndarray) -> np.ndarray:
        """Squared, (rows, k)."""
        return np.vstack(self._by_block(columns, lambda squares: squares))

    def nearest(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centre, and the squared distance to it."""

        def least(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            labels = squares.argmin(axis=1).astype(np.int32)
            return labels, squares[np.arange(len(labels)), labels]

        labels, distances = zip(*self._by_block(columns, least), strict=True)
        return np.concatenate(labels), np.concatenate(distances)

    def _by_block(self, columns: np.ndarray, use: Callable[[np.ndarray], Any]) -> list:
        norms = np.einsum("ij,ij->j", columns, columns)

        def of_block(rows: slice, products: np.ndarray) -> Any:
            own, squares = self.norms[rows, None], -2 * products
            squares += norms
            squares += own
            squares[squares < 1e-14 * own] = 0.0  # That much is rounding, as between twins.
            return use(squares)

        return self.map_products(columns, of_block)

    def kmeans_plus_plus(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """As in ``seeding``."""
        chosen: list[int] = []
        chances, nearest = self.weights, np.full((self.rows, 1), np.inf)
        while len(chosen) < k and (total := chances.sum()) > 0:
            drawn = rng.choice(self.rows, CANDIDATES if chosen else 1, p=chances / total)
            tried = np.minimum(self.distances(self.X[drawn].T.toarray(order="C")), nearest)
            best = np.einsum("i,ij->j", self.weights, tried).argmin()
            chosen.append(drawn[best])
            nearest = tried[:, best, None]
            chances = self.weights * nearest[:, 0]
        return self.X[chosen].toarray() + self.shift

    def lloyd(self, start: np.ndarray, max_steps: int, least_shift: float, reseed: bool) -> Run:
        """As in ``lloyd``."""
        centres, counts = self.as_columns(start), self.weights > 0
        totals, labels = np.zeros_like(centres), np.full(self.rows, -1, np.int32)
        history, steps, has_settled = [], 0, False
        while True:
            found, distances = self.nearest(centres)
            history.append((self.weights * distances).sum())
            members = np.bincount(found, counts, centres.shape[1])
            if steps == max_steps or (has_settled and members.all()):
                break
            steps += 1
            if reseed and not members.all():
                _reseed(found, distances * counts, members)
            if not ((found != labels) & counts).any():
                break
            _move_rows(*self.arrays, read_only(self.weights), labels, found, totals)
            labels = found
            if not (kept := members > 0).all():
                totals, centres = totals.compress(kept, axis=1), centres[:, kept]
                labels = np.maximum(np.cumsum(kept, dtype=np.int32) - 1, 0)[labels]
            before, centres = centres, totals / np.bincount(labels, self.weights)
            before -= centres
            has_settled = np.einsum("ij,ij", before, before) <= least_shift
        if not members.all():
            centres = centres.compress(members > 0, axis=1)
            found = self.nearest(centres)[0]
        return Run(np.add(centres.T, self.shift, order="C"), found, np.array(history), steps)


def _reseed(labels: np.ndarray, distances: np.ndarray, members: np.ndarray) -> None:
    """Give each empty cluster one of the rows farthest from their centres, if any is off one."""
    empty = np.flatnonzero(members == 0).tolist()
    for i in np.argsort(-distances, kind="stable"):
        if not (empty and distances[i] > 0):
            return
        if members[labels[i]] > 1:
            members[labels[i]] -= 1
            labels[i] = empty.pop(0)
            members[labels[i]] = 1


@kernel(allocates=False)
def _move_rows(
    data: np.ndarray,
    indices: np.ndarray,
    row_starts: np.ndarray,
    weights: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Keep each cluster's Σw·x up to date. A row's ``old`` label is -1 until it has joined one."""
    for i in range(len(new)):
        if old[i] != new[i]:
            for cell in range(row_starts[i], row_starts[i + 1]):
                totals[indices[cell], new[i]] += weights[i] * data[cell]
                if old[i] >= 0:
                    totals[indices[cell], old[i]] -= weights[i] * data[cell]
