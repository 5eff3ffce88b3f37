"""New rows against fitted centres: the nearest one, or the distances to all."""

from collections.abc import Callable

import numpy as np

from steepest.cluster.assignment import grouped_centres, label_rows
from steepest.cluster.lloyd import Block
from steepest.cluster.screening import Part, exact_distance, frame_around
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.blas import AS_IS, blas
from steepest.core.linalg.moments import even_blocks
from steepest.core.linalg.projection import FEW_CELLS, NOT_FINITE, refuse_non_finite
from steepest.core.threads import map_threads, serial_blas
from steepest.core.validation import read_only


def nearest_centres(X: np.ndarray, points: np.ndarray, n_jobs: int | None) -> np.ndarray:
    frame = frame_around(points, X.dtype)
    centres, labels = grouped_centres(points, frame), np.empty(len(X), np.int32)

    def label(rows: np.ndarray, at: slice) -> None:
        if X.shape[1] <= 8 and len(points) <= 64 and X.size > FEW_CELLS:
            # Such short rows fill a vector only side by side.
            block = Block(Part(refuse_non_finite(rows), None, frame), centres)
            block.reassign(centres, add=False)
            labels[at] = block.labels
        else:
            label_rows(rows, frame, centres, labels[at])

    _by_block(X, len(points), label, n_jobs)
    if labels.min() < 0:
        raise SteepestError(NOT_FINITE)
    return labels


def all_distances(X: np.ndarray, points: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """(rows, k), in the type of X."""
    (k, features), origin = points.shape, points.mean(axis=0)
    # With a row as (x, 1, |x|²), its product with this is |x|² - 2x·c + |c|².
    sides, shifted = np.ones((features + 2, k)), points - origin
    sides[:-2], sides[-2] = -2 * shifted.T, np.einsum("ij,ij->i", shifted, shifted)
    distances = np.empty((len(X), k), X.dtype)
    size = min(len(X), max(4096 // (features + k), min(4 * k, 256), 16))

    def measure(rows: np.ndarray, at: slice) -> None:
        room = np.empty((size, features + 2)), np.empty((size, k))
        _distances(rows, points, origin, sides, *room, distances[at].reshape(-1))
        refuse_non_finite(distances[at, 0])

    with serial_blas():
        _by_block(X, 4 * k, measure, n_jobs)
    return distances


def _by_block(
    X: np.ndarray, work: int, use: Callable[[np.ndarray, slice], None], n_jobs: int | None
) -> None:
    """Call ``use`` on rows in C order. Other orders are copied a cacheful at a time."""
    rows, features = X.shape

    def of_block(block: slice) -> None:
        step = rows if X.flags.c_contiguous else max(2**15 // features, 64)
        for first in range(block.start, block.stop, step):
            at = slice(first, min(first + step, block.stop))
            use(read_only(np.ascontiguousarray(X[at])), at)

    most_rows = max(64, 10**7 // ((features + 16) * (work + 16)), rows // 64)
    map_threads(of_block, even_blocks(rows, most_rows), n_jobs)


@kernel(allocates=False)
def _distances(
    rows: np.ndarray,
    points: np.ndarray,
    origin: np.ndarray,
    sides: np.ndarray,
    tile: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    width, k = sides.shape
    for first in range(0, len(rows), len(tile)):
        count = min(len(tile), len(rows) - first)
        some, some_out = rows[first:], out[first * k :]
        for i in range(count):
            tile[i, width - 2], tile[i, width - 1] = 1.0, _shift_row(some, i, origin, tile)
        product = (AS_IS, AS_IS, k, count, width, 1.0, sides, k, tile, width, 0.0)
        blas("dgemm", (*product, squares, k))
        for i in range(count):
            for j in range(k):
                if squares[i, j] <= 1e-5 * tile[i, width - 1]:  # So near that digits were lost.
                    squares[i, j] = exact_distance(some, i, points, j)
        for cell in range(count * k):
            some_out[cell] = np.sqrt(squares.flat[cell])


@kernel(allocates=False, inline=True, reorder=True)
def _shift_row(rows: np.ndarray, i: int, origin: np.ndarray, tile: np.ndarray) -> float:
    norm = 0.0
    for f in range(len(origin)):
        tile[i, f] = value = rows[i, f] - origin[f]
        norm += value * value
    return norm
