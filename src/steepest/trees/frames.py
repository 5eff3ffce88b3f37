"""Turn a pandas or Polars frame with text, categories or nullable columns into a float matrix."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from steepest.core.errors import SteepestError, did_you_mean

Labels = dict[int, list[Any]]


def as_frame(X: Any) -> Any:
    return nw.from_native(X, eager_only=True) if nw.dependencies.is_into_dataframe(X) else None


def _holds_labels(dtype: Any) -> bool:
    return dtype in (nw.Categorical, nw.Enum, nw.String)


def find_labels(frame: Any) -> Labels:
    """The distinct labels of each text or category column, by the column's position."""
    return {
        position: sorted(frame[:, position].drop_nulls().unique().to_list(), key=str)
        for position, dtype in enumerate(frame.schema.values())
        if _holds_labels(dtype)
    }


def needs_encoding(frame: Any, labels: Labels) -> bool:
    return bool(labels) or any(_holds_labels(dtype) for dtype in frame.schema.values())


def encode(frame: Any, labels: Labels) -> np.ndarray:
    """Labels become their positions, an unknown label -1, and a missing value NaN."""
    matrix = np.empty(frame.shape, order="F")
    for position, column in enumerate(frame.iter_columns()):
        missing = column.is_null().to_numpy()
        if missing.all():
            matrix[:, position] = np.nan
        elif position in labels:
            code_of = {label: code for code, label in enumerate(labels[position])}
            if column.dtype in (nw.Categorical, nw.Enum) and column.implementation.is_polars():
                column = column.cast(nw.String)
            present = column.drop_nulls()
            seen = present.unique().to_list()
            codes = [code_of.get(label, -1) for label in seen]
            matrix[missing, position] = np.nan
            matrix[~missing, position] = present.replace_strict(seen, codes, return_dtype=nw.Int64)
        elif column.dtype.is_numeric() or column.dtype == nw.Boolean:
            matrix[:, position] = column.cast(nw.Float64).to_numpy()
        else:
            raise SteepestError(
                f"Column {column.name!r} holds {column.dtype}, where numbers are needed. "
                "Convert it, or put steepest.tables.TableEncoder before this estimator."
            )
    return matrix


def categorical_mask(chosen: Any, labels: Labels, features: int, names: Any) -> np.ndarray:
    """Which features are categories: those with labels, and those ``chosen``."""
    mask = np.zeros(features, bool)
    mask[list(labels)] = True
    if chosen is None or (isinstance(chosen, str) and chosen == "from_dtype"):
        return mask
    chosen = np.atleast_1d(chosen)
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
