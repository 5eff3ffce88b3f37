"""Checks at an estimator's door, which also settle the few array types that kernels compile for."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from steepest.core.errors import SteepestError, did_you_mean

FLOATS = (np.float64, np.float32)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written, so that kernels compile once for writable and mapped data."""
    view = array.view()
    view.flags.writeable = False
    return view


def rows_to_predict(estimator: Any, X: Any, **checks: Any) -> Any:
    """``X`` as floats with the fitted columns. ``checks`` are those of ``check_array``.

    A plain finite array skips scikit-learn's checks, which cost far more than predicting a row.
    """
    fitted = vars(estimator)
    if (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.dtype in FLOATS
        and X.shape[1] == fitted.get("n_features_in_")
        and "feature_names_in_" not in fitted
        and X.size
        and (checks.get("ensure_all_finite") is False or (X.size < 4096 and np.isfinite(X).all()))
    ):
        return X
    check_is_fitted(estimator)
    return validate_data(estimator, X, reset=False, dtype=FLOATS, **checks)


def row_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    """Weights as a float64 vector, or ``None`` when none were given."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise SteepestError(f"sample_weight has shape {weights.shape}; expected ({rows},).")
    if weights.min() < 0:
        raise SteepestError("Negative values in sample_weight: weights must be 0 or more.")
    if not weights.any():
        raise SteepestError("Every sample weight is zero: at least one must be above zero.")
    return weights


def encode_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's position among them as int32."""
    classes = np.unique(y) if y.dtype.kind != "O" else None
    # With few distinct labels, checking those alone saves a second pass over the rows.
    check_classification_targets(classes if classes is not None and len(classes) <= 20 else y)
    if classes is None:
        classes = np.unique(y)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def with_class_weights(
    weights: np.ndarray | None, class_weight: Any, classes: np.ndarray, codes: np.ndarray
) -> np.ndarray | None:
    """Row weights times ``class_weight``: ``None``, ``"balanced"`` or a dict by label."""
    if class_weight is None:
        return weights
    by_class = compute_class_weight(
        class_weight, classes=classes, y=classes[codes], sample_weight=weights
    )
    return by_class[codes] * (1.0 if weights is None else weights)


def check_number(
    name: str,
    value: Any,
    low: float = -np.inf,
    high: float = np.inf,
    *,
    whole: bool = False,
    above: bool = False,
    optional: bool = False,
) -> None:
    """Refuse a parameter outside ``low`` to ``high``; ``above`` rules out ``low`` itself."""
    if value is None and optional:
        return
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high) or (above and value == low):
        wanted = "a whole number" if whole else "a number"
        if low > -np.inf:
            wanted += f" {'above' if above else 'of at least'} {low:,}"
        if high < np.inf:
            wanted += f", at most {high:,}"
        raise SteepestError(f"{name} must be {wanted}; got {value!r}.")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Refuse a parameter that is none of ``choices``."""
    if value not in choices:
        raise SteepestError(f"{name} cannot be {value!r}. {did_you_mean(value, choices)}")
