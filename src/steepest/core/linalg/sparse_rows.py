"""A sparse matrix as kernels read it, with the sums and products that the methods share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from steepest.core.array_types import SparseMatrix
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import aligned_zeros, load, multiply_add, splat_float64, store
from steepest.core.linalg.matrix_view import large_offsets
from steepest.core.linalg.moments import Moments, moments
from steepest.core.linalg.projection import refuse_non_finite
from steepest.core.threads import even_blocks, map_threads, sum_blocks
from steepest.core.validation import read_only


class SparseRows:
    """``X`` is the given matrix minus ``shift``, as float64 CSR without duplicate entries.

    With ``may_shift``, a column is shifted if its offset is so large that rounding would hide its
    variation. Only a column stored in every row can be shifted without adding entries.
    """

    def __init__(self, X: SparseMatrix, may_shift: bool, n_jobs: int | None) -> None:
        X = X.tocsr()
        self.rows, self.columns = X.shape
        self.n_jobs, self.shift = n_jobs, np.zeros(self.columns)
        self._set_matrix(X, X.data)
        # Unsorted indices are left alone: sorting them would take as long as twenty passes.
        _, indices, indptr = self.arrays
        last_row = np.full(self.columns, -1)
        if not X.has_canonical_format and _has_duplicates(indices, indptr, last_row):
            X = self.X.copy()
            X.sum_duplicates()
            self._set_matrix(X, X.data)
        if may_shift:
            candidates = X.indices[: X.indptr[1]]
            offsets = large_offsets(X[:: self.rows // 32 + 1][:, candidates].toarray())
            if offsets.any():
                is_dense = np.bincount(X.indices, minlength=self.columns)[candidates] == self.rows
                self.shift[candidates] = offsets * is_dense
                self._set_matrix(X, X.data - self.shift[X.indices])
        self.n_pairs = X.nnz**2 / self.rows / 2  # Roughly, the multiplications in X'X.

    def _set_matrix(self, X: SparseMatrix, data: np.ndarray) -> None:
        data = np.asarray(data, np.float64)
        self.X = sparse.csr_array((data, X.indices, X.indptr), X.shape)
        # Unsigned indices spare the kernels a test for negative ones.
        indices = X.indices.astype(np.int32, copy=False).view(np.uint32)
        self.arrays = tuple(
            read_only(np.ascontiguousarray(array))
            for array in (data, indices, X.indptr.astype(np.uint64))
        )

    def blocks(self, n_operations: float, result_size: int) -> list[slice]:
        """Row blocks that each do far more work than it takes to merge their results."""
        count = min(64, int(n_operations / max(250_000, 12 * result_size)) + 1)
        return even_blocks(self.rows, -(-self.rows // count))

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """``X @ matrix``, where that is (n, k)."""
        return np.vstack(self.map_products(matrix, lambda _, products: products))

    def map_products(self, matrix: np.ndarray, consume: Callable[[slice, np.ndarray], Any]) -> list:
        """``consume(rows, X[rows] @ matrix)`` for each block of rows, in parallel."""
        (data, indices, indptr), k = self.arrays, matrix.shape[1]
        padded = aligned_zeros(self.columns, 2 * (k + -k % 8)).view(np.float64)
        padded[:, :k] = matrix

        def block_product(rows: slice) -> Any:
            products = np.empty((rows.stop - rows.start, padded.shape[1]))
            _multiply(data, indices, indptr[rows.start :], padded, products)
            return consume(rows, products[:, :k])

        max_rows = min(2**18 // k, 400_000 * self.rows // (len(data) + 1)) + 1
        return map_threads(block_product, even_blocks(self.rows, max_rows), self.n_jobs)

    def scatter_times(
        self, vector: np.ndarray, mean: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Σ w (x - mean)(x - mean)' vector, in one pass."""
        (data, indices, indptr), offset = self.arrays, mean @ vector
        vector, weights = read_only(np.ascontiguousarray(vector)), read_only(weights)

        def block_product(rows: slice) -> tuple[np.ndarray, float]:
            sums, csr = np.zeros(self.columns), (data, indices, indptr[rows.start :])
            return sums, _add_scatter_product(*csr, weights[rows], vector, offset, sums)

        sums, total = sum_blocks(block_product, self.blocks(len(data), self.columns), self.n_jobs)
        return sums - total * mean

    def moments(
        self, weights: np.ndarray | None, diagonal: bool = False, targets: np.ndarray | None = None
    ) -> Moments:
        """As the dense ``moments``, except that ``diagonal`` ignores ``targets``."""
        row_weights = np.ones(self.rows) if weights is None else np.ascontiguousarray(weights)
        row_weights = read_only(row_weights)
        data, indices, indptr = self.arrays
        n, size = self.columns, 0 if diagonal else self.columns

        def block_sums(block: slice) -> tuple[np.ndarray, ...]:
            sums = np.zeros(n), np.zeros(n), np.zeros((size, size))
            _add_moments(data, indices, indptr[block.start :], row_weights[block], *sums)
            return sums

        blocks = self.blocks(len(data) if diagonal else self.n_pairs, n + size**2)
        totals, squares, products = sum_blocks(block_sums, blocks, self.n_jobs)
        refuse_non_finite(squares)
        weight = float(row_weights.sum())
        mean = totals / (weight or 1.0)
        centred_squares = squares - totals * mean
        varies = centred_squares > 1e-12 * squares  # Anything less is rounding error.
        if diagonal:
            return Moments(weight=weight, mean=mean, scatter=centred_squares * varies)
        scatter = products + products.T - totals[:, None] * mean
        np.fill_diagonal(scatter, centred_squares)
        scatter[~varies] = scatter[:, ~varies] = 0.0
        if targets is None:
            return Moments(weight=weight, mean=mean, scatter=scatter)
        target_moments = moments(targets, weights, n_jobs=self.n_jobs)
        weighted_targets = (targets - target_moments.mean) * row_weights[:, None]
        cross = self.X.T @ weighted_targets - mean[:, None] * weighted_targets.sum(axis=0)
        cross *= varies[:, None]
        scatter = np.block([[scatter, cross], [cross.T, target_moments.scatter]])
        mean = np.concatenate([mean, target_moments.mean])
        return Moments(weight=weight, mean=mean, scatter=scatter)


