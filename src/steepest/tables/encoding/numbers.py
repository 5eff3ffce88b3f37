"""The encoder of a column of numbers."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from steepest.tables.encoding.columns import check_fields, is_scaling, mean_and_scale, to_float64
from steepest.tables.schema import Column, Immutable
from steepest.tables.typing.conversion import infinity_error


@dataclass(frozen=True)
class NumberEncoder(Immutable):
    """The value, an indicator for each of ``indicated_markers``, then ``missing_indicator``.

    If ``numeric``, the value is standardised and a missing one is the mean. So is a pile-up: its
    indicator can give it any effect, and left far off it would squeeze the other values together.
    """

    numeric: bool
    centre: float = 0.0
    scale: float = 1.0
    indicated_markers: tuple[float, ...] = ()
    missing_indicator: bool = False

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool) -> Self:
        indicated_markers = column.markers * column.marker_indicators + column.pile_ups
        if not numeric:
            return cls(numeric, indicated_markers=indicated_markers)
        clean = cls._mask_missing(to_float64(values), column)
        is_piled = np.isin(clean, column.pile_ups) if column.pile_ups else None
        centre, scale = mean_and_scale(clean if is_piled is None else clean[~is_piled])
        return cls(
            numeric,
            centre=centre,
            scale=scale,
            indicated_markers=indicated_markers,
            missing_indicator=bool(np.isnan(clean).any()),
        )

    def _check_loaded(self) -> None:
        is_identity = (self.centre, self.scale, self.missing_indicator) == (0, 1, False)
        check_fields(self, is_scaling(self.centre, self.scale) and (self.numeric or is_identity))

    @staticmethod
    def _mask_missing(values: np.ndarray, column: Column) -> np.ndarray:
        if (infinite := np.isinf(values)).any():
            if "inf" not in column.missing_words:
                raise infinity_error(column.name, infinite)
            values = np.where(infinite, np.nan, values)
        if column.markers:
            values = np.where(np.isin(values, column.markers), np.nan, values)
        return values

    def suffixes(self) -> list[str]:
        markers = [f" is {marker:.15g}" for marker in self.indicated_markers]
        return ["", *markers, *[" is missing"] * self.missing_indicator]

    def encode_value(self, value: float | None, column: Column) -> list[float]:
        if value is None or value in column.markers:
            number, missing = 0.0 if self.numeric else math.nan, True
        elif self.numeric and value in column.pile_ups:
            number, missing = 0.0, False
        else:
            number, missing = (value - self.centre) / self.scale, False
        if not (self.indicated_markers or self.missing_indicator):
            return [number]
        markers = [value == marker for marker in self.indicated_markers]
        return [number, *markers, *[missing] * self.missing_indicator]

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        raw = to_float64(values)
        # Most columns have nothing to mask, which saves several passes.
        if not (column.markers or column.pile_ups or values.null_count()) and math.isfinite(
            values.sum()
        ):
            out[:, 0] = (raw - self.centre) / self.scale if self.numeric else raw
            return
        clean = self._mask_missing(raw, column)
        for index, marker in enumerate(self.indicated_markers, 1):
            out[:, index] = raw == marker
        if not self.numeric:
            out[:, 0] = clean
            return
        missing = np.isnan(clean)
        out[:, 0] = np.where(missing, 0.0, (clean - self.centre) / self.scale)
        for value in column.pile_ups:
            out[raw == value, 0] = 0.0
        if self.missing_indicator:
            out[:, -1] = missing
