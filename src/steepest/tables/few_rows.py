"""A few rows as Python values, for a model that answers one request at a time.

Any operation on a column costs microseconds, which is more than a model needs for a whole row.
So rows that are already what their schema says go round the reader. All others go through it.
"""

import contextlib
import datetime
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.tables.schema import Column, Schema

FEW_ROWS = 12
_ISO = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}([ T][0-2][0-9]:[0-9]{2}:[0-9]{2})?")


class _NeedsReading(Exception):
    pass


def plain_rows(source: Any, schema: Schema) -> list[list[Any]] | None:
    """The typed values of the schema's columns, with missing markers still in place.

    ``None`` if the rows are many, or if the reader has something to do or to say about them.
    """
    columns = schema.columns
    try:
        return [
            [
                None if value is None else _TYPED[column.holds](value, column)
                for value, column in zip(row, columns, strict=True)
            ]
            for row in _rows_of(source, schema.names)
        ] or None
    except (_NeedsReading, KeyError, ValueError):
        return None


def _rows_of(source: Any, names: list[str]) -> Sequence[Sequence[Any]]:
    if isinstance(source, pl.DataFrame):
        if source.height <= FEW_ROWS:
            with contextlib.suppress(pl.exceptions.ColumnNotFoundError):
                return (source if source.columns == names else source[names]).rows()
    elif type(source) is dict:
        row = [source[name] for name in names]
        if not (row and all(type(cells) is list for cells in source.values())):
            return [row]
        if len(row[0]) <= FEW_ROWS:
            return list(zip(*row, strict=True))
    elif type(source) is list:
        if len(source) <= FEW_ROWS and all(type(row) is dict for row in source):
            return [[row[name] for name in names] for row in source]
    elif (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.Series):
        return _rows_of([dict(zip(source.index.tolist(), source.tolist(), strict=True))], names)
    elif pandas and isinstance(source, pandas.DataFrame) and len(source) <= FEW_ROWS:
        own, rows = source.columns.tolist(), source.to_numpy(object).tolist()
        if own == names:
            return rows
        if len(set(own)) == len(own):
            return _rows_of([dict(zip(own, row, strict=True)) for row in rows], names)
    return ()


def _gap(value: Any) -> Any:
    """NaN is missing. Any other value that has come this far needs the reader."""
    if not (isinstance(value, float) and value != value):
        raise _NeedsReading


def _float(value: Any, column: Column) -> float | None:
    if type(value) is float and value - value == 0:
        return value
    if isinstance(value, int | float | np.integer | np.floating) and -(2**53) <= value <= 2**53:
        return float(value)
    return _gap(value)


def _integer(value: Any, column: Column) -> int | None:
    if type(value) is int and abs(value) <= 2**53:
        return value
    number = _float(value, column)
    if number is not None and not (number.is_integer() and abs(number) <= 2**53):
        raise _NeedsReading
    return None if number is None else int(number)


def _label(value: Any, column: Column) -> str | None:
    if type(value) is not str:
        return _gap(value)
    if value in column.known:
        return value
    if (label := column.label(value)) is not None and column.levels:
        raise _NeedsReading
    return label


def _boolean(value: Any, column: Column) -> bool | None:
    return bool(value) if isinstance(value, bool | np.bool_) else _gap(value)


def _instant(value: Any, column: Column) -> datetime.date | None:
    if type(value) is str and _ISO.fullmatch(value):
        value = datetime.datetime.fromisoformat(value)
    if type(value) is datetime.date and column.holds == "date":
        return value
    if isinstance(value, datetime.datetime) and value == value:
        value = datetime.datetime.combine(value.date(), value.timetz())  # Not pandas' subclass.
        if bool(value.tzinfo) == (column.holds == "utc"):
            return value.date() if column.holds == "date" else value
    return _gap(value)


def _time(value: Any, column: Column) -> datetime.time | None:
    return value if type(value) is datetime.time and not value.tzinfo else _gap(value)


_TYPED: dict[str, Callable[[Any, Column], Any]] = {
    "float": _float,
    "integer": _integer,
    "label": _label,
    "boolean": _boolean,
    "date": _instant,
    "datetime": _instant,
    "utc": _instant,
    "time": _time,
}
