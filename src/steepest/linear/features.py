"""The scaling and the engineered features that scikit-learn lacks."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.validation import FLOATS, check_number, check_predict_X

Column = int | str


class MeanNormalizer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """(x - mean) / (max - min) for each column. A constant column becomes zero; NaN stays NaN."""

    n_features_in_: int
    mean_: np.ndarray
    scale_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS, ensure_all_finite="allow-nan")
        high = np.fmax.reduce(X, axis=0).astype(np.float64)
        span = high - np.fmin.reduce(X, axis=0)
        varies = span > 1e-14 * abs(high)
        known = ~np.isnan(X)
        means = X.sum(axis=0, dtype=np.float64, where=known) / np.maximum(known.sum(axis=0), 1)
        self.mean_ = np.where(varies, means, np.nan_to_num(high))
        self.scale_ = np.where(varies, span, 1.0)
        return self

    def transform(self, X: Any) -> np.ndarray:
        return (check_predict_X(self, X, ensure_all_finite="allow-nan") - self.mean_) / self.scale_

    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return check_array(X, ensure_all_finite="allow-nan") * self.scale_ + self.mean_


class EngineeredFeatures(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Append products, ratios, square roots and logarithms. Put a scaler after it.

    Columns are given by name or position. A value outside a formula's domain is an error that
    names the feature; NaN stays NaN.

    Parameters
    ----------
    products, ratios
        Pairs of columns: ``[("width", "depth")]``.
    roots, logs
        Columns: ``["area"]``.
    log_offset
        c in log(x + c). Use 1 for counts.
    """

    n_features_in_: int
    recipes_: list[tuple[Any, ...]]

    def __init__(
        self,
        *,
        products: Sequence[tuple[Column, Column]] = (),
        ratios: Sequence[tuple[Column, Column]] = (),
        roots: Sequence[Column] = (),
        logs: Sequence[Column] = (),
        log_offset: float = 0.0,
    ) -> None:
        self.products = products
        self.ratios = ratios
        self.roots = roots
        self.logs = logs
        self.log_offset = log_offset

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        check_number("log_offset", self.log_offset)
        validate_data(self, X, ensure_all_finite="allow-nan")
        self.recipes_ = list(self._recipes())
        return self

    def transform(self, X: Any) -> np.ndarray:
        X = check_predict_X(self, X, ensure_all_finite="allow-nan").astype(np.float64, copy=False)
        made = [X]
        for number, (kind, columns) in enumerate(self.recipes_):
            formula, _, need = _FORMULAS[kind]
            given = X[:, columns]
            with np.errstate(all="ignore"):
                made.append(formula(*(given.T + (self.log_offset if kind == "logs" else 0.0))))
            undefined = np.flatnonzero(~np.isfinite(made[-1]) & ~np.isnan(given).any(axis=1))
            if undefined.size:
                name = self.get_feature_names_out()[X.shape[1] + number]
                raise SteepestError(
                    f"{name} is undefined at row {undefined[0]}, which holds "
                    f"{given[undefined[0]].tolist()}. It needs {need}."
                )
        return np.column_stack(made)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = super().get_feature_names_out(input_features)
        offset = f" + {self.log_offset:g}" if self.log_offset else ""
        made = [_FORMULAS[kind][1].format(*names[at], c=offset) for kind, at in self.recipes_]
        return np.array([*names, *made], dtype=object)

    def _recipes(self) -> Iterator[tuple[str, list[int]]]:
        for kind, (formula, _, _) in _FORMULAS.items():
            entries = getattr(self, kind)
            for entry in [entries] if isinstance(entries, str | Integral) else entries:
                columns = list(entry) if isinstance(entry, tuple | list) else [entry]
                if len(columns) != formula.nin:
                    wanted = "pairs of columns" if formula.nin == 2 else "columns"
                    raise SteepestError(f"{kind} must be a list of {wanted}; got {entry!r} in it.")
                yield kind, [self._position(column) for column in columns]

    def _position(self, column: Any) -> int:
        names, count = list(getattr(self, "feature_names_in_", ())), self.n_features_in_
        if column in names:
            return names.index(column)
        if isinstance(column, Integral) and 0 <= int(column) < count:
            return int(column)
        advice = did_you_mean(column, names) if names else f"Use a position below {count}."
        raise SteepestError(f"X has no column {column!r}. {advice}")


# The function, the new column's name, and what keeps it defined.
_FORMULAS: dict[str, tuple[np.ufunc, str, str]] = {
    "products": (np.multiply, "{} * {}", "smaller values"),
    "ratios": (np.divide, "{} / {}", "a divisor that is never 0"),
    "roots": (np.sqrt, "sqrt({})", "values of at least 0"),
    "logs": (np.log, "log({}{c})", "values above 0, or a larger log_offset"),
}
