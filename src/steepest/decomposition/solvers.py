"""Ways to find the leading axes of C, the centred (and perhaps scaled) rows.

Each returns ``Axes``: the eigenvectors of the scatter C'C, largest eigenvalue first.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyevr

from steepest.core.linalg.moments import Moments, WideRows, moments
from steepest.core.linalg.sparse_rows import SparseRows
from steepest.core.threads import map_threads, row_blocks, sum_blocks


class Columns(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray  # the standard deviations, or ones
    scatter: np.ndarray  # each column's sum of squares in C

    @classmethod
    def of(cls, sums: Moments, standardise: bool) -> "Columns":
        scatter = sums.scatter if sums.scatter.ndim == 1 else sums.scatter.diagonal()
        scale = np.sqrt(np.maximum(scatter, 0) / sums.weight) * standardise
        # A column that varies only in its last digits would be blown up to pure noise.
        scale[scale <= 1e-14 * np.abs(sums.mean)] = 1.0
        return cls(sums.mean, scale, scatter / scale**2)

    def centred(self, X: np.ndarray) -> np.ndarray:
        """C, in float64."""
        C = X - self.mean
        return C if (self.scale == 1).all() else np.divide(C, self.scale, out=C)


class Axes(NamedTuple):
    scatter: np.ndarray  # (count,) along each axis
    directions: np.ndarray  # (count, features)
    columns: Columns


def from_moments(sums: Moments, count: int, standardise: bool) -> Axes:
    """From the covariance alone, however it was summed."""
    columns = Columns.of(sums, standardise)
    values, vectors = _leading(sums.scatter / np.outer(columns.scale, columns.scale), count)
    return Axes(values, vectors.T, columns)


def by_covariance(X: np.ndarray, count: int, standardise: bool, n_jobs: int | None) -> Axes:
    """For more rows than features."""
    if X.dtype == np.float32 and X.size > 2**20 and X.shape[1] > 100:
        # Wide float32 products take half the time, with an error near 1e-7 of the first axis.
        with np.errstate(all="ignore"):
            sums = _float32_moments(X, n_jobs)
        variances = sums.scatter.diagonal() / len(X)
        if np.isfinite(sums.scatter).all() and variances[variances > 0].min(initial=0.5) > 1e-25:
            axes = from_moments(sums, count, standardise)
            if axes.scatter[-1] > 1e-3 * axes.scatter[0]:
                return axes
    return from_moments(moments(X, n_jobs=n_jobs), count, standardise)


def _float32_moments(X: np.ndarray, n_jobs: int | None) -> Moments:
    features, tile_rows = X.shape[1], 4096
    origin = X[:: -(-len(X) // 256)].mean(axis=0, dtype=np.float64).astype(np.float32)

    def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
        rows = X[block]
        buffer, ones = np.empty_like(rows[:tile_rows]), np.ones(tile_rows, np.float32)
        total, products = np.zeros(features), np.zeros((features, features))
        for some in row_blocks(len(rows), tile_rows):
            tile = np.subtract(rows[some], origin, out=buffer[: some.stop - some.start])
            total += ones[: len(tile)] @ tile
            products += tile.T @ tile
        return total, products

    blocks = row_blocks(len(X), max(tile_rows, -(-len(X) // 16)))
    total, products = sum_blocks(of_block, blocks, n_jobs)
    return Moments(len(X), origin + total / len(X), products - np.outer(total, total / len(X)))


def by_gram(X: np.ndarray, count: int, columns: Columns, n_jobs: int | None) -> Axes:
    """For more features than rows: CC' has the same eigenvalues, and C' maps its eigenvectors."""
    C = WideRows(X, columns.mean, 1 / columns.scale, n_jobs)
    values, vectors = _leading(C.products(), count)
    values[len(X) - 1 :] = 0.0  # Centring empties the m-th axis.
    return Axes(values, _as_axes(C.combined(vectors.T), values), columns)


def _as_axes(mapped: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values[-1] > 1e-6 * values[0]:
        return mapped / np.sqrt(values)[:, None]
    # Faint axes are mostly rounding error, which must be made perpendicular to the others.
    return np.linalg.qr(mapped.T)[0].T


def of_sparse(X: Any, count: int, standardise: bool, tol: float, n_jobs: int | None) -> Axes:
    """From the covariance or, for few axes of many features, by ARPACK's Lanczos iteration."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    table = SparseRows(X, True, n_jobs)
    (m, n), is_few = X.shape, X.shape[1] > 500 and 3 * count < min(X.shape)
    sums = table.moments(None, diagonal=is_few)
    given = Moments(sums.weight, sums.mean + table.shift, sums.scatter)
    if not is_few:
        return from_moments(given, count, standardise)
    columns = Columns.of(given, standardise)
    if not columns.scatter.any():
        return Axes(np.zeros(count), np.eye(count, n), columns)
    scale, ones = columns.scale, np.ones(m)
    if m < n:  # CC' is the smaller, and centring the rows is centring its vectors.
        across, zeros, weights = SparseRows(table.X.T, False, n_jobs), np.zeros(m), scale**-2

    def times(vector: np.ndarray) -> np.ndarray:
        if m >= n:
            return table.scatter_times(vector / scale, sums.mean, ones) / scale
        image = across.scatter_times(vector - vector.mean(), zeros, weights)
        return image - image.mean()

    operator = LinearOperator((min(m, n),) * 2, times, dtype=np.float64)
    values, vectors = eigsh(operator, count, tol=max(tol, 1e-10), v0=np.cos(range(min(m, n))))
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    if m >= n:
        return Axes(values, vectors.T, columns)
    mapped = across.times(vectors - vectors.mean(axis=0)).T / scale
    return Axes(values, _as_axes(mapped, values), columns)


