"""Rows times a small matrix, as in a prediction, without a shifted or converted copy of X."""

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.linalg.blas import AS_IS, TRANSPOSED, blas
from steepest.core.linalg.moments import MatrixView, even_blocks, shift_tile
from steepest.core.threads import map_threads, serial_blas
from steepest.core.validation import read_only

# Below this many cells, loading the kernel would take longer than it ever saves.
FEW_CELLS = 50_000
NOT_FINITE = "X contains NaN or infinity. Fill in or remove those values first."


def project(
    X: np.ndarray, origin: np.ndarray, matrix: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """``(X - origin) @ matrix.T`` in the type of ``matrix`` (outputs, n). The subtraction is
    float64's, so rows far from zero keep their digits.
    """
    if X.size < FEW_CELLS:
        with np.errstate(invalid="ignore", over="ignore"):
            return ((X - origin) @ matrix.T).astype(matrix.dtype, copy=False)
    cells, (rows, columns) = MatrixView.of(X), X.shape
    given = (
        read_only(np.ascontiguousarray(origin, np.float64)),
        read_only(np.array(matrix.T, order="C")),
    )
    if origin.shape != (columns,) or matrix.shape[1:] != (columns,):
        raise SteepestError(f"The model's arrays do not fit its {columns} features.")
    out = np.empty((rows, len(matrix)), matrix.dtype)
    # Few enough to stay in the cache, yet enough to repay reading the matrix again.
    tile_rows = max(4096 // columns, min(4 * len(matrix), 256), 16 if cells.by_rows else 128)
    most_rows = max(128, 4_000_000 // (columns * (4 + len(matrix))), rows // 64)

    def of_block(block: slice) -> None:
        if len(matrix) == 1 and cells.by_rows:
            _dot_rows(cells.values, cells.stride, *given, block.start, block.stop, out)
        else:
            tile = np.empty(tile_rows * columns, matrix.dtype)
            _project(*cells, *given, block.start, block.stop, tile, out)

    with serial_blas():
        map_threads(of_block, even_blocks(rows, most_rows), n_jobs)
    return out


def refuse_non_finite(results: np.ndarray) -> np.ndarray:
    """A NaN or infinity in X always reaches its row's results, which saves a pass to find one."""
    if not np.isfinite(results).all():
        raise SteepestError(NOT_FINITE)
    return results


@kernel(allocates=False, reorder=True)
def _dot_rows(
    values: np.ndarray,
    stride: int,
    origin: np.ndarray,
    matrix: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """For one output, writing a tile would take longer than the product."""
    for i in range(start, stop):
        total = 0.0
        for j in range(len(origin)):
            total += _gap(element(values, i * stride + j), origin[j]) * element(matrix, j)
        out[i, 0] = total


@inlined
def _gap(value: float, origin: float) -> float:
    """Apart, so that the compiler may not reorder it."""
    return value - origin


@kernel(allocates=False)
def _project(
    values: np.ndarray,
    stride: int,
    by_rows: bool,
    origin: np.ndarray,
    matrix: np.ndarray,
    start: int,
    stop: int,
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    n, outputs = matrix.shape
    size, one, zero = len(tile) // n, tile.dtype.type(1), tile.dtype.type(0)
    for first in range(start, stop, size):
        rows = stop - first if stop - first < size else size
        shift_tile(values, stride, by_rows, origin, first, rows, tile)
        # BLAS counts by columns, so to it these are out' = matrix' tile'.
        layout, step = (AS_IS, n) if by_rows else (TRANSPOSED, rows)
        product = (AS_IS, layout, outputs, rows, n, one, matrix, outputs, tile, step, zero)
        if tile.itemsize == 4:
            blas("sgemm", (*product, out[first:], outputs))
        elif outputs == 1:
            blas("dgemv", (AS_IS, rows, n, one, tile, step, matrix, 1, zero, out[first:], 1))
        else:
            blas("dgemm", (*product, out[first:], outputs))
