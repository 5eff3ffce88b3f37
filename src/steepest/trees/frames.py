"""Turn a pandas or Polars frame with text, categories or nullable columns into a float matrix."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError, did_you_mean

_MAX_PYTHON_ROWS = 5000
CategoryLabels = dict[int, list[Any]]


def is_frame(X: object) -> bool:
    return type(X) is not np.ndarray and nw.dependencies.is_into_dataframe(X)


def find_category_labels(X: Any) -> CategoryLabels:
    """The distinct labels of each text or category column of a frame, by the column's position."""
    if not is_frame(X) or _is_all_numeric(X):
        return {}
    frame = nw.from_native(X, eager_only=True)
    for name, dtype in frame.schema.items():
        if dtype.is_temporal():
            raise _not_numeric_error(name, dtype)
    return {
        position: sorted(frame[:, position].drop_nulls().unique().to_list(), key=str)
        for position, dtype in enumerate(frame.schema.values())
        if dtype in (nw.Categorical, nw.Enum, nw.String)
    }


def _is_all_numeric(X: Any) -> bool:
    """A shortcut for pandas and Polars, because Narwhals' schema of a wide frame is slow."""
    return hasattr(X, "dtypes") and all(
        dtype.is_numeric()
        if hasattr(dtype, "is_numeric")
        else getattr(dtype, "kind", "O") in "biuf"
        for dtype in X.dtypes
    )


def encode(X: Any, labels: CategoryLabels) -> np.ndarray:
    """Labels become their positions, an unknown label -1, and a missing value NaN."""
    frame = nw.from_native(X, eager_only=True)
    matrix = np.empty(frame.shape, order="F")
    for position, column in enumerate(frame.iter_columns()):
        if position in labels:
            matrix[:, position] = _label_codes(column, labels[position])
        elif column.dtype.is_numeric() or column.dtype == nw.Boolean:
            values = column.to_numpy()
            matrix[:, position] = column.cast(nw.Float64) if values.dtype == object else values
        elif column.is_null().all():
            matrix[:, position] = np.nan
        else:
            raise _not_numeric_error(column.name, column.dtype)
    return matrix


def _not_numeric_error(name: object, dtype: object) -> SteepestError:
    return SteepestError(
        f"Column {name!r} holds {dtype}, where numbers are needed. "
        "Convert it, or put steepest.tables.TableEncoder before this estimator."
    )


def _label_codes(column: nw.Series, labels: list[Any]) -> np.ndarray:
    code_of = {label: code for code, label in enumerate(labels)}
    if len(column) <= _MAX_PYTHON_ROWS:  # A frame library's look-up takes 1 ms to start.
        cells = column.to_list()
        codes = np.array([code_of.get(cell, -1) for cell in cells], np.float64)
        if codes.min(initial=0) < 0:
            codes[column.is_null().to_numpy()] = np.nan
        return codes
    if column.dtype in (nw.Categorical, nw.Enum) and column.implementation.is_polars():
        column = column.cast(nw.String)
    codes, is_present = np.full(len(column), np.nan), ~column.is_null().to_numpy()
    present = column.drop_nulls()
    if seen := present.unique().to_list():
        seen_codes = [code_of.get(label, -1) for label in seen]
        codes[is_present] = present.replace_strict(seen, seen_codes, return_dtype=nw.Int64)
    return codes


def categorical_mask(
    categorical_features: ArrayLike | None,
    labels: CategoryLabels,
    features: int,
    names: np.ndarray | None,
) -> np.ndarray:
    """Which features are categories: those with labels, and those that the user named."""
    mask = np.zeros(features, bool)
    mask[list(labels)] = True
    is_default = isinstance(categorical_features, str) and categorical_features == "from_dtype"
    if categorical_features is None or is_default:
        return mask
    chosen = np.atleast_1d(categorical_features)
    if chosen.dtype.kind in "UO":
        known = [] if names is None else list(names)
        for name in chosen.tolist():
            if name not in known:
                hint = did_you_mean(name, known) if known else "X has no column names."
                raise SteepestError(f"categorical_features names {name!r}. {hint}")
            mask[known.index(name)] = True
    elif chosen.size:
        try:
            mask[chosen] = True
        except IndexError as error:
            raise SteepestError(
                f"categorical_features must be names, positions or a mask of {features} features."
            ) from error
    return mask
