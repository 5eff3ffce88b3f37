"""Input and parameter checks. They also fix the few array types that kernels compile for."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from narwhals.dependencies import get_polars, is_pandas_dataframe, is_polars_dataframe
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from steepest.core.array_types import MatrixLike
from steepest.core.errors import SteepestError, did_you_mean

FLOATS = (np.float64, np.float32)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that a kernel compiles once for writable and memory-mapped data."""
    view = array.view()
    view.flags.writeable = False
    return view


def check_fit_X(estimator: BaseEstimator | None, X: MatrixLike, **checks: Any) -> Any:
    """``X`` as floats, with its columns recorded on ``estimator``. See ``check_array``."""
    if estimator is None:
        return check_array(X, dtype=_float_dtype(X), **checks)
    return validate_data(estimator, X, dtype=_float_dtype(X), **checks)


def check_fit_X_y(
    estimator: BaseEstimator | None, X: MatrixLike, y: ArrayLike | None, **checks: Any
) -> tuple[Any, np.ndarray]:
    """As ``check_fit_X``, with ``y``. See ``check_X_y``."""
    if hasattr(y, "to_numpy") and (labels := np.asarray(y)).dtype.kind in "biuf":
        y = labels  # scikit-learn would turn nullable, Arrow and categorical labels into floats.
    if estimator is None:
        return check_X_y(X, y, dtype=_float_dtype(X), **checks)
    return validate_data(estimator, X, y, dtype=_float_dtype(X), **checks)


def check_predict_X(estimator: BaseEstimator, X: MatrixLike, **checks: Any) -> Any:
    """``X`` as floats, with the columns that ``estimator`` was fitted on. See ``check_array``."""
    # scikit-learn takes 0.1 ms a call. A model from ``train`` passes each of its members an array
    # from its own encoder, and must predict one row within 1 ms.
    if (
        type(X) is np.ndarray
        and X.dtype in FLOATS
        and X.shape[1:] == (getattr(estimator, "n_features_in_", None),)
        and 0 < len(X) <= 100
        and not hasattr(estimator, "feature_names_in_")
        and (checks.get("ensure_all_finite") is False or np.isfinite(X).all())
    ):
        return np.asarray(X, order=checks.get("order"))
    if not hasattr(estimator, "n_features_in_"):  # A fit may check its validation rows with this.
        check_is_fitted(estimator)
    return validate_data(estimator, X, reset=False, dtype=_float_dtype(X), **checks)


def _float_dtype(X: MatrixLike) -> type | tuple[type, ...]:
    """The ``dtype`` for ``check_array``. A frame is float32 only if every column is."""
    if is_pandas_dataframe(X):
        float32 = np.float32
    elif is_polars_dataframe(X):
        float32 = get_polars().Float32
    else:
        return FLOATS
    return np.float32 if all(dtype == float32 for dtype in X.dtypes) else np.float64


def check_loaded_shapes(estimator: BaseEstimator, **shapes: tuple[int, ...]) -> None:
    """Refuse a loaded estimator unless these attributes are arrays of numbers with these shapes."""
    for name, shape in shapes.items():
        array = getattr(estimator, name)
        if array.shape != shape or array.dtype.kind not in "fiu":
            owner = type(estimator).__name__
            raise SteepestError(f"the field {name!r} of its {owner} has the wrong shape or type")


def check_sample_weight(sample_weight: ArrayLike | None, rows: int) -> np.ndarray | None:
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
    """The sorted distinct labels, and each row's index among them as int32."""
    if y.dtype.kind == "O":
        check_classification_targets(y[:1])  # Refuses objects other than text.
        labels = y.tolist()  # Hashing is many times faster than sorting objects.
        distinct = set(labels)
        if len(set(map(type, distinct))) > 1 and not all(
            isinstance(label, str) for label in distinct
        ):
            raise SteepestError("y mixes text with other or missing labels. Give one kind only.")
        code_of = {label: code for code, label in enumerate(sorted(distinct))}
        codes = np.fromiter(map(code_of.__getitem__, labels), np.int32, len(labels))
        return np.array(list(code_of), object), codes
    # Small integers are counted: np.unique would add a tenth to a large logistic regression.
    if y.dtype.kind in "biuf" and y.ndim == 1 and len(y) and 0 <= y.min() <= y.max() < 20:
        numbers = y.astype(np.intp)
        if y.dtype.kind != "f" or (numbers == y).all():
            present = np.bincount(numbers) > 0
            codes = (np.cumsum(present, dtype=np.int32) - 1)[numbers]
            return np.flatnonzero(present).astype(y.dtype), codes
    classes = np.unique(y)
    if len(classes) > 20:  # scikit-learn warns when most labels are distinct.
        check_classification_targets(y)
    elif y.dtype.kind not in "biuU":
        check_classification_targets(classes)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def class_weight_factors(
    class_weight: str | Mapping[Any, float] | None, classes: np.ndarray, totals: np.ndarray
) -> np.ndarray | None:
    """The factor for each class's row weights, given the ``totals`` of those weights.

    ``class_weight`` is "balanced", or a dict by label.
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


def apply_class_weights(
    weights: np.ndarray | None, factors: np.ndarray | None, codes: np.ndarray
) -> np.ndarray | None:
    """Row weights times the ``class_weight_factors`` of the rows' classes."""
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
        expected = "a whole number" if whole else "a number"
        if low > -np.inf:
            expected += f" {'above' if above else 'of at least'} {low:,}"
        if high < np.inf:
            expected += f", at most {high:,}"
        raise SteepestError(f"{name} must be {expected}; got {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a parameter that is none of ``choices``."""
    if value not in choices:
        raise SteepestError(f"{name} cannot be {value!r}. {did_you_mean(value, choices)}")


def check_monotonic(estimator: BaseEstimator) -> np.ndarray:
    """The ``monotonic_cst`` of an estimator that has seen X and y, as ``check_directions``."""
    names = getattr(estimator, "feature_names_in_", None)
    directions = check_directions(estimator.monotonic_cst, estimator.n_features_in_, names)
    if (n_classes := len(getattr(estimator, "classes_", ()))) > 2 and directions.any():
        raise SteepestError(f"monotonic_cst needs a number or two classes; y has {n_classes}.")
    return directions


def check_directions(given: Any, features: int, names: np.ndarray | None = None) -> np.ndarray:
    """A ``monotonic_cst`` as int8: -1, 0 or 1 for each feature."""
    if given is None:
        return np.zeros(features, np.int8)
    if isinstance(given, Mapping):
        keys = [*(range(features) if names is None else names)]
        if unknown := given.keys() - {*keys}:
            name = min(unknown, key=str)
            hint = "X has no column names." if names is None else did_you_mean(name, keys)
            raise SteepestError(f"monotonic_cst names {name!r}. {hint}")
        given = [given.get(key, 0) for key in keys]
    if np.shape(given) != (features,) or not np.isin(given, (-1, 0, 1)).all():
        raise SteepestError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {features:,} features, or be a "
            "dict of those by column name."
        )
    return np.array(given, np.int8)


def agree_on(first: BaseEstimator, second: BaseEstimator, *attributes: str) -> bool:
    """Whether two estimators have seen the same columns, and have the same other ``attributes``."""
    names = ("n_features_in_", "feature_names_in_", *attributes)
    return all(np.array_equal(getattr(first, name, 0), getattr(second, name, 0)) for name in names)
