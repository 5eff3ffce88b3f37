"""A typed frame to a matrix of features."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.tables.encoding.features import (
    CategoryEncoder,
    DateEncoder,
    NumberEncoder,
    Part,
    TextEncoder,
)
from steepest.tables.few_rows import plain_rows
from steepest.tables.loading import load_table
from steepest.tables.schema import DTYPES, Column, Schema
from steepest.tables.typing.inference import for_columns
from steepest.tables.typing.words import column_names


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn numbers, categories, booleans, dates, times and short text into float64 features.

    Parameters
    ----------
    style : "trees" or "numeric"
        "trees" leaves numbers as they are, gives categories as codes from 0, and NaN for what is
        missing or unseen. "numeric" has no NaN: numbers are standardised, gaps hold the mean and
        get an indicator, and categories are one-hot with the rare ones pooled.
    schema : Schema, optional
        How the columns are typed; by default ``fit`` works that out. Its ids and constants are
        left out, as are its columns that the frame given to ``fit`` lacks.
    max_levels : int
        The most one-hot features for the levels of one category.
    max_words : int
        The most word features for one column of text.

    Attributes
    ----------
    schema_ : Schema of the columns that give features.
    categorical_ : bool array of shape (features,), true for category codes.
    source_columns_ : list with the input column of each feature.
    """

    n_features_in_: int
    schema_: Schema
    parts_: list[Any]

    def __init__(
        self,
        style: str = "trees",
        schema: Schema | None = None,
        max_levels: int = 64,
        max_words: int = 256,
    ) -> None:
        self.style = style
        self.schema = schema
        self.max_levels = max_levels
        self.max_words = max_words

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn levels, words, means and scales from these rows alone. ``y`` is never used."""
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self._encoded(self._fit(X))

    def transform(self, X: Any) -> np.ndarray:
        """Shape (rows, features), in column order. Input columns are matched by name."""
        if "schema_" not in vars(self):
            check_is_fitted(self)
        if rows := plain_rows(X, self.schema_):
            return np.array(list(map(self._encoded_row, rows)), np.float64, order="F")
        return self._encoded(self._typed(X))

    def count_unseen(self, X: Any) -> dict[str, int]:
        """By column, the number of rows with a category that ``fit`` did not see."""
        check_is_fitted(self)
        counts = {
            column.name: int((part.codes(values, column) == -2).sum())
            for values, column, part in zip(self._typed(X), self.schema_, self.parts_, strict=True)
            if isinstance(part, CategoryEncoder)
        }
        return {name: rows for name, rows in counts.items() if rows}

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        names = [
            column.name + suffix
            for column, part in zip(self.schema_, self.parts_, strict=True)
            for suffix in part.suffixes()
        ]
        return np.array(column_names(names), dtype=object)

    @property
    def source_columns_(self) -> list[str]:
        return np.repeat(np.array(self.schema_.names, object), np.diff(self._starts)).tolist()

    @property
    def categorical_(self) -> np.ndarray:
        codes = [isinstance(part, CategoryEncoder) and not part.numeric for part in self.parts_]
        return np.repeat(codes, np.diff(self._starts))

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(len(part.suffixes()) for part in self.parts_)]).tolist()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_starts"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _try_out(self) -> None:
        if "schema_" in vars(self):
            self.transform(self.schema_.example())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _fit(self, X: Any) -> list[pl.Series]:
        check_choice("style", self.style, ("trees", "numeric"))
        check_number("max_levels", self.max_levels, 1, whole=True)
        check_number("max_words", self.max_words, 0, whole=True)
        schema = self.schema
        if schema is None or not isinstance(X, pl.DataFrame):
            table = load_table(X, schema, optional=schema.names if schema else ())
            X, schema = table.features, table.schema
        present = set(X.columns)
        used = [name for name in schema.features if name in present]
        if not used or not X.height:
            raise SteepestError(
                "There is nothing to learn from: no rows, or no columns but ids and constants."
            )
        self.__dict__.pop("_starts", None)
        self.schema_ = schema.select(used)
        self.n_features_in_ = X.width
        columns = self._typed(X)
        pairs = list(zip(columns, self.schema_, strict=True))
        self.parts_ = for_columns(lambda pair: self._fitted_part(*pair), pairs, X.height)
        return columns

    def _fitted_part(self, values: pl.Series, column: Column) -> Part:
        numeric = self.style == "numeric"
        if column.kind == "category":
            return CategoryEncoder.fit(values, column, numeric, self.max_levels)
        if column.kind == "text":
            return TextEncoder.fit(values, column, numeric, self.max_words)
        if column.kind in ("date", "time"):
            return DateEncoder.fit(values, column, numeric)
        return NumberEncoder.fit(values, column, numeric)

    def _typed(self, X: Any) -> list[pl.Series]:
        """The schema's columns. A frame that is typed already skips the reader."""
        if isinstance(X, pl.DataFrame):
            columns = [X.get_column(column.name, default=None) for column in self.schema_]
            if all(map(_is_typed, columns, self.schema_)):
                return columns
        return load_table(X, self.schema_).features.get_columns()

    def _encoded_row(self, row: list[Any]) -> list[float]:
        features: list[float] = []
        for part, value, column in zip(self.parts_, row, self.schema_.columns, strict=True):
            features += part.of_value(value, column)
        return features

    def _encoded(self, columns: list[pl.Series]) -> np.ndarray:
        starts, rows = self._starts, len(columns[0])
        out = np.zeros((rows, starts[-1]), order="F")

        def write(at: int) -> None:
            self.parts_[at].write(
                columns[at], self.schema_.columns[at], out[:, starts[at] : starts[at + 1]]
            )

        for_columns(write, range(len(columns)), rows)
        return out


def _is_typed(values: pl.Series | None, column: Column) -> bool:
    if values is None:
        return False
    dtype = values.dtype
    is_number = column.kind == "number" and type(dtype) in (pl.Float64, pl.Int64)
    return is_number or dtype == DTYPES[column.holds]
