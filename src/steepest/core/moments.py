"""Weighted means and the centred X'X, as a sum over row blocks.

A block is read a tile at a time. Each tile is converted to float64 and moved next to the origin
in a buffer that stays in the cache, so float32 data and large offsets cost no digits, and X is
never copied.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from steepest.core.blas import AS_IS, TRANSPOSED, UPPER, blas
from steepest.core.errors import SteepestError
from steepest.core.kernels import kernel
from steepest.core.threads import row_blocks, serial_blas, sum_blocks
from steepest.core.validation import FLOATS, read_only

_NO_WEIGHTS = read_only(np.empty(0))
_TILE_ROWS = 256


@dataclass
class Moments:
    """Sums that describe a set of rows. ``a + b`` describes both sets together.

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
        gap = other.mean - self.mean
        scatter = self._squares(gap * np.sqrt(self.weight / weight * other.weight))
        scatter += self.scatter
        scatter += other.scatter
        return Moments(weight, self.mean + gap * (other.weight / weight), scatter)

    def about(self, point: np.ndarray | float) -> np.ndarray:
        """The scatter about ``point`` instead of the mean; about 0, it is the plain X'X."""
        return self.scatter + self.weight * self._squares(self.mean - point)

    def _squares(self, vector: np.ndarray) -> np.ndarray:
        return vector * vector if self.scatter.ndim == 1 else vector[:, None] * vector


