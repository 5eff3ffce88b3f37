"""Checks on what the linear models are given. Plain arrays skip scikit-learn's, which take as
long as a small fit; NaN in X is found by the first pass over it.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_X_y, validate_data

from steepest.core.errors import SteepestError
from steepest.core.validation import FLOATS


def training_rows(estimator: Any, X: Any, y: Any, **checks: Any) -> tuple[Any, np.ndarray]:
    """``X`` as a float array or CSR matrix, and ``y``. ``estimator``, if any, notes the columns."""
    if (
        type(X) is np.ndarray
        and type(y) is np.ndarray
        and X.ndim == 2
        and X.size
        and X.dtype in FLOATS
        and y.shape == (len(X),)
        and (y.dtype.kind in "biu" or (y.dtype.kind == "f" and np.isfinite(y).all()))
    ):
        if estimator is not None:
            estimator.n_features_in_ = X.shape[1]
            vars(estimator).pop("feature_names_in_", None)
        return X, y
    checks |= {"accept_sparse": "csr", "dtype": FLOATS}
    if estimator is None:
        return check_X_y(X, y, **checks)
    return validate_data(estimator, X, y, ensure_all_finite=False, **checks)


def penalties_of(alphas: Iterable[float]) -> np.ndarray:
    penalties = np.asarray(alphas, dtype=np.float64)
    if (
        penalties.ndim != 1
        or not penalties.size
        or not (np.isfinite(penalties) & (penalties >= 0)).all()
    ):
        raise SteepestError(f"alphas must be a list of numbers of at least 0; got {alphas!r}.")
    return penalties
