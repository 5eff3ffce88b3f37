"""The feature matrix, dense or sparse, behind the few sums that the solvers need.

A design stands for ``X - shift``. The shift is zero unless a column lies so far from the origin
that its variation would be lost in rounding; the solvers move it back into the intercept.
"""

from typing import Any

import numpy as np
from scipy import sparse

from steepest.core.linalg.moments import MatrixView, Moments, even_blocks, far_offsets, moments
from steepest.core.linalg.projection import project
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.threads import sum_blocks
from steepest.linear.passes import dense_pass, sparse_pass

_NO_TILE = np.empty(0)


def design_of(X: Any, may_shift: bool, n_jobs: int | None) -> "Design":
    return (SparseDesign if sparse.issparse(X) else DenseDesign)(X, may_shift, n_jobs)


def evened_out(diagonal: np.ndarray, rows: int) -> np.ndarray:
    """What to divide the columns' gradients by, given the Hessian's ``diagonal``.

    With more columns than rows the solution is a sum of rows. Scaling columns unequally leads away
    from such sums, and only the weak penalty leads back, so scale just the few that stand out.
    """
    if len(diagonal) <= rows:
        return diagonal
    rank = -1 - rows // 2
    return np.maximum(diagonal, 3 * np.partition(diagonal, rank)[rank])


class DenseDesign:
    def __init__(self, X: np.ndarray, may_shift: bool, n_jobs: int | None) -> None:
        self.cells = MatrixView.of(X)
        self.X = (
            X if np.may_share_memory(X, self.cells.values) else self.cells.values.reshape(X.shape)
        )
        self.rows, self.columns = X.shape
        self.n_jobs = n_jobs
        self.shift_by(far_offsets(X[:: self.rows // 32 + 1]) if may_shift else np.zeros(X.shape[1]))
        # Rough nanoseconds, by which the solver weighs a pass against a better Hessian.
        self.read_time = 0.55 * X.size
        self.product_time = X.size * (1.1 + 0.0135 * self.columns)

    def shift_by(self, shift: np.ndarray) -> None:
        self.shift = shift
        self._in_place = self.X.dtype == np.float64 and not shift.any()

    def dense_rows(self, rows: slice) -> np.ndarray:
        return self.X[rows] - self.shift

    def times(self, matrix: np.ndarray) -> np.ndarray:
        return project(self.X, self.shift, matrix.T, self.n_jobs)

    def every(self, step: int, start: int = 0) -> "DenseDesign":
        """Every ``step``-th row, with the same shift."""
        few = DenseDesign(self.X[start::step], False, self.n_jobs)
        few.shift_by(self.shift)
        return few

    def moments(
        self, weights: np.ndarray | None, diagonal: bool = False, targets: np.ndarray | None = None
    ) -> Moments:
        found = moments(self.X, weights, targets=targets, diagonal=diagonal, n_jobs=self.n_jobs)
        found.mean[: self.columns] -= self.shift
        return found

    def cross_entropy(
        self, parameters: np.ndarray, *by_row: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The loss and its gradient. ``by_row`` are the labels, weights and probabilities."""
        outputs = len(parameters)
        # Short runs down a column would defeat the processor's prefetching.
        size = min(
            self.rows, max(64, min(256, 16_384 // self.columns)) if self.cells.by_rows else 1024
        )

        def of_block(block: slice) -> tuple[float, np.ndarray]:
            tile = _NO_TILE if self._in_place else np.empty(size * self.columns)
            scratch, gradient = np.zeros((3, outputs, size)), np.zeros(parameters.shape)
            source = (*self.cells, self.shift, tile, block.start, block.stop)
            return dense_pass(*source, parameters, *by_row, scratch, gradient), gradient

        block_rows = max(512, 600_000 // (self.columns + 12 * outputs), self.rows // 64)
        return sum_blocks(of_block, even_blocks(self.rows, block_rows), self.n_jobs)


class SparseDesign(SparseRows):
    def __init__(self, X: Any, may_shift: bool, n_jobs: int | None) -> None:
        super().__init__(X, may_shift, n_jobs)
        self.read_time = 1.2 * self.X.nnz
        self.product_time = self.read_time + 1.5 * self.pairs + 12.0 * self.columns**2

    def dense_rows(self, rows: slice) -> np.ndarray:
        return self.X[rows].toarray()

    def every(self, step: int, start: int = 0) -> "SparseDesign":
        return SparseDesign(self.X[start::step], False, self.n_jobs)

    def cross_entropy(
        self, parameters: np.ndarray, *by_row: np.ndarray
    ) -> tuple[float, np.ndarray]:
        def of_block(block: slice) -> tuple[float, np.ndarray]:
            scratch, gradient = np.zeros((3, len(parameters), 128)), np.zeros(parameters.shape)
            source = (*self.arrays, block.start, block.stop)
            return sparse_pass(*source, parameters, *by_row, scratch, gradient), gradient

        return sum_blocks(of_block, self.blocks(self.X.nnz, self.columns), self.n_jobs)


Design = DenseDesign | SparseDesign