class Cells(NamedTuple):
    """A matrix in either memory order, as one flat view, so that kernels compile once for both.

    Row i (or column i, unless ``by_rows``) starts at ``values[i * stride]``.
    """

    values: np.ndarray
    stride: int
    by_rows: bool

    @classmethod
    def of(cls, X: np.ndarray) -> "Cells":
        if X.dtype in FLOATS and X.flags.aligned:
            for lines, by_rows in ((X, True), (X.T, False)):
                count, length = lines.shape
                if lines.flags.c_contiguous:
                    return cls(read_only(lines.reshape(-1)), length, by_rows)
                stride, remainder = divmod(lines.strides[0], X.itemsize)
                if lines.strides[1] == X.itemsize and stride >= length and not remainder:
                    span = (count - 1) * stride + length
                    flat = as_strided(lines, (span,), (X.itemsize,), writeable=False)
                    return cls(flat, stride, by_rows)
        return cls.of(np.array(X, X.dtype if X.dtype in FLOATS else np.float64, order="C"))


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
    if any(given is not None and len(given) != rows for given in (weights, targets)):
        raise SteepestError(f"Weights and targets must have one entry for each of {rows} rows.")
    cells = Cells.of(X)
    extra = np.empty((rows, 0)) if targets is None else targets.reshape(rows, -1)
    extra = read_only(np.ascontiguousarray(extra, np.float64))
    given = _NO_WEIGHTS if weights is None else read_only(np.ascontiguousarray(weights, np.float64))
    width = columns + extra.shape[1]
    if rows == 0:
        return Moments(0.0, np.zeros(width), np.zeros(width if diagonal else (width, width)))

    def of_block(block: slice) -> Moments:
        mean = np.zeros(width)
        sums = np.zeros((2 if diagonal else width + 1, width + 1))
        roots, tile = np.ones(_TILE_ROWS), np.empty(_TILE_ROWS * (width + 1))
        weight = _block_moments(
            *cells, extra, given, block.start, block.stop, diagonal, roots, tile, mean, sums
        )
        return Moments(weight, mean, sums[0, :width] if diagonal else sums[:width, :width])

    # Large enough to repay a thread's start and an (n, n) merge.
    block_rows = max(2048, 400_000 // (width + 1), rows // 64)
    with serial_blas(), np.errstate(invalid="ignore", over="ignore"):
        total = sum_blocks(of_block, row_blocks(rows, block_rows), n_jobs)
    if not np.isfinite(total.scatter if diagonal else total.scatter.diagonal()).all():
        raise SteepestError(
            "The input contains NaN, infinity or a value too large to square. "
            "Fill in or remove those values first."
        )
    return total


@kernel(allocates=False)
def load_tile(
    values: np.ndarray,
    stride: int,
    by_rows: bool,
    start: int,
    rows: int,
    columns: int,
    shift: np.ndarray,
    scales: np.ndarray,
    tile: np.ndarray,
    tile_stride: int,
) -> None:
    """(x - shift) * scale for ``rows`` rows from ``start``, into ``tile`` in X's own order."""
    if by_rows:
        for i in range(rows):
            source, target, scale = (
                values[(start + i) * stride :],
                tile[i * tile_stride :],
                scales[i],
            )
            for j in range(columns):
                target[j] = (source[j] - shift[j]) * scale
    else:
        for j in range(columns):
            source, target, origin = values[j * stride + start :], tile[j * tile_stride :], shift[j]
            for i in range(rows):
                target[i] = (source[i] - origin) * scales[i]


@kernel(allocates=False, reorder=True)
def _block_moments(
    values: np.ndarray,
    stride: int,
    by_rows: bool,
    extra: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
    diagonal: bool,
    roots: np.ndarray,
    tile: np.ndarray,
    mean: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Fill ``mean`` and the scatter in ``sums``, and return the weight.

    A tile's rows are √w (x - shift, targets - shift, 1), so one product gives all the sums.
    """
    width = len(mean)
    columns = width - extra.shape[1]
    # The heaviest row is a shift near enough to the mean, and exact for a constant column.
    anchor = start
    if len(weights):
        heaviest = weights[start]
        for i in range(start, stop):
            if weights[i] > heaviest:
                anchor, heaviest = i, weights[i]
    for j in range(columns):
        mean[j] = values[anchor * stride + j if by_rows else j * stride + anchor]
    for j in range(columns, width):
        mean[j] = extra[anchor, j - columns]

    row_step, column_step = (width + 1, 1) if by_rows else (1, len(roots))
    tile_stride = row_step * column_step
    for first in range(start, stop, len(roots)):
        rows = stop - first if stop - first < len(roots) else len(roots)
        tile_weights = weights[first:]
        for i in range(rows if len(weights) else 0):
            roots[i] = np.sqrt(tile_weights[i])
        load_tile(values, stride, by_rows, first, rows, columns, mean, roots, tile, tile_stride)
        for j in range(columns, width):
            for i in range(rows):
                value = extra[first + i, j - columns] - mean[j]
                tile[i * row_step + j * column_step] = value * roots[i]
        for i in range(rows):
            tile[i * row_step + width * column_step] = roots[i]
        if diagonal:
            _add_squares(tile, tile_stride, by_rows, rows, roots, sums[0], sums[1])
        else:
            form, size = AS_IS if by_rows else TRANSPOSED, width + 1
            blas("dsyrk", (UPPER, form, size, rows, 1.0, tile, tile_stride, 1.0, sums, size))

    totals = sums[len(sums) - 1]
    weight = totals[width]
    if weight > 0:
        for j in range(width):
            offset = totals[j] / weight
            mean[j] += offset
            if diagonal:
                sums[0, j] -= offset * totals[j]
            else:
                for k in range(j + 1):
                    sums[j, k] -= offset * totals[k]
                    sums[k, j] = sums[j, k]
    return weight


@kernel(allocates=False, reorder=True)
def _add_squares(
    tile: np.ndarray,
    tile_stride: int,
    by_rows: bool,
    rows: int,
    roots: np.ndarray,
    squares: np.ndarray,
    totals: np.ndarray,
) -> None:
    if by_rows:
        for i in range(rows):
            line, root = tile[i * tile_stride :], roots[i]
            for j in range(len(squares)):
                squares[j] += line[j] * line[j]
                totals[j] += line[j] * root
    else:
        for j in range(len(squares)):
            line, square, total = tile[j * tile_stride :], 0.0, 0.0
            for i in range(rows):
                square += line[i] * line[i]
                total += line[i] * roots[i]
            squares[j] += square
            totals[j] += total
