"""The design matrix, dense or sparse, behind the few sums that the solvers need.

A design stands for ``X - shift``. The shift is zero unless a column's offset is so large that
rounding would hide its variation; the solvers move it back into the intercept.

``pass_ns`` and ``gram_ns`` are rough costs, in nanoseconds, of reading X and of computing X'X.
The solvers use them to choose a method without reading a clock.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from steepest.core.array_types import FloatMatrix, MatrixLike, SparseMatrix
from steepest.core.errors import SteepestError
from steepest.core.linalg.matrix_view import MatrixView, large_offsets
from steepest.core.linalg.moments import Moments, moments
from steepest.core.linalg.projection import project
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.threads import even_blocks, sum_blocks
from steepest.core.validation import check_fit_X_y
from steepest.linear.loss_kernels import RowState, dense_loss_and_gradient, sparse_loss_and_gradient


def check_training_data(
    estimator: BaseEstimator | None, X: MatrixLike, y: ArrayLike | None, **checks: Any
) -> tuple[Any, np.ndarray]:
    """``X`` as a float array, CSR or CSC, and ``y``. The solver's first pass refuses NaN."""
    return check_fit_X_y(
        estimator, X, y, accept_sparse=("csr", "csc"), ensure_all_finite=False, **checks
    )


def check_alphas(alphas: Iterable[float]) -> np.ndarray:
    values = np.asarray(alphas, dtype=np.float64)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise SteepestError(f"alphas must be a list of numbers of at least 0; got {alphas!r}.")
    return values


def make_design(X: FloatMatrix, may_shift: bool, n_jobs: int | None) -> "Design":
    return (SparseDesign if sparse.issparse(X) else DenseDesign)(X, may_shift, n_jobs)


def diagonal_preconditioner(diagonal: np.ndarray, rows: int) -> np.ndarray:
    """What to divide the gradient by, given the Hessian's ``diagonal``.

    With more columns than rows, the solution lies in the span of the rows. Jacobi scaling steps
    out of that span, and only the weak penalty pulls back, so just the largest entries are scaled.
    """
    if len(diagonal) <= rows:
        return diagonal
    rank = -1 - rows // 2
    return np.maximum(diagonal, 3 * np.partition(diagonal, rank)[rank])


class DenseDesign:
    def __init__(self, X: np.ndarray, may_shift: bool, n_jobs: int | None) -> None:
        self.view, self.n_jobs = MatrixView.of(X), n_jobs
        is_copy = not np.may_share_memory(X, self.view.values)
        self.X = self.view.values.reshape(X.shape) if is_copy else X
        self.rows, self.columns = X.shape
        self.shift = large_offsets(X[:: self.rows // 32 + 1]) if may_shift else np.zeros(X.shape[1])
        self.pass_ns = 0.55 * X.size
        self.gram_ns = X.size * (1.1 + 0.0135 * self.columns)

    def dense_rows(self, rows: slice) -> np.ndarray:
        return self.X[rows] - self.shift

    def times(self, matrix: np.ndarray) -> np.ndarray:
        return project(self.X, matrix.T, origin=self.shift, n_jobs=self.n_jobs)

    def subsample(self, step: int, start: int = 0) -> "DenseDesign":
        """The rows ``start::step``, with the same shift."""
        sample = DenseDesign(self.X[start::step], may_shift=False, n_jobs=self.n_jobs)
        sample.shift = self.shift
        return sample

    def select(self, columns: np.ndarray) -> "DenseDesign":
        if len(columns) == self.columns:
            return self
        X = self.X.take(columns, axis=1) if self.view.row_major else self.X[:, columns]
        selected = DenseDesign(X, may_shift=False, n_jobs=self.n_jobs)
        selected.shift = self.shift[columns]
        return selected

    def moments(
        self, weights: np.ndarray | None, diagonal: bool = False, targets: np.ndarray | None = None
    ) -> Moments:
        stats = moments(self.X, weights, targets=targets, diagonal=diagonal, n_jobs=self.n_jobs)
        stats.mean[: self.columns] -= self.shift
        return stats

    def loss_and_gradient(
        self, parameters: np.ndarray, state: RowState
    ) -> tuple[float, np.ndarray]:
        """The loss and its gradient. ``state.fitted`` is filled in."""
        outputs = len(parameters)
        # Column-major tiles are long, because short runs defeat the processor's prefetching.
        tile_rows = max(64, min(256, 16_384 // self.columns)) if self.view.row_major else 1024
        tile_rows = min(tile_rows, self.rows)
        reads_in_place = self.X.dtype == np.float64 and not self.shift.any()

        def block_sums(block: slice) -> tuple[float, np.ndarray]:
            tile = np.empty(0 if reads_in_place else tile_rows * self.columns)
            scratch, gradient = np.zeros((3, outputs, tile_rows)), np.zeros(parameters.shape)
            source = (*self.view, self.shift, tile, block.start, block.stop)
            loss = dense_loss_and_gradient(*source, parameters, state, scratch, gradient)
            return loss, gradient

        block_rows = max(512, 600_000 // (self.columns + 12 * outputs), self.rows // 64)
        return sum_blocks(block_sums, even_blocks(self.rows, block_rows), self.n_jobs)


class SparseDesign(SparseRows):
    def __init__(self, X: SparseMatrix, may_shift: bool, n_jobs: int | None) -> None:
        super().__init__(X, may_shift, n_jobs)
        is_as_given = X.dtype == np.float64 and X.nnz == self.X.nnz and not self.shift.any()
        self._given_columns = X if X.format == "csc" and is_as_given else None
        self.pass_ns = 1.2 * self.X.nnz
        self.gram_ns = self.pass_ns + 1.5 * self.n_pairs + 12.0 * self.columns**2

    def dense_rows(self, rows: slice) -> np.ndarray:
        return self.X[rows].toarray()

    def subsample(self, step: int, start: int = 0) -> "SparseDesign":
        return SparseDesign(self.X[start::step], may_shift=False, n_jobs=self.n_jobs)

    @functools.cached_property
    def by_column(self) -> sparse.csc_array:
        return self.X.tocsc() if self._given_columns is None else self._given_columns

    def select(self, columns: np.ndarray) -> "SparseDesign":
        if len(columns) == self.columns:
            return self
        return SparseDesign(self.X[:, columns], may_shift=False, n_jobs=self.n_jobs)

    def loss_and_gradient(
        self, parameters: np.ndarray, state: RowState
    ) -> tuple[float, np.ndarray]:
        def block_sums(block: slice) -> tuple[float, np.ndarray]:
            scratch, gradient = np.zeros((3, len(parameters), 128)), np.zeros(parameters.shape)
            source = (*self.arrays, block.start, block.stop)
            loss = sparse_loss_and_gradient(*source, parameters, state, scratch, gradient)
            return loss, gradient

        return sum_blocks(block_sums, self.blocks(self.X.nnz, self.columns), self.n_jobs)


Design = DenseDesign | SparseDesign
