"""What a model keeps of its training rows, to check new ones against. It holds none of them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.drift.columns import ColumnProfile, LevelProfile, NumberProfile
from steepest.model_selection.dependence.time_columns import is_year, year_parts
from steepest.tables import Column, Schema
from steepest.tables.schema import Immutable
from steepest.tables.series import map_columns

_RARE = 0.01  # In a row or two, a gap says nothing if more of the training rows had one.


class Response(NamedTuple):
    """One of a model's answers to some rows."""

    shown: pl.Series  # The number or label whose distribution is watched.
    numbers: np.ndarray  # (rows, any): what a change in a column is measured on.

    @classmethod
    def of_number(cls, name: str, values: np.ndarray) -> Self:
        return cls(pl.Series(name, values, pl.Float64, nan_to_null=True), values[:, None])

    @classmethod
    def of_classes(cls, name: str, classes: Iterable[object], probabilities: np.ndarray) -> Self:
        labels = pl.Series(name, [*map(str, classes)], pl.String)
        return cls(labels[probabilities.argmax(axis=1)], probabilities)


Respond = Callable[[pl.DataFrame], list[Response]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile(Immutable):
    inputs: list[ColumnProfile]  # In the order of the model's schema.
    outputs: list[ColumnProfile]  # One for each response.
    spreads: list[float]  # Each response's mean absolute deviation: the unit of an effect.
    is_series: bool  # Whether the answers are expected to move with time.

    @classmethod
    def fit(
        cls,
        frame: pl.DataFrame,
        schema: Schema,
        responses: Sequence[Response],
        clock: Collection[str] | None = None,
        keys: Collection[str] = (),
        exposure: str | None = None,
    ) -> Self:
        """Of a series, ``clock`` names any columns that tell the time, and ``keys`` the series.

        Like a time, an ``exposure`` may lie beyond training's: the answers are proportional to it.
        """
        advancing = {*(clock or ()), *(name for name, _, _ in year_parts(frame)), exposure}

        def of_input(column: Column) -> ColumnProfile:
            values = frame[column.name]
            advances = column.name in advancing or column.kind == "date" or is_year(values)
            if column.name in keys and column.holds_numbers:
                return LevelProfile.fit(values, column)
            return _of_column(values, column, advances)

        def of_output(values: pl.Series) -> ColumnProfile:
            kinds = ("category", "label") if values.dtype == pl.String else ("number", "float")
            return _of_column(values, Column(values.name, *kinds), False)

        return cls(
            inputs=map_columns(of_input, schema.columns, frame.height),
            outputs=[of_output(one.shown) for one in responses],
            spreads=[spread_of(one.numbers) for one in responses],
            is_series=clock is not None,
        )

    @property
    def names(self) -> list[str]:
        return [one.column.name for one in self.inputs]

    def select(self, frame: pl.DataFrame) -> pl.DataFrame:
        """``frame`` without the constant columns that a detector also reads."""
        is_exact = frame.width == len(self.inputs)
        return frame if is_exact else pl.DataFrame([frame[name] for name in self.names])

    def draw(self, n_rows: int, rng: np.random.Generator) -> pl.DataFrame:
        """Made-up typed rows. Each column has its training distribution, apart from the others."""
        return pl.DataFrame([one.draw(n_rows, rng) for one in self.inputs])

    def are_usual(self, frame: pl.DataFrame) -> bool:
        """A quick screen for a few rows, in which only a cell that is odd by itself can tell."""
        return all(
            may_lack if value is None else is_usual(value)
            for row in self.select(frame).rows()
            for value, (is_usual, may_lack) in zip(row, self._screens, strict=True)
        )

    @cached_property
    def _screens(self) -> list[tuple[Callable[[object], bool], bool]]:
        return [(one.is_usual, one.gaps > _RARE * one.rows) for one in self.inputs]

    def _check_loaded(self) -> None:
        if len(self.outputs) != len(self.spreads) or not all(one >= 0 for one in self.spreads):
            raise SteepestError("its profile does not fit its answers")


def spread_of(numbers: np.ndarray) -> float:
    """The mean distance of the rows from their mean, summed over the columns."""
    known = numbers[np.isfinite(numbers).all(axis=1)]
    return float(np.abs(known - known.mean(axis=0)).sum(axis=1).mean()) if len(known) else 0.0


def _of_column(values: pl.Series, column: Column, advances: bool) -> ColumnProfile:
    kind = LevelProfile if column.holds == "label" else NumberProfile
    return kind.fit(values, column, advances)
