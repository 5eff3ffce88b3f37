"""Input checks of the linear models. NaN in X is left for the solver's first pass to find."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from steepest.core.array_types import MatrixLike
from steepest.core.errors import SteepestError
from steepest.core.validation import check_fit_X_y


def check_training_data(
    estimator: BaseEstimator | None, X: MatrixLike, y: ArrayLike | None, **checks: Any
) -> tuple[Any, np.ndarray]:
    """``X`` as a float array or CSR matrix, and ``y``. ``estimator`` records the columns."""
    return check_fit_X_y(estimator, X, y, accept_sparse="csr", ensure_all_finite=False, **checks)


def check_alphas(alphas: Iterable[float]) -> np.ndarray:
    values = np.asarray(alphas, dtype=np.float64)
    if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values >= 0)).all():
        raise SteepestError(f"alphas must be a list of numbers of at least 0; got {alphas!r}.")
    return values
