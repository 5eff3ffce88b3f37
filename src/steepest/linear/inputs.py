"""Checks on what the linear models are given. NaN in X is found by the first pass over it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from steepest.core.errors import SteepestError
from steepest.core.partitions import Partition, Rows
from steepest.core.validation import check_fit_X_y


def training_rows(estimator: Any, X: Any, y: Any, **checks: Any) -> tuple[Any, np.ndarray]:
    """``X`` as a float array or CSR matrix, and ``y``. ``estimator``, if any, notes the columns."""
    return check_fit_X_y(estimator, X, y, accept_sparse="csr", ensure_all_finite=False, **checks)


def with_float_targets(part: Partition) -> Rows:
    y = check_array(part.y, dtype=np.float64, ensure_2d=False, input_name="y")
    return Rows(part.X, y, part.weights)


def penalties_of(alphas: Iterable[float]) -> np.ndarray:
    penalties = np.asarray(alphas, dtype=np.float64)
    if (
        penalties.ndim != 1
        or not penalties.size
        or not (np.isfinite(penalties) & (penalties >= 0)).all()
    ):
        raise SteepestError(f"alphas must be a list of numbers of at least 0; got {alphas!r}.")
    return penalties