def by_svd(X: np.ndarray, count: int, columns: Columns) -> Axes:
    """Slowest, but it squares nothing, so even the faintest axes keep their digits."""
    _, singular, directions = np.linalg.svd(columns.centred(X), full_matrices=False)
    return Axes(singular[:count] ** 2, directions[:count], columns)


def by_krylov(
    X: np.ndarray,
    count: int,
    columns: Columns,
    most_passes: int,
    rng: np.random.RandomState,
    n_jobs: int | None,
) -> Axes:
    """For few axes of a large table: the best axes in the span of V, SV, S²V, ...

    V is random, and S is C'C or CC', whichever is smaller. Keeping every power needs about half
    the passes of the usual randomised method, which keeps only the last.
    """
    table = _Centred(X, columns, n_jobs)
    size = table.matrix.shape[1]
    width = min(-(-(count + max(6, count // 5)) // 8) * 8, size)
    basis, images = np.empty((size, 0)), np.empty((size, 0))
    fresh, previous = np.linalg.qr(rng.standard_normal((size, width)))[0], np.zeros(count)
    for _ in range(most_passes):
        basis, images = np.hstack([basis, fresh]), np.hstack([images, table.squared_times(fresh)])
        values, vectors = _leading(basis.T @ images, count)
        if (values - previous <= 1e-4 * values).all() or basis.shape[1] == size:
            break
        fresh, previous = images[:, -width:][:, : size - basis.shape[1]], values
        for _ in range(2):  # Once is not enough when little that is new remains.
            fresh = np.linalg.qr(fresh - basis @ (basis.T @ fresh))[0]
        if np.abs(basis.T @ fresh).max() > 1e-8:  # Nothing new remains.
            break
    # The images are one power further on, at no cost.
    span = np.linalg.qr(images @ vectors)[0]
    left, singular, right = np.linalg.svd(table.times(span), full_matrices=False)
    return Axes(singular**2, left.T if table.is_wide else right @ span.T, columns)


class _Centred:
    """Products with C, or with C' if that is taller, as ``matrix - outer(left, right)``."""

    def __init__(self, X: np.ndarray, columns: Columns, n_jobs: int | None) -> None:
        mean = columns.mean
        # Subtracting the means afterwards saves a copy, but loses digits when they are large.
        if (columns.scale != 1).any() or len(X) * (mean @ mean) > 10 * columns.scatter.sum():
            given, X, mean = X, np.empty_like(X), np.zeros_like(mean)

            def centre(block: slice) -> None:
                X[block] = columns.centred(given[block])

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

    def squared_times(self, V: np.ndarray) -> np.ndarray:
        """One pass over the table: each block is used twice while it is in the cache."""
        V, shift = V.astype(self.matrix.dtype), self.right @ V

        def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
            half = self._block_times(block, V, shift)
            size = np.abs(half).max() or np.float64(1)  # Squares might leave float32's range.
            back = (half / size).astype(V.dtype).T @ self.matrix[block]
            return back * size, self.left[block] @ half

        product, correction = sum_blocks(of_block, self.blocks, self.n_jobs)
        return product.T - np.outer(self.right, correction)


def _leading(symmetric: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    size = len(symmetric)
    found = 0
    if size > 30 and count < size // 5:  # It can come back short when many values are equal.
        values, vectors, found, *_ = dsyevr(
            symmetric, range="I", il=size - count + 1, iu=size, lwork=64 * size
        )
        values = values[:found]
    if found != count:
        values, vectors = np.linalg.eigh(symmetric)
    return np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count]
