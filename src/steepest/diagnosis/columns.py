"""Changes to the columns of an array, a pandas frame or a Polars frame, in its own type."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin

from steepest.model_selection.sampling import is_pandas, take_rows

# How each kind of engineered column is written, and computed.
_FORMULAS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "product": ("{} * {}", np.multiply),
    "ratio": ("{} / {}", np.divide),
    "difference": ("{} - {}", np.subtract),
    "square": ("{} ** 2", np.square),
    "root": ("sqrt({})", np.sqrt),
    "log": ("log({})", np.log),
}


def mix_rows(X: Any, rows: np.ndarray, instead: Mapping[int, np.ndarray]) -> Any:
    """The ``rows`` of ``X``, except that each column j in ``instead`` has the rows given there."""
    mixed = take_rows(X, rows)
    if isinstance(X, pl.DataFrame):
        return mixed.with_columns(X.to_series(j).gather(its) for j, its in instead.items())
    if is_pandas(X):
        mixed = mixed.reset_index(drop=True)
    for j, its in instead.items():
        if is_pandas(X):
            mixed.isetitem(j, X.iloc[its, j].reset_index(drop=True))
        else:
            mixed[:, j] = X[its, j]
    return mixed


def numbers_in(X: Any, place: int) -> np.ndarray:
    if isinstance(X, pl.DataFrame):
        return X.to_series(place).cast(pl.Float64).to_numpy()
    if is_pandas(X):
        return X.iloc[:, place].to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(X)[:, place].astype(np.float64)


class Formula(NamedTuple):
    """An engineered column: a key of ``_FORMULAS``, and the places of the columns that it uses."""

    kind: str
    places: tuple[int, ...]

    def text(self, names: Sequence[str]) -> str:
        return _FORMULAS[self.kind][0].format(*(names[place] for place in self.places))

    def values(self, X: Any) -> np.ndarray:
        """Missing where an input is missing, and 0 where the formula has no value."""
        inputs = [numbers_in(X, place) for place in self.places]
        with np.errstate(all="ignore"):
            values = _FORMULAS[self.kind][1](*inputs)
        return np.where(np.isfinite(values) | np.isnan(sum(inputs)), values, 0.0)


class AddColumns(TransformerMixin, BaseEstimator):
    """Append a column for each formula; with ``alone``, give only the new columns."""

    def __init__(self, formulas: Sequence[Formula] = (), alone: bool = False) -> None:
        self.formulas = formulas
        self.alone = alone

    def fit(self, X: Any, y: Any = None) -> "AddColumns":
        self.n_features_in_ = np.shape(X)[1]
        return self

    def transform(self, X: Any) -> Any:
        new = [formula.values(X) for formula in self.formulas]
        if self.alone:
            return np.column_stack(new)
        if not hasattr(X, "columns"):
            return np.column_stack([X, *new])
        names = [str(name) for name in X.columns]
        named = {one.text(names): values for one, values in zip(self.formulas, new, strict=True)}
        if isinstance(X, pl.DataFrame):
            return X.with_columns(pl.Series(*pair, nan_to_null=True) for pair in named.items())
        return X.set_axis(names, axis=1).assign(**named)


class WithoutColumns(TransformerMixin, BaseEstimator):
    """Leave out the columns at ``places``.

    With ``blank``, they stay but hold one value, which suits a model that asks for its columns by
    name or by position.
    """

    def __init__(self, places: Sequence[int] = (), blank: bool = False) -> None:
        self.places = places
        self.blank = blank

    def fit(self, X: Any, y: Any = None) -> "WithoutColumns":
        X = X if hasattr(X, "columns") else np.asarray(X)
        self.n_features_in_ = X.shape[1]
        if self.blank:
            known = {place: np.array([_first_known(X, place)]) for place in self.places}
            self.filler_ = mix_rows(X, np.array([0]), known)
        return self

    def transform(self, X: Any) -> Any:
        X = X if hasattr(X, "columns") else np.asarray(X)
        places = list(self.places)
        if not self.blank:
            kept = np.delete(np.arange(X.shape[1]), places).tolist()
            return X.iloc[:, kept] if is_pandas(X) else X[:, kept]
        filler = take_rows(self.filler_, np.zeros(len(X), dtype=np.int64))
        if isinstance(X, pl.DataFrame):
            return X.with_columns(filler[:, places])
        X = X.copy()
        for place in places:
            if is_pandas(X):
                X.isetitem(place, filler.iloc[:, place].set_axis(X.index))
            else:
                X[:, place] = filler[:, place]
        return X


def _first_known(X: Any, place: int) -> int:
    if isinstance(X, pl.DataFrame):
        return int(X.to_series(place).is_null().arg_min() or 0)
    if is_pandas(X):
        return int(X.iloc[:, place].isna().argmin())
    return int(np.argmax(X[:, place] == X[:, place]))  # NaN differs from itself.
