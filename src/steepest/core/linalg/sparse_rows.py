"""A sparse matrix as kernels read it, with the sums and products that the methods share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import aligned_zeros, filled_doubles, load, multiply_add, store
from steepest.core.linalg.moments import Moments, even_blocks, far_offsets, moments
from steepest.core.linalg.projection import refuse_non_finite
from steepest.core.threads import map_threads, sum_blocks
from steepest.core.validation import read_only


class SparseRows:
    """``X`` is the given matrix minus ``shift``, in float64 and CSR form with no cell twice.

    With ``may_shift``, columns are moved that lie so far from zero that their variation would be
    lost in rounding. Only a column stored in every row can move without filling the matrix in.
    """

    def __init__(self, X: Any, may_shift: bool, n_jobs: int | None) -> None:
        X = X.tocsr()
        self.rows, self.columns = X.shape
        self.n_jobs, self.shift = n_jobs, np.zeros(self.columns)
        self._hold(X, X.data)
        # Rows out of order are fine, and sorting them would take as long as twenty passes.
        if not X.has_canonical_format and _has_repeats(*self.arrays[1:], np.full(self.columns, -1)):
            X = self.X.copy()
            X.sum_duplicates()
            self._hold(X, X.data)
        if may_shift:
            candidates = X.indices[: X.indptr[1]]
            offsets = far_offsets(X[:: self.rows // 32 + 1][:, candidates].toarray())
            if offsets.any():
                is_full = np.bincount(X.indices, minlength=self.columns)[candidates] == self.rows
                self.shift[candidates] = offsets * is_full
                self._hold(X, X.data - self.shift[X.indices])
        self.pairs = X.nnz**2 / self.rows / 2  # The products that X'X takes, roughly.

    def _hold(self, X: Any, data: np.ndarray) -> None:
        data = np.asarray(data, np.float64)
        self.X = sparse.csr_array((data, X.indices, X.indptr), X.shape)
        # Unsigned indices spare the kernels a test for negative ones.
        indices = X.indices.astype(np.int32, copy=False).view(np.uint32)
        self.arrays = tuple(
            read_only(np.ascontiguousarray(array))
            for array in (data, indices, X.indptr.astype(np.uint64))
        )

    def blocks(self, additions: float, sums: int) -> list[slice]:
        """Blocks that each do far more additions than it takes to merge their sums."""
        count = min(64, int(additions / max(250_000, 12 * sums)) + 1)
        return even_blocks(self.rows, -(-self.rows // count))

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """``X @ matrix``, where that is (n, k)."""
        return np.vstack(self.map_products(matrix, lambda _, products: products))

    def map_products(self, matrix: np.ndarray, use: Callable[[slice, np.ndarray], Any]) -> list:
        """``use(rows, X[rows] @ matrix)`` for each block of rows, side by side."""
        (data, indices, row_starts), k = self.arrays, matrix.shape[1]
        lines = aligned_zeros(self.columns, 2 * (k + -k % 8)).view(np.float64)
        lines[:, :k] = matrix

        def of_block(rows: slice) -> Any:
            products = np.empty((rows.stop - rows.start, lines.shape[1]))
            _multiply(data, indices, row_starts[rows.start :], lines, products)
            return use(rows, products[:, :k])

        most_rows = min(2**18 // k, 400_000 * self.rows // (len(data) + 1)) + 1
        return map_threads(of_block, even_blocks(self.rows, most_rows), self.n_jobs)

    def scatter_times(
        self, vector: np.ndarray, mean: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Σ w (x - mean)(x - mean)' vector, in one pass."""
        (data, indices, row_starts), offset = self.arrays, mean @ vector
        vector, weights = read_only(np.ascontiguousarray(vector)), read_only(weights)

        def of_block(rows: slice) -> tuple[np.ndarray, float]:
            sums, given = np.zeros(self.columns), (row_starts[rows.start :], weights[rows])
            return sums, _there_and_back(data, indices, *given, vector, offset, sums)

        sums, total = sum_blocks(of_block, self.blocks(len(data), self.columns), self.n_jobs)
        return sums - total * mean

    def moments(
        self, weights: np.ndarray | None, diagonal: bool = False, targets: np.ndarray | None = None
    ) -> Moments:
        """As ``core.moments.moments``; the diagonal leaves ``targets`` out."""
        given = read_only(np.ones(self.rows) if weights is None else np.ascontiguousarray(weights))
        data, indices, row_starts = self.arrays
        n, side = self.columns, 0 if diagonal else self.columns

        def of_block(block: slice) -> tuple[np.ndarray, ...]:
            sums = np.zeros(n), np.zeros(n), np.zeros((side, side))
            _add_products(data, indices, row_starts[block.start :], given[block], *sums)
            return sums

        blocks = self.blocks(len(data) if diagonal else self.pairs, n + side**2)
        totals, squares, products = sum_blocks(of_block, blocks, self.n_jobs)
        refuse_non_finite(squares)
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


@kernel(allocates=False)
def _has_repeats(indices: np.ndarray, row_starts: np.ndarray, last_row: np.ndarray) -> bool:
    for i in range(len(row_starts) - 1):
        for cell in range(row_starts[i], row_starts[i + 1]):
            if last_row[indices[cell]] == i:
                return True
            last_row[indices[cell]] = i
    return False


@kernel(allocates=False)
def _multiply(
    data: np.ndarray,
    indices: np.ndarray,
    row_starts: np.ndarray,
    matrix: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out`` with as many rows times ``matrix``, whose columns come in eights."""
    width = matrix.shape[1]
    for i in range(len(out)):
        for j in range(0, width, 8):
            sums = filled_doubles(0.0)
            for cell in range(row_starts[i], row_starts[i + 1]):
                sums = multiply_add(data[cell], load(matrix, indices[cell] * width + j, sums), sums)
            store(out, i * width + j, sums)


@kernel(allocates=False)
def _add_products(
    data: np.ndarray,
    indices: np.ndarray,
    row_starts: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add Σw·x to ``totals``, Σw·x² to ``squares``, and each pair's Σw·xx' on one side of the
    diagonal to ``products``, unless that is empty.
    """
    for i in range(len(weights)):
        for cell in range(row_starts[i], row_starts[i + 1]):
            column, weighted = indices[cell], weights[i] * data[cell]
            totals[column] += weighted
            squares[column] += weighted * data[cell]
            if len(products):
                for later in range(cell + np.uint64(1), row_starts[i + 1]):
                    products[column, indices[later]] += weighted * data[later]


@kernel(allocates=False, reorder=True)
def _there_and_back(
    data: np.ndarray,
    indices: np.ndarray,
    row_starts: np.ndarray,
    weights: np.ndarray,
    direction: np.ndarray,
    offset: float,
    sums: np.ndarray,
) -> float:
    """With s = weight (x·direction - offset), add Σ s x, and return Σ s."""
    total = 0.0
    for i in range(len(weights)):
        score = -offset
        for cell in range(row_starts[i], row_starts[i + 1]):
            score += data[cell] * direction[indices[cell]]
        score *= weights[i]
        total += score
        for cell in range(row_starts[i], row_starts[i + 1]):
            sums[indices[cell]] += data[cell] * score
    return total
