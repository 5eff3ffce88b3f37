"""Ways to find the leading axes of C, the centred (and perhaps scaled) rows.

Each returns ``PrincipalAxes``: the eigenvectors of the scatter C'C, largest eigenvalue first.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyevr

from steepest.core.array_types import SparseMatrix
from steepest.core.linalg.gram import CentredWideMatrix
from steepest.core.linalg.moments import Moments, moments
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.threads import map_threads, row_blocks, sum_blocks


class ColumnScaling(NamedTuple):
    """C = (X - mean) / scale."""

    mean: np.ndarray
    scale: np.ndarray  # the standard deviations, or ones
    scatter: np.ndarray  # each column's sum of squares in C

    @classmethod
    def of(cls, stats: Moments, standardise: bool) -> "ColumnScaling":
        scatter = stats.scatter if stats.scatter.ndim == 1 else stats.scatter.diagonal()
        scale = np.sqrt(np.maximum(scatter, 0) / stats.weight) * standardise
        # A column that varies only in its last digits would have its rounding error magnified.
        scale[scale <= 1e-14 * np.abs(stats.mean)] = 1.0
        return cls(mean=stats.mean, scale=scale, scatter=scatter / scale**2)

    def centred(self, X: np.ndarray) -> np.ndarray:
        """C, in float64."""
        C = X - self.mean
        return C if (self.scale == 1).all() else np.divide(C, self.scale, out=C)


class PrincipalAxes(NamedTuple):
    scatter: np.ndarray  # (n_components,): the sum of squares along each axis
    directions: np.ndarray  # (n_components, features)
    scaling: ColumnScaling


def solve_moments(stats: Moments, n_components: int, standardise: bool) -> PrincipalAxes:
    """From the scatter matrix alone, which may have been summed over partitions."""
    scaling = ColumnScaling.of(stats, standardise)
    scatter = stats.scatter / np.outer(scaling.scale, scaling.scale)
    values, vectors = _top_eigenpairs(scatter, n_components)
    return PrincipalAxes(scatter=values, directions=vectors.T, scaling=scaling)


def solve_covariance(
    X: np.ndarray, n_components: int, standardise: bool, n_jobs: int | None
) -> PrincipalAxes:
    """For more rows than features."""
    if X.dtype == np.float32 and X.size > 2**20 and X.shape[1] > 100:
        # X'X in float32 takes half the time. Its error is near 1e-7 of the largest eigenvalue, so
        # the result is kept only if every wanted eigenvalue is far above that.
        with np.errstate(all="ignore"):
            stats = _float32_moments(X, n_jobs)
        variances = stats.scatter.diagonal() / len(X)
        if np.isfinite(stats.scatter).all() and variances[variances > 0].min(initial=0.5) > 1e-25:
            axes = solve_moments(stats, n_components, standardise)
            if axes.scatter[-1] > 1e-3 * axes.scatter[0]:
                return axes
    return solve_moments(moments(X, n_jobs=n_jobs), n_components, standardise)


def _float32_moments(X: np.ndarray, n_jobs: int | None) -> Moments:
    features, tile_rows = X.shape[1], 4096
    origin = X[:: -(-len(X) // 256)].mean(axis=0, dtype=np.float64).astype(np.float32)

    def block_sums(block: slice) -> tuple[np.ndarray, np.ndarray]:
        rows = X[block]
        buffer, ones = np.empty_like(rows[:tile_rows]), np.ones(tile_rows, np.float32)
        total, products = np.zeros(features), np.zeros((features, features))
        for chunk in row_blocks(len(rows), tile_rows):
            tile = np.subtract(rows[chunk], origin, out=buffer[: chunk.stop - chunk.start])
            total += ones[: len(tile)] @ tile
            products += tile.T @ tile
        return total, products

    blocks = row_blocks(len(X), max(tile_rows, -(-len(X) // 16)))
    total, products = sum_blocks(block_sums, blocks, n_jobs)
    scatter = products - np.outer(total, total / len(X))
    return Moments(weight=len(X), mean=origin + total / len(X), scatter=scatter)


def solve_gram(
    X: np.ndarray, n_components: int, scaling: ColumnScaling, n_jobs: int | None
) -> PrincipalAxes:
    """For more features than rows: CC' has the same eigenvalues, and C' maps its eigenvectors."""
    C = CentredWideMatrix(X=X, mean=scaling.mean, factors=1 / scaling.scale, n_jobs=n_jobs)
    values, vectors = _top_eigenpairs(C.gram(), n_components)
    values[len(X) - 1 :] = 0.0  # Centred rows have rank m - 1 at most.
    directions = _orthonormalise(C.left_multiply(vectors.T), values)
    return PrincipalAxes(scatter=values, directions=directions, scaling=scaling)


def _orthonormalise(directions: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values[-1] > 1e-6 * values[0]:
        return directions / np.sqrt(values)[:, None]
    # Directions with tiny eigenvalues are mostly rounding error, and no longer orthogonal.
    return np.linalg.qr(directions.T)[0].T


def solve_sparse(
    X: SparseMatrix, n_components: int, standardise: bool, tol: float, n_jobs: int | None
) -> PrincipalAxes:
    """From the covariance or, for few axes of many features, by ARPACK's Lanczos iteration."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    matrix = SparseRows(X, may_shift=True, n_jobs=n_jobs)
    m, n = X.shape
    is_iterative = n > 500 and 3 * n_components < min(m, n)
    stats = matrix.moments(None, diagonal=is_iterative)
    unshifted = replace(stats, mean=stats.mean + matrix.shift)
    if not is_iterative:
        return solve_moments(unshifted, n_components, standardise)
    scaling = ColumnScaling.of(unshifted, standardise)
    if not scaling.scatter.any():
        return PrincipalAxes(
            scatter=np.zeros(n_components), directions=np.eye(n_components, n), scaling=scaling
        )
    scale, ones = scaling.scale, np.ones(m)
    if m < n:  # CC' is the smaller. It is HXX'H, where H subtracts a vector's mean.
        transposed = SparseRows(matrix.X.T, may_shift=False, n_jobs=n_jobs)
        zeros, weights = np.zeros(m), scale**-2

    def matvec(vector: np.ndarray) -> np.ndarray:
        if m >= n:
            return matrix.scatter_times(vector / scale, stats.mean, ones) / scale
        product = transposed.scatter_times(vector - vector.mean(), zeros, weights)
        return product - product.mean()

    operator = LinearOperator((min(m, n),) * 2, matvec, dtype=np.float64)
    start = np.cos(range(min(m, n)))  # Fixed, so that fits repeat.
    values, vectors = eigsh(operator, n_components, tol=max(tol, 1e-10), v0=start)
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    if m >= n:
        return PrincipalAxes(scatter=values, directions=vectors.T, scaling=scaling)
    directions = transposed.times(vectors - vectors.mean(axis=0)).T / scale
    return PrincipalAxes(
        scatter=values, directions=_orthonormalise(directions, values), scaling=scaling
    )


