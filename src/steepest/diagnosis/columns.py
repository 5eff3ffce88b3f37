"""Changes to the columns of an array, a pandas frame or a Polars frame, in its own type."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.pipeline import Pipeline, make_pipeline

from steepest.diagnosis.introspection import nested_estimators
from steepest.model_selection.dataset import is_pandas, take_rows
from steepest.models.formulas import Formula
from steepest.models.pipeline import TablePipeline


def take_rows_by_column(X: Any, rows: np.ndarray, overrides: Mapping[int, np.ndarray]) -> Any:
    """The ``rows`` of ``X``, except that column j is taken from the rows ``overrides[j]``."""
    mixed = take_rows(X, rows)
    if isinstance(X, pl.DataFrame):
        return mixed.with_columns(X.to_series(j).gather(other) for j, other in overrides.items())
    if is_pandas(X):
        mixed = mixed.reset_index(drop=True)
    for j, other in overrides.items():
        if is_pandas(X):
            mixed.isetitem(j, X.iloc[other, j].reset_index(drop=True))
        else:
            mixed[:, j] = X[other, j]
    return mixed


def column_as_floats(X: Any, index: int) -> np.ndarray:
    if isinstance(X, pl.DataFrame):
        return X.to_series(index).cast(pl.Float64).to_numpy()
    if is_pandas(X):
        return X.iloc[:, index].to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(X)[:, index].astype(np.float64)


class AddColumns(TransformerMixin, BaseEstimator):
    """Append a column for each formula.

    Parameters
    ----------
    formulas : sequence of Formula, default=()
        The columns to compute.
    names : sequence of str, default=()
        What the formulas call the columns of ``X``, in their order.
    alone : bool, default=False
        Whether to give only the new columns, as an array.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in ``fit``.
    """

    def __init__(
        self, formulas: Sequence[Formula] = (), names: Sequence[str] = (), alone: bool = False
    ) -> None:
        self.formulas = formulas
        self.names = names
        self.alone = alone

    def fit(self, X: Any, y: Any = None) -> "AddColumns":
        self.n_features_in_ = np.shape(X)[1]
        return self

    def transform(self, X: Any) -> Any:
        new = [self._values(formula, X) for formula in self.formulas]
        if self.alone:
            return np.column_stack(new)
        if not hasattr(X, "columns"):
            return np.column_stack([X, *new])
        names = [str(name) for name in X.columns]
        named = dict(zip(map(str, self.formulas), new, strict=True))
        if isinstance(X, pl.DataFrame):
            return X.with_columns(pl.Series(*pair, nan_to_null=True) for pair in named.items())
        return X.set_axis(names, axis=1).assign(**named)

    def _values(self, formula: Formula, X: Any) -> np.ndarray:
        """Missing only where an input is, since the estimator may refuse any other gap."""
        inputs = [column_as_floats(X, [*self.names].index(name)) for name in formula.columns]
        values = formula.evaluate(inputs)
        return np.where(np.isnan(values) & ~np.isnan(sum(inputs)), 0.0, values)


class WithoutColumns(TransformerMixin, BaseEstimator):
    """Leave out some columns.

    Parameters
    ----------
    places : sequence of int, default=()
        The indices of the columns.
    blank : bool, default=False
        Whether they stay, but hold a constant. That suits a model that selects its columns by name
        or by position.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in ``fit``.
    filler_ : array or frame of one row
        With ``blank``, the constants: each column's first value that is not missing.
    """

    def __init__(self, places: Sequence[int] = (), blank: bool = False) -> None:
        self.places = places
        self.blank = blank

    def fit(self, X: Any, y: Any = None) -> "WithoutColumns":
        X = X if hasattr(X, "columns") else np.asarray(X)
        self.n_features_in_ = X.shape[1]
        if self.blank:
            rows = {index: np.array([_first_present_row(X, index)]) for index in self.places}
            self.filler_ = take_rows_by_column(X, np.array([0]), rows)
        return self

    def transform(self, X: Any) -> Any:
        X = X if hasattr(X, "columns") else np.asarray(X)
        indices = list(self.places)
        if not self.blank:
            kept = np.delete(np.arange(X.shape[1]), indices).tolist()
            return X.iloc[:, kept] if is_pandas(X) else X[:, kept]
        filler = take_rows(self.filler_, np.zeros(len(X), dtype=np.int64))
        if isinstance(X, pl.DataFrame):
            return X.with_columns(filler[:, indices])
        X = X.copy()
        for index in indices:
            if is_pandas(X):
                X.isetitem(index, filler.iloc[:, index].set_axis(X.index))
            else:
                X[:, index] = filler[:, index]
        return X


def without_columns(estimator: BaseEstimator, indices: Iterable[int]) -> Pipeline:
    """``estimator`` behind a step that hides these columns from it."""
    params = estimator.get_params()
    # Nested steps and per-feature parameters may refer to columns, so none may move or vanish.
    # ``TablePipeline`` uses whichever columns it is given.
    blank = not isinstance(estimator, TablePipeline) and (
        len(nested_estimators(estimator)) > 1
        or any(
            np.ndim(params.get(name)) or isinstance(params.get(name), dict)
            for name in ("categorical_features", "monotonic_cst")
        )
    )
    return make_pipeline(WithoutColumns(sorted(map(int, indices)), blank), clone(estimator))


def _first_present_row(X: Any, index: int) -> int:
    if isinstance(X, pl.DataFrame):
        return int(X.to_series(index).is_null().arg_min() or 0)
    if is_pandas(X):
        return int(X.iloc[:, index].isna().argmin())
    return int(np.argmax(X[:, index] == X[:, index]))  # NaN differs from itself.
