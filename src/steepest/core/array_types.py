"""Type aliases for what estimators accept, and for what validation turns it into."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

SparseMatrix: TypeAlias = sparse.sparray | sparse.spmatrix
# Before validation: an array, a frame, nested lists or a sparse matrix.
MatrixLike: TypeAlias = ArrayLike | SparseMatrix
# After validation: float32 or float64, dense or CSR.
FloatMatrix: TypeAlias = np.ndarray | SparseMatrix
RandomStateLike: TypeAlias = int | np.random.RandomState | None
MonotonicCst: TypeAlias = ArrayLike | dict[Any, int] | None
