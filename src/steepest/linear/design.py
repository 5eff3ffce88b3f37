"""The feature matrix, dense or sparse, behind the few sums that the solvers need.

A design stands for ``X - shift``. The shift is zero unless a column lies so far from the origin
that its variation would be lost in rounding; the solvers move it back into the intercept.
"""

from typing import Any

import numpy as np
from scipy import sparse

from steepest.core.errors import SteepestError
from steepest.core.moments import Cells, Moments, moments
from steepest.core.threads import row_blocks, sum_blocks
from steepest.core.validation import read_only
from steepest.linear.passes import dense_pass, sparse_pass, sparse_products

_NO_TILE = np.empty(0)


def design_of(X: Any, may_shift: bool, n_jobs: int | None) -> "Design":
    return (SparseDesign if sparse.issparse(X) else DenseDesign)(X, may_shift, n_jobs)


def row_products(X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """XX', as a sum over blocks of columns."""
    blocks = _even_blocks(X.shape[1], max(2048, X.shape[1] // 16))
    return sum_blocks(lambda columns: X[:, columns] @ X[:, columns].T, blocks, n_jobs)


def _far_offsets(sample: np.ndarray) -> np.ndarray:
    """The first row's value in the columns that are far from zero for their spread; else zero."""
    first = sample[0].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(abs(sample - first).max(axis=0) * 10 < abs(first), first, 0.0)


class DenseDesign:
    def __init__(self, X: np.ndarray, may_shift: bool, n_jobs: int | None) -> None:
        self.cells = Cells.of(X)
        self.X = (
            X if np.may_share_memory(X, self.cells.values) else self.cells.values.reshape(X.shape)
        )
        self.rows, self.columns = X.shape
        self.n_jobs = n_jobs
        self.shift_by(
            _far_offsets(X[:: self.rows // 32 + 1]) if may_shift else np.zeros(X.shape[1])
        )
        # Rough nanoseconds, by which the solver weighs a pass against a better Hessian.
        self.read_time = 0.55 * X.size
        self.product_time = X.size * (1.1 + 0.0135 * self.columns)

    def shift_by(self, shift: np.ndarray) -> None:
        self.shift = shift
        self._in_place = self.X.dtype == np.float64 and not shift.any()

    def dense_rows(self, rows: slice) -> np.ndarray:
        return self.X[rows] - self.shift

    def product(self, rows: slice, matrix: np.ndarray) -> np.ndarray:
        return (self.X[rows] if self._in_place else self.dense_rows(rows)) @ matrix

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
        return sum_blocks(of_block, _even_blocks(self.rows, block_rows), self.n_jobs)


class SparseDesign:
    def __init__(self, X: Any, may_shift: bool, n_jobs: int | None) -> None:
        X = X.tocsr().astype(np.float64, copy=False)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        self.rows, self.columns = X.shape
        self.n_jobs = n_jobs
        self.shift = np.zeros(self.columns)
        if may_shift:
            X = self._shift_full_columns(X)
        self.X = X
        # Unsigned indices spare the kernels a test for negative ones.
        indices = X.indices.astype(np.int32, copy=False).view(np.uint32)
        self._arrays = tuple(
            read_only(np.ascontiguousarray(array))
            for array in (X.data, indices, X.indptr.astype(np.uint64))
        )
        self.read_time = 1.2 * X.nnz
        self._pairs = X.nnz**2 / self.rows / 2
        self.product_time = self.read_time + 1.5 * self._pairs + 12.0 * self.columns**2

    def _shift_full_columns(self, X: Any) -> Any:
        # Only a column stored in every row can move without filling the matrix in.
        candidates = X.indices[: X.indptr[1]]
        offsets = _far_offsets(X[:: self.rows // 32 + 1][:, candidates].toarray())
        if not offsets.any():
            return X
        is_full = np.bincount(X.indices, minlength=self.columns)[candidates] == self.rows
        self.shift[candidates] = offsets * is_full
        return sparse.csr_array((X.data - self.shift[X.indices], X.indices, X.indptr), X.shape)

    def dense_rows(self, rows: slice) -> np.ndarray:
        return self.X[rows].toarray()

    def product(self, rows: slice, matrix: np.ndarray) -> np.ndarray:
        return self.X[rows] @ matrix

    def every(self, step: int, start: int = 0) -> "SparseDesign":
        return SparseDesign(self.X[start::step], False, self.n_jobs)

    def moments(
        self, weights: np.ndarray | None, diagonal: bool = False, targets: np.ndarray | None = None
    ) -> Moments:
        given = read_only(np.ones(self.rows) if weights is None else np.ascontiguousarray(weights))
        data, indices, row_starts = self._arrays
        n, side = self.columns, 0 if diagonal else self.columns

        def of_block(block: slice) -> tuple[np.ndarray, ...]:
            sums = np.zeros(n), np.zeros(n), np.zeros((side, side))
            sparse_products(data, indices, row_starts[block.start :], given[block], *sums)
            return sums

        blocks = self._blocks(len(data) if diagonal else self._pairs, n + side**2)
        totals, squares, products = sum_blocks(of_block, blocks, self.n_jobs)
        if not np.isfinite(squares).all():
            raise SteepestError("X contains NaN or infinity. Fill in or remove those values first.")
        weight = float(given.sum())
        mean = totals / (weight or 1.0)
        spread = squares - totals * mean
        varies = spread > 1e-12 * squares  # Anything less is the rounding of that subtraction.
        if diagonal:
            return Moments(weight, mean, spread * varies)
        scatter = products + products.T - totals[:, None] * mean
        np.fill_diagonal(scatter, spread)
        scatter[~varies] = scatter[:, ~varies] = 0.0
        if targets is None:
            return Moments(weight, mean, scatter)
        alone = moments(targets, weights, n_jobs=self.n_jobs)
        errors = (targets - alone.mean) * given[:, None]
        cross = (self.X.T @ errors - mean[:, None] * errors.sum(axis=0)) * varies[:, None]
        scatter = np.block([[scatter, cross], [cross.T, alone.scatter]])
        return Moments(weight, np.concatenate([mean, alone.mean]), scatter)

    def cross_entropy(
        self, parameters: np.ndarray, *by_row: np.ndarray
    ) -> tuple[float, np.ndarray]:
        def of_block(block: slice) -> tuple[float, np.ndarray]:
            scratch, gradient = np.zeros((3, len(parameters), 128)), np.zeros(parameters.shape)
            source = (*self._arrays, block.start, block.stop)
            return sparse_pass(*source, parameters, *by_row, scratch, gradient), gradient

        return sum_blocks(of_block, self._blocks(self.X.nnz, self.columns), self.n_jobs)

    def _blocks(self, additions: float, sums: int) -> list[slice]:
        """Blocks that each do far more additions than it takes to merge their sums."""
        count = min(64, int(additions / max(250_000, 4 * sums)) + 1)
        return _even_blocks(self.rows, -(-self.rows // count))


def _even_blocks(rows: int, most_rows: int) -> list[slice]:
    """One block, or an even number of equal ones, which threads share without a straggler."""
    count = -(-rows // most_rows)
    return row_blocks(rows, -(-rows // (count + count % 2)) if count > 1 else rows)


Design = DenseDesign | SparseDesign
