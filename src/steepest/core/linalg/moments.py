"""Weighted means and the centred X'X, as a sum over row blocks.

A block is read a tile at a time. Each tile is converted to float64 and shifted close to zero in a
buffer that stays in the cache, so float32 data and large offsets cost no digits, and X is never
copied.
"""

from dataclasses import dataclass

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import prefetch
from steepest.core.linalg.gram import add_gram, zero_tile
from steepest.core.linalg.matrix_view import MatrixView
from steepest.core.threads import even_blocks, serial_blas, sum_blocks
from steepest.core.validation import read_only

_NO_WEIGHTS = read_only(np.empty(0))
_TILE_ROWS = 256


@dataclass
class Moments:
    """Sufficient statistics of a set of rows. ``a + b`` merges two sets, by Chan's formula.

    ``weight`` is the sum of the row weights, ``mean`` (n,) the weighted mean, and ``scatter``
    the weighted sum of (x - mean)(x - mean)': (n, n), or its diagonal (n,). The covariance is
    ``scatter / weight``. A constant column's scatter is exactly zero.
    """

    weight: float
    mean: np.ndarray
    scatter: np.ndarray

    def __add__(self, other: "Moments") -> "Moments":
        if other.weight == 0 or self.weight == 0:
            return self if other.weight == 0 else other
        weight = self.weight + other.weight
        delta = other.mean - self.mean
        scatter = self._outer(delta * np.sqrt(self.weight / weight * other.weight))
        scatter += self.scatter
        scatter += other.scatter
        mean = self.mean + delta * (other.weight / weight)
        return Moments(weight=weight, mean=mean, scatter=scatter)

    def about(self, point: np.ndarray | float) -> np.ndarray:
        """The scatter about ``point`` instead of the mean; about 0, it is the plain X'X."""
        return self.scatter + self.weight * self._outer(self.mean - point)

    def _outer(self, vector: np.ndarray) -> np.ndarray:
        return vector * vector if self.scatter.ndim == 1 else vector[:, None] * vector


