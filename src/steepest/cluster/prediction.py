"""New rows against fitted centres: the nearest one, or the distances to all."""

from collections.abc import Callable

import numpy as np

from steepest.cluster.blocks import (
    assigned_distances,
    choose_scaling,
    pack_centres,
    squared_distance,
)
from steepest.cluster.bounded import label_rows
from steepest.cluster.exhaustive import label_short_rows
from steepest.cluster.sparse import SparseDistances
from steepest.core.array_types import FloatMatrix
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.blas import NO_TRANSPOSE, blas
from steepest.core.linalg.projection import NOT_FINITE_MESSAGE, refuse_non_finite
from steepest.core.threads import even_blocks, map_threads, serial_blas
from steepest.core.validation import read_only


def nearest_centres(X: FloatMatrix, centres: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The label of each row, as int32."""
    if not isinstance(X, np.ndarray):
        return SparseDistances(X, n_jobs).nearest(centres)[0]
    # In a single pass, packing the rows into panels pays only if they are short.
    is_narrow = X.shape[1] <= 10 and len(centres) <= 64
    label_block = label_short_rows if is_narrow else label_rows
    scaling = choose_scaling(centres, X.dtype)
    packed, labels = pack_centres(centres, scaling), np.empty(len(X), np.int32)

    def label(rows: np.ndarray, span: slice) -> None:
        labels[span] = label_block(rows, scaling, packed)

    _for_each_block(X, len(centres), label, n_jobs)
    if labels.min() < 0:
        raise SteepestError(NOT_FINITE_MESSAGE)
    return labels


def nearest_distances(X: FloatMatrix, centres: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The squared distance from each row to its nearest centre."""
    if not isinstance(X, np.ndarray):
        return SparseDistances(X, n_jobs).nearest(centres)[1]
    X = read_only(np.ascontiguousarray(X))
    return assigned_distances(X, nearest_centres(X, centres, n_jobs), centres)


def all_distances(X: FloatMatrix, centres: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """The distance from each row to each centre: (rows, k), in the dtype of X."""
    if not isinstance(X, np.ndarray):
        return np.sqrt(SparseDistances(X, n_jobs).squared(centres), dtype=X.dtype)
    (k, features), origin = centres.shape, centres.mean(axis=0)
    # A row (x, 1, |x|²) times a column (-2c, |c|², 1) is |x - c|².
    augmented, shifted = np.ones((features + 2, k)), centres - origin
    augmented[:-2], augmented[-2] = -2 * shifted.T, np.einsum("ij,ij->i", shifted, shifted)
    distances = np.empty((len(X), k), X.dtype)
    tile_rows = min(len(X), max(4096 // (features + k), min(4 * k, 256), 16))

    def measure(rows: np.ndarray, span: slice) -> None:
        tile, squares = np.empty((tile_rows, features + 2)), np.empty((tile_rows, k))
        _distances(rows, centres, origin, augmented, tile, squares, distances[span].reshape(-1))
        refuse_non_finite(distances[span, 0])

    with serial_blas():
        _for_each_block(X, 4 * k, measure, n_jobs)
    return distances


def _for_each_block(
    X: np.ndarray, cost: int, use: Callable[[np.ndarray, slice], None], n_jobs: int | None
) -> None:
    """Call ``use(rows, span)`` on threads. ``cost`` is the work for each cell, which sizes blocks.

    The rows are in C order. Other layouts are copied in pieces that fit in the cache.
    """
    rows, features = X.shape

    def use_block(block: slice) -> None:
        step = rows if X.flags.c_contiguous else max(2**15 // features, 64)
        for start in range(block.start, block.stop, step):
            span = slice(start, min(start + step, block.stop))
            use(read_only(np.ascontiguousarray(X[span])), span)

    max_rows = max(64, 10**7 // ((features + 16) * (cost + 16)), rows // 64)
    map_threads(use_block, even_blocks(rows, max_rows), n_jobs)


@kernel(allocates=False)
def _distances(
    X: np.ndarray,
    centres: np.ndarray,
    origin: np.ndarray,
    augmented: np.ndarray,
    tile: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    width, k = augmented.shape
    for first in range(0, len(X), len(tile)):
        count = min(len(tile), len(X) - first)
        rows, rows_out = X[first:], out[first * k :]
        for i in range(count):
            tile[i, width - 2], tile[i, width - 1] = 1.0, _shift_row(rows, i, origin, tile)
        product = (NO_TRANSPOSE, NO_TRANSPOSE, k, count, width, 1.0, augmented, k, tile, width, 0.0)
        blas("dgemm", (*product, squares, k))
        for i in range(count):
            for j in range(k):
                if squares[i, j] <= 1e-5 * tile[i, width - 1]:  # Cancellation has lost digits.
                    squares[i, j] = squared_distance(rows, i, centres, j)
        for cell in range(count * k):
            rows_out[cell] = np.sqrt(squares.flat[cell])


@kernel(allocates=False, inline=True, reorder=True)
def _shift_row(X: np.ndarray, i: int, origin: np.ndarray, tile: np.ndarray) -> float:
    """Write row ``i`` minus ``origin`` to ``tile[i]``, and return its squared norm."""
    norm = 0.0
    for f in range(len(origin)):
        tile[i, f] = value = X[i, f] - origin[f]
        norm += value * value
    return norm
