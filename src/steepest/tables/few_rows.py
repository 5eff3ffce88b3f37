"""The fast path for a few rows, as when a saved model answers one request.

Each operation on a Polars column costs microseconds, which over a wide row adds up to more than
the model takes. So rows whose values already suit their schema are handled as Python values. Any
other row goes through the reader, which must give the same result.
"""

import contextlib
import datetime
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.tables.schema import Column, Schema
from steepest.tables.strings import clean_cell

_MAX_ROWS = 12
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,20})?")
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_ISO = re.compile(
    rf"[12][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}"
    rf"([ T]{_CLOCK}(\.[0-9]{{1,6}})?(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])?)?"
)


class NeedsParsing(Exception):
    """A value that the fast path leaves to the reader."""


def typed_rows(source: object, schema: Schema) -> list[list[Any]] | None:
    """The typed values of the schema's columns, with missing markers still in place.

    ``None`` if the rows are many, or if any value needs parsing or would get a note.
    """
    columns = schema.columns
    try:
        return [
            [
                None
                if value is None and not column.null_levels
                else _CONVERTERS[column.holds](value, column)
                for value, column in zip(row, columns, strict=True)
            ]
            for row in _extract_rows(source, schema.names)
        ] or None
    except (NeedsParsing, KeyError, ValueError):
        return None


def typed_value(value: object, column: Column) -> Any:
    """One cell as ``typed_rows`` gives it. Raises ``NeedsParsing`` if that is the reader's job."""
    try:
        return _CONVERTERS[column.holds](value, column)
    except ValueError:
        raise NeedsParsing from None


def _extract_rows(source: object, names: list[str]) -> Sequence[Sequence[Any]]:
    if isinstance(source, pl.DataFrame):
        if source.height <= _MAX_ROWS:
            with contextlib.suppress(pl.exceptions.ColumnNotFoundError):
                return (source if source.columns == names else source[names]).rows()
    elif type(source) is dict:
        row = [source[name] for name in names]
        if not (row and all(type(cells) is list for cells in source.values())):
            return [row]
        if len(row[0]) <= _MAX_ROWS:
            return list(zip(*row, strict=True))
    elif type(source) is list:
        if len(source) <= _MAX_ROWS and all(type(row) is dict for row in source):
            return [[row[name] for name in names] for row in source]
    elif (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.Series):
        return _extract_rows(
            [dict(zip(source.index.tolist(), source.tolist(), strict=True))], names
        )
    elif pandas and isinstance(source, pandas.DataFrame) and len(source) <= _MAX_ROWS:
        source_names, rows = source.columns.tolist(), source.to_numpy(object).tolist()
        if source_names == names:
            return rows
        if len(set(source_names)) == len(source_names):
            return _extract_rows([dict(zip(source_names, row, strict=True)) for row in rows], names)
    return ()


def _nan_to_none(value: object) -> Any:
    """NaN is missing. Any other value that has come this far needs the reader."""
    if not (isinstance(value, float) and value != value):
        raise NeedsParsing


def _as_float(value: object, column: Column) -> float | None:
    if column.unit == "%":  # 12 may mean 12%.
        raise NeedsParsing
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, int | float | np.integer | np.floating) and -(2**53) <= value <= 2**53:
        return float(value)
    is_plain = type(value) is str and _PLAIN_NUMBER.fullmatch(value)
    if is_plain and column.decimal != "," and value not in column.missing_words:
        return float(str(value))
    return _nan_to_none(value)


def _as_integer(value: object, column: Column) -> int | None:
    if type(value) is int and abs(value) <= 2**53 and column.unit != "%":
        return value
    number = _as_float(value, column)
    if number is not None and not (number.is_integer() and abs(number) <= 2**53):
        raise NeedsParsing
    return None if number is None else int(number)


def _as_label(value: object, column: Column) -> str | None:
    if type(value) is str and value in column.known:
        return value
    if type(value) is not str and value is not None:
        value = _nan_to_none(value)
    label = column.label(value)  # type: ignore[arg-type]
    if label in column.known and type(value) is str and label == clean_cell(value):
        return label
    # A gap that may have been a level gets a note, and so does a respelled or unseen category.
    if (label is None and column.null_levels) or (label and value and column.levels):
        raise NeedsParsing
    return label


def _as_boolean(value: object, column: Column) -> bool | None:
    return bool(value) if isinstance(value, bool | np.bool_) else _nan_to_none(value)


def _as_date(value: object, column: Column) -> datetime.date | None:
    if type(value) is str and _ISO.fullmatch(value):
        value = datetime.datetime.fromisoformat(value)
    if type(value) is datetime.date and column.holds == "date":
        return value
    if isinstance(value, datetime.datetime) and value == value:
        value = datetime.datetime.combine(value.date(), value.timetz())  # Not pandas' subclass.
        if bool(value.tzinfo) == (column.holds == "utc"):
            return value.date() if column.holds == "date" else value
    return _nan_to_none(value)


def _as_time(value: object, column: Column) -> datetime.time | None:
    if type(value) is str and re.fullmatch(_CLOCK, value):
        return datetime.time.fromisoformat(value)
    return value if type(value) is datetime.time and not value.tzinfo else _nan_to_none(value)


_CONVERTERS: dict[str, Callable[[object, Column], object]] = {
    "float": _as_float,
    "integer": _as_integer,
    "label": _as_label,
    "boolean": _as_boolean,
    "date": _as_date,
    "datetime": _as_date,
    "utc": _as_date,
    "time": _as_time,
}
