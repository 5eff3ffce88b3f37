"""Dense rows times a small matrix: the one product behind linear predictions and PCA."""

from contextlib import nullcontext

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.intrinsics import load_element
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.linalg.blas import NO_TRANSPOSE, TRANSPOSE, blas
from steepest.core.linalg.matrix_view import MatrixView, shift_tile
from steepest.core.threads import even_blocks, map_threads, serial_blas
from steepest.core.validation import read_only

NOT_FINITE_MESSAGE = "X contains NaN or infinity. Fill in or remove those values first."


def project(
    X: np.ndarray,
    weights: np.ndarray,
    *,
    origin: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """``(X - origin) @ weights.T``, in the dtype of ``weights`` (outputs, n), without copying X.

    Rows are shifted and converted a cache-sized tile at a time, and in float64, so rows far from
    zero keep their digits.
    """
    (rows, columns), outputs = X.shape, len(weights)
    if weights.shape[1:] != (columns,) or (origin is not None and origin.shape != (columns,)):
        raise SteepestError(f"The model's arrays do not fit its {columns} features.")
    out = np.empty((rows, outputs), weights.dtype)
    # For several outputs BLAS repacks a large X, which is slower than multiplying small tiles.
    in_place = origin is None and X.dtype == weights.dtype and (outputs == 1 or X.size <= 50_000)

    def project_block(block: slice) -> None:
        if in_place:
            with np.errstate(invalid="ignore", over="ignore"):
                np.matmul(X[block], weights.T, out=out[block])
        else:
            _convert_and_project(X[block], origin, weights, out[block])

    max_block_rows = max(128, 4_000_000 // (columns * (4 + outputs)), rows // 64)
    # Setting BLAS's thread limit takes several times as long as predicting one row.
    with serial_blas() if rows > 1 else nullcontext():
        map_threads(project_block, even_blocks(rows, max_block_rows), n_jobs)
    return out


def refuse_non_finite(results: np.ndarray) -> np.ndarray:
    """Check the results instead of X: a NaN or infinity always reaches them, and they are fewer."""
    if not np.isfinite(results).all():
        raise SteepestError(NOT_FINITE_MESSAGE)
    return results


def _convert_and_project(
    X: np.ndarray, origin: np.ndarray | None, weights: np.ndarray, out: np.ndarray
) -> None:
    view, (outputs, columns) = MatrixView.of(X), weights.shape
    shift = np.zeros(columns) if origin is None else np.ascontiguousarray(origin, np.float64)
    shift, transposed = read_only(shift), read_only(np.ascontiguousarray(weights.T))
    if outputs == 1 and view.row_major:
        _dot_rows(view.values, view.stride, shift, transposed, out)
        return
    # Small enough to stay in the cache, and large enough to repay reading the weights again.
    tile_rows = max(4096 // columns, min(4 * outputs, 256), 16 if view.row_major else 128)
    _project_tiles(*view, shift, transposed, np.empty(tile_rows * columns, weights.dtype), out)


@kernel(allocates=False, reorder=True)
def _dot_rows(
    values: np.ndarray, stride: int, shift: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """The case of one output, where writing a tile would take as long as the product."""
    for i in range(len(out)):
        total = 0.0
        for j in range(len(shift)):
            shifted = _subtract(load_element(values, i * stride + j), shift[j])
            total += shifted * load_element(weights, j)
        out[i, 0] = total


@inlined
def _subtract(value: float, shift: float) -> float:
    """Compiled without ``reorder``, so that (x - shift) w cannot become x w - shift w."""
    return value - shift


@kernel(allocates=False)
def _project_tiles(
    values: np.ndarray,
    stride: int,
    row_major: bool,
    shift: np.ndarray,
    weights: np.ndarray,
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    n, outputs = weights.shape
    tile_rows, one, zero = len(tile) // n, tile.dtype.type(1), tile.dtype.type(0)
    for start in range(0, len(out), tile_rows):
        rows = len(out) - start if len(out) - start < tile_rows else tile_rows
        shift_tile(values, stride, row_major, shift, start, rows, tile)
        # BLAS is column-major, so it computes out' = weights' tile'.
        layout, leading = (NO_TRANSPOSE, n) if row_major else (TRANSPOSE, rows)
        product = (NO_TRANSPOSE, layout, outputs, rows, n, one, weights, outputs, tile, leading)
        target = out[start:]
        if tile.itemsize == 4:
            blas("sgemm", (*product, zero, target, outputs))
        elif outputs == 1:
            blas("dgemv", (NO_TRANSPOSE, rows, n, one, tile, leading, weights, 1, zero, target, 1))
        else:
            blas("dgemm", (*product, zero, target, outputs))