@kernel(allocates=False)
def _has_duplicates(indices: np.ndarray, indptr: np.ndarray, last_row: np.ndarray) -> bool:
    for i in range(len(indptr) - 1):
        for entry in range(indptr[i], indptr[i + 1]):
            if last_row[indices[entry]] == i:
                return True
            last_row[indices[entry]] = i
    return False


@kernel(allocates=False)
def _multiply(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    """``out = X[: len(out)] @ matrix``, where the width of ``matrix`` is a multiple of 8."""
    width = matrix.shape[1]
    for i in range(len(out)):
        for j in range(0, width, 8):
            sums = splat_float64(0.0)
            for entry in range(indptr[i], indptr[i + 1]):
                sums = multiply_add(
                    data[entry], load(matrix, indices[entry] * width + j, sums), sums
                )
            store(out, i * width + j, sums)


@kernel(allocates=False)
def _add_moments(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add Σ w x to ``totals``, and Σ w x² to ``squares``.

    Unless ``products`` is empty, add Σ w x_j x_k to one of its entries (j, k) and (k, j).
    """
    for i in range(len(weights)):
        for entry in range(indptr[i], indptr[i + 1]):
            column, weighted = indices[entry], weights[i] * data[entry]
            totals[column] += weighted
            squares[column] += weighted * data[entry]
            if len(products):
                for other in range(entry + np.uint64(1), indptr[i + 1]):
                    products[column, indices[other]] += weighted * data[other]


@kernel(allocates=False, reorder=True)
def _add_scatter_product(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    direction: np.ndarray,
    offset: float,
    sums: np.ndarray,
) -> float:
    """With s = weight (x·direction - offset), add Σ s x, and return Σ s."""
    total = 0.0
    for i in range(len(weights)):
        score = -offset
        for entry in range(indptr[i], indptr[i + 1]):
            score += data[entry] * direction[indices[entry]]
        score *= weights[i]
        total += score
        for entry in range(indptr[i], indptr[i + 1]):
            sums[indices[entry]] += data[entry] * score
    return total
