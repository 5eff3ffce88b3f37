"""Checks at an estimator's door, which also settle the few array types that kernels compile for."""

import sys
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from steepest.core.errors import SteepestError, did_you_mean

FLOATS = (np.float64, np.float32)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written, so that kernels compile once for writable and mapped data."""
    view = array.view()
    view.flags.writeable = False
    return view


def check_fit_X(estimator: Any, X: Any, **checks: Any) -> Any:
    """``X`` as floats. ``estimator`` notes its columns; ``checks`` are those of ``check_array``."""
    values, names = _plain_numbers(X, checks)
    if values is None:
        return validate_data(estimator, X, dtype=FLOATS, **checks)
    _note_columns(estimator, values, names)
    return values


def check_fit_X_y(estimator: Any, X: Any, y: Any, **checks: Any) -> tuple[Any, np.ndarray]:
    """As ``check_fit_X``, with ``y`` and the checks of ``check_X_y``. ``estimator`` may be None."""
    targets = np.asarray(y) if hasattr(y, "to_numpy") else y
    if _are_plain_targets(targets, may_be_text=not checks.get("y_numeric")):
        values, names = _plain_numbers(X, checks)
        if values is not None and len(values) == len(targets):
            if estimator is not None:
                _note_columns(estimator, values, names)
            return values, targets
    if estimator is None:
        return check_X_y(X, y, dtype=FLOATS, **checks)
    return validate_data(estimator, X, y, dtype=FLOATS, **checks)


def check_predict_X(estimator: Any, X: Any, **checks: Any) -> Any:
    """``X`` as floats with the fitted columns. ``checks`` are those of ``check_array``."""
    values, names = _plain_numbers(X, checks)
    if values is not None and has_fitted_columns(estimator, values.shape[1], names):
        return values
    check_is_fitted(estimator)
    return validate_data(estimator, X, reset=False, dtype=FLOATS, **checks)


def has_fitted_columns(estimator: Any, count: int, names: list[Any] | None) -> bool:
    fitted = vars(estimator)
    known = fitted["feature_names_in_"].tolist() if "feature_names_in_" in fitted else None
    return count == fitted.get("n_features_in_") and names == known


def _plain_numbers(X: Any, checks: dict[str, Any]) -> tuple[np.ndarray | None, list[str] | None]:
    """The values and column names of a float array or a frame of numbers that passes ``checks``.

    Anything else gives ``None``, and is left to scikit-learn to convert or refuse. Its checks take
    0.1 ms for an array and 1 ms for a frame, which is longer than most small jobs.
    """
    values, names = (X, None) if type(X) is np.ndarray else _frame_numbers(X)
    if (
        values is None
        or values.ndim != 2
        or values.dtype not in FLOATS
        or values.size == 0
        or len(values) < checks.get("ensure_min_samples", 1)
        or not (checks.get("ensure_all_finite") is False or _are_finite_numbers(values))
    ):
        return None, None
    return np.asarray(values, order=checks.get("order")), names


def is_frame_of_numbers(X: Any) -> bool:
    return _float_type_of_frame(X) is not None


def _float_type_of_frame(X: Any) -> type | None:
    # A frame can come from a library only if that is imported already.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and type(X) is getattr(pandas, "DataFrame", None):
        types = set(X.dtypes.to_numpy())
        if all(isinstance(one, np.dtype) and one.kind in "biuf" for one in types):
            return np.float32 if types == {np.dtype("f4")} else np.float64
    elif polars and type(X) is getattr(polars, "DataFrame", None):
        types = set(map(type, X.dtypes))
        if all(one.is_float() or one.is_integer() for one in types):
            return np.float32 if types == {polars.Float32} else np.float64
    return None


def _frame_numbers(X: Any) -> tuple[np.ndarray | None, list[str] | None]:
    if (wanted := _float_type_of_frame(X)) is None:
        return None, None
    is_polars = isinstance(X.columns, list)
    names = X.columns if is_polars else X.columns.tolist()
    if set(map(type, names)) != {str} or len(set(names)) < len(names):
        return None, None
    return X.to_numpy().astype(wanted, copy=False) if is_polars else X.to_numpy(wanted), names


def _are_plain_targets(y: Any, may_be_text: bool) -> bool:
    if type(y) is not np.ndarray or y.ndim != 1:
        return False
    if y.dtype.kind in "UO":
        return may_be_text and (y.dtype.kind == "U" or set(map(type, y.tolist())) == {str})
    return _are_finite_numbers(y)


def _are_finite_numbers(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return values.dtype.kind in "biu"
    if values.size < 65_536:
        return bool(np.isfinite(values).all())
    with np.errstate(over="ignore", invalid="ignore"):  # A sum needs no second array.
        return bool(np.isfinite(values.sum()))


def _note_columns(estimator: Any, values: np.ndarray, names: list[str] | None) -> None:
    estimator.n_features_in_ = values.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def check_sample_weight(sample_weight: Any, rows: int) -> np.ndarray | None:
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
    if y.dtype.kind == "O":
        check_classification_targets(y[:1])  # It refuses objects other than text.
        labels = y.tolist()  # Hashing is many times faster than sorting objects.
        distinct = set(labels)
        if len(set(map(type, distinct))) > 1 and not all(isinstance(one, str) for one in distinct):
            raise SteepestError("y mixes text with other or missing labels. Give one kind only.")
        code_of = {label: code for code, label in enumerate(sorted(distinct))}
        codes = np.fromiter(map(code_of.__getitem__, labels), np.int32, len(labels))
        return np.array(list(code_of), object), codes
    classes = np.unique(y)
    if len(classes) > 20:  # scikit-learn warns when most labels are distinct.
        check_classification_targets(y)
    elif y.dtype.kind not in "biuU":
        check_classification_targets(classes)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray | None:
    """What ``class_weight`` (``None``, ``"balanced"`` or a dict by label) multiplies each class's
    rows by, given the total weight of each class.
    """
    if class_weight is None:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = compute_class_weight(
            class_weight, classes=classes, y=classes, sample_weight=totals
        )
    factors = np.where(totals > 0, factors, 0.0)
    if not (factors.min() >= 0 and 0 < factors @ totals < np.inf):
        raise SteepestError("class_weight must not be negative, nor zero for every row.")
    return factors


def with_class_weights(
    weights: np.ndarray | None, factors: np.ndarray | None, codes: np.ndarray
) -> np.ndarray | None:
    """Row weights times the ``class_factors`` of the rows' classes."""
    if factors is None:
        return weights
    return factors[codes.astype(np.intp)] * (1.0 if weights is None else weights)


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
