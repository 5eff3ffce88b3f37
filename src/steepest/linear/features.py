"""The scaling and the engineered features that scikit-learn lacks."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from steepest.core.array_types import MatrixLike
from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.estimator import Estimator
from steepest.core.validation import FLOATS, check_loaded_shapes, check_number, check_predict_X

ColumnKey = int | str

_MAX_LOADED_FEATURES = 100_000_000  # No saved array bounds the width of ``EngineeredFeatures``.


class MeanNormalizer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """(x - mean) / (max - min) for each column. A constant column becomes zero; NaN stays NaN.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        Each column's mean, ignoring NaN.
    scale_ : ndarray of shape (n_features,)
        Each column's range, or 1 if it is constant.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame.
    """

    n_features_in_: int
    mean_: np.ndarray
    scale_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: MatrixLike, y: ArrayLike | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS, ensure_all_finite="allow-nan")
        maximum = np.fmax.reduce(X, axis=0).astype(np.float64)
        value_range = maximum - np.fmin.reduce(X, axis=0)
        varies = value_range > 1e-14 * abs(maximum)
        is_present = ~np.isnan(X)
        sums = X.sum(axis=0, dtype=np.float64, where=is_present)
        means = sums / np.maximum(is_present.sum(axis=0), 1)
        self.mean_ = np.where(varies, means, np.nan_to_num(maximum))
        self.scale_ = np.where(varies, value_range, 1.0)
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        return (check_predict_X(self, X, ensure_all_finite="allow-nan") - self.mean_) / self.scale_

    def inverse_transform(self, X: MatrixLike) -> np.ndarray:
        check_is_fitted(self)
        return check_array(X, ensure_all_finite="allow-nan") * self.scale_ + self.mean_

    def _check_loaded(self) -> None:
        if hasattr(self, "mean_"):
            check_loaded_shapes(self, mean_=(self.n_features_in_,), scale_=(self.n_features_in_,))


@dataclass(eq=False, repr=False, kw_only=True)
class EngineeredFeatures(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Append products, ratios, square roots and logarithms. Put a scaler after it.

    Columns are given by name or position. A value outside a formula's domain is an error that
    names the feature; NaN stays NaN.

    Parameters
    ----------
    products : list of pairs of columns, default=()
        Append a * b for each pair, as in ``[("width", "depth")]``.
    ratios : list of pairs of columns, default=()
        Append a / b for each pair.
    roots : list of columns, default=()
        Append the square root of each, as in ``["area"]``.
    logs : list of columns, default=()
        Append log(x + c) for each.
    log_offset : float, default=0.0
        c in log(x + c). Use 1 for counts.

    Attributes
    ----------
    formulas_ : list of (str, list of int)
        For each new column, the parameter that asked for it and the positions of its operands.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame.
    """

    products: Sequence[tuple[ColumnKey, ColumnKey]] = ()
    ratios: Sequence[tuple[ColumnKey, ColumnKey]] = ()
    roots: Sequence[ColumnKey] = ()
    logs: Sequence[ColumnKey] = ()
    log_offset: float = 0.0

    n_features_in_: int = field(init=False)
    formulas_: list[tuple[str, list[int]]] = field(init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: MatrixLike, y: ArrayLike | None = None) -> Self:
        check_number("log_offset", self.log_offset)
        validate_data(self, X, ensure_all_finite="allow-nan")
        self.formulas_ = list(self._parse_formulas())
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        X = check_predict_X(self, X, ensure_all_finite="allow-nan").astype(np.float64, copy=False)
        features = [X]
        for index, (kind, columns) in enumerate(self.formulas_):
            function, _, requirement = _OPERATIONS[kind]
            operands = X[:, columns]
            offset = self.log_offset if kind == "logs" else 0.0
            with np.errstate(all="ignore"):
                features.append(function(*(operands.T + offset)))
            undefined = np.flatnonzero(~np.isfinite(features[-1]) & ~np.isnan(operands).any(axis=1))
            if undefined.size:
                name = self.get_feature_names_out()[X.shape[1] + index]
                raise SteepestError(
                    f"{name} is undefined at row {undefined[0]}, which holds "
                    f"{operands[undefined[0]].tolist()}. It needs {requirement}."
                )
        return np.column_stack(features)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        names = super().get_feature_names_out(input_features)
        offset = f" + {self.log_offset:g}" if self.log_offset else ""
        derived_names = [
            _OPERATIONS[kind][1].format(*names[columns], c=offset)
            for kind, columns in self.formulas_
        ]
        return np.array([*names, *derived_names], dtype=object)

    def _check_loaded(self) -> None:
        if hasattr(self, "formulas_"):
            check_number("n_features_in_", self.n_features_in_, 1, _MAX_LOADED_FEATURES)
            check_number("log_offset", self.log_offset)

    def _try_out(self) -> None:
        """Transform a row of NaN. No number is sure to be in every formula's domain."""
        if hasattr(self, "formulas_"):
            unnamed = copy.copy(self)
            unnamed.__dict__.pop("feature_names_in_", None)
            unnamed.transform(np.full((1, self.n_features_in_), np.nan))

    def _parse_formulas(self) -> Iterator[tuple[str, list[int]]]:
        for kind, (function, _, _) in _OPERATIONS.items():
            entries = getattr(self, kind)
            for entry in [entries] if isinstance(entries, str | Integral) else entries:
                columns = list(entry) if isinstance(entry, tuple | list) else [entry]
                if len(columns) != function.nin:
                    wanted = "pairs of columns" if function.nin == 2 else "columns"
                    raise SteepestError(f"{kind} must be a list of {wanted}; got {entry!r} in it.")
                yield kind, [self._column_index(column) for column in columns]

    def _column_index(self, column: object) -> int:
        names, count = list(getattr(self, "feature_names_in_", ())), self.n_features_in_
        if column in names:
            return names.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < count:
            return int(column)
        advice = did_you_mean(column, names) if names else f"Use a position below {count}."
        raise SteepestError(f"X has no column {column!r}. {advice}")


# The function, the new column's name, and the domain in words.
_OPERATIONS: dict[str, tuple[np.ufunc, str, str]] = {
    "products": (np.multiply, "{} * {}", "smaller values"),
    "ratios": (np.divide, "{} / {}", "a divisor that is never 0"),
    "roots": (np.sqrt, "sqrt({})", "values of at least 0"),
    "logs": (np.log, "log({}{c})", "values above 0, or a larger log_offset"),
}
