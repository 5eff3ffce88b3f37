"""A typed frame to a matrix of features."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator
from steepest.core.validation import check_choice, check_number
from steepest.tables.encoding.categories import UNSEEN_CODE, CategoryEncoder
from steepest.tables.encoding.dates import DateEncoder
from steepest.tables.encoding.numbers import NumberEncoder
from steepest.tables.encoding.text import TextEncoder
from steepest.tables.few_rows import typed_rows
from steepest.tables.formats.sources import TableLike
from steepest.tables.loading import load_table
from steepest.tables.schema import DTYPES, Column, Schema
from steepest.tables.series import map_columns
from steepest.tables.strings import column_names

ColumnEncoder = NumberEncoder | CategoryEncoder | DateEncoder | TextEncoder

_ENCODER_OF_KIND = {
    "number": NumberEncoder,
    "boolean": NumberEncoder,
    "category": CategoryEncoder,
    "text": TextEncoder,
    "date": DateEncoder,
    "time": DateEncoder,
}


class TableEncoder(TransformerMixin, Estimator):
    """Turn numbers, categories, booleans, dates, times and short text into float64 features.

    Parameters
    ----------
    style : {"trees", "numeric"}, default="trees"
        "trees" leaves numbers as they are, gives categories as codes from 0, and NaN for what is
        missing or unseen. "numeric" has no NaN: numbers are standardised, missing ones become the
        mean and get an indicator, and categories are one-hot with the rare ones pooled.
    schema : Schema, default=None
        How the columns are typed; by default ``fit`` infers that. Its ids and constants are left
        out, as are its columns that the frame given to ``fit`` lacks.
    max_levels : int, default=64
        The most one-hot features for the levels of one category.
    max_words : int, default=256
        The most word features for one column of text.

    Attributes
    ----------
    schema_ : Schema
        The columns that give features.
    encoders_ : list
        The fitted encoder of each column of ``schema_``.
    categorical_ : ndarray of bool, shape (n_features_out,)
        True for the features that are category codes.
    source_columns_ : list of str
        The input column of each feature.
    n_features_in_ : int
        The number of columns that ``fit`` saw.
    n_features_out_ : int
        The number of features.
    """

    n_features_in_: int
    schema_: Schema
    encoders_: list[ColumnEncoder]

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

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Learn levels, words, means and scales from these rows alone. ``y`` is never used."""
        self._fit(X)
        return self

    def fit_transform(self, X: TableLike, y: object = None) -> np.ndarray:
        return self._encode_columns(self._fit(X))

    def transform(self, X: TableLike) -> np.ndarray:
        """Shape (rows, features), in column order. Input columns are matched by name."""
        if "schema_" not in vars(self):  # The full check would be noticeable on one row.
            check_is_fitted(self)
        if rows := typed_rows(X, self.schema_):
            return np.array(list(map(self._encode_row, rows)), np.float64, order="F")
        return self._encode_columns(self._typed_columns(X))

    def count_unseen(self, X: TableLike) -> dict[str, int]:
        """By column, the number of rows with a category that ``fit`` did not see."""
        check_is_fitted(self)
        columns = zip(self._typed_columns(X), self.schema_, self.encoders_, strict=True)
        counts = {
            column.name: int((encoder.codes(values, column) == UNSEEN_CODE).sum())
            for values, column, encoder in columns
            if isinstance(encoder, CategoryEncoder)
        }
        return {name: rows for name, rows in counts.items() if rows}

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        check_is_fitted(self)
        names = [
            column.name + suffix
            for column, encoder in zip(self.schema_, self.encoders_, strict=True)
            for suffix in encoder.suffixes()
        ]
        return np.array(column_names(names), dtype=object)

    @property
    def source_columns_(self) -> list[str]:
        return np.repeat(np.array(self.schema_.names, object), np.diff(self._offsets)).tolist()

    @property
    def n_features_out_(self) -> int:
        return self._offsets[-1]

    @property
    def categorical_(self) -> np.ndarray:
        codes = [
            isinstance(encoder, CategoryEncoder) and not encoder.numeric
            for encoder in self.encoders_
        ]
        return np.repeat(codes, np.diff(self._offsets))

    @cached_property
    def _offsets(self) -> list[int]:
        """The index of each column's first feature, then the number of features."""
        return np.cumsum([0, *(len(encoder.suffixes()) for encoder in self.encoders_)]).tolist()

    def _check_loaded(self) -> None:
        if "schema_" in vars(self):
            expected = [_ENCODER_OF_KIND.get(column.kind) for column in self.schema_]
            if not expected or expected != list(map(type, self.encoders_)):
                raise SteepestError("its encoders do not match its columns")

    def _try_out(self) -> None:
        if "schema_" in vars(self):
            self.transform(self.schema_.example())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _fit(self, X: TableLike) -> list[pl.Series]:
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
        self.__dict__.pop("_offsets", None)
        self.schema_ = schema.select(used)
        self.n_features_in_ = X.width
        columns = self._typed_columns(X)
        pairs = list(zip(columns, self.schema_, strict=True))
        self.encoders_ = map_columns(lambda pair: self._fit_encoder(*pair), pairs, X.height)
        return columns

    def _fit_encoder(self, values: pl.Series, column: Column) -> ColumnEncoder:
        numeric = self.style == "numeric"
        if column.kind == "category":
            return CategoryEncoder.fit(values, column, numeric, self.max_levels)
        if column.kind == "text":
            return TextEncoder.fit(values, column, numeric, self.max_words)
        if column.kind in ("date", "time"):
            return DateEncoder.fit(values, column, numeric)
        return NumberEncoder.fit(values, column, numeric)

    def _typed_columns(self, X: TableLike) -> list[pl.Series]:
        """The schema's columns. A frame that is typed already skips the reader."""
        if isinstance(X, pl.DataFrame):
            columns = [X.get_column(column.name, default=None) for column in self.schema_]
            if all(map(_is_typed, columns, self.schema_)):
                return columns
        return load_table(X, self.schema_).features.get_columns()

    def _encode_row(self, row: list[Any]) -> list[float]:
        features: list[float] = []
        for encoder, value, column in zip(self.encoders_, row, self.schema_.columns, strict=True):
            features += encoder.encode_value(value, column)
        return features

    def _encode_columns(self, columns: list[pl.Series]) -> np.ndarray:
        offsets, rows = self._offsets, len(columns[0])
        out = np.zeros((rows, offsets[-1]), order="F")

        def write(index: int) -> None:
            features = out[:, offsets[index] : offsets[index + 1]]
            self.encoders_[index].write(columns[index], self.schema_.columns[index], features)

        map_columns(write, range(len(columns)), rows)
        return out


def _is_typed(values: pl.Series | None, column: Column) -> bool:
    if values is None:
        return False
    dtype = values.dtype
    is_number = column.kind == "number" and type(dtype) in (pl.Float64, pl.Int64)
    return is_number or dtype == DTYPES[column.holds]
