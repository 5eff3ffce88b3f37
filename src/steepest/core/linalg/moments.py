"""Weighted means and the centred X'X, as a sum over row blocks; and XX' for wide tables.

A block is read a tile at a time. Each tile is converted to float64 and moved next to the origin
in a buffer that stays in the cache, so float32 data and large offsets cost no digits, and X is
never copied.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import HAS_AVX512, prefetch
from steepest.core.linalg.blas import TRANSPOSED, UPPER, blas
from steepest.core.threads import map_threads, row_blocks, serial_blas, sum_blocks
from steepest.core.validation import FLOATS, read_only

_NO_WEIGHTS = read_only(np.empty(0))
_TILE_ROWS = 256
# Up to this width our own loop beats BLAS, which spends half its time repacking narrow tiles.
_NARROW = 256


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


class MatrixView(NamedTuple):
    """A matrix in either memory order, as one flat view, so that kernels compile once for both.

    Row i (or column i, unless ``by_rows``) starts at ``values[i * stride]``.
    """

    values: np.ndarray
    stride: int
    by_rows: bool

    @classmethod
    def of(cls, X: np.ndarray) -> "MatrixView":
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
    cells = MatrixView.of(X)
    extra = np.empty((rows, 0)) if targets is None else targets.reshape(rows, -1)
    extra = read_only(np.ascontiguousarray(extra, np.float64))
    given = _NO_WEIGHTS if weights is None else read_only(np.ascontiguousarray(weights, np.float64))
    width = columns + extra.shape[1]
    if rows == 0:
        return Moments(0.0, np.zeros(width), np.zeros(width if diagonal else (width, width)))

    def of_block(block: slice) -> Moments:
        tile, mean = new_tile(width + 1, _TILE_ROWS), np.zeros(width)
        sums = np.zeros((2 if diagonal else len(tile), len(tile)))
        weight = _block_moments(
            *cells, extra, given, block.start, block.stop, diagonal, tile, mean, sums
        )
        return Moments(weight, mean, sums[0, :width] if diagonal else sums[:width, :width])

    # Large enough to repay a thread's start and an (n, n) merge.
    block_rows = max(2048, 400_000 // (width + 1), rows // 64)
    with serial_blas(), np.errstate(invalid="ignore", over="ignore"):
        total = sum_blocks(of_block, even_blocks(rows, block_rows), n_jobs)
    if not np.isfinite(total.scatter if diagonal else total.scatter.diagonal()).all():
        raise SteepestError(
            "The input contains NaN, infinity or a value too large to square. "
            "Fill in or remove those values first."
        )
    return total


class WideRows(NamedTuple):
    """C = (X - mean) * factors, for more columns than rows. It is made a tile at a time."""

    X: np.ndarray
    mean: np.ndarray
    factors: np.ndarray
    n_jobs: int | None

    def products(self) -> np.ndarray:
        """CC', (m, m)."""
        rows, columns = self.X.shape

        def of_block(block: slice) -> np.ndarray:
            tile = new_tile(rows, _TILE_ROWS)
            sums = np.zeros((len(tile), len(tile)))
            for first in range(block.start, block.stop, _TILE_ROWS):
                some = slice(first, min(first + _TILE_ROWS, block.stop))
                out = np.subtract(
                    self.X[:, some], self.mean[some], tile[:rows, : some.stop - first]
                )
                if (self.factors[some] != 1).any():
                    out *= self.factors[some]
                add_products(tile, out.shape[1], sums)
            return sums

        blocks = even_blocks(columns, max(512, 10**8 // rows**2, columns // 8, 3 * rows))
        with serial_blas():
            sums = sum_blocks(of_block, blocks, self.n_jobs)
        _mirror(sums)
        return sums[:rows, :rows]

    def combined(self, shares: np.ndarray) -> np.ndarray:
        """``shares @ C``, where ``shares`` is (k, m)."""

        def of_block(some: slice) -> np.ndarray:
            return shares @ (self.X[:, some] - self.mean[some]) * self.factors[some]

        with serial_blas():
            blocks = row_blocks(self.X.shape[1], _TILE_ROWS)
            return np.hstack(map_threads(of_block, blocks, self.n_jobs))


def even_blocks(rows: int, most_rows: int) -> list[slice]:
    """One block, or an even number of equal ones, which threads share without a straggler."""
    count = -(-rows // most_rows)
    return row_blocks(rows, -(-rows // (count + count % 2)) if count > 1 else rows)


def far_offsets(sample: np.ndarray) -> np.ndarray:
    """The first row's value in the columns that are far from zero for their spread; else zero."""
    first = sample[0].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(abs(sample - first).max(axis=0) * 10 < abs(first), first, 0.0)


@kernel(allocates=False, inline=True)
def shift_tile(
    values: np.ndarray,
    stride: int,
    by_rows: bool,
    shift: np.ndarray,
    first: int,
    rows: int,
    tile: np.ndarray,
) -> None:
    """Write ``rows`` rows of ``MatrixView``, minus ``shift``, to the flat ``tile`` in their order."""
    n = len(shift)
    if by_rows:
        for i in range(rows):
            source, target = values[(first + i) * stride :], tile[i * n :]
            for j in range(n):
                target[j] = source[j] - shift[j]
    else:
        for j in range(n):
            source, target, offset = values[j * stride + first :], tile[j * rows :], shift[j]
            for i in range(rows):
                target[i] = source[i] - offset


@kernel(allocates=False)
def _mirror(square: np.ndarray) -> None:
    for first in range(0, len(square), 16):  # A strip at a time, so that writes share cache lines.
        for k in range(min(first + 16, len(square))):
            for j in range(max(first, k), min(first + 16, len(square))):
                square[k, j] = square[j, k]


def new_tile(columns: int, rows: int) -> np.ndarray:
    """Zeros to hold a tile, a column to a line, with the columns rounded up to fours.

    Lines start on a cache line, and are a little too long so that they do not evict each other.
    """
    lines, length = columns + -columns % 4, rows + 8
    room = np.zeros(lines * length + 8)
    first = -room.ctypes.data % 64 // 8
    return room[first : first + lines * length].reshape(lines, length)


@kernel(allocates=False, reorder=True)
def add_products(tile: np.ndarray, rows: int, sums: np.ndarray) -> None:
    """Add tile·tile', over its first ``rows`` rows, to the lower triangle of ``sums``."""
    size = len(tile)
    if size > _NARROW:
        blas("dsyrk", (UPPER, TRANSPOSED, size, rows, 1.0, tile, tile.shape[1], 1.0, sums, size))
        return
    # Sixteen dot products at once stay in AVX-512's registers, and take only eight loads a step.
    # With half the registers, the compiler drops the eight that are not added to the sums.
    lines = 4 if HAS_AVX512 else 2
    for j in range(0, size, lines):
        for k in range(0, j + lines, 4):
            a, b, c, d = tile[j], tile[j + 1], tile[j + lines - 2], tile[j + lines - 1]
            e, f, g, h = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
            ae = af = ag = ah = be = bf = bg = bh = ce = cf = cg = ch = de = df = dg = dh = 0.0
            for i in range(rows):
                p, q, r, s, w, x, y, z = a[i], b[i], c[i], d[i], e[i], f[i], g[i], h[i]
                ae, af, ag, ah = ae + p * w, af + p * x, ag + p * y, ah + p * z
                be, bf, bg, bh = be + q * w, bf + q * x, bg + q * y, bh + q * z
                ce, cf, cg, ch = ce + r * w, cf + r * x, cg + r * y, ch + r * z
                de, df, dg, dh = de + s * w, df + s * x, dg + s * y, dh + s * z
            found = (ae, af, ag, ah, be, bf, bg, bh, ce, cf, cg, ch, de, df, dg, dh)
            for cell in range(4 * lines):
                sums[j + cell // 4, k + cell % 4] += found[cell]


@kernel(allocates=False, inline=True)
def _turn_rows(
    values: np.ndarray,
    stride: int,
    rows: int,
    shift: np.ndarray,
    roots: np.ndarray,
    tile: np.ndarray,
) -> None:
    """``tile[j, i] = (x[i, j] - shift[j]) * roots[i]``. Four rows at once share a cache line."""
    for i in range(0, rows, 4):
        for ahead in range(0, 4 * len(shift), 8):
            prefetch(values, (i + 16) * stride + ahead)
        a, b = values[i * stride :], values[min(i + 1, rows - 1) * stride :]
        c, d = values[min(i + 2, rows - 1) * stride :], values[min(i + 3, rows - 1) * stride :]
        p, q, r, s = roots[i], roots[i + 1], roots[i + 2], roots[i + 3]
        for j in range(len(shift)):
            line, by = tile[j][i:], shift[j]
            four = (a[j] - by) * p, (b[j] - by) * q, (c[j] - by) * r, (d[j] - by) * s
            line[0], line[1], line[2], line[3] = four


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
    tile: np.ndarray,
    mean: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Fill ``mean`` and the scatter in ``sums``, and return the weight.

    The tile holds √w (x - shift, targets - shift, 1), so one product gives all the sums.
    """
    width = len(mean)
    columns = width - extra.shape[1]
    # The heaviest row is a shift near enough to the mean, and exact for a constant column.
    anchor, heaviest = start, 0.0
    for i in range(start, stop if len(weights) else start):
        if weights[i] > heaviest:
            anchor, heaviest = i, weights[i]
    for j in range(columns):
        mean[j] = values[anchor * stride + j if by_rows else j * stride + anchor]
    for j in range(columns, width):
        mean[j] = extra[anchor, j - columns]

    roots, totals = tile[width], sums[1 if diagonal else width]
    for first in range(start, stop, _TILE_ROWS):
        rows = stop - first if stop - first < _TILE_ROWS else _TILE_ROWS
        tile_weights = weights[first:]
        for i in range(rows):
            roots[i] = np.sqrt(tile_weights[i]) if len(weights) else 1.0
        if by_rows and diagonal:
            for i in range(rows):
                source, weight = values[(first + i) * stride :], roots[i] * roots[i]
                for j in range(columns):
                    gap = source[j] - mean[j]
                    totals[j] += weight * gap
                    sums[0, j] += weight * gap * gap
        elif by_rows:
            _turn_rows(values[first * stride :], stride, rows, mean[:columns], roots, tile)
        else:
            for j in range(columns):
                source, shift = values[j * stride + first :], mean[j]
                for i in range(rows):
                    tile[j, i] = (source[i] - shift) * roots[i]
        for j in range(columns, width):
            for i in range(rows):
                tile[j, i] = (extra[first + i, j - columns] - mean[j]) * roots[i]
        if diagonal:
            for j in range(columns if by_rows else 0, width + 1):
                square, total = 0.0, 0.0
                for i in range(rows):
                    square += tile[j, i] * tile[j, i]
                    total += tile[j, i] * roots[i]
                sums[0, j] += square
                totals[j] += total
        else:
            add_products(tile, rows, sums)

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
