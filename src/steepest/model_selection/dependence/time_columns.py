"""Which columns hold times, and those times as numbers."""

import calendar
import re

import numpy as np
import polars as pl

from steepest.model_selection.dependence import names
from steepest.model_selection.dependence.grouping import (
    MAX_COLUMNS,
)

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


def timestamps(frame: pl.DataFrame, name: str) -> np.ndarray:
    """Column ``name`` as numeric timestamps, NaN where missing.

    A date is in seconds, and includes the time of day if the table has exactly one such column. A
    year or a month includes the columns that subdivide it, as fractions of a year.
    """
    column = frame[name]
    if column.dtype not in (pl.Date, pl.Datetime):
        fractions = _year_fractions(frame)
        if is_year(column):
            return column.cast(pl.Float64).to_numpy() + sum(fractions.values())
        if name == next(iter(fractions), None):
            return np.sum([*fractions.values()], axis=0)
        return column.to_physical().cast(pl.Float64).to_numpy()
    seconds = column.dt.epoch("ms") / 1e3
    times_of_day = [other for other, dtype in frame.schema.items() if dtype == pl.Time]
    if column.dtype == pl.Date and len(times_of_day) == 1:
        seconds += frame[times_of_day[0]].to_physical().fill_null(0) / 1e9
    return seconds.to_numpy()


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


def _year_fractions(frame: pl.DataFrame) -> dict[str, np.ndarray]:
    """By column, as fractions of a year: the month, day and hour; else the week or the quarter."""
    by_part = {}
    for column in frame[:, :MAX_COLUMNS]:
        for part, (pattern, per_year, first) in _DATE_PARTS.items():
            if re.fullmatch(pattern, names.normalize(column.name)):
                if part == "month" and column.dtype == pl.String:
                    short = column.str.head(3).str.to_lowercase()
                    column = short.replace_strict(_MONTHS, default=None, return_dtype=pl.Int64)
                last = {"day": 31, "hour": 24}.get(part, per_year)
                if column.dtype.is_integer() and column.is_between(first, last).all():
                    fraction = (column.fill_null(first).to_numpy() - first) / per_year
                    by_part[part] = column.name, fraction
    for parts in (("month", "day", "hour"), ("month", "day"), ("month",), ("week",), ("quarter",)):
        if by_part.keys() >= set(parts):
            return dict(by_part[part] for part in parts)
    return {}
