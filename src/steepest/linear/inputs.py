"""Checks on what the linear models are given. Plain numbers skip scikit-learn's, which take as
long as a small fit; NaN in X is found by the first pass over it.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_X_y, validate_data

from steepest.core.errors import SteepestError
from steepest.core.partitions import Partition, Rows
from steepest.core.validation import FLOATS

_PLAIN = ({"float64"}, {"float32"}, {"float64", "int64"})  # Frames that are one array.


def training_rows(estimator: Any, X: Any, y: Any, **checks: Any) -> tuple[Any, np.ndarray]:
    """``X`` as a float array or CSR matrix, and ``y``. ``estimator``, if any, notes the columns."""
    values, targets = X, y
    if hasattr(X, "columns") and {str(kind).lower() for kind in getattr(X, "dtypes", ())} in _PLAIN:
        values = np.asarray(X)
    if hasattr(y, "to_numpy"):
        targets = np.asarray(y)
    if (
        type(values) is np.ndarray
        and type(targets) is np.ndarray
        and values.ndim == 2
        and values.size
        and values.dtype in FLOATS
        and targets.shape == (len(values),)
        and (
            targets.dtype.kind in "biu"
            or (targets.dtype.kind == "f" and np.isfinite(targets).all())
        )
    ):
        if estimator is not None and values is X:
            estimator.n_features_in_ = X.shape[1]
            vars(estimator).pop("feature_names_in_", None)
        elif estimator is not None:
            validate_data(estimator, X, targets, skip_check_array=True)
        return values, targets
    checks |= {"accept_sparse": "csr", "dtype": FLOATS}
    if estimator is None:
        return check_X_y(X, y, **checks)
    return validate_data(estimator, X, y, ensure_all_finite=False, **checks)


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