def moments(
    X: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    targets: np.ndarray | None = None,
    diagonal: bool = False,
    n_jobs: int | None = None,
) -> Moments:
    """The moments of the rows of ``X`` (m, n), the same on any number of threads.

    ``targets`` (m,) or (m, k) count as further columns, after those of ``X``. With ``diagonal``,
    only each column's own scatter is computed. NaN and infinity are refused, so a caller needs
    no pass of its own to look for them.
    """
    rows, columns = X.shape
    if any(vector is not None and len(vector) != rows for vector in (weights, targets)):
        raise SteepestError(f"Weights and targets must have one entry for each of {rows} rows.")
    view = MatrixView.of(X)
    target_columns = np.empty((rows, 0)) if targets is None else targets.reshape(rows, -1)
    target_columns = read_only(np.ascontiguousarray(target_columns, np.float64))
    row_weights = _NO_WEIGHTS
    if weights is not None:
        row_weights = read_only(np.ascontiguousarray(weights, np.float64))
    width = columns + target_columns.shape[1]
    if rows == 0:
        scatter = np.zeros(width if diagonal else (width, width))
        return Moments(weight=0.0, mean=np.zeros(width), scatter=scatter)

    def block_moments(block: slice) -> Moments:
        tile, mean = zero_tile(width + 1, _TILE_ROWS), np.zeros(width)
        sums = np.zeros((2 if diagonal else len(tile), len(tile)))
        weight = _accumulate_moments(
            *view, target_columns, row_weights, block.start, block.stop, diagonal, tile, mean, sums
        )
        scatter = sums[0, :width] if diagonal else sums[:width, :width]
        return Moments(weight=weight, mean=mean, scatter=scatter)

    # Large enough to outweigh the handoff to a thread, and an (n, n) merge.
    block_rows = max(2048, 400_000 // (width + 1), rows // 64)
    with serial_blas(), np.errstate(invalid="ignore", over="ignore"):
        total = sum_blocks(block_moments, even_blocks(rows, block_rows), n_jobs)
    if not np.isfinite(total.scatter if diagonal else total.scatter.diagonal()).all():
        raise SteepestError(
            "The input contains NaN, infinity or a value too large to square. "
            "Fill in or remove those values first."
        )
    return total


@kernel(allocates=False, inline=True)
def _transpose_rows(
    values: np.ndarray,
    stride: int,
    rows: int,
    shift: np.ndarray,
    sqrt_weights: np.ndarray,
    tile: np.ndarray,
) -> None:
    """tile[j, i] = √w[i] (x[i, j] - shift[j]), four rows at a time so that writes are adjacent."""
    for i in range(0, rows, 4):
        for lookahead in range(0, 4 * len(shift), 8):
            prefetch(values, (i + 16) * stride + lookahead)
        a, b = values[i * stride :], values[min(i + 1, rows - 1) * stride :]
        c, d = values[min(i + 2, rows - 1) * stride :], values[min(i + 3, rows - 1) * stride :]
        p, q = sqrt_weights[i], sqrt_weights[i + 1]
        r, s = sqrt_weights[i + 2], sqrt_weights[i + 3]
        for j in range(len(shift)):
            column, x0 = tile[j][i:], shift[j]
            scaled = (a[j] - x0) * p, (b[j] - x0) * q, (c[j] - x0) * r, (d[j] - x0) * s
            column[0], column[1], column[2], column[3] = scaled


@kernel(allocates=False, reorder=True)
def _accumulate_moments(
    values: np.ndarray,
    stride: int,
    row_major: bool,
    targets: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    diagonal: bool,
    tile: np.ndarray,
    mean: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Fill ``mean`` and the scatter in ``sums``, and return the weight.

    The tile holds √w (x - shift, targets - shift, 1), so one product gives all the sums.
    """
    width = len(mean)
    columns = width - targets.shape[1]
    # Shift by the row of greatest weight: it is close to the mean, and zeroes a constant column.
    anchor, max_weight = start, 0.0
    for i in range(start, stop if len(weights) else start):
        if weights[i] > max_weight:
            anchor, max_weight = i, weights[i]
    for j in range(columns):
        mean[j] = values[anchor * stride + j if row_major else j * stride + anchor]
    for j in range(columns, width):
        mean[j] = targets[anchor, j - columns]

    sqrt_weights, totals = tile[width], sums[1 if diagonal else width]
    for first in range(start, stop, _TILE_ROWS):
        rows = stop - first if stop - first < _TILE_ROWS else _TILE_ROWS
        tile_weights = weights[first:]
        for i in range(rows):
            sqrt_weights[i] = np.sqrt(tile_weights[i]) if len(weights) else 1.0
        if row_major and diagonal:
            for i in range(rows):
                source, weight = values[(first + i) * stride :], sqrt_weights[i] * sqrt_weights[i]
                for j in range(columns):
                    delta = source[j] - mean[j]
                    totals[j] += weight * delta
                    sums[0, j] += weight * delta * delta
        elif row_major:
            _transpose_rows(
                values[first * stride :], stride, rows, mean[:columns], sqrt_weights, tile
            )
        else:
            for j in range(columns):
                source, shift = values[j * stride + first :], mean[j]
                for i in range(rows):
                    tile[j, i] = (source[i] - shift) * sqrt_weights[i]
        for j in range(columns, width):
            for i in range(rows):
                tile[j, i] = (targets[first + i, j - columns] - mean[j]) * sqrt_weights[i]
        if diagonal:
            for j in range(columns if row_major else 0, width + 1):
                square, total = 0.0, 0.0
                for i in range(rows):
                    square += tile[j, i] * tile[j, i]
                    total += tile[j, i] * sqrt_weights[i]
                sums[0, j] += square
                totals[j] += total
        else:
            add_gram(tile, rows, sums)

    # Move from sums about the shift to sums about the mean.
    weight = totals[width]
    for j in range(width if weight > 0 else 0):
        offset = totals[j] / weight
        mean[j] += offset
        if diagonal:
            sums[0, j] -= offset * totals[j]
        else:
            for k in range(j + 1):
                sums[j, k] -= offset * totals[k]
                sums[k, j] = sums[j, k]
    return weight
