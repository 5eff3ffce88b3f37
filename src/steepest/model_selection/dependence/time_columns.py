"""Which columns hold times, and those times as numbers."""

import calendar
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from steepest.model_selection.dependence import names
from steepest.model_selection.dependence.grouping import MAX_COLUMNS

_TIME = re.compile(r"time|date|epoch|\b(t|ts|day|week|month|quarter|period)\b|时间|日期")
_YEAR = re.compile(r"\b(year|yr|fy)\b|年份?$|年度")
# Each part of a year: a pattern for its column's name, how many make a year, and its first value.
_DATE_PARTS = {
    "month": (r"months?|mon|mnth|mo|月份?", 12, 1),
    "quarter": (r"quarter|qtr|季度", 4, 1),
    "week": (r"week|wk|周", 53, 1),
    "day": (r"day|day of month|日", 12 * 31, 1),
    "hour": (r"hour|hr|时", 12 * 31 * 24, 0),
}
_MONTHS = {name.casefold(): number for number, name in enumerate(calendar.month_abbr)}
_MIN_ROWS = 15
SEASONS = (4, 7, 12, 24, 52)  # In quarters, days, months, hours and weeks.


@dataclass(frozen=True, kw_only=True)
class Clock:
    """How a row's time is read from a frame. It is settled once, and then holds for new rows."""

    column: str
    scale: str  # What a timestamp counts: "seconds" since 1970, "years" or "steps".
    # The columns that add up to it, each with how many of its units make one, and its first value.
    parts: tuple[tuple[str, float, float], ...]
    is_packed: bool = False  # Whether a year and its month are one number, such as 201801.

    @classmethod
    def of(cls, frame: pl.DataFrame, name: str) -> Self:
        """A date includes the time of day if the table has exactly one such column. A year or a
        month includes the columns that subdivide it, as fractions of a year.
        """
        column, whole = frame[name], ((name, 1.0, 0.0),)
        if column.dtype in (pl.Date, pl.Datetime):
            hours = [other for other, dtype in frame.schema.items() if dtype == pl.Time]
            names = [name, *hours] if column.dtype == pl.Date and len(hours) == 1 else [name]
            return cls(column=name, scale="seconds", parts=tuple((one, 1.0, 0.0) for one in names))
        if _is_year_and_month(column):
            return cls(column=name, scale="years", parts=whole, is_packed=True)
        fractions = year_parts(frame)
        if is_year(column):
            return cls(column=name, scale="years", parts=whole + fractions)
        is_first_part = bool(fractions) and name == fractions[0][0]
        return cls(column=name, scale="steps", parts=fractions if is_first_part else whole)

    @property
    def columns(self) -> list[str]:
        return [name for name, _, _ in self.parts]

    def read(self, frame: pl.DataFrame) -> np.ndarray:
        """NaN where the ``column`` is missing. Any other part that is missing adds nothing."""
        numbers = {name: as_numbers(frame[name]) for name in self.columns if name in frame.columns}
        return self.add_parts(np.zeros(frame.height), numbers)

    def add_parts(self, times: np.ndarray, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
        """``times`` are zeros, and ``numbers`` has ``as_numbers`` of each column that is there."""
        for name, per_unit, first in self.parts:
            if name in numbers:
                part = (numbers[name] - first) / per_unit
                times += part if name == self.column else np.where(np.isnan(part), 0, part)
        return times // 100 + (times % 100 - 1) / 12 if self.is_packed else times


def timestamps(frame: pl.DataFrame, name: str) -> np.ndarray:
    """Column ``name`` as numeric timestamps, NaN where missing."""
    return Clock.of(frame, name).read(frame)


def as_numbers(column: pl.Series) -> np.ndarray:
    """Dates and times in seconds, and the names of months as their numbers."""
    if column.dtype == pl.String:
        return np.array(
            [_MONTHS.get((cell or "?")[:3].casefold(), np.nan) for cell in column], float
        )
    values, dtype = column.cast(pl.Float64).to_numpy(), column.dtype
    if isinstance(dtype, pl.Datetime):
        return np.floor(values / {"ms": 1, "us": 1e3, "ns": 1e6}[dtype.time_unit]) / 1e3
    return values * 86_400 if dtype == pl.Date else values / 1e9 if dtype == pl.Time else values


def is_time_like(column: pl.Series) -> bool:
    """Whether the column's type, values or name say that it holds times."""
    words = names.normalize(column.name)
    is_named = bool(_TIME.search(words) or _YEAR.search(words))
    return column.dtype.is_temporal() or is_named or _is_rising_unix_time(column) or is_year(column)


def _is_rising_unix_time(column: pl.Series) -> bool:
    """Whether they are seconds or milliseconds since 1970, from 2001 to 2039, and in order."""
    if not (column.dtype.is_numeric() and column.count() >= _MIN_ROWS):
        return False
    first, last = column[0] or 0, column[-1] or 0
    return any(1e9 * unit < first < last < 2.2e9 * unit for unit in (1, 1e3)) and column.is_sorted()


def is_year(column: pl.Series) -> bool:
    """Whether the numbers are years: recent ones under any name, and others if so named."""
    if not column.dtype.is_numeric():
        return False
    words = names.normalize(column.name)
    first, last = (1500, 2200) if _YEAR.search(words) or words == "date" else (1800, 2060)
    if words in ("year", "yr") and column.dtype.is_integer():
        first = 0  # The century may be left out.
    return bool(column.count() and column.is_between(first, last).all())


def _is_year_and_month(column: pl.Series) -> bool:
    if not (column.dtype.is_integer() and column.count()):
        return False
    return bool((column.is_between(1800_01, 2060_12) & (column % 100).is_between(1, 12)).all())


def year_parts(frame: pl.DataFrame) -> tuple[tuple[str, float, float], ...]:
    """As ``Clock.parts`` of a year: the month, day and hour; else the week or the quarter."""
    by_part = {}
    for column in frame[:, :MAX_COLUMNS]:
        for part, (pattern, per_year, first) in _DATE_PARTS.items():
            if re.fullmatch(pattern, names.normalize(column.name)):
                if part == "month" and column.dtype == pl.String:
                    short = column.str.head(3).str.to_lowercase()
                    column = short.replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)
                last = {"day": 31, "hour": 24}.get(part, per_year)
                if column.dtype.is_integer() and column.is_between(first, last).all():
                    by_part[part] = column.name, float(per_year), float(first)
    for parts in (("month", "day", "hour"), ("month", "day"), ("month",), ("week",), ("quarter",)):
        if by_part.keys() >= set(parts):
            return tuple(by_part[part] for part in parts)
    return ()
