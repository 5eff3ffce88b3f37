"""A dense matrix as kernels read it: in place, in either memory order, a tile at a time."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from steepest.core.jit.kernels import kernel
from steepest.core.validation import FLOATS, read_only


class MatrixView(NamedTuple):
    """A matrix as one flat view, so that a kernel compiles once for both memory orders.

    Row i (or column i, unless ``row_major``) starts at ``values[i * stride]``.
    """

    values: np.ndarray
    stride: int
    row_major: bool

    @classmethod
    def of(cls, X: np.ndarray) -> "MatrixView":
        """A view of ``X``, or of a copy if it is not float or has no contiguous axis."""
        if X.dtype in FLOATS and X.flags.aligned:
            for matrix, row_major in ((X, True), (X.T, False)):
                count, length = matrix.shape
                if matrix.flags.c_contiguous:
                    flat = read_only(matrix.reshape(-1))
                    return cls(values=flat, stride=length, row_major=row_major)
                stride, remainder = divmod(matrix.strides[0], X.itemsize)
                if matrix.strides[1] == X.itemsize and stride >= length and not remainder:
                    span = (count - 1) * stride + length
                    flat = as_strided(matrix, (span,), (X.itemsize,), writeable=False)
                    return cls(values=flat, stride=stride, row_major=row_major)
        return cls.of(np.array(X, X.dtype if X.dtype in FLOATS else np.float64, order="C"))


def large_offsets(sample: np.ndarray) -> np.ndarray:
    """What to subtract from each column so that rounding does not hide its variation.

    It is the first row's value where that is over ten times the column's range about it, else 0.
    """
    first_row = sample[0].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(abs(sample - first_row).max(axis=0) * 10 < abs(first_row), first_row, 0.0)


@kernel(allocates=False, inline=True)
def shift_tile(
    values: np.ndarray,
    stride: int,
    row_major: bool,
    shift: np.ndarray,
    start: int,
    rows: int,
    tile: np.ndarray,
) -> None:
    """Write ``X[start : start + rows] - shift`` to the flat ``tile``, in X's memory order."""
    n = len(shift)
    if row_major:
        for i in range(rows):
            source, target = values[(start + i) * stride :], tile[i * n :]
            for j in range(n):
                target[j] = source[j] - shift[j]
    else:
        for j in range(n):
            source, target, offset = values[j * stride + start :], tile[j * rows :], shift[j]
            for i in range(rows):
                target[i] = source[i] - offset
