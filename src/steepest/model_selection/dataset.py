"""Labelled rows, in the one form that splitting, fitting and scoring all take."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.tables import Schema


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Features, target and weights, row for row."""

    X: Any  # The features as an estimator takes them: a frame, an array, a sparse matrix or a list.
    frame: pl.DataFrame  # The same columns, typed. It has none if ``X`` is not a table.
    schema: Schema
    y: np.ndarray  # Numbers, or class codes from 0.
    positions: np.ndarray  # Where each row stands in the user's table.
    classes: Sequence[Any] | None = None  # The name of each code. A class may have no row here.
    labels: np.ndarray | None = None  # The target as an estimator takes it, if that is not ``y``.
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_classes(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    @property
    def estimator_y(self) -> np.ndarray:
        return self.y if self.labels is None else self.labels

    @cached_property
    def estimator_classes(self) -> np.ndarray:
        """What an estimator calls each class, in the order of the codes."""
        return np.arange(self.n_classes or 0) if self.labels is None else np.unique(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        frame = self.frame[rows] if self.frame.width else self.frame
        return dataclasses.replace(
            self,
            X=frame if self.X is self.frame else take_rows(self.X, rows),
            frame=frame,
            y=self.y[rows],
            positions=self.positions[rows],
            labels=None if self.labels is None else self.labels[rows],
            weights=self.weights_of(rows),
        )

    def select(self, names: Sequence[str]) -> Self:
        """The same rows, with these typed columns as the features."""
        frame = self.frame.select(names)
        return dataclasses.replace(self, X=frame, frame=frame, schema=self.schema.select(names))

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def is_id(self, name: str) -> bool:
        return name in self.schema and self.schema[name].kind == "id"

    def outcomes(self, rows: np.ndarray) -> np.ndarray:
        """The target as (m, 1) numbers, or as (m, K) indicators of the class."""
        y = self.y[rows, None]
        return y if self.classes is None else (y == np.arange(len(self.classes))).astype(float)

    def residuals(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.outcomes(rows) - predictions.reshape(len(rows), -1)

    def contrasts(self, rows: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """As ``residuals``, for a gain: each row's fall in squared error, less the mean fall."""
        squares = self.residuals(rows, before) ** 2 - self.residuals(rows, after) ** 2
        return (squares - squares.mean(axis=0)).sum(axis=1, keepdims=True)

    def effective_size(self, rows: np.ndarray) -> int:
        """How many ordinary rows these are worth. With skewed classes, the rare set the noise."""
        if self.classes is None or not len(rows):
            return len(rows)
        return min(len(rows), 5 * int(len(rows) - np.bincount(self.y[rows]).max()))


def is_right_skewed(y: np.ndarray) -> bool:
    """Whether the skewness is above 1, so that a logarithm may be easier to learn."""
    return bool(np.mean((y - y.mean()) ** 3) > y.std() ** 3)


def is_pandas(X: Any) -> bool:
    return hasattr(X, "iloc")


def take_rows(X: Any, rows: np.ndarray) -> Any:
    if isinstance(X, list):
        return [X[row] for row in rows]
    return X.iloc[rows] if is_pandas(X) else X[rows]


def subsample(rows: np.ndarray, max_rows: int | None) -> np.ndarray:
    """At most ``max_rows`` of ``rows``, the same each time and in their order."""
    if max_rows is None or len(rows) <= max_rows:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), max_rows, replace=False))]