def solve_svd(X: np.ndarray, n_components: int, scaling: ColumnScaling) -> PrincipalAxes:
    """Slowest, but it squares nothing, so even the smallest singular values keep their digits."""
    _, singular, directions = np.linalg.svd(scaling.centred(X), full_matrices=False)
    return PrincipalAxes(
        scatter=singular[:n_components] ** 2, directions=directions[:n_components], scaling=scaling
    )


def solve_block_krylov(
    X: np.ndarray,
    n_components: int,
    scaling: ColumnScaling,
    max_passes: int,
    rng: np.random.RandomState,
    n_jobs: int | None,
) -> PrincipalAxes:
    """For few axes of a large table: Rayleigh-Ritz on the Krylov space of V, SV, S²V, ...

    V is random, and S is C'C or CC', whichever is smaller. Keeping every power needs about half
    the passes of the usual randomised method, which keeps only the last.
    """
    operator = _CentredOperator(X, scaling, n_jobs)
    size = operator.matrix.shape[1]
    block_size = min(-(-(n_components + max(6, n_components // 5)) // 8) * 8, size)
    basis, products = np.empty((size, 0)), np.empty((size, 0))
    block = np.linalg.qr(rng.standard_normal((size, block_size)))[0]
    previous_values = np.zeros(n_components)
    for _ in range(max_passes):
        basis = np.hstack([basis, block])
        products = np.hstack([products, operator.gram_times(block)])
        values, vectors = _top_eigenpairs(basis.T @ products, n_components)
        if (values - previous_values <= 1e-4 * values).all() or basis.shape[1] == size:
            break
        block, previous_values = products[:, -block_size:][:, : size - basis.shape[1]], values
        for _ in range(2):  # One pass of Gram-Schmidt is inexact if the block is nearly spanned.
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        if np.abs(basis.T @ block).max() > 1e-8:  # The Krylov space is exhausted.
            break
    # The products are S times the basis, which gives one more power iteration for free.
    subspace = np.linalg.qr(products @ vectors)[0]
    u, singular, vt = np.linalg.svd(operator.times(subspace), full_matrices=False)
    directions = u.T if operator.is_wide else vt @ subspace.T
    return PrincipalAxes(scatter=singular**2, directions=directions, scaling=scaling)


class _CentredOperator:
    """Products with C, or with C' if that is taller, as ``matrix - outer(left, right)``."""

    def __init__(self, X: np.ndarray, scaling: ColumnScaling, n_jobs: int | None) -> None:
        mean = scaling.mean
        # Subtracting the means afterwards saves a copy, but loses digits when they are large.
        if (scaling.scale != 1).any() or len(X) * (mean @ mean) > 10 * scaling.scatter.sum():
            original, X, mean = X, np.empty_like(X), np.zeros_like(mean)

            def centre(block: slice) -> None:
                X[block] = scaling.centred(original[block])

            map_threads(centre, row_blocks(len(X), 1 + 2**16 // X.shape[1]), n_jobs)
        self.is_wide, self.n_jobs, ones = X.shape[1] > len(X), n_jobs, np.ones(len(X))
        self.matrix = X.T if self.is_wide else X
        self.left: np.ndarray = mean if self.is_wide else ones
        self.right: np.ndarray = ones if self.is_wide else mean
        self.blocks = row_blocks(len(self.matrix), 512)

    def _block_times(self, block: slice, V: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return (V.T @ self.matrix[block].T).T - np.outer(self.left[block], shift)

    def times(self, V: np.ndarray) -> np.ndarray:
        V, shift = V.astype(self.matrix.dtype), self.right @ V
        parts = map_threads(lambda b: self._block_times(b, V, shift), self.blocks, self.n_jobs)
        return np.vstack(parts)

    def gram_times(self, V: np.ndarray) -> np.ndarray:
        """S @ V in one pass: each block is used twice while it is in the cache."""
        V, shift = V.astype(self.matrix.dtype), self.right @ V

        def block_sums(block: slice) -> tuple[np.ndarray, np.ndarray]:
            projected = self._block_times(block, V, shift)
            magnitude = np.abs(projected).max() or np.float64(1)  # Squares might overflow float32.
            product = (projected / magnitude).astype(V.dtype).T @ self.matrix[block]
            return product * magnitude, self.left[block] @ projected

        product, correction = sum_blocks(block_sums, self.blocks, self.n_jobs)
        return product.T - np.outer(self.right, correction)


def _top_eigenpairs(symmetric: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray]:
    size = len(symmetric)
    n_found = 0
    if size > 30 and n_components < size // 5:
        # dsyevr may return too few when many eigenvalues are equal.
        values, vectors, n_found, *_ = dsyevr(
            symmetric, range="I", il=size - n_components + 1, iu=size, lwork=64 * size
        )
        values = values[:n_found]
    if n_found != n_components:
        values, vectors = np.linalg.eigh(symmetric)
    return np.maximum(values[::-1][:n_components], 0), vectors[:, ::-1][:, :n_components]
