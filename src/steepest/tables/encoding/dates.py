"""The encoder of a column of dates or times."""

import datetime
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.tables.encoding.columns import check_fields, is_scaling, mean_and_scale, to_float64
from steepest.tables.schema import Column, Immutable

_CYCLE_LENGTH = {"hour": 24, "weekday": 7, "day": 31, "season": 366}
_MIN_SPAN_DAYS = {"hour": 1.5, "weekday": 13, "day": 90, "season": 360}  # To see a cycle repeat.
_EPOCH: dict[str, Any] = {
    "date": datetime.date(1970, 1, 1),
    "datetime": datetime.datetime(1970, 1, 1),
    "time": datetime.datetime(1970, 1, 1),
    "utc": datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

Calendar = Callable[[Any, str], Any]


def _days_into(days: Any, unit: str) -> Any:
    """How far whole ``days`` since 1970 are into their month, "M", or their year, "Y"."""
    dates = days.astype(np.int64).astype("datetime64[D]")
    return days - dates.astype(f"datetime64[{unit}]").astype(dates.dtype).astype(np.int64)


@dataclass(frozen=True)
class DateEncoder(Immutable):
    """Elapsed time, clipped to the training ``bounds``, and the phase in each of ``cycles``.

    A cycle is used only if training saw it repeat. Otherwise it would stand in for elapsed time,
    and would make a later date look like the earliest rows.
    """

    numeric: bool
    cycles: tuple[str, ...]
    bounds: tuple[float, ...] = ()  # Empty for a time of day.
    centre: float = 0.0
    scale: float = 1.0
    missing_indicator: bool = False

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool) -> Self:
        days = to_float64(values)
        present = days[~np.isnan(days)]
        missing_indicator = numeric and len(present) < len(days)
        if column.holds == "time":
            return cls(numeric, cycles=("hour",), missing_indicator=missing_indicator)
        if not len(present):
            return cls(numeric, cycles=(), bounds=(0.0, 0.0), missing_indicator=missing_indicator)
        first, last = float(present.min()), float(present.max())
        repeating = [cycle for cycle, span in _MIN_SPAN_DAYS.items() if last - first >= span]
        sample = present[:: len(present) // 1000 | 1]
        cycles = [
            cycle
            for cycle in repeating
            if np.ptp(_phase(sample, cycle)) > (0.006 if cycle == "season" else 1e-6)
        ]
        centre, scale = mean_and_scale(days)
        return cls(
            numeric,
            cycles=tuple(cycles),
            bounds=(first, last),
            centre=centre,
            scale=scale,
            missing_indicator=missing_indicator,
        )

    def _check_loaded(self) -> None:
        check_fields(
            self,
            set(self.cycles) <= _CYCLE_LENGTH.keys()
            and len(self.bounds) in (0, 2)
            and all(map(math.isfinite, self.bounds))
            and is_scaling(self.centre, self.scale),
        )

    def suffixes(self) -> list[str]:
        names = [""] if self.bounds else []
        for cycle in self.cycles:
            if not self.numeric:
                names.append(f" {cycle}")
            elif cycle == "weekday":
                names += [f" is {day}" for day in _WEEKDAYS]
            else:
                names += [f" {cycle} {wave}" for wave in ("sin1", "cos1", "sin2", "cos2")]
        return names + [" is missing"] * self.missing_indicator

    def features(self, days: Any, days_into: Calendar = _days_into) -> list[Any]:
        """The features of one time in days, or of an array of them with none missing."""
        features = []
        if self.bounds:
            elapsed = np.minimum(np.maximum(days, self.bounds[0]), self.bounds[1])
            features.append((elapsed - self.centre) / self.scale if self.numeric else elapsed)
        for cycle in self.cycles:
            phase = _phase(days, cycle, days_into)
            if not self.numeric:
                features.append(np.rint(phase * _CYCLE_LENGTH[cycle] * 1e6) / 1e6)
            elif cycle == "weekday":
                weekday = np.rint(phase * 7)
                features += [weekday == day for day in range(7)]
            else:
                angles = [2 * np.pi * harmonic * phase for harmonic in (1, 2)]
                features += [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return features

    def encode_value(self, value: Any, column: Column) -> list[float]:
        if value is None:
            width = len(self.suffixes()) - self.missing_indicator
            return [0.0 if self.numeric else math.nan] * width + [1.0] * self.missing_indicator
        if column.holds == "time":
            value = datetime.datetime.combine(_EPOCH["date"], value)
        days = (value - _EPOCH[column.holds]) / datetime.timedelta(days=1)
        return self.features(days) + [0.0] * self.missing_indicator

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        days = to_float64(values)
        missing = np.isnan(days)
        for index, feature in enumerate(self.features(np.where(missing, 0.0, days))):
            out[:, index] = feature
        out[missing] = 0.0 if self.numeric else np.nan
        if self.missing_indicator:
            out[:, -1] = missing


def _phase(days: Any, cycle: str, days_into: Calendar = _days_into) -> Any:
    """How far through the cycle each time is, from 0 to 1."""
    whole = np.floor(days)
    if cycle == "hour":
        return np.rint((days - whole) * 86_400) / 86_400
    if cycle == "weekday":
        return (whole + 3) % 7 / 7  # 1 January 1970 was a Thursday.
    return days_into(whole, "M" if cycle == "day" else "Y") / _CYCLE_LENGTH[cycle]
